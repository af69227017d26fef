//! From the faults that stand to findings: one for each thing to fix. Faults are joined only where they are of one
//! part, or where one can explain the other.

use std::collections::BTreeMap;

use cvs_model::text::counted;
use itertools::Itertools;

use crate::assessment::Assessment;
use crate::blame;
use crate::checks;
use crate::fault::Fault;
use crate::finding::{self, Finding, MOST_EVIDENCE};
use crate::history::History;
use crate::measurement::Style;
use crate::observation::{Blame, Gravity, Symptom};
use crate::subject::{self, Kind, Subject};
use crate::waiver::{self, Waiver};

const INTERMITTENT: &str = "run.intermittent";

/// The checks, findings and warnings.
pub fn conclude(mut history: History, waivers: &[Waiver]) -> Assessment {
    let (mut troubles, mut waived) = (blame::troubles(&mut history), Vec::new());
    for faults in &mut troubles {
        faults.retain_mut(|fault| waiver::spares(waivers, fault, &mut waived));
    }
    troubles.retain(|faults| !faults.is_empty());
    let explained = blame::explain_groups(&mut troubles);
    let checks = checks::of(&history.coverage, troubles.iter().flatten().chain(&explained), &waived, waivers);
    let entries = |gravities: &[Gravity]| {
        let own = troubles.iter().filter(|faults| gravities.contains(&faults[0].gravity()));
        join(own.map(|faults| Entry::of(faults)).collect())
    };
    let (mut failures, mut warnings) =
        (entries(&[Gravity::Failure]), entries(&[Gravity::Hint, Gravity::Remark]));
    explain_by_devices(&mut failures, &mut warnings);
    let [findings, warnings] = [join(failures), warnings].map(|entries| {
        let mut findings = entries.into_iter().map(Entry::finish).collect_vec();
        findings.retain(|finding| !(finding.nodes.is_empty() && finding.kind.excludes_nodes()));
        findings.sort_by_cached_key(Finding::subject);
        finding::sort(&mut findings);
        findings
    });
    Assessment { checks, findings, warnings, ..Assessment::default() }
}

/// A finding in the making.
#[derive(Clone)]
struct Entry<'a> {
    finding: Finding,
    faults: Vec<&'a Fault>,
}

impl<'a> Entry<'a> {
    fn of(faults: &'a [Fault]) -> Entry<'a> {
        let first @ Fault { test, event, place, .. } = &faults[0];
        let places = faults.iter().map(|fault| &fault.place);
        let nodes = match faults {
            [_] => place.nodes.clone(),
            _ => Subject::group(places.clone().flat_map(|place| &place.nodes)).nodes,
        };
        let evidence = faults.iter().flat_map(|fault| fault.event.evidence.clone());
        let mut evidence = evidence.take(MOST_EVIDENCE).collect_vec();
        let lines = faults.iter().map(|fault| fault.event.evidence.len() + fault.event.left_out);
        let left_out = lines.sum::<usize>() - evidence.len();
        if evidence.is_empty() {
            let part = match place.kind {
                Kind::Link => place.to_string(),
                _ => place.nodes.first().into_iter().chain(&place.device).join(" "),
            };
            let found = event.found.clone().unwrap_or(first.words(&event.words));
            evidence.push(format!("{} on {part}: {found}", test.key.test));
        }
        let code = match &event.code {
            Some(_) if first.has_passed_a_later_step() => INTERMITTENT,
            own => own.as_ref().unwrap_or(&test.code),
        };
        let finding = Finding {
            code: code.into(),
            kind: if (place.kind, nodes.len()) == (Kind::Cluster, 1) { Kind::Ambiguous } else { place.kind },
            nodes,
            device: subject::devices(places.filter_map(|place| place.device.as_deref())),
            ends: place.ends.clone(),
            summary: event
                .quote
                .iter()
                .fold(first.words(&event.words), |words, line| format!("{words}: \"{line}\"")),
            evidence,
            left_out,
            advice: first.advice().into(),
            checks: vec![test.key.check()],
            is_intermittent: first.is_intermittent()
                && !matches!(event.blame, Blame::Setup | Blame::Software),
            ..Finding::default()
        };
        Entry { finding, faults: faults.iter().collect() }
    }

    /// A node that a measurement found slow or broken, with no word of which of its parts is at fault.
    fn is_a_symptom(&self) -> bool {
        let is_one = |fault: &&Fault| {
            fault.test.style != Style::Facts && matches!(fault.event.symptom, Symptom::Slow | Symptom::Broke)
        };
        self.finding.device.is_none() && self.faults.iter().all(is_one)
    }

    /// Another case or NIC with the same cause adds evidence, and no words.
    fn repeats(&self, other: &Entry) -> bool {
        let (own, its) = (self.faults[0], other.faults[0]);
        own.event.code.is_some()
            && own.event.code == its.event.code
            && (!its.test.key.case.is_empty() || own.test.key.rail != its.test.key.rail)
    }

    fn belongs_with(&self, other: &Entry) -> bool {
        let (own, its) = (self.faults[0], other.faults[0]);
        let is_same_suite = own.test.key.suite == its.test.key.suite;
        let is_same_cause = self.finding.summary == other.finding.summary
            || (own.event.code.is_some() && own.event.code == its.event.code);
        // A node that was dropped keeps that code.
        own.is_intermittent() == its.is_intermittent()
            && (own.test.style == Style::RollCall) == (its.test.style == Style::RollCall)
            && match self.finding.kind {
                Kind::Gpu | Kind::Nic | Kind::Link => true,
                Kind::Node
                    if self.finding.device.is_some() || (self.is_a_symptom() && other.is_a_symptom()) =>
                {
                    true
                }
                Kind::Node if is_same_suite && own.test.style != Style::Facts && own.event.code.is_none() => {
                    its.test.style != Style::Facts && own.event.symptom == its.event.symptom
                }
                Kind::Cluster if self.finding.device.is_some() && own.event.code.is_none() => is_same_suite,
                _ => {
                    is_same_cause
                        || (is_same_suite
                            && own.event.code.is_some()
                            && [own, its].iter().all(|fault| fault.event.symptom == Symptom::Slow))
                }
            }
    }

    fn absorb(&mut self, other: Entry<'a>) {
        let (own, mut its) = (&mut self.finding, other.finding.clone());
        let is_said = own.summary.contains(&its.summary);
        if other.faults[0].event.code.is_some() && is_said {
            let room = MOST_EVIDENCE.saturating_sub(own.evidence.len());
            its.evidence.retain(|line| !own.evidence.contains(line));
            own.left_out += its.evidence.len().saturating_sub(room);
            own.evidence.extend(its.evidence.drain(..).take(room));
        }
        own.absorb(its);
        self.faults.extend(other.faults);
    }

    fn finish(self) -> Finding {
        let Entry { mut finding, faults } = self;
        finding.cure = faults.iter().map(|fault| fault.event.cure()).max().unwrap_or_default();
        let code = &faults[0].event.code;
        let repeats = || faults.iter().filter(|fault| code.is_some() && fault.event.code == *code);
        let nics =
            repeats().flat_map(|fault| &fault.parts).filter(|part| part.kind == Kind::Nic).unique().count();
        if finding.kind == Kind::Node && nics > 1 && faults[0].event.blame != Blame::Host {
            finding.summary = format!("all {nics} NICs: {}", finding.summary);
            finding.advice =
                format!("Every NIC has it, so look first at what they share. {}", finding.advice);
        }
        let launches = repeats().filter(|fault| fault.test.style == Style::Launches);
        let cases = launches.unique_by(|fault| fault.test.key.slot()).count();
        if cases > 1 {
            finding.summary += &format!(" (and likewise in {})", counted(cases - 1, "more case"));
        }
        let of_gpus =
            faults.iter().filter(|fault| finding.kind == Kind::Gpu && !fault.serial_numbers.is_empty());
        let of_gpus = of_gpus.unique_by(|fault| &fault.place).sorted_by_key(|fault| &fault.place);
        for (node, own) in &of_gpus.chunk_by(|fault| &fault.place.nodes[0]) {
            let numbers = own.flat_map(|fault| &fault.serial_numbers).join(", ");
            match finding.nodes.len() {
                1 => finding.summary += &format!(" (serial number {numbers})"),
                _ => finding.evidence.push(format!("{node}: serial number {numbers}")),
            }
        }
        finding
    }
}

/// Makes one entry of those that name the same part and belong together.
fn join(entries: Vec<Entry>) -> Vec<Entry> {
    let mut parts: BTreeMap<_, Vec<Entry>> = BTreeMap::new();
    for mut entry in entries {
        let of_part = parts.entry(entry.finding.subject()).or_default();
        match of_part.iter_mut().find(|other| other.belongs_with(&entry)) {
            Some(first) => {
                if first.repeats(&entry) {
                    (entry.finding.summary, entry.finding.advice) = Default::default();
                }
                first.absorb(entry);
            }
            None => of_part.push(entry),
        }
    }
    parts.into_values().flatten().collect()
}

/// A slow or broken node is put down to its one device whose trouble would do that. A warning that is so seen to have
/// an effect is a fault.
fn explain_by_devices<'a>(failures: &mut Vec<Entry<'a>>, warnings: &mut [Entry<'a>]) {
    let is_one = |entry: &mut Entry| {
        (entry.finding.kind, entry.finding.nodes.len()) == (Kind::Node, 1) && entry.is_a_symptom()
    };
    for mut symptom in Vec::from_iter(failures.extract_if(.., is_one)) {
        let node = symptom.finding.nodes[0].clone();
        let explains = |cause: &&mut Entry| {
            let mut uses = symptom.faults.iter().map(|fault| fault.test.uses);
            let is_on_its_way = match cause.finding.kind {
                Kind::Nic => uses.all(|uses| uses.nics),
                Kind::Gpu => uses.all(|uses| uses.gpus),
                _ => false,
            };
            is_on_its_way
                && cause.finding.nodes.contains(&node)
                && cause.faults.iter().any(|fault| fault.event.slows)
        };
        if let [cause] =
            &mut Vec::from_iter(failures.iter_mut().chain(warnings.iter_mut()).filter(explains))[..]
        {
            cause.finding.nodes.retain(|other| *other != node);
            let mut joined = Entry {
                finding: Finding { nodes: vec![node], is_intermittent: false, ..cause.finding.clone() },
                ..cause.clone()
            };
            symptom.finding.advice.clear();
            joined.absorb(symptom);
            symptom = joined;
        }
        failures.push(symptom);
    }
}

#[cfg(test)]
mod tests {
    use cvs_model::plan::Launch;

    use super::*;
    use crate::{Event, Measurement, Observation, Seen, Status, Verdict};

    /// Steps on two nodes, each with its lossy links.
    fn judged(steps: &[&[([&str; 2], &[String])]]) -> Assessment {
        let measurements = steps.iter().enumerate().map(|(index, links)| {
            let launch = Launch { started: index.to_string(), ..Launch::default() };
            let seen = ["n1", "n2"].map(|node| Observation::of_node(node, Seen::Whole, "probed"));
            let mut test = Measurement::new("fabric", "paths", Style::Pairs, &launch).with(seen);
            let lossy =
                |&(ends, nodes)| Event::new(Subject::link(ends, nodes, None), Symptom::Defect, "lossy", "");
            test.events.extend(links.iter().map(lossy));
            test
        });
        conclude(History::of(measurements.collect()).0, &[])
    }

    #[test]
    fn each_link_is_a_finding_with_its_ends_and_excludes_nobody() {
        let nodes = ["n1".to_string(), "n2".to_string()];
        let links = [
            (["b", "a"], &nodes[..1]),
            (["c", ""], &nodes[1..]),
            (["d", "e"], &nodes[..]),
            (["f", "g"], &[]),
        ];
        let found = judged(&[&links]);
        let places = found.findings.iter().map(Finding::place).sorted().collect_vec();
        let between = |ends| format!("the link between {ends}");
        assert_eq!(
            places,
            ["the link at c".into(), between("a and b"), between("d and e"), between("f and g")]
        );
        assert_eq!((found.verdict(), found.exclude()), (Verdict::Fail, String::new()));
        assert_eq!(found.nodes(), [("n1", Status::Warn), ("n2", Status::Warn)]);
    }

    #[test]
    fn a_link_that_later_passes_is_intermittent_whatever_its_neighbour_does() {
        let leaf = ["n1".to_string()];
        let found = judged(&[&[(["a", "b"], &leaf), (["f", "g"], &[])], &[(["a2", "c"], &leaf)]]);
        let ends = |list: &[Finding]| list.iter().map(|own| own.ends.join("-")).sorted().join(" ");
        assert_eq!((ends(&found.findings), ends(&found.warnings)), ("a2-c".into(), "a-b f-g".into()));
    }
}
