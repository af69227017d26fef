//! Which part an event is of, where its own line names another or none.

use std::collections::{BTreeMap, BTreeSet};

use cvs_model::host::KernelEvent;

use super::line;
use crate::catalogue::kernel::BOND_LINK_DOWN;

/// NVIDIA's driver breaks a message over up to this many lines.
const MOST_LINES_OF_A_MESSAGE: usize = 4;

#[derive(Default)]
pub struct Parts {
    /// The latest that NVIDIA's driver named, and how many lines ago.
    gpu: Option<(String, usize)>,
    /// The cards that could not recover since a port last ended a recovery, by their first function.
    stuck: BTreeSet<String>,
    /// By port, the one card below it.
    below: BTreeMap<String, String>,
}

impl Parts {
    /// Takes every line, in order. `lower` is its message in lower case.
    pub fn read(&mut self, lower: &str) {
        let address = || line::addresses(lower).next();
        let earlier = self.gpu.take().filter(|(_, age)| *age < MOST_LINES_OF_A_MESSAGE);
        if lower.starts_with("nvrm:") {
            self.gpu = address().map(|own| (own, 1)).or(earlier.map(|(own, age)| (own, age + 1)));
        } else if lower.contains("aer: can't recover") {
            self.stuck.extend(address().and_then(|own| Some(format!("{}.0", own.rsplit_once('.')?.0))));
        } else if lower.starts_with("pcieport") && lower.contains("aer: device recovery") {
            let mut stuck = std::mem::take(&mut self.stuck);
            self.below.extend(address().zip(stuck.pop_first().filter(|_| stuck.is_empty())));
        }
    }

    /// For an event of the latest line, which has no address.
    pub fn of_line(&self, kind: &str, message: &str) -> Option<String> {
        match kind {
            "gpu-lost" => self.gpu.clone().map(|(address, _)| address),
            "mce-corrected" | "mce-uncorrected" if message.contains("EDAC") => {
                let label = message.split_once(" on ")?.1.split(" (").next()?;
                (!label.ends_with(" memory")).then(|| label.replace(',', " "))
            }
            BOND_LINK_DOWN => {
                let (_, rest) = message.split_once("(slave ").or(message.split_once("for interface "))?;
                Some(rest.split([')', ',', ' ']).next()?.into())
            }
            _ if message.starts_with("nvme nvme") => Some(message["nvme ".len()..].split(':').next()?.into()),
            _ => None,
        }
    }

    /// Once the whole log is read.
    pub fn settle(&self, events: &mut Vec<KernelEvent>) {
        for event in events.iter_mut().filter(|event| event.kind.starts_with("pcie-aer")) {
            event.device = event.device.take().map(|port| self.below.get(&port).cloned().unwrap_or(port));
        }
        // The machine check's own lines are of the error that EDAC puts down to a DIMM.
        let with_a_dimm =
            events.iter().filter(|event| event.kind.starts_with("mce-") && event.device.is_some());
        let with_a_dimm = BTreeSet::from_iter(with_a_dimm.map(|event| event.kind.clone()));
        events.retain(|event| event.device.is_some() || !with_a_dimm.contains(&event.kind));
    }
}
