//! The firewall's state, as far as an ordinary user may see it. It is never changed.

use std::time::Duration;

use crate::child::{self, CommandLine};
use crate::tree::{Tree, field};

const SERVICES: [&str; 3] = ["firewalld", "nftables", "iptables"];

pub(crate) fn ufw(tree: &Tree) -> String {
    // Its systemd unit is active even while it is turned off.
    match tree.text("/etc/ufw/ufw.conf") {
        Ok(text) if field(&text, "ENABLED").is_some_and(|value| value.contains("yes")) => "ufw is on".into(),
        Ok(_) => "ufw is off".into(),
        Err(gap) if gap.is_absent() => "ufw is not installed".into(),
        Err(gap) => format!("ufw is not known ({gap})"),
    }
}

pub(crate) fn services(deadline: Duration) -> String {
    let answer = child::output(&CommandLine::new(["systemctl", "is-active"]).with(SERVICES), deadline);
    let states = answer.map(|output| output.stdout).unwrap_or_default();
    let states =
        Vec::from_iter(SERVICES.iter().zip(states.lines()).map(|(name, state)| format!("{name} is {state}")));
    match states.len() == SERVICES.len() {
        true => states.join(", "),
        false => format!("systemd does not tell of {}", SERVICES.join(", ")),
    }
}
