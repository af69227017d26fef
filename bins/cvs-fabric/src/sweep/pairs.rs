//! The tests that give a value for each direction between two ranks, or between their GPUs.

use std::collections::BTreeSet;

use anyhow::Result;
use cvs_judge::schedule::{self, Meeting};
use cvs_model::record::{self, Figure, Pairs, Record, WrongData};
use cvs_suites::fabric::{self, Assignment, Pass, Shape, Test};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Sweep, hands};
use crate::exchange::{Exchange, Mover, Ways};
use crate::gpu::mover::GpuMover;
use crate::link::Link;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Visit {
    pub assignment: Assignment,
    /// It is the first of either end.
    pub is_first_use: bool,
    /// How many times the usual load it has.
    pub repeats: u32,
}

/// What came from a peer.
pub(super) struct Received {
    pub peer: u32,
    /// Its GPU and this rank's.
    pub gpus: Option<(u32, u32)>,
    pub figure: Figure,
}

/// A rank's neighbours in a ring, and the ring's size.
type RingSeat = (u32, u32, u32);

pub(super) fn visits(ranks: u32, rounds: Vec<Vec<Assignment>>, pass: Pass) -> Vec<Vec<Option<Visit>>> {
    let mut have_met = BTreeSet::new();
    let mut for_both = |assignment: Assignment| {
        let Meeting { low, high, .. } = assignment.meeting;
        let is_first_use = (pass == Pass::Sweep) & (have_met.insert(low) | have_met.insert(high));
        let visit = Visit { assignment, repeats: 1, is_first_use };
        [(low, visit.clone()), (high, visit)]
    };
    hands(ranks, rounds.into_iter().map(|round| round.into_iter().flat_map(&mut for_both).collect()))
}

impl Sweep<'_> {
    pub(super) fn run_pairs(&mut self, test: Test) -> Result<()> {
        let payloads = self.payloads(test);
        let mut mover: Box<dyn Mover> = match test.uses_gpus() {
            true => Box::new(GpuMover::new(self.gpus, test, self.setup, self.ranks.rank(), payloads)),
            false => Box::new(payloads),
        };
        for pass in self.setup.passes(test) {
            if matches!(pass, Pass::Sweep | Pass::Repeat(_)) && test.shape() == Shape::Rings {
                self.run_rings(test, pass, &mut *mover)?;
                continue;
            }
            self.play(test, pass, self.own_visits(test, pass)?, |sweep, visit| {
                let Some(visit) = visit else { return Ok(()) };
                for received in sweep.meet(test, &visit, &mut *mover) {
                    let pairs = sweep.take_in(test, pass, received)?;
                    sweep.journal.save(Record::Pairs(visit.assignment.mark(pairs)))?;
                }
                sweep.save_troubles_of_gpus()
            })?;
        }
        Ok(())
    }

    fn own_visits(&self, test: Test, pass: Pass) -> Result<Vec<Option<Visit>>> {
        let (settings, rank, size) = (self.settings(), self.ranks.rank(), self.ranks.size());
        if pass == Pass::Sweep && settings.is_all_pairs(test) && settings.continues.is_none() {
            // With an odd count, one rank has its first meeting in the second round.
            let own = |round| {
                let meeting = schedule::sweep_meeting(size, round, rank)?;
                Some(Visit { assignment: meeting.into(), repeats: 1, is_first_use: round <= size % 2 })
            };
            return Ok((0..schedule::round_count(size)).map(own).collect());
        }
        self.ranks.deal(|| visits(size, self.journal.results.rounds(test, pass), pass))
    }

    pub(super) fn meet(&self, test: Test, visit: &Visit, mover: &mut dyn Mover) -> Vec<Received> {
        let (settings, Assignment { meeting, gpus, .. }) = (self.settings(), &visit.assignment);
        let Some(peer) = meeting.partner_of(self.ranks.rank()) else { return Vec::new() };
        let (link, times) =
            (Link::with(self.ranks, peer), settings.load(test).times.saturating_mul(visit.repeats));
        let [low, high] =
            [meeting.low, meeting.high].map(|rank| self.setup.step.plan.endpoints[rank as usize].gpus.len());
        let gpus = if gpus.is_empty() { settings.gpu_pairs(test, low, high) } else { gpus.clone() };
        let ways = |(from, to)| Ways { sends: to == peer, receives: from == peer };
        let measure = |(of_low, of_high)| {
            let (own, theirs) = if peer == meeting.high { (of_low, of_high) } else { (of_high, of_low) };
            mover.turn_to(&link, (own, theirs));
            // A GPU's buffers and connections may be new in any meeting.
            let is_first_use = visit.is_first_use || test.uses_gpus();
            let mut bandwidth = |ways| {
                let mut exchange = Exchange::new(&link, mover, None);
                exchange.is_back_to_back = test == Test::Soak;
                exchange.bandwidth(ways, times, is_first_use)
            };
            let figure = match test.is_latency() {
                true => Exchange::new(&link, mover, None).latency(times),
                false if settings.is_simultaneous(test) => bandwidth(Ways::BOTH),
                false => meeting.directions().map(ways).map(bandwidth).fold(None, Option::or),
            };
            mover.part();
            Some(Received { peer, gpus: test.uses_gpus().then_some((theirs, own)), figure: figure? })
        };
        gpus.into_iter().filter_map(measure).collect()
    }

    fn run_rings(&mut self, test: Test, pass: Pass, mover: &mut dyn Mover) -> Result<()> {
        let size = self.ranks.size();
        let seats: Vec<Option<RingSeat>> = self.ranks.deal(|| {
            let is_done = match pass {
                Pass::Sweep => self.journal.results.have_swept(test, 0..size),
                _ => self.journal.results.rounds(test, pass).is_empty(),
            };
            let rounds =
                if is_done { Vec::new() } else { fabric::rings(test, size, self.setup.step.plan.seed) };
            let seats = |ring: Vec<u32>| {
                let seat = |(from, own, to)| (own, (from, to, ring.len() as u32));
                ring.iter().copied().cycle().tuple_windows().take(ring.len()).map(seat).collect_vec()
            };
            hands(size, rounds.into_iter().map(|rings| rings.into_iter().flat_map(seats).collect()))
        })?;
        let (rounds, mut results) = (seats.len(), Vec::new());
        self.play(test, pass, seats, |sweep, seat| {
            let all = sweep.ranks.group(seat.map(|_| (0, 0)));
            let Some((from, to, ring)) = seat else { return Ok(()) };
            let link = Link::in_a_ring(sweep.ranks, from, to);
            mover.turn_to(&link, (0, 0));
            let exchange = Exchange::new(&link, mover, all.as_ref());
            if let Some(figure) = exchange.bandwidth(Ways::BOTH, sweep.settings().beffi, results.is_empty()) {
                let pairs = sweep.take_in(test, pass, Received { peer: from, gpus: None, figure })?;
                results.push(Record::Pairs(Pairs { ring: Some(ring), ..pairs }));
            }
            // Saved together, so that a launch which goes on from this one can tell that all were run.
            let is_last = results.len() == rounds;
            results.extract_if(.., |_| is_last).try_for_each(|record| sweep.journal.save(record))
        })
    }

    /// Saves any wrong data at once, and gives the value as a record has it.
    pub(super) fn take_in(
        &mut self,
        test: Test,
        pass: Pass,
        Received { peer, gpus, figure }: Received,
    ) -> Result<Pairs> {
        if figure.wrong > 0 {
            let wrong = WrongData { test: test.name().into(), peer, gpus, messages: figure.wrong };
            self.journal.save(Record::WrongData(wrong))?;
        }
        Ok(Pairs {
            test: test.name().into(),
            attempt: pass.attempt(),
            control: pass == Pass::Control,
            repeat: matches!(pass, Pass::Repeat(_)),
            peers: vec![peer],
            gpus: gpus.into_iter().collect(),
            values: vec![record::rounded(figure.value)],
            cpu_wait: vec![figure.cpu_wait],
            ..Pairs::default()
        })
    }
}
