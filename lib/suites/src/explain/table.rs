//! The codes that no other table describes. A word in capitals stands for any name.

/// The codes, what they mean, how that was decided, and what to try.
pub(super) type Entry = (&'static [&'static str], &'static str, &'static str, &'static str);

const REFUSED: &str =
    "The tool printed one of its own refusals. That is a fault of the set-up, so no node is excluded.";
const CLEAN_THE_CABLE: &str =
    "Clean and reseat both ends of the cable. If that does not help, replace the cable or its transceivers.";
const RESUME: &str = "Read the reason in the report, mend that, and run `cvs run --resume --out RUN_DIR`.";

#[rustfmt::skip]
pub(super) const TABLE: &[Entry] = &[
    (&["run.unresponsive"], "A node stopped answering, and the run went on without it.",
     "Either Slurm took the node from the job, or it started no task while another node did, first with all nodes and then alone.",
     "Look at `scontrol show node`, the node's console and its kernel log. When it is back, run `cvs run --only-failed`."),
    (&["run.cut_off"], "A node runs tasks, but MPI messages do not pass between it and the others.",
     "After a launch broke, the node was tried with two nodes that reach each other. If MPI did not start at all, the nodes were halved until one was left, in at most 40 launches. \
      Nodes that reach each other but not the rest are one `ambiguous` finding.",
     "Check the node's NIC, cable, switch port, address and firewall. For a group of nodes, check the switch that they share."),
    (&["run.no_path"], "Two nodes reach the others by MPI, but not each other.",
     "The path was dead in two launches in which the nodes greet each other. A job of over 64 nodes tries the 64 likeliest, and in a large RCCL run a dead path may go unnamed. \
      The finding stands until the fabric test pairs the two ends, or the same request ends well on the same nodes.",
     "Check the routes, neighbour tables and firewalls of both nodes, and the switches between them."),
    (&["run.intermittent"], "A part failed, and passed a later step, with no repair on record.",
     "A later pass does not show that a fault has gone. So this is a warning, and `--good` leaves the node out. A host check keeps its own code.",
     "If you repaired it, say so with `cvs run --only-failed --note 'what was done on NODE'`. If not, run a soak or a burn-in on it."),
    (&["run.damaged"], "Files of the run are missing or cannot be read, so the run is incomplete.",
     "A step that was begun is gone or lacks its plan, or a file is torn or belongs to another run.",
     "Check that the disk has room, and run again with a fresh `--out`. To drop a step on purpose, remove both `steps/ID` and `begun/ID`."),
    (&["SUITE.launch", "SUITE.roll_call"], "A node that should have taken part gave no result.",
     "The step did not start or did not end, or the node was expected and the job lacked it. Silence is never a pass, and is no proof of a fault either.", RESUME),
    (&["SUITE.log"], "A saved log could not be judged in full.",
     "Its lines were broken at one width, as a terminal does, so figures may be cut in two.", "Import the original file."),

    (&["ledger.slow"], "A part of a patrol or a proof is slower than the sound parts of its model in the ledger.",
     "Its figure is under 0.8 of their median, or further below where they scatter. This judges a node that had too few peers in its job.",
     "Let the next round retest it with good partners. If all nodes have it, look for a change of firmware, drivers or settings. If that change is meant, start a new ledger."),
    (&["ledger.link_errors"], "A NIC's link had too many errors or flaps between two visits.",
     "Its counters were read twice in one boot, at least an hour apart. They show over 1e-12 errors a bit, or over 20 flaps and more than one a day.", CLEAN_THE_CABLE),
    (&["ledger.rising_errors"], "A part's error counters rose between two visits. This is a warning.",
     "A link had more than one error an hour, over 10 flaps, or little FEC margin; or memory had over 100 corrected errors a day.",
     "Look at the part when its node is next out of service."),
    (&["ledger.decline"], "A part is getting slower than it used to be. This is a warning.",
     "Of at least six figures, the last third is over 5% worse than the first third (20% for a latency), and the fall is steady.",
     "See what has changed on the node since, and look at its cooling and its cables."),
    (&["ledger.tested"], "The ledger cannot vouch for a node.",
     "The node has had no whole test for a week, or its last test left something unknown.",
     "A patrol takes only idle nodes. Give a node that is never idle a turn with `cvs submit --state`, and a drained one with `cvs prove`."),
    (&["SUITE.site_NAME"], "A log has a line that your config lists as a cause.",
     "It matched the pattern of the entry of that name, which also says how grave it is and which part it points to.", "Follow the advice in the finding, which is your config's."),
    (&["SUITE.unknown_error"], "The run recorded an error that this version does not know.",
     "A later version made the run, and its catalogue has a cause that ours lacks.", "Judge the run with the version that made it."),

    (&["doctor.steps"], "Slurm's `srun` refuses our steps, so nothing can be run.",
     "A step was tried on the job's first and last nodes, and worked on none.", "Try `srun hostname` in the job. `cvs run hostcheck --dry-run` shows our flags."),
    (&["doctor.cpus"], "The job has too few CPUs to measure with. The acceptance runs only the host checks.",
     "A step got one CPU, or fewer CPUs than the node has GPUs.", "Ask for whole nodes with `--exclusive`, as the job scripts do."),
    (&["doctor.gpus"], "The job was given none of its nodes' GPUs. The acceptance runs only the fabric test.",
     "The nodes have GPUs, and a step saw none of them.", "Add `--gpus-per-node` to `sbatch` or `salloc`."),
    (&["doctor.devices"], "The job cannot open the device files of the GPUs or NICs, so the acceptance runs nothing.",
     "The host check `device_access` failed on every node that was tried.", "Add the user to the group that owns the file (render or video), or load its driver."),
    (&["doctor.memlock"], "The job may lock too little memory for RDMA. The acceptance leaves out the host checks, and all tests between nodes.",
     "The host check `memlock` failed inside a step on every node that was tried.", "Set `LimitMEMLOCK=infinity` for slurmd, and `PropagateResourceLimitsExcept=MEMLOCK` in slurm.conf."),
    (&["doctor.gid"], "No RoCE port has a GID that can be used. The acceptance leaves out the host checks, and all tests between nodes.",
     "The host check `rdma_gid` failed on every port of every node that was tried.", "Give the interfaces their IP addresses, or correct `gid_index` in the config."),
    (&["doctor.gpudirect"], "The NICs cannot reach the GPUs' memory. The acceptance leaves out perftest, and RCCL between nodes.",
     "The kernel shows neither a peer memory module nor dma-buf on any node that was tried.", "Load the GPU's peer memory module, or install a kernel and a driver that have dma-buf."),
    (&["doctor.container"], "The training image does not start, or lacks the node's GPUs or NICs. The acceptance leaves out training.",
     "The image was started on the nodes that were tried. That is done only where it needs no loading.", "Run `cvs run train container`, which shows the runtime's own error."),
    (&["doctor.launcher"], "No launcher starts MPI ranks as one job. The acceptance leaves out the fabric test, perftest, and RCCL between nodes.",
     "Each of `srun --mpi=pmix`, `srun --mpi=pmi2`, the site's default and `mpirun` was tried with two ranks.", "Load the MPI module that the binaries were built with, and see what `srun --mpi=list` offers."),
    (&["doctor.messages"], "MPI starts, but no message passes between nodes. The acceptance leaves out the fabric test, perftest, and RCCL between nodes.",
     "A message was sent between the nodes that were tried, and no one node explains its loss.", "Check the firewall, and which interfaces MPI is told to use."),

    (&["fabric.slow"], "Bandwidth is too low. The finding says whether that is the fault of a node, a NIC, a path, a switch or the whole cluster.",
     "By default a value is slow under 0.9 of the median of its healthy peers. For host memory it is 0.93, since losing one channel of twelve leaves 0.92. It is also slow under a limit of the config or the hardware. \
      It was measured again at least twice while the rest were quiet, and most of its values were slow.",
     "For a node or a NIC, check the port's rate, the PCIe link, the cable and the switch port; `cvs run hostcheck` reads the first two. For a switch, check its uplinks. For memory, look for a lost DIMM."),
    (&["fabric.high_latency"], "Small messages take too long.",
     "By default a latency is high above twice the median of the pairs that are as many switches apart, if that is at least 1 us more. It is also high above a limit of the config or the hardware. \
      It was measured again at least four times, and most of its values were high.",
     "Look for other processes on the node, the CPUs' power saving, and an MPI that has fallen back to TCP."),
    (&["fabric.wrong_data"], "A message did not arrive as it was sent.",
     "What arrives is checked once the clock has stopped. Its content differs for each run and sender. One wrong message fails, and only a repair and a pass clear it.",
     "Keep jobs off the node. Check its memory, PCIe and NIC error counters, then run the test again with `--only-failed` and a `--note`."),
    (&["fabric.inconclusive"], "A value stayed slow, but the measurement was too unsteady to blame a part. This is a warning.",
     "Good parts were measured again as controls, and they strayed nearly as far. Or the measurement was short, and the time that its ranks waited for a CPU explains the shortfall.",
     "Run it again on idle nodes with `--exclusive`, or with more or larger messages."),
    (&["fabric.drift"], "A node's bandwidth fell during a soak.",
     "The median of the last third of the soak was set against that of the first. A fall of over 10% warns. One of over 25%, or of `--limit soak=PERCENT`, fails.",
     "Look at the temperature of the NIC and its transceiver, and at the counters that grew during the soak."),
    (&["fabric.slow_rail"], "One rail is slower than the others, on all nodes.",
     "It reached under 0.8 of the other rails of the same line rate, and no `min_bandwidth` was given.",
     "Check what that rail's NICs share: their switches, their slot and their settings. If it is slower by design, give `min_bandwidth`."),
    (&["fabric.gpu_error"], "A GPU failed or hung during a test of the fabric.",
     "Its runtime gave an uncorrectable error, or a copy never ended. The tests went on without it.",
     "Read the node's kernel log, and run `cvs run health` on it."),
    (&["SUITE.congested"], "Pairs are good alone, but slow beside other traffic. Jobs will be slow too, though no node is at fault.",
     "Up to four of the rounds that had such pairs were run twice more, and two or more flows were slow all three times. An uplink is named if no flow through it is fast under its heaviest load. \
      Where a hash chooses the routes, that takes 64 slow flows, so the fabric test loads the uplink again until it has them. The top switch is named if many uplinks have it, or if most slow flows have under 0.3 of their speed.",
     "Count the uplinks of that switch, and check their rates. If they are narrower by design, give the fabric test `--oversubscription 2:1`, and waive the check in the other suites."),
    (&["SUITE.collisions"], "Some flows are slow beside other traffic, and others are not. This is a warning.",
     "Under the same load some flows through the uplink were fast. A sound fabric does that where a hash puts two flows on one route.",
     "Nothing needs repair. Adaptive routing, or more queue pairs for each connection, spreads the flows."),
    (&["fabric.lossy"], "A NIC, its cable or a cable between two switches loses packets.",
     "At least 7,000 UDP probes crossed each NIC and link in each direction, and more crossed the suspects. The fewest parts that explain the loss are named. \
      Loss in two rounds fails, and loss in only one warns. Loss that is spread over a whole rail is the cluster's, from 0.01%.", CLEAN_THE_CABLE),
    (&["fabric.slow_link"], "A cable carries less than its like do.",
     "For the probes, trains of packets showed that it carries under 0.8 of what the other links do. In an import of InfiniBand's cables, its lanes are slower than its peers', or run at SDR. \
      That only warns if its ends can do no better, or if all the uplinks of its switch are like it.",
     "Check the speed that both ports have agreed on. Then reseat or replace the cable."),
    (&["fabric.narrow_link"], "An InfiniBand cable has too few lanes up.",
     "It has fewer lanes than its peers, or only one. That only warns if its ends can do no better, or if all the uplinks of its switch are like it.", CLEAN_THE_CABLE),
    (&["fabric.link_down"], "An InfiniBand cable is missing, or does not come up.",
     "The switch's peers have an uplink there, or the node's neighbours have that NIC, or the port does not train or was not set up. \
      It only warns if the leaf has fewer nodes in proportion, or the node has only half of its neighbours' NICs.",
     "Plug the cable in, or reseat it. Check that the port is enabled and that the subnet manager runs."),
    (&["fabric.link_errors"], "An InfiniBand port has counted errors.",
     "A counter that is full, or has 100 errors or 1,000 bad symbols, fails. Fewer errors, or over 10 flaps, warn. With `--cleared` the errors are judged as rates, and any flap fails.",
     "The counts may be older than the cable. Clear them with `ibqueryerrors -k`, run your load, and import them again with `--cleared`. If they grow, replace the cable."),
    (&["fabric.missing_uplink"], "A leaf switch has fewer working uplinks than most leaves.",
     "Flows were traced until chance was unlikely to have left an uplink out.", "Look on that leaf for an uplink that is down, or that the routing does not use."),
    (&["fabric.dead_path"], "Nothing passes from one node to another, though both reach most others.",
     "None of the probes between them arrived. The two ends were then kept out of each other's MPI launch, so that all other pairs were still measured.",
     "Check the routes, neighbour tables and firewalls of both nodes, and the switches between them."),
    (&["fabric.miswired"], "A cable is plugged into the wrong switch.",
     "The leaf in which a NIC was found is not the one in Slurm's topology or the scope file. With neither, it was held against the node's other rails and its neighbours. \
      On InfiniBand, an uplink that leads elsewhere than its peers' counts too.",
     "Move the cable to where the finding says. If it is right as it is, correct `topology.conf` or the scope file."),
    (&["fabric.mtu"], "A link drops packets of full size, or one NIC has another MTU than its peers.",
     "Small probes crossed it, and probes of the NICs' full size did not. Or the NICs' own settings differ.", "Give every NIC and switch port of the rail the same MTU."),
    (&["fabric.paths"], "The probes could not judge a NIC.",
     "No probe came from it or reached it, as when a firewall drops UDP, or its node did not answer in time.", "Let UDP pass on the rails. To go without the probes, add `-- --no-probes`."),
    (&["fabric.rail"], "A rail could not be tested on a node.",
     "The node lacks a NIC of that name, or the NIC did not count the first message, so MPI may have used another.",
     "Give the NICs the same names on all nodes. If the driver counts nothing, use `--rails none`, and test the NICs with `cvs run ibperf`."),
    (&["fabric.ib_links", "fabric.ib_errors"], "The saved output of InfiniBand's tools could not be judged in full.",
     "It is cut short, so no cable is called missing.", "Save the whole output again, as root, and import that."),

    (&["ibperf.slow"], "perftest measured too little bandwidth, or too much latency.",
     "By default bandwidth is slow under 0.9 of the median of its healthy peers, or 0.7 below 64 KiB, where the CPU sets the speed. Latency is slow above twice the median, if that is at least 1.5 us more. \
      The limits of the config or the hardware apply too. Each NIC of a bad pair then met good partners, and one that was bad with all of them is named.",
     "Check the NIC's link rate, PCIe link, cable and switch port."),
    (&["ibperf.missing"], "A back-end NIC is missing from a node.",
     "`--devices` names it, or most GPU nodes have it.", "See that the NIC is on the bus, and that its driver has loaded."),
    (&["ibperf.rdma"], "perftest could not run on a node.", "The node has no RDMA device, or none with an active port.", "`cvs run hostcheck` says what is wrong with the ports."),
    (&["ibperf.gpu_memory"], "perftest ran on host memory, so the path from the GPUs to the NICs was not tested.",
     "The node has GPUs, but the job hides them or this perftest cannot use them.", "Give the job the GPUs, and build perftest for them with `cvs-ibperf install`."),

    (&["rccl.slow"], "A collective's bus bandwidth is too low.",
     "It missed a limit of the config or the hardware, or it is under 0.9 of the median of like groups at the largest size, in most of its tries. One bad node can slow a run across all nodes, so such a run excludes none.",
     "Run `cvs run rccl_pairwise`, which narrows it down to a node, a path or a switch."),
    (&["rccl.wrong_data"], "A collective returned wrong data.",
     "The tool counted wrong elements. That fails whatever its exit status, and only a repair and a pass clear it.",
     "Run `cvs run rccl_pairwise` and `cvs run health` to find the node, and keep jobs off it."),
    (&["rccl.unfinished", "rccl.missing_rows"], "A collective hung, or its table is not whole.",
     "No new row came for `--timeout` seconds, or the output lacks its last line or a size. After two hangs in a row, the cases with the same swept settings are not run.",
     "Read the end of its log in the step's `raw/`. `cvs run rccl_pairwise` finds a node that hangs."),
    (&["rccl.exit_status"], "rccl-tests ended with an error that we do not know.", "Its exit status was not 0, and no line of its output is a known cause.", "Read its log in the step's `raw/`."),
    (&["rccl.not_run", "rccl.skipped"], "A collective was not run.", "The tool could not be started, or an earlier case showed that it would be of no use.", RESUME),
    (&["rccl.alone", "rccl.ranks"], "The ranks did not run as the one job that was asked for, so the figures are not the cluster's.",
     "The tool listed other numbers of ranks or hosts, or ran as several jobs or groups.",
     "Build the tests with `MPI=1`, as `cvs-rccl install` does, against the MPI that launches them. Unset `NCCL_TESTS_SPLIT`."),
    (&["rccl.tcp"], "RCCL used TCP between the nodes, and not RDMA.",
     "Its debug log names the network. That fails, unless `NCCL_IB_DISABLE` or `NCCL_NET` asks for TCP or `fabric` is `scale_up`; then it warns.",
     "Check `NCCL_IB_HCA`, that the job may open `/dev/infiniband`, and that the NICs' verbs provider is installed."),
    (&["rccl.network_unseen"], "RCCL did not say which network it used. This is a warning.",
     "The case `transport` ran with the debug log on, and no line of it names a network.", "See that no `NCCL_DEBUG_FILE` or wrapper takes the log away, and hold the speed to a limit."),
    (&["rccl.reference"], "A check of speed was asked for, and has no limit that it can use. No node is at fault.",
     "`results` has no entry for this collective, type and number of ranks, or the tolerance is invalid, or the entry's size was not run.", "Correct `results` or `bus_bw_tolerance` in the config."),
    (&["rccl.misfit"], "A limit is for another GPU than these nodes have. This is a warning.", "The `gpu` of its entry in `results` is not the model that was found.", "Use a config for your GPU."),
    (&["rccl.reduced"], "The tool left out the largest sizes, which do not fit in the GPU's memory.",
     "It says so in its output. That warns, or is unknown if the config gives `end_msg_size`.", "Lower `end_msg_size`."),
    (&["rccl.false_start"], "A launch broke before its first row, and the next one passed. This is a warning.",
     "No error of RCCL or of a GPU was seen, so the launcher may be at fault. Such a group gets two tries, and a node that crashes alone gets three.",
     "If it happens often, try `--launcher mpirun`."),
    (&["rccl.bad_options", "rccl.bad_type"], "rccl-tests refused a flag or a data type.", REFUSED, "Remove the key that the finding names from the config, or build a newer release with `cvs-rccl install`."),
    (&["health.bad_options"], "A tool of burn-in refused a flag, a variable or its configuration.", REFUSED,
     "Install a version that docs/install.md lists, unset the tool's variables in the job, and give the job whole nodes."),

    (&["SUITE.kernel_log"], "The kernel logged a fault while a test ran.",
     "The records that came after the snapshot before the test were judged as the host check `dmesg_driver_errors` judges a log. A log that wrapped, or a fault from before the test, warns.",
     "Follow the advice in the finding, which is that of the line's cause."),
    (&["SUITE.ecc_counters"], "A GPU or the host's memory counted errors while a test ran.",
     "The ECC counters were read before and after it. A new uncorrectable error fails, and stays a failure until a repair is on record. New corrected or deferred errors warn.",
     "Run a memory burn-in on the node, and replace the GPU or the DIMM if errors return."),
    (&["SUITE.pcie_counters"], "A PCIe link counted errors while a test ran.",
     "The AER totals were read before and after it. A new uncorrectable error fails, and new corrected ones warn.", "Reseat the card, riser or cable at that address."),
    (&["SUITE.nic_counters"], "A NIC's link went down, or counted errors, while a test ran.",
     "The counters were read before and after it. One flap fails. Any physical error warns, and over 1e-12 errors a bit fail, from 10 frames or 100 symbols; at 400 Gb/s that is 1,440 an hour. \
      FEC warns at a tenth of what it can correct, or if one lane is 100 times worse than the others. Loss, pauses and retries may arise anywhere on the way, so they only warn of a `path`.", CLEAN_THE_CABLE),
    (&["SUITE.snapshot"], "A node restarted during a test, or gave no snapshot.",
     "A new boot id fails. A snapshot that did not come is unknown, and the tests go on.", "Read the BMC's event log, and the kernel log of the boot before."),

    (&["baseline.slow"], "A part is slower than it was in the baseline.",
     "The limit is the baseline's median less its noise, or a little below its worst part if that is lower. What most parts miss alike is one finding of the cluster.",
     "Run `cvs-report diff BEFORE AFTER`, which shows the versions and parts that have changed."),
    (&["sign_off.slow"], "A figure misses the limit in the sign-off file.",
     "A bandwidth is held to it at its largest size, and a latency at its smallest.", "Have the vendor make it good, or waive it with a reason."),
    (&["sign_off.gpus", "sign_off.nics"], "A node has fewer GPUs of the model, or fewer back-end NICs, than were bought.",
     "The host checks counted them, and the sign-off file has the number.", "Have the vendor make it good, or waive it with a reason."),
    (&["sign_off.hosts", "sign_off.required", "sign_off.limits"], "The run does not cover all that the sign-off file requires, so it is incomplete.",
     "A host took no part, or a required case was not run in full, or a required measurement has no limit, or a limit has no value for some node, GPU or NIC.",
     "Run what is missing into the same directory. The file does not choose what is run, so pick a level that has its cases."),

    (&["why.job"], "The job did not end well, and no known cause was found.",
     "No line of its output is in the catalogue of causes, and Slurm's state does not explain it. Nothing is guessed.",
     "Read the first error, which is quoted. `cvs run acceptance --level quick` on the job's nodes says whether they are sound."),
];

/// For the cases of a suite, whose names its own table has: what they mean, how that was decided, and what to try.
pub(super) type OfCases = [&'static str; 3];

pub(super) const BURN_IN: OfCases = [
    "A case of burn-in did not pass.",
    "A GPU fails if the tool fails it, if it returns wrong data, or if it lacks a link of its board. It also fails under a limit of the config or the hardware, or if it trails its peers: \
     under 0.9 of their median (0.85 for arithmetic) where that is six median deviations down, and always under 0.6. \
     A node fails if the tool fails it and names no GPU, if the tool crashes twice while a peer passes, or if a process cannot be killed. \
     A tool that hangs, prints nothing, leaves out a GPU or ends too soon gives `unknown`.",
    "Read the tool's log in the step's `raw/`, and the temperature and power in the report. `cvs-report bundle RUN_DIR --node NODE` packs the evidence for the vendor.",
];

pub(super) const TRAINING: OfCases = [
    "A case of training did not pass.",
    "It fails on a fatal error, a stall, a loss that is not finite or does not fall, a skipped step, a wrong model or number of devices, or a fall-back to TCP. \
     It also fails if the median of its steps after the first three misses a limit, or if a node alone is under 0.9 of its peers. A log that lacks a step or a figure gives `unknown`.",
    "The finding quotes the earliest error of any rank, with its fix where that is known. If it names no node, run `cvs run rccl_pairwise` and `cvs run health`.",
];

pub(super) const NO_RESULT: OfCases = [
    "This test could not be judged on the parts that are named. A failure in it has another code, such as `fabric.slow`, which the end of the summary gives.",
    "It could not run there, or did not end, or its speed had no limit and no peer to be held to. None of those is a pass.",
    "Read the reason in the report. Mend that, or give a limit, and run `cvs run --resume --out RUN_DIR`.",
];
