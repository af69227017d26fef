//! Each suite's real schedule, retests and rules, on an invented cluster.

use std::collections::BTreeMap;

use cvs_judge::Assessment;
use cvs_model::plan::Endpoint;
use cvs_model::record::{Pairs, Record};
use cvs_model::rundir::Step;
use itertools::Itertools;

use super::cluster::{Cluster, Flow};
use crate::fabric::tests::{launched, only, pairs_of, step};
use crate::fabric::{Pairing, Settings, Test};
use crate::ibperf::plan::Pairing::Leaves;
use crate::{ibperf, rccl};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Suite {
    Fabric,
    QuickFabric,
    /// On one rail, whose flows collide.
    RoutedFabric,
    Perftest,
    RcclPairwise,
}

impl Suite {
    pub fn run(self, cluster: &mut Cluster) -> Assessment {
        let steps: Vec<Step> = match self {
            Suite::Fabric | Suite::RoutedFabric => {
                (0..cluster.rails).map(|rail| fabric(cluster, rail, Pairing::Full)).collect()
            }
            Suite::QuickFabric => {
                (0..cluster.rails).map(|rail| fabric(cluster, rail, Pairing::Sparse)).collect()
            }
            Suite::Perftest => {
                ["ib_write_bw", "ib_read_bw", "ib_send_bw"].map(|program| perftest(cluster, program)).into()
            }
            Suite::RcclPairwise => return rccl_pairwise(cluster),
        };
        crate::assess_steps(&Vec::from_iter(&steps))
    }
}

fn fabric(cluster: &mut Cluster, rail: usize, pairing: Pairing) -> Step {
    let settings = Settings { unidirectional: true, pairing, ..only(Test::Bandwidth) };
    let endpoint =
        |node| Endpoint { switches: cluster.switches(node, rail), ..Endpoint::of_node(&format!("n{node}")) };
    let mut results = launched(settings.clone(), &Vec::from_iter((0..cluster.nodes).map(endpoint)));
    for pass in settings.passes(Test::Bandwidth) {
        let mut by_rank = BTreeMap::<_, Vec<_>>::new();
        // Each meeting of a round has its first direction, and then its second.
        for (round, turn) in results.rounds(Test::Bandwidth, pass).iter().cartesian_product(0..2) {
            let directions = round.iter().filter_map(|assignment| assignment.meeting.directions().nth(turn));
            let flows = directions
                .map(|(from, to)| Flow { rail, from: from as usize, to: to as usize })
                .collect_vec();
            for (flow, share) in flows.iter().zip(cluster.measure(&flows)) {
                let seen = by_rank.entry((flow.to as u32, round[0].fill, round[0].is_crowded)).or_default();
                seen.push((flow.from as u32, cluster.with_noise(48_000.0 * share)));
            }
        }
        for ((rank, fill, crowded), seen) in by_rank {
            results.add(
                rank,
                &[Record::Pairs(Pairs { fill, crowded, ..pairs_of(Test::Bandwidth, pass, seen) })],
            );
        }
    }
    let mut step = step(results, "s");
    step.launch.rail = Some(format!("r{rail}"));
    step
}

/// Both directions run at once, and the slower counts.
fn perftest(cluster: &mut Cluster, program: &str) -> Step {
    let mut settings = ibperf::tests::cluster(cluster.nodes, cluster.rails, cluster.leaf, Leaves);
    (settings.rail_only, settings.cases[0].test) = (true, program.into());
    settings.nics.iter_mut().for_each(|nic| nic.switches = cluster.switches(nic.rank as usize, nic.rail));
    ibperf::tests::step_of_rounds(&settings, |pairs| {
        let flow = |(from, to): (usize, usize)| {
            let [from, to] = [from, to].map(|nic| &settings.nics[nic]);
            Flow { rail: from.rail, from: from.rank as usize, to: to.rank as usize }
        };
        // Each pair loads an uplink both ways, and is one transfer for a part that is slow at times.
        let flows = pairs.iter().flat_map(|&(a, b)| [flow((a, b)), flow((b, a))]).collect_vec();
        let shares = cluster.measure(&flows);
        shares.into_iter().step_by(2).map(|share| Some(cluster.with_noise(760.0 * share))).collect()
    })
}

/// A group is a ring on the first rail, and as slow as its slowest link.
fn rccl_pairwise(cluster: &mut Cluster) -> Assessment {
    let switches = Vec::from_iter((0..cluster.nodes).map(|node| cluster.switches(node, 0)));
    let speeds = |groups: &[Vec<usize>]| {
        let ring = |group: &Vec<usize>| {
            let links = group.iter().copied().sorted().collect_vec().into_iter().circular_tuple_windows();
            links.filter(|(from, to)| from != to).map(|(from, to)| Flow { rail: 0, from, to }).collect_vec()
        };
        let rings = groups.iter().map(ring).collect_vec();
        let mut shares = cluster.measure(&rings.concat()).into_iter();
        let slowest = |ring: &Vec<Flow>| {
            let own = shares.by_ref().take(ring.len()).collect_vec();
            // A pair is one transfer for a part that is slow at times.
            let own = if own.len() == 2 { &own[..1] } else { &own };
            Some(cluster.with_noise(350.0 * own.iter().copied().fold(1.0, f64::min)))
        };
        rings.iter().map(slowest).collect()
    };
    rccl::groups::tests::search_in_rounds(rccl::groups::tests::HANG, true, &switches, 0.0, speeds).0
}
