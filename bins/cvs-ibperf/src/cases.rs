//! The cases in turn. Rank 0 deals the rounds of each, and then the retests that its results call for.

use std::collections::BTreeSet;

use anyhow::Result;
use cvs_launch::progress::Progress;
use cvs_launch::verdict;
use cvs_model::perftest::Side;
use cvs_model::record::Record;
use cvs_model::rundir::{Step, StepDir};
use cvs_model::snapshot::{Observation, Seen, Snapshot};
use cvs_node::log::Log;
use cvs_ranks::Ranks;
use cvs_ranks::world::{JointStep, SharedWriter};
use cvs_suites::hostcheck::snapshot::Now;
use cvs_suites::ibperf::pairing::{self, Sweep};
use cvs_suites::ibperf::plan::{Case, Pairing, Settings};
use cvs_suites::ibperf::rounds::{Round, Rounds};
use cvs_suites::ibperf::{self, CaseRuns};
use itertools::Itertools;

use crate::local_node::{self, LocalNode};
use crate::round;
use crate::setup::Setup;

/// A program that fails on every pair in this many cases is not run again.
const MOST_HOPELESS_CASES: usize = 2;

struct CaseRunner<'a> {
    ranks: &'a Ranks,
    setup: &'a Setup,
    local: &'a LocalNode<'a>,
    writer: &'a SharedWriter,
    log: Log,
    progress: Progress,
    snapshot: Option<Snapshot>,
    /// This rank's NICs that could not reach their GPUs the first way.
    refused: BTreeSet<usize>,
    /// The NICs that still take part, and the cases in which no pair gave a result. Only rank 0 knows them.
    able: Vec<usize>,
    hopeless: Vec<&'a Case>,
    /// At rank 0 with no supervisor, every rank's records, for the verdict.
    kept: Vec<Vec<Record>>,
}

/// Gives every rank the same exit code.
pub fn run(
    ranks: &Ranks,
    setup: &Setup,
    local: &LocalNode,
    writer: &SharedWriter,
    directory: &StepDir,
) -> Result<u8> {
    let (JointStep { run_dir, id, launch, plan }, Settings { cases, nics, .. }) =
        (&setup.step, &setup.settings);
    let (rank, is_supervised) = (ranks.rank(), local.flags.common.step.is_some());
    let log = directory.raw_path_of_rank(&plan.endpoints[rank as usize].node, rank, "perftest.log");
    let mut runner = CaseRunner {
        ranks,
        setup,
        local,
        writer,
        log: if directory.is_relayed() { Log::default() } else { Log::at(log) },
        progress: Progress::of_rank(rank, is_supervised),
        snapshot: None,
        refused: BTreeSet::new(),
        able: nics.iter().positions(|nic| nic.problem.is_none()).collect(),
        hopeless: Vec::new(),
        kept: vec![Vec::new(); if rank == 0 && !is_supervised { ranks.size() as usize } else { 0 }],
    };
    runner.observe("");
    for (index, case) in cases.iter().enumerate() {
        let has_run = runner.run_case(index, case)?;
        let changes = if has_run { runner.observe(&case.to_string()) } else { None };
        runner.share(changes.into_iter().chain((rank == 0).then_some(Record::CaseEnded(index))).collect())?;
        runner.progress.show(index as u64 + 1, cases.len() as u64, "perftest");
    }
    writer.finish()?;
    // Under a supervisor the report gives the verdict, and srun would print a failing code as every node's error.
    if is_supervised {
        return Ok(0);
    }
    drop(runner.progress);
    ranks.decide(|| {
        let step = Step::of_ranks(id.clone(), launch.clone(), plan.clone(), runner.kept);
        let mut assessment = cvs_suites::assess_steps(&[&step]);
        assessment.notes.extend(plan.notes.clone());
        verdict::tell(&assessment, run_dir)
    })
}

impl<'a> CaseRunner<'a> {
    /// Whether any round was run.
    fn run_case(&mut self, index: usize, case: &'a Case) -> Result<bool> {
        let (setup, settings) = (self.setup, &self.setup.settings);
        let pairing = case.pairing.unwrap_or(Pairing::Neighbours);
        let is_skipped = (settings.rail_only && matches!(pairing, Pairing::Rails | Pairing::Loopback))
            || self.hopeless.iter().filter(|other| other.test == case.test).count() >= MOST_HOPELESS_CASES;
        let sweep = Sweep::new(&settings.nics, if is_skipped { &[] } else { &self.able }, pairing);
        let (mut sides, mut has_run) = (Vec::new(), false);
        let (mut rounds, mut turns) = (Rounds::new(case, settings, sweep), Vec::new().into_iter());
        // The pairs that run next at once. Only rank 0 asks.
        let mut next_turn = |sides: &[Side]| {
            while turns.len() == 0 {
                let round = rounds.next(sides)?;
                let pairs = pairing::turns(&settings.nics, &setup.seats, case, &round.pairs);
                turns = pairs.into_iter().map(|pairs| Round { pairs, ..round }).collect_vec().into_iter();
            }
            turns.next()
        };
        let mut again = None;
        while let Some(round) = self.ranks.deal(|| self.hands(again.take().or_else(|| next_turn(&sides))))? {
            let (own, logs): (Vec<Side>, String) =
                round::run(self.ranks, setup, self.local, index, &round, &self.refused)?.into_iter().unzip();
            logs.lines().for_each(|line| self.log.add(line));
            self.log.flush();
            self.refused.extend(own.iter().filter(|side| ibperf::needs_the_second_way(side)).map(Side::nic));
            let earlier = sides.len();
            for record in self.share(own.into_iter().map(|side| Record::Perftest(side.into())).collect())? {
                if let Record::Perftest(side) = record {
                    sides.push(*side);
                }
            }
            let refused = sides[earlier..].iter().filter(|side| ibperf::needs_the_second_way(side));
            let pairs = refused.map(|side| (side.client, side.server)).unique().collect_vec();
            again = (!pairs.is_empty()).then_some(Round { pairs, ..round });
            self.progress.show(index as u64, settings.cases.len() as u64, "perftest");
            has_run = true;
        }
        let runs = CaseRuns::new(case, settings, &sides);
        self.hopeless.extend(runs.is_hopeless().then_some(case));
        let broken = ibperf::broken_nics(runs);
        self.able.retain(|nic| !broken.contains(nic));
        Ok(has_run)
    }

    /// By rank, its part of the round if there is one.
    fn hands(&self, round: Option<Round>) -> Vec<Option<Round>> {
        let hand = round.as_ref().map(|round| Round { pairs: Vec::new(), ..*round });
        let mut hands = vec![hand; self.ranks.size() as usize];
        for pair in round.into_iter().flat_map(|round| round.pairs) {
            let ranks = [pair.0, pair.1].map(|nic| self.setup.settings.nics[nic].rank as usize);
            for rank in ranks.into_iter().dedup() {
                hands[rank].iter_mut().for_each(|hand| hand.pairs.push(pair));
            }
        }
        hands
    }

    /// Saves this rank's records before they are gathered, so that a hang loses nothing. Rank 0 gets them all.
    fn share(&mut self, records: Vec<Record>) -> Result<Vec<Record>> {
        records.iter().try_for_each(|record| self.writer.append(record))?;
        let all = self.ranks.gather(&records)?;
        self.kept.iter_mut().zip(&all).for_each(|(kept, records)| kept.extend(records.iter().cloned()));
        Ok(all.into_iter().flatten().collect())
    }

    /// What has changed on the node since the last call. Only the first rank of a node looks.
    fn observe(&mut self, during: &str) -> Option<Record> {
        let (step, rank) = (&self.setup.step, self.ranks.rank());
        if !step.is_first_on_its_node(rank) {
            return None;
        }
        let sample = local_node::sample(self.local.flags, true);
        self.ranks.progress();
        let now = Now {
            host: &sample.host,
            nic_counters: &sample.nic_counters,
            log: &sample.log,
            ignored: &[],
            site_rows: self.local.site_rows,
        };
        let seen = Seen::Changes(now.changes_since(&self.snapshot.replace(now.snapshot())?, false));
        let node = step.plan.endpoints[rank as usize].node.clone();
        Some(Record::Snapshot(Observation { node, during: during.into(), seen }.into()))
    }
}
