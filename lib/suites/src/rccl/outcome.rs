//! One attempt: its problems, its gates, and the sweep that the report shows.

use std::collections::{BTreeMap, BTreeSet};

use cvs_judge::sweep::{Gate, Point, Sweep, placement};
use cvs_judge::{Blame, Bound, Event, Gravity, Kind, Observation, Seen, Status, Subject, Symptom};
use cvs_model::collective::{Attempt, Measurement};
use cvs_model::ending::Ending;
use cvs_model::text::{counted, hundredths};
use cvs_model::tool_version::{ToolVersion, VendorTool};
use cvs_model::{hostlist, size};
use itertools::Itertools;

use super::config::Limits;
use super::curves;
use super::gates::{self, BUS_BW, Measured};
use super::plan::{Case, SUITE, Settings};
use super::soundness::{self, Launched, Problem, REDUCED, SKIPPED, UNFINISHED, doubt, failure, hint};
use crate::catalogue::nccl::WRONG_DATA;

pub const SLOW: &str = "slow";
const REFERENCE: &str = "reference";

/// Slurm's name for each host name.
pub type NodeNames = BTreeMap<String, String>;

#[derive(Clone)]
pub struct Outcome {
    pub case: Case,
    pub log: String,
    pub ranks: Option<u32>,
    pub gpu: Option<String>,
    /// Its nodes. They may be blamed only where they are known by name.
    pub subject: Subject,
    pub ending: Ending,
    /// Its limit is for another GPU or for two nodes, so missing it says nothing of a node with no peer.
    pub has_borrowed_limit: bool,
    /// It is one of the sweep's gates too.
    pub hardware_floor: Option<Bound>,
    /// Under a swept setting, which may be slow by design: the floor that holds if it is the sweep's best.
    floor_if_best: Option<Gate>,
    /// Another setting of its sweep is faster, and is judged for both.
    pub is_only_ranked: bool,
    /// The gravest first.
    pub problems: Vec<Problem>,
    pub notes: Vec<String>,
    /// Its status is the judge's to give.
    pub sweep: Sweep,
}

impl Outcome {
    /// Those of each group of nodes, in the order in which they ran.
    pub fn by_group<'a>(
        settings: &Settings,
        limits: &Limits,
        attempts: impl Iterator<Item = &'a Attempt>,
    ) -> BTreeMap<Vec<String>, Vec<Outcome>> {
        let outcomes =
            attempts.map(|attempt| (attempt.nodes.clone(), Outcome::of(settings, limits, attempt)));
        outcomes.into_group_map().into_iter().collect()
    }

    fn of(settings: &Settings, limits: &Limits, attempt: &Attempt) -> Outcome {
        let (case, transcript) = (&settings.cases[attempt.case], &attempt.transcript);
        let has_named_nodes = settings.layout.is_some() || !transcript.hosts.is_empty();
        let mut problems = Launched { case, attempt, settings }.problems();
        let is_sound = problems.iter().all(|problem| problem.gravity < Gravity::Doubt);
        let rows: &[Measurement] = if case.is_transport() { &[] } else { &transcript.measurements };
        let curves = curves::of(rows, case.is_judged_in_place());
        let ranks = soundness::ranks(case, attempt);
        let measured = Measured {
            case,
            curves: &curves,
            ranks,
            is_one_node: has_named_nodes && attempt.nodes.len() == 1,
            gpu: transcript.gpu.as_deref(),
            is_finished: transcript.finished,
            found_nic_model: settings.found_nic_model.as_deref(),
        };
        let mut gated = gates::judge(&measured, limits);
        // The config's limit takes the place of the hardware's.
        let is_configured = gated.gates.iter().any(|gate| gate.name == BUS_BW && gate.limit.is_some())
            || (settings.pairwise.is_some() && limits.pairwise_floor > 0.0 && attempt.nodes.len() > 1);
        let of_hardware = gates::of_hardware(&measured, settings, &attempt.nodes).filter(|_| !is_configured);
        let is_only_ranked = !case.setting.is_empty();
        let (of_hardware, floor_if_best) =
            if is_only_ranked { (None, of_hardware) } else { (of_hardware, None) };
        let hardware_floor = of_hardware.as_ref().and_then(|gate| Some((gate.limit?, gate.source.clone())));
        gated.gates.extend(of_hardware);
        if !problems.iter().any(|problem| problem.gravity == Gravity::Failure) {
            problems.extend(unapplied(&gated.gates, is_sound));
        }
        let advice = "Use the references of this GPU; none is published for MI355X.";
        problems.extend(gated.misfits.iter().map(|misfit| hint("misfit", misfit, advice)));

        let unchecked = unchecked(rows);
        let mut notes = Vec::from_iter(unchecked.map(|words| format!("{}: {words} (N/A).", case.test)));
        let ungated =
            gated.gates.iter().filter(|gate| gate.status == Status::Skip && gate.size_bytes.is_none());
        notes.extend(ungated.map(|gate| format!("{}.", gate.source)));
        let banner = transcript.versions.iter().join("\n");
        let versions =
            [VendorTool::RcclTests, VendorTool::NcclTests].map(|tool| ToolVersion::read(tool, &banner));
        notes.extend(versions.iter().filter_map(|version| Some(version.doubt()? + ".")));
        let peak = curves.iter().filter(|curve| curve.is_judged).find_map(|curve| curve.means.last());
        let detail = match peak {
            Some(peak) => format!("{} GB/s at {}", hundredths(peak.bus_bw), size::format(peak.size_bytes)),
            None if case.is_transport() => format!("RCCL uses {}", transcript.networks.keys().join(", ")),
            None => counted(rows.len(), "result"),
        };
        let sweep = Sweep {
            suite: SUITE,
            test: case.test.clone(),
            nodes: attempt.nodes.clone(),
            settings: case.setting.clone(),
            status: Status::Pass,
            detail: unchecked.iter().fold(detail, |detail, words| format!("{detail}; {words}")),
            facts: facts(case, attempt, ranks),
            points: points(case, rows, &gated.gates, &problems),
            curves,
            gates: gated.gates,
        };
        problems.sort_by_key(|problem| std::cmp::Reverse(problem.gravity));
        let mut subject = Subject::group(&attempt.nodes);
        subject.kind = if has_named_nodes { subject.kind } else { Kind::Ambiguous };
        Outcome {
            has_borrowed_limit: gated.used_fall_back || !gated.misfits.is_empty(),
            hardware_floor,
            floor_if_best,
            is_only_ranked,
            case: case.clone(),
            log: attempt.log.clone(),
            ranks,
            gpu: transcript.gpu.clone(),
            subject,
            ending: attempt.ending.clone(),
            problems,
            notes,
            sweep,
        }
    }

    pub fn stand_for_its_sweep(&mut self) {
        self.hardware_floor =
            self.floor_if_best.as_ref().and_then(|gate| Some((gate.limit?, gate.source.clone())));
        self.sweep.gates.extend(self.floor_if_best.take());
        self.is_only_ranked = false;
    }

    /// The largest size and its bus bandwidth, if the launch was sound enough for that to mean something.
    pub fn peak(&self) -> Option<(u64, f64)> {
        let curve =
            self.sweep.curves.iter().find(|curve| curve.is_judged).filter(|_| !self.has(Gravity::Doubt))?;
        curve.means.last().map(|mean| (mean.size_bytes, mean.bus_bw))
    }

    /// Whether it broke so gravely. A fault of the config's limits is no fault of the launch.
    pub fn has(&self, least: Gravity) -> bool {
        self.problems.iter().any(|own| own.gravity >= least && ![REFERENCE, REDUCED].contains(&own.cause))
    }

    /// Where a node's checks tell of it.
    fn detail(&self, summary: &str) -> String {
        self.case.origin.iter().fold(summary.into(), |summary, origin| format!("{origin}: {summary}"))
    }

    pub fn event(&self, problem: &Problem, node_of: &NodeNames) -> Event {
        let Problem { cause, gravity, blame, hosts, summary, advice } = problem;
        let symptom = match (*cause, blame) {
            (WRONG_DATA, _) => Symptom::WrongData,
            (SLOW | "below-min-bw", _) => Symptom::Slow,
            _ if *blame == Blame::Setup || *gravity == Gravity::Hint => Symptom::Setting,
            _ => Symptom::Broke,
        };
        let short = |host: &str| host.split('.').next().unwrap_or_default().to_lowercase();
        let node_for = |host: String| node_of.get(&host).map_or(host, |node| short(node));
        let reported = BTreeSet::from_iter(hosts.iter().map(|host| node_for(short(host))));
        let (mut subject, label) = (self.subject.clone(), self.case.label());
        let is_named = subject.kind == Kind::Node || subject.nodes.len() > 1;
        let mut reporters = subject.nodes.clone();
        reporters.retain(|node| is_named && reported.contains(&short(node)));
        // A saved log may hold the error of a run on another host.
        if self.case.origin.is_some() && !reported.is_empty() && reporters.is_empty() {
            subject.kind = Kind::Ambiguous;
        }
        let evidence =
            vec![format!("{label} on {}: {summary} ({})", hostlist::fold(&subject.nodes), self.log)];
        let event = Event::new(subject, symptom, format!("{label}: {summary}"), advice);
        let event =
            event.coded(format!("{SUITE}.{}", cause.replace('-', "_"))).blaming(*blame).weighing(*gravity);
        Event { reporters, detail: Some(self.detail(summary)), evidence, ..event }
    }

    /// Of what voids a launch only a hang is one, so that a later pass does not hide it.
    pub fn events(&self, node_of: &NodeNames) -> Vec<Event> {
        let is_one = |problem: &&Problem| {
            problem.gravity != Gravity::Doubt
                || (problem.cause == UNFINISHED && self.ending != Ending::Interrupted)
        };
        self.problems.iter().filter(is_one).map(|problem| self.event(problem, node_of)).collect()
    }

    /// How far each of its nodes got.
    pub fn observations(&self, node_of: &NodeNames) -> Vec<Observation> {
        let culprits = self.events(node_of).into_iter().find(|event| {
            (event.gravity, event.blame) == (Gravity::Failure, Blame::Reporter) && !event.reporters.is_empty()
        });
        let why = match culprits {
            Some(event) => format!("a fault of {} broke the test", hostlist::fold(&event.reporters)),
            None => "a test failed, and it cannot be told whether this node is the cause".into(),
        };
        let (seen, words, advice) = match self.problems.first() {
            Some(first) if first.gravity == Gravity::Failure => (Seen::Missing, why, ""),
            Some(first) if first.gravity == Gravity::Doubt => {
                let seen = if first.cause == SKIPPED { Seen::NotApplicable } else { Seen::Missing };
                (seen, self.detail(&first.summary), first.advice.as_str())
            }
            _ => (Seen::Whole, self.sweep.detail.clone(), ""),
        };
        let has_rows = seen == Seen::Whole && !self.sweep.points.is_empty();
        let all = self.subject.nodes.iter().map(|node| Observation::of_node(node, seen, &words));
        all.map(|own| Observation { has_rows, ..own.with_advice(advice) }).collect()
    }
}

/// The first of some gates in words, and how many more there are.
pub fn summary(gates: &[&Gate]) -> Option<String> {
    let gate @ Gate { name, unit, source, .. } = *gates.first()?;
    let at = gates::at_size(gate);
    let text = match gate.value.zip(gate.limit) {
        Some((value, limit)) => {
            format!("is {} {unit}, below its limit of {} ({source})", hundredths(value), hundredths(limit))
        }
        None => format!("cannot be checked: {source}"),
    };
    let more = (gates.len() > 1).then(|| format!("; and {}", counted(gates.len() - 1, "more check")));
    Some(format!("{name}{at} {text}{}", more.unwrap_or_default()))
}

/// One problem for the gates that could not be applied.
fn unapplied(gates: &[Gate], is_sound: bool) -> Option<Problem> {
    let is_owed = |gate: &&Gate| gate.status == Status::Fail || (is_sound && gate.status == Status::Unknown);
    let gates = Vec::from_iter(gates.iter().filter(|gate| gate.value.is_none()).filter(is_owed));
    let advice = "Correct the config; cvs-report RUN_DIR --config FILE judges the same results again.";
    let (summary, has_failed) = (summary(&gates)?, gates[0].status == Status::Fail);
    Some(if has_failed {
        failure(REFERENCE, Blame::Setup, summary, advice)
    } else {
        doubt(REFERENCE, summary, advice)
    })
}

fn unchecked(rows: &[Measurement]) -> Option<&'static str> {
    let is_unchecked = |in_place| rows.iter().any(|row| row.in_place == in_place && row.wrong.is_none());
    match (is_unchecked(false), is_unchecked(true)) {
        (false, false) => None,
        (false, true) => Some("in-place data not checked"),
        (true, _) => Some("data not checked"),
    }
}

fn points(case: &Case, rows: &[Measurement], gates: &[Gate], problems: &[Problem]) -> Vec<Point> {
    let has_cycles = rows.iter().any(|row| row.cycle > 0);
    // These figures are not of the test that was meant.
    let is_void = problems.iter().any(|problem| {
        problem.gravity == Gravity::Failure && ["alone", "ranks", "tcp"].contains(&problem.cause)
    });
    let point = |row: &Measurement| {
        let kind = curves::kind_of(row);
        let is_its_gate = |gate: &&Gate| gate.size_bytes == Some(row.size_bytes) && gate.data_type == kind;
        let is_slow = row.in_place == case.is_judged_in_place()
            && gates.iter().filter(is_its_gate).any(|gate| gate.status == Status::Fail);
        let cycle = if has_cycles { format!(" cycle={}", row.cycle + 1) } else { String::new() };
        Point {
            size_bytes: row.size_bytes,
            variant: format!("{} {kind}{cycle}", placement(row.in_place)),
            time_us: row.time_us,
            alg_bw: row.alg_bw,
            bus_bw: row.bus_bw,
            wrong: row.wrong,
            status: if is_void || is_slow || row.wrong > Some(0) { Status::Fail } else { Status::Pass },
        }
    };
    rows.iter().map(point).collect()
}

fn facts(case: &Case, attempt: &Attempt, ranks: Option<u32>) -> Vec<(&'static str, String)> {
    let transcript = &attempt.transcript;
    let mut networks =
        transcript.networks.iter().map(|(name, on)| format!("{name} on {}", hostlist::fold(on)));
    let mut environment = transcript.environment.iter().map(|(name, value)| format!("{name}={value}"));
    let facts = [
        ("Type", if case.is_transport() { String::new() } else { case.data_type.clone() }),
        ("Ranks", ranks.map(|ranks| ranks.to_string()).unwrap_or_default()),
        ("GPU", transcript.gpu.clone().unwrap_or_default()),
        ("Network", networks.join("; ")),
        ("Versions", transcript.versions.iter().join("; ")),
        ("Command", attempt.command.clone()),
        ("Environment", environment.join(" ")),
        ("Log", attempt.log.clone()),
    ];
    facts.into_iter().filter(|(_, text)| !text.is_empty()).collect()
}
