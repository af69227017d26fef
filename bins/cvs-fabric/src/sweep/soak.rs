//! Traffic for a set time, between two readings of each node's error counters.

use std::time::{Duration, Instant};

use anyhow::Result;
use cvs_model::record::{self, Figure, Record};
use cvs_model::site_row::SiteRow;
use cvs_model::snapshot::{Observation, Seen};
use cvs_node::snapshot::{self, Sample};
use cvs_suites::fabric::soak::{self, mean};
use cvs_suites::fabric::{Pass, Test};
use cvs_suites::hostcheck::snapshot::Now;

use super::Sweep;
use super::pairs::{Received, Visit, visits};
use crate::payload::Payloads;

const LONGEST_READING: Duration = Duration::from_secs(30);
const LONGEST_LAP_SECONDS: f64 = 10.0;

/// The links are watched over the whole launch.
fn now<'a>(sample: &'a Sample, site_rows: &'a [SiteRow]) -> Now<'a> {
    Now { host: &sample.host, nic_counters: &[], log: &sample.log, ignored: &[], site_rows }
}

impl Sweep<'_> {
    pub(super) fn run_soak(&mut self) -> Result<()> {
        let lap: Vec<Option<Visit>> = self.ranks.deal(|| {
            let (results, lap) = (&self.journal.results, self.journal.results.lap());
            let ranks = lap.iter().flatten().flat_map(|own| [own.meeting.low, own.meeting.high]);
            let is_done = results.have_swept(Test::Soak, ranks);
            visits(self.ranks.size(), if is_done { Vec::new() } else { lap }, Pass::Sweep)
        })?;
        if lap.is_empty() {
            return Ok(());
        }
        let (step, rank) = (&self.setup.step, self.ranks.rank());
        let node = &step.plan.endpoints[rank as usize].node;
        let before = step
            .is_first_on_its_node(rank)
            .then(|| now(&self.read_counters(), &self.settings().site_rows).snapshot());
        let stages = self.run_stages(&lap)?;
        if let Some(before) = before {
            let seen = Seen::Changes(
                now(&self.read_counters(), &self.settings().site_rows).changes_since(&before, false),
            );
            let observation = Observation { node: node.clone(), during: "the soak".into(), seen };
            self.journal.save(Record::Snapshot(Box::new(observation)))?;
        }
        if stages.is_empty() {
            return Ok(());
        }
        self.save_figure(Figure { variant: soak::WHOLE.into(), value: mean(&stages), ..Figure::default() })
    }

    fn read_counters(&self) -> Sample {
        snapshot::take_here(LONGEST_READING.min(self.setup.timeout / 2), false, false)
    }

    /// A stage is as many whole laps as fill its share of the time. There are at least two.
    fn run_stages(&mut self, lap: &[Option<Visit>]) -> Result<Vec<f64>> {
        let (mut payloads, seconds) = (self.payloads(Test::Soak), self.settings().soak_seconds);
        let (started, mut shares_done) = (Instant::now(), 0);
        // A first lap shows how much longer the meetings can be, so that the pauses between them count for little.
        self.run_lap(lap, &mut payloads)?;
        let aim = LONGEST_LAP_SECONDS.min(seconds as f64 / f64::from(2 * soak::MOST_STAGES));
        let repeats = self.ranks.decide(|| ((aim / started.elapsed().as_secs_f64()) as u32).max(1))?;
        let lengthen = |visit: &Option<Visit>| Some(Visit { repeats, is_first_use: false, ..visit.clone()? });
        let lap = &Vec::from_iter(lap.iter().map(lengthen));
        let (mut laps, mut stages) = (Vec::new(), Vec::new());
        let mut stage = 0;
        while shares_done < soak::MOST_STAGES || stage < 2 {
            laps.extend(self.run_lap(lap, &mut payloads)?);
            let elapsed = self.ranks.decide(|| started.elapsed().as_secs_f64())?;
            self.progress.show((elapsed as u64).min(seconds), seconds, "seconds of soak");
            let shares = (elapsed / seconds as f64 * f64::from(soak::MOST_STAGES)) as u32;
            if shares > shares_done {
                if !laps.is_empty() {
                    stages.push(mean(&std::mem::take(&mut laps)));
                    let (variant, value) = (soak::stage_name(stage), stages[stages.len() - 1]);
                    self.save_figure(Figure { variant, value, ..Figure::default() })?;
                }
                (shares_done, stage) = (shares, stage + 1);
            }
        }
        Ok(stages)
    }

    /// What this rank received from its best partner, so that a partner which slows down does not count against it.
    fn run_lap(&mut self, lap: &[Option<Visit>], payloads: &mut Payloads) -> Result<Option<f64>> {
        let mut best = None;
        for visit in lap {
            self.ranks.barrier();
            let Some(visit) = visit else { continue };
            for Received { peer, figure, .. } in self.meet(Test::Soak, visit, payloads) {
                best = Some(figure.value.max(best.unwrap_or(0.0)));
                if figure.wrong > 0 {
                    self.save_figure(Figure { peer: Some(peer), ..figure })?;
                }
            }
        }
        Ok(best)
    }

    fn save_figure(&mut self, figure: Figure) -> Result<()> {
        let (test, value) = (Test::Soak.name().into(), record::rounded(figure.value));
        self.journal.save(Record::Figure(Figure { test, value, size_bytes: self.settings().bsize, ..figure }))
    }
}
