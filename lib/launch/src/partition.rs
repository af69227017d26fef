//! A partition's nodes as Slurm has them now, and the commands that take one out of service or put it back.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use cvs_judge::fleet::service::Member;
use cvs_model::hostlist;
use cvs_node::child::CommandLine;
use itertools::Itertools;

use crate::slurm;

#[derive(Default)]
pub struct Partitions {
    pub by_name: BTreeMap<String, Vec<Member>>,
    default: Option<String>,
    /// By node, such as `draining` or `down*`.
    pub states: BTreeMap<String, String>,
}

impl Partitions {
    pub fn ask() -> Result<Partitions> {
        let listed = slurm::ask(["sinfo", "--noheader", "--all", "--Node", "--format=%N|%P|%T|%E"]);
        Ok(Partitions::of(&listed.context("sinfo does not list the nodes")?))
    }

    fn of(listed: &str) -> Partitions {
        let mut all = Partitions::default();
        for (name, partition, state, reason) in
            listed.lines().filter_map(|line| line.splitn(4, '|').collect_tuple())
        {
            all.default = partition.strip_suffix('*').map(String::from).or(all.default);
            // A planned node is idle until a waiting job's start, and backfill lends it out until then.
            let is_idle = ["idle", "planned", "idle-"].contains(&state);
            let is_out = ["drain", "down", "fail", "inval"].iter().any(|word| state.starts_with(word));
            // In a maintenance reservation or before a reboot, the state hides the drain.
            let reason = (is_out || reason != "none").then(|| reason.trim().to_owned());
            let members = all.by_name.entry(partition.trim_end_matches('*').into()).or_default();
            members.push(Member { name: name.into(), is_idle: is_idle && reason.is_none(), reason });
            all.states.insert(name.into(), state.into());
        }
        all.by_name
            .values_mut()
            .for_each(|own| own.sort_by(|a, b| hostlist::natural_order(&a.name, &b.name)));
        all
    }

    /// With no name, Slurm's default.
    pub fn named(&self, name: Option<&String>) -> Result<(&String, &Vec<Member>)> {
        let all = || self.by_name.keys().join(", ");
        let name = name.or(self.default.as_ref());
        let name =
            name.with_context(|| format!("Slurm has no default partition; give -p one of {}", all()))?;
        self.by_name
            .get_key_value(name)
            .with_context(|| format!("there is no partition {name}; give -p one of {}", all()))
    }

    /// The largest that has all of `nodes`, and of equals the default.
    pub fn having(&self, nodes: &[String]) -> Option<(&String, &Vec<Member>)> {
        let has_all =
            |members: &[Member]| nodes.iter().all(|node| members.iter().any(|own| own.name == *node));
        let all = self.by_name.iter().filter(|(_, members)| has_all(members));
        all.max_by_key(|(name, members)| (members.len(), self.default.as_ref() == Some(name)))
    }

    pub fn member(&self, node: &str) -> Option<&Member> {
        self.by_name.values().flatten().find(|member| member.name == node)
    }
}

pub fn drain(node: &str, reason: &str) -> CommandLine {
    slurm::command(["scontrol", "update"]).with([
        format!("nodename={node}"),
        "state=drain".into(),
        format!("reason={reason}"),
    ])
}

/// `resume` would also have a node that is up register anew, and start no job meanwhile.
pub fn undrain(node: &str, is_down: bool) -> CommandLine {
    let state = if is_down { "state=resume" } else { "state=undrain" };
    slurm::command(["scontrol", "update", &format!("nodename={node}"), state])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_node_that_would_start_a_job_now_is_idle() {
        let states =
            ["idle", "planned", "idle*", "idle~", "mixed", "allocated", "reserved", "maint", "completing"];
        let lines = states.iter().enumerate().map(|(index, state)| format!("n{index}|gpu*|{state}|none\n"));
        let all =
            Partitions::of(&(lines.collect::<String>() + "n10|gpu*|drained|cvs: a|b\nn0|debug|idle|none\n"));
        let (name, members) = all.named(None).unwrap();
        let idle = members.iter().filter(|member| member.is_idle).map(|member| &member.name).join(" ");
        assert_eq!((name.as_str(), idle.as_str()), ("gpu", "n0 n1"));
        assert_eq!(members.iter().filter_map(|member| member.reason.as_ref()).join(" "), "cvs: a|b");
        assert_eq!(all.having(&["n0".into()]).unwrap().0, "gpu");
        assert!(all.named(Some(&"cpu".into())).err().unwrap().to_string().ends_with("one of debug, gpu"));
    }
}
