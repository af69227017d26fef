//! What the driver asks of each node's task, what that runs for it, and what it answers.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use cvs_launch::container::Container;
use cvs_launch::task::variable;
use cvs_model::ending::Ending;
use cvs_model::secrets::is_public;
use cvs_model::site_row::SiteRow;
use cvs_model::training::Framework;
use cvs_suites::rccl::transport;
use cvs_suites::train::Config;
use cvs_suites::train::recipe::{self, Pairs, Recipe};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::plan::Request;

/// It starts as `flags::CARRIED` does, and so is left out of printed commands.
pub const VARIABLE: &str = "CVS_TEXT_OF_ORDER";

const GID_INDEX: &str = "NCCL_IB_GID_INDEX";

/// MaxText's entry has moved twice; an installed one is a module. Some releases find a model only beside their config.
const MAXTEXT: &str = concat!(
    r#"python=$1 file=$2 package=; shift 2; cd /workspace/maxtext 2>/dev/null; "#,
    r#"export LD_LIBRARY_PATH=/opt/rocm/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}; "#,
    r#"for script; do [ -f "$script" ] && package=$(dirname "$(readlink -f "$script")") && break; done; "#,
    r#"set -- "$script"; package=${package%/trainers/pre_train}; "#,
    r#"[ "$package" ] || { set -- -m maxtext.trainers.pre_train.train; "#,
    r#"package=$("$python" -c "import importlib.util as u; print(*u.find_spec(\"maxtext\").submodule_search_locations)"); }; "#,
    r#"echo MaxText version $(cd "$package" && cat version.py __init__.py ../MaxText/__init__.py 2>/dev/null | grep ^__version__ | tr -cd 0-9.\\n); "#,
    r#"ln -s "$package/configs/models" "${file%/*}"; exec "$python" "$@" "$file""#,
);
const MAXTEXT_SCRIPTS: [&str; 3] =
    ["src/maxtext/trainers/pre_train/train.py", "src/MaxText/train.py", "MaxText/train.py"];
/// Megatron's script writes where it runs, and the image may be read-only. Older ones take a GID only as an argument.
const MEGATRON: &str = concat!(
    r#"echo Megatron version $(grep -E "^(MAJOR|MINOR|PATCH) =" "$1/megatron/core/package_info.py" | cut -d" " -f3 | xargs | tr " " .); "#,
    r#"mkdir "$LOG_DIR/work" && cd "$LOG_DIR/work" && ln -s "$1"/* . && "#,
    r#"exec bash "$2" ${NCCL_IB_GID_INDEX:+"NCCL_IB_GID_INDEX=$NCCL_IB_GID_INDEX"}"#,
);
const MEGATRON_SCRIPTS: &str =
    "llama-3=examples/llama/train_llama3.sh llama-2=examples/llama/train_llama2.sh";

#[derive(Serialize, Deserialize)]
pub struct Order {
    /// Folded. A node's place in it is its rank.
    pub nodes: String,
    pub container: Container,
    /// `None` only makes the image ready.
    pub workload: Option<Workload>,
    pub timeout: Duration,
    pub start_timeout: Duration,
    pub time_left: Option<Duration>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Workload {
    pub framework: Framework,
    /// MaxText's config file.
    pub yaml: String,
    pub variables: Pairs,
    /// The interpreter and the scripts to look for, or Megatron's directory and script.
    pub programs: Vec<String>,
    pub scratch: PathBuf,
    /// The names by which the first two nodes may be known, and a port, where all train together.
    pub meeting: Option<([Vec<String>; 2], u16)>,
    pub error_patterns: Vec<String>,
    pub site_rows: Vec<SiteRow>,
}

#[derive(Serialize, Deserialize)]
pub enum Word {
    Alive,
    Command(String),
    Line(String),
    /// It leaves an unpacked image or an overlay for the later launches.
    Unpacks,
    /// What its container lacks of the node's NICs.
    LacksNics(String),
    Ended(Ending),
}

/// What the driver knows of a launch's nodes, and how long they train.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub nodes: usize,
    pub gpus_per_node: u32,
    pub gpu: Option<&'a str>,
    pub ports: &'a [String],
    /// The routable one, where that is the same on all their ports.
    pub gid_index: Option<u32>,
    pub steps: u64,
}

/// A node's place among those that train together.
pub struct Seat {
    pub rank: usize,
    pub coordinator: Ipv4Addr,
    pub interface: String,
}

fn megatron_script(config: &Config, tokenizer: &str) -> Result<String> {
    let matches = |pattern: &str| {
        regex_lite::Regex::new(&format!("(?i){pattern}")).is_ok_and(|pattern| pattern.is_match(tokenizer))
    };
    let mut scripts = config.training_scripts.clone().into_iter().chain(recipe::pairs(MEGATRON_SCRIPTS));
    let script = scripts.find(|(pattern, _)| matches(pattern)).map(|(_, script)| script);
    script.with_context(|| format!("no script trains {tokenizer}; name one in the config's training_scripts"))
}

/// Those of the config, with a recipe's `own` on top.
fn xla_flags(config: &Config, own: Pairs) -> String {
    let has_none = config.xla_flags.is_empty() && own.len() < 2;
    let mut flags = if has_none { recipe::pairs(recipe::XLA_FLAGS) } else { config.xla_flags.clone() };
    flags.extend(own.into_iter().map(|(flag, value)| (flag[2..].into(), value)));
    flags.iter().map(|(flag, value)| format!("--{flag}={}", value.trim_matches('\''))).join(" ")
}

impl Workload {
    pub fn new(request: &Request, recipe: &Recipe, site: &Site, scratch: PathBuf) -> Result<Workload> {
        let (config, nodes) = (&request.config, if recipe.is_distributed { site.nodes } else { 1 });
        let all = recipe.resolved(nodes, site.gpus_per_node).into_iter();
        let (flags, settings): (Pairs, Pairs) = all.partition(|(key, _)| key.starts_with("--"));
        let mut variables = recipe::pairs("PYTHONUNBUFFERED=1 HF_HUB_OFFLINE=1");
        if site.gpu.is_some_and(|gpu| gpu.starts_with("MI355")) {
            // AMD says that the default can make the loss NaN.
            variables.insert("RCCL_WARP_SPEED_AUTO".into(), "0".into());
        }
        if recipe.is_distributed && !site.ports.is_empty() {
            variables.insert("NCCL_IB_HCA".into(), format!("={}", site.ports.join(",")));
        }
        if recipe.is_distributed {
            // Megatron's script would take 3. With -1 RCCL chooses for each port, but only among IPv4 addresses.
            let ours = site.gid_index.map_or("-1".into(), |index| index.to_string());
            variables.insert(GID_INDEX.into(), variable(GID_INDEX).unwrap_or(ours));
        }
        let (yaml, programs) = if recipe.framework == Framework::Jax {
            variables.insert("XLA_FLAGS".into(), xla_flags(config, flags));
            // Else MaxText reports to Google Cloud.
            variables.insert("DECOUPLE_GCLOUD".into(), "TRUE".into());
            variables.extend(recipe::pairs(recipe::JAX_VARIABLES));
            let mut all =
                recipe::pairs(&format!("base_config=base.yml run_name=cvs model_name={}", recipe.model));
            all.extend(settings.into_iter().chain([("steps".into(), site.steps.to_string())]));
            let yaml = all.iter().map(|(key, value)| format!("{key}: {value}\n")).collect();
            let python = config.python.clone().unwrap_or("python".into());
            let scripts = config.train_script_paths.iter().cloned().chain(MAXTEXT_SCRIPTS.map(String::from));
            (yaml, [python].into_iter().chain(scripts).collect())
        } else {
            let tokenizer = settings["TOKENIZER_MODEL"].clone();
            variables.extend(settings);
            let directory = request.tokenizer_dir(&tokenizer);
            variables.insert("TOKENIZER_MODEL".into(), directory.display().to_string());
            variables.insert("TOTAL_ITERS".into(), site.steps.to_string());
            let root = config.megatron_root.clone().unwrap_or("/workspace/Megatron-LM".into());
            (String::new(), vec![root, megatron_script(config, &tokenizer)?])
        };
        // The container gets the others in private.
        variables.retain(|name, _| !config.env_vars.contains_key(name));
        variables.extend(config.env_vars.clone().into_iter().filter(|(name, _)| is_public(name)));
        if recipe.is_distributed {
            // CVS's configs turn RCCL's log down, which would hide a fall-back to TCP.
            variables.remove("NCCL_DEBUG_FILE");
            variables.extend(transport::VARIABLES.map(|(name, value)| (name.into(), value.into())));
        }
        variables.insert("NNODES".into(), nodes.to_string());
        let (framework, error_patterns) =
            (recipe.framework, config.error_patterns.values().cloned().collect());
        let site_rows = request.site_rows.clone();
        Ok(Workload {
            framework,
            yaml,
            variables,
            programs,
            scratch,
            meeting: None,
            error_patterns,
            site_rows,
        })
    }

    pub fn own_directory(&self, rank: usize) -> PathBuf {
        self.scratch.join(rank.to_string())
    }

    pub fn config_file(&self, rank: usize) -> (PathBuf, String) {
        let directory = self.own_directory(rank);
        let output = serde_json::Value::from(directory.display().to_string());
        (directory.join("run.yml"), format!("{}base_output_directory: {output}\n", self.yaml))
    }

    /// The variables and the words of the command, for the task of `rank`. With no seat, it trains alone.
    pub fn on_node(&self, rank: usize, seat: Option<&Seat>) -> (Pairs, Vec<String>) {
        let (own, port) = (self.own_directory(rank), self.meeting.as_ref().map_or(0, |meeting| meeting.1));
        let mut variables = self.variables.clone();
        let given = match (seat, self.framework) {
            (Some(Seat { rank, coordinator, .. }), Framework::Jax) => {
                format!("NODE_RANK={rank} JAX_COORDINATOR_IP={coordinator} JAX_COORDINATOR_PORT={port} JAX_COORDINATOR_ADDRESS={coordinator}:{port}")
            }
            (Some(Seat { rank, coordinator, .. }), Framework::Megatron) => format!("NODE_RANK={rank} MASTER_ADDR={coordinator} MASTER_PORT={port}"),
            (None, _) => "NODE_RANK=0 MASTER_ADDR=127.0.0.1 NCCL_IB_DISABLE=1 NCCL_SOCKET_IFNAME=lo GLOO_SOCKET_IFNAME=lo".into(),
        };
        variables.extend(recipe::pairs(&given));
        for (seat, name) in seat.into_iter().cartesian_product(["NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME"]) {
            variables.entry(name.into()).or_insert(seat.interface.clone());
        }
        let (text, mut programs) = (|path: PathBuf| path.display().to_string(), self.programs.clone());
        let script = if self.framework == Framework::Jax {
            programs.insert(1, text(self.config_file(rank).0));
            MAXTEXT
        } else {
            // The first rank builds an index of the data there, which the others read.
            let shared = if seat.is_some() { &self.scratch } else { &own };
            variables.insert("DATA_CACHE_PATH".into(), text(shared.join("data")));
            variables.insert("LOG_DIR".into(), text(own));
            MEGATRON
        };
        (variables, ["sh", "-c", script, "sh"].map(String::from).into_iter().chain(programs).collect())
    }
}
