//! Running each test in turn. Rank 0 chooses the rounds of each pass from what all ranks have found so far.

mod all_rails;
mod pairs;
mod soak;
mod trials;

use anyhow::Result;
use cvs_launch::progress::Progress;
use cvs_model::record::{Record, Trouble};
use cvs_ranks::Ranks;
use cvs_suites::fabric::{Pass, Settings, Shape, SweepResults, Test, WHOLE_RAIL};

use crate::exchange::Mover;
use crate::gpu::Gpus;
use crate::journal::Journal;
use crate::link::Link;
use crate::link_watch::LinkWatch;
use crate::payload::{self, Payloads};
use crate::rail::Rail;
use crate::setup::Setup;

pub struct Sweep<'a> {
    pub ranks: &'a Ranks,
    pub setup: &'a Setup,
    pub journal: Journal<'a>,
    pub progress: Progress,
    pub gpus: &'a Gpus,
    /// Those of the allocation.
    pub cpus: Vec<usize>,
    pub rail: Option<Rail>,
}

impl<'a> Sweep<'a> {
    /// Rank 0 gets every rank's records.
    pub fn run(mut self) -> Result<SweepResults> {
        let links = self.watch_links();
        self.prove_the_rail()?;
        for &test in &self.settings().tests {
            if test.uses_gpus() {
                self.gpus.begin(test, self.settings(), self.setup.timeout / 2);
            }
            match test.shape() {
                _ if test == Test::AllRails => self.run_all_rails()?,
                Shape::Pairs | Shape::Neighbors | Shape::Rings => self.run_pairs(test)?,
                Shape::Scopes | Shape::ScopePairs | Shape::Nodes => self.run_trials(test)?,
                Shape::Laps => self.run_soak()?,
            }
            self.save_troubles_of_gpus()?;
            self.journal.gather(self.ranks)?;
        }
        links.into_iter().try_for_each(|links| self.journal.save(links.finish()))?;
        self.journal.gather(self.ranks)?;
        self.journal.finish()
    }

    /// The first rank of a node does, unless all ranks are on that node.
    fn watch_links(&self) -> Option<LinkWatch> {
        let (step, rank, writer) = (&self.setup.step, self.ranks.rank(), self.journal.writer.clone());
        let node = &step.plan.endpoints[rank as usize].node;
        let is_due =
            step.is_first_on_its_node(rank) && step.plan.endpoints.iter().any(|other| other.node != *node);
        // A file that cannot be written fails the rank's own next record.
        is_due.then(|| LinkWatch::start(node, self.setup.timeout, move |record| drop(writer.append(record))))
    }

    /// Passes one message around the ranks, which the NIC must count. An MPI may ignore our choice of it.
    fn prove_the_rail(&mut self) -> Result<()> {
        const BYTES: usize = 2 << 20;
        let (rank, size, endpoints) = (self.ranks.rank(), self.ranks.size(), &self.setup.step.plan.endpoints);
        let Some(rail) = self.rail.as_ref().filter(|_| size > 1) else { return Ok(()) };
        let (link, before) =
            (Link::in_a_ring(self.ranks, (rank + size - 1) % size, (rank + 1) % size), rail.received_bytes());
        Payloads::new(self.setup.step.plan.seed, rank, BYTES, 1).transfer(&link, 1, 1, BYTES);
        let is_remote = endpoints[link.peer as usize].node != endpoints[rank as usize].node;
        let doubt = is_remote.then(|| rail.doubt(before, BYTES as u64)).flatten();
        doubt.map_or(Ok(()), |message| self.save_trouble(WHOLE_RAIL, message))
    }

    fn settings(&self) -> &'a Settings {
        &self.setup.settings
    }

    fn payloads(&self, test: Test) -> Payloads {
        let load = self.settings().load(test);
        let slots = payload::slots(load, test.is_latency());
        Payloads::new(self.setup.step.plan.seed, self.ranks.rank(), load.bytes as usize, slots)
    }

    fn save_trouble(&mut self, test: &str, message: String) -> Result<()> {
        let trouble = Trouble { test: test.into(), device: None, message, is_fault: false };
        self.journal.save(Record::Trouble(trouble))
    }

    fn save_troubles_of_gpus(&mut self) -> Result<()> {
        let troubles = self.gpus.at_work.take_troubles();
        troubles.into_iter().try_for_each(|trouble| self.journal.save(Record::Trouble(trouble)))
    }

    /// Plays rounds in step with all other ranks, and gathers what they saved.
    fn play<T>(
        &mut self,
        test: Test,
        pass: Pass,
        rounds: Vec<T>,
        mut play: impl FnMut(&mut Self, T) -> Result<()>,
    ) -> Result<()> {
        if rounds.is_empty() {
            return Ok(());
        }
        let (name, total) = (test.name(), rounds.len() as u64);
        let label = match pass {
            Pass::Sweep => format!("{name} rounds"),
            Pass::Retest(attempt) => format!("{name}, retest {attempt} of what was slow"),
            Pass::GoodPartners => format!("{name}, trying the suspects with good partners"),
            Pass::Repeat(_) => format!("{name}, repeating the rounds that may be congested"),
            Pass::Fill(_) => format!("{name}, loading an uplink that may be too narrow"),
            Pass::Control => format!("{name}, measuring good parts again for comparison"),
        };
        for (done, round) in (0..).zip(rounds) {
            self.ranks.barrier();
            self.progress.show(done, total, &label);
            play(self, round)?;
        }
        self.journal.gather(self.ranks)?;
        self.progress.show(total, total, &label);
        Ok(())
    }
}

/// Each rank's part in each round, from the parts that each round gives out.
fn hands<T: Clone>(ranks: u32, rounds: impl ExactSizeIterator<Item = Vec<(u32, T)>>) -> Vec<Vec<Option<T>>> {
    let mut hands = vec![vec![None; rounds.len()]; ranks as usize];
    for (round, parts) in rounds.enumerate() {
        parts.into_iter().for_each(|(rank, part)| hands[rank as usize][round] = Some(part));
    }
    hands
}
