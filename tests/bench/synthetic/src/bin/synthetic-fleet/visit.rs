//! What a job would find on the made-up nodes, and how long it would take.

use std::collections::{BTreeMap, BTreeSet};

use cvs_judge::fleet::plan::USUAL_MINUTES;
use cvs_judge::{Kind, schedule};
use cvs_model::ledger::{Counters, Errand, Fault, Measure, NodeVisit, PartVisit, Pass, Source, Time, Visit};
use cvs_suites::registry::Level;
use rand::RngExt;

use crate::cluster::Cluster;

/// In seconds, as `cvs run acceptance --level quick --dry-run` gives them for eight rails. The first has the job's start.
const RUNGS: [(&str, Time); 7] = [
    ("hostcheck", 45),
    ("health", 70),
    ("fabric", 90),
    ("ibperf", 40),
    ("rccl_singlenode", 130),
    ("rccl", 130),
    ("train", 490),
];
const SECONDS_TO_STOP: Time = 25;
const SECONDS_OF_A_PROOF: Time = 3600;
/// Of a healthy node's measurements in one job, the share that fail by chance, after the judge's own retests.
const STRAY_FAILURES: f64 = 0.001;
const DEVICES: usize = 8;
const MEASURES_A_DEVICE: usize = 6;

fn gpu(number: usize) -> String {
    format!("0000:{:x}5:00.0", number)
}

fn nic(number: usize) -> String {
    format!("mlx5_{number}")
}

fn measures() -> Vec<Measure> {
    let of = |suite: &str, unit: &str, number: usize| {
        let (test, metric) = (format!("case{}", number + 1), "bandwidth".into());
        Measure { suite: suite.into(), test, metric, unit: unit.into(), ..Measure::default() }
    };
    let suites = [("health", "GB/s"), ("fabric", "MB/s")];
    suites
        .into_iter()
        .flat_map(|(suite, unit)| (0..MEASURES_A_DEVICE).map(move |number| of(suite, unit, number)))
        .collect()
}

fn parts(
    cluster: &mut Cluster,
    name: &str,
    done: &BTreeSet<String>,
    time: Time,
) -> BTreeMap<String, PartVisit> {
    let (fading, mut parts) = (cluster.node(name).fading, BTreeMap::new());
    for number in 0..DEVICES {
        let kinds =
            [(Kind::Gpu, gpu(number), "health", 0), (Kind::Nic, nic(number), "fabric", MEASURES_A_DEVICE)];
        for (kind, device, rung, first) in kinds {
            let level = match kind {
                Kind::Gpu if number == 0 => 4000.0 * fading,
                Kind::Gpu => 4000.0,
                _ => 48_500.0,
            };
            let mut figure = |index| (index, (level * cluster.random.random_range(0.99..1.01)) as f32);
            let figures =
                (first..first + MEASURES_A_DEVICE).filter(|_| done.contains(rung)).map(&mut figure).collect();
            let values =
                ["link_downed", "symbol_error", "port_rcv_errors"].map(|counter| (counter.into(), 0)).into();
            let counters = (kind == Kind::Nic).then(|| Counters { time, values, ..Counters::default() });
            let serial_number = Some(format!("{kind:?}{}-{number}", Cluster::place(name)));
            parts.insert(device, PartVisit { kind, serial_number, figures, counters });
        }
    }
    parts
}

fn fault(rung: &str, node: &str, time: Time) -> Fault {
    let (kind, device, code, summary, advice) = match rung {
        "fabric" => {
            (Kind::Nic, nic(5), "fabric.slow", "slow with all its peers", "Check the NIC and its cable.")
        }
        "health" => {
            (Kind::Gpu, gpu(3), "health.slow", "its memory is slower than its peers'", "Check its cooling.")
        }
        _ => (Kind::Gpu, gpu(1), "hostcheck.gpu_pcie", "its link has 8 of 16 lanes", "Reseat the GPU."),
    };
    let (code, summary, advice, checks) =
        (code.into(), summary.into(), advice.into(), vec![format!("{rung}/all")]);
    let (nodes, requests) = (vec![node.into()], [vec![rung.into()]].into());
    let found = Fault {
        kind,
        nodes,
        device: Some(device),
        code,
        summary,
        advice,
        time,
        requests,
        ..Fault::default()
    };
    Fault { to_pass: checks.clone(), checks, is_certain: rung == "hostcheck", ..found }
}

/// With its length in seconds.
pub fn of(cluster: &mut Cluster, errand: &Errand, now: Time) -> (Visit, Time) {
    let asked =
        BTreeSet::from_iter(errand.rungs.iter().chain(errand.requests.iter().map(|own| &own[0])).cloned());
    let (alone, count) = (cvs_suites::visit::rungs_alone(), errand.nodes.len());
    let limit = Time::from(USUAL_MINUTES) * 60 - SECONDS_TO_STOP;
    let (mut done, mut seconds) = (BTreeSet::new(), 0);
    for (rung, length) in RUNGS {
        let is_due = asked.contains(rung) && (count > 1 || alone.contains(rung));
        if is_due || rung == "hostcheck" {
            seconds += length;
            done.extend((seconds <= limit).then(|| rung.to_owned()));
        }
    }
    let (done, seconds) = if errand.source == Source::Proof {
        (asked.clone(), SECONDS_OF_A_PROOF)
    } else {
        (done, seconds.min(limit))
    };
    let (time, id) = (now + seconds.min(limit), format!("{now} {}", errand.nodes[0]));
    let mut visit = Visit { id, source: errand.source, time, measures: measures(), ..Visit::default() };
    visit.is_of_a_part = !asked.is_superset(&cvs_suites::visit::rungs(Level::Quick));
    let pairs = Vec::from_iter(
        schedule::quick_pairs(&Vec::from_iter(0..count as u32)).filter(|_| done.contains("fabric")),
    );
    for (index, name) in (0..).zip(&errand.nodes) {
        let measured =
            ["health", "fabric"].into_iter().filter(|rung| done.contains(*rung)).collect::<Vec<_>>();
        let stray = measured.iter().copied().find(|_| cluster.random.random_bool(STRAY_FAILURES / 2.0));
        let shown =
            cluster.node(name).defect.as_ref().filter(|defect| defect.shows).map(|defect| defect.rung);
        let failed = shown.filter(|rung| done.contains(*rung)).or(stray);
        visit.faults.extend(failed.map(|rung| fault(rung, name, time)));
        let passed = done.iter().filter(|rung| Some(rung.as_str()) != failed);
        let peers = pairs.iter().flat_map(|&(a, b)| [(a, b), (b, a)]).filter(|pair| pair.0 == index);
        let own = NodeVisit {
            passed: passed.map(|rung| (format!("{rung}/all"), Pass { time, ..Pass::default() })).collect(),
            left: &asked - &done,
            done: done.clone(),
            model: Some("MI300X".into()),
            leaf: Some(cluster.node(name).leaf.clone()),
            met: peers.map(|pair| errand.nodes[pair.1 as usize].clone()).collect(),
            parts: parts(cluster, name, &done, time),
            ..NodeVisit::default()
        };
        visit.nodes.insert(name.clone(), own);
    }
    (visit, seconds)
}
