//! The rounds of each test: every pair once, the slow ones again, and if any stay slow, a few good ones.

use anyhow::{Context, Result};
use cvs_judge::schedule::{self, Meeting};
use cvs_launch::progress::Progress;
use cvs_model::record::{Pairs, Record, WrongData};
use cvs_ranks::Ranks;
use cvs_suites::fabric::{Series, Test};

use crate::SharedWriter;
use crate::exchange::{Exchange, Measurement, Ways};
use crate::payload::Payloads;
use crate::setup::Setup;

const MOST_MESSAGES_IN_FLIGHT: u32 = 256;
const ROUND_TRIPS_IN_A_BATCH: u32 = 64;
/// A retest takes about as long as the sweep, or this many rounds on a small cluster.
const LEAST_RETEST_ROUNDS: usize = 32;
const STALLED: &str = "the watchdog has already given up";

#[derive(Clone, Copy, PartialEq)]
enum Pass {
    Sweep,
    Retest(u8),
    Control,
}

pub struct Sweep<'a> {
    ranks: &'a Ranks,
    setup: &'a Setup,
    writer: &'a SharedWriter,
    progress: Progress,
    /// What this rank has saved since the last gathering.
    ungathered: Vec<Record>,
    /// At rank 0, every rank's records.
    gathered: Vec<Vec<Record>>,
}

impl<'a> Sweep<'a> {
    pub fn new(
        ranks: &'a Ranks,
        setup: &'a Setup,
        writer: &'a SharedWriter,
        progress: Progress,
    ) -> Sweep<'a> {
        Sweep { ranks, setup, writer, progress, ungathered: Vec::new(), gathered: Vec::new() }
    }

    /// Rank 0 gets every rank's records.
    pub fn run(mut self) -> Result<Vec<Vec<Record>>> {
        for &test in &self.setup.settings.tests {
            self.run_test(test)?;
        }
        self.writer.lock().expect("a panic aborts").take().context(STALLED)?.finish()?;
        Ok(self.gathered)
    }

    fn run_test(&mut self, test: Test) -> Result<()> {
        let Setup { settings, plan, .. } = self.setup;
        let (rank, size) = (self.ranks.rank(), self.ranks.size());
        let (bytes, slots) = match test {
            Test::Bandwidth => (settings.bsize, settings.biters.min(MOST_MESSAGES_IN_FLIGHT)),
            Test::Latency => (settings.lsize, settings.liters.min(ROUND_TRIPS_IN_A_BATCH)),
        };
        let mut payloads = Payloads::new(plan.seed, rank, bytes as usize, slots as usize);
        let meetings =
            (0..schedule::round_count(size)).map(|round| schedule::sweep_meeting(size, round, rank));
        self.run_rounds(test, Pass::Sweep, meetings.collect(), &mut payloads)?;

        let further = (1..=test.retests()).map(Pass::Retest).chain([Pass::Control]);
        for pass in further.filter(|_| settings.retest) {
            let rounds: Vec<Vec<Meeting>> = self.ranks.decide(|| {
                let series = Series::new(
                    test,
                    settings,
                    &plan.endpoints,
                    (0..).zip(self.gathered.iter().map(Vec::as_slice)),
                );
                match pass {
                    Pass::Control => series
                        .controls()
                        .into_iter()
                        .map(|(from, to)| vec![Meeting::one_way(from, to)])
                        .collect(),
                    _ => schedule::retest_rounds(&series.suspects(), LEAST_RETEST_ROUNDS.max(size as usize)),
                }
            })?;
            if rounds.is_empty() {
                break;
            }
            let own = rounds
                .iter()
                .map(|round| round.iter().copied().find(|meeting| meeting.partner_of(rank).is_some()));
            self.run_rounds(test, pass, own.collect(), &mut payloads)?;
        }
        Ok(())
    }

    /// `meetings` has this rank's meeting of each round.
    fn run_rounds(
        &mut self,
        test: Test,
        pass: Pass,
        meetings: Vec<Option<Meeting>>,
        payloads: &mut Payloads,
    ) -> Result<()> {
        let label = match pass {
            Pass::Sweep => format!("{} rounds", test.name()),
            Pass::Retest(attempt) => format!("{} rounds of retest {attempt}", test.name()),
            Pass::Control => format!("{} rounds of good pairs, as a control", test.name()),
        };
        let total = meetings.len() as u64;
        for (round, meeting) in (0..).zip(meetings) {
            self.ranks.barrier();
            self.progress.show(round, total, &label);
            let Some((meeting, peer)) =
                meeting.and_then(|meeting| Some((meeting, meeting.partner_of(self.ranks.rank())?)))
            else {
                continue;
            };
            // With an odd count, one rank has its first meeting in the second round.
            let is_first_use = pass == Pass::Sweep && round <= u64::from(self.ranks.size() % 2);
            if let Some(measurement) = self.meet(test, meeting, peer, is_first_use, payloads) {
                self.save(test, pass, peer, measurement)?;
            }
        }
        let all = self.ranks.gather(&std::mem::take(&mut self.ungathered))?;
        self.progress.show(total, total, &label);
        self.gathered.resize_with(all.len(), Vec::new);
        self.gathered.iter_mut().zip(all).for_each(|(earlier, new)| earlier.extend(new));
        Ok(())
    }

    /// What this rank measured from its peer, if the meeting has that direction.
    fn meet(
        &self,
        test: Test,
        meeting: Meeting,
        peer: u32,
        is_first_use: bool,
        payloads: &mut Payloads,
    ) -> Option<Measurement> {
        let settings = &self.setup.settings;
        let mut bandwidth =
            |ways| Exchange::with(self.ranks, peer, payloads).bandwidth(ways, settings.biters, is_first_use);
        match test {
            Test::Bandwidth if settings.unidirectional => {
                let turns = meeting
                    .directions()
                    .map(|(from, to)| bandwidth(Ways { sends: to == peer, receives: from == peer }));
                turns.fold(None, Option::or)
            }
            Test::Bandwidth => bandwidth(Ways { sends: true, receives: true }),
            Test::Latency => Some(Exchange::with(self.ranks, peer, payloads).latency(settings.liters)),
        }
    }

    fn save(&mut self, test: Test, pass: Pass, peer: u32, measurement: Measurement) -> Result<()> {
        let Measurement { value, cpu_wait, wrong_messages: messages } = measurement;
        let mut writer = self.writer.lock().expect("a panic aborts");
        let writer = writer.as_mut().context(STALLED)?;
        if messages > 0 {
            let record = Record::WrongData(WrongData { test: test.name().into(), peer, messages });
            writer.append(&record)?;
            self.ungathered.push(record);
        }
        let value = cvs_model::record::rounded(value);
        let pairs = Pairs {
            test: test.name().into(),
            attempt: if let Pass::Retest(attempt) = pass { attempt } else { 0 },
            control: pass == Pass::Control,
            peers: vec![peer],
            values: vec![value],
            cpu_wait: vec![cpu_wait],
        };
        writer.append(&Record::Pairs(pairs.clone()))?;
        match self.ungathered.last_mut() {
            Some(Record::Pairs(series)) => {
                series.peers.push(peer);
                series.values.push(value);
                series.cpu_wait.push(cpu_wait);
            }
            _ => self.ungathered.push(Record::Pairs(pairs)),
        }
        Ok(())
    }
}
