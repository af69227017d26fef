//! The tests that give a value for each group of ranks, node or device.

use anyhow::Result;
use cvs_model::record::{self, Figure, Record};
use cvs_suites::fabric::trials::Trial;
use cvs_suites::fabric::{Carrier, Pass, Shape, Test};
use mpi::topology::SimpleCommunicator;
use serde::{Deserialize, Serialize};

use super::{Sweep, hands};
use crate::exchange::{Exchange, Mover, Ways};
use crate::gpu::collective::collective;
use crate::gpu::copies::copies;
use crate::link::Link;
use crate::payload::Payloads;
use crate::{collectives, memory};

/// A rank's place in a trial.
#[derive(Clone, Serialize, Deserialize)]
struct Seat {
    trial: String,
    /// The trial's number in its round, and the rank's in the trial.
    place: (u32, u32),
    ranks: u32,
    /// Between two scopes.
    counterpart: u32,
}

fn seats(round: Vec<Trial>) -> Vec<(u32, Seat)> {
    let mut seats = Vec::new();
    for (number, Trial { name, ranks: members }) in (0..).zip(round) {
        let ranks = members.len() as u32;
        for (place, &rank) in (0..).zip(&members) {
            let counterpart = members[((place + ranks / 2) % ranks) as usize];
            seats.push((rank, Seat { trial: name.clone(), place: (number, place), ranks, counterpart }));
        }
    }
    seats
}

impl Sweep<'_> {
    pub(super) fn run_trials(&mut self, test: Test) -> Result<()> {
        let mut payloads = (test == Test::Bisection).then(|| self.payloads(test));
        for pass in self.setup.passes(test) {
            let rounds = || self.journal.results.trials(test, pass).into_iter().map(seats);
            let own: Vec<Option<Seat>> = self.ranks.deal(|| hands(self.ranks.size(), rounds()))?;
            let (mut rounds_left, mut results) = (own.len(), Vec::new());
            self.play(test, pass, own, |sweep, seat| {
                let group = match test.shape() {
                    Shape::Scopes => sweep.ranks.group(seat.as_ref().map(|seat| seat.place)),
                    // The trials of one pass are there to get in each other's way.
                    Shape::ScopePairs => sweep.ranks.group(seat.as_ref().map(|_| (0, 0))),
                    _ => None,
                };
                if let Some(seat) = seat {
                    let complete = |figure: Figure| Figure {
                        test: test.name().into(),
                        attempt: pass.attempt(),
                        control: pass == Pass::Control,
                        repeat: matches!(pass, Pass::Repeat(_)),
                        trial: seat.trial.clone(),
                        size: if test == Test::Bisection { seat.ranks / 2 } else { seat.ranks },
                        value: record::rounded(figure.value),
                        ..figure
                    };
                    let figures = sweep.take_part(test, &seat, group.as_ref(), payloads.as_mut())?;
                    results.extend(figures.into_iter().map(complete));
                    sweep.save_troubles_of_gpus()?;
                }
                // Saved together, so that a launch which goes on from this one can tell that all were run.
                rounds_left -= 1;
                let mut due = results.extract_if(.., |figure| rounds_left == 0 || figure.wrong > 0);
                due.try_for_each(|figure| sweep.journal.save(Record::Figure(figure)))
            })?;
        }
        Ok(())
    }

    fn take_part(
        &mut self,
        test: Test,
        seat: &Seat,
        group: Option<&SimpleCommunicator>,
        payloads: Option<&mut Payloads>,
    ) -> Result<Vec<Figure>> {
        let (settings, seed, ranks) = (self.settings(), self.setup.step.plan.seed, self.ranks);
        let load = settings.load(test);
        Ok(match (group, payloads, test.carrier()) {
            (Some(group), Some(payloads), _) => self.bisect(seat, group, payloads).into_iter().collect(),
            (Some(group), None, Carrier::Host) => vec![collectives::measure(test, load, seed, group, ranks)],
            (Some(group), None, _) => Vec::from_iter(collective(self.gpus, test, load, seed, group, ranks)),
            (None, _, Carrier::Host) => match memory::measure(settings, &self.cpus, || ranks.progress()) {
                Ok(figures) => figures,
                Err(error) => self.save_trouble(test.name(), format!("{error:#}")).map(|()| Vec::new())?,
            },
            (None, ..) => copies(self.gpus, load, seed, ranks),
        })
    }

    fn bisect(&self, seat: &Seat, group: &SimpleCommunicator, payloads: &mut Payloads) -> Option<Figure> {
        let (settings, link) = (self.settings(), Link::with(self.ranks, seat.counterpart));
        payloads.turn_to(&link, (0, 0));
        let mut bandwidth =
            |ways| Exchange::new(&link, payloads, Some(group)).bandwidth(ways, settings.biters, true);
        let is_first = seat.place.1 < seat.ranks / 2;
        let (variant, figure) = if settings.unidirectional {
            let ways = [is_first, !is_first].map(|sends| Ways { sends, receives: !sends });
            ("unidirectional", ways.into_iter().map(bandwidth).fold(None, Option::or)?)
        } else {
            ("bidirectional", bandwidth(Ways::BOTH)?)
        };
        Some(Figure {
            variant: variant.into(),
            peer: Some(seat.counterpart),
            size_bytes: settings.bsize,
            ..figure
        })
    }
}
