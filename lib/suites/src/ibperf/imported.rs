//! Saved logs. A log does not say at which end the fault is, so a failure names only the log.

use std::collections::BTreeMap;

use cvs_judge::speeds::Row;
use cvs_judge::{Blame, Class, Event, Kind, Measurement, Seen, Speeds, Style, Subject, Tries};
use cvs_model::perftest::Transcript;
use cvs_model::record::Record;
use cvs_model::rundir::Step;
use cvs_model::size;
use itertools::Itertools;

use super::faults;
use super::limits;
use super::plan::{Case, Nic, SUITE, Settings};
use super::runs::{observation, subject};
use super::show::{LogRow, Shown};
use super::trial;
use crate::catalogue::perftest::{CLOCK, OTHER, SLOW};
use crate::catalogue::{self, Log, read_the_log};
use crate::observed;

fn event(nic: &Nic, cause: &catalogue::Row, words: String) -> Event {
    let evidence = vec![format!("{}: {words}", nic.node)];
    let advice = if *cause == OTHER { read_the_log(true) } else { cause.advice }.into();
    Event { evidence, advice, ..faults::event(cause, log(nic), words).blaming(Blame::Unclear) }
}

fn log(nic: &Nic) -> Subject {
    Subject { kind: Kind::Ambiguous, ..subject(nic) }
}

/// Why a log with no error is not that of a whole run.
fn gap(case: &Case, transcript: &Transcript) -> Option<String> {
    #[rustfmt::skip]
    let words = match transcript.rows.last().map(|row| size::format(row.size_bytes)) {
        Some(size) => format!("the log stops after {size}: the run hung or was killed. A hang from 2 KiB up points to a switch's MTU"),
        None if case.test == "ib_read_lat" => "the log has no result; a server of ib_read_lat prints none, so give the client's".into(),
        None => "the log has no result of perftest: the run hung or was killed, or this is another file".into(),
    };
    (!transcript.has_ended).then_some(words)
}

/// One measurement for each case, with all its logs.
pub fn observe<'a>(step: &'a Step, settings: &'a Settings) -> Vec<(Measurement<'a>, Shown<'a>)> {
    let transcripts = BTreeMap::from_iter(observed::records(step).filter_map(|record| match record {
        Record::Perftest(side) => Some((side.case, &side.transcript)),
        _ => None,
    }));
    let by_case =
        (0..settings.cases.len().min(settings.nics.len())).into_group_map_by(|&at| settings.cases[at].id());
    let of_case = |(id, logs): (String, Vec<usize>)| {
        let case = &settings.cases[logs[0]];
        let mut measurement = Measurement::new(SUITE, &case.test, Style::Groups, &step.launch);
        (measurement.test.key.case, measurement.test.is_import) = (id, true);
        let (mut speeds, mut rows) = (Speeds::default(), Vec::new());
        for index in logs {
            let (nic, transcript) = (&settings.nics[index], transcripts.get(&index).copied());
            let seen = add_soundness(&mut measurement, case, nic, transcript);
            let Some(transcript) = transcript else { continue };
            measurement
                .events
                .extend(trial::hints(transcript).map(|own| catalogue::event(Log::Ibperf, log(nic), own)));
            let part = speeds.add_part(log(nic));
            for printed in &transcript.rows {
                let case = Case { size_bytes: printed.size_bytes, ..case.clone() };
                let (better, fixed) = (case.better(), settings.limits.configured(&case));
                let tolerance = (seen == Seen::Whole).then(|| settings.limits.tolerance(&case, false));
                let name = if seen == Seen::Whole { "the logs" } else { "the broken logs" }.into();
                let class = speeds.class(Class {
                    name,
                    work: case.id(),
                    better,
                    fixed,
                    tolerance,
                    ..Class::default()
                });
                let tries = Tries::of(better, printed.values.get(case.metric()).copied());
                let row = Row { is_unconfirmed: seen == Seen::Failed, ..Row::new(part, class, tries) };
                if seen == Seen::Whole {
                    speeds.add_peer(row)
                } else {
                    speeds.rows.push(row)
                }
                rows.push(LogRow {
                    case,
                    nic,
                    seen,
                    in_gpu_memory: transcript.has_gpu_buffer,
                    values: &printed.values,
                });
            }
        }
        let of_rows = rows.clone();
        measurement.set_speeds(speeds, move |standings, miss| {
            let (row, mut limit) = (miss.rows[0], standings.limit_of(miss.rows[0]));
            if let Some((bound, source)) = &standings.class(row).fixed
                && standings.misses_the_fixed(row)
            {
                (limit.bound, limit.source) = (Some(*bound), source.clone());
            }
            let LogRow { case, nic, .. } = &of_rows[row];
            event(nic, &SLOW, format!("{}, in {case}", limits::slow(case, standings.value(row), limit)))
        });
        (measurement, Shown::Logs(rows))
    };
    by_case.into_iter().sorted_by_key(|(_, logs)| logs[0]).map(of_case).collect()
}

/// Adds how far one log got and its error, and gives the former.
fn add_soundness(measurement: &mut Measurement, case: &Case, nic: &Nic, log: Option<&Transcript>) -> Seen {
    let (seen, words) = match log.map(|own| (trial::shown_by(own, own.has_ended), gap(case, own))) {
        None => (Seen::Missing, "its record is lost".into()),
        Some((Some(fault), _)) if *fault.cause == CLOCK => (Seen::Unproven, CLOCK.meaning.into()),
        Some((Some(fault), _)) => {
            measurement.events.push(event(nic, fault.cause, fault.to_string()));
            (Seen::Failed, String::new())
        }
        Some((None, Some(gap))) => (Seen::Unproven, gap),
        Some((None, None)) => (Seen::Whole, "it ran to its end".into()),
    };
    measurement.observations.push(observation(nic, seen, words));
    seen
}
