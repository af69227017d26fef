//! The part that an observation or a finding is of.

use std::fmt;

use cvs_model::hostlist;
pub use cvs_model::part::Kind;

const MOST_NAMED_DEVICES: usize = 4;

/// A node, a device in one, several nodes, or a link.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Subject {
    /// `Ambiguous` for a group, and for a saved log that does not name its nodes.
    pub kind: Kind,
    pub nodes: Vec<String>,
    /// Several are joined by commas.
    pub device: Option<String>,
    /// Of a link: the address or port of each end that is known.
    pub ends: Vec<String>,
}

impl Subject {
    pub fn node(node: &str) -> Subject {
        Subject { nodes: vec![node.into()], ..Subject::default() }
    }

    /// The node itself where there is no device.
    pub fn device(kind: Kind, node: &str, device: Option<&str>) -> Subject {
        let device = device.filter(|name| !name.is_empty()).map(String::from);
        Subject { kind: if device.is_some() { kind } else { Kind::Node }, device, ..Subject::node(node) }
    }

    /// Those that ran together. One node is no group.
    pub fn group(nodes: impl IntoIterator<Item = impl ToString>) -> Subject {
        let mut nodes = Vec::from_iter(nodes.into_iter().map(|node| node.to_string()));
        nodes.sort_by(|a, b| hostlist::natural_order(a, b));
        nodes.dedup();
        Subject {
            kind: if nodes.len() == 1 { Kind::Node } else { Kind::Ambiguous },
            nodes,
            ..Subject::default()
        }
    }

    /// A cable. `nodes` are those whose checks it concerns, if any: the node at its end, or those of its leaf.
    pub fn link(ends: [&str; 2], nodes: &[String], device: Option<&str>) -> Subject {
        let mut ends = Vec::from_iter(ends.into_iter().filter(|end| !end.is_empty()).map(String::from));
        // It is the same cable from whichever end it was seen.
        ends.sort_by(|a, b| hostlist::natural_order(a, b));
        Subject { kind: Kind::Link, ends, device: device.map(String::from), ..Subject::group(nodes) }
    }

    /// The nodes of `parts`, with the names of their NICs.
    pub fn spanning<'a>(kind: Kind, parts: impl IntoIterator<Item = &'a Subject> + Clone) -> Subject {
        let nics = parts.clone().into_iter().filter(|part| part.kind == Kind::Nic);
        let device = devices(nics.filter_map(|part| part.device.as_deref()));
        Subject { kind, device, ..Subject::group(parts.into_iter().flat_map(|part| &part.nodes)) }
    }

    /// Each of its nodes, with its device.
    pub fn parts(&self) -> Vec<Subject> {
        let kind = if self.kind.excludes_nodes() { self.kind } else { Kind::Nic };
        self.nodes.iter().map(|node| Subject::device(kind, node, self.device.as_deref())).collect()
    }

    /// A node overlaps each of its devices.
    pub fn overlaps(&self, other: &Subject) -> bool {
        let is_shared = |(own, others): (&String, &String)| {
            own.split(',').any(|own| others.split(',').any(|other| own == other))
        };
        self.nodes.iter().any(|node| other.nodes.contains(node))
            && self.device.as_ref().zip(other.device.as_ref()).is_none_or(is_shared)
    }
}

/// Each name once, as a subject has them.
pub fn devices<'a>(names: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let names = std::collections::BTreeSet::from_iter(names);
    (!names.is_empty()).then(|| Vec::from_iter(names).join(","))
}

impl fmt::Display for Subject {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (nodes, device) = (hostlist::fold(&self.nodes), self.device.as_deref().unwrap_or_default());
        let (count, space) = (device.split(',').count(), if device.is_empty() { "" } else { " " });
        let are_many = count > MOST_NAMED_DEVICES;
        match self.kind {
            Kind::Gpu if are_many => write!(out, "{nodes}, {count} GPUs"),
            Kind::Nic if are_many => write!(out, "{nodes}, {count} NICs"),
            Kind::Cluster if are_many => write!(out, "all nodes ({nodes}), {count} devices each"),
            Kind::Path if self.nodes.len() == 1 => write!(out, "the paths of {nodes}{space}{device}"),
            Kind::Path => out.write_str(&self.nodes.join(" to ")),
            Kind::Link if self.ends.len() == 2 => write!(out, "the link between {}", self.ends.join(" and ")),
            Kind::Link => write!(out, "the link at {}", self.ends.first().unwrap_or(&nodes)),
            Kind::Switch if self.nodes.is_empty() => write!(out, "switch {device}"),
            Kind::Switch => write!(out, "switch {device} (above {nodes})"),
            Kind::Ambiguous if self.nodes.len() == 1 => write!(out, "the test on {nodes}"),
            Kind::Ambiguous => write!(out, "one or more of {nodes}"),
            Kind::Job => write!(out, "the job, as seen on {nodes}"),
            Kind::Gpu => write!(out, "{nodes} GPU {device}"),
            Kind::Nic => write!(out, "{nodes} NIC {device}"),
            Kind::Cluster => write!(out, "all nodes ({nodes}){space}{device}"),
            Kind::Node if self.nodes.is_empty() => out.write_str("the run"),
            Kind::Node => write!(out, "{nodes}{space}{device}"),
        }
    }
}
