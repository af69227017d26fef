//! Hardware classes. Only nodes of one class are each other's peers, so a mixed partition raises no alarm.

use std::collections::BTreeMap;

use cvs_model::host::Host;

use super::models;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Class {
    product: Option<String>,
    cpu: Option<String>,
    gpu: Option<String>,
}

impl Class {
    /// What a node is, which says nothing of how much of it is left.
    fn of(host: &Host) -> Class {
        let gpu = host.gpus.iter().flatten().next().map(models::name);
        Class { product: host.system.product_name.clone().ok(), cpu: host.system.cpu_model.clone().ok(), gpu }
    }

    fn same_server(&self, other: &Class) -> bool {
        self.product.is_some() && (&self.product, &self.cpu) == (&other.product, &other.cpu)
    }
}

/// The class of each host. One that has lost its whole GPU board still belongs with its peers: it is the
/// same server with the same NICs as a GPU class that has several times as many nodes.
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
                && peers.len() >= 3 * members[&own].len()
                && nic_count(host) > 0
                && nic_count(peers[0]) == nic_count(host)
        };
        members.iter().find(adopts).map_or(own.clone(), |(class, _)| class.clone())
    };
    hosts.iter().map(class_of).collect()
}
