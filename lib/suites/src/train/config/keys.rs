//! The keys that hold for every recipe. They are unique enough to be read by name at any depth.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use cvs_model::config::{ConfigFile, Member, Object, Parse, Schema, value};
use cvs_model::keys;
use itertools::Itertools;

use crate::train::limits::{not_negative, number};
use crate::train::recipe::{Pairs, Recipe};

/// Objects whose keys are read as if they stood outside them.
#[rustfmt::skip]
const GROUPS: [&str; 14] = [
    "train", "config", "container", "runtime", "args", "container_config", "training",
    "nccl", "paths", "jax_distributed", "rdma_lib", "loss_curve", "scaling_baseline", "checkpoint_resume",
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

/// Any key that starts so is a variable, in upper case.
const VARIABLE_STARTS: [&str; 7] = ["nccl_", "rccl_", "gloo_", "gpu_max_", "xla_python_", "nvte_", "hsa_"];
const XLA_FLAG_START: &str = "xla_gpu_";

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
pub const UNFILLED: &str = "they are still <changeme>, and count as not given";

/// Other spellings of a key.
const ALIASES: [(&str, &str); 5] = [
    ("training_steps", "steps"),
    ("training_iterations", "steps"),
    ("container_image", "image"),
    ("device_list", "devices"),
    ("env_dict", "env_vars"),
];
/// The recipes read these, or the place of a recipe says the same.
#[rustfmt::skip]
const OF_RECIPES: [&str; 6] = ["sweep", "sweeps", "enabled_sweep_list", "maxtext_config", "distributed_training", "container_mount_file"];
const FRAMEWORKS: &[&str] = &["jax", "jaxmaxtext", "megatron", "megatron_single", "megatron_distributed"];
const RUNTIMES: &[&str] = &["podman", "docker", "apptainer", "singularity", "enroot", "pyxis", "none"];

keys! {
    #[derive(Default)]
    pub struct Config from Members {
        /// `jax` or `megatron`, or one of CVS's names for them [default: by the model's name]
        pub framework: Option<String> = get(value::one_of(FRAMEWORKS)),
        /// How many steps to train [default: 30]
        pub steps: Option<u32> = get(value::at_least_one),
        /// In a file with one model: train on all nodes together, and not on each alone.
        pub distributed: Option<bool> = get(value::boolean),
        /// The number of nodes that the limits were made for. The allocation gives the nodes.
        pub nnodes: Option<u32> = get(value::at_least_one),
        /// The GPUs to use on each node [default: what most nodes have]
        pub gpus_per_node: Option<u32> = get(value::at_least_one),
        /// In a file with one model: the GPU that its limits are for.
        pub gpu_arch: Option<String> = get(value::text),
        /// A name in a registry, or a `.sif` or `.sqsh` file [default: AMD's for the framework]
        pub image: Option<String> = get(value::text),
        /// As `--runtime` [default: the first that works]
        pub container_runtime: Option<String> = get(value::one_of(RUNTIMES)),
        /// More device files to pass into the container, where the node has them.
        pub devices: Vec<String> = list(value::text),
        /// Directories to mount: each path of the host, with its path in the container.
        pub volume_dict: Pairs = map(value::text),
        /// Mounts, each as `HOST:INSIDE`. A target that ends in `.host` is mounted over the image's own file.
        #[schemars(with = "Vec<String>")]
        pub volumes: Vec<(String, String)> = list(volume),
        /// A verbs library of the host, to mount at `container_dest_file`.
        pub host_source_file: Option<String> = get(value::text),
        /// Where `host_source_file` goes in the container.
        pub container_dest_file: Option<String> = get(value::text),
        /// The NIC that the limits were made for. The report shows it with them.
        pub nic_type: Option<String> = get(value::text),
        /// XLA's flags, each with its value.
        pub xla_flags: Pairs = map(value::text),
        /// A file with the Hugging Face token, which is used only to fetch a tokenizer [default: $HF_TOKEN]
        pub hf_token_file: Option<String> = get(value::text),
        /// Holds the cache of images and tokenizers, unless `--cache` is given.
        pub data_cache_dir: Option<String> = get(value::text),
        /// The Python of the image that runs the trainer.
        pub python: Option<String> = get(value::text),
        /// Where MaxText's training script may be in the image.
        pub train_script_paths: Vec<String> = list(value::text),
        /// Where Megatron-LM is in the image.
        pub megatron_root: Option<String> = get(value::text),
        /// Megatron's script for each family of models. Those of Llama 2 and 3 are known.
        pub training_scripts: Pairs = map(value::text),
        /// More fatal lines, as regular expressions by name.
        pub error_patterns: Pairs = map(pattern),
        /// Also report the NICs' counters of retries and congestion.
        pub verify_network_errors: bool = get(value::boolean),
        /// MaxText's setting of that name.
        pub enable_checkpointing: Option<bool> = get(value::boolean),
        /// Fail a step that is slower than the median by this share, such as 0.1 [default: warn above 0.1]
        pub step_tolerance: Option<f64> = get(value::positive),
        /// The most that the loss may rise in a step, by a line fitted to all steps.
        pub max_slope: Option<f64> = get(number),
        /// `false` turns `max_slope` off.
        pub enforce: Option<bool> = get(value::boolean),
        /// `false` turns off the limits of `threshold_json` and of `result_dict`.
        pub enforce_thresholds: Option<bool> = get(value::boolean),
        /// A file of limits beside this one, with an entry for each variant of the sweep.
        pub threshold_json: Option<String> = get(value::text),
        /// The speed of an earlier run, for the scaling efficiency where no node ran alone.
        pub tokens_per_sec_total: Option<f64> = get(not_negative),
        /// The nodes of that earlier run of `tokens_per_sec_total` [default: 1]
        pub num_nodes: Option<f64> = get(value::positive),
        /// The trainer's variables. A key that starts with `nccl_`, `rccl_`, `gloo_`, `gpu_max_`, `xla_python_`, `nvte_` or `hsa_` sets one too, in capitals.
        pub env_vars: Pairs,
        /// For every JAX recipe.
        #[schemars(skip)]
        pub settings: Pairs,
        #[schemars(skip)]
        pub recipes: Vec<Recipe>,
    }
}

fn pattern(text: &str) -> Result<String, String> {
    regex_lite::Regex::new(text).map_err(|error| format!("write a regular expression ({error})"))?;
    Ok(text.into())
}

fn volume(text: &str) -> Result<(String, String), String> {
    let (host, inside) = text.split_once(':').unwrap_or((text, text));
    Ok((host.into(), inside.into()))
}

/// The keys that we pass over, by reason.
#[derive(Default)]
pub struct Ignored(BTreeMap<&'static str, BTreeSet<String>>);

impl Ignored {
    pub fn add(&mut self, member: &Member, reason: &'static str) {
        self.0.entry(reason).or_default().insert(member.key().into());
    }

    /// Whether the entry is one of them.
    fn takes(&mut self, member: &Member) -> bool {
        let key = member.key().to_lowercase();
        let listed = NOT_HONOURED.iter().find(|(_, keys)| keys.split(' ').any(|known| known == key));
        let reason = listed.map(|(reason, _)| *reason).or(member.is_unfilled().then_some(UNFILLED));
        reason.map(|reason| self.add(member, reason)).is_some()
    }

    pub fn warn(self, file: &ConfigFile) {
        for (reason, keys) in self.0 {
            file.warn(&format!("not honoured: {} ({reason})", keys.iter().join(", ")));
        }
    }
}

/// The entries of all groups that are yet to be read, in the file's order, by their keys as `Config` spells them.
#[derive(Default)]
pub(crate) struct Members<'a> {
    unread: Vec<(String, Member<'a>)>,
    /// The keys that were asked for.
    known: Vec<&'static str>,
}

impl<'a> Members<'a> {
    fn gather(&mut self, member: Member<'a>, ignored: &mut Ignored) -> Result<()> {
        let key = member.key().to_lowercase();
        if key == "checkpoint_resume" {
            let is_on =
                |inner: &Member| inner.key() == "enabled" && inner.get(value::boolean).unwrap_or(true);
            member.section()?.members().filter(is_on).try_for_each(|inner| self.gather(inner, ignored))?;
        } else if member.is_empty() || ignored.takes(&member) || OF_RECIPES.contains(&key.as_str()) {
        } else if GROUPS.contains(&key.as_str()) && member.is_section() {
            member.section()?.members().try_for_each(|inner| self.gather(inner, ignored))?;
        } else {
            let alias = ALIASES.iter().find(|alias| alias.0 == key);
            self.unread.push((alias.map_or(key, |alias| alias.1.into()), member));
        }
        Ok(())
    }

    fn take<T>(&mut self, key: &'static str, read: impl Fn(&Member) -> Result<T>) -> Result<Vec<T>> {
        self.known.push(key);
        self.unread.extract_if(.., |(own, _)| own == key).map(|(_, member)| read(&member)).collect()
    }

    /// The last one counts.
    fn get<T>(&mut self, key: &'static str, parse: impl Parse<T>) -> Result<Option<T>> {
        Ok(self.take(key, |member| member.get(&parse))?.pop())
    }

    fn list<T>(&mut self, key: &'static str, parse: impl Parse<T>) -> Result<Option<Vec<T>>> {
        Ok(Some(self.take(key, |member| member.list(&parse))?.into_iter().flatten().collect()))
    }

    fn map(&mut self, key: &'static str, parse: impl Parse<String>) -> Result<Option<Pairs>> {
        let pair = |inner: Member| Ok((inner.key().to_owned(), inner.get(&parse)?));
        let all =
            self.take(key, |member| member.section()?.members().map(pair).collect::<Result<Pairs>>())?;
        Ok(Some(all.into_iter().flatten().collect()))
    }
}

impl Config {
    /// With no recipes yet.
    pub(super) fn of_keys(file: &ConfigFile, ignored: &mut Ignored) -> Result<Config> {
        let (top, mut members) = (file.top(), Members::default());
        let is_ours = |member: &Member| {
            GROUPS.iter().chain(&NEWER_TOP_KEYS).any(|key| key.eq_ignore_ascii_case(member.key()))
        };
        top.members().filter(is_ours).try_for_each(|member| members.gather(member, ignored))?;
        let mut config = Config::read(&mut members)?;
        if let Some(is_on) = config.enable_checkpointing {
            config.settings.insert("enable_checkpointing".into(), is_on.to_string());
        }
        for (key, member) in members.unread {
            let renamed = VARIABLES.iter().find(|own| own.0 == key).map(|(_, name)| name.to_string());
            let is_a_variable = VARIABLE_STARTS.iter().any(|start| key.starts_with(start));
            match renamed.or(is_a_variable.then(|| key.to_uppercase())) {
                Some(name) => _ = config.env_vars.insert(name, member.get(value::text)?),
                None if key == "env_vars" => config.add_variables(&member, ignored)?,
                None if key.starts_with(XLA_FLAG_START) => {
                    config.settings.insert(format!("--{key}"), member.get(value::text)?);
                }
                None => {
                    return Err(member.unknown(
                        &[&members.known[..], &GROUPS, &OF_RECIPES, &ALIASES.map(|alias| alias.0)].concat(),
                    ));
                }
            }
        }
        Ok(config)
    }

    fn add_variables(&mut self, variables: &Member, ignored: &mut Ignored) -> Result<()> {
        for member in variables.section()?.members() {
            match member.key() {
                "NNODES" => {}
                "HF_TOKEN" | "HUGGING_FACE_HUB_TOKEN" => {
                    ignored.add(&member, "a token is read from hf_token_file, and only to fetch a tokenizer")
                }
                _ if ignored.takes(&member) => {}
                name => drop(self.env_vars.insert(name.into(), member.get(value::text)?)),
            }
        }
        Ok(())
    }
}

/// Adds these keys to the schema of a file, under `train`; `own` are those that the recipes read there.
pub fn describe(file: Schema, own: Schema) -> Schema {
    let (group, key) = (|| Schema::like("train"), |key| Schema::like(&format!("train/properties/{key}")));
    let mut own = own
        .and::<Config>()
        .with_each::<String>(VARIABLES.map(|(key, name)| (key, format!("Sets `{name}`."))))
        .with_any_starting(&[&VARIABLE_STARTS[..], &[XLA_FLAG_START]].concat())
        .with(GROUPS, group().about("A group of these same keys."))
        .with(
            ["checkpoint_resume"],
            Schema::of::<Object>().about("It is not honoured: resuming from a checkpoint is not tested."),
        )
        .about("Training. CVS's configs load unchanged, and a warning names the keys that are not honoured.");
    own = ALIASES.into_iter().fold(own, |own, (alias, usual)| own.with([alias], key(usual)));
    let file = NEWER_TOP_KEYS.into_iter().fold(file, |file, name| file.with([name], key(name)));
    file.with(["config", "training", "container", "paths", "loss_curve", "scaling_baseline"], group())
        .with(["train"], own)
}
