//! From the problems of all launches to the fewest findings, and to each node's checks.

use std::collections::{BTreeMap, BTreeSet};

use cvs_judge::check::{Check, Status};
use cvs_judge::finding::{Finding, Kind, MOST_EVIDENCE};
use cvs_model::hostlist;
use cvs_model::text::counted;

use super::SUITE;
use super::outcome::{Outcome, SLOW};
use super::signatures::{Blame, WRONG_DATA};
use super::soundness::Problem;

/// A problem, held against the nodes that may have caused it.
struct Charge<'a> {
    outcome: &'a Outcome,
    problem: &'a Problem,
    kind: Kind,
    nodes: Vec<String>,
}

#[derive(Default)]
pub struct Verdicts {
    pub checks: Vec<Check>,
    pub findings: Vec<Finding>,
    pub warnings: Vec<Finding>,
}

/// `node_of` gives Slurm's name for a host name.
pub fn of(outcomes: &[&Outcome], node_of: &BTreeMap<String, String>) -> Verdicts {
    let mut charges = Vec::new();
    for outcome in outcomes {
        charges.extend(outcome.problems.iter().map(|problem| charge(outcome, problem, node_of)));
    }
    weigh_against_peers(&mut charges, outcomes);
    let entries = |status| merge(charges.iter().filter(|charge| charge.problem.status == status));
    Verdicts {
        checks: checks(outcomes, &charges),
        findings: entries(Status::Fail),
        warnings: entries(Status::Warn),
    }
}

fn charge<'a>(outcome: &'a Outcome, problem: &'a Problem, node_of: &BTreeMap<String, String>) -> Charge<'a> {
    let all = &outcome.sweep.nodes;
    let short = |host: &str| host.split('.').next().unwrap_or_default().to_lowercase();
    let reported = BTreeSet::from_iter(
        problem
            .hosts
            .iter()
            .map(|host| short(host))
            .map(|host| node_of.get(&host).map_or(host, |node| short(node))),
    );
    let reporters = Vec::from_iter(all.iter().filter(|node| reported.contains(&short(node))).cloned());
    let (kind, nodes) = match problem.blame {
        Blame::Setup if all.len() > 1 => (Kind::Cluster, all.clone()),
        Blame::Setup => (Kind::Ambiguous, all.clone()),
        // A fragment of a log does not show who else took part.
        _ if !outcome.has_named_nodes => (Kind::Ambiguous, all.clone()),
        // A saved log may hold the error of a run on another host.
        _ if outcome.case.origin.is_some() && !reported.is_empty() && reporters.is_empty() => {
            (Kind::Ambiguous, all.clone())
        }
        _ if all.len() == 1 => (Kind::Node, all.clone()),
        Blame::Reporter if reporters.len() == all.len() => (Kind::Cluster, reporters),
        Blame::Reporter if !reporters.is_empty() => (Kind::Node, reporters),
        _ => (Kind::Ambiguous, all.clone()),
    };
    Charge { outcome, problem, kind, nodes }
}

/// A node that ran alone is cleared by what it shares with its peers, or by what speaks against the set-up.
fn weigh_against_peers(charges: &mut [Charge], outcomes: &[&Outcome]) {
    let is_alone = |outcome: &Outcome| outcome.has_named_nodes && outcome.sweep.nodes.len() == 1;
    let case_of = |outcome: &Outcome| {
        (outcome.case.test.clone(), outcome.case.data_type.clone(), outcome.case.setting.clone())
    };
    // A node that hung, crashed or never ran is no witness.
    let (mut sound, mut troubled) =
        (BTreeMap::<_, BTreeSet<String>>::new(), BTreeMap::<_, BTreeSet<String>>::new());
    for outcome in outcomes.iter().filter(|outcome| is_alone(outcome) && outcome.peak().is_some()) {
        sound.entry(case_of(outcome)).or_default().insert(outcome.sweep.nodes[0].clone());
    }
    for charge in charges.iter().filter(|charge| is_alone(charge.outcome)) {
        troubled
            .entry((case_of(charge.outcome), charge.problem.cause))
            .or_default()
            .insert(charge.nodes[0].clone());
    }
    for charge in charges.iter_mut().filter(|charge| is_alone(charge.outcome)) {
        let (case, cause) = (case_of(charge.outcome), charge.problem.cause);
        let nodes = &troubled[&(case.clone(), cause)];
        if sound.get(&case).is_some_and(|sound| !sound.is_subset(nodes)) {
            continue;
        }
        let passes_otherwise = |other: &&Outcome| {
            let is_other_setting = other.case.test == case.0 && other.case.setting != case.2;
            is_other_setting && other.sweep.nodes == charge.nodes && other.sweep.status < Status::Unknown
        };
        if nodes.len() > 1 {
            (charge.kind, charge.nodes) = (Kind::Cluster, nodes.iter().cloned().collect());
        } else if (cause == SLOW && charge.outcome.has_borrowed_limit)
            || (cause != WRONG_DATA && !case.2.is_empty() && outcomes.iter().any(passes_otherwise))
        {
            charge.kind = Kind::Ambiguous;
        }
    }
}

/// One finding for each cause on each set of nodes, in the words of the first case that showed it.
fn merge<'a>(charges: impl Iterator<Item = &'a Charge<'a>>) -> Vec<Finding> {
    let mut alike: BTreeMap<_, Vec<&Charge>> = BTreeMap::new();
    for charge in charges {
        alike.entry((charge.kind, &charge.nodes, charge.problem.cause)).or_default().push(charge);
    }
    let finding = |charges: Vec<&Charge>| {
        let Charge { outcome, problem, kind, nodes } = charges[0];
        let cases = BTreeSet::from_iter(charges.iter().map(|charge| &charge.outcome.case)).len();
        let more = if cases > 1 {
            format!(" (and likewise in {})", counted(cases - 1, "more case"))
        } else {
            String::new()
        };
        let mut nodes = nodes.clone();
        nodes.sort_by(|a, b| hostlist::natural_order(a, b));
        let seen = |charge: &&Charge| {
            let Outcome { case, sweep, log, .. } = charge.outcome;
            format!(
                "{} on {}: {} ({log})",
                case.label(),
                hostlist::fold(&sweep.nodes),
                charge.problem.summary
            )
        };
        Finding {
            code: if problem.summary.starts_with("intermittent") {
                crate::INTERMITTENT.into()
            } else {
                problem.code()
            },
            evidence: charges.iter().take(MOST_EVIDENCE).map(seen).collect(),
            kind: *kind,
            nodes,
            device: None,
            summary: format!("{}: {}{more}", outcome.case.label(), problem.summary),
            advice: problem.advice.clone(),
            checks: super::unique(
                charges.iter().map(|charge| format!("{SUITE}/{}", charge.outcome.case.test)).collect(),
            ),
        }
    };
    alike.into_values().map(finding).collect()
}

/// The worst result of each test on each node.
fn checks(outcomes: &[&Outcome], charges: &[Charge]) -> Vec<Check> {
    let (mut checks, mut places) = (Vec::<Check>::new(), BTreeMap::new());
    let mut offer = |check: Check| {
        let index = *places.entry((check.node.clone(), check.test.clone())).or_insert(checks.len());
        match checks.get_mut(index) {
            Some(known) if known.status < check.status => *known = check,
            Some(_) => {}
            None => checks.push(check),
        }
    };
    for outcome in outcomes.iter().filter(|outcome| outcome.problems.is_empty()) {
        for node in &outcome.sweep.nodes {
            let check = Check::new(SUITE, &outcome.case.test, node, Status::Pass, &outcome.sweep.detail);
            offer(Check { sums_up_pairs: !outcome.sweep.points.is_empty(), ..check });
        }
    }
    for Charge { outcome, problem, kind, nodes } in charges {
        let (charged, place) = (BTreeSet::from_iter(nodes), hostlist::fold(nodes));
        let summary = outcome
            .case
            .origin
            .iter()
            .fold(problem.summary.clone(), |summary, origin| format!("{origin}: {summary}"));
        for node in &outcome.sweep.nodes {
            let check = |status, detail: &str| Check::new(SUITE, &outcome.case.test, node, status, detail);
            offer(match (problem.status, charged.contains(node)) {
                (Status::Fail, true) if *kind == Kind::Ambiguous => check(
                    Status::Unknown,
                    "a test failed, and it cannot be told whether this node is the cause",
                ),
                (Status::Fail, false) => {
                    check(Status::Unknown, &format!("a fault of {place} broke the test"))
                }
                (Status::Warn, false) => check(Status::Pass, "it ran to its end"),
                (status, _) => check(status, &summary).with_advice(&problem.advice),
            });
        }
    }
    checks
}
