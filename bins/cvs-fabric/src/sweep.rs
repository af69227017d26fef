//! Measuring the rounds of each test, which rank 0 chooses from what all ranks have found so far.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use cvs_judge::schedule::{self, Meeting};
use cvs_launch::progress::Progress;
use cvs_model::record::{Pairs, Record, WrongData};
use cvs_ranks::Ranks;
use cvs_suites::fabric::{Campaign, Pass, Test};

use crate::SharedWriter;
use crate::exchange::{Exchange, Measurement, Ways};
use crate::payload::Payloads;
use crate::setup::Setup;

const MOST_MESSAGES_IN_FLIGHT: u32 = 256;
const ROUND_TRIPS_IN_A_BATCH: u32 = 64;
/// So that even a short measurement has a median, which one stall does not move.
const LEAST_BATCHES: u32 = 16;
const STALLED: &str = "the watchdog has already given up";

/// This rank's meeting of each round, and whether it is the first of either end.
type OwnMeetings = Vec<Option<(Meeting, bool)>>;

pub struct Sweep<'a> {
    ranks: &'a Ranks,
    setup: &'a Setup,
    writer: &'a SharedWriter,
    progress: Progress,
    /// What this rank has saved since the last gathering.
    ungathered: Vec<Record>,
    /// At rank 0, every rank's records.
    campaign: Campaign,
    /// Of each rank in the campaign.
    places: Vec<u32>,
}

impl<'a> Sweep<'a> {
    pub fn new(
        ranks: &'a Ranks,
        setup: &'a Setup,
        mut campaign: Campaign,
        writer: &'a SharedWriter,
        progress: Progress,
    ) -> Sweep<'a> {
        Sweep {
            ranks,
            setup,
            writer,
            progress,
            ungathered: Vec::new(),
            places: campaign.place(&setup.plan.endpoints),
            campaign,
        }
    }

    /// Rank 0 gets every rank's records.
    pub fn run(mut self) -> Result<Campaign> {
        for &test in &self.setup.settings.tests {
            self.run_test(test)?;
        }
        self.writer.lock().expect("a panic aborts").take().context(STALLED)?.finish()?;
        Ok(self.campaign)
    }

    fn run_test(&mut self, test: Test) -> Result<()> {
        let Setup { settings, plan, .. } = self.setup;
        let (rank, size) = (self.ranks.rank(), self.ranks.size());
        let (bytes, slots) = match test {
            Test::Bandwidth => (settings.bsize, settings.biters.min(MOST_MESSAGES_IN_FLIGHT)),
            Test::Latency => {
                (settings.lsize, (settings.liters / LEAST_BATCHES).clamp(1, ROUND_TRIPS_IN_A_BATCH))
            }
        };
        let mut payloads = Payloads::new(plan.seed, rank, bytes as usize, slots as usize);
        for pass in settings.passes(test) {
            let meetings = if pass == Pass::Sweep && settings.is_all_pairs() && settings.continues.is_none() {
                // With an odd count, one rank has its first meeting in the second round.
                let own = |round| Some((schedule::sweep_meeting(size, round, rank)?, round <= size % 2));
                (0..schedule::round_count(size)).map(own).collect()
            } else {
                let rounds: Vec<Vec<Meeting>> =
                    self.ranks.decide(|| self.campaign.rounds(test, pass, &self.places))?;
                own_meetings(&rounds, rank, pass == Pass::Sweep)
            };
            if !meetings.is_empty() {
                self.run_rounds(test, pass, meetings, &mut payloads)?;
            }
        }
        Ok(())
    }

    fn run_rounds(
        &mut self,
        test: Test,
        pass: Pass,
        meetings: OwnMeetings,
        payloads: &mut Payloads,
    ) -> Result<()> {
        let label = match pass {
            Pass::Sweep => format!("{} rounds", test.name()),
            Pass::Retest(attempt) => format!("{} rounds of retest {attempt}", test.name()),
            Pass::GoodPartners => format!("{} rounds of suspects with good partners", test.name()),
            Pass::Control => format!("{} rounds of good pairs, as a control", test.name()),
        };
        let total = meetings.len() as u64;
        for (round, meeting) in (0..).zip(meetings) {
            self.ranks.barrier();
            self.progress.show(round, total, &label);
            let Some((meeting, is_first_use)) = meeting else { continue };
            let Some(peer) = meeting.partner_of(self.ranks.rank()) else { continue };
            if let Some(measurement) = self.meet(test, meeting, peer, is_first_use, payloads) {
                self.save(test, pass, peer, measurement)?;
            }
        }
        let all = self.ranks.gather(&std::mem::take(&mut self.ungathered))?;
        self.progress.show(total, total, &label);
        (0..).zip(all).for_each(|(rank, records)| self.campaign.add(&self.places, rank, &records));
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
            attempt: pass.attempt(),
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

fn own_meetings(rounds: &[Vec<Meeting>], rank: u32, are_buffers_new: bool) -> OwnMeetings {
    let mut have_met = BTreeSet::new();
    let own = |round: &Vec<Meeting>| {
        let marked = round.iter().map(|meeting| {
            (*meeting, are_buffers_new & (have_met.insert(meeting.low) | have_met.insert(meeting.high)))
        });
        Vec::from_iter(marked).into_iter().find(|(meeting, _)| meeting.partner_of(rank).is_some())
    };
    rounds.iter().map(own).collect()
}
