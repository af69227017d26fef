//! The step of a driver: a binary that makes launches of its own, and writes one file for all nodes.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use cvs_model::ending::INTERRUPTED;
use cvs_model::hostlist;
use cvs_model::plan::{Launch, Plan};
use cvs_model::record::Record;
use cvs_model::rundir::{RankWriter, Step, StepDir};
use cvs_model::snapshot::Observation;
use cvs_model::terminal::{INCOMPLETE, complain, program, remark, warn};
use cvs_node::{child, interrupt};

use crate::flags::MeasureFlags;
use crate::observer::Observer;
use crate::progress::Signal;
use crate::slurm::Allocation;
use crate::verdict::{self, Judge};
use crate::{resume, task};

#[derive(clap::Args)]
pub struct DriverFlags {
    /// Those of the job's nodes that `cvs run` has kept.
    #[arg(long, hide = true)]
    nodes: Option<String>,

    /// Only refuse what a run would refuse.
    #[arg(long, hide = true)]
    pub preflight: bool,
}

impl DriverFlags {
    pub fn allocation(&self) -> Result<Option<Allocation>> {
        let kept = self.nodes.as_deref().map(hostlist::expand).transpose()?;
        Ok(Allocation::current()?.map(|job| kept.map_or(job.clone(), |kept| job.narrowed_to(&kept))))
    }
}

pub struct Driver<'a> {
    pub suite: &'static str,
    pub flags: &'a MeasureFlags,
    pub run_dir: &'a Path,
    pub allocation: Option<&'a Allocation>,
    pub timeout: Duration,
    /// For `cvs-hostcheck snapshot`.
    pub snapshot_flags: Vec<String>,
    pub judge: Judge,
}

/// A step that has begun with a snapshot of every node.
pub struct Session<'a> {
    pub step: &'a StepDir,
    /// Those that it began with.
    pub nodes: Vec<String>,
    /// The steps whose results it takes over, oldest first.
    pub earlier: Vec<Step>,
    pub observer: Observer<'a>,
    writer: RankWriter,
}

impl Driver<'_> {
    /// Gives the exit code. Under `cvs run` the launch's trouble and the verdict are the supervisor's to give.
    pub fn run(self, work: impl FnOnce(&mut Session) -> Result<()>) -> Result<u8> {
        let id = self.flags.step.clone().unwrap_or_else(|| task::fresh_step_id(self.suite));
        let mut observer =
            Observer::new(self.allocation, self.run_dir, &id, self.snapshot_flags, self.timeout)?;
        let nodes = observer.live_nodes.clone();
        let earlier = resume::earlier_steps(self.flags, self.run_dir)?;
        interrupt::catch()?;
        let expected = self.allocation.map_or(nodes.clone(), Allocation::all_nodes);
        let list = hostlist::fold(&expected);
        let mut launch = Launch::now(self.suite, expected, task::arguments());
        let step = StepDir::join(self.run_dir, &id, &launch)?;
        match self.flags.step {
            Some(_) => child::while_watching(Signal::send_pulse),
            None => remark(&format!("{}: on {list}, into {}", program(), self.run_dir.display())),
        }
        let outcome = step.rank_writer(&nodes[0], 0).and_then(|writer| {
            let baselines = observer.baselines();
            let mut session = Session { step: &step, nodes, earlier, observer, writer };
            session.save(&baselines, Record::Snapshot)?;
            work(&mut session)?;
            session.writer.finish()
        });
        let code = outcome.as_ref().map_or_else(|trouble| complain(trouble, INCOMPLETE), |()| 0);
        if self.flags.step.is_some() {
            return Ok(code);
        } else if let Err(trouble) = outcome {
            launch.trouble = Some(format!("{trouble:#}"));
            step.update_launch(&launch).unwrap_or_else(|error| warn(format!("{error:#}")));
        }
        Ok(verdict::of_step(self.run_dir, &id, self.judge)
            .unwrap_or_else(|error| complain(&error, INCOMPLETE)))
    }
}

impl Session<'_> {
    pub fn save_plan(&self, settings: &impl serde::Serialize, notes: Vec<String>) -> Result<()> {
        self.step.agree_on(&Plan::of_nodes(&self.nodes, settings, notes)?).map(drop)
    }

    pub fn save<T: Clone>(&mut self, all: &[T], record: fn(Box<T>) -> Record) -> Result<()> {
        all.iter().try_for_each(|one| self.writer.append(&record(Box::new(one.clone()))))
    }

    /// Takes and saves a snapshot of every node.
    pub fn observe(&mut self, during: &str) -> Result<Vec<Observation>> {
        let observations = self.observer.observe(during);
        self.save(&observations, Record::Snapshot).map(|()| observations)
    }

    /// Why nothing can be launched on these nodes now.
    pub fn obstacle(&self, nodes: &[String]) -> Option<String> {
        let dead = hostlist::fold(nodes.iter().filter(|node| !self.observer.live_nodes.contains(node)));
        let dead = (!dead.is_empty()).then(|| format!("{dead} did not answer"));
        interrupt::is_interrupted().then(|| INTERRUPTED.into()).or(dead)
    }
}
