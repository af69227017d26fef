//! The groups of one step as one measurement.

use std::collections::BTreeMap;

use cvs_judge::sweep::Sweep;
use cvs_judge::{
    Assessment, Blame, Event, Extent, Gravity, Kind, Measurement, Miss, Observation, Retry, Seen, Standing,
    Status, Style, Subject, Symptom, observation,
};
use cvs_model::plan::Launch;
use cvs_model::text::{counted, hundredths};
use cvs_model::{hostlist, size};
use itertools::Itertools;
use serde_json::{Value, json};

use super::trials::{State, Trials, is_a_false_start};
use crate::observed::Results;
use crate::rccl::outcome::{Outcome, SLOW};
use crate::rccl::plan::SUITE;
use crate::rccl::soundness::{Problem, failure};

impl Trials {
    fn latest(&self, row: usize) -> &Outcome {
        self.groups[row].1.last().expect("a group has a launch")
    }

    /// The gravest of a group's latest launch.
    fn problem(&self, row: usize) -> Option<Problem> {
        let (standings, outcome) = (&self.standings, self.latest(row));
        let Some((size, value)) = outcome.peak().filter(|_| standings.of(row) != Standing::Good) else {
            return outcome.problems.first().cloned();
        };
        let limit = standings.limit_of(row);
        let against = match standings.class(row).fixed.as_ref().filter(|fixed| limit.bound == Some(fixed.0)) {
            Some((floor, source)) => format!("a limit of {floor} ({source})"),
            None => {
                format!("a median of {} for groups of its size", hundredths(limit.median.unwrap_or_default()))
            }
        };
        let (gravity, first) = standings.first(row).map_or((Gravity::Doubt, String::new()), |first| {
            (Gravity::Failure, format!(" ({} at first)", hundredths(first)))
        });
        let summary =
            format!("slow: {} GB/s{first} at {} against {against}", hundredths(value), size::format(size));
        Some(Problem { gravity, ..failure(SLOW, Blame::Reporter, summary, "") })
    }

    fn seen(&self, row: usize, outcome: &Outcome, Problem { summary, .. }: &Problem) -> String {
        format!("{}: {summary} ({})", hostlist::fold(&self.groups[row].0), outcome.log)
    }

    /// `damage` says why the step's records are not all there.
    pub(crate) fn measurement(&self, launch: &Launch, damage: Option<&str>) -> Measurement<'_> {
        let mut measurement = Measurement::new(SUITE, "pairwise", Style::Pairs, launch);
        measurement.test.how_to_limit = "rccl.pairwise_min_bw".into();
        let mut of_node = BTreeMap::from_iter(self.switches.keys().map(|node| (node, Vec::new())));
        let mut false_starts = Vec::new();
        for (row, (group, launches)) in self.groups.iter().enumerate() {
            group.iter().for_each(|node| of_node.entry(node).or_default().push(row));
            if self.state_of(row) != State::Good {
                continue;
            }
            false_starts.extend(launches.iter().find(|own| is_a_false_start(own)).map(|own| (row, own)));
            let started = launches.iter().filter(|own| !is_a_false_start(own));
            let broken = started.flat_map(|own| own.events(&BTreeMap::new())).collect();
            measurement.events.extend(observation::after_a_retry(broken, Vec::new(), true));
            // It is a witness against those that broke alone.
            if let [node] = &group[..] {
                measurement.observations.push(Observation::of_node(node, Seen::Covered, ""));
            }
        }
        for (node, rows) in of_node {
            let open = rows.iter().find(|&&row| ![State::Good, State::Bad].contains(&self.state_of(row)));
            let with_partners = rows.iter().filter(|&&row| self.groups[row].0.len() > 1);
            let good = with_partners.filter(|&&row| self.state_of(row) == State::Good).count();
            let (seen, words) = match damage.map(String::from).or(open.map(|&row| self.sweep(row).detail)) {
                Some(reason) => (Seen::Missing, reason),
                None if good == 0 => (Seen::Unproven, "it had no good partner to run with".into()),
                None => (Seen::Whole, format!("as fast as its equals in {}", counted(good, "group"))),
            };
            measurement.observations.push(Observation::of_node(node, seen, words));
        }
        measurement.events.extend((!false_starts.is_empty()).then(|| self.of_false_starts(&false_starts)));
        measurement.set_speeds(self.speeds.clone(), |_, miss| self.describe(miss));
        measurement
    }

    /// Each is a row with the launch that broke.
    fn of_false_starts(&self, all: &[(usize, &Outcome)]) -> Event {
        let subject = Subject::group(all.iter().flat_map(|(row, _)| &self.groups[*row].0));
        let count = counted(all.len(), "group");
        let words =
            format!("all-reduce in {count} crashed or hung before its first row, and passed when run again");
        let advice = "If the groups share a node, read its kernel log. If not, try another --launcher.";
        let event = Event::new(subject, Symptom::Broke, words, advice).coded(format!("{SUITE}.false_start"));
        let line = |&(row, own): &(usize, &Outcome)| self.seen(row, own, &own.problems[0]);
        event.blaming(Blame::Software).weighing(Gravity::Remark).shown_by(all, line)
    }

    fn describe(&self, Miss { place, extent, rows, .. }: &Miss) -> Event {
        let problem = |row: usize| self.problem(row).expect("a bad group has a problem");
        let (row, last) = (rows[rows.len() - 1], problem(rows[rows.len() - 1]));
        let extent = match (*extent, self.groups[row].0.len()) {
            (_, 1) => "on it alone".into(),
            (_, 3..) => "on these together, and on no smaller group of them".into(),
            (Extent::Partners { bad, all, .. }, _) => format!("with {bad} of {all} partners"),
            _ if rows.len() == 1 => "on this pair".into(),
            _ => format!("in {}", counted(rows.len(), "pair")),
        };
        let advice = match place.kind {
            _ if !last.advice.is_empty() => &last.advice,
            Kind::Node => "Run cvs run hostcheck on it: look at its NICs and its XGMI and PCIe links.",
            Kind::Cluster => {
                "No one node is at fault. Check RCCL's settings, and that the limit, which pairwise_min_bw sets, suits this cluster."
            }
            _ => "Check the network between these nodes with cvs run fabric.",
        };
        let seen = |&row: &usize| self.seen(row, self.latest(row), &problem(row));
        Event {
            subject: place.clone(),
            gravity: Gravity::Failure,
            retry: if self.groups[row].1.len() > 1 { Retry::BrokeAgain } else { Retry::NotMade },
            words: format!("all-reduce {extent}: {}", last.summary),
            detail: None,
            advice: advice.into(),
            ..self.latest(row).event(&last, &BTreeMap::new()).shown_by(rows, seen)
        }
    }

    fn sweep(&self, row: usize) -> Sweep {
        let sweep = self.latest(row).sweep.clone();
        let Some(problem) = self.problem(row) else { return sweep };
        Sweep { status: problem.gravity.status(), detail: problem.summary, ..sweep }
    }

    pub(crate) fn show(&self, out: &mut Assessment) {
        let sizes = self.groups.iter().map(|(group, _)| group.len()).sorted().dedup_with_count();
        let sizes = sizes.map(|(count, size)| format!("{count} of {}", counted(size, "node"))).join(", ");
        let caveat = " Without pairwise_min_bw, one that has no equal, or is as slow as them all, cannot be called slow.";
        let is_limited =
            |row: usize| self.groups[row].0.len() == 1 || self.standings.class(row).fixed.is_some();
        let caveat = if self.floor > 0.0 || self.standings.rows().all(is_limited) { "" } else { caveat };
        out.notes.push(format!("All-reduce ran on these groups: {sizes}.{caveat}"));
        out.sweeps.extend((0..self.groups.len()).map(|row| self.sweep(row)));
    }

    pub(super) fn assess(&self) -> Assessment {
        Results::of([self.measurement(&Launch::default(), None)]).conclude()
    }

    /// In the shape of CVS's `pairwise_results_file`.
    pub fn result_file(&self) -> Value {
        let (mut passed, mut failed) = (Vec::new(), Vec::new());
        for check in self.assess().checks {
            if check.status < Status::Unknown { passed.push(check.node) } else { failed.push(check.node) }
        }
        json!({
            "phase1": {"reference_node": passed.first(), "passed": passed.get(1..).unwrap_or_default(), "failed": failed},
            "phase2": {"final_valid_cluster": passed, "excluded_nodes": failed},
        })
    }
}
