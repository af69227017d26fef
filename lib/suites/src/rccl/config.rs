//! The `rccl` section. CVS has written its keys flat and in three groups; each is taken wherever it stands.

use std::collections::BTreeMap;
use std::iter::successors;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use cvs_model::config::units::quantity;
use cvs_model::config::{ConfigFile, Object, Parse, Schema, Section, value};
use cvs_model::{keys, size};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::collectives::{DATA_TYPES, program_name};
use super::log::MOST_ROWS;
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

keys! {
    /// The flags of rccl-tests.
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    pub struct Options from Keys {
        /// The smallest size (`-b`); k, m and g are powers of 1024 [default: 1024]
        pub start_bytes as "start_msg_size": u64 = get(bytes),
        /// The largest size (`-e`) [default: 16g]
        pub end_bytes as "end_msg_size": u64 = get(bytes),
        /// The config gave it, so a GPU that is too small for it leaves the run incomplete.
        #[schemars(skip)]
        pub is_end_required: bool,
        /// The factor from one size to the next (`-f`) [default: 2]
        pub factor as "step_function": u32 = get(factor),
        /// Iterations before the clock starts (`-w`) [default: 10]
        pub warmups as "warmup_iterations": u32 = get(value::count),
        /// Timed iterations of each size (`-n`) [default: 20]
        pub iterations as "no_of_iterations": u32 = get(value::at_least_one),
        /// Passes over all sizes (`-N`). It is never 0, which the tool takes to mean for ever [default: 1]
        pub cycles as "no_of_cycles": u32 = get(value::at_least_one),
        /// Iterations whose data is checked (`-c`) [default: 1]
        pub checks as "check_iteration_count": u32 = get(value::count),
        /// The GPUs of one process (`-g`) [default: 1]
        pub gpus_per_process as "threads_per_gpu": u32 = get(value::at_least_one),
        /// The tool's own time-out in seconds (`-T`).
        pub timeout_seconds as "rccl_timeout": Option<u32> = get(value::count),
        /// Pass the flag of that name, which nccl-tests and older rccl-tests refuse.
        pub shows_algorithm as "output_algo_proto_channels": bool = get(value::boolean),
    }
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
        successors(Some(self.start_bytes), next).take_while(|&size| size <= self.end_bytes).collect()
    }
}

keys! {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    pub struct Limits from Keys {
        /// Hold bus bandwidth to `results` times the tolerance. `true` also fails a case that has no entry there [default: on for each case that has one]
        pub verifies_bus_bw as "verify_bus_bw": bool = get(value::boolean),
        /// `results` alone turned that on, so a case that has none there is not held to one.
        #[serde(default)]
        #[schemars(skip)]
        pub is_bus_bw_implied: bool,
        /// At each size of `results`, bus bandwidth must reach 0.95 of that at the size before [default: false]
        pub verifies_bw_dip as "verify_bw_dip": bool = get(value::boolean),
        /// At each size of `results`, the time must reach 0.95 of that at the size before [default: false]
        pub verifies_lat_dip as "verify_lat_dip": bool = get(value::boolean),
        /// The share of `results` that must be reached. One that is not above 0 and at most 1 fails the check that needs it [default: 0.95]
        #[schemars(with = "f64")]
        pub tolerance as "bus_bw_tolerance": Result<f64, String> = tolerance(),
        /// Whose entries of `results` apply: `thor`, `connectx`, `ainic`, or a vendor's name for one [default: the nodes', else thor]
        pub nic_model: Option<String> = get_unless_empty(|name| Ok(nic_name(name))),
        /// `scale_up` or `scale_out`, which chooses among the entries of `results` [default: by the number of nodes]
        pub fabric: Option<String> = get(value::one_of(&["scale_out", SCALE_UP])),
        /// The types (`-d`), with one launch for each [default: float]
        pub data_types: Vec<String> = names(value::one_of(&DATA_TYPES)),
        /// The bus bandwidth to reach, in GB/s, by NIC, collective and size.
        #[schemars(with = "Object")]
        pub references as "results": References = references(),
        /// The least GB/s at the largest size for each group of two or more in `rccl_pairwise`, which uses no other limit of the config.
        #[serde(default)]
        pub pairwise_floor as "pairwise_min_bw": f64 = get(floor),
    }
}

impl Default for Limits {
    fn default() -> Limits {
        Limits {
            verifies_bus_bw: false,
            is_bus_bw_implied: false,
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

keys! {
    #[derive(Clone, Debug, Default)]
    pub struct Config from Keys {
        /// A script that every rank sources in bash. If it ends with an error, the test is not run.
        pub env_script as "env_source_script": Option<String> = path(),
        /// The directory of the programs, or the checkout above it [default: searched for]
        pub tests_dir as "rccl_tests_dir": Option<String> = text(),
        /// The directory that holds `mpirun` or `bin/mpirun` [default: PATH]
        pub mpi_dir: Option<String> = text(),
        /// Where CVS's result files go, besides the run directory.
        pub result_file as "rccl_result_file": Option<String> = path(),
        /// Where the result of `rccl_pairwise` goes, besides the run directory.
        pub pairwise_file as "pairwise_results_file": Option<String> = path(),
        /// The number of nodes. One that contradicts the allocation is refused; nodes that run alone, and `rccl_pairwise`, ignore it.
        pub nodes as "no_of_nodes": Option<u32> = get(value::at_least_one),
        /// Processes on each node [default: one for each GPU]
        pub local_ranks as "no_of_local_ranks": Option<u32> = get(value::at_least_one),
        /// Processes in all. It is held to the allocation as `no_of_nodes` is.
        pub global_ranks as "no_of_global_ranks": Option<u32> = get(value::at_least_one),
        /// The most seconds for one launch [default: no limit]
        #[schemars(with = "u32")]
        pub launch_limit as "cvs_exec_timeout": Option<Duration> = get(seconds),
        /// The programs to run [default: ten, or all-reduce in a regression]
        pub programs as "rccl_collective": Option<Vec<String>> = names(program_name),
        /// For `rccl_regression`: each variable to sweep, with its list of values. The value `default` leaves it alone.
        #[schemars(with = "std::collections::BTreeMap<String, Vec<String>>")]
        pub regression: Option<Axes> = axes(),
        #[schemars(flatten)]
        pub options: Options = beside(Options::read),
        #[schemars(flatten)]
        pub limits: Limits = beside(Limits::read),
        #[schemars(skip)]
        pub variables: BTreeMap<String, String>,
        /// Directories that go before those of a variable such as `PATH`, the last one first.
        #[schemars(skip)]
        pub search_paths: Vec<(&'static str, String)>,
        /// The flat layout's lists, which CVS sweeps in every multi-node run.
        #[schemars(skip)]
        pub flat_sweep: Option<Axes>,
        #[schemars(skip)]
        pub watch: Watch,
    }
}

keys! {
    /// The keys that are no field of `Config` as they stand.
    #[derive(Default)]
    struct Others from Keys {
        /// A checkout of rccl-tests, whose `build` has the programs. `rccl_tests_dir` wins over it.
        rccl_dir: Option<String> = text(),
        /// The same as `no_of_local_ranks`.
        ranks_per_node: Option<u32> = get(value::at_least_one),
        #[schemars(skip)]
        end_msg_size: Option<u64> = get(bytes),
        /// The interface for MPI's TCP traffic.
        mpi_oob_port: Option<String> = text(),
        /// The same as `mpi_oob_port`.
        oob_port: Option<String> = text(),
        /// `ucx`, `ob1`, or `auto` for Open MPI's own choice [default: auto]
        mpi_pml: Option<String> = get(value::one_of(&["auto", "ucx", "ob1"])),
        /// A ROCm that goes first on `PATH` and `LD_LIBRARY_PATH`.
        rocm_path_var: Option<String> = text(),
        /// An MPI that goes first on `PATH` and `LD_LIBRARY_PATH`.
        mpi_path_var: Option<String> = text(),
        /// A build of RCCL that goes first on `LD_LIBRARY_PATH`.
        rccl_path_var: Option<String> = text(),
        /// The kernel log must be readable, or the run is incomplete. It is watched wherever it can be read, with or without this key.
        dmesg_during_test: bool = get(value::boolean),
        /// The GPUs' ECC counters must be readable, and are printed for each node after each test.
        report_ecc_delta: bool = get(value::boolean),
        /// The ECC blocks that are printed and warned of [default: all]
        report_ecc_blocks: Vec<String> = names(value::one_of(&ECC_BLOCKS)),
        /// The NICs' counters must be readable, and their retries, drops and congestion are reported.
        cluster_snapshot_debug: bool = get(value::boolean),
    }
}

/// The section and its groups, as one set of keys.
pub(crate) struct Keys<'a> {
    file: &'a ConfigFile,
    groups: Vec<Section<'a>>,
}

impl<'a> Keys<'a> {
    fn agreed<T: PartialEq>(
        &mut self,
        key: &str,
        mut read: impl FnMut(&mut Section<'a>) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let mut found = None;
        for section in &mut self.groups {
            match (read(section)?, &found) {
                (Some(again), Some(first)) if again != *first => {
                    let member = section.members().find(|member| member.key().eq_ignore_ascii_case(key));
                    let fix = "is also given in another group, with another value; keep one";
                    return Err(member.expect("it was just read").error(fix));
                }
                (value, _) => found = found.or(value),
            }
        }
        Ok(found)
    }

    fn get<T: PartialEq>(&mut self, key: &'static str, parse: impl Parse<T>) -> Result<Option<T>> {
        self.agreed(key, |section| section.get(key, &parse))
    }

    fn get_unless_empty(&mut self, key: &'static str, parse: impl Parse<String>) -> Result<Option<String>> {
        self.agreed(key, |section| section.get_unless_empty(key, &parse))
    }

    fn text(&mut self, key: &'static str) -> Result<Option<String>> {
        self.get_unless_empty(key, value::text)
    }

    fn path(&mut self, key: &'static str) -> Result<Option<String>> {
        Ok(self.text(key)?.filter(|path| !path.eq_ignore_ascii_case("none") && path != "/dev/null"))
    }

    /// Without its repeats.
    fn names(&mut self, key: &'static str, parse: impl Parse<String>) -> Result<Option<Vec<String>>> {
        let names = self.agreed(key, |section| section.words(key, &parse))?;
        Ok(names.map(|all| all.into_iter().unique().collect()))
    }

    /// For a field whose own keys stand among the others.
    fn beside<T>(&mut self, _: &str, read: fn(&mut Keys) -> Result<T>) -> Result<Option<T>> {
        read(self).map(Some)
    }

    fn sections(&mut self, key: &'static str) -> Result<Vec<Section<'a>>> {
        self.groups.iter_mut().filter_map(|section| section.section(key).transpose()).collect()
    }

    fn axes(&mut self, key: &'static str) -> Result<Option<Axes>> {
        self.sections(key)?.first().map_or(Ok(None), |section| Axes::load(section, self.file))
    }

    fn references(&mut self, key: &'static str) -> Result<Option<References>> {
        let mut references = References::default();
        self.sections(key)?.iter().try_for_each(|results| references.add(results))?;
        Ok(Some(references))
    }

    fn tolerance(&mut self, key: &'static str) -> Result<Option<Result<f64, String>>> {
        let tolerance = self.get(key, fraction).map_err(|error| format!("{error:#}"));
        if let Err(error) = &tolerance {
            self.groups.iter_mut().for_each(|section| section.accept(&[key]));
            self.file.warn(&format!("verify_bus_bw cannot pass: {error}"));
        }
        Ok(tolerance.transpose())
    }
}

impl Config {
    pub fn load(file: &ConfigFile) -> Result<Option<Config>> {
        let Some(mut top) = file.top().section("rccl")? else { return Ok(None) };
        let mut groups: Vec<_> =
            GROUPS.iter().filter_map(|name| top.section(name).transpose()).try_collect()?;
        groups.push(top);
        let mut keys = Keys { file, groups };
        let (mut config, others) = (Config::read(&mut keys)?, Others::read(&mut keys)?);
        if keys.get("verify_bus_bw", value::boolean)?.is_none()
            && config.limits.references != References::default()
        {
            (config.limits.verifies_bus_bw, config.limits.is_bus_bw_implied) = (true, true);
        }
        config.options.is_end_required = others.end_msg_size.is_some();
        config.local_ranks = config.local_ranks.or(others.ranks_per_node);
        config.check(&others).map_err(|error| anyhow::anyhow!("{}: {error}", file.name()))?;
        (config.variables, config.search_paths) = (variables(&mut keys, &others)?, search_paths(&others));
        config.flat_sweep = flat_sweep(&mut keys)?;
        let built = others.rccl_dir.map(|checkout| format!("{}/build", checkout.trim_end_matches('/')));
        config.tests_dir = config.tests_dir.or(built);
        config.watch = Watch {
            congestion: false,
            kernel_log: others.dmesg_during_test,
            ecc: others.report_ecc_delta,
            ecc_blocks: others.report_ecc_blocks,
            nic_counters: others.cluster_snapshot_debug,
        };
        keys.groups.into_iter().try_for_each(Section::finish)?;
        Ok(Some(config))
    }

    /// Adds our section to the schema of a file.
    pub fn describe(file: Schema) -> Schema {
        let own = Schema::of::<Config>()
            .and::<Others>()
            .with_each::<String>(VARIABLES.map(|(key, name)| (key, format!("Sets `{name}` for every rank."))))
            .with_each::<Vec<String>>(FLAT_SWEEPS.map(|(key, name)| {
                (key, format!("Values of `{name}`, which every run across nodes sweeps."))
            }))
            .with(
                GROUPS,
                Schema::like("rccl")
                    .about("A group of these same keys. Any key may stand in any group, or in none."),
            );
        file.with(["rccl"], own.about("The collectives of RCCL or NCCL."))
    }

    fn check(&self, others: &Others) -> Result<()> {
        if let Some((local, other)) = self.local_ranks.zip(others.ranks_per_node).filter(|(a, b)| a != b) {
            bail!("rccl has no_of_local_ranks {local} and ranks_per_node {other}; make them equal");
        }
        let [start, end] = [self.options.start_bytes, self.options.end_bytes].map(size::format);
        let rows = self.options.sizes().len() * self.options.cycles as usize;
        ensure!(rows > 0, "start_msg_size ({start}) is above end_msg_size ({end}); swap them");
        if rows > MOST_ROWS {
            bail!("a launch would have {rows} rows, over the limit of {MOST_ROWS}; lower no_of_cycles");
        }
        ensure!(
            !self.programs.as_ref().is_some_and(Vec::is_empty) && !self.limits.data_types.is_empty(),
            "rccl_collective or data_types is an empty list, so nothing would run; fill it, or remove the key"
        );
        Ok(())
    }
}

fn bytes(text: &str) -> Result<u64, String> {
    Some(size::parse(text)?).filter(|&bytes| bytes > 0).ok_or("write 1 or more".into())
}

fn factor(text: &str) -> Result<u32, String> {
    value::count(text).ok().filter(|&factor| factor >= 2).ok_or("write a whole number of 2 or more".into())
}

fn seconds(text: &str) -> Result<Duration, String> {
    value::at_least_one(text).map(|seconds| Duration::from_secs(seconds.into()))
}

fn fraction(text: &str) -> Result<f64, String> {
    let fraction = value::positive(text).ok().filter(|&fraction| fraction <= 1.0);
    fraction.ok_or("write a fraction above 0 and at most 1, such as 0.95".into())
}

fn floor(text: &str) -> Result<f64, String> {
    if text.parse() == Ok(0.0) { Ok(0.0) } else { quantity("GB/s")(text) }
}

fn variables(keys: &mut Keys, others: &Others) -> Result<BTreeMap<String, String>> {
    let mut variables = BTreeMap::new();
    for (key, variable) in VARIABLES {
        variables.extend(keys.text(key)?.map(|value| (variable.into(), value)));
    }
    // It names an interface. Open MPI 4 and 5 have different words for it.
    if let Some(interface) = others.mpi_oob_port.as_ref().or(others.oob_port.as_ref()) {
        let names =
            ["OMPI_MCA_btl_tcp_if_include", "OMPI_MCA_oob_tcp_if_include", "PRTE_MCA_prte_if_include"];
        variables.extend(names.map(|name| (name.into(), interface.clone())));
    }
    // Left to itself, Open MPI takes UCX where that works and else ob1, which is what "auto" asks for.
    let layer = others.mpi_pml.clone().filter(|layer| layer != "auto");
    variables.extend(layer.map(|layer| ("OMPI_MCA_pml".into(), layer)));
    Ok(variables)
}

fn search_paths(others: &Others) -> Vec<(&'static str, String)> {
    let roots =
        others.rocm_path_var.iter().chain(&others.mpi_path_var).map(|root| root.trim_end_matches('/'));
    let paths =
        roots.flat_map(|root| [("PATH", format!("{root}/bin")), ("LD_LIBRARY_PATH", format!("{root}/lib"))]);
    paths.chain(others.rccl_path_var.clone().map(|path| ("LD_LIBRARY_PATH", path))).collect()
}

fn flat_sweep(keys: &mut Keys) -> Result<Option<Axes>> {
    let mut lists = BTreeMap::new();
    for (key, variable) in FLAT_SWEEPS {
        let values = keys.names(key, value::text)?.filter(|values| !values.is_empty());
        lists.extend(values.map(|values| (variable.into(), values)));
    }
    Ok((!lists.is_empty()).then(|| Axes::independent(lists)))
}
