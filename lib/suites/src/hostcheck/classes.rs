//! Hardware classes. Only nodes of one class are each other's peers, so a mixed partition raises no alarm.

use std::collections::BTreeMap;

use cvs_model::host::Host;

use super::models;

/// Just under the step from 1 TiB to 1.5 TiB.
const TIER_RATIO: f64 = 1.45;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Class {
    product: Option<String>,
    cpu: Option<String>,
    gpu: Option<String>,
    /// Counted from the smallest.
    memory_tier: usize,
}

impl Class {
    /// What a node is, which says nothing of how much of it is left.
    fn of(host: &Host) -> Class {
        let gpu = host.gpus.iter().flatten().next().map(models::name);
        Class {
            product: host.system.product_name.clone().ok(),
            cpu: host.system.cpu_model.clone().ok(),
            gpu,
            memory_tier: 0,
        }
    }

    fn same_server(&self, other: &Class) -> bool {
        self.product.is_some() && (&self.product, &self.cpu) == (&other.product, &other.cpu)
    }
}

/// The class of each host. One that has lost its whole GPU board still belongs with its peers: it is the
/// same server with the same NICs as a GPU class that has more nodes.
pub fn classify(hosts: &[&Host]) -> Vec<Class> {
    let nic_count = |host: &Host| host.nics.as_ref().map_or(0, Vec::len);
    let mut members: BTreeMap<Class, Vec<&Host>> = BTreeMap::new();
    for host in hosts {
        members.entry(Class::of(host)).or_default().push(host);
    }
    let class_of = |host: &&Host| {
        let own = Class::of(host);
        let adopts = |(class, peers): &(&Class, &Vec<&Host>)| {
            own.gpu.is_none()
                && class.same_server(&own)
                && peers.len() > members[&own].len()
                && nic_count(host) > 0
                && nic_count(peers[0]) == nic_count(host)
        };
        let (class, peers) = members.iter().find(adopts).unwrap_or((&own, &members[&own]));
        Class { memory_tier: memory_tier(host, peers), ..class.clone() }
    };
    hosts.iter().map(class_of).collect()
}

/// One server is sold with several sizes of memory. A wide gap with several nodes on each side is that,
/// and not lost DIMMs.
fn memory_tier(host: &Host, peers: &[&Host]) -> usize {
    let memory = |host: &Host| host.system.mem_total_bytes.clone().unwrap_or(0);
    let mut sizes = Vec::from_iter(peers.iter().map(|peer| memory(peer)));
    sizes.sort_unstable();
    sizes
        .windows(4)
        .filter(|four| four[2] as f64 >= TIER_RATIO * four[1] as f64 && four[2] <= memory(host))
        .count()
}
