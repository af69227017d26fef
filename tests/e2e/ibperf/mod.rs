//! `cvs-ibperf`: on real soft-RoCE, in the Slurm lab with a stand-in for perftest, and on saved logs.

mod faults;
pub mod import;
mod install;
mod roce;
mod slurm;
mod versions;

use crate::support::tree::Tree;
use crate::support::{Ran, Row, Scratch, lab};

/// The PCI addresses of the stand-in's GPUs.
const GPUS: [&str; 2] = ["0000:a0:00.0", "0000:a1:00.0"];

/// Nodes that each show two RDMA devices in `/sys`.
struct Cluster {
    scratch: Scratch,
    trees: Vec<Tree>,
}

fn port(nic: usize, file: &str) -> String {
    format!("sys/class/infiniband/mlx5_{nic}/ports/1/{file}")
}

/// The bridges above one NIC and its GPU.
fn switch(nic: usize) -> [String; 2] {
    [format!("0000:00:0{}.1", nic + 1), format!("0000:{}0:00.0", nic + 1)]
}

impl Cluster {
    /// With InfiniBand, and no GPU.
    fn new(nodes: usize) -> Option<Cluster> {
        let scratch = lab::scratch()?;
        let links = "mkdir -p perftest/bin; for name in ib_{write,read,send}_{bw,lat}; do ln -s $PWD/target/debug/perftest-stand-in perftest/bin/$name; done";
        scratch.sh(links).exits(0);
        let tree = |number: usize| {
            let tree = Tree::empty(&scratch, &format!("node{number:02}"));
            for nic in 0..2 {
                // By bus number, the second NIC is the nearer to both GPUs.
                let chain = [&switch(nic)[..], &[format!("0000:{}1:00.0", nic + 1)]].concat();
                tree.add_rdma_device(
                    &tree.add_function(&chain, (0x15b3, 0x1021), 0x02_0700),
                    &format!("mlx5_{nic}"),
                );
                tree.set(&port(nic, "hw_counters/np_cnp_sent"), 5);
            }
            tree
        };
        Some(Cluster { trees: (1..=nodes).map(tree).collect(), scratch })
    }

    /// The first NIC shares a switch with the second GPU, and the second with the first.
    fn with_gpus(self) -> Cluster {
        for (tree, nic) in self.trees.iter().flat_map(|tree| [(tree, 0), (tree, 1)]) {
            tree.add_function(
                &[&switch(nic)[..], &[GPUS[1 - nic].into()]].concat(),
                (0x1002, 0x74a1),
                0x12_0000,
            );
        }
        let links = "mkdir amd nvidia; for name in amd/libamdhip64.so nvidia/libcuda.so.1; do ln -s $PWD/target/debug/libgpu_stand_in.so $name; done";
        self.scratch.sh(links).exits(0);
        self
    }

    /// The routable GID is 3 on the first NIC, and 5 on the second.
    fn with_roce(self) -> Cluster {
        for (tree, nic) in self.trees.iter().flat_map(|tree| [(tree, 0), (tree, 1)]) {
            tree.set(&port(nic, "link_layer"), "Ethernet");
            for (index, gid, kind) in [
                (1, "fe80::1", "RoCE v2"),
                (2, "::ffff:192.0.2.1", "IB/RoCE v1"),
                (3 + 2 * nic, "::ffff:192.0.2.1", "RoCE v2"),
            ] {
                tree.set(&port(nic, &format!("gids/{index}")), gid);
                tree.set(&port(nic, &format!("gid_attrs/types/{index}")), kind);
            }
        }
        self
    }

    /// `run DIR ARGUMENTS` in the script is `cvs run ibperf` on all nodes, and leaves its exit code in `DIR.code`.
    fn run(&self, options: &str, script: &str) -> Ran {
        let nodes = self.trees.len();
        let prelude = format!(
            "for node in node??; do slurm-lab on $node mount --bind $PWD/$node/sys /sys; done
             run() {{ $AS_USER salloc --quiet -N{nodes} --exclusive --no-kill cvs run ibperf --launcher pmix --out \"$@\"; echo $? >$1.code; }}
             chmod -R a+rw node??"
        );
        lab::run_shared(
            &self.scratch,
            format!("--nodes {nodes} {options}").trim_end(),
            &format!("{prelude}\n{script}"),
        )
    }

    /// The commands that one node ran.
    fn commands(&self, run: &str, node: &str) -> Vec<String> {
        let log = self.scratch.sh(&format!("cat {run}/steps/*/raw/{node}.*.perftest.log")).exits(0).stdout;
        log.lines().filter_map(|line| Some(line.strip_prefix("$ ")?.rsplit_once("/bin/")?.1.into())).collect()
    }
}

#[track_caller]
fn assert_code(scratch: &Scratch, run: &str, code: &str) {
    assert_eq!(
        scratch.read(&format!("{run}.code")).trim(),
        code,
        "{run}: {}",
        scratch.sh(&format!("cvs-report {run}")).stdout
    );
}

fn of_metric(scratch: &Scratch, run: &str, metric: &str) -> Vec<Row> {
    scratch.rows(run).into_iter().filter(|row| row["metric"] == metric).collect()
}

/// Such as `node02 mlx5_0 node01 mlx5_0`: the client, then the server.
fn pairs(rows: &[Row]) -> Vec<String> {
    rows.iter()
        .map(|row| ["node", "device", "peer", "peer_device"].map(|column| row[column].as_str()).join(" "))
        .collect()
}
