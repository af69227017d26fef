//! What the catalogue's rows mean for a run of perftest.

use cvs_judge::{Blame, Event, Subject, Symptom};
use cvs_model::perftest::{Side, Way};

use crate::catalogue::perftest::{ALL_ZERO, NO_DMABUF, PORT_TAKEN, REGISTRATION, SLOW};
use crate::catalogue::{self, Log, Part, Row};

/// Where the line does not say which end is at fault, comparing pairs will.
pub fn event(row: &Row, subject: Subject, words: String) -> Event {
    let symptom = if *row == SLOW { Symptom::Slow } else { Symptom::Broke };
    let blame = match row.part {
        Part::Nic | Part::Unclear => Blame::Reporter,
        Part::Gpu | Part::Node | Part::NodeSetup | Part::EitherNode => Blame::Host,
        Part::Job | Part::Software | Part::Setup => Blame::Setup,
    };
    Event::new(subject, symptom, words, row.advice).coded(row.code_in(Log::Ibperf)).blaming(blame)
}

/// Whether the end that shows it is at fault, so that no retest is needed.
pub fn is_its_own(row: &Row) -> bool {
    row.blame() == Blame::Reporter
}

/// The first cause that any of the lines shows, with that line.
pub fn find(lines: &[String]) -> Option<(&'static Row, &String)> {
    let known = lines.iter().filter_map(|line| Some((catalogue::recognise(Log::Ibperf, line, &[])?, line)));
    known.min_by_key(|(known, _)| known.place).map(|(known, line)| (known.row, line))
}

fn row_of(line: &str) -> Option<&'static Row> {
    Some(catalogue::recognise(Log::Ibperf, line, &[])?.row)
}

pub fn is_known(line: &str) -> bool {
    row_of(line).is_some() && !line.contains(ALL_ZERO)
}

/// Such a line counts only in a run that gave no result, since perftest goes on after some of them.
pub fn is_a_complaint(line: &str) -> bool {
    ["Couldn't", "Failed", "Unable to", "Error", ALL_ZERO].iter().any(|start| line.starts_with(start))
}

/// Whether its run is to be made again, with its GPU's memory registered the other way.
pub fn needs_the_second_way(side: &Side) -> bool {
    let is_refusal = |line: &String| row_of(line).is_some_and(|row| [NO_DMABUF, REGISTRATION].contains(row));
    side.way == Way::First && side.transcript.errors.iter().any(is_refusal)
}

pub fn is_port_taken(errors: &[String]) -> bool {
    errors.iter().any(|line| row_of(line) == Some(&PORT_TAKEN))
}
