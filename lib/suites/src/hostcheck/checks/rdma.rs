//! RDMA devices and ports. What fails on a back-end NIC is at most a warning on one that may be a spare.

use cvs_judge::links::{self, Count, Sight};
use cvs_judge::odd_ones::Trait;
use cvs_judge::{Kind, Status, optics};
use cvs_model::host::{Gid, Nic, Port};
use cvs_model::text::counted;

use crate::hostcheck::node::{Node, Role, active_rate, ports};
use crate::hostcheck::outcome::{
    Checked, Lack, Outcome, fail, lacks, outcome, pass, required, settled, skip, unknown, version, warn,
};

/// Ethernet, IP, UDP and RDMA headers, as the kernel counts them when it derives the RDMA MTU.
const ROCE_HEADER_BYTES: u32 = 96;

fn port_name(nic: &Nic, port: &Port) -> String {
    if ports(nic).len() > 1 { format!("{}/{}", nic.name, port.number) } else { nic.name.clone() }
}

/// What fails a back-end NIC. Where we cannot tell that it is one, a node with GPUs neither fails nor passes.
fn fault(node: &Node, role: Role, detail: &str) -> Outcome {
    match role {
        Role::BackEnd => fail(detail),
        Role::Presumed if node.gpus().is_ok() => unknown(format!("{detail}, and it may serve the GPUs"))
            .advice("List the NICs that serve the GPUs in rdma_devices."),
        _ => warn(detail),
    }
}

fn each_port(node: &Node, judge: impl Fn(&Nic, &Port) -> Checked<Outcome>) -> Checked {
    let mut outcomes = Vec::new();
    for nic in node.nics()? {
        match &nic.ports {
            Err(gap) => outcomes.push(unknown(&gap.reason).on_nic(nic)),
            Ok(ports) if ports.is_empty() => outcomes.push(unknown("the device has no port").on_nic(nic)),
            Ok(ports) => outcomes.extend(
                ports.iter().map(|port| settled(judge(nic, port)).on(Kind::Nic, &port_name(nic, port))),
            ),
        }
    }
    Ok(outcomes)
}

/// A port that is down has nothing else worth judging.
fn each_active_port(node: &Node, judge: impl Fn(&Nic, &Port) -> Checked<Outcome>) -> Checked {
    each_port(node, |nic, port| {
        required(&port.state)?;
        match port.is_active() {
            true => judge(nic, port),
            false if node.role(nic) == Role::BackEnd && active_rate(nic).is_none() => {
                lacks(Lack::File, "the port is not active").stop()
            }
            false => skip("the port is not active").stop(),
        }
    })
}

pub fn port_state(node: &Node) -> Checked {
    let present = required(&node.host.nics)?;
    let mut outcomes =
        each_port(node, |nic, port| state_of(node, nic, port)).unwrap_or_else(|early| vec![*early]);
    for name in node.config.rdma_devices.iter().flatten() {
        if !present.iter().any(|nic| nic.name.eq_ignore_ascii_case(name)) {
            outcomes.push(fail("the RDMA device is missing").on(Kind::Nic, name));
        }
    }
    let back_end = present.iter().filter(|nic| node.role(nic) > Role::Other).count();
    match node.config.nic_count {
        Some(expected) if back_end < expected as usize => {
            let expected = counted(expected as usize, "back-end NIC");
            outcomes.push(fail(format!("expected {expected}, found {back_end}")));
        }
        None if node.config.rdma_devices.is_none() => {
            if !present.is_empty() {
                outcomes.push(pass(counted(present.len(), "RDMA device")).found(present.len()));
            }
            let counts = [
                Trait::at_least("back-end NIC count", back_end as f64, back_end),
                Trait::same("other RDMA device count", present.len() - back_end),
            ];
            outcomes.last_mut().into_iter().for_each(|last| last.traits.extend(counts.clone()));
        }
        _ => {}
    }
    if node.gpus().is_ok() && node.config.rdma_devices.is_none() {
        let idle = |address: &String| {
            let judged = warn("the NIC is on the bus, but no RDMA driver has it").on(Kind::Nic, address);
            judged.advice("Load its RDMA driver (mlx5_ib, bnxt_re or ionic_rdma), or list the NICs that matter in rdma_devices.")
        };
        outcomes.extend(node.host.driverless_nics.iter().map(idle));
    }
    Ok(outcomes)
}

/// What is the same port on another node. Names shift when a device is missing; addresses do not.
fn same_port(nic: &Nic, port: &Port) -> String {
    format!("{}/{}", nic.place.as_ref().map_or(&nic.name, |place| &place.address), port.number)
}

fn state_of(node: &Node, nic: &Nic, port: &Port) -> Checked<Outcome> {
    let state = required(&port.state)?;
    let physical = port.physical_state.as_deref().unwrap_or("unknown");
    let is_all_down = !ports(nic).iter().any(Port::is_active);
    let judged = match (state.as_str(), physical) {
        ("ACTIVE", "Polling" | "Disabled" | "LinkErrorRecovery") => {
            fail(format!("the port is ACTIVE, but its link is {physical}"))
        }
        ("ACTIVE", _) => pass("ACTIVE"),
        ("INIT" | "ARMED", "LinkUp") => {
            fail(format!("the port is {state}: it has a link, but no subnet manager has set it up"))
                .advice("Check that a subnet manager runs and reaches this port.")
        }
        _ if node.role(nic) == Role::BackEnd && is_all_down => {
            fail(format!("the port is {state} ({physical})"))
        }
        _ if node.named
            && node.config.nic_count.is_none()
            && node.host.nics.iter().flatten().all(|nic| active_rate(nic).is_none()) =>
        {
            fail(format!("the port is {state} ({physical}), and no other is active"))
        }
        _ => warn(format!("the port is {state} ({physical}); it may be a spare")),
    };
    let shown = if port.is_active() { "active" } else { "down" };
    let is_known_spare = node.role(nic) == Role::Other && !node.own_nic.is_empty();
    let shared = match is_known_spare {
        true => Trait::same("this spare port", shown),
        false => Trait::at_least("this port", f64::from(u8::from(port.is_active())), shown),
    };
    Ok(judged.found(state).with_trait(shared.scoped_to(&same_port(nic, port))))
}

pub fn rate(node: &Node) -> Checked {
    each_active_port(node, |nic, port| {
        let (rate, role) = (*required(&port.gbit_per_s)?, node.role(nic));
        let is_twin =
            |other: &&Nic| (role == Role::BackEnd || other.model == nic.model) && node.role(other) == role;
        let twins: Vec<f64> =
            node.host.nics.iter().flatten().filter(is_twin).filter_map(active_rate).collect();
        let faster: Vec<f64> = twins.iter().copied().filter(|&other| other > rate).collect();
        let judged = match node.config.rdma_rate.filter(|_| role > Role::Other) {
            Some(expected) if rate >= expected => pass(format!("{rate} Gb/s")),
            Some(expected) => fail(format!("expected {expected} Gb/s, found {rate}")),
            None if role > Role::Other && 2 * faster.len() > twins.len() => fault(
                node,
                role,
                &format!("{rate} Gb/s, while {} NICs of its kind have {}", faster.len(), faster[0]),
            ),
            None => pass(format!("{rate} Gb/s")),
        };
        let shared = Trait::at_least("port rate", rate, format!("{rate} Gb/s"));
        Ok(judged.found(rate).with_trait(shared.scoped_to(&same_port(nic, port))))
    })
}

pub fn mtu(node: &Node) -> Checked {
    each_active_port(node, |nic, port| {
        if node.role(nic) == Role::Other {
            return skip("this is not a back-end port").stop();
        }
        if required(&port.link_layer).map(|_| !port.is_roce())? {
            return lacks(Lack::File, "InfiniBand's MTU is not in /sys; ibv_devinfo shows it").stop();
        }
        let interface = *port.netdev_mtu.as_ref()?;
        let fits = |mtu: &u32| mtu + ROCE_HEADER_BYTES <= interface;
        let mtu = [4096, 2048, 1024, 512, 256].into_iter().find(fits).unwrap_or(0);
        let found = format!("RDMA MTU {mtu}, from an interface MTU of {interface}");
        let judged = match node.config.rdma_mtu {
            Some(expected) if mtu != expected => {
                fail(format!("expected an MTU of {expected}, found {found}"))
            }
            None if mtu < 4096 => warn(found),
            _ => pass(found),
        };
        Ok(judged.found(mtu))
    })
}

pub fn gid(node: &Node) -> Checked {
    each_active_port(node, |nic, port| {
        let role = node.role(nic);
        if role == Role::Other {
            return skip("this is not a back-end port").stop();
        }
        let gids = port.gids.as_ref()?;
        if required(&port.link_layer).map(|_| !port.is_roce())? {
            let gid = gids.first().map(|_| pass("GID 0 is set").found(0));
            return Ok(gid.unwrap_or(fail("the port has no GID")));
        }
        let routable = || gids.iter().filter(|gid| gid.is_routable());
        let best = Gid::best(gids).map(|gid| gid.index);
        Ok(match (node.config.gid_index, best) {
            (None, None) => fault(node, role, "the port has no routable RoCE v2 GID"),
            (Some(_), None) => fail("the port has no routable RoCE v2 GID"),
            (Some(index), _) if routable().any(|gid| gid.index == index) => {
                pass(format!("GID {index} is routable")).found(index)
            }
            (Some(index), Some(best)) => {
                fail(format!("GID {index} is not a routable RoCE v2 entry; GID {best} is")).found(best)
            }
            (None, Some(best)) => {
                pass(format!("GID {best} is routable")).found(best).with_trait(Trait::same("GID index", best))
            }
        })
    })
}

pub fn firmware(node: &Node) -> Checked {
    let nics = node.nics()?;
    let has_back_end = nics.iter().any(|nic| node.role(nic) > Role::Other);
    let judge = |nic: &Nic| {
        let found = match &nic.firmware {
            Err(_) if nic.place.is_none() && nic.model.is_none() => {
                lacks(Lack::File, "a software device has no firmware").stop()?
            }
            found => found.as_ref()?,
        };
        let expected =
            node.config.nic_fw_version.as_deref().filter(|_| node.role(nic) > Role::Other || !has_back_end);
        let mut judged = version("NIC firmware", found, expected);
        judged.traits.iter_mut().for_each(|shared| shared.scope = nic.model.clone().unwrap_or_default());
        Ok(judged)
    };
    Ok(nics.iter().map(|nic| settled(judge(nic)).on_nic(nic)).collect())
}

pub fn errors(node: &Node) -> Checked {
    each_active_port(node, |nic, port| {
        let values = port.error_counters.as_ref()?;
        let counts = values.iter().filter_map(|(name, &value)| Count::total(name, value)).collect();
        let (seconds, gbit_per_s) = (node.host.system.uptime_seconds, port.gbit_per_s.clone().ok());
        let link = links::Port { counts, seconds, gbit_per_s };
        let troubles = link.since_cleared().into_iter().map(|sign| (sign.gravity.status(), sign.words));
        if let Some(judged) = worst_of(troubles.collect(), node.role(nic)) {
            return Ok(judged);
        }
        let margin =
            link.fec_margin().map(|margin| format!("; FEC could correct {margin:.0} times as many bits"));
        let words = match Sight::of(values, port.is_infiniband()) {
            Sight { flaps: true, errors: true } => "its flaps and physical errors are few or none",
            Sight { flaps: true, .. } => {
                "its flaps are few or none; no counter of its physical errors could be read"
            }
            Sight { errors: true, .. } => {
                "its physical errors are few or none; no counter of its flaps could be read"
            }
            _ => lacks(Lack::File, "the port has no counter that can show a flap or a physical error")
                .stop()?,
        };
        Ok(pass(format!("{words}{}", margin.unwrap_or_default())))
    })
}

pub fn transceivers(node: &Node) -> Checked {
    each_active_port(node, |nic, port| {
        let troubles =
            optics::troubles(&port.optics).into_iter().map(|(gravity, words)| (gravity.status(), words));
        let ranges = optics::ranges(&port.optics);
        Ok(match worst_of(troubles.collect(), node.role(nic)) {
            Some(judged) => judged.found(ranges),
            None if port.optics.iter().any(optics::can_be_judged) => pass(&ranges).found(ranges),
            None => lacks(
                Lack::File,
                "it shows this user no transceiver with levels; root can save them for --evidence",
            ),
        })
    })
}

fn worst_of(troubles: Vec<(Status, String)>, role: Role) -> Option<Outcome> {
    let worst = troubles.iter().map(|trouble| trouble.0).max()?;
    let words = Vec::from_iter(troubles.into_iter().map(|trouble| trouble.1)).join("; ");
    Some(outcome(if role == Role::Other { Status::Warn } else { worst }, words))
}
