//! Draining one node under the cap. `cvs drain` does it for `share/node-check.sh`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use cvs_judge::fleet::record;
use cvs_judge::fleet::service::{self, Cap, OUR_MARK};
use cvs_launch::partition::{self, Partitions};
use cvs_launch::slurm::QUERY_DEADLINE;
use cvs_model::ledger::Store;
use cvs_model::terminal::{INCOMPLETE, remark};
use cvs_node::child;

#[derive(clap::Args)]
pub struct CapFlag {
    /// The most nodes that may be drained for a reason of ours: a number, or a share of the partition
    #[arg(long, value_name = "N|PERCENT%", default_value = Cap::USUAL)]
    pub max_drained: Cap,
}

#[derive(clap::Args)]
pub struct Flags {
    /// Its name in Slurm
    node: String,

    /// What follows "cvs:" in its reason
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    reason: String,

    #[command(flatten)]
    cap: CapFlag,

    /// A fault of the whole cluster in this ledger spares the node too
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
}

/// Whether the node is now out of service. One that has a reason keeps it.
pub fn within(cap: Cap, node: &String, reason: &str, partition: Option<&String>) -> Result<bool> {
    let look = || {
        let all = Partitions::ask()?;
        let of_node = || all.having(std::slice::from_ref(node));
        let members = partition.map_or_else(of_node, |name| all.by_name.get_key_value(name));
        let (members, own) =
            members.zip(all.member(node)).with_context(|| format!("Slurm has no node {node}"))?;
        anyhow::Ok((cap.room(members.1), own.reason.clone()))
    };
    match look()? {
        (_, Some(_)) => return Ok(true),
        (..=0, _) => return Ok(false),
        _ => child::answer(&partition::drain(node, reason), QUERY_DEADLINE)
            .with_context(|| format!("cannot drain {node}"))?,
    };
    // All nodes may run their checks in the same second. Each counts again, and steps back if it is one too many.
    match look()? {
        (..0, Some(now)) if now.starts_with(OUR_MARK) => {
            child::answer(&partition::undrain(node, false), QUERY_DEADLINE).map(|_| false)
        }
        _ => Ok(true),
    }
}

/// Exits 0 only if the node is out of service.
pub fn run(flags: &Flags) -> Result<u8> {
    let Flags { node, reason, cap, state } = flags;
    // A ledger that cannot be read must not keep a faulty node in service.
    let ledger = state.as_ref().and_then(|state| Store::open(state).ok()?.read().ok()).map(record::all);
    let refusal = match ledger.as_ref().and_then(service::of_the_cluster) {
        Some(trouble) => format!("the whole cluster has a fault ({})", trouble.fault.code),
        None if within(cap.max_drained, node, &format!("{OUR_MARK} {reason}"), None)? => return Ok(0),
        None => "the cap on drained nodes is reached".into(),
    };
    remark(&format!("NOT DRAINED: {node} stays in service, since {refusal}. It has: {reason}"));
    Ok(INCOMPLETE)
}
