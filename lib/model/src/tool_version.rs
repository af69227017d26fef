//! The vendors' tools: how each tells its version, and which versions we know. It is part of the run directory's format.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::text::shortened;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum VendorTool {
    TransferBench,
    Rvs,
    Agfhc,
    Perftest,
    RcclTests,
    NcclTests,
    MaxText,
    Megatron,
}

/// The major and the minor number.
pub type Release = [u32; 2];

struct Row {
    name: &'static str,
    /// With these it answers at once, and tests nothing.
    question: &'static [&'static str],
    /// What its line has before the number, in lower case.
    label: &'static str,
    /// The oldest and the newest whose source we follow.
    known: Option<[Release; 2]>,
}

impl VendorTool {
    #[rustfmt::skip]
    fn row(self) -> Row {
        let (name, question, label, known): (_, &[_], _, _) = match self {
            VendorTool::TransferBench => ("TransferBench", &[], "transferbench v", Some([[1, 52], [1, 67]])),
            VendorTool::Rvs => ("RVS", &["--version"], "", Some([[1, 1], [1, 7]])),
            // Its source is closed.
            VendorTool::Agfhc => ("AGFHC", &["-v"], "agfhc version", None),
            // Its own numbers, which are not its packages': 4.5-0.17 says 6.06, and 26.04 says 6.29.
            VendorTool::Perftest => ("perftest", &["--version"], "version:", Some([[6, 6], [6, 29]])),
            // These two tell it only at the start of a test, and before 2026 hardly at all.
            VendorTool::RcclTests => ("rccl-tests", &["--help"], "rccl-tests version", Some([[2, 13], [2, 18]])),
            VendorTool::NcclTests => ("nccl-tests", &["--help"], "nccl-tests version", Some([[2, 13], [2, 19]])),
            // Training's own script reads these from their source, and prints the line.
            VendorTool::MaxText => ("MaxText", &[], "maxtext version", Some([[0, 2], [0, 2]])),
            VendorTool::Megatron => ("Megatron", &[], "megatron version", Some([[0, 10], [0, 17]])),
        };
        Row { name, question, label, known }
    }

    pub fn question(self) -> &'static [&'static str] {
        self.row().question
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ToolVersion {
    pub tool: VendorTool,
    /// As the tool prints it.
    pub number: Option<String>,
}

fn release_of(number: &str) -> Option<Release> {
    let mut parts = number.split('.').map(|part| part.parse().ok());
    Some([parts.next()??, parts.next()??])
}

impl ToolVersion {
    /// From whatever the tool printed.
    pub fn read(tool: VendorTool, text: &str) -> ToolVersion {
        let of_line = |line: &str| {
            let rest = line.trim_start_matches(['#', ' ', '\t']).strip_prefix(tool.row().label)?;
            let mut words =
                rest.trim_start_matches([':', ' ']).split(|own: char| !own.is_ascii_digit() && own != '.');
            words.next().filter(|number| release_of(number).is_some()).map(|number| shortened(number, 40))
        };
        ToolVersion { tool, number: text.to_lowercase().lines().find_map(of_line) }
    }

    pub fn release(&self) -> Option<Release> {
        release_of(self.number.as_ref()?)
    }

    /// A word for the operator, if it is not one that we know. It is run all the same.
    pub fn doubt(&self) -> Option<String> {
        let Row { name, known, .. } = self.tool.row();
        let known @ [oldest, newest] = known?;
        let tells_it = !matches!(self.tool, VendorTool::RcclTests | VendorTool::NcclTests);
        let what = match self.release() {
            Some(release) if release < oldest => format!("{self} is older than"),
            Some(release) if release > newest => format!("{self} is newer than"),
            None if tells_it => format!("{name} does not tell its version, so it may not be among"),
            _ => return None,
        };
        let digits = if self.tool == VendorTool::Perftest { 2 } else { 1 };
        let [oldest, newest] = known.map(|[major, minor]| format!("{major}.{minor:0digits$}"));
        let range = if oldest == newest { oldest } else { format!("{oldest} to {newest}") };
        Some(format!("{what} those that we know, {range}; if its tests give no result, install one of those"))
    }
}

impl fmt::Display for ToolVersion {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} {}", self.tool.row().name, self.number.as_deref().unwrap_or("of an unknown version"))
    }
}

#[cfg(test)]
mod tests {
    use super::VendorTool::*;
    use super::*;

    #[test]
    fn each_tools_version_is_read_from_its_own_line() {
        for (tool, text, number) in [
            (TransferBench, "TransferBench v1.52\n====", Some("1.52")),
            (TransferBench, "\tESMI 4.1 is absent\nTransferBench v1.67.00 (HEAD:2bc42cd)", Some("1.67.00")),
            (TransferBench, "[ERROR] No GPU of 1.5 was found", None),
            (Rvs, "warning: libdrm 2.4\n1.7.0\r\n", Some("1.7.0")),
            (Agfhc, "agfhc version: 1.23.2", Some("1.23.2")),
            (Perftest, "Version: 6.06", Some("6.06")),
            (NcclTests, "# nccl-tests version 2.17.9 nccl-headers=22903", Some("2.17.9")),
            (RcclTests, "# rccl-tests version 2.18.3-HEAD:418cd5f", Some("2.18.3")),
            (RcclTests, "rccl-tests: Version develop:a7809b3", None),
        ] {
            assert_eq!(ToolVersion::read(tool, text).number.as_deref(), number, "{text}");
        }
    }

    #[test]
    fn only_a_version_that_we_do_not_know_gets_a_word() {
        let doubt = |tool, text| ToolVersion::read(tool, text).doubt().unwrap_or_default();
        for (tool, text) in [
            (Perftest, "Version: 6.06"),
            (Perftest, "Version: 6.29"),
            (Rvs, "1.7.93"),
            (Agfhc, ""),
            (RcclTests, ""),
        ] {
            assert_eq!(doubt(tool, text), "");
        }
        let older = doubt(Perftest, "Version: 5.96");
        assert!(
            older.starts_with("perftest 5.96 is older than those that we know, 6.06 to 6.29;"),
            "{older}"
        );
        assert!(doubt(Rvs, "1.10.0").starts_with("RVS 1.10.0 is newer than those that we know, 1.1 to 1.7;"));
        assert!(doubt(TransferBench, "").starts_with("TransferBench does not tell its version"));
    }
}
