//! This rank's node: its NICs, their GPUs and CPUs, its perftest and its address.

use std::net::{IpAddr, Ipv4Addr, ToSocketAddrs};
use std::time::Duration;

use anyhow::{Context, Result};
use cvs_gpu::Device;
use cvs_launch::task;
use cvs_model::host::Host;
use cvs_model::perftest::Way;
use cvs_model::site_row::SiteRow;
use cvs_node::child::CommandLine;
use cvs_node::snapshot::{self, Sample};
use cvs_node::{interfaces, placement};
use cvs_suites::ibperf::Config;
use cvs_suites::ibperf::nics::{self, NodeNics};
use cvs_suites::ibperf::plan::{Case, Nic, Problem};

use crate::flags::Flags;
use crate::perftest::Perftest;

const LEAST_GRACE: Duration = Duration::from_secs(5);
const HIDDEN_GPUS: &str = "If the job hides the GPUs, add --gpus-per-node to it";

pub struct LocalNode<'a> {
    pub flags: &'a Flags,
    pub config: &'a Config,
    pub site_rows: &'a [SiteRow],
    pub node_nics: NodeNics,
    pub perftest: Result<Perftest, String>,
    pub cpus: Vec<usize>,
    gpus: Vec<Device>,
}

pub fn sample(flags: &Flags, ethtool: bool) -> Sample {
    snapshot::take_here(flags.timeout / 4, ethtool, flags.sudo)
}

impl<'a> LocalNode<'a> {
    pub fn survey(flags: &'a Flags, config: &'a Config, site_rows: &'a [SiteRow]) -> LocalNode<'a> {
        let host = sample(flags, false).host;
        let mut local = LocalNode {
            flags,
            config,
            site_rows,
            node_nics: nics::of_node(&task::node_name(), &host, config),
            perftest: Perftest::find(flags.perftest_dir.as_ref(), config, grace(flags)),
            cpus: task::cpus(),
            gpus: Vec::new(),
        };
        let gpus = local.find_gpus(&host);
        let trouble = |reason| format!("host memory was used, since {reason}. --memory host accepts that");
        local.node_nics.gpu_trouble = gpus.as_ref().err().map(trouble);
        local.gpus = gpus.unwrap_or_default();
        for nic in local.node_nics.ports.iter_mut().map(|port| &mut port.nic) {
            nic.gpu.take_if(|gpu| !local.gpus.iter().any(|device| is_at(device, gpu)));
            nic.problem =
                nic.problem.take().or(local.perftest.as_ref().err().cloned().map(Problem::Untestable));
        }
        local
    }

    fn find_gpus(&self, host: &Host) -> Result<Vec<Device>, String> {
        let (memory, ports) = (self.config.memory.as_deref(), &self.node_nics.ports);
        let perftest = match &self.perftest {
            Ok(perftest) if memory != Some("host") && !ports.is_empty() => perftest,
            _ => return Ok(Vec::new()),
        };
        let wanted = Vec::from_iter(self.node_nics.back_end().filter_map(|port| port.nic.gpu.as_ref()));
        if wanted.is_empty() {
            return match (memory, host.gpus.as_deref()) {
                (None, _) => Ok(Vec::new()),
                (_, Ok([_, ..])) => Err("no GPU is paired with a NIC; pair them in --devices".into()),
                _ => Err("the node has no GPU".into()),
            };
        }
        let devices =
            cvs_gpu::devices_within(grace(self.flags)).map_err(|error| format!("{error}. {HIDDEN_GPUS}"))?;
        perftest.gpu_flag(devices[0].vendor())?;
        match wanted.into_iter().find(|gpu| !devices.iter().any(|device| is_at(device, gpu))) {
            Some(hidden) => Err(format!("GPU {hidden} is not visible. {HIDDEN_GPUS}")),
            None => Ok(devices),
        }
    }

    /// Where other nodes reach this one.
    pub fn address(&self) -> Result<IpAddr> {
        let all = interfaces::with_addresses();
        if let Some(name) = &self.config.interface {
            let named = all.iter().find(|interface| interface.name == *name);
            let fix = || format!("there is no interface {name} with an IPv4 address; correct --interface");
            return Ok(named.with_context(fix)?.address.into());
        }
        let of_name = (task::host_name(), 0).to_socket_addrs().into_iter().flatten();
        let (of_name, gateways) = (Vec::from_iter(of_name.map(|own| own.ip())), interfaces::gateways());
        let best = all.iter().min_by_key(|own| {
            (!of_name.contains(&own.address.into()), !gateways.contains(&own.name), !own.has_link)
        });
        Ok(best.map_or(Ipv4Addr::LOCALHOST, |interface| interface.address).into())
    }

    /// The server's command, and the way in which it asks for a GPU's memory, if it does.
    pub fn command(
        &self,
        case: &Case,
        nic: &Nic,
        port: u16,
        is_software: bool,
        was_refused: bool,
    ) -> (CommandLine, Option<Way>) {
        let supposed = Perftest::default();
        let perftest = self.perftest.as_ref().unwrap_or(&supposed);
        let gpu = nic.gpu.as_ref().and_then(|gpu| self.gpus.iter().find(|device| is_at(device, gpu)));
        let mut command = perftest.command(self.config, case, nic, port, is_software);
        let way = gpu.and_then(|gpu| {
            perftest.put_on_gpu(&mut command, self.config, case, (gpu.vendor(), gpu.index()), was_refused)
        });
        (command, way)
    }

    pub fn cpus_near(&self, nic: &Nic) -> Vec<usize> {
        let near = placement::near(&format!("/sys/class/infiniband/{}/device", nic.device), &self.cpus);
        if near.is_empty() { self.cpus.clone() } else { near }
    }
}

/// A user may leave out the PCI domain.
fn is_at(device: &Device, address: &str) -> bool {
    device.address == address || device.address == format!("0000:{address}")
}

/// How long perftest may take to start, and to end.
pub fn grace(flags: &Flags) -> Duration {
    (flags.timeout / 4).max(LEAST_GRACE)
}
