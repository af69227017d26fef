//! What a run of perftest is held to: its peers, the config and the hardware.

use cvs_judge::{Better, Bound, Limit, Tolerance};
use cvs_model::host::NicLink;
use cvs_model::text::figure;
use itertools::Itertools;

use super::plan::{CONNECTIVITY, Case, Expected, Limits, Nic};
use super::trial::unit_of;
use crate::hardware;

/// From here up a NIC's speed is the link's. Below, it is the CPU's, which varies more.
const LARGE_BYTES: u64 = 64 << 10;

/// A value that missed its limit, in words.
pub fn slow(case: &Case, value: Option<f64>, Limit { bound, source, .. }: Limit) -> String {
    let [value, bound] = [value, bound].map(|value| value.map(figure).unwrap_or_default());
    format!("slow: {value} {} against a limit of {bound} ({source})", unit_of(case.metric()))
}

impl Limits {
    pub(super) fn tolerance(&self, case: &Case, is_software: bool) -> Tolerance {
        let (factor, margin, of_best) = match case.better() {
            Better::Higher if is_software => (Some(0.1), 0.0, self.btol),
            Better::Higher if case.size_bytes >= LARGE_BYTES => (Some(0.9), 0.0, self.btol),
            Better::Higher => (Some(0.7), 0.0, self.btol),
            Better::Lower => (Some(2.0).filter(|_| !is_software), 1.5, self.ltol),
        };
        let whose = "the healthy pairs'".into();
        Tolerance { factor, margin, of_best, whose, ..Tolerance::of(1.0) }
    }

    /// CVS's limits are strict, so the bound is the next number that passes.
    pub(super) fn configured(&self, case: &Case) -> Option<Bound> {
        let value = self.expected.iter().find(|expected| expected.holds_for(case))?.value;
        let bound = if case.better() == Better::Higher { value.next_up() } else { value.next_down() };
        Some((bound, "expected_results".into()))
    }

    /// A remark on the limits that none of `cases` is held to.
    pub fn unused(&self, cases: &[Case]) -> Option<String> {
        let unused = self.expected.iter().filter(|own| !cases.iter().any(|case| own.holds_for(case)));
        let case = |&Expected { ref program, size_bytes, queue_pairs, .. }| Case {
            test: program.clone(),
            size_bytes,
            queue_pairs,
            is_bidirectional: false,
            pairing: None,
        };
        let names = unused.map(case).join("; ");
        (!names.is_empty()).then(|| format!("These limits of expected_results apply to no run: {names}."))
    }

    pub(super) fn of_hardware(&self, case: &Case, ends: [&Nic; 2]) -> Option<Bound> {
        if case.test == CONNECTIVITY {
            return Some((0.0, "its few messages need only arrive".into()));
        }
        let [a, b] = ends.map(|nic| {
            let rate = hardware::nic_rate(&NicLink { gbit_per_s: nic.gbit_per_s?, pcie: nic.pcie });
            Some((hardware::rdma_share(nic.pci_id.as_ref()?, case.queue_pairs.unwrap_or(1)), rate))
        });
        let ((share_of_a, a), (share_of_b, b)) = a.zip(b).filter(|_| self.floor != Some(0.0))?;
        // A port that came up below its twin's rate must not lower its own floor.
        let are_twins = (&ends[0].pci_id, ends[0].pcie) == (&ends[1].pci_id, ends[1].pcie);
        let rate = if are_twins == (a.0 > b.0) { a } else { b };
        let (floor, sum) = match case.better() {
            Better::Lower => {
                let crossings = if case.test == "ib_read_lat" { 2 } else { 1 };
                hardware::latency_ceiling(rate, case.size_bytes, crossings)
            }
            _ if case.size_bytes < LARGE_BYTES => hardware::small_message_floor(rate, case.size_bytes),
            _ => hardware::times(self.floor.unwrap_or(share_of_a.min(share_of_b)), rate),
        };
        let (ways, words) = if case.is_bidirectional { (2.0, ", each way") } else { (1.0, "") };
        Some((ways * floor, sum + words))
    }
}
