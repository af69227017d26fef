//! The rules over time, on visits that are written out by hand.

use std::collections::BTreeSet;

use cvs_model::hostlist;
use cvs_model::ledger::{
    Counters, DAY, Errand, Fault, HOUR, Ledger, Limits, Measure, NodeVisit, PartVisit, Pass, Source, Time,
    Visit,
};
use cvs_model::part::{Cure, Kind};
use itertools::Itertools;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::plan::{self, Policy};
use super::service::{self, Cap, Member, Refusal};
use super::{parts, record, view};

const START: Time = 1000 * DAY;
const CHECK: &str = "fabric/bw";

fn names(list: &str) -> Vec<String> {
    hostlist::expand(list).unwrap()
}

fn set(words: &str) -> BTreeSet<String> {
    words.split_whitespace().map_into().collect()
}

fn slow(nodes: &str) -> Fault {
    let (checks, requests) = (vec![CHECK.to_owned()], [vec!["fabric".into()]].into());
    Fault {
        code: "fabric.slow".into(),
        nodes: names(nodes),
        to_pass: checks.clone(),
        checks,
        requests,
        ..Fault::default()
    }
}

fn visit(source: Source, time: Time, nodes: &str, faults: &[Fault]) -> Visit {
    let own = |node: &String| {
        let is_named = faults.iter().any(|fault| fault.nodes.contains(node));
        let passed =
            (!is_named).then(|| (CHECK.into(), Pass { time, ..Pass::default() })).into_iter().collect();
        let met = names(nodes).into_iter().filter(|other| other != node).collect();
        (node.clone(), NodeVisit { passed, met, done: set("fabric health"), ..NodeVisit::default() })
    };
    let faults = faults.iter().map(|fault| Fault { time, ..fault.clone() }).collect();
    Visit {
        id: time.to_string(),
        source,
        time,
        is_of_a_part: source == Source::Retest,
        nodes: names(nodes).iter().map(own).collect(),
        faults,
        ..Visit::default()
    }
}

struct Fleet {
    ledger: Ledger,
    members: Vec<Member>,
    now: Time,
}

impl Fleet {
    fn of(nodes: &str) -> Fleet {
        let members =
            Vec::from_iter(names(nodes).into_iter().map(|name| Member { name, ..Member::default() }));
        let mut ledger = Ledger::default();
        service::list(&mut ledger, &members, START);
        Fleet { ledger, members, now: START }
    }

    /// Two hours later.
    fn has_so(
        &mut self,
        source: Source,
        nodes: &str,
        faults: &[Fault],
        change: impl Fn(&mut Visit),
    ) -> &mut Fleet {
        self.now += 2 * HOUR;
        let mut visit = visit(source, self.now, nodes, faults);
        change(&mut visit);
        record::visit(&mut self.ledger, &visit);
        self
    }

    fn has(&mut self, source: Source, nodes: &str, faults: &[Fault]) -> &mut Fleet {
        self.has_so(source, nodes, faults, |_| ())
    }

    fn patrol(&mut self, faults: &[Fault]) -> &mut Fleet {
        self.has(Source::Patrol, "n[1-4]", faults)
    }

    fn repairs(&mut self, nodes: &str) -> &mut Fleet {
        self.now += HOUR;
        record::visit(&mut self.ledger, &Visit::of_repair(&names(nodes), "new cable", self.now));
        self
    }

    fn drains(&self, cap: Cap) -> [String; 2] {
        let drains = service::drains(&self.ledger, &self.members, cap);
        [hostlist::fold(drains.due.iter().map(|own| &own.0)), hostlist::fold(drains.spared)]
    }

    fn due(&self) -> String {
        self.drains(Cap::Nodes(9))[0].clone()
    }

    fn exclude(&self) -> String {
        view::assess(&self.ledger, self.now).exclude()
    }

    fn refusal(&self, node: &str) -> &'static str {
        match service::refusal(&self.ledger, &node.into(), self.now) {
            None => "none",
            Some(Refusal::Fails(_)) => "fails",
            Some(Refusal::NeedsARepair(_)) => "needs a repair",
            Some(Refusal::Unproven(_)) => "unproven",
        }
    }

    fn errands(&self, idle: &str, most_nodes: usize, rest: Time) -> Vec<Errand> {
        let policy = Policy { most_nodes, rest, rungs: set("fabric health"), rungs_alone: set("health") };
        plan::round(&self.ledger, &names(idle), &policy, self.now + 1)
    }

    fn round(&self, idle: &str, most_nodes: usize, rest: Time) -> String {
        let words = |own: &Errand| format!("{} {}", own.source.name(), hostlist::fold(&own.nodes));
        self.errands(idle, most_nodes, rest).iter().map(words).join(", ")
    }

    fn notices(&self) -> String {
        let sign = |is_new| if is_new { '+' } else { '-' };
        self.ledger
            .notices
            .iter()
            .map(|own| format!("{}{}", sign(own.is_new), hostlist::fold(&own.fault.nodes)))
            .join(" ")
    }
}

#[test]
fn a_failure_is_retested_with_good_partners_and_drained_only_if_it_repeats() {
    let mut fleet = Fleet::of("n[1-4]");
    fleet.patrol(&[slow("n2")]);
    assert_eq!([fleet.exclude(), fleet.due(), fleet.round("n[1-4]", 9, DAY)], ["n2", "", "retest n[1-3]"]);
    assert_eq!(fleet.round("n[1-2]", 9, DAY), "");
    fleet.has(Source::Retest, "n[1-3]", &[slow("n2")]);
    assert_eq!([fleet.due(), fleet.round("n[1-4]", 9, DAY), fleet.notices()], ["n2", "", "+n2"]);
    assert_eq!(fleet.has(Source::Proof, "n[1-3]", &[slow("n2")]).refusal("n2"), "fails");
    assert_eq!(fleet.has(Source::Proof, "n[1-3]", &[]).refusal("n2"), "none");
    assert_eq!([fleet.exclude(), fleet.notices()], ["", "+n2 -n2"]);
    assert_eq!(view::assess(&fleet.ledger, fleet.now).good_nodes(), "n[1,3-4]");
}

#[test]
fn a_node_that_fails_passes_and_fails_again_stays_out_until_a_repair() {
    let mut fleet = Fleet::of("n[1-4]");
    fleet.patrol(&[slow("n2")]).patrol(&[slow("n2")]).patrol(&[]);
    assert_eq!(fleet.patrol(&[Fault { code: "health.slow".into(), ..slow("n2") }]).due(), "n2");
    assert_eq!(fleet.has(Source::Proof, "n[1-3]", &[]).refusal("n2"), "needs a repair");
    fleet.now += 90 * DAY;
    record::forget(&mut fleet.ledger, fleet.now);
    assert_eq!([fleet.repairs("n3").exclude(), fleet.due()], ["n2", "n2"]);
    assert_eq!(fleet.repairs("n2").refusal("n2"), "unproven");
    assert_eq!(fleet.has(Source::Proof, "n[1-3]", &[]).refusal("n2"), "none");
    assert_eq!(fleet.patrol(&[slow("n2")]).patrol(&[]).exclude(), "");
}

#[test]
fn stray_failures_drain_a_node_only_the_third_time_and_a_lone_one_is_forgotten() {
    let mut fleet = Fleet::of("n[1-4]");
    fleet.patrol(&[slow("n2")]).patrol(&[]).now += 31 * DAY;
    record::forget(&mut fleet.ledger, fleet.now);
    let again = |_| [fleet.patrol(&[slow("n2")]).patrol(&[]).exclude(), fleet.due()];
    assert_eq!([1, 2, 3].map(again), [["", ""], ["n2", ""], ["n2", "n2"]]);
}

#[test]
fn a_wrong_setting_counts_against_nobody_and_wrong_data_needs_a_repair() {
    let of = |cure| [Fault { cure, is_certain: true, ..slow("n2") }];
    let mut fleet = Fleet::of("n[1-4]");
    assert_eq!(
        fleet.patrol(&of(Cure::Setting)).patrol(&[]).patrol(&of(Cure::Setting)).patrol(&[]).refusal("n2"),
        "none"
    );
    assert_eq!(fleet.patrol(&of(Cure::Repair)).patrol(&[]).refusal("n2"), "needs a repair");
}

#[test]
fn only_the_same_check_of_the_same_nic_under_limits_as_strict_clears_a_fault() {
    let fault =
        [Fault { kind: Kind::Nic, device: Some("nic1".into()), limits: Limits::Config, ..slow("n2") }];
    let after = |check: &str, limits, nics: &str, age: Time| {
        let mut fleet = Fleet::of("n[1-4]");
        fleet.patrol(&fault).has_so(Source::Run, "n2", &[], |visit| {
            let pass = Pass { time: visit.time - age, limits, nics: set(nics) };
            visit.nodes.get_mut("n2").unwrap().passed = [(check.into(), pass)].into();
        });
        fleet.exclude()
    };
    assert_eq!(after(CHECK, Limits::Config, "nic0 nic1", 0), "");
    assert_eq!(
        [after("fabric/lat", Limits::Config, "", 0), after(CHECK, Limits::BuiltIn, "", 0)],
        ["n2", "n2"]
    );
    assert_eq!(
        [after(CHECK, Limits::Config, "nic0", 0), after(CHECK, Limits::Config, "", DAY)],
        ["n2", "n2"]
    );
}

#[test]
fn a_proof_that_is_cut_short_unsure_or_good_only_at_its_second_try_returns_nobody() {
    let after = |faults: &[Fault], change: fn(&mut NodeVisit)| {
        let mut fleet = Fleet::of("n[1-4]");
        fleet
            .patrol(&[])
            .has_so(Source::Proof, "n[1-3]", faults, |visit| visit.nodes.values_mut().for_each(change));
        fleet.refusal("n2")
    };
    assert_eq!(after(&[], |_| ()), "none");
    assert_eq!(after(&[], |own| own.left = set("train")), "unproven");
    assert_eq!(after(&[], |own| own.unknown = Some("no limit".into())), "unproven");
    assert_eq!(after(&[Fault { has_passed_since: true, ..slow("n2") }], |_| ()), "unproven");
    assert_eq!(after(&[Fault { kind: Kind::Cluster, ..slow("n[1-3]") }], |_| ()), "unproven");
}

#[test]
fn the_cap_counts_our_own_drains_and_a_fault_of_the_cluster_stops_all() {
    let usual: Cap = Cap::USUAL.parse().unwrap();
    assert_eq!([1, 39, 40, 1024].map(|nodes| usual.of(nodes)), [1, 1, 2, 51]);
    assert!(["-1", "0%", "101%", "NaN%", "few", ""].iter().all(|text| text.parse::<Cap>().is_err()));
    let mut fleet = Fleet::of("n[1-40]");
    fleet.patrol(&[Fault { is_certain: true, ..slow("n[1-3]") }]);
    fleet.members[8].reason = Some("bad fan".into());
    assert_eq!(fleet.drains(usual), ["n[1-2]", "n3"]);
    fleet.members[9].reason = Some("cvs: FAIL".into());
    assert_eq!(fleet.drains(usual), ["n1", "n[2-3]"]);
    fleet.has(Source::Patrol, "n[11-14]", &[Fault { kind: Kind::Cluster, ..slow("n[11-14]") }]);
    assert_eq!(fleet.drains(usual), ["", "n[1-3]"]);
    assert_eq!(fleet.has(Source::Retest, "n[11,21-22]", &[]).drains(usual), ["n1", "n[2-3]"]);
}

#[test]
fn a_retest_of_a_vague_finding_confirms_the_node_that_it_names_and_clears_the_other() {
    let mut fleet = Fleet::of("n[1-4]");
    fleet.patrol(&[]).has(Source::Patrol, "n[1-2]", &[Fault { kind: Kind::Ambiguous, ..slow("n[1-2]") }]);
    assert_eq!([fleet.exclude(), fleet.round("n[1-4]", 9, DAY)], ["", "retest n[1-4]"]);
    fleet.has(Source::Retest, "n[1-4]", &[slow("n2")]);
    assert_eq!([fleet.due(), fleet.notices()], ["n2", "+n[1-2] -n[1-2] +n2"]);
}

#[test]
fn a_path_is_cleared_only_by_its_two_ends_together() {
    let mut fleet = Fleet::of("n[1-4]");
    fleet.patrol(&[Fault { kind: Kind::Path, ..slow("n[1-2]") }]);
    assert_eq!(
        fleet.has(Source::Patrol, "n[1,3-4]", &[]).has(Source::Patrol, "n[2-4]", &[]).notices(),
        "+n[1-2]"
    );
    assert_eq!(fleet.patrol(&[]).notices(), "+n[1-2] -n[1-2]");
}

#[test]
fn a_node_that_someone_has_returned_is_tested_before_it_is_drained_again() {
    let mut fleet = Fleet::of("n[1-4]");
    fleet.patrol(&[slow("n2")]).patrol(&[slow("n2")]);
    service::set_reason(
        &mut fleet.ledger,
        &"n2".into(),
        Some("cvs: fabric.slow".into()),
        Source::Patrol,
        fleet.now,
    );
    service::list(&mut fleet.ledger, &fleet.members, fleet.now + 1);
    assert_eq!([fleet.due(), fleet.round("n[1-4]", 9, DAY)], ["", "retest n[1-3]"]);
}

#[test]
fn jobs_that_died_make_a_suspect_and_drain_nobody() {
    let died = [Fault { code: "why.xid".into(), nodes: names("n4"), ..Fault::default() }];
    let mut fleet = Fleet::of("n[1-4]");
    fleet.patrol(&[]).has(Source::Why, "n4", &died).has(Source::Why, "n4", &died);
    assert_eq!([fleet.exclude(), fleet.due(), fleet.round("n[3-4]", 9, DAY)], ["n4", "", "patrol n[3-4]"]);
    assert_eq!(fleet.has(Source::Retest, "n[2-4]", &[]).exclude(), "n4");
    assert_eq!(fleet.patrol(&[]).exclude(), "");
    assert_eq!(fleet.has(Source::Why, "n4", &died).patrol(&[]).exclude(), "n4");
}

#[test]
fn a_round_takes_the_oldest_first_leaves_the_rested_and_finds_partners_for_a_lone_node() {
    let mut fleet = Fleet::of("n[1-9]");
    assert_eq!(fleet.round("n[1-9]", 32, 0), "patrol n[1-5], patrol n[6-9]");
    fleet.has(Source::Patrol, "n[1-3]", &[]);
    assert_eq!(fleet.round("n[1-6]", 3, 0), "patrol n[4-6]");
    assert_eq!([fleet.round("n[1-3]", 9, DAY), fleet.round("n[1-3,9]", 9, DAY)], ["", "patrol n[1-2,9]"]);
    fleet
        .ledger
        .nodes
        .iter_mut()
        .for_each(|(name, node)| node.model = Some((name.as_str() < "n5").to_string()));
    assert_eq!(fleet.round("n[1-8]", 9, 0), "patrol n[1-4], patrol n[5-8]");
}

fn ends_with(done: &str, left: &str, is_of_a_part: bool) -> impl Fn(&mut Visit) {
    move |visit| {
        visit.is_of_a_part = is_of_a_part;
        visit.nodes.values_mut().for_each(|own| (own.done, own.left) = (set(done), set(left)));
    }
}

#[test]
fn what_a_job_had_no_time_for_comes_next_and_completes_the_test_of_no_partner() {
    let mut fleet = Fleet::of("n[1-6]");
    fleet.has_so(Source::Patrol, "n[1-3]", &[], ends_with("health", "fabric", false));
    let rungs = fleet.errands("n[1-6]", 9, DAY).into_iter().map(|own| (hostlist::fold(own.nodes), own.rungs));
    assert_eq!(
        rungs.collect_vec(),
        [("n[1-3]".into(), set("fabric")), ("n[4-6]".into(), set("fabric health"))]
    );
    assert_eq!(fleet.round("n1", 9, DAY), "");
    fleet.has_so(Source::Patrol, "n[2-4]", &[], ends_with("fabric", "", true));
    assert_eq!(view::assess(&fleet.ledger, fleet.now).good_nodes(), "n[2-3]");
}

#[test]
fn a_rung_that_fits_in_no_job_is_given_up_and_shown() {
    let mut fleet = Fleet::of("n[1-4]");
    fleet.has_so(Source::Patrol, "n[1-4]", &[], ends_with("health", "fabric", false));
    fleet.has_so(Source::Patrol, "n[1-4]", &[], ends_with("hostcheck", "fabric", true));
    assert_eq!(fleet.round("n[1-4]", 9, DAY), "");
    let unknowns = view::assess(&fleet.ledger, fleet.now).unknowns();
    assert_eq!(unknowns[0].summary, "its patrols had no time or no partner for fabric");
}

#[test]
fn over_the_rounds_every_node_meets_every_leaf() {
    let mut fleet = Fleet::of("n[1-64]");
    fleet
        .ledger
        .nodes
        .iter_mut()
        .for_each(|(name, node)| node.leaf = Some((name[1..].parse::<u32>().unwrap() % 16).to_string()));
    for _ in 0..8 * 16 {
        for errand in fleet.errands("n[1-64]", 8, 0) {
            fleet.has(Source::Patrol, &errand.nodes.join(","), &[]);
        }
    }
    assert_eq!(fleet.ledger.nodes.values().map(|node| node.met.len()).min(), Some(16));
}

/// Gives nodes a GPU each, by its serial number.
fn with_gpus<'a>(gpus: &'a [(&str, &str)]) -> impl Fn(&mut Visit) + 'a {
    move |visit| {
        for (node, number) in gpus {
            let gpu = PartVisit {
                kind: Kind::Gpu,
                serial_number: Some(number.to_string()),
                ..PartVisit::default()
            };
            visit.nodes.get_mut(*node).unwrap().parts.insert("gpu0".into(), gpu);
        }
    }
}

fn bad_gpu() -> [Fault; 1] {
    [Fault {
        kind: Kind::Gpu,
        device: Some("gpu0".into()),
        cure: Cure::Repair,
        is_certain: true,
        ..slow("n1")
    }]
}

#[test]
fn a_gpus_history_follows_its_serial_number_to_another_node() {
    let mut fleet = Fleet::of("n[1-4]");
    assert_eq!(
        fleet.has_so(Source::Patrol, "n[1-2]", &bad_gpu(), with_gpus(&[("n1", "A71"), ("n2", "B72")])).due(),
        "n1"
    );
    assert_eq!(fleet.has_so(Source::Proof, "n1", &[], with_gpus(&[("n1", "C73")])).refusal("n1"), "none");
    fleet.has_so(Source::Patrol, "n2", &[], with_gpus(&[("n2", "A71")]));
    assert_eq!([fleet.exclude(), fleet.due(), fleet.notices()], ["n2", "n2", "+n1 -n1 +n2"]);
}

#[test]
fn a_serial_number_that_is_a_filler_or_that_two_parts_have_moves_no_fault() {
    for (number, first) in [("Default string", "n1"), ("0000", "n1"), ("0123456789", "n1"), ("A71", "n3")] {
        let mut fleet = Fleet::of("n[1-4]");
        fleet.has_so(Source::Patrol, "n[1,3]", &bad_gpu(), with_gpus(&[("n1", number), (first, number)]));
        assert_eq!(
            fleet.has_so(Source::Patrol, "n2", &[], with_gpus(&[("n2", number)])).exclude(),
            "n1",
            "{number}"
        );
    }
}

fn with_speeds(speed: impl Fn(&str) -> f32) -> impl Fn(&mut Visit) {
    move |visit| {
        visit.measures = vec![Measure {
            suite: "fabric".into(),
            test: "bw".into(),
            unit: "MB/s".into(),
            ..Measure::default()
        }];
        for (node, own) in &mut visit.nodes {
            own.parts.entry(String::new()).or_default().figures.insert(0, speed(node));
        }
    }
}

#[test]
fn a_part_is_held_to_its_own_past_and_a_lone_node_to_the_sound_ones() {
    let mut fleet = Fleet::of("n[1-4]");
    for visit in 0..100_u8 {
        let speed = |node: &str| match node {
            "n1" => 100.0 - 0.1 * f32::from(visit),
            "n2" if visit == 99 => 50.0,
            _ => 100.0,
        };
        fleet.has_so(Source::Patrol, "n[1-4]", &[], with_speeds(speed));
    }
    let worse = view::worsening(&fleet.ledger)
        .into_iter()
        .map(|own| format!("{}: {}", own.finding.place(), own.finding.summary));
    assert_eq!(worse.collect_vec(), ["n1: fabric/bw  went from 99.9 to 90.2 MB/s (-10%) in 9 days"]);
    assert_eq!(fleet.ledger.parts.values().map(|part| part.figures[&0].len()).max(), Some(12));
    assert_eq!(parts::limits(&fleet.ledger, None).into_values().collect_vec(), [80.0]);
    (0..50).for_each(|_| _ = fleet.has_so(Source::Patrol, "n[1-4]", &[], with_speeds(|_| 50.0)));
    assert_eq!(parts::limits(&fleet.ledger, None).into_values().collect_vec(), [80.0]);
    assert!(parts::limits(&fleet.ledger, Some(&"another model".into())).is_empty());
}

#[test]
fn counters_are_judged_by_their_rate_between_two_visits_of_one_boot() {
    let codes = |name: &str, rise: u64, boot_id: &str| {
        let mut fleet = Fleet::of("n1");
        for (value, boot_id) in [(1 << 20, "a"), ((1 << 20) + rise, boot_id)] {
            fleet.has_so(Source::Patrol, "n1", &[], |visit| {
                let mut counters =
                    Counters { time: visit.time, boot_id: boot_id.into(), ..Counters::default() };
                (counters.values, counters.line.gbit_per_s) = ([(name.into(), value)].into(), Some(400.0));
                let nic = PartVisit { kind: Kind::Nic, counters: Some(counters), ..PartVisit::default() };
                visit.nodes.get_mut("n1").unwrap().parts.insert("nic0".into(), nic);
            });
        }
        let all = view::assess(&fleet.ledger, fleet.now);
        all.findings.iter().chain(&all.warnings).map(|own| &own.code).join(" ")
    };
    // Two hours at 400 Gb/s are 2.88e15 bits.
    let of_errors = [2, 2800, 2900].map(|rise| codes("rx_crc_errors_phy", rise, "a"));
    assert_eq!(of_errors, ["", "ledger.rising_errors", "ledger.link_errors"]);
    assert_eq!(codes("rx_crc_errors_phy", 2900, "b"), "");
    assert_eq!([2, 30].map(|rise| codes("carrier_down_count", rise, "a")), ["", "ledger.link_errors"]);
    assert_eq!(
        [100, 101].map(|rise| codes(parts::CORRECTED_ERRORS, rise, "a")),
        ["", "ledger.rising_errors"]
    );
}

/// A source, a first node, and perhaps a fault's kind, node and cure.
fn histories() -> impl Strategy<Value = Vec<Visit>> {
    let sources =
        prop::sample::select(vec![Source::Patrol, Source::Retest, Source::Proof, Source::Run, Source::Note]);
    let kinds =
        prop::sample::select(vec![Kind::Node, Kind::Node, Kind::Cluster, Kind::Ambiguous, Kind::Link]);
    let cures = prop::sample::select(vec![Cure::Setting, Cure::Pass, Cure::Pass, Cure::Repair]);
    let steps = prop::collection::vec((sources, 1..7_u32, prop::option::of((kinds, cures))), 1..12);
    steps.prop_map(|steps| {
        let of = |(hour, (source, first, fault)): (Time, (_, u32, Option<_>))| {
            let (time, nodes) = (START + hour * HOUR, format!("n[{first}-{}]", first + 2));
            let named = |kind| if kind == Kind::Node { format!("n{first}") } else { nodes.clone() };
            let faults = Vec::from_iter(fault.map(|(kind, cure)| Fault { kind, cure, ..slow(&named(kind)) }));
            let mut own = visit(source, time, &nodes, &faults);
            with_speeds(|_| hour as f32)(&mut own);
            if source == Source::Note { Visit::of_repair(&names(&nodes), "mended", time) } else { own }
        };
        (1..).zip(steps).map(of).collect()
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn visits_that_a_killed_round_had_already_saved_change_nothing(visits in histories(), from in 0..12_usize) {
        let mut fleet = Fleet::of("n[1-8]");
        visits.iter().for_each(|visit| record::visit(&mut fleet.ledger, visit));
        let once = fleet.ledger.clone();
        visits.iter().skip(from).for_each(|visit| record::visit(&mut fleet.ledger, visit));
        prop_assert_eq!(fleet.ledger, once);
    }

    #[test]
    fn a_round_keeps_to_idle_nodes_and_its_bound_and_uses_none_twice(visits in histories(), idle in 1..9_u32, most in 0..10_usize) {
        let mut fleet = Fleet::of("n[1-8]");
        visits.iter().for_each(|visit| record::visit(&mut fleet.ledger, visit));
        fleet.now += DAY;
        let idle = format!("n[1-{idle}]");
        let used = fleet.errands(&idle, most, 0).into_iter().flat_map(|errand| errand.nodes).collect_vec();
        prop_assert!(used.iter().all_unique() && used.iter().all(|node| names(&idle).contains(node)));
        prop_assert_eq!(used.len(), most.min(names(&idle).len()));
    }
}
