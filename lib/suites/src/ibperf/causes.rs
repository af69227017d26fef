//! From the runs of one case to each NIC's status, and the part to blame for each bad run.

use std::collections::{BTreeMap, BTreeSet};

use cvs_judge::check::Status;
use cvs_judge::diagnosis::{self, Cause, Observation};
use cvs_judge::finding::{Finding, Kind, MOST_EVIDENCE};
use cvs_judge::transfers::unit_of;
use cvs_model::hostlist;
use cvs_model::text::{counted, figure};

use super::SUITE;
use super::heat::Heat;
use super::plan::Pairing;
use super::retests::{Evidence, Meeting};
use super::signatures::{CLOCK, SLOW, Signature};
use super::trial::Trial;

const NEARLY_ALL: f64 = 0.9;
const RAIL_ONLY: &str = "If the fabric has no route between rails, say so with --rail-only.";

/// A cause, and the NICs whose status it sets.
pub struct Blame {
    pub finding: Finding,
    pub nics: Vec<usize>,
    /// Its runs broke, as opposed to being slow.
    pub breaks: bool,
}

#[derive(Default)]
pub struct Causes {
    pub blames: Vec<Blame>,
    /// Runs that broke, and then passed.
    pub flukes: Vec<Blame>,
    /// Of the NICs that no cause concerns, where they did not pass.
    pub unsettled: BTreeMap<usize, &'static str>,
    /// Slow pairs that their retests cleared.
    pub cleared: usize,
}

struct Inquiry<'a> {
    heat: &'a Heat<'a>,
    evidence: &'a Evidence<'a>,
    causes: Causes,
}

pub fn of<'a>(evidence: &'a Evidence<'a>) -> Causes {
    let mut inquiry = Inquiry { heat: evidence.heat, evidence, causes: Causes::default() };
    for (&nic, fault) in &evidence.own_faults {
        let trials =
            evidence.heat.trials.iter().filter(|trial| trial.own_faults.iter().any(|own| own.0 == nic));
        let mut blame = inquiry.blame(fault.signature.part, vec![nic], &Vec::from_iter(trials), "");
        (blame.finding.code, blame.finding.advice) = (code(fault.signature), fault.signature.advice.into());
        blame.finding.summary = format!("{} ({})", fault.signature.cause, fault.seen);
        inquiry.causes.blames.push(blame);
    }
    inquiry.diagnose();
    inquiry.blame_dead_leaves();
    inquiry.note_the_rest();
    inquiry.causes
}

pub fn code(signature: &Signature) -> String {
    format!("{SUITE}.{}", signature.code)
}

impl<'a> Inquiry<'a> {
    fn words(&self, trial: &Trial) -> String {
        match &trial.fault {
            Some(fault) => format!("{} ({})", fault.signature.cause, fault.seen),
            None => {
                let limit = self.heat.limit(trial);
                let [value, bound] =
                    [self.heat.value(trial), limit.bound].map(|value| value.map(figure).unwrap_or_default());
                let mtu = trial.mtu.filter(|&own| self.heat.trials.iter().any(|other| other.mtu > Some(own)));
                let mtu = mtu.map(|bytes| format!(", with an MTU of only {bytes}")).unwrap_or_default();
                format!(
                    "slow: {value} {} against a limit of {bound} ({}){mtu}",
                    unit_of(self.heat.metric()),
                    limit.source
                )
            }
        }
    }

    /// `extent` says with whom it was so.
    fn blame(&self, kind: Kind, nics: Vec<usize>, trials: &[&Trial], extent: &str) -> Blame {
        let (case, all) = (self.heat.case, self.heat.nics);
        let typical = trials[trials.len() - 1];
        let signature = typical.fault.as_ref().map_or(&SLOW, |fault| fault.signature);
        let mut nodes = Vec::from_iter(nics.iter().map(|&nic| all[nic].node.clone()));
        if kind != Kind::Path {
            nodes.sort_by(|a, b| hostlist::natural_order(a, b));
            nodes.dedup();
        }
        let devices = Vec::from_iter(BTreeSet::from_iter(nics.iter().map(|&nic| all[nic].name()))).join(",");
        let line = |trial: &&Trial| {
            format!("{case}, {} to {}: {}", all[trial.client], all[trial.server], self.words(trial))
        };
        // Of two nodes, either one alone could spoil every run.
        let finding = Finding {
            code: code(signature),
            kind: if kind == Kind::Cluster && nodes.len() <= 2 { Kind::Ambiguous } else { kind },
            nodes,
            device: (kind != Kind::Node).then_some(devices),
            summary: format!("{}, in {case}{extent}", self.words(typical)),
            evidence: trials.iter().take(MOST_EVIDENCE).map(line).collect(),
            advice: signature.advice.into(),
            checks: vec![format!("{SUITE}/{}", case.test)],
        };
        Blame { finding, nics, breaks: typical.fault.is_some() }
    }

    /// A failure between rails says nothing of either NIC, unless some run between rails has passed.
    fn telling_meetings(&self) -> Vec<&'a Meeting<'a>> {
        let evidence = self.evidence;
        let crosses_rails = |meeting: &Meeting| {
            self.heat.nics[meeting.latest.client].rail != self.heat.nics[meeting.latest.server].rail
        };
        let is_routed = self.heat.case.pairing == Some(Pairing::Loopback)
            || evidence.meetings.values().any(|meeting| meeting.is_good && crosses_rails(meeting));
        let is_telling = |meeting: &&Meeting| {
            (is_routed || !meeting.runs[0].is_retest || !crosses_rails(meeting))
                && (meeting.is_good
                    || !meeting.latest.ends().iter().any(|end| evidence.own_faults.contains_key(end)))
        };
        evidence.meetings.values().filter(is_telling).collect()
    }

    fn diagnose(&mut self) {
        let (meetings, good) = (self.telling_meetings(), &self.evidence.good);
        let both_ways = |meeting: &&Meeting| {
            let ([a, b], bad) = (meeting.latest.ends(), !meeting.is_good);
            [Observation { from: a, to: b, bad }, Observation { from: b, to: a, bad }]
        };
        let observations = Vec::from_iter(meetings.iter().flat_map(both_ways));
        let switches = Vec::from_iter(self.heat.nics.iter().map(|nic| &nic.switches[..]));
        let (mut doubtful, mut paths, mut taken) = (Vec::new(), Vec::new(), BTreeSet::new());
        for diagnosis in diagnosis::diagnose(&switches, &observations) {
            let bad = Vec::from_iter(
                diagnosis
                    .explains
                    .iter()
                    .filter(|&index| taken.insert(index / 2))
                    .map(|index| meetings[index / 2]),
            );
            let trials = Vec::from_iter(bad.iter().map(|meeting| meeting.latest));
            let Some(last) = trials.last() else { continue };
            let ends = Vec::from_iter(BTreeSet::from_iter(trials.iter().flat_map(|trial| trial.ends())));
            let is_repeated = bad.iter().any(|meeting| meeting.runs.len() > 1 || meeting.latest.is_retest);
            if trials.iter().all(|trial| trial.fault.as_ref().is_some_and(|fault| *fault.signature == CLOCK))
            {
                self.causes.unsettled.extend(
                    ends.iter()
                        .filter(|end| !good.contains(end) || ends.len() == 2)
                        .map(|&end| (end, CLOCK.cause)),
                );
                continue;
            }
            let blame = match diagnosis.cause {
                Cause::Cluster => self.blame(Kind::Cluster, ends, &trials, ", on nearly all pairs"),
                Cause::Node { node, bad_peers, peers, .. }
                    if trials.iter().any(|trial| good.contains(&trial.partner_of(node))) =>
                {
                    let part = last.fault.as_ref().map_or(Kind::Nic, |fault| fault.signature.part);
                    let extent = format!(", with {bad_peers} of {}", counted(peers, "partner"));
                    self.blame(
                        if part == Kind::Cluster { Kind::Ambiguous } else { part },
                        vec![node],
                        &trials,
                        &extent,
                    )
                }
                Cause::Switch { names, nodes } if is_repeated => {
                    let below =
                        Vec::from_iter(ends.into_iter().filter(|end| nodes.binary_search(end).is_ok()));
                    let mut blame =
                        self.blame(Kind::Switch, below, &trials, ", on the pairs that cross its uplink");
                    (blame.finding.device, blame.finding.advice) =
                        (Some(names.join(" or ")), "Check the switch's uplinks.".into());
                    blame
                }
                _ if ends.iter().all(|end| good.contains(end)) => {
                    paths.extend(bad);
                    continue;
                }
                _ => {
                    doubtful.extend(trials);
                    continue;
                }
            };
            self.causes.blames.push(blame);
        }
        self.blame_paths(&paths);
        self.blame_either_end(doubtful);
    }

    /// Both ends of each are good with others.
    fn blame_paths(&mut self, paths: &[&Meeting]) {
        let swept = self.heat.trials.iter().filter(|trial| !trial.is_retest).count();
        let is_confirmed = |meeting: &&&Meeting| meeting.runs.len() > 1;
        if paths.len() > 2
            && paths.len() as f64 >= NEARLY_ALL * swept as f64
            && paths.iter().any(|path| is_confirmed(&path))
        {
            let trials = Vec::from_iter(paths.iter().map(|meeting| meeting.latest));
            let ends = BTreeSet::from_iter(trials.iter().flat_map(|trial| trial.ends()));
            let mut blame = self.blame(
                Kind::Cluster,
                ends.into_iter().collect(),
                &trials,
                ", on nearly all pairs of this pairing, though the NICs pass with others",
            );
            blame.finding.advice = if self.heat.case.pairing == Some(Pairing::Rails) {
                RAIL_ONLY
            } else {
                "Check the switches between them."
            }
            .into();
            return self.causes.blames.push(blame);
        }
        let (confirmed, once): (Vec<&&Meeting>, Vec<_>) = paths.iter().partition(is_confirmed);
        for meeting in confirmed {
            let mut blame = self.blame(
                Kind::Path,
                meeting.latest.ends().into(),
                &meeting.runs,
                ", though both NICs pass with others",
            );
            blame.finding.advice = "Check the route between the two, and the switch ports on it.".into();
            self.causes.blames.push(blame);
        }
        let ends = once.iter().flat_map(|meeting| meeting.latest.ends());
        self.causes.unsettled.extend(ends.map(|end| (end, "a bad run of it was not repeated")));
    }

    /// One finding for each rail, of the NICs that have had no good run.
    fn blame_either_end(&mut self, trials: Vec<&Trial>) {
        let mut by_rail: BTreeMap<usize, Vec<&Trial>> = BTreeMap::new();
        trials
            .into_iter()
            .for_each(|trial| by_rail.entry(self.heat.nics[trial.server].rail).or_default().push(trial));
        for trials in by_rail.into_values() {
            let ends = BTreeSet::from_iter(trials.iter().flat_map(|trial| trial.ends()));
            let mut blame = self.blame(
                Kind::Ambiguous,
                ends.difference(&self.evidence.good).copied().collect(),
                &trials,
                "",
            );
            blame.finding.advice +=
                " Too few good partners were at hand to tell which end, or which switch, is at fault.";
            self.causes.blames.push(blame);
        }
    }

    /// Where every NIC that a rail has under one leaf is bad, the switch is the one part that explains it.
    fn blame_dead_leaves(&mut self) {
        let (all, evidence) = (self.heat.nics, self.evidence);
        let is_by_retest = |blame: &Blame| {
            blame.finding.kind == Kind::Nic && !evidence.own_faults.contains_key(&blame.nics[0])
        };
        let blamed = BTreeSet::from_iter(
            self.causes.blames.iter().filter(|blame| is_by_retest(blame)).map(|blame| blame.nics[0]),
        );
        let mut leaves: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for &nic in evidence.partners.keys() {
            leaves.entry((all[nic].switches.last(), all[nic].rail)).or_default().push(nic);
        }
        for ((leaf, _), nics) in leaves {
            let has_nodes = nics.iter().any(|&nic| all[nic].node != all[nics[0]].node);
            let Some(leaf) = leaf.filter(|_| has_nodes && nics.iter().all(|nic| blamed.contains(nic))) else {
                continue;
            };
            self.causes.blames.retain(|blame| !is_by_retest(blame) || !nics.contains(&blame.nics[0]));
            let trials = Vec::from_iter(self.heat.trials.iter().filter(|trial| {
                trial.ends().iter().any(|end| nics.contains(end)) && !self.heat.is_good(trial)
            }));
            let extent = format!(", on every {} under it", all[nics[0]].name());
            let mut blame = self.blame(Kind::Switch, nics, &trials, &extent);
            (blame.finding.device, blame.finding.advice) =
                (Some(leaf.clone()), "Check the switch, and then its NICs.".into());
            self.causes.blames.push(blame);
        }
    }

    fn note_the_rest(&mut self) {
        let evidence = self.evidence;
        let unproven = evidence.partners.keys().filter(|nic| !evidence.good.contains(nic));
        unproven.for_each(|&nic| _ = self.causes.unsettled.entry(nic).or_insert("it met no good partner"));
        for meeting in evidence.meetings.values().filter(|meeting| meeting.is_good) {
            let broken = Vec::from_iter(
                meeting
                    .runs
                    .iter()
                    .copied()
                    .filter(|trial| trial.fault.is_some() && trial.own_faults.is_empty()),
            );
            if broken.is_empty() {
                self.causes.cleared += usize::from(meeting.runs.len() > 1);
                continue;
            }
            let fluke = self.blame(
                Kind::Ambiguous,
                meeting.latest.ends().into(),
                &broken,
                ", and the same pair then passed",
            );
            self.causes.flukes.push(fluke);
        }
    }
}

impl Blame {
    pub fn status(&self) -> Status {
        self.finding.kind.status_of_nodes()
    }
}

impl Heat<'_> {
    /// The NICs that break their runs. Each further run of one would cost a deadline.
    pub fn broken_nics(&self) -> Vec<usize> {
        let causes = of(&Evidence::of(self));
        causes
            .blames
            .into_iter()
            .filter(|blame| blame.breaks && blame.finding.kind.excludes_nodes())
            .flat_map(|blame| blame.nics)
            .collect()
    }
}
