//! `cvs submit`: the acceptance as a chain of jobs, each of which first finishes what the last one could not.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cvs_launch::flags::RunFlags;
use cvs_launch::slurm::{self, QUERY_DEADLINE};
use cvs_launch::supervisor::shell_line;
use cvs_model::hostlist;
use cvs_model::terminal::{self, INCOMPLETE, say};
use cvs_node::child::{self, CommandLine};
use cvs_suites::registry::{Level, SuiteId};
use itertools::chain;

use crate::chain::{Chain, FILE, REPORT, all_but};
use crate::flags::file_flag;
use crate::job::Shared;
use crate::ladder::Ladder;
use crate::ledger::StateFlag;
use crate::target::ACCEPTANCE;

/// In minutes, for all jobs together. Slurm would keep a job whose nodes are down waiting for ever, and the report behind it.
const LONGEST_WAIT: u32 = 48 * 60;
/// The job that finishes what the rungs' own could not.
const LAST: &str = "finish";

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  cvs submit --nodelist 'node[01-16]' -p gpu -A team --level quick --out run -- --constraint=mi300x"
)]
pub struct Flags {
    /// Only these rungs; `cvs list acceptance` names them
    #[arg(value_name = "RUNG")]
    rungs: Vec<String>,

    #[command(flatten)]
    run: RunFlags,

    /// How far the acceptance goes
    #[arg(long, ignore_case = true, default_value = "standard")]
    level: Level,

    /// What was bought: the hosts, their GPUs and NICs, and the cases and limits that they must pass
    #[arg(long, value_name = "FILE")]
    sign_off: Option<PathBuf>,

    /// The nodes to test [default: the sign-off's hosts]
    #[arg(short = 'w', long, value_name = "HOSTLIST", conflicts_with = "nodes")]
    nodelist: Option<String>,

    /// Test this many nodes, whichever Slurm gives; the later jobs keep to those of the first
    #[arg(short = 'N', long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    nodes: Option<u32>,

    /// Slurm's partition, for all jobs
    #[arg(short, long)]
    partition: Option<String>,

    /// Slurm's account, for all jobs
    #[arg(short = 'A', long)]
    account: Option<String>,

    /// Slurm's reservation, for all jobs. Use one on a shared partition
    #[arg(long)]
    reservation: Option<String>,

    /// Slurm's quality of service, for all jobs
    #[arg(short, long)]
    qos: Option<String>,

    /// How long a step may make no progress
    #[arg(long, value_name = "SECONDS")]
    timeout: Option<String>,

    #[command(flatten)]
    ledger: StateFlag,

    /// Flags of sbatch for every job but the report's, such as --time or --gres
    #[arg(last = true, value_name = "FLAGS FOR sbatch")]
    for_sbatch: Vec<String>,
}

/// In minutes.
fn time_limit(level: Level, rung: &str) -> u32 {
    match (level, rung) {
        (Level::Quick, _) => 30,
        (Level::BurnIn, "health") => 24 * 60,
        (Level::BurnIn, _) => 8 * 60,
        (Level::Standard, _) => 4 * 60,
    }
}

impl Flags {
    fn request(&self, run_dir: &Path) -> Result<Vec<String>> {
        let words = chain!(
            [ACCEPTANCE.into(), format!("--level={}", self.level.name())],
            [format!("--out={}", run_dir.display())],
            self.rungs.iter().filter(|&rung| rung != ACCEPTANCE).cloned(),
            file_flag("--config", &self.run.config)?,
            file_flag("--sign-off", &self.sign_off)?,
            self.timeout.iter().map(|seconds| format!("--timeout={seconds}")),
        );
        Ok(words.collect())
    }

    /// An `sbatch` of one command of ours, to follow the jobs of the chain so far.
    fn sbatch(&self, name: &str, run_dir: &Path, words: &[String], chain: &Chain) -> Result<CommandLine> {
        let of_site = |flag, value: &Option<String>| value.as_ref().map(|value| format!("--{flag}={value}"));
        let own = std::env::current_exe()?.display().to_string();
        let program = shlex::try_join(chain!([&own], words).map(String::as_str))?;
        let script = format!(
            "#!/bin/bash\nunset SLURM_STEP_ID\n[ -z \"${{CVS_PROFILE-}}\" ] || . \"$CVS_PROFILE\" || exit 2\nexec {program}\n"
        );
        let command = slurm::command(["sbatch", "--parsable", "--no-requeue"]).with(chain!(
            [format!("--job-name=cvs-{name}")],
            [format!("--output={}/{name}.log", run_dir.display().to_string().replace('%', "%%"))],
            chain.jobs.last().map(|(_, id)| format!("--dependency=afterany:{id}")),
            of_site("partition", &self.partition),
            of_site("account", &self.account),
            of_site("reservation", &self.reservation),
            of_site("qos", &self.qos),
        ));
        Ok(CommandLine { input: Some(script), ..command })
    }
}

pub fn run(flags: &Flags) -> Result<u8> {
    let run_dir = std::path::absolute(flags.run.run_dir())?;
    let request = flags.request(&run_dir)?;
    let of_run = crate::flags::Flags::of_words(&request)?;
    let sign_off = of_run.criteria(&run_dir)?.sign_off.filter(|_| flags.nodes.is_none());
    let listed = flags.nodelist.as_deref().map(hostlist::expand).transpose().context("--nodelist")?;
    let named = listed.or(sign_off.map(|sign_off| sign_off.nodes()));
    let asked = flags.nodes.unwrap_or_default() as usize;
    let count = named.as_ref().map_or(asked, Vec::len);
    ensure!(count > 0, "say which nodes: give --nodelist, --nodes or --sign-off");
    ensure!(slurm::is_at_hand(), "there is no Slurm here; cvs run acceptance tests this machine");
    let place = run_dir.display();
    ensure!(!run_dir.join("run.json").exists(), "{place} already holds a run; give a fresh --out");
    let shared = Shared::new(&run_dir, None, None);
    let ladder = Ladder::new(&of_run, &shared)?;
    // A chain that is half submitted would be held for ever.
    cvs_node::interrupt::catch()?;
    for (_, job) in ladder.due().filter(|(_, job)| job.suite.id != SuiteId::Rccl) {
        if let (code @ 1.., _) = job.check()? {
            return Ok(code);
        }
    }
    // The rest of what RCCL refuses depends on the job.
    of_run.run.config_file()?.as_ref().map(cvs_suites::Overrides::check).transpose()?;
    let others = named.as_deref().map(all_but).transpose()?.filter(|others| !others.is_empty());
    // The first job waits for nodes that are only busy.
    let awaited = match &named {
        Some(nodes) => {
            slurm::members()?.iter().filter(|node| node.is_in_service() && nodes.contains(&node.name)).count()
        }
        None => count,
    };
    if !flags.run.dry_run {
        flags.ledger.check()?;
        ladder.begin(asked)?;
    }
    let (mut chain, mut code) = (Chain::read(&run_dir).unwrap_or_default(), 0);
    let mut deadline = LONGEST_WAIT;
    let rungs =
        ladder.due().map(|(index, job)| (index, job.mode.name)).chain([(ladder.rungs.len() - 1, LAST)]);
    for (through, name) in rungs.map(|(index, name)| (Some(index), name)).chain([(None, REPORT)]) {
        let is_first = chain.jobs.is_empty();
        let command = if let Some(through) = through {
            let state = file_flag("--state", &flags.ledger.state)?.filter(|_| name == LAST);
            let words = Vec::from_iter(chain!(
                ["run".into(), format!("--chained-through={through}")],
                state,
                request.clone()
            ));
            // With a range, a job shrinks to the nodes that are left; with --no-kill, one whose script has died would run on.
            let least = if is_first { awaited.max(1) } else { 1 };
            let minutes = time_limit(flags.level, name);
            // Twice, since a job is given up once its time limit no longer fits, and the next must still have time to start.
            deadline += 2 * minutes;
            let mut command = flags
                .sbatch(name, &run_dir, &words, &chain)?
                .with([format!("--nodes={least}-{count}"), format!("--time={minutes}")])
                // With --ntasks-per-node, Slurm would give only the fewest nodes.
                .with(["--exclusive", "--mem=0", "--signal=B:USR1@60"])
                .with([format!("--deadline=now+{deadline}minutes")])
                .with(others.iter().map(|others| format!("--exclude={others}")))
                .with(&flags.for_sbatch);
            command.set.extend(named.iter().map(|nodes| ("CVS_EXPECT".into(), hostlist::fold(nodes))));
            command
        } else {
            let words = [REPORT.into(), place.to_string()];
            flags.sbatch(name, &run_dir, &words, &chain)?.with(["--nodes=1", "--time=15"])
        };
        // The first job must find the others' ids when it starts.
        let command = command.with(is_first.then_some("--hold"));
        let reply =
            if flags.run.dry_run { Ok(name.to_uppercase()) } else { child::answer(&command, QUERY_DEADLINE) };
        match reply.map(|reply| reply.trim().split(';').next().unwrap_or_default().to_owned()) {
            Ok(id) => {
                say(&if flags.run.dry_run { shell_line(&command) } else { format!("{name}: job {id}") });
                chain.jobs.push((name.into(), id));
            }
            Err(error) if is_first => {
                ["run.json", FILE].iter().for_each(|file| drop(std::fs::remove_file(run_dir.join(file))));
                return Err(error);
            }
            Err(error) => {
                code = terminal::complain(&error.context(format!("{name} was not submitted")), INCOMPLETE)
            }
        }
    }
    if !flags.run.dry_run {
        chain.write(&run_dir)?;
        slurm::ask(["scontrol", "release", &chain.jobs[0].1])?;
        let verdict = format!("The verdict will be in {place}/report.log, and the page beside it.");
        say(&format!("`cvs status {place}` shows how far it is. {verdict}"));
    }
    Ok(code)
}
