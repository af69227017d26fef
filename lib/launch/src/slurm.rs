//! The allocation that we run in, and the steps that we start in it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use cvs_model::hostlist;
use cvs_node::child::{self, CommandLine};
use itertools::Itertools;

use crate::paths::prefix_of;
use crate::task::{SrunTask, nodes_in, variable};

/// Longer than Slurm's own time-out for a message, so that its error is the one that is seen.
pub const QUERY_DEADLINE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Allocation {
    pub nodes: Vec<String>,
    /// Those of the job's nodes that Slurm has since taken away from it.
    pub lost_nodes: Vec<String>,
    /// On the node that has the fewest.
    cpus_per_node: u32,
    pub gpus_per_node: u32,
}

/// The variables that each command would take from a user's profile or from the job, against our purpose. One that
/// ends in `_` stands for all that begin so. A partition, an account and the like stay the user's to choose.
#[rustfmt::skip]
const UNWANTED_DEFAULTS: [(&str, &[&str]); 5] = [
    // These filter or cut an answer, even where the job or the node is named.
    ("squeue", &["SQUEUE_", "SLURM_BITSTR_LEN"]),
    ("sinfo", &["SINFO_"]),
    ("scontrol", &["SCONTROL_", "SLURM_BITSTR_LEN", "SLURM_TOPO_LEN"]),
    ("sbatch", &["SBATCH_WAIT", "SBATCH_ARRAY_INX", "SBATCH_EXPORT", "SBATCH_ERROR", "SBATCH_NO_KILL", "SBATCH_USE_MIN_NODES"]),
    ("srun", &[
        // Ways of asking for GPUs that clash with ours, or hide some from a task.
        "SLURM_GPUS", "SLURM_GPUS_PER_", "SLURM_GPU_BIND", "SLURM_TRES_", "SLURM_NTASKS_PER_GPU", "SLURM_NTASKS_PER_TRES",
        // Placement that would falsify speeds, or that srun refuses beside our flags or beside each other.
        "SLURM_CPU_BIND", "SLURM_MEM_BIND", "SLURM_MEM_PER_", "SLURM_DISTRIBUTION", "SLURM_EXCLUSIVE",
        // We talk to our tasks through their input and output.
        "SRUN_INPUT", "SRUN_OUTPUT", "SRUN_ERROR", "SLURM_STDINMODE", "SLURM_STDOUTMODE", "SLURM_STDERRMODE",
        "SLURM_LABELIO", "SLURM_UNBUFFEREDIO", "SLURM_DEBUG", "SLURMD_DEBUG",
        "SLURM_TIMELIMIT", "SLURM_BCAST", "SLURM_WORKING_DIR", "SLURM_REMOTE_CWD", "SRUN_EXPORT_ENV",
    ]),
];

/// Narrows the job to these nodes, for us and for the binaries that we start.
pub const CHOSEN_NODES: &str = "CVS_NODES";

/// With no config, Slurm's commands would search DNS for a controller.
pub fn is_at_hand() -> bool {
    let Some(prefix) = prefix_of("sinfo") else { return false };
    let places = ["/etc/slurm", "/etc/slurm-llnl", "/run/slurm/conf", "etc", "etc/slurm"];
    places.iter().any(|place| prefix.join(place).join("slurm.conf").exists())
        || ["SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JOB_ID"].iter().any(|name| variable(name).is_some())
}

/// One of Slurm's commands, which does what its words say whatever the environment holds.
pub fn command<S: Into<String>>(words: impl IntoIterator<Item = S>) -> CommandLine {
    let command = CommandLine::new(words);
    CommandLine { unset: unwanted_defaults(&command.arguments[0]), ..command }
}

fn unwanted_defaults(program: &str) -> Vec<String> {
    let unwanted = UNWANTED_DEFAULTS.iter().filter(|row| row.0 == program).flat_map(|row| row.1);
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let covers = |own: &str, name: &str| name == own || (own.ends_with('_') && name.starts_with(own));
    names.filter(|name| unwanted.clone().any(|own| covers(own, name))).sorted().collect()
}

/// The first value of a `Name=value` in what `scontrol` shows.
pub(crate) fn field<'a>(shown: &'a str, name: &str) -> Option<&'a str> {
    shown.split_whitespace().find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
}

/// The output of one of Slurm's commands, or its complaint.
pub fn ask<const N: usize>(words: [&str; N]) -> Result<String> {
    child::answer(&command(words), QUERY_DEADLINE)
}

/// A node of the cluster.
pub struct Member {
    pub name: String,
    pub host_name: String,
    pub address: String,
    pub state: String,
}

impl Member {
    /// Whether a job that asks for it would ever start.
    pub fn is_in_service(&self) -> bool {
        !["down", "drain", "fail", "inval", "future", "unk", "*"].iter().any(|word| self.state.contains(word))
    }
}

pub fn members() -> Result<Vec<Member>> {
    let listed = ask(["sinfo", "--noheader", "--all", "--Node", "--format=%N %n %o %T"])?;
    let rows = listed.lines().filter_map(|line| line.split(' ').map(String::from).collect_tuple());
    let members = rows.map(|(name, host_name, address, state)| Member { name, host_name, address, state });
    // A node is listed once for each of its partitions.
    Ok(members.unique_by(|member| member.name.clone()).collect())
}

/// Until the time limit of the job that we run in, if there is one.
pub fn time_left() -> Option<Duration> {
    if let Some(end) = variable("SLURM_JOB_END_TIME").and_then(|end| end.parse().ok()) {
        return Some(Duration::from_secs(end).saturating_sub(SystemTime::UNIX_EPOCH.elapsed().ok()?));
    }
    time_of_this_job("--format=%L")
}

/// Since the start of the job that we run in.
pub fn time_used() -> Option<Duration> {
    time_of_this_job("--format=%M")
}

fn time_of_this_job(format: &str) -> Option<Duration> {
    let time = ask(["squeue", "--noheader", format, "--jobs", &variable("SLURM_JOB_ID")?]).ok()?;
    // [[days-]hours:]minutes:seconds
    let parts = time.trim().rsplit([':', '-']).zip([1, 60, 3600, 86_400]);
    let seconds: Option<u64> = parts.map(|(count, unit)| Some(count.parse::<u64>().ok()? * unit)).sum();
    seconds.map(Duration::from_secs)
}

impl Allocation {
    /// `None` outside a job.
    pub fn current() -> Result<Option<Allocation>> {
        let Some(job) = variable("SLURM_JOB_ID") else { return Ok(None) };
        ensure!(
            SrunTask::current()?.is_none(),
            "this is a task of srun, where a nested step would get the wrong nodes. Run cvs from a batch script or salloc's shell (in a job that was submitted from inside srun, first unset SLURM_STEP_ID)"
        );
        let mut nodes = nodes_of(&job)?;
        ensure!(
            !nodes.is_empty(),
            "job {job} is not running; get a new allocation, or unset SLURM_JOB_ID to run on this machine"
        );
        let mut lost_nodes = nodes_in("SLURM_JOB_NODELIST")?;
        let present = BTreeSet::from_iter(&nodes);
        lost_nodes.retain(|node| !present.contains(node));
        let chosen = BTreeSet::from_iter(nodes_in(CHOSEN_NODES)?);
        if !chosen.is_empty() {
            nodes.retain(|node| chosen.contains(node));
            lost_nodes.retain(|node| chosen.contains(node));
        }
        ensure!(
            !nodes.is_empty(),
            "job {job} has none of the cluster file's nodes; submit it with --nodelist"
        );
        let details = ask(["scontrol", "--details", "show", "job", &job])
            .with_context(|| format!("scontrol cannot show job {job}'s GPUs"))?;
        // An ssh session that pam_slurm_adopt has let in has only the job's id.
        let listed = variable("SLURM_JOB_CPUS_PER_NODE");
        let cpus_per_node = listed.map_or_else(|| fewest_cpu_ids(&details), |list| fewest_cpus(&list));
        Ok(Some(Allocation { nodes, lost_nodes, cpus_per_node, gpus_per_node: fewest_gpus(&details) }))
    }

    /// One that a dry run supposes, outside a job.
    pub fn imagined(nodes: u32, gpus_per_node: u32) -> Allocation {
        let nodes = (1..=nodes).map(|number| format!("node{number}")).collect();
        Allocation { nodes, lost_nodes: Vec::new(), cpus_per_node: gpus_per_node, gpus_per_node }
    }

    /// Takes out of `nodes` those that the job no longer has, and gives them. A step that names one is refused as a whole.
    pub fn take_out_lost(&self, nodes: &mut Vec<String>) -> Vec<String> {
        let remaining =
            BTreeSet::from_iter(nodes_of(&variable("SLURM_JOB_ID").unwrap_or_default()).unwrap_or_default());
        nodes.extract_if(.., |node| !remaining.is_empty() && !remaining.contains(node)).collect()
    }

    /// The same job, in which the other nodes count as lost.
    pub fn narrowed_to(&self, nodes: &[String]) -> Allocation {
        let (nodes, lost_nodes) = self.all_nodes().into_iter().partition(|node| nodes.contains(node));
        Allocation { nodes, lost_nodes, ..self.clone() }
    }

    /// Those that a step is expected on, lost or not.
    pub fn all_nodes(&self) -> Vec<String> {
        [&self.nodes[..], &self.lost_nodes].concat()
    }

    /// An `srun` of one task on each of `nodes`, with no MPI.
    pub fn on_each(&self, nodes: &[String]) -> CommandLine {
        self.srun(nodes, nodes.len(), Some("none"))
    }

    /// An `srun` of `tasks` tasks, spread evenly over `nodes`. With no `mpi`, the plugin is the site's default.
    pub fn srun(&self, nodes: &[String], tasks: usize, mpi: Option<&str>) -> CommandLine {
        let per_node = tasks / nodes.len();
        let srun = command([
            "srun".into(),
            // The job's own counts, or a site's defaults, may differ from ours.
            format!("--nodes={}", nodes.len()),
            format!("--ntasks={tasks}"),
            format!("--ntasks-per-node={per_node}"),
            format!("--nodelist={}", hostlist::fold(nodes)),
            // Not every release inherits this, and a step that asks for more than the job has is refused.
            format!("--cpus-per-task={}", (self.cpus_per_node / per_node as u32).max(1)),
        ]);
        let srun = srun.with(mpi.map(|mpi| format!("--mpi={mpi}"))).with([
            // A step with a frozen node outlives its srun and would hold the CPUs.
            "--overlap",
            // One bad node must not cost the others their results.
            "--no-kill",
            "--kill-on-bad-exit=0",
            "--wait=0",
            // sbatch --export=NONE would otherwise strip the modules that the script loaded.
            "--export=ALL",
        ]);
        srun.with((per_node as u32 > self.cpus_per_node).then_some("--overcommit"))
            // A step gets none of the GPUs that --exclusive gave the job, unless it asks.
            .with((self.gpus_per_node > 0).then(|| format!("--gres=gpu:{}", self.gpus_per_node)))
    }

    /// An empty command, whose variables do for the `srun` inside `mpirun` what our flags do for our own.
    pub fn for_nested_srun(&self) -> CommandLine {
        let mut set = vec![("SLURM_OVERLAP".into(), "1".into()), ("SLURM_EXPORT_ENV".into(), "ALL".into())];
        set.extend(
            (self.gpus_per_node > 0).then(|| ("SLURM_GRES".into(), format!("gpu:{}", self.gpus_per_node))),
        );
        CommandLine { set, unset: unwanted_defaults("srun"), ..CommandLine::default() }
    }
}

/// As they are now: SLURM_JOB_NODELIST still lists a node that has gone down.
fn nodes_of(job: &str) -> Result<Vec<String>> {
    let answer = ask(["squeue", "--noheader", "--states=RUNNING", "--format=%N", &format!("--jobs={job}")])
        .with_context(|| format!("squeue does not know job {job}"))?;
    hostlist::expand(answer.lines().next().unwrap_or_default()).context("squeue")
}

/// The nodes in each state, with the reason that Slurm or an administrator gave for it.
pub(crate) fn states(nodes: &[String]) -> BTreeMap<String, Vec<String>> {
    let list = format!("--nodes={}", hostlist::fold(nodes));
    let answer = ask(["sinfo", "--noheader", "--all", "--Node", "--format=%N|%T|%E", &list]);
    let rows = answer
        .iter()
        .flat_map(|answer| answer.lines())
        .filter_map(|line| line.splitn(3, '|').collect_tuple());
    let known =
        BTreeMap::from_iter(rows.map(|(node, state, reason)| (node, (state.trim_end_matches('*'), reason))));
    let describe = |node: &String| match known.get(node.as_str()) {
        Some((state, "none")) => format!("Slurm has it as {state}"),
        Some((state, reason)) => format!("Slurm has it as {state}, \"{reason}\""),
        None if answer.is_ok() => "Slurm has no such node".into(),
        None => "sinfo does not say why".into(),
    };
    nodes.iter().cloned().sorted().dedup().into_group_map_by(describe).into_iter().collect()
}

/// Of a list such as `64(x3),32`.
fn fewest_cpus(list: &str) -> u32 {
    list.split(',').filter_map(|item| item.split('(').next()?.parse().ok()).min().unwrap_or(1)
}

/// Of lines such as `Nodes=n[1-2] CPU_IDs=0-7,16-23`. They list every thread, also where Slurm counts only cores.
fn fewest_cpu_ids(job_details: &str) -> u32 {
    let number = |text: &str| text.parse::<u32>().ok();
    let of_range = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(number(last)?.checked_sub(number(first)?)? + 1)
    };
    let ids = job_details.lines().filter_map(|line| field(line, "CPU_IDs")?.split(',').map(of_range).sum());
    let [cpus, nodes] = ["NumCPUs", "NumNodes"].map(|name| field(job_details, name).and_then(number));
    ids.chain(cpus.zip(nodes).and_then(|(cpus, nodes)| cpus.checked_div(nodes))).min().unwrap_or(1)
}

/// The kind and the count of each entry for GPUs, in a list such as `gpu:mi300x:8(IDX:0-7),nic:8`.
fn gpus_in(gres: &str) -> impl Iterator<Item = (&str, u32)> {
    gres.split(',').filter_map(|resource| {
        let entry = resource.strip_prefix("gpu:")?.split('(').next()?;
        let (kind, count) = entry.rsplit_once(':').unwrap_or(("", entry));
        Some((kind, count.trim().parse().ok()?))
    })
}

/// Of lines such as `Nodes=n[1-2] CPU_IDs=0-15 Mem=0 GRES=gpu:8(IDX:0-7)`.
fn fewest_gpus(job_details: &str) -> u32 {
    let gpus = |line: &str| gpus_in(line.split_once(" GRES=").unwrap_or_default().1).map(|gpus| gpus.1).sum();
    job_details.lines().filter(|line| line.trim_start().starts_with("Nodes=")).map(gpus).min().unwrap_or(0)
}

/// The GPUs that Slurm lists for the node that we run on. `None` outside a job, or where a node has no `scontrol`.
pub fn gpus_of_this_node(deadline: Duration) -> Option<Result<u32>> {
    let node = variable("SLURMD_NODENAME").filter(|_| variable("SLURM_JOB_ID").is_some())?;
    prefix_of("scontrol")?;
    let details = child::answer(&command(["scontrol", "show", "node", &node]), deadline);
    Some(details.map(|details| whole_gpus(&details)))
}

/// MIG's slices, such as `a100_1g.5gb`, show only that there is a GPU to cut them from.
fn whole_gpus(node_details: &str) -> u32 {
    let gres = field(node_details, "Gres").unwrap_or_default();
    let (slices, whole): (Vec<_>, Vec<_>) = gpus_in(gres).partition(|(kind, _)| kind.contains("g."));
    whole.iter().map(|gpus| gpus.1).sum::<u32>() + u32::from(!slices.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_asks_for_no_more_cpus_than_the_smallest_node_has() {
        let nodes = hostlist::expand("n[1-4]").unwrap();
        let allocation = Allocation {
            nodes: nodes.clone(),
            lost_nodes: Vec::new(),
            cpus_per_node: fewest_cpus("64(x3),32"),
            gpus_per_node: 0,
        };
        let arguments = allocation.srun(&nodes, 4, Some("pmix")).arguments;
        assert_eq!(
            arguments[1..6],
            ["--nodes=4", "--ntasks=4", "--ntasks-per-node=1", "--nodelist=n[1-4]", "--cpus-per-task=32"]
        );
    }

    #[test]
    fn with_only_the_jobs_id_its_cpus_are_read_from_scontrol() {
        let lines = "  Nodes=n1 CPU_IDs=0-63 Mem=0 GRES=\n  Nodes=n2 CPU_IDs=0-7,9,16-23 Mem=0 GRES=\n";
        assert_eq!(fewest_cpu_ids(&format!("NumNodes=2 NumCPUs=81\n{lines}")), 17);
        assert_eq!(fewest_cpu_ids("NumNodes=2 NumCPUs=32\n  Nodes=n[1-2] CPU_IDs=0-31 Mem=0 GRES="), 16);
    }

    #[test]
    fn a_nodes_gres_gives_its_whole_gpus() {
        let listed =
            |gres| whole_gpus(&format!("NodeName=n1 Arch=x86_64\n   Gres={gres}\n   CfgTRES=gres/gpu=99\n"));
        assert_eq!(["(null)", "gpu:8", "gpu:mi300x:8(S:0,1),shard:64"].map(listed), [0, 8, 8]);
        assert_eq!(listed("gpu:a100:2(S:0),gpu:a100_1g.5gb:14(S:1),gpu:3g.20gb:2"), 3);
    }

    #[test]
    fn gpus_are_counted_on_the_node_that_has_the_fewest() {
        let line = |gres| format!("   JOB_GRES=gpu:99\n     Nodes=n[1-2] CPU_IDs=0-15 Mem=0 GRES={gres}\n");
        assert_eq!(fewest_gpus(&line("gpu:mi300x:8(IDX:0-7),nic:4")), 8);
        assert_eq!(fewest_gpus(&(line("gpu:a:2(IDX:0,2),gpu:b:1(IDX:1)") + &line("gpu:8(IDX:0-7)"))), 3);
        assert_eq!(fewest_gpus(&(line("") + &line("gpu:8(IDX:0-7)"))), 0);
    }
}
