//! `cvs doctor`: whether a site is set up for a run, and if not, what to do.

mod lines;
mod machine;
mod node;
mod site;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use cvs_launch::flags::{RunFlags, seconds};
use cvs_launch::launcher::Launcher;
use cvs_launch::slurm::{self, Allocation};
use cvs_launch::task::{self, SrunTask};
use cvs_model::ending::INTERRUPTED;
use cvs_model::plan::{Launch, Plan};
use cvs_model::record::Record;
use cvs_model::relay;
use cvs_model::rundir::StepDir;
use cvs_model::setup::{Sight, State};
use cvs_model::terminal::{INCOMPLETE, remark, say};
use cvs_node::interrupt::{self, is_interrupted};
use cvs_suites::doctor::{NEEDS, Need, SUITE};
use itertools::Itertools;

use node::Node;
pub use site::Site;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  cvs doctor                                      this machine
  salloc -N2 --exclusive -p PARTITION cvs doctor  the site, as the steps of a job find it

It exits 1 if something is missing that the hardware needs.")]
pub struct Flags {
    /// Where runs are to go
    #[arg(long, value_name = "DIR", default_value = ".")]
    out: PathBuf,

    /// The config that the runs will have, for its GID index, its image and its waivers
    #[arg(long, visible_alias = "config_file", value_name = "FILE")]
    config: Option<PathBuf>,

    /// How to start MPI ranks [default: the first that works]
    #[arg(long, env = "CVS_LAUNCHER", ignore_case = true)]
    launcher: Option<Launcher>,

    /// How long a launch may make no progress
    #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "30")]
    timeout: Duration,

    /// Send what this node shows to the doctor that started us.
    #[arg(long, hide = true)]
    task: bool,

    #[arg(long, hide = true)]
    no_container: bool,
}

pub fn run(flags: &Flags) -> Result<u8> {
    let run = RunFlags { config: flags.config.clone(), ..RunFlags::default() };
    if flags.task {
        let send = |sight| serde_json::to_string(&sight).iter().for_each(|text| relay::send(SUITE, text));
        Node::read(&run)?.look(!flags.no_container, send);
        return Ok(0);
    }
    run.config_file()?.as_ref().map(cvs_suites::Overrides::check).transpose()?;
    let is_a_task = SrunTask::current()?.is_some();
    let job = if is_a_task { None } else { Allocation::current()? };
    interrupt::catch()?;
    let mut sights = machine::look(&std::path::absolute(&flags.out)?, job.as_ref());
    match &job {
        Some(job) => {
            let launchers = Launcher::choices(flags.launcher);
            sights.extend(
                Site { job, flags: &run, timeout: flags.timeout, launchers, has_container: true }.prove()?,
            );
        }
        // A login node's limits and devices say nothing of a step's.
        None if !is_a_task && slurm::is_at_hand() => {
            sights.extend(Node::read(&run)?.tools());
            let fix = "to check the compute nodes, run salloc -N2 --exclusive cvs doctor";
            sights.push(Sight::new("Job", State::Absent, fix));
        }
        None => Node::read(&run)?.look(true, |sight| sights.push(sight)),
    }
    if is_interrupted() {
        return Ok(INCOMPLETE);
    }
    say(&lines::render(&sights, &if is_a_task { format!("{}: ", task::node_name()) } else { String::new() }));
    Ok(lines::is_something_missing(&sights).into())
}

/// Proves the site as a step of a run. What is broken is no fault of that run unless it `matters`.
pub fn record(
    site: &Site,
    run_dir: &Path,
    criteria: Option<serde_json::Value>,
    matters: impl Fn(&Need) -> bool,
) -> Result<()> {
    remark("cvs: checking the set-up");
    let mut sights = site.prove()?;
    for need in NEEDS.iter().filter(|need| !matters(need)) {
        sights.retain(|sight| sight.item != need.name || sight.state != State::Broken);
    }
    ensure!(!is_interrupted(), INTERRUPTED);
    lines::render(&sights, "  ").lines().for_each(remark);
    let nodes = sights.iter().flat_map(|sight| sight.nodes.clone()).sorted().dedup().collect_vec();
    let launch = Launch { criteria, ..Launch::now(SUITE, nodes.clone(), task::arguments()) };
    let step = StepDir::join(run_dir, &task::fresh_step_id(SUITE), &launch)?;
    step.agree_on(&Plan::of_nodes(&nodes, &(), Vec::new())?)?;
    let mut writer = step.rank_writer(&nodes[0], 0)?;
    sights.into_iter().try_for_each(|sight| writer.append(&Record::Setup(sight)))?;
    writer.finish()
}
