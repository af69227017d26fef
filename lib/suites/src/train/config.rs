//! CVS's training configs, in both of their layouts. Their keys are unique enough to be read by name at any depth.

mod models;

use std::collections::BTreeMap;

use anyhow::Result;
use cvs_model::config::{ConfigFile, Member, Section, value};
use cvs_model::training::Framework;

use super::limits::{Bound, number};
use super::recipe::{self, Pairs, Recipe};

const SECTIONS: [&str; 4] = ["train", "config", "model_params", "training"];
/// Objects whose keys are read as if they stood outside them.
const GROUPS: [&str; 14] = [
    "train",
    "config",
    "container",
    "runtime",
    "args",
    "container_config",
    "training",
    "nccl",
    "paths",
    "jax_distributed",
    "rdma_lib",
    "loss_curve",
    "scaling_baseline",
    "checkpoint_resume",
];
const NEWER_TOP_KEYS: [&str; 5] = ["framework", "gpu_arch", "enforce_thresholds", "threshold_json", "sweep"];

/// Keys that set a variable of another name.
const VARIABLES: [(&str, &str); 11] = [
    ("nccl_ib_hca_list", "NCCL_IB_HCA"),
    ("ib_hca_list", "NCCL_IB_HCA"),
    ("ib_hca", "NCCL_IB_HCA"),
    ("socket_ifname", "NCCL_SOCKET_IFNAME"),
    ("ib_tc", "NCCL_IB_TC"),
    ("ib_sl", "NCCL_IB_SL"),
    ("ib_gid_index", "NCCL_IB_GID_INDEX"),
    ("nvte_ck_bwd_v3", "NVTE_CK_USES_BWD_V3"),
    ("nvte_ck_v3_bf16_cvt", "NVTE_CK_HOW_V3_BF16_CVT"),
    ("initialization_timeout_seconds", "JAX_DISTRIBUTED_INITIALIZATION_TIMEOUT_SECONDS"),
    ("heartbeat_timeout_seconds", "JAX_DISTRIBUTED_HEARTBEAT_TIMEOUT_SECONDS"),
];

/// What we do in place of some keys.
#[rustfmt::skip]
const NOT_HONOURED: [(&str, &str); 7] = [
    ("the allocation gives the nodes and the rendezvous",
     "coordinator_ip coordinator_port master_address master_addr master_port jax_coordinator_ip jax_coordinator_port jax_coordinator_address node_rank"),
    ("containers are named by job, share the host's network and memory, and get no privileges; container_runtime chooses the runtime",
     "container_name name lifetime network ipc privileged shm_size shm-size ulimit"),
    ("logs go to the run directory", "log_dir scripts_dir shared_fs"),
    ("the data is synthetic", "mock_data dataset_source models_dir tokenizer convergence"),
    ("the image brings its own ROCm and RDMA tools", "rocm_dir hca_id_pattern"),
    ("the slope is fitted to every step", "sample_every milestone_steps"),
    ("resuming from a checkpoint is not tested", "enabled"),
];
const UNFILLED: &str = "they are still <changeme>, and count as not given";

#[derive(Clone, Debug, Default)]
pub struct Config {
    pub recipes: Vec<Recipe>,
    pub steps: Option<u64>,
    pub gpus_per_node: Option<u32>,
    pub nodes: Option<u32>,
    pub image: Option<String>,
    pub runtime: Option<String>,
    pub devices: Vec<String>,
    /// On the host, and in the container.
    pub volumes: Vec<(String, String)>,
    pub nic: Option<String>,
    pub variables: Pairs,
    pub xla_flags: Pairs,
    pub token_file: Option<String>,
    pub cache_dir: Option<String>,
    pub python: Option<String>,
    pub maxtext_scripts: Vec<String>,
    pub megatron_root: Option<String>,
    /// By a pattern on the tokenizer's name.
    pub megatron_scripts: Pairs,
    pub error_patterns: Vec<String>,
    pub watches_nics: bool,
}

/// A config in the making.
#[derive(Default)]
struct Loader {
    config: Config,
    framework: Option<Framework>,
    is_distributed: Option<bool>,
    gpu: Option<String>,
    /// For every recipe.
    settings: Pairs,
    bounds: Vec<Bound>,
    step_tolerance: Option<f64>,
    baseline: (Option<f64>, Option<f64>),
    rdma_library: [Option<String>; 2],
    threshold_file: Option<String>,
    ignores_thresholds: bool,
    ignores_slope: bool,
    /// The keys, by reason.
    ignored: BTreeMap<&'static str, Vec<String>>,
}

fn pattern(text: &str) -> Result<String, String> {
    regex_lite::Regex::new(text)
        .map(|_| text.into())
        .map_err(|error| format!("write a regular expression ({error})"))
}

fn volume(text: &str) -> Result<(String, String), String> {
    let (host, inside) = text.split_once(':').unwrap_or((text, text));
    Ok((host.into(), inside.into()))
}

impl Config {
    /// `None` where the file has nothing for training.
    pub fn load(file: &ConfigFile) -> Result<Option<Config>> {
        let top = file.top();
        let is_one_of = |member: &Member, keys: &[&str]| keys.contains(&member.key().to_lowercase().as_str());
        if !top.members().any(|member| is_one_of(&member, &SECTIONS)) {
            return Ok(None);
        }
        let mut loader = Loader::default();
        top.members()
            .filter(|member| is_one_of(member, &GROUPS) || is_one_of(member, &NEWER_TOP_KEYS))
            .try_for_each(|member| loader.read(&member))?;
        let recipes = loader.recipes(file)?;
        if let [Some(host), Some(inside)] = loader.rdma_library {
            loader.config.volumes.push((host, inside));
        }
        for (reason, mut keys) in loader.ignored {
            keys.sort();
            keys.dedup();
            file.warn(&format!("not honoured: {} ({reason})", keys.join(", ")));
        }
        if loader.config.variables.get("NCCL_IB_DISABLE").is_some_and(|off| off == "1")
            && recipes.iter().any(|recipe| recipe.is_distributed)
        {
            file.warn("NCCL_IB_DISABLE is 1, so the distributed cases do not test the RDMA fabric");
        }
        Ok(Some(Config { recipes, ..loader.config }))
    }

    pub fn built_in() -> Config {
        Config { recipes: recipe::built_in(), ..Config::default() }
    }
}

impl Loader {
    fn ignore(&mut self, member: &Member, reason: &'static str) {
        self.ignored.entry(reason).or_default().push(member.key().into());
    }

    /// Whether the entry is one that we pass over, and name.
    fn passes_over(&mut self, member: &Member) -> bool {
        let key = member.key().to_lowercase();
        let reason = NOT_HONOURED
            .iter()
            .find(|(_, keys)| keys.split(' ').any(|known| known == key))
            .map(|(reason, _)| *reason);
        reason
            .or(member.is_unfilled().then_some(UNFILLED))
            .map(|reason| self.ignore(member, reason))
            .is_some()
    }

    fn variables(&mut self, section: &Section) -> Result<()> {
        for member in section.members() {
            match member.key() {
                "NNODES" => {}
                "HF_TOKEN" | "HUGGING_FACE_HUB_TOKEN" => {
                    self.ignore(&member, "a token is read from hf_token_file, and only to fetch a tokenizer")
                }
                _ if self.passes_over(&member) => {}
                name => drop(self.config.variables.insert(name.into(), member.get(value::text)?)),
            }
        }
        Ok(())
    }

    fn read(&mut self, member: &Member) -> Result<()> {
        let key = member.key().to_lowercase();
        if key == "checkpoint_resume" {
            return member
                .section()?
                .members()
                .filter(|inner| inner.key() == "enabled" && inner.get(value::boolean).unwrap_or(true))
                .try_for_each(|inner| self.read(&inner));
        }
        if member.is_empty() || self.passes_over(member) {
            return Ok(());
        }
        if GROUPS.contains(&key.as_str()) && member.is_section() {
            return member.section()?.members().try_for_each(|inner| self.read(&inner));
        }
        let (text, config) = (|| member.get(value::text), &mut self.config);
        let map = |parse: fn(&str) -> Result<String, String>| {
            member
                .section()?
                .members()
                .map(|inner| Ok((inner.key().to_owned(), inner.get(parse)?)))
                .collect::<Result<Pairs>>()
        };
        match key.as_str() {
            "framework" => {
                let name = member.get(value::one_of(&[
                    "jax",
                    "jaxmaxtext",
                    "megatron",
                    "megatron_single",
                    "megatron_distributed",
                ]))?;
                self.framework =
                    Some(if name.starts_with("jax") { Framework::Jax } else { Framework::Megatron });
                self.is_distributed =
                    name.split_once('_').map(|(_, layout)| layout == "distributed").or(self.is_distributed);
            }
            "steps" | "training_steps" | "training_iterations" => {
                config.steps = Some(member.get(value::at_least_one)?.into())
            }
            "distributed" => self.is_distributed = Some(member.get(value::boolean)?),
            "nnodes" => config.nodes = Some(member.get(value::at_least_one)?),
            "gpus_per_node" => config.gpus_per_node = Some(member.get(value::at_least_one)?),
            "gpu_arch" => self.gpu = Some(text()?),
            "container_image" | "image" => config.image = Some(text()?),
            "container_runtime" => {
                config.runtime = Some(member.get(value::one_of(&[
                    "podman",
                    "docker",
                    "apptainer",
                    "singularity",
                    "enroot",
                    "pyxis",
                    "none",
                ]))?)
            }
            "device_list" | "devices" => config.devices = member.list(value::text)?,
            "volume_dict" => config.volumes.extend(map(value::text)?),
            "volumes" => config.volumes.extend(member.list(volume)?),
            "host_source_file" => self.rdma_library[0] = Some(text()?),
            "container_dest_file" => self.rdma_library[1] = Some(text()?),
            "nic_type" => config.nic = Some(text()?),
            "env_vars" | "env_dict" => self.variables(&member.section()?)?,
            "xla_flags" => config.xla_flags = map(value::text)?,
            "hf_token_file" => config.token_file = Some(text()?),
            "data_cache_dir" => config.cache_dir = Some(text()?),
            "python" => config.python = Some(text()?),
            "train_script_paths" => config.maxtext_scripts = member.list(value::text)?,
            "megatron_root" => config.megatron_root = Some(text()?),
            "training_scripts" => config.megatron_scripts = map(value::text)?,
            "error_patterns" => config.error_patterns = map(pattern)?.into_values().collect(),
            "verify_network_errors" => config.watches_nics = member.get(value::boolean)?,
            "enable_checkpointing" => {
                drop(self.settings.insert(key, member.get(value::boolean)?.to_string()))
            }
            "step_tolerance" => self.step_tolerance = Some(member.get(value::positive)?),
            "max_slope" => self.bounds.push(Bound::new("loss_slope", false, member.get(number)?)),
            "enforce" => self.ignores_slope = !member.get(value::boolean)?,
            "enforce_thresholds" => self.ignores_thresholds = !member.get(value::boolean)?,
            "threshold_json" => self.threshold_file = Some(text()?),
            "tokens_per_sec_total" => self.baseline.0 = Some(member.get(number)?),
            "num_nodes" => self.baseline.1 = Some(member.get(value::positive)?),
            // The recipes read these, or the place of a recipe says the same.
            "sweep"
            | "sweeps"
            | "enabled_sweep_list"
            | "maxtext_config"
            | "distributed_training"
            | "container_mount_file" => {}
            _ if key.starts_with("xla_gpu_") => drop(self.settings.insert(format!("--{key}"), text()?)),
            _ => {
                let is_a_variable = ["nccl_", "rccl_", "gloo_", "gpu_max_", "xla_python_", "nvte_", "hsa_"]
                    .iter()
                    .any(|start| key.starts_with(start));
                let renamed =
                    VARIABLES.iter().find(|(theirs, _)| *theirs == key).map(|(_, name)| name.to_string());
                match renamed.or(is_a_variable.then(|| key.to_uppercase())) {
                    Some(name) => drop(config.variables.insert(name, text()?)),
                    None => member.warn("is not a known key, and is ignored"),
                }
            }
        }
        Ok(())
    }
}
