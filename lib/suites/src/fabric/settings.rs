//! What a step's plan holds, and what that means for each test.

use std::collections::BTreeMap;

use cvs_model::round_file::Entry;
use serde::{Deserialize, Serialize};

use super::catalogue::{Carrier, Shape, Test};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// For the kernel log around a soak.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub site_rows: Vec<cvs_model::site_row::SiteRow>,
    pub tests: Vec<Test>,
    pub biters: u32,
    pub bsize: u64,
    pub unidirectional: bool,
    pub liters: u32,
    pub lsize: u64,
    pub niter: u32,
    pub csize: Option<u64>,
    pub beffi: u32,
    pub beffs: u64,
    pub mbiters: u32,
    pub mbsize: Option<u64>,
    pub memtests: Vec<Kernel>,
    pub gpulati: u32,
    pub gpulats: u64,
    pub gpubwi: u32,
    pub gpubws: u64,
    pub gpumbi: u32,
    pub gpumbs: u64,
    pub bygpu: bool,
    pub gpudirect: bool,
    pub soak_seconds: u64,
    pub retest: bool,
    pub probes: bool,
    pub traffic_class: Option<u8>,
    pub limits: Limits,
    pub pairing: Pairing,
    /// Empty for every pair of scopes.
    pub scope_order: Vec<Entry>,
    /// If there are any, only these nodes meet all others, and the rest have a few partners.
    pub focus: Vec<String>,
    pub rail: Option<String>,
    /// All that work at once, in the test of that.
    pub rails: Vec<String>,
    /// The first step of the sweep that this one goes on with.
    pub continues: Option<String>,
}

/// ClusterKit's, where it has one that can measure something.
impl Default for Settings {
    fn default() -> Settings {
        Settings {
            site_rows: Vec::new(),
            tests: vec![Test::Bandwidth, Test::Latency],
            biters: 16,
            bsize: 32 << 20,
            unidirectional: false,
            liters: 1024,
            lsize: 0,
            niter: 10_000,
            csize: None,
            beffi: 512,
            beffs: 32 << 20,
            mbiters: 16,
            mbsize: None,
            memtests: vec![Kernel::Triad],
            gpulati: 1024,
            gpulats: 8,
            gpubwi: 64,
            gpubws: 1 << 20,
            gpumbi: 16,
            gpumbs: 256 << 20,
            bygpu: false,
            gpudirect: false,
            soak_seconds: 600,
            retest: true,
            probes: true,
            traffic_class: None,
            limits: Limits::default(),
            pairing: Pairing::Full,
            scope_order: Vec::new(),
            focus: Vec::new(),
            rail: None,
            rails: Vec::new(),
            continues: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pairing {
    Full,
    /// A few partners for each endpoint, near and far.
    Sparse,
    /// The lower half of the ranks against the upper half.
    Halves,
    Listed(Vec<Entry>),
}

/// STREAM's four operations.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display, strum::EnumIter)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Kernel {
    Add,
    Copy,
    Scale,
    Triad,
}

impl Kernel {
    /// How many arrays it reads or writes.
    pub fn arrays(self) -> usize {
        if matches!(self, Kernel::Add | Kernel::Triad) { 3 } else { 2 }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Limits {
    pub btol: Option<f64>,
    pub ltol: Option<f64>,
    /// MB/s in one direction.
    pub min_bandwidth: Option<f64>,
    /// Microseconds.
    pub max_latency: Option<f64>,
    /// Beside other traffic a flow may be this many times slower, by the fabric's design.
    pub oversubscription: Option<f64>,
    /// The worst value that passes, in the test's unit.
    pub of_tests: BTreeMap<Test, f64>,
}

impl Limits {
    /// ClusterKit's share or multiple of the best value.
    pub fn tolerance(&self, test: Test) -> Option<f64> {
        if test.is_latency() { self.ltol } else { self.btol }
    }

    /// The configured bound, with its name.
    pub fn fixed(&self, test: Test) -> Option<(f64, String)> {
        let of_test = self.of_tests.get(&test).map(|&bound| (bound, format!("the limit of {}", test.name())));
        of_test.or_else(|| match test {
            Test::Bandwidth => Some((self.min_bandwidth?, "min_bandwidth".into())),
            Test::Latency => Some((self.max_latency?, "max_latency".into())),
            _ => None,
        })
    }
}

/// How much one measurement moves.
#[derive(Clone, Copy)]
pub struct Load {
    pub times: u32,
    pub bytes: u64,
}

impl Settings {
    pub fn load(&self, test: Test) -> Load {
        let (times, bytes) = match (test, test.shape(), test.carrier()) {
            (Test::Latency, ..) => (self.liters, self.lsize),
            (Test::Barrier, ..) => (self.niter, 0),
            (Test::Memory, ..) => (self.mbiters, self.mbsize.unwrap_or(0)),
            (Test::GpuMemory, ..) => (self.gpumbi, self.gpumbs),
            (Test::AllRails, ..) => (self.biters, self.bsize),
            (_, Shape::Rings, _) => (self.beffi, self.beffs),
            (_, Shape::Scopes, Carrier::Host) => (self.niter, self.csize.unwrap_or(8)),
            (_, Shape::Scopes, _) => (self.niter, self.csize.unwrap_or(1 << 20)),
            (_, _, Carrier::Host) => (self.biters, self.bsize),
            _ if test.is_latency() => (self.gpulati, self.gpulats),
            _ => (self.gpubwi, self.gpubws),
        };
        Load { times, bytes }
    }

    /// Whether the two directions between a pair carry data at the same time.
    pub fn is_simultaneous(&self, test: Test) -> bool {
        !test.is_latency() && !self.unidirectional && test.shape() != Shape::Rings
    }

    /// Whether `cvs run` probes the paths first.
    pub fn has_probes(&self) -> bool {
        self.probes && self.tests.iter().any(|test| test.runs_on_a_rail())
    }

    pub fn rail_of(&self, test: Test) -> Option<&str> {
        self.rail.as_deref().filter(|_| test.runs_on_a_rail())
    }

    /// Whether every rank meets every other.
    pub fn is_all_pairs(&self, test: Test) -> bool {
        test.shape() == Shape::Pairs && self.pairing == Pairing::Full && self.focus.is_empty()
    }

    /// Which of its GPUs a rank that has `own` sets against which of one that has `theirs`.
    pub fn gpu_pairs(&self, test: Test, own: usize, theirs: usize) -> Vec<(u32, u32)> {
        let (own, theirs) = (own as u32, theirs as u32);
        match test.carrier() {
            Carrier::Host => vec![(0, 0)],
            _ if own.min(theirs) == 0 => Vec::new(),
            Carrier::Gpu if !self.bygpu => {
                (0..own * theirs).map(|pair| (pair / theirs, pair % theirs)).collect()
            }
            // A GPU with no counterpart still gets a partner.
            _ => (0..own.max(theirs)).map(|gpu| (gpu % own, gpu % theirs)).collect(),
        }
    }
}
