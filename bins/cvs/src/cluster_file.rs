//! CVS's cluster file. Of its keys only the nodes and the variables matter, since nothing here uses SSH.

use std::cell::LazyCell;
use std::net::{IpAddr, Ipv4Addr, ToSocketAddrs};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use cvs_launch::slurm::{self, CHOSEN_NODES, Member};
use cvs_launch::task::{self, variable};
use cvs_model::config::{ConfigFile, MAX_BYTES, Section, value};
use cvs_model::hostlist;
use cvs_model::terminal::{self, remark, say};
use cvs_model::text::{read_file, rows, suggestion};
use itertools::Itertools;
use serde_json::json;

/// Set once the file has been acted on, for the process that takes our place.
const HONOURED: &str = "CVS_CLUSTER_FILE_HONOURED";

pub struct ClusterFile {
    /// Names or addresses. None means whatever the job has.
    pub hosts: Vec<String>,
    variables: Vec<(String, String)>,
}

impl ClusterFile {
    pub fn of(file: &ConfigFile) -> Result<ClusterFile> {
        let mut top = file.top();
        let nodes = top.section("node_dict")?.with_context(|| {
            format!("{} has no node_dict; make one with cvs generate cluster_json", file.name())
        })?;
        let mut variables = Vec::new();
        for member in top.section("env_vars")?.iter().flat_map(Section::members) {
            let (name, own) = (member.key(), variable(member.key()).unwrap_or_default());
            let text = member.get(value::text)?.replace(&format!("${name}"), &own);
            variables.push((name.into(), text.trim_matches(':').into()));
        }
        if top.get("orchestrator", value::text)?.is_some_and(|name| name == "container") {
            file.warn("orchestrator is not honoured: the tools run on the nodes themselves");
        }
        Ok(ClusterFile { hosts: nodes.members().map(|member| member.key().into()).collect(), variables })
    }
}

fn addresses(host: &str) -> Vec<IpAddr> {
    (host, 0).to_socket_addrs().into_iter().flatten().map(|address| address.ip()).collect()
}

/// Slurm's nodes for hosts, each of which may be a full name or an address.
fn in_slurm<'a>(hosts: &[String], members: &'a [Member]) -> Result<Vec<&'a Member>> {
    let named = |name: &str| {
        let is_it = |own: &String| own.eq_ignore_ascii_case(name);
        members
            .iter()
            .find(|member| [&member.name, &member.host_name, &member.address].into_iter().any(is_it))
    };
    let resolved =
        LazyCell::new(|| members.iter().map(|member| (addresses(&member.address), member)).collect_vec());
    let find = |host: &String| {
        let found = named(host).or_else(|| match host.parse() {
            Ok(address) => resolved.iter().find(|(own, _)| own.contains(&address)).map(|(_, member)| *member),
            Err(_) => named(host.split('.').next()?),
        });
        let hint = || suggestion(host, members.iter().map(|member| member.name.as_str()));
        found.with_context(|| {
            format!("Slurm has no node {host}; write the name that sinfo -N shows{}", hint())
        })
    };
    hosts.iter().map(find).collect()
}

/// Starts this command again on the file's nodes and with its variables. It returns only where that is not needed.
pub fn honour(path: &Path, is_a_dry_run: bool) -> Result<()> {
    if variable(HONOURED).is_some() {
        return Ok(());
    }
    let file = ConfigFile::of_any_keys(path)?;
    let cluster = ClusterFile::of(&file)?;
    file.warnings().iter().for_each(terminal::warn);
    let name = file.name();
    if let Some(blank) = cluster.hosts.iter().find(|host| host.contains(['{', '<'])) {
        let fix = "write your nodes' names there, or make the file with cvs generate cluster_json";
        bail!("{name}: node_dict still has {blank}; {fix}");
    }
    let is_here = |host: &String| ["localhost", "127.0.0.1", &task::node_name()].contains(&host.as_str());
    let mut words = task::arguments();
    words[0] = std::env::current_exe()?.display().to_string();
    let mut variables = [cluster.variables, vec![(HONOURED.into(), "1".into())]].concat();
    if slurm::is_at_hand() && !cluster.hosts.is_empty() {
        let members = slurm::members()?;
        let nodes = in_slurm(&cluster.hosts, &members).context(name.to_owned())?;
        let all = hostlist::fold(nodes.iter().map(|node| &node.name));
        let usable = hostlist::fold(nodes.iter().filter(|node| node.is_in_service()).map(|node| &node.name));
        if variable("SLURM_JOB_ID").is_none() {
            ensure!(!usable.is_empty(), "{name}: none of {all} is in service; sinfo -R says why");
            let salloc = format!(
                "salloc --job-name=cvs --nodelist={usable} --ntasks-per-node=1 --exclusive --mem=0 --no-kill"
            );
            let asking = if is_a_dry_run { "would ask" } else { "asking" };
            remark(&format!("cvs: {asking} Slurm for the nodes: {salloc}"));
            words.splice(..0, salloc.split(' ').filter(|_| !is_a_dry_run).map(String::from));
        }
        variables.extend([(CHOSEN_NODES.into(), all.clone()), ("CVS_EXPECT".into(), all)]);
    } else if !cluster.hosts.iter().all(is_here) {
        ensure!(
            is_a_dry_run,
            "{name} names other hosts, and there is no Slurm here to reach them with; run this on the cluster's login node"
        );
        terminal::warn("there is no Slurm here, so the plan is not for the cluster file's nodes");
    }
    Err(Command::new(&words[0]).args(&words[1..]).envs(variables).exec())
        .with_context(|| format!("cannot run {}", words[0]))
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("source").required(true), rename_all = "snake_case")]
pub struct Generate {
    /// The hosts, with commas between them, such as node[01-08] or 192.0.2.10-20
    #[arg(long, group = "source", value_name = "LIST")]
    hosts: Option<String>,

    /// A file of such hosts, with one on each line
    #[arg(long, group = "source", value_name = "FILE")]
    input_hosts_file: Option<PathBuf>,

    /// The file to write [default: standard output]
    #[arg(long, value_name = "FILE")]
    output_json_file: Option<PathBuf>,

    /// The user for SSH, which only CVS reads
    #[arg(long, default_value = "{user-id}")]
    username: String,

    /// The key for SSH, which only CVS reads
    #[arg(long, default_value = "/home/{user-id}/.ssh/id_rsa")]
    key_file: String,

    /// The head node, which only CVS reads
    #[arg(long)]
    head_node: Option<String>,
}

/// Writes `192.0.2.10-20` as a host list does.
fn with_brackets(word: &str) -> Result<String> {
    let range = word.split_once('-').and_then(|(first, last)| Some((first.parse::<Ipv4Addr>().ok()?, last)));
    let Some((first, last)) = range else { return Ok(word.into()) };
    let last: u8 = last
        .parse()
        .ok()
        .with_context(|| format!("{word} is no range of addresses; write one such as 192.0.2.10-20"))?;
    let [a, b, c, first] = first.octets();
    Ok(format!("{a}.{b}.{c}.[{first}-{last}]"))
}

fn is_a_title(item: &str) -> bool {
    let titles = ["host", "hosts", "hostname", "node", "nodes", "name"];
    item.contains(char::is_whitespace) || titles.contains(&item.to_lowercase().trim_end_matches(':'))
}

pub fn generate(flags: &Generate) -> Result<u8> {
    let (source, text) = match &flags.input_hosts_file {
        Some(path) => (path.display().to_string(), read_file(path, MAX_BYTES)?),
        None => ("--hosts".into(), flags.hosts.clone().unwrap_or_default()),
    };
    let (mut hosts, budget) = (Vec::new(), hostlist::Budget::default());
    for (line, number) in rows(&text).zip(1..) {
        let line = line.split('#').next().unwrap_or_default().trim().trim_matches(['"', ',', ';']);
        let items = line.split([',', ';']).map(|item| item.trim().trim_matches('"'));
        ensure!(
            !items.clone().any(is_a_title) || flags.hosts.is_some(),
            "{source}:{number}: \"{line}\" looks like a title, or like several columns; leave one host on each line, and put # before the rest"
        );
        let lists = items.map(with_brackets).collect::<Result<Vec<_>>>();
        let names = lists.and_then(|lists| budget.expand(&lists.join(",")));
        hosts.extend(names.with_context(|| format!("{source}:{number}"))?);
    }
    let first = hosts.first().with_context(|| format!("{source} names no host"))?;
    let head = json!({"mgmt_ip": flags.head_node.as_ref().unwrap_or(first)});
    // By hand, since CVS minds the order of the nodes.
    let entry = |host| format!("    {}: {}", json!(host), json!({"bmc_ip": "NA", "vpc_ip": host}));
    let nodes = hosts.iter().unique().map(entry).join(",\n");
    let (user, key) = (json!(flags.username), json!(flags.key_file));
    let text = format!(
        "{{\n  \"username\": {user},\n  \"priv_key_file\": {key},\n  \"head_node_dict\": {head},\n  \"node_dict\": {{\n{nodes}\n  }}\n}}\n"
    );
    match &flags.output_json_file {
        Some(path) => crate::outputs::create(path, text.as_bytes())?,
        None => say(&text),
    }
    Ok(0)
}
