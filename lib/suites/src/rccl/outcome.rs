//! One attempt, judged: its problems, its gates, and the sweep that the report shows.

use cvs_judge::check::Status;
use cvs_judge::sweep::{Gate, Point, Sweep, placement};
use cvs_model::collective::{Attempt, Measurement};
use cvs_model::text::counted;
use cvs_model::{hostlist, size};

use super::config::Limits;
use super::gates::{self, Measured};
use super::plan::{Case, Settings};
use super::signatures::Blame;
use super::soundness::{self, Launched, Problem};
use super::{SUITE, curves};

/// The causes that say how fast a launch was, or that the config is at fault, and not that it broke.
pub const SLOW: &str = "slow";
const REFERENCE: &str = "reference";

pub struct Outcome {
    pub case: Case,
    pub log: String,
    pub ranks: Option<u32>,
    pub gpu: Option<String>,
    /// The nodes are known by name, and may be blamed.
    pub has_named_nodes: bool,
    pub is_finished: bool,
    /// Its limit is for another GPU or for two nodes, so missing it says nothing of a node with no peer.
    pub has_borrowed_limit: bool,
    /// The gravest first.
    pub problems: Vec<Problem>,
    pub notes: Vec<String>,
    pub sweep: Sweep,
}

impl Outcome {
    pub fn of(settings: &Settings, limits: &Limits, case: &Case, attempt: &Attempt) -> Outcome {
        let (transcript, layout) = (&attempt.transcript, settings.layout.as_ref());
        let has_named_nodes = layout.is_some() || !transcript.hosts.is_empty();
        let mut problems = Launched { case, attempt, settings }.problems();
        let is_sound = problems.iter().all(|problem| problem.status < Status::Unknown);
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
        let gated = gates::judge(&measured, limits);
        // The speed of a run that broke is no second fault.
        if !problems.iter().any(|problem| problem.status == Status::Fail) {
            problems.extend(gate_problems(&gated.gates, is_sound));
        }
        let advice = "Use the references of this GPU; none is published for MI355X.";
        problems.extend(
            gated
                .misfits
                .iter()
                .map(|misfit| Problem::new("misfit", Status::Warn, Blame::Setup, misfit, advice)),
        );

        let unchecked = unchecked(rows);
        let mut notes = Vec::from_iter(unchecked.map(|words| format!("{}: {words} (N/A).", case.test)));
        let ungated =
            gated.gates.iter().filter(|gate| gate.status == Status::Skip && gate.size_bytes.is_none());
        notes.extend(ungated.map(|gate| format!("{}.", gate.source)));
        let peak = curves.iter().filter(|curve| curve.is_judged).find_map(|curve| curve.means.last());
        let detail = match peak {
            Some(peak) => format!("{:.2} GB/s at {}", peak.bus_bw, size::format(peak.size_bytes)),
            None if case.is_transport() => {
                format!("RCCL uses {}", Vec::from_iter(transcript.networks.keys().cloned()).join(", "))
            }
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
        let (gpu, is_finished) = (transcript.gpu.clone(), transcript.finished);
        let has_borrowed_limit = gated.used_fall_back || !gated.misfits.is_empty();
        let mut outcome = Outcome {
            has_borrowed_limit,
            case: case.clone(),
            log: attempt.log.clone(),
            ranks,
            gpu,
            has_named_nodes,
            is_finished,
            problems: Vec::new(),
            notes,
            sweep,
        };
        problems.into_iter().for_each(|problem| outcome.add(problem));
        outcome
    }

    pub fn add(&mut self, problem: Problem) {
        if self.problems.is_empty() || problem.status > self.sweep.status {
            (self.sweep.status, self.sweep.detail) = (problem.status, problem.summary.clone());
        }
        self.problems.push(problem);
        self.problems.sort_by_key(|problem| std::cmp::Reverse(problem.status));
    }

    /// The largest size and its bus bandwidth, if the launch was sound enough for that to mean something.
    pub fn peak(&self) -> Option<(u64, f64)> {
        let broke = |problem: &Problem| {
            problem.status >= Status::Unknown
                && ![SLOW, REFERENCE, soundness::REDUCED].contains(&problem.cause)
        };
        let curve = self
            .sweep
            .curves
            .iter()
            .find(|curve| curve.is_judged)
            .filter(|_| !self.problems.iter().any(broke))?;
        curve.means.last().map(|mean| (mean.size_bytes, mean.bus_bw))
    }
}

/// One problem for the values that miss their limits, and one for the gates that could not be applied.
fn gate_problems(gates: &[Gate], is_sound: bool) -> Vec<Problem> {
    let troubled = gates
        .iter()
        .filter(|gate| gate.status == Status::Fail || (is_sound && gate.status == Status::Unknown));
    let (slow, unapplied): (Vec<&Gate>, Vec<&Gate>) = troubled.partition(|gate| gate.value.is_some());
    let summary = |gates: &[&Gate]| {
        let gate = gates.first()?;
        let size = gate.size_bytes.map(|bytes| format!(" at {}", size::format(bytes))).unwrap_or_default();
        let text = match gate.value.zip(gate.limit) {
            Some((value, limit)) => format!(
                "{}{size} is {value:.2} {}, below its limit of {limit:.2} ({})",
                gate.name, gate.unit, gate.source
            ),
            None => format!("{}{size} cannot be checked: {}", gate.name, gate.source),
        };
        let more = if gates.len() > 1 {
            format!("; and {}", counted(gates.len() - 1, "more check"))
        } else {
            String::new()
        };
        Some((gate.status, text + &more))
    };
    let advice = "Check that the limit is for this GPU, NIC and rank count. Then cvs run rccl_pairwise narrows it down.";
    let slow =
        summary(&slow).map(|(status, summary)| Problem::new(SLOW, status, Blame::Unclear, summary, advice));
    let advice = "Correct the config; cvs-report RUN_DIR --config FILE judges the same results again.";
    let unapplied = summary(&unapplied)
        .map(|(status, summary)| Problem::new(REFERENCE, status, Blame::Setup, summary, advice));
    slow.into_iter().chain(unapplied).collect()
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
    let is_void = problems
        .iter()
        .any(|problem| problem.status == Status::Fail && ["alone", "ranks", "tcp"].contains(&problem.cause));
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
    let networks =
        transcript.networks.iter().map(|(network, hosts)| format!("{network} on {}", hostlist::fold(hosts)));
    let environment = transcript.environment.iter().map(|(name, value)| format!("{name}={value}"));
    let facts = [
        ("Type", if case.is_transport() { String::new() } else { case.data_type.clone() }),
        ("Ranks", ranks.map(|ranks| ranks.to_string()).unwrap_or_default()),
        ("GPU", transcript.gpu.clone().unwrap_or_default()),
        ("Network", Vec::from_iter(networks).join("; ")),
        ("Versions", Vec::from_iter(transcript.versions.iter().cloned()).join("; ")),
        ("Command", attempt.command.clone()),
        ("Environment", Vec::from_iter(environment).join(" ")),
        ("Log", attempt.log.clone()),
    ];
    facts.into_iter().filter(|(_, text)| !text.is_empty()).collect()
}
