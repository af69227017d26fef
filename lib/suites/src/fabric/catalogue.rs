//! The tests, under ClusterKit's names, and what kind each is.

use cvs_judge::Better;
use cvs_model::text::suggestion;
use serde::{Deserialize, Serialize};

pub const SUITE: &str = "fabric";
/// The test of a trouble that concerns all the tests on a rail.
pub const WHOLE_RAIL: &str = "rail";
/// What the launches of `Test::AllRails` have for their rail.
pub const ALL_RAILS: &str = "all rails";

macro_rules! tests {
    ($($test:ident $name:literal $shape:ident $carrier:ident $better:ident $about:literal)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum Test {
            $(#[serde(rename = $name)] $test),*
        }

        impl Test {
            /// In the order in which they run: those that may hang in a vendor's library come last.
            pub const ALL: [Test; [$($name),*].len()] = [$(Test::$test),*];

            fn facts(self) -> (&'static str, Shape, Carrier, Better, &'static str) {
                match self {
                    $(Test::$test => ($name, Shape::$shape, Carrier::$carrier, Better::$better, $about)),*
                }
            }
        }
    };
}

tests! {
    Bandwidth "bw" Pairs Host Higher "Bandwidth between every pair of ranks"
    Latency "lat" Pairs Host Lower "Latency between every pair of ranks"
    Barrier "barrier" Scopes Host Lower "Time of a barrier within each scope"
    AllReduce "allreduce" Scopes Host Lower "Time of an all-reduce within each scope"
    Broadcast "bcast" Scopes Host Lower "Time of a broadcast within each scope"
    AllToAll "alltoall" Scopes Host Lower "Time of an all-to-all within each scope"
    Bisection "bisect_bw" ScopePairs Host Higher "Bandwidth between two scopes, with all their nodes at work"
    RingsInOrder "beff_o" Rings Host Higher "Bandwidth around rings of doubling size, in rank order"
    RingsAtRandom "beff_or" Rings Host Higher "The same in random order"
    AllRails "rails_bw" Rings Host Higher "Bandwidth of each rail while all the others work too"
    Soak "soak" Laps Host Higher "Traffic for a set time: drift, and the growth of error counters"
    Memory "mb" Nodes Host Higher "Memory bandwidth of each node, and of each of its NUMA nodes"
    GpuMemory "gpumb" Nodes Gpu Higher "Bandwidth of copies to and from each GPU"
    GpuLatency "gpu_gpu_lat" Pairs Gpu Lower "Latency between the GPUs of every pair of ranks, over MPI"
    GpuBandwidth "gpu_gpu_bw" Pairs Gpu Higher "Bandwidth between the GPUs of every pair of ranks, over MPI"
    NeighborLatency "gpu_neighbor_lat" Neighbors Gpu Lower "gpu_gpu_lat between neighbouring nodes only"
    NeighborBandwidth "gpu_neighbor_bw" Neighbors Gpu Higher "gpu_gpu_bw between neighbouring nodes only"
    NcclLatency "nccl_lat" Pairs Nccl Lower "Latency between corresponding GPUs, over RCCL or NCCL"
    NcclBandwidth "nccl_bw" Pairs Nccl Higher "Bandwidth between corresponding GPUs, over RCCL or NCCL"
    NcclBroadcast "nccl_bcast" Scopes Nccl Higher "Bus bandwidth of a broadcast among the GPUs of each scope"
    NcclAllReduce "nccl_allreduce" Scopes Nccl Higher "The same of an all-reduce"
    NcclReduce "nccl_reduce" Scopes Nccl Higher "The same of a reduce"
    NcclAllGather "nccl_allgather" Scopes Nccl Higher "The same of an all-gather"
    NcclReduceScatter "nccl_reducescatter" Scopes Nccl Higher "The same of a reduce-scatter"
}

/// Who takes part in one measurement.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Pairs,
    Neighbors,
    Rings,
    Scopes,
    ScopePairs,
    Nodes,
    Laps,
}

/// Where the data is, and what moves it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Carrier {
    Host,
    Gpu,
    Nccl,
}

impl Test {
    pub fn named(name: &str) -> Result<Test, String> {
        let name = name.trim().to_lowercase().replace('-', "_").replace("rccl_", "nccl_");
        let name = match name.as_str() {
            "bandwidth" => "bw",
            "latency" => "lat",
            name => name,
        };
        let names = Test::ALL.map(Test::name);
        let test = Test::ALL.into_iter().find(|test| test.name() == name);
        test.ok_or_else(|| format!("write one of {}{}", names.join(", "), suggestion(name, names)))
    }

    pub fn name(self) -> &'static str {
        self.facts().0
    }

    pub fn shape(self) -> Shape {
        self.facts().1
    }

    pub fn carrier(self) -> Carrier {
        self.facts().2
    }

    pub fn better(self) -> Better {
        self.facts().3
    }

    pub fn about(self) -> &'static str {
        self.facts().4
    }

    pub fn is_latency(self) -> bool {
        self.better() == Better::Lower
    }

    pub fn uses_gpus(self) -> bool {
        self.carrier() != Carrier::Host
    }

    /// Whether it gives a value for each direction between two endpoints.
    pub fn is_pairwise(self) -> bool {
        matches!(self.shape(), Shape::Pairs | Shape::Neighbors | Shape::Rings)
    }

    /// Whether it is run on each rail in turn. A GPU belongs with the NIC beside it, not with each NIC.
    pub fn runs_on_a_rail(self) -> bool {
        !self.uses_gpus() && self.shape() != Shape::Nodes
    }

    /// How many more chances a slow value gets. Latency is noisier, and cheaper to measure again.
    pub fn retests(self) -> u8 {
        if self.is_latency() { 4 } else { 2 }
    }

    pub(super) fn metric(self) -> &'static str {
        if self.is_latency() { "latency" } else { "bandwidth" }
    }

    pub(super) fn unit(self) -> &'static str {
        if self.is_latency() { "us" } else { "MB/s" }
    }
}
