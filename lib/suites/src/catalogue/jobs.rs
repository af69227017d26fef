//! How jobs end, in the words of Slurm, MPI, Python and the trainers.

use cvs_model::site_row::Log::{Health, Job, Rccl, Train};
use cvs_model::site_row::Part::{self, EitherNode, Node, NodeSetup, Setup, Software, Unclear};

use super::row::Role::{Cancelled, Cause, Context, Echo, Ended, NotStarted, Symptom};
use super::row::{Row, from};

pub const QUICK_ACCEPTANCE: &str = "acceptance --level quick";
const SLURM: Row = from("Slurm 22.05 to 25.11", &[Job], "hostcheck");
const MPI: Row = from("Open MPI 4 and 5", &[Rccl, Job], "fabric --quick");
const PYTHON: Row = from("Python, PyTorch 2 and XLA", &[Train, Job], QUICK_ACCEPTANCE);
const TRAINERS: Row = from("Megatron-LM and MaxText", &[Train], "health quick");
const LINUX: Row = from("Linux and its C library", &[Job], "hostcheck");
const OURS: Row = from("Our own observation", &[Job], "hostcheck");

pub const NODE_LOST: &str = "node-lost";
pub const NODE_FAILURE: &str = "node-failure";
pub const REBOOTED: &str = "rebooted";
pub const KERNEL_FAULT: &str = "kernel-fault";
pub const COUNTED_ERRORS: &str = "counted-errors";
pub const REPEATED: &str = "repeated-failures";
pub const OOM_KILLED: &str = "oom-killed";
pub const TIME_LIMIT: &str = "time-limit";
pub const PREEMPTED: &str = "preempted";
pub const CANCELLED: &str = "cancelled";
pub const HANG: &str = "hang";
pub const NAN: &str = "nan";
pub const KILLED: &str = "killed";
pub const EXCEPTION: &str = "exception";
pub const EXITED: &str = "exited";
pub const USERS: &str = "error-pattern";
/// What the other ranks say when a node falls silent.
pub const OF_A_LOST_PEER: [&str; 7] =
    [NODE_FAILURE, HANG, "daemon-lost", "remote-error", "rendezvous", "peer-gone", "rdma-retries"];

pub const NAN_FIX: &str = "If the recipe is known to be good, run cvs run health to find a GPU that computes wrongly. On MI355X, set RCCL_WARP_SPEED_AUTO=0.";
pub const FIND_THE_NODE: &str = "Run cvs run rccl_pairwise and cvs run health to find the node.";
const FIND_THE_FIRST: &str = "Read the log from its start.";

/// Any other line that speaks of an error.
pub const OTHER_ERROR: Row = OURS.row("error", Context, Unclear, &[], "", "");
#[rustfmt::skip]
const BY_SIGKILL: Row = PYTHON.row(KILLED, Symptom, NodeSetup, &["signal 9 (sigkill) received", "failed (exitcode: -9)"],
    "a process was killed, most often for want of memory", "See whether the node's kernel log shows it running out of memory.");
#[rustfmt::skip]
const TIMED_OUT: Row = PYTHON.row(HANG, Echo, Unclear, &[
    "watchdog caught collective operation timeout", "failed to pass monitoredbarrier", "barrier timed out", "timed out waiting *ms for", "tasks are unhealthy",
    "termination timeout for*exceeded", "didn't join collective",
], "a collective timed out", "If it comes again on other nodes, it is the job's. Else test these nodes: cvs run rccl_pairwise and cvs run health find a bad one.");
#[rustfmt::skip]
const CRASH: Row = LINUX.row("crash", Symptom, Part::Job, &[
    "segmentation fault", "signal 11 (sigsegv)", "exited on signal 11 ", "failed (exitcode: -11)", "failed (exitcode: -7)", ": task*: bus error", "fatal python error:",
], "a process crashed", "Read the log, and the node's kernel log. If it comes on one node only, run cvs run health there.").within(&[Health, Rccl, Train, Job]).survivable();
#[rustfmt::skip]
const BY_SCANCEL: Row = SLURM.row(CANCELLED, Cancelled, Software, &["error: *cancelled at 2"], "the job was cancelled", "Where Slurm has accounting, sacct says who cancelled it.").within(&[Rccl, Job]);

#[rustfmt::skip]
pub const ROWS: &[Row] = &[
    SLURM.row(NODE_LOST, Cause, Node, &["error: node failure on "], "the node failed", "See scontrol show node, its console and its kernel log.").within(&[Rccl, Job]),
    OURS.row(REBOOTED, Cause, Node, &[], "the node started afresh during the job", "Read its console, its BMC's event log and journalctl -k -b -1."),
    OURS.row(KERNEL_FAULT, Cause, Node, &[], "its kernel logged this during the job", "Do what the finding says for that event."),
    OURS.row(COUNTED_ERRORS, Cause, Node, &[], "its counters, which run from its boot, show this", "Do what the finding says for that counter."),
    Row { test: QUICK_ACCEPTANCE, ..OURS }.row(REPEATED, Symptom, EitherNode, &[], "it was in more failed jobs than chance explains", "Test it, or keep jobs off it for a while and see whether the failures end."),
    SLURM.row("unkillable", Symptom, Node, &["stepd terminated on *job not ending with signals"], "its processes could not be killed", "Reboot it, and read its kernel log first."),
    SLURM.row(NODE_FAILURE, Symptom, EitherNode, &["error: *cancelled at*due to node failure"], "Slurm ended the job for a node's failure", "sinfo -R and Slurm's own log name the node."),
    SLURM.row(TIME_LIMIT, Cancelled, Software, &["error: *cancelled at*due to time limit"], "the job reached its time limit", "Give it a longer --time, or have it save its work before then."),
    SLURM.row(PREEMPTED, Cancelled, Software, &["error: *cancelled at*due to preemption", "error: *cancelled at*due to job requeue"], "the job was preempted or requeued", "Submit it again."),
    BY_SCANCEL,
    Row { name: "interrupted", patterns: &["keyboardinterrupt"], ..BY_SCANCEL }.within(&[Job]).called(&[(Job, CANCELLED)]),
    SLURM.row(OOM_KILLED, Cause, Part::Job, &["oom-kill event", "oom_kill event", ": task*: out of memory", "error: *exceeded memory limit"],
        "it ran out of memory on the host", "Ask for more with --mem, or use less.").within(&[Rccl, Train, Job]).called(&[(Rccl, "crash"), (Job, "out-of-memory")]),
    PYTHON.row("host-out-of-memory", Cause, Part::Job, &["std::bad_alloc", "memoryerror", "error*defaultcpuallocator"],
        "it ran out of memory on the host", "Ask for more with --mem, or use less.").survivable().called(&[(Job, "out-of-memory")]),
    SLURM.row("launch-failed", Symptom, EitherNode, &["error: task launch for*failed on node "], "Slurm could not start a step on a node", "Read that node's slurmd log, and see scontrol show node."),
    SLURM.row("step-refused", NotStarted, Setup, &["error: unable to create step"], "Slurm refused a step", "Ask for no more in srun than the job has."),
    MPI.row("no-pmi", Cause, Setup, &["appears to have been direct launched using", "was not built with slurm's pmi support"],
        "Slurm and Open MPI share no PMI interface", "See srun --mpi=list; use --launcher pmix, or --launcher mpirun."),
    MPI.row("too-few-slots", Cause, Setup, &["there are not enough slots available"],
        "mpirun has fewer slots than ranks", "Give each host its slots (host:8), or the job --ntasks-per-node=8."),
    MPI.row("mpi-daemons", Cause, Unclear, &["orte does not know how to route", "rte was unable to reliably start"],
        "mpirun cannot start or reach its daemons", "Check mpi_oob_port and the firewalls, and that every node has this MPI."),
    // A time limit or a lack of memory ends the daemon too.
    MPI.row("daemon-lost", Symptom, EitherNode, &["remote daemon:*on node "], "mpirun lost its daemon on a node", "See scontrol show node, and the node's kernel log.").within(&[Job]),
    LINUX.row("missing-library", NotStarted, Setup, &["error while loading shared libraries"],
        "a library is missing", "Load the ROCm and MPI modules, or set LD_LIBRARY_PATH in the environment script.").within(&[Health, Rccl, Job]).called(&[(Job, "not-started")]),
    LINUX.row("not-started", NotStarted, Setup, &["error: execve()", ": command not found", "symbol lookup error"], "a program did not start", "Check its path, and the modules that the job loads."),
    LINUX.row("no-space", Cause, Setup, &["no space left on device", "disk quota exceeded"], "it ran out of space",
        "Free some space, or write elsewhere. If it ran in Apptainer, which lets a container write only 64 MiB into its image, mount a directory over that place with volumes, or have sessiondir max size raised in apptainer.conf.")
        .within(&[Train, Job]).survivable().called(&[(Job, "disk-full")]),
    LINUX.row("file-system", Cause, Setup, &["stale file handle", "errno 5] input/output error", "transport endpoint is not connected", "transport endpoint shutdown"],
        "a file system failed", "Ask whether the file servers had an outage then.").within(&[Train, Job]).survivable(),
    TRAINERS.row(USERS, Cause, Unclear, &[], "a line matched the config's error_patterns", "Read the log around that line."),
    TRAINERS.row(NAN, Cause, Unclear, &["aborting training due to nan", "aborting training due to inf", "unexpected result nan", "found nan in local", "found inf in local"],
        "a result is NaN", NAN_FIX).within(&[Train, Job]),
    TRAINERS.row("no-model", Cause, Setup, &["model config for '*' not found at"],
        "MaxText does not find the model, and would train a small one in its place", "Check model_name, and that train_script_paths names MaxText's own train.py."),
    TRAINERS.row("refused", Cause, Setup, &["[type=*, input_value=", ".py: error: ", "model size not supported"],
        "the trainer refuses its settings", "Correct the config's model_params, or use an image of a version that docs/install.md lists.").survivable(),
    PYTHON.row("bad-arguments", NotStarted, Software, &[".py: error: "], "the program refuses its arguments", "Correct its command line.").within(&[Job]),
    PYTHON.row("port-in-use", Cause, NodeSetup, &["error*address already in use"], "the port on which the ranks meet is taken", "Choose another MASTER_PORT for each job.").within(&[Job]).survivable(),
    TIMED_OUT,
    Row { name: "collective-timeout", patterns: &["nccl timeout"], ..TIMED_OUT }.within(&[Train]),
    PYTHON.row("remote-error", Echo, Unclear, &[
        "remote process exited", "ncclremoteerror", "jaxruntimeerror: unknown: gloo", "terminating process because the jax distributed service", "polled an error from coordination service",
    ], "another rank had died, or the network failed", FIND_THE_NODE).within(&[Rccl, Train, Job]),
    PYTHON.row("rendezvous", Echo, Unclear, &["coordinationserviceerror", "tensorflow.barriererror", "diststoreerror", "distnetworkerror", "connection closed by peer", "connection reset by peer"],
        "the nodes did not meet, or lost each other", "Check the socket interface, and that no firewall stands between the nodes.").survivable(),
    PYTHON.row("rank-gone", Echo, Unclear, &["broken pipe", "brokenpipeerror", "signalexception", "rendezvousconnectionerror", "rendezvousclosederror"], "a rank lost another", FIND_THE_FIRST).within(&[Job]).survivable(),
    BY_SIGKILL,
    Row { name: "task-killed", patterns: &["srun: error:*: killed", "exited on signal 9 ", "error*is killed by signal: killed"], ..BY_SIGKILL }.within(&[Job]).called(&[(Job, KILLED)]),
    PYTHON.row("python-aborted", Echo, Unclear, &["fatal python error: aborted"], "a process gave up", FIND_THE_FIRST).survivable(),
    CRASH,
    Row { name: "rank-aborted", patterns: &["exited on signal", ": task*: aborted"], ..CRASH }.within(&[Rccl]).called(&[(Rccl, "crash")]),
    Row { name: "mpi-abort", patterns: &["mpi_abort was invoked"], ..CRASH }.within(&[Job]).called(&[(Job, "crash")]),
    PYTHON.row("xla-error", Symptom, Part::Job, &["] check failed: ", "execution of replica*failed"], "XLA failed", "Read the rest of its message. If it comes on one node only, run cvs run health there.").survivable(),
    PYTHON.row("worker-failed", Echo, Unclear, &["childfailederror", "torch.distributed.elastic.multiprocessing.errors"], "a worker of torchrun failed", FIND_THE_FIRST),
    SLURM.row("rank-failed", Echo, Unclear, &["srun: error:*exited with exit code", "detected that one or more processes exited with non-zero"], "a rank failed", FIND_THE_FIRST).within(&[Rccl, Job]),
    PYTHON.row("process-failed", Echo, Unclear, &["failed (exitcode:", "srun: error:*: aborted", "exited on signal", "terminate called"], "a process failed", FIND_THE_FIRST).within(&[Job]),
    PYTHON.row("ended", Ended, Unclear, &[
        "destroy_process_group() was not called before program exit", "process group has not been destroyed before we destruct", "worker group successfully finished",
        "[after training is done]", "out of bounds values : 0 ok",
    ], "", "").within(&[Job]),
    PYTHON.row("cleaning-up", Context, Unclear, &["srun: error:*: terminated", "some nccl operations have failed", "exception raised from", "last enqueued", "error_file", "last error:"], "", "").within(&[Job]),
    PYTHON.row(EXCEPTION, Symptom, Software, &[], "it raised an exception", "Nothing points to a node. Read the traceback above that line, and mend the job.").survivable(),
    TRAINERS.row(EXITED, Cause, Unclear, &[], "it ended with an error", FIND_THE_FIRST),
    OTHER_ERROR,
];
