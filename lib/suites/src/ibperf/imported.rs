//! Saved logs. Nothing can be retested, so an outlier is a warning, and a failure names only its log.

use std::collections::BTreeMap;
use std::rc::Rc;

use cvs_judge::check::Status;
use cvs_judge::finding::{Finding, Kind};
use cvs_judge::transfers::{Transfer, Transfers, unit_of};
use cvs_model::perftest::{Row, Side};
use cvs_model::record::Record;
use cvs_model::rundir::Step;
use cvs_model::size;
use cvs_model::text::figure;

use super::plan::{Case, Nic, Settings};
use super::signatures::{CLOCK, SLOW, Signature};
use super::step::{Judged, Outcome, no_transfers, records};
use super::{SUITE, causes, heat, trial};

fn finding(nic: &Nic, case: &Case, signature: &Signature, summary: String) -> Finding {
    Finding {
        code: causes::code(signature),
        kind: Kind::Ambiguous,
        nodes: vec![nic.node.clone()],
        device: Some(nic.name()).filter(|name| !name.is_empty()),
        evidence: vec![format!("{}: {summary}", nic.node)],
        summary,
        advice: signature.advice.into(),
        checks: vec![format!("{SUITE}/{}", case.test)],
    }
}

fn failed(finding: Finding) -> Outcome {
    Outcome { status: Status::Fail, ..Outcome::of_finding(finding) }
}

fn soundness(nic: &Nic, case: &Case, side: &Side) -> Outcome {
    let transcript = &side.transcript;
    match (trial::shown_by(transcript, transcript.has_ended), transcript.rows.last()) {
        (Some(fault), _) if *fault.signature == CLOCK => Outcome::new(Status::Unknown, CLOCK.cause),
        (Some(fault), _) => {
            failed(finding(nic, case, fault.signature, format!("{} ({})", fault.signature.cause, fault.seen)))
        }
        _ if transcript.has_ended => Outcome::new(Status::Pass, "it ran to its end"),
        (_, Some(row)) => Outcome::new(
            Status::Unknown,
            format!(
                "the log stops after {}: the run hung or was killed. A hang from 2 KiB up points to a switch's MTU",
                size::format(row.size_bytes)
            ),
        ),
        _ if case.test == "ib_read_lat" => Outcome::new(
            Status::Unknown,
            "the log has no result; a server of ib_read_lat prints none, so give the client's",
        ),
        _ => Outcome::new(
            Status::Unknown,
            "the log has no result of perftest: the run hung or was killed, or this is another file",
        ),
    }
}

pub fn judge(step: &Step, settings: &Settings) -> Vec<Judged> {
    let sides = records(step)
        .filter_map(|record| if let Record::Perftest(side) = record { Some(&**side) } else { None });
    let sides = BTreeMap::from_iter(sides.map(|side| (side.case, side)));
    let mut judged = Vec::new();
    // By test, size and variant: each log's index, and its row.
    let mut alike: BTreeMap<_, (Case, Vec<(usize, &Row)>)> = BTreeMap::new();
    for (index, (case, nic)) in settings.cases.iter().zip(&settings.nics).enumerate() {
        let outcome = sides
            .get(&index)
            .map_or(Outcome::new(Status::Unknown, "its record is lost"), |side| soundness(nic, case, side));
        judged.push(Judged {
            case: case.clone(),
            outcomes: vec![((nic.node.clone(), nic.name()), outcome)],
            transfers: Vec::new(),
            notes: Vec::new(),
        });
        for row in sides.get(&index).iter().flat_map(|side| &side.transcript.rows) {
            let sized = Case { size_bytes: row.size_bytes, ..case.clone() };
            alike
                .entry((&case.test, row.size_bytes, case.variant()))
                .or_insert((sized, Vec::new()))
                .1
                .push((index, row));
        }
    }
    let soundness = Vec::from_iter(judged.iter().map(|judged| judged.outcomes[0].1.status));
    for (case, rows) in alike.into_values() {
        let mut transfers = no_transfers(&case);
        let (metric, better) = (transfers.metric(), case.better());
        let sound = rows.iter().filter(|(index, _)| soundness[*index] == Status::Pass);
        let values = Vec::from_iter(
            sound.filter_map(|&(index, row)| Some((index as u32, index as u32, *row.values.get(metric)?))),
        );
        let of_peers = heat::limit_of_peers(&case, &settings.limits, false, &values, "the logs".into());
        let limits = [
            (Status::Fail, heat::configured(&case, &settings.limits)),
            (Status::Warn, of_peers.bound.map(|bound| (bound, of_peers.source.clone()))),
        ];
        for &(index, row) in &rows {
            let (nic, outcome) = (&settings.nics[index], &mut judged[index].outcomes[0].1);
            let value = row.values.get(metric).copied().unwrap_or_default();
            let missed = limits.iter().find_map(|(status, limit)| {
                Some((*status, limit.as_ref().filter(|limit| !better.meets(value, limit.0))?))
            });
            if let Some((status, (bound, source))) = missed.filter(|(status, _)| *status > outcome.status) {
                let summary = format!(
                    "slow: {} {} against a limit of {} ({source}), in {case}",
                    figure(value),
                    unit_of(metric),
                    figure(*bound)
                );
                let slow = finding(nic, &case, &SLOW, summary.clone());
                *outcome = if status == Status::Fail {
                    failed(slow)
                } else {
                    Outcome { warning: Some(Rc::new(slow)), ..Outcome::new(status, summary) }
                };
            }
            let status = missed.map_or(Status::Pass, |missed| missed.0).max(soundness[index]);
            let in_gpu_memory = sides[&index].transcript.has_gpu_buffer;
            transfers.pairs.push(Transfer {
                node: nic.node.clone(),
                device: nic.name(),
                peer: None,
                in_gpu_memory,
                values: row.values.clone(),
                status,
            });
        }
        let fixed = limits[0].1.clone().map(|(bound, source)| cvs_judge::pairwise::Limit {
            bound: Some(bound),
            source,
            ..of_peers.clone()
        });
        let transfers =
            Transfers { nics: transfers.pairs.clone(), limits: vec![fixed.unwrap_or(of_peers)], ..transfers };
        judged[rows[0].0].transfers.push(transfers);
    }
    judged
}
