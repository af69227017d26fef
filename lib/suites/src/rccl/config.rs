//! The `rccl` section. CVS has written its keys flat and in three groups; each is taken wherever it stands.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use cvs_model::config::{ConfigFile, Parse, Section, value};
use cvs_model::size;
use serde::{Deserialize, Serialize};

use super::collectives::{DATA_TYPES, program_name};
use super::references::{References, SCALE_UP, nic_name};
use super::sweep::Axes;
use crate::hostcheck::snapshot::{ECC_BLOCKS, Watch};

const GROUPS: [&str; 3] = ["mpi_params", "rccl_test_params", "cvs_params"];
const DEFAULT_TOLERANCE: f64 = 0.95;

/// Keys that become a variable of every rank.
const VARIABLES: [(&str, &str); 13] = [
    ("ib_hca_list", "NCCL_IB_HCA"),
    ("net_dev_list", "UCX_NET_DEVICES"),
    ("ucx_tls", "UCX_TLS"),
    ("gid_index", "NCCL_IB_GID_INDEX"),
    ("debug_level", "NCCL_DEBUG"),
    ("nccl_ib_timeout", "NCCL_IB_TIMEOUT"),
    ("ib_rx_queue_len", "IB_RX_QUEUE_LEN"),
    ("nccl_net_plugin", "NCCL_NET_PLUGIN"),
    ("nccl_ib_sl", "NCCL_IB_SL"),
    ("nccl_ib_tc", "NCCL_IB_TC"),
    ("nccl_ib_split_data_on_qps", "NCCL_IB_SPLIT_DATA_ON_QPS"),
    ("nccl_cumem_enable", "NCCL_CUMEM_ENABLE"),
    ("hcoll_enable_mcast_all", "HCOLL_ENABLE_MCAST_ALL"),
];
/// The flat layout's lists, and the variables that they sweep.
const FLAT_SWEEPS: [(&str, &str); 4] = [
    ("rccl_algo", "NCCL_ALGO"),
    ("rccl_protocol", "NCCL_PROTO"),
    ("qp_scale", "NCCL_IB_QPS_PER_CONNECTION"),
    ("nccl_pxn_disable", "NCCL_PXN_DISABLE"),
];

/// The flags of rccl-tests.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Options {
    pub start_bytes: u64,
    pub end_bytes: u64,
    /// The config gave it, so a GPU that is too small for it leaves the run incomplete.
    pub is_end_required: bool,
    pub factor: u32,
    pub warmups: u32,
    pub iterations: u32,
    pub cycles: u32,
    pub checks: u32,
    pub gpus_per_process: u32,
    pub timeout_seconds: Option<u32>,
    pub shows_algorithm: bool,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            start_bytes: 1024,
            end_bytes: 16 << 30,
            is_end_required: false,
            factor: 2,
            warmups: 10,
            iterations: 20,
            cycles: 1,
            checks: 1,
            gpus_per_process: 1,
            timeout_seconds: None,
            shows_algorithm: false,
        }
    }
}

impl Options {
    /// The most bytes that one row puts on a link: both placements, and all-reduce moves each byte twice.
    pub fn traffic(&self, size: u64) -> f64 {
        4.0 * size as f64 * [self.warmups, self.iterations, self.checks].map(f64::from).iter().sum::<f64>()
    }

    pub fn sizes(&self) -> Vec<u64> {
        let next = |size: &u64| size.checked_mul(self.factor.into()).filter(|next| next > size);
        std::iter::successors(Some(self.start_bytes), next)
            .take_while(|&size| size <= self.end_bytes)
            .collect()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub verifies_bus_bw: bool,
    pub verifies_bw_dip: bool,
    pub verifies_lat_dip: bool,
    /// A bad one fails the check that needs it.
    pub tolerance: Result<f64, String>,
    pub nic_model: Option<String>,
    pub fabric: Option<String>,
    pub data_types: Vec<String>,
    pub references: References,
    /// GB/s, for every group of two or more in `rccl_pairwise`.
    #[serde(default)]
    pub pairwise_floor: f64,
}

impl Default for Limits {
    fn default() -> Limits {
        Limits {
            verifies_bus_bw: false,
            verifies_bw_dip: false,
            verifies_lat_dip: false,
            tolerance: Ok(DEFAULT_TOLERANCE),
            nic_model: None,
            fabric: None,
            data_types: vec!["float".into()],
            references: References::default(),
            pairwise_floor: 0.0,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Config {
    pub env_script: Option<String>,
    pub tests_dir: Option<String>,
    pub mpi_dir: Option<String>,
    pub result_file: Option<String>,
    pub pairwise_file: Option<String>,
    pub nodes: Option<u32>,
    /// Processes on each node.
    pub local_ranks: Option<u32>,
    pub global_ranks: Option<u32>,
    pub variables: BTreeMap<String, String>,
    /// Directories that go before those of a variable such as `PATH`, the last one first.
    pub search_paths: Vec<(&'static str, String)>,
    pub launch_limit: Option<Duration>,
    pub programs: Option<Vec<String>>,
    pub options: Options,
    /// `regression`.
    pub regression: Option<Axes>,
    /// The flat layout's lists, which CVS sweeps in every multi-node run.
    pub flat_sweep: Option<Axes>,
    pub limits: Limits,
    pub watch: Watch,
}

/// The section and its groups, as one set of keys.
struct Keys<'a>(Vec<Section<'a>>);

impl<'a> Keys<'a> {
    fn agreed<T: PartialEq>(
        &mut self,
        key: &str,
        mut read: impl FnMut(&mut Section<'a>) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let mut found = None;
        for section in &mut self.0 {
            match (read(section)?, &found) {
                (Some(again), Some(first)) if again != *first => {
                    let member = section.members().find(|member| member.key().eq_ignore_ascii_case(key));
                    return Err(member
                        .expect("it was just read")
                        .error("is also given in another group, with another value; keep one"));
                }
                (value, _) => found = found.or(value),
            }
        }
        Ok(found)
    }

    fn get<T: PartialEq>(&mut self, key: &'static str, parse: impl Parse<T>) -> Result<Option<T>> {
        self.agreed(key, |section| section.get(key, &parse))
    }

    fn text(&mut self, key: &'static str) -> Result<Option<String>> {
        self.agreed(key, |section| section.get_unless_empty(key, value::text))
    }

    fn switch(&mut self, key: &'static str) -> Result<bool> {
        Ok(self.get(key, value::boolean)?.unwrap_or(false))
    }

    /// Without its repeats. `"a, b"` is taken for `["a", "b"]`.
    fn names(&mut self, key: &'static str, parse: impl Parse<String>) -> Result<Option<Vec<String>>> {
        let words =
            |text: &str| value::words(text)?.iter().map(|word| parse(word)).collect::<Result<Vec<_>, _>>();
        Ok(self.agreed(key, |section| section.list(key, words))?.map(|lists| super::unique(lists.concat())))
    }

    fn sections(&mut self, key: &'static str) -> Result<Vec<Section<'a>>> {
        self.0.iter_mut().filter_map(|section| section.section(key).transpose()).collect()
    }
}

impl Config {
    pub fn load(file: &ConfigFile) -> Result<Option<Config>> {
        let Some(mut top) = file.top().section("rccl")? else { return Ok(None) };
        let mut groups = GROUPS
            .into_iter()
            .filter_map(|name| top.section(name).transpose())
            .collect::<Result<Vec<_>>>()?;
        groups.push(top);
        let mut keys = Keys(groups);
        let script = keys.text("env_source_script")?;
        let checkout =
            keys.text("rccl_dir")?.map(|checkout| format!("{}/build", checkout.trim_end_matches('/')));
        let per_node = (
            keys.get("no_of_local_ranks", value::at_least_one)?,
            keys.get("ranks_per_node", value::at_least_one)?,
        );
        if let (Some(local), Some(other)) = per_node {
            ensure!(
                local == other,
                "{}: rccl has no_of_local_ranks {local} and ranks_per_node {other}; make them equal",
                file.name()
            );
        }
        let is_a_path = |path: &String| !path.eq_ignore_ascii_case("none") && path != "/dev/null";
        let config = Config {
            env_script: script.filter(is_a_path),
            tests_dir: keys.text("rccl_tests_dir")?.or(checkout),
            mpi_dir: keys.text("mpi_dir")?,
            result_file: keys.text("rccl_result_file")?.filter(is_a_path),
            pairwise_file: keys.text("pairwise_results_file")?.filter(is_a_path),
            nodes: keys.get("no_of_nodes", value::at_least_one)?,
            local_ranks: per_node.0.or(per_node.1),
            global_ranks: keys.get("no_of_global_ranks", value::at_least_one)?,
            variables: variables(&mut keys)?,
            search_paths: search_paths(&mut keys)?,
            launch_limit: keys
                .get("cvs_exec_timeout", value::at_least_one)?
                .map(|seconds| Duration::from_secs(seconds.into())),
            programs: keys.names("rccl_collective", program_name)?,
            options: options(&mut keys, file)?,
            regression: keys
                .sections("regression")?
                .first()
                .map(|section| Axes::load(section, file))
                .transpose()?
                .flatten(),
            flat_sweep: flat_sweep(&mut keys)?,
            limits: limits(&mut keys, file)?,
            watch: Watch {
                congestion: false,
                kernel_log: keys.switch("dmesg_during_test")?,
                ecc: keys.switch("report_ecc_delta")?,
                ecc_blocks: keys.names("report_ecc_blocks", value::one_of(&ECC_BLOCKS))?.unwrap_or_default(),
                nic_counters: keys.switch("cluster_snapshot_debug")?,
            },
        };
        if config.programs.as_ref().is_some_and(Vec::is_empty) || config.limits.data_types.is_empty() {
            bail!(
                "{}: rccl_collective or data_types is an empty list, so nothing would run; fill it, or remove the key",
                file.name()
            );
        }
        keys.0.into_iter().for_each(Section::finish);
        Ok(Some(config))
    }
}

fn options(keys: &mut Keys, file: &ConfigFile) -> Result<Options> {
    let usual = Options::default();
    let bytes = |text: &str| {
        size::parse(text).and_then(|bytes| if bytes > 0 { Ok(bytes) } else { Err("write 1 or more".into()) })
    };
    let factor = |text: &str| {
        value::count(text)
            .ok()
            .filter(|&factor| factor >= 2)
            .ok_or("write a whole number of 2 or more".into())
    };
    let end_bytes = keys.get("end_msg_size", bytes)?;
    let options = Options {
        start_bytes: keys.get("start_msg_size", bytes)?.unwrap_or(usual.start_bytes),
        end_bytes: end_bytes.unwrap_or(usual.end_bytes),
        is_end_required: end_bytes.is_some(),
        factor: keys.get("step_function", factor)?.unwrap_or(usual.factor),
        warmups: keys.get("warmup_iterations", value::count)?.unwrap_or(usual.warmups),
        iterations: keys.get("no_of_iterations", value::at_least_one)?.unwrap_or(usual.iterations),
        // The tool takes 0 cycles to mean for ever.
        cycles: keys.get("no_of_cycles", value::at_least_one)?.unwrap_or(usual.cycles),
        checks: keys.get("check_iteration_count", value::count)?.unwrap_or(usual.checks),
        gpus_per_process: keys.get("threads_per_gpu", value::at_least_one)?.unwrap_or(usual.gpus_per_process),
        timeout_seconds: keys.get("rccl_timeout", value::count)?,
        shows_algorithm: keys.switch("output_algo_proto_channels")?,
    };
    let [start, end] = [options.start_bytes, options.end_bytes].map(size::format);
    ensure!(
        !options.sizes().is_empty(),
        "{}: start_msg_size ({start}) is above end_msg_size ({end}); swap them",
        file.name()
    );
    let (rows, most) = (options.sizes().len() * options.cycles as usize, super::log::MOST_MEASUREMENTS / 2);
    ensure!(
        rows <= most,
        "{}: a launch would have {rows} rows, over the limit of {most}; lower no_of_cycles",
        file.name()
    );
    Ok(options)
}

fn variables(keys: &mut Keys) -> Result<BTreeMap<String, String>> {
    let mut variables = BTreeMap::new();
    for (key, variable) in VARIABLES {
        variables.extend(keys.text(key)?.map(|value| (variable.into(), value)));
    }
    // It names an interface. Open MPI 4 and 5 have different words for it.
    if let Some(interface) = keys.text("mpi_oob_port")?.or(keys.text("oob_port")?) {
        let names =
            ["OMPI_MCA_btl_tcp_if_include", "OMPI_MCA_oob_tcp_if_include", "PRTE_MCA_prte_if_include"];
        variables.extend(names.map(|name| (name.into(), interface.clone())));
    }
    // Left to itself, Open MPI takes UCX where that works and else ob1, which is what "auto" asks for.
    let layer = keys.get("mpi_pml", value::one_of(&["auto", "ucx", "ob1"]))?.filter(|layer| layer != "auto");
    variables.extend(layer.map(|layer| ("OMPI_MCA_pml".into(), layer)));
    Ok(variables)
}

fn search_paths(keys: &mut Keys) -> Result<Vec<(&'static str, String)>> {
    let mut paths = Vec::new();
    for key in ["rocm_path_var", "mpi_path_var"] {
        if let Some(root) = keys.text(key)? {
            let root = root.trim_end_matches('/');
            paths.extend([("PATH", format!("{root}/bin")), ("LD_LIBRARY_PATH", format!("{root}/lib"))]);
        }
    }
    paths.extend(keys.text("rccl_path_var")?.map(|path| ("LD_LIBRARY_PATH", path)));
    Ok(paths)
}

fn flat_sweep(keys: &mut Keys) -> Result<Option<Axes>> {
    let mut lists = BTreeMap::new();
    for (key, variable) in FLAT_SWEEPS {
        lists.extend(
            keys.names(key, value::text)?
                .filter(|values| !values.is_empty())
                .map(|values| (variable.into(), values)),
        );
    }
    Ok((!lists.is_empty()).then(|| Axes::independent(lists)))
}

fn limits(keys: &mut Keys, file: &ConfigFile) -> Result<Limits> {
    let fraction = |text: &str| {
        let fraction = value::positive(text).ok().filter(|&fraction| fraction <= 1.0);
        fraction.ok_or("write a fraction above 0 and at most 1, such as 0.95".into())
    };
    let tolerance = keys.get("bus_bw_tolerance", fraction).map_err(|error| format!("{error:#}"));
    if let Err(error) = &tolerance {
        keys.0.iter_mut().for_each(|section| drop(section.get_unless_empty("bus_bw_tolerance", value::text)));
        file.warn(&format!("verify_bus_bw cannot pass: {error}"));
    }
    let floor = |text: &str| if text.parse() == Ok(0.0) { Ok(0.0) } else { value::quantity(&["GB/s"])(text) };
    let mut references = References::default();
    for results in keys.sections("results")? {
        references.add(&results)?;
    }
    Ok(Limits {
        verifies_bus_bw: keys.switch("verify_bus_bw")?,
        verifies_bw_dip: keys.switch("verify_bw_dip")?,
        verifies_lat_dip: keys.switch("verify_lat_dip")?,
        tolerance: tolerance.map(|given| given.unwrap_or(DEFAULT_TOLERANCE)),
        nic_model: keys.text("nic_model")?.map(|name| nic_name(&name)),
        fabric: keys.get("fabric", value::one_of(&["scale_out", SCALE_UP]))?,
        data_types: keys
            .names("data_types", value::one_of(&DATA_TYPES))?
            .unwrap_or(Limits::default().data_types),
        references,
        pairwise_floor: keys.get("pairwise_min_bw", floor)?.unwrap_or(0.0),
    })
}
