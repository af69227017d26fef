//! Which rails a cluster has, from the NICs that each node offers.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use cvs_model::hostlist;
use serde::{Deserialize, Serialize};

/// Starts the line on which a task prints its offer.
pub const MARK: &str = "@cvs-nics ";

#[derive(Debug, Serialize, Deserialize)]
pub struct Offer {
    pub node: String,
    pub nics: Vec<Nic>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Nic {
    /// An RDMA device, with its port unless that is 1, or an interface.
    pub name: String,
    pub has_link: bool,
    /// An interface's address and subnet.
    pub ip: Option<(Ipv4Addr, Ipv4Addr)>,
    /// It is the node's way to the management network, or serves no GPU.
    pub is_front_end: bool,
}

/// Port 1 goes without saying.
pub fn rail_name(nic: &str) -> &str {
    nic.strip_suffix(":1").unwrap_or(nic)
}

/// The back-end RDMA ports that most nodes have up; or without any, the interfaces on which most share a subnet.
pub fn rails(offers: &[Offer]) -> Vec<String> {
    let mut candidates: BTreeMap<(&String, Option<Ipv4Addr>), BTreeSet<String>> = BTreeMap::new();
    for (node, nic) in offers.iter().flat_map(|offer| offer.nics.iter().map(move |nic| (&offer.node, nic))) {
        // A container bridge has the same address on every node, and so counts once.
        let (address, subnet) = nic.ip.unzip();
        let holder = address.map_or(node.clone(), |address| address.to_string());
        candidates
            .entry((&nic.name, subnet))
            .or_default()
            .extend((nic.has_link && !nic.is_front_end).then_some(holder));
    }
    candidates.retain(|_, holders| holders.len() > 1 && 2 * holders.len() >= offers.len());
    let has_rdma = candidates.keys().any(|(_, subnet)| subnet.is_none());
    let of_one_kind = candidates.keys().filter(|(_, subnet)| subnet.is_none() == has_rdma);
    let mut names = Vec::from_iter(of_one_kind.map(|(name, _)| (*name).clone()));
    names.sort_by(|a, b| hostlist::natural_order(a, b));
    names.dedup();
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rails_are_the_back_end_nics_that_most_nodes_share() {
        let ip = |name: &str, subnet: u8, host: u8| Nic {
            name: name.into(),
            has_link: true,
            ip: Some(([10, 0, subnet, host].into(), [10, 0, subnet, 0].into())),
            is_front_end: name == "eth0",
        };
        let offer = |node: u8| {
            let nics = vec![
                ip("eth0", 0, node),
                ip("ens10", 1, node),
                ip("ens9", 2, node),
                ip("docker0", 3, 1),
                ip("cni0", 10 + node, 1),
            ];
            Offer { node: node.to_string(), nics }
        };
        let mut offers = [1, 2, 3, 4].map(offer);
        assert_eq!(rails(&offers), ["ens9", "ens10"]);
        for (index, offer) in offers.iter_mut().enumerate() {
            let port = |(name, has_link): (&str, bool)| Nic {
                name: name.into(),
                has_link,
                ip: None,
                is_front_end: false,
            };
            offer.nics.extend([("mlx5_0", index > 0), ("mlx5_1", true), ("mlx5_2", false)].map(port));
        }
        assert_eq!(
            rails(&offers),
            ["mlx5_0", "mlx5_1"],
            "one that is down on one node counts, and one never cabled does not"
        );
    }
}
