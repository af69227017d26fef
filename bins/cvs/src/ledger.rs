//! Feeding the ledger, and having it open for changes: `--state` and `cvs record`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cvs_judge::fleet::record;
use cvs_model::ledger::{self, Ledger, Lock, Source, Store, Visit};
use cvs_model::repair::{Candidates, Repair};
use cvs_model::rundir::Run;
use cvs_model::terminal::{self, INCOMPLETE, say};
use cvs_model::{hostlist, text};

#[derive(clap::Args, Clone, Default)]
pub struct StateFlag {
    /// Add the results to the ledger in this directory
    #[arg(long, value_name = "DIR")]
    pub state: Option<PathBuf>,
}

impl StateFlag {
    /// A mistake in it should cost no run.
    pub fn check(&self) -> Result<()> {
        self.state.as_deref().map(Store::create).transpose().map(drop)
    }

    /// Gives the exit code: a failure stands, and a pass that was not recorded is incomplete.
    pub fn feed(&self, run_dir: &Path, code: u8) -> u8 {
        match self.state.iter().try_for_each(|state| feed(&Store::create(state)?, run_dir).map(drop)) {
            Ok(()) => code,
            Err(error) => terminal::complain(&error, if code == 0 { INCOMPLETE } else { code }),
        }
    }
}

fn feed(store: &Store, run_dir: &Path) -> Result<Visit> {
    let mut visit = cvs_suites::visit::of(Run::read(run_dir)?, None, ledger::now());
    // Those of a prolog and of cvs why are mostly gone in a moment.
    if visit.source == Source::Run {
        visit.run_dir = Some(std::path::absolute(run_dir)?.display().to_string());
    }
    // A prolog runs before every job, and only its latest pass matters.
    let name = match visit.nodes.iter().next() {
        Some((node, own))
            if visit.source == Source::Check && visit.faults.is_empty() && own.repair.is_none() =>
        {
            format!("check-{node}")
        }
        _ => cvs_launch::task::fresh_step_id(visit.source.name()),
    };
    add(store, &name, &visit).map(|()| visit)
}

fn add(store: &Store, name: &str, visit: &Visit) -> Result<()> {
    if store.add(name, visit)? > record::MOST_WAITING {
        Open::new(store)?.save()?;
    }
    Ok(())
}

/// The ledger, which nobody else changes until this is dropped.
pub struct Open<'a> {
    pub store: &'a Store,
    pub ledger: Ledger,
    pub lock: Lock,
    /// The files of the visits that it has taken in.
    taken: Vec<PathBuf>,
}

impl<'a> Open<'a> {
    pub fn new(store: &'a Store) -> Result<Open<'a>> {
        let lock = store.lock()?;
        let saved = store.read()?;
        let taken = saved.waiting.iter().map(|(path, _)| path.clone()).collect();
        Ok(Open { store, ledger: record::all(saved), lock, taken })
    }

    pub fn save(&mut self) -> Result<()> {
        record::forget(&mut self.ledger, ledger::now());
        self.store.save(&self.ledger, &self.lock)?;
        self.taken.drain(..).for_each(|path| drop(std::fs::remove_file(path)));
        Ok(())
    }
}

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  cvs record acceptance-run --state /shared/cvs
  cvs record --state /shared/cvs --note 'new cable on node03'")]
pub struct Flags {
    /// Runs of any kind, such as an acceptance
    #[arg(value_name = "RUN_DIR", required_unless_present = "note")]
    run_dirs: Vec<PathBuf>,

    /// The ledger's directory
    #[arg(long, value_name = "DIR")]
    state: PathBuf,

    /// What was repaired, and on which nodes
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
}

pub fn run(flags: &Flags) -> Result<u8> {
    let store = Store::create(&flags.state)?;
    for run_dir in &flags.run_dirs {
        let visit =
            feed(&store, run_dir).with_context(|| format!("{} was not recorded", run_dir.display()))?;
        let (nodes, faults) =
            (text::counted(visit.nodes.len(), "node"), text::counted(visit.faults.len(), "finding"));
        say(&text::printable(&format!("Recorded {}: {nodes}, {faults}", run_dir.display())));
    }
    if let Some(note) = &flags.note {
        let known = BTreeSet::from_iter(record::all(store.read()?).nodes.into_keys());
        let present = Vec::from_iter(known.iter().cloned());
        let repair = Repair::of_note(
            note,
            &Candidates { known: &known, present: &present, retested: &[], chosen: &[] },
        )?;
        ensure!(
            !repair.nodes.is_empty(),
            "--note names no node of the ledger; write it as 'new cable on NODE'"
        );
        add(
            &store,
            &cvs_launch::task::fresh_step_id("note"),
            &Visit::of_repair(&repair.nodes, note, ledger::now()),
        )?;
        say(&format!("Recorded a repair of {}", hostlist::fold(&repair.nodes)));
    }
    Ok(0)
}
