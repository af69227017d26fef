//! A seeded cluster that is patrolled for months, by the product's own rules. Only the nodes and their users are made up.

mod cluster;
mod visit;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Parser;
use cvs_judge::fleet::plan::{self, Policy};
use cvs_judge::fleet::service::{self, Cap, Member, OUR_MARK};
use cvs_judge::fleet::{record, troubles, view};
use cvs_model::ledger::{self, DAY, Errand, HOUR, Ledger, Source, Store, Time, Visit};
use cvs_suites::registry::Level;
use rand::RngExt;

use cluster::{Cluster, TICK};

/// From a drain to the technician's proof, and from a proof that failed to the next.
const TIME_TO_REPAIR: Time = DAY;
/// The others are given a proof with no repair.
const SHARE_REPAIRED_AT_ONCE: f64 = 0.8;

/// Prints how soon faults were found, what that cost, and how many healthy nodes were drained.
#[derive(Parser)]
struct Flags {
    #[arg(value_parser = clap::value_parser!(u32).range(4..))]
    nodes: u32,
    /// Where to save the ledger, whose last day is today
    directory: Option<PathBuf>,
    #[arg(long, default_value = "90")]
    days: Time,
    /// In 1,000 days of one node
    #[arg(long, default_value = "3")]
    faults: f64,
    /// Users' jobs take the first free nodes, and not any
    #[arg(long)]
    packed: bool,
    /// End with a broken node and a GPU that has been slowing down, for a page to show
    #[arg(long)]
    troubled: bool,
    #[arg(long, default_value = "1")]
    seed: u64,
}

#[derive(Default)]
struct Tally {
    hours_to_find: Vec<f64>,
    hours_to_drain: Vec<f64>,
    seconds_of_nodes: Time,
    healthy_drained: usize,
    returned_faulty: usize,
}

struct Simulation {
    cluster: Cluster,
    ledger: Ledger,
    members: Vec<Member>,
    policy: Policy,
    under_way: Vec<Visit>,
    /// By node, when its technician comes, and whether a proof has already failed.
    calls: Vec<Option<(Time, bool)>>,
    tally: Tally,
}

impl Simulation {
    fn send(&mut self, errand: &Errand, now: Time) -> Visit {
        let (visit, seconds) = visit::of(&mut self.cluster, errand, now);
        for name in &errand.nodes {
            let node = self.cluster.node(name);
            node.busy_until = now + seconds;
            // A drained node is of no use to anyone else.
            self.tally.seconds_of_nodes += if node.is_drained { 0 } else { seconds };
        }
        visit
    }

    fn collect(&mut self, now: Time) {
        for visit in std::mem::take(&mut self.under_way) {
            record::visit(&mut self.ledger, &visit);
            for name in visit.faults.iter().filter(|own| own.kind.excludes_nodes()).flat_map(|own| &own.nodes)
            {
                if let Some(defect) = self.cluster.node(name).defect.as_mut().filter(|own| !own.is_found) {
                    defect.is_found = true;
                    self.tally.hours_to_find.push((now - defect.since) as f64 / HOUR as f64);
                }
            }
        }
    }

    fn set_reason(&mut self, name: &String, reason: Option<String>, source: Source, now: Time) {
        let place = Cluster::place(name);
        self.cluster.nodes[place].is_drained = reason.is_some();
        self.calls[place] = reason.is_some().then_some((now + TIME_TO_REPAIR, false));
        self.members[place].reason = reason.clone();
        service::set_reason(&mut self.ledger, name, reason, source, now);
    }

    fn drain(&mut self, cap: Cap, now: Time) {
        for (name, code) in service::drains(&self.ledger, &self.members, cap).due {
            match self.cluster.node(&name).defect.as_mut() {
                Some(defect) if !defect.was_drained => {
                    defect.was_drained = true;
                    self.tally.hours_to_drain.push((now - defect.since) as f64 / HOUR as f64);
                }
                Some(_) => {}
                None => self.tally.healthy_drained += 1,
            }
            self.set_reason(&name, Some(format!("{OUR_MARK} {code}")), Source::Patrol, now);
        }
    }

    fn idle(&self, now: Time) -> Vec<String> {
        self.cluster.nodes.iter().filter(|node| node.is_idle(now)).map(|node| node.name.clone()).collect()
    }

    fn prove(&mut self, now: Time) {
        for place in 0..self.calls.len() {
            let is_free = self.cluster.nodes[place].busy_until <= now;
            let Some((_, has_failed)) = self.calls[place].filter(|call| call.0 <= now && is_free) else {
                continue;
            };
            let name = self.members[place].name.clone();
            let errand = plan::proof(
                &self.ledger,
                std::slice::from_ref(&name),
                &self.idle(now),
                cvs_suites::visit::rungs(Level::Standard),
            );
            if errand.nodes.len() == 1 {
                continue;
            }
            let is_repaired = has_failed || self.cluster.random.random_bool(SHARE_REPAIRED_AT_ONCE);
            if is_repaired {
                self.cluster.nodes[place].defect = None;
                record::visit(
                    &mut self.ledger,
                    &Visit::of_repair(std::slice::from_ref(&name), "reseated", now),
                );
            }
            let visit = self.send(&errand, now);
            record::visit(&mut self.ledger, &visit);
            self.calls[place] = Some((now + TIME_TO_REPAIR, true));
            if service::refusal(&self.ledger, &name, now).is_none() {
                self.tally.returned_faulty += usize::from(self.cluster.nodes[place].defect.is_some());
                self.set_reason(&name, None, Source::Proof, visit.time);
            }
        }
    }

    /// What `cvs patrol --drain` does, as scrontab's entry has it.
    fn round(&mut self, cap: Cap, now: Time) {
        self.collect(now);
        self.drain(cap, now);
        self.prove(now);
        for errand in plan::round(&self.ledger, &self.idle(now), &self.policy, now) {
            let visit = self.send(&errand, now);
            self.under_way.push(visit);
        }
    }
}

fn spread(hours: &mut [f64]) -> String {
    hours.sort_by(f64::total_cmp);
    let at = |share: f64| {
        hours.get((hours.len() as f64 * share) as usize).map_or("none".into(), |own| format!("{own:.0} h"))
    };
    format!("{}, half within {} and nine in ten within {}", hours.len(), at(0.5), at(0.9))
}

fn main() -> Result<()> {
    let flags = Flags::parse();
    let (count, end) = (flags.nodes as usize, ledger::now());
    let start = end - flags.days * DAY;
    let cluster = Cluster::new(count, flags.seed, flags.faults / 1000.0, flags.packed);
    let members =
        cluster.nodes.iter().map(|node| Member { name: node.name.clone(), ..Member::default() }).collect();
    let (rungs, rungs_alone) = (cvs_suites::visit::rungs(Level::Quick), cvs_suites::visit::rungs_alone());
    let policy =
        Policy { most_nodes: plan::USUAL_NODES as usize, rest: plan::USUAL_REST, rungs, rungs_alone };
    let (ledger, under_way, tally) = Default::default();
    let mut all = Simulation { cluster, members, policy, calls: vec![None; count], ledger, under_way, tally };
    let (cap, mut busy) = (Cap::USUAL.parse().map_err(anyhow::Error::msg)?, 0);
    for now in (start..end).step_by(TICK as usize) {
        if (now - start).is_multiple_of(DAY) {
            service::list(&mut all.ledger, &all.members, now);
            record::forget(&mut all.ledger, now);
        }
        busy += all.cluster.go_on(now);
        all.round(cap, now);
    }
    if flags.troubled {
        let names = Vec::from_iter(all.members.iter().take(4).map(|member| member.name.clone()));
        for hour in (1..=12).rev() {
            all.cluster.nodes[0].fading *= 0.98;
            all.cluster.nodes[2].defect =
                (hour <= 2).then(|| cluster::Defect::lasting("health", end - 2 * HOUR));
            let errand = Errand {
                source: Source::Proof,
                nodes: names.clone(),
                rungs: all.policy.rungs.clone(),
                ..Errand::default()
            };
            let visit = visit::of(&mut all.cluster, &errand, end - hour * HOUR).0;
            record::visit(&mut all.ledger, &Visit { source: Source::Run, ..visit });
        }
    }
    all.collect(end);

    let Simulation { cluster, mut ledger, mut tally, .. } = all;
    let all_time = (count as Time * flags.days * DAY) as f64;
    let unfound = cluster.nodes.iter().flat_map(|node| &node.defect).filter(|defect| !defect.is_found);
    let named = ledger
        .troubles
        .iter()
        .filter(|own| troubles::is_of_an_offender(own))
        .flat_map(|own| &own.fault.nodes);
    let named =
        BTreeSet::from_iter(named.filter(|name| cluster.nodes[Cluster::place(name)].defect.is_none()));
    let leaves = cluster.nodes.iter().map(|node| &node.leaf).collect::<BTreeSet<_>>();
    let met = ledger.nodes.values().map(|node| node.met.keys().filter(|leaf| leaves.contains(leaf)).count());
    let met = Vec::from_iter(met);
    println!(
        "{count} nodes, {} days, {:.0}% busy",
        flags.days,
        100.0 * (busy as Time * TICK) as f64 / all_time
    );
    println!("faults: {}, of which not yet found: {}", cluster.defects, unfound.count());
    println!("found: {}", spread(&mut tally.hours_to_find));
    println!("drained: {}", spread(&mut tally.hours_to_drain));
    println!("node time spent: {:.2}%", 100.0 * tally.seconds_of_nodes as f64 / all_time);
    let doubted = ledger.nodes.values().filter(|node| view::doubt(node, end).is_some());
    println!("nodes with no whole test in the last week: {}", doubted.count());
    println!("healthy nodes drained: {}", tally.healthy_drained);
    println!("healthy nodes called repeat offenders: {}", named.len());
    println!("faulty nodes that passed a proof: {}", tally.returned_faulty);
    let (least, mean) = (met.iter().min().unwrap_or(&0), met.iter().sum::<usize>() as f64 / count as f64);
    println!("leaves that a node has met, of {}: {mean:.1} on average, {least} at least", leaves.len());
    if let Some(directory) = &flags.directory {
        ensure!(!Store::is_at(directory), "{} already holds a ledger", directory.display());
        let store = Store::create(directory)?;
        record::forget(&mut ledger, end);
        store.save(&ledger, &store.lock()?)?;
    }
    Ok(())
}
