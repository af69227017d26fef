//! What RCCL says of its network within a training's log, and what that means for the run.

use std::collections::{BTreeMap, BTreeSet};

use cvs_judge::{Blame, Event, Gravity, Subject, Symptom};
use cvs_model::ending::Ending;
use cvs_model::text::shortened;
use cvs_model::training::{Network, Part};

use crate::catalogue::nccl::{NO_RDMA, TCP_CHOSEN};
use crate::catalogue::{self, Log};
use crate::hardware::BOARD;
use crate::rccl::log::speaker;
use crate::rccl::transport::{self, Tcp};

const MOST_NETWORKS: usize = 8;
const MOST_HOSTS: usize = 20_000;
const FIX: &str = "The container needs /dev/infiniband, and a verbs provider that fits the NIC's driver: cvs run train container says which it lacks. Check NCCL_IB_HCA too.";

pub fn read(network: &mut Network, line: &str) {
    let Some((head, message)) = line.split_once(" NCCL INFO ") else { return };
    if let Some(name) = message.strip_prefix(transport::USING).filter(|_| network.used.len() < MOST_NETWORKS)
    {
        // Another rank's line may be glued on.
        let name = if name.starts_with("Socket") { "Socket".into() } else { shortened(name.trim(), 40) };
        let (hosts, (_, host)) =
            (network.used.entry(name).or_default(), speaker::of_debug_line(head, |_| false));
        hosts.extend(host.filter(|_| hosts.len() < MOST_HOSTS).map(|host| shortened(host, 255)));
    } else if let Some((_, rest)) = message.split_once(" nNodes ") {
        network.nodes = network.nodes.max(rest.split(' ').next().and_then(|count| count.parse().ok()));
    }
    match catalogue::recognise(Log::Train, message, &[]).map(|known| known.row.name) {
        Some(NO_RDMA) => _ = network.no_device.get_or_insert(shortened(message.trim(), 300)),
        Some(TCP_CHOSEN) => network.is_tcp_chosen = true,
        _ => {}
    }
}

/// A fall-back is the container's doing, and so no node's fault: the RCCL suite tests the nodes themselves.
pub fn trouble(is_distributed: bool, parts: &[&Part], devices: Option<u32>) -> Option<Event> {
    let all = || parts.iter().map(|part| &part.transcript.network);
    let mut used = BTreeMap::<String, BTreeSet<String>>::new();
    for (name, hosts) in all().flat_map(|own| own.used.clone()) {
        used.entry(name).or_default().extend(hosts);
    }
    let is_saved = parts[0].ending == Ending::Imported;
    let is_between_nodes = match all().filter_map(|own| own.nodes).max() {
        _ if !is_saved => is_distributed,
        Some(nodes) => nodes > 1,
        None => {
            BTreeSet::from_iter(used.values().flatten()).len() > 1
                || devices.is_none_or(|count| count > BOARD)
        }
    };
    let subject = Subject::group(parts.iter().map(|part| &part.node));
    let event = |words: &str, fix| Event::new(subject, Symptom::Setting, words, fix).blaming(Blame::Setup);
    if !is_between_nodes {
        return None;
    } else if used.is_empty() {
        // Runs from before the version was recorded did not ask RCCL either.
        let was_asked = parts.iter().any(|part| part.transcript.version.is_some()) && !is_saved;
        return was_asked.then(|| event(transport::UNSEEN, "").weighing(Gravity::Hint));
    }
    let no_device = all().find_map(|own| own.no_device.as_deref());
    Some(match transport::tcp(&used, all().any(|own| own.is_tcp_chosen), no_device)? {
        Tcp::Chosen => event(transport::CHOSEN, "").weighing(Gravity::Hint),
        Tcp::FallenBackTo { summary, .. } => event(&summary, FIX),
    })
}
