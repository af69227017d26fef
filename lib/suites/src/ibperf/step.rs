//! One step's outcome for each NIC in each case.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use cvs_judge::check::Status;
use cvs_judge::finding::{Finding, Kind};
use cvs_judge::transfers::{Transfer, Transfers};
use cvs_model::perftest::Side;
use cvs_model::record::Record;
use cvs_model::rundir::Step;
use cvs_model::text::counted;

use super::causes::{self, Blame, Causes};
use super::heat::Heat;
use super::plan::{CONNECTIVITY, Case, Nic, Pairing, Problem, Settings};
use super::retests::Evidence;
use super::signatures::{self, CHECK_THE_LINK, HUNG, LINK_DOWN, NO_DATA, RETRIES};
use super::trial::Trial;
use super::{SUITE, counters};

/// The least MTU that RoCE commonly has.
const SMALL_BYTES: u64 = 1024;

#[derive(Clone)]
pub struct Outcome {
    pub status: Status,
    pub detail: String,
    pub findings: Vec<Rc<Finding>>,
    pub warning: Option<Rc<Finding>>,
}

impl Outcome {
    pub fn new(status: Status, detail: impl Into<String>) -> Outcome {
        Outcome { status, detail: detail.into(), findings: Vec::new(), warning: None }
    }

    pub fn of_finding(finding: Finding) -> Outcome {
        Outcome {
            findings: vec![Rc::new(finding.clone())],
            ..Outcome::new(finding.kind.status_of_nodes(), finding.summary)
        }
    }
}

/// One case of one step.
pub struct Judged {
    pub case: Case,
    /// By node and NIC.
    pub outcomes: Vec<((String, String), Outcome)>,
    pub transfers: Vec<Transfers>,
    pub notes: Vec<String>,
}

pub fn records(step: &Step) -> impl Iterator<Item = &Record> {
    step.files.iter().flat_map(|file| &file.records)
}

pub fn has_ended(step: &Step, case: usize) -> bool {
    records(step).any(|record| matches!(record, Record::CaseEnded(ended) if *ended == case))
}

pub fn no_transfers(case: &Case) -> Transfers {
    Transfers {
        suite: SUITE,
        test: case.test.clone(),
        size_bytes: case.size_bytes,
        queue_pairs: case.queue_pairs,
        variant: case.variant(),
        better: case.better(),
        limits: Vec::new(),
        pairs: Vec::new(),
        nics: Vec::new(),
    }
}

pub fn judge(step: &Step, settings: &Settings) -> Vec<Judged> {
    let mut sides: BTreeMap<usize, Vec<&Side>> = BTreeMap::new();
    for record in records(step) {
        if let Record::Perftest(side) = record {
            sides.entry(side.case).or_default().push(side);
        }
    }
    let files = crate::files_by_node(step);
    let damage = |node: &str| crate::why_incomplete(step, files.get(node).map_or(&[], Vec::as_slice));
    let moved = counters::moved(step);
    let (mut judged, mut dropped, mut passed_small) = (Vec::new(), BTreeMap::new(), BTreeMap::new());
    let mut unjudged = BTreeSet::new();
    for (index, case) in settings.cases.iter().enumerate() {
        let heat = Heat::new(
            case,
            &settings.nics,
            &settings.limits,
            settings.rail_only,
            sides.remove(&index).unwrap_or_default(),
        );
        let evidence = Evidence::of(&heat);
        let mut causes = causes::of(&evidence);
        for blame in &mut causes.blames {
            add_the_mtu_hint(blame, case, &passed_small);
            let of_nic = |&nic: &usize| {
                moved.get(&(settings.nics[nic].node.as_str(), settings.nics[nic].device.as_str()))
            };
            blame.finding.evidence.extend(
                blame.nics.iter().filter_map(of_nic).take(2).map(|rises| format!("counters: {rises}")),
            );
        }
        let (has_ended, mut settled) = (has_ended(step, index), settled(&evidence, &causes));
        let mut outcomes = Vec::new();
        for (index, nic) in settings.nics.iter().enumerate() {
            let cut_short = || {
                Outcome::new(
                    Status::Unknown,
                    damage(&nic.node).unwrap_or("the step ended before this test did".into()),
                )
            };
            let outcome = match (settled.remove(&index), &nic.problem) {
                (_, Some(problem)) => of_problem(nic, problem, case),
                // Only a fault that an end showed by itself needs no retest.
                (Some(outcome), _) if evidence.own_faults.contains_key(&index) => outcome,
                _ if !has_ended => cut_short(),
                (Some(outcome), _)
                    if outcome.findings.is_empty() && !files.contains_key(nic.node.as_str()) =>
                {
                    cut_short()
                }
                (Some(outcome), _) => outcome,
                _ => dropped
                    .get(&index)
                    .cloned()
                    .or_else(|| damage(&nic.node).map(|_| cut_short()))
                    .unwrap_or_else(|| unmeasured(case, settings, &heat)),
            };
            if outcome.status == Status::Pass && case.size_bytes <= SMALL_BYTES {
                passed_small.insert(index, case.size_bytes);
            }
            outcomes.push(outcome);
        }
        for blame in causes
            .blames
            .iter()
            .filter(|blame| has_ended && blame.breaks && blame.finding.kind.excludes_nodes())
        {
            dropped.extend(blame.nics.iter().map(|&nic| (nic, outcomes[nic].clone())));
        }
        let cleared = (causes.cleared > 0).then(|| {
            format!(
                "In {case}, {} passed only when run again: noise, or congestion.",
                counted(causes.cleared, "slow pair")
            )
        });
        unjudged.extend(is_unjudged(&heat).then_some(case.test.as_str()));
        judged.push(Judged {
            case: case.clone(),
            transfers: vec![transfers(&evidence, &outcomes)],
            outcomes: settings.nics.iter().map(|nic| (nic.node.clone(), nic.name())).zip(outcomes).collect(),
            notes: cleared.into_iter().collect(),
        });
    }
    if let Some(last) = judged.last_mut().filter(|_| !unjudged.is_empty()) {
        let tests = Vec::from_iter(unjudged).join(", ");
        last.notes.push(format!("No limit applied to some values of {tests}. That takes two pairs of one kind, or expected_results; and for the latency of software RDMA, --ltol."));
    }
    judged
}

fn add_the_mtu_hint(blame: &mut Blame, case: &Case, passed_small: &BTreeMap<usize, u64>) {
    let loses_packets =
        [&HUNG, &NO_DATA, &RETRIES].iter().any(|signature| causes::code(signature) == blame.finding.code);
    if loses_packets
        && case.size_bytes > SMALL_BYTES
        && blame.nics.iter().all(|nic| passed_small.contains_key(nic))
    {
        blame.finding.summary +=
            "; small messages passed, as they do where a switch's MTU is below the host's";
    }
}

fn settled(evidence: &Evidence, causes: &Causes) -> BTreeMap<usize, Outcome> {
    let mut outcomes =
        BTreeMap::from_iter(evidence.good.iter().map(|&nic| (nic, Outcome::new(Status::Pass, "it passed"))));
    for fluke in &causes.flukes {
        let summary = format!("intermittent: {}", fluke.finding.summary);
        let warning = Some(Rc::new(Finding { summary: summary.clone(), ..fluke.finding.clone() }));
        outcomes.extend(
            fluke.nics.iter().map(|&nic| {
                (nic, Outcome { warning: warning.clone(), ..Outcome::new(Status::Warn, &summary) })
            }),
        );
    }
    outcomes
        .extend(causes.unsettled.iter().map(|(&nic, &reason)| (nic, Outcome::new(Status::Unknown, reason))));
    for blame in &causes.blames {
        let finding = Rc::new(blame.finding.clone());
        for &nic in &blame.nics {
            let outcome = outcomes.entry(nic).or_insert(Outcome::new(Status::Pass, ""));
            if outcome.findings.is_empty() || blame.status() > outcome.status {
                (outcome.status, outcome.detail) = (blame.status(), finding.summary.clone());
            }
            outcome.findings.push(finding.clone());
        }
    }
    outcomes
}

fn of_problem(nic: &Nic, problem: &Problem, case: &Case) -> Outcome {
    let summary = problem.to_string();
    let (code, advice) = match problem {
        Problem::Untestable(_) => return Outcome::new(Status::Unknown, summary),
        Problem::Down(_) => (LINK_DOWN.code, CHECK_THE_LINK),
        Problem::Missing(_) => ("missing", "See that the NIC is on the bus, and that its driver has loaded."),
        Problem::NoGid(_) => ("gid", signatures::GIVE_AN_ADDRESS),
    };
    Outcome::of_finding(Finding {
        code: format!("{SUITE}.{code}"),
        kind: Kind::Nic,
        nodes: vec![nic.node.clone()],
        device: Some(nic.name()),
        evidence: vec![format!("{nic}, before any test: {summary}")],
        summary,
        advice: advice.into(),
        checks: vec![format!("{SUITE}/{}", case.test)],
    })
}

fn unmeasured(case: &Case, settings: &Settings, heat: &Heat) -> Outcome {
    match case.pairing {
        Some(Pairing::Rails | Pairing::Loopback) if settings.rail_only => {
            Outcome::new(Status::Skip, "the fabric is declared rail-only")
        }
        Some(Pairing::Loopback) if heat.trials.is_empty() && settings.nics.len() == 1 => {
            Outcome::new(Status::Unknown, "it has no partner: that takes a second NIC, or a second node")
        }
        _ if heat.trials.is_empty() => Outcome::new(
            Status::Unknown,
            "it was not run: it has no partner, or the program had already failed everywhere",
        ),
        _ => Outcome::new(Status::Unknown, "it has no partner in this pairing"),
    }
}

fn is_unjudged(heat: &Heat) -> bool {
    let has_no_limit = |trial: &Trial| trial.fault.is_none() && heat.limit(trial).bound.is_none();
    heat.case.test != CONNECTIVITY && heat.trials.iter().any(has_no_limit)
}

fn transfers(evidence: &Evidence, outcomes: &[Outcome]) -> Transfers {
    let (heat, nics) = (evidence.heat, evidence.heat.nics);
    let transfer = |nic: usize, trial: Option<&Trial>, status| Transfer {
        node: nics[nic].node.clone(),
        device: nics[nic].name(),
        peer: trial.map(|trial| &nics[trial.partner_of(nic)]).map(|peer| (peer.node.clone(), peer.name())),
        in_gpu_memory: trial.is_some_and(|trial| trial.in_gpu_memory),
        values: trial.map(|trial| trial.values.clone()).unwrap_or_default(),
        status,
    };
    let runs = evidence
        .meetings
        .values()
        .flat_map(|meeting| [Some(meeting.latest), meeting.latest.reverse.as_deref()]);
    let pairs = runs.flatten().map(|trial| {
        let is_explained = trial.ends().iter().any(|&end| !outcomes[end].findings.is_empty());
        let status = if heat.is_good(trial) {
            Status::Pass
        } else if is_explained {
            Status::Fail
        } else {
            Status::Unknown
        };
        transfer(trial.client, Some(trial), status)
    });
    let of_nic = |(nic, outcome): (usize, &Outcome)| {
        let meetings = || {
            evidence.partners.get(&nic).into_iter().flatten().map(|&partner| evidence.meeting(nic, partner))
        };
        let value = |trial: &Trial| heat.value(trial).unwrap_or_default();
        let good = meetings()
            .filter(|meeting| meeting.is_good && outcome.status != Status::Fail)
            .map(|meeting| meeting.latest);
        let best = good.min_by(|a, b| heat.case.better().best_first(value(a), value(b)));
        let bad = || {
            meetings()
                .filter(|meeting| !meeting.is_good)
                .map(|meeting| meeting.latest)
                .max_by_key(|trial| trial.is_retest)
        };
        transfer(nic, best.or_else(bad), outcome.status)
    };
    let limits = heat
        .trials
        .iter()
        .map(|trial| heat.limit(trial))
        .map(|limit| ((limit.class.clone(), limit.source.clone()), limit));
    Transfers {
        limits: BTreeMap::from_iter(limits).into_values().collect(),
        pairs: pairs.collect(),
        nics: outcomes.iter().enumerate().map(of_nic).collect(),
        ..no_transfers(heat.case)
    }
}
