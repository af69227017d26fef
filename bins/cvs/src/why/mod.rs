//! `cvs why`: the first cause of a job's end, and whether a node must be drained for it.

mod output_files;
mod show;
mod sights;
mod slurm;

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cvs_judge::Assessment;
use cvs_launch::flags::RunFlags;
use cvs_launch::task;
use cvs_model::job::{Job, SlurmJob, SoundJobs};
use cvs_model::plan::{Launch, Plan, SavedLog};
use cvs_model::record::Record;
use cvs_model::rundir::{Run, StepDir};
use cvs_model::saved_log::{MOST_BYTES, Origin};
use cvs_model::site_row::{self, SiteRow};
use cvs_model::terminal::{INCOMPLETE, say, warn};
use cvs_model::{size, text};
use cvs_suites::why::{self, SUITE, log::Reader};
use itertools::{Itertools, chain};

/// A job that somebody cancelled, or that was preempted, is neither sound nor failed.
const FAILED: [&str; 6] = ["FAILED", "NODE_FAIL", "BOOT_FAIL", "OUT_OF_MEMORY", "TIMEOUT", "DEADLINE"];
const MOST_FAILED_JOBS: usize = 20_000;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  cvs why 81234                      Slurm knows its nodes, its state and its output
  cvs why 81234 --check              also read its nodes' kernel logs and counters
  cvs why --log slurm-81234.out      with no Slurm
  cvs why 81234 --log rank*.log      where the job wrote elsewhere
  cvs why --since 7d                 the causes and the nodes of all failed jobs

Exit codes: 0 the job ended well, 1 a cause was found, 2 bad usage, 3 no known cause.")]
pub struct Flags {
    /// Slurm's id of the job
    #[arg(value_name = "JOBID", required_unless_present_any = ["log", "since"])]
    job: Option<String>,

    /// The job's output [default: where Slurm put it]
    #[arg(long, value_name = "FILE", num_args = 1..)]
    log: Vec<PathBuf>,

    /// Outside an allocation, start a short job that reads the nodes
    #[arg(long, requires = "job")]
    check: bool,

    /// Go through the jobs that Slurm's accounting has of this long, such as 12h or 7d
    #[arg(long, value_name = "TIME", value_parser = period, conflicts_with_all = ["job", "log", "check"])]
    since: Option<Duration>,

    /// A config with the site's own causes
    #[arg(long, visible_alias = "config_file", value_name = "FILE")]
    config: Option<PathBuf>,

    /// Save the answer in this run directory
    #[arg(long, value_name = "RUN_DIR")]
    out: Option<PathBuf>,

    #[command(flatten)]
    ledger: crate::ledger::StateFlag,
}

fn period(text: &str) -> Result<Duration, &'static str> {
    let most = Duration::from_secs(366 * 86_400);
    humantime::parse_duration(text)
        .ok()
        .filter(|time| *time <= most)
        .ok_or("write up to a year, such as 12h or 7d")
}

fn read(slurm: Option<SlurmJob>, files: &[PathBuf], site_rows: &[SiteRow]) -> Result<Job> {
    let mut reader = Reader::new(site_rows);
    for path in files {
        let (file, most) = (path.display(), size::format(MOST_BYTES));
        let bytes = path.metadata().map_or(0, |own| own.len());
        ensure!(bytes <= MOST_BYTES, "{file} is larger than the limit of {most}; give its end: tail -c 1G");
        let stream = std::io::Read::take(text::stream_file(path)?, MOST_BYTES);
        reader.read(stream).with_context(|| format!("cannot read {file}"))?;
    }
    let logs = files.iter().map(|path| path.display().to_string()).collect();
    Ok(Job { output: reader.finish(), logs, slurm, ..Job::default() })
}

/// Slurm's word still counts where the output is another user's, or too large.
fn with_its_output(job: SlurmJob, files: &[PathBuf], site_rows: &[SiteRow]) -> Job {
    read(Some(job.clone()), files, site_rows).unwrap_or_else(|error| {
        warn(format!("job {}: {error:#}", job.id));
        Job { slurm: Some(job), ..Job::default() }
    })
}

pub fn run(flags: &Flags) -> Result<u8> {
    flags.ledger.check()?;
    let config = RunFlags { config: flags.config.clone(), ..RunFlags::default() }.config_file()?;
    let site_rows = config.as_ref().map(site_row::load).transpose()?.unwrap_or_default();
    if let Some(period) = flags.since {
        return since(flags, period, &site_rows);
    }
    let mut job = match flags.job.as_deref().map(slurm::job).transpose()? {
        Some(job) if flags.log.is_empty() => {
            with_its_output(job.clone(), &output_files::still_its_own(&job), &site_rows)
        }
        job => read(job, &flags.log, &site_rows)?,
    };
    if let Some(slurm) = &job.slurm {
        (job.sights, job.are_sights_owed) =
            (sights::read(slurm, flags.check, flags.config.as_deref())?, flags.check);
    }
    let nodes = job.slurm.as_ref().map(|slurm| slurm.nodes.clone()).filter(|nodes| !nodes.is_empty());
    let name = flags.job.as_ref().map_or_else(|| flags.log[0].clone(), |id| format!("job {id}").into());
    let (assessment, code) = judge(
        flags,
        nodes.unwrap_or_else(|| why::named_nodes(&job)),
        name,
        [Record::Job(job.clone().into())],
    )?;
    say(&show::job(&job, &assessment));
    Ok(code)
}

fn since(flags: &Flags, period: Duration, site_rows: &[SiteRow]) -> Result<u8> {
    ensure!(cvs_launch::slurm::is_at_hand(), "there is no Slurm here; give a job's output with --log");
    let (mut ended, mut sound) = (Vec::new(), SoundJobs::default());
    // The job that wrote last under each name, and which try of it.
    let mut writers = HashMap::new();
    slurm::each_accounted(&[&format!("--starttime=now-{}", period.as_secs()), "--endtime=now"], |job| {
        for file in &job.files {
            let latest = writers.entry(file.clone()).or_insert((job.start, job.id.clone()));
            *latest = latest.clone().max((job.start, job.id.clone()));
        }
        match job.state.as_str() {
            _ if job.nodes.is_empty() => {}
            "COMPLETED" => sound.add(&job.nodes),
            state => ended.extend(FAILED.contains(&state).then_some(job)),
        }
    })
    .context("--since needs Slurm's accounting")?;
    ensure!(
        ended.len() <= MOST_FAILED_JOBS,
        "over {MOST_FAILED_JOBS} jobs failed in that time; give a shorter --since"
    );
    if ended.is_empty() && sound.count() == 0 {
        say("INCOMPLETE: the accounting shows you no job that ended in that time");
        return Ok(INCOMPLETE);
    }
    slurm::add_lost_nodes(&mut ended);
    let of_sound = sound.0.values().flat_map(|own| own.nodes.keys());
    let nodes = BTreeSet::from_iter(chain(ended.iter().flat_map(|job| &job.nodes), of_sound).cloned());
    let with_output = |mut job: SlurmJob| {
        job.files.retain(|file| writers[file] == (job.start, job.id.clone()));
        with_its_output(job.clone(), &output_files::still_its_own(&job), site_rows)
    };
    let failed = ended.into_iter().map(with_output).collect_vec();
    let records =
        chain(failed.iter().map(|job| Record::Job(job.clone().into())), [Record::SoundJobs(sound.clone())]);
    let (assessment, code) = judge(flags, nodes.into_iter().collect(), PathBuf::new(), records)?;
    say(&show::many(&failed, &sound, &assessment));
    Ok(code)
}

/// Saves the records as a step, and gives its assessment and the exit code. Where no node is known, `name` stands for them.
fn judge(
    flags: &Flags,
    nodes: Vec<String>,
    name: PathBuf,
    records: impl IntoIterator<Item = Record>,
) -> Result<(Assessment, u8)> {
    let mut launch = Launch::now(SUITE, nodes, task::arguments());
    if launch.nodes.is_empty() {
        let name = cvs_launch::import::name_of(&name, &Origin::default());
        launch.logs.insert(name.clone(), SavedLog::default());
        launch.nodes.push(name);
    }
    let scratch = tempfile::tempdir()?;
    let (run_dir, id) = (flags.out.clone().unwrap_or(scratch.path().join("run")), task::fresh_step_id(SUITE));
    let step = StepDir::join(&run_dir, &id, &launch)?;
    step.agree_on(&Plan::of_nodes(&launch.nodes, &(), Vec::new())?)?;
    let mut writer = step.rank_writer(&launch.nodes[0], 0)?;
    records.into_iter().try_for_each(|record| writer.append(&record))?;
    writer.finish()?;
    let assessment = cvs_suites::assess_step(Run::read(&run_dir)?, &id);
    let code = flags.ledger.feed(&run_dir, assessment.verdict().code());
    Ok((assessment, code))
}
