//! `cvs why`: the first cause of a job's end, and whether a node must be drained for it.

mod slurm;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cvs_judge::summary;
use cvs_launch::task;
use cvs_model::job::Job;
use cvs_model::plan::{Launch, Plan, SavedLog};
use cvs_model::record::Record;
use cvs_model::rundir::{Run, StepDir};
use cvs_model::saved_log::{MOST_BYTES, Origin};
use cvs_model::terminal::say;
use cvs_model::{size, text};
use cvs_suites::why::{self, SUITE, log::Reader};
use itertools::Itertools;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  cvs why 81234                      Slurm knows its nodes, its state and its output
  cvs why --log slurm-81234.out      with no Slurm
  cvs why 81234 --log rank*.log      where the job wrote elsewhere

Exit codes: 0 the job ended well, 1 a cause was found, 2 bad usage, 3 no known cause.")]
pub struct Flags {
    /// Slurm's id of the job
    #[arg(value_name = "JOBID", required_unless_present = "log")]
    job: Option<String>,

    /// The job's output [default: where Slurm put it]
    #[arg(long, value_name = "FILE", num_args = 1..)]
    log: Vec<PathBuf>,

    /// Save the answer in this run directory
    #[arg(long, value_name = "RUN_DIR")]
    out: Option<PathBuf>,
}

fn read(files: &[PathBuf]) -> Result<Reader> {
    let mut reader = Reader::default();
    for path in files {
        let (file, most) = (path.display(), size::format(MOST_BYTES));
        let bytes = path.metadata().map_or(0, |own| own.len());
        ensure!(bytes <= MOST_BYTES, "{file} is larger than the limit of {most}; give its end: tail -c 1G");
        let stream = std::io::Read::take(text::stream_file(path)?, MOST_BYTES);
        reader.read(stream).with_context(|| format!("cannot read {file}"))?;
    }
    Ok(reader)
}

pub fn run(flags: &Flags) -> Result<u8> {
    let slurm = flags.job.as_deref().map(slurm::job).transpose()?;
    let of_slurm = slurm.iter().flat_map(|job| &job.files).map(PathBuf::from).filter(|path| path.is_file());
    let files = if flags.log.is_empty() { of_slurm.collect() } else { flags.log.clone() };
    let logs = files.iter().map(|path| path.display().to_string()).collect_vec();
    let job = Job { output: read(&files)?.finish(), logs, slurm };

    let mut launch = Launch::now(SUITE, Vec::new(), task::arguments());
    launch.nodes = job.slurm.as_ref().map_or_else(|| why::named_nodes(&job), |slurm| slurm.nodes.clone());
    if launch.nodes.is_empty() {
        let name = flags.job.as_ref().map(|id| PathBuf::from(format!("job {id}")));
        let name =
            cvs_launch::import::name_of(name.as_ref().unwrap_or_else(|| &files[0]), &Origin::default());
        launch.logs.insert(name.clone(), SavedLog::default());
        launch.nodes.push(name);
    }
    let scratch = tempfile::tempdir()?;
    let run_dir = flags.out.clone().unwrap_or(scratch.path().join("run"));
    let id = task::fresh_step_id(SUITE);
    let assessment = cvs_suites::assess_step(save(job, &launch, &id, &run_dir)?, &id);
    say(&summary::render(&assessment));
    Ok(assessment.verdict().code())
}

fn save(job: Job, launch: &Launch, id: &str, run_dir: &Path) -> Result<Run> {
    let step = StepDir::join(run_dir, id, launch)?;
    step.agree_on(&Plan::of_nodes(&launch.nodes, &(), Vec::new())?)?;
    let mut writer = step.rank_writer(&launch.nodes[0], 0)?;
    writer.append(&Record::Job(job.into()))?;
    writer.finish()?;
    Run::read(run_dir)
}
