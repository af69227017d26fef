//! The choices that a flag or CVS's `ibperf` section can make.

use anyhow::Result;
use clap::ValueEnum;
use cvs_model::config::units::quantity;
use cvs_model::config::{ConfigFile, Object, Parse, Section, value};
use cvs_model::text::suggestion;
use cvs_model::{keys, size};
use itertools::{Itertools, iproduct};

use super::plan::{CONNECTIVITY, Case, Expected, Limits, Pairing};

const BANDWIDTH: [&str; 3] = ["ib_write_bw", "ib_read_bw", "ib_send_bw"];
const LATENCY: [&str; 3] = ["ib_write_lat", "ib_read_lat", "ib_send_lat"];

pub const CASES: [(&str, &str); 11] = [
    ("ib_write_bw", "Bandwidth of RDMA writes"),
    ("ib_read_bw", "Bandwidth of RDMA reads"),
    ("ib_send_bw", "Bandwidth of sends"),
    ("ib_write_lat", "Latency of RDMA writes: half a round trip"),
    ("ib_read_lat", "Latency of RDMA reads: a whole round trip"),
    ("ib_send_lat", "Latency of sends: half a round trip"),
    (CONNECTIVITY, "A few messages between every two nodes, on each rail; only when named"),
    ("test_ib_bw_perf", "The bandwidth tests"),
    ("test_ib_lat_perf", "The latency tests"),
    ("test_build_ib_bw_perf_chart", "The bandwidth tests, for the report's ib_bw_pps_perf.xlsx"),
    ("test_build_ib_lat_perf_chart", "The latency tests, for the report's ib_lat_perf.xlsx"),
];

/// Two full packets at the largest MTU, so that a switch which drops those shows.
const CONNECTIVITY_BYTES: u64 = 8192;
const LIMITS: &str = "Limits";

keys! {
    // `None` leaves the choice to the next in line.
    #[derive(Clone, Debug, Default, clap::Args)]
    #[group(skip)]
    pub struct Config from Section {
        /// A test to run, which --list shows; repeat it for more [default: all but connectivity]
        #[arg(long = "test", value_name = "TEST", value_delimiter = ',', value_parser = case)]
        #[schemars(skip)]
        tests: Vec<String>,

        /// Message sizes [default: 64K for bandwidth, 2 for latency]
        #[arg(short = 's', long, alias = "size", value_name = "SIZES", value_delimiter = ',', value_parser = message_size)]
        sizes as "msg_size_list": Vec<u64> = by(list(message_size)),

        /// Numbers of queue pairs, for bandwidth [default: 8, or 1 on software RDMA]
        #[arg(short = 'q', long, value_name = "COUNTS", value_delimiter = ',', value_parser = value::at_least_one)]
        qps as "qp_count_list": Vec<u32> = by(list(value::at_least_one)),

        /// Length of each run of bandwidth [default: 4, or 2 on software RDMA]
        #[arg(short = 'D', long, value_name = "SECONDS", value_parser = value::at_least_one)]
        pub duration: Option<u32> = get(value::at_least_one),

        /// Measure the two directions in turn, not at once, as on software RDMA
        #[arg(short = 'U', long, num_args = 0, default_missing_value = "true")]
        unidirectional: Option<bool> = get(value::boolean),

        /// Which NICs meet [default: neighbours; all for connectivity; loopback with one rank]
        #[arg(long, ignore_case = true)]
        #[schemars(with = "String", description = "Which NICs meet, as `--pairing` says.")]
        pairing: Option<Pairing> = get(pairing),

        /// The same as --pairing loopback
        #[arg(long, conflicts_with = "pairing")]
        #[schemars(skip)]
        loopback: bool,

        /// The fabric has no route between rails, so no NIC meets one of another rail
        #[arg(long, num_args = 0, default_missing_value = "true")]
        pub rail_only: Option<bool> = get(value::boolean),

        /// The RDMA devices to test, each as NAME[:PORT][=GPU's PCI address] [default: the back-end NICs]
        #[arg(short = 'd', long, alias = "device", value_name = "NICS", value_delimiter = ',', value_parser = Wanted::parse)]
        #[schemars(with = "Vec<String>")]
        pub devices: Vec<Wanted> = by(list(one_device)),

        /// Where the buffers are [default: gpu, where the node has one]
        #[arg(long, value_name = "gpu|host", value_parser = value::one_of(&["gpu", "host"]))]
        pub memory: Option<String> = get(value::one_of(&["gpu", "host"])),

        /// Reach GPUs only through the peer memory module [default: that or dmabuf, whichever works]
        #[arg(long = "no-dmabuf", num_args = 0, default_missing_value = "false")]
        #[schemars(description = "`false` reaches GPUs only through the peer memory module, and `true` tries dmabuf first on NVIDIA too.")]
        pub dmabuf: Option<bool> = get(value::boolean),

        /// RoCE's GID index, or rccl for $NCCL_IB_GID_INDEX [default: each NIC's routable one]
        #[arg(short = 'x', long, value_name = "INDEX", value_parser = or_rccls("NCCL_IB_GID_INDEX"))]
        pub gid_index: Option<u32> = get(or_rccls("NCCL_IB_GID_INDEX")),

        /// RoCE's traffic class, or rccl for $NCCL_IB_TC
        #[arg(long, value_name = "CLASS", value_parser = or_rccls("NCCL_IB_TC"))]
        pub tclass: Option<u32> = get(or_rccls("NCCL_IB_TC")),

        /// The first TCP port for perftest's handshake; one that is taken is passed over [default: 18515]
        #[arg(short = 'p', long, value_parser = port)]
        pub port as "port_no": Option<u16> = get(port),

        /// The network interface for perftest's handshake [default: that of the host's name]
        #[arg(long, value_name = "NAME")]
        pub interface: Option<String> = get(value::text),

        /// Fail bandwidth below this fraction of the best [default: 0.9 of the median]
        #[arg(help_heading = LIMITS, long, value_name = "FRACTION", value_parser = value::btol)]
        btol: Option<f64> = get(value::btol),

        /// Fail latency above this multiple of the least [default: twice the median]
        #[arg(help_heading = LIMITS, long, value_name = "FACTOR", value_parser = value::ltol)]
        ltol: Option<f64> = get(value::ltol),

        /// Fail bandwidth of 64K and up below this fraction of the port or its PCIe link; 0 for no limit from the hardware [default: 0.85]
        #[arg(help_heading = LIMITS, long, value_name = "FRACTION", value_parser = floor)]
        floor: Option<f64> = get(floor),

        /// The programs of bandwidth to run, where no case is named.
        #[arg(skip)]
        bandwidth_tests as "ib_bw_test_list": Option<Vec<String>> = by(list(value::one_of(&BANDWIDTH))),
        /// The programs of latency to run, where no case is named.
        #[arg(skip)]
        latency_tests as "ib_lat_test_list": Option<Vec<String>> = by(list(value::one_of(&LATENCY))),
        /// Limits, by program, size and queue pairs in Gb/s, or by program and size in microseconds. They take the place of the hardware's.
        #[arg(skip)]
        #[schemars(with = "Object")]
        expected as "expected_results": Vec<Expected> = within(expected),
        /// perftest is built, and looked for, under this directory's `perftest`.
        #[arg(skip)]
        pub install_dir: Option<String> = get(value::text),
        /// The ROCm to build perftest for. It may stay `<changeme>`.
        #[arg(skip)]
        pub rocm_dir: Option<String> = by(unless_unfilled),
        /// `false` keeps `install` from building perftest.
        #[arg(skip)]
        pub may_install as "install_perf_package": Option<bool> = get(value::boolean),
        /// `false` turns `expected_results` off.
        #[arg(skip)]
        verify_bw: Option<bool> = get(value::boolean),
    }
}

/// A NIC that the user named.
#[derive(Clone, Debug)]
pub struct Wanted {
    pub device: String,
    pub port: Option<u32>,
    pub gpu: Option<String>,
}

impl Wanted {
    fn parse(text: &str) -> Result<Wanted, String> {
        let (nic, gpu) =
            text.split_once('=').map_or((text, None), |(nic, gpu)| (nic, Some(gpu.trim().to_lowercase())));
        let (device, port) =
            nic.trim().split_once(':').map_or((nic.trim(), None), |(device, port)| (device, Some(port)));
        let port = port.map(value::at_least_one).transpose().ok().filter(|_| !device.is_empty());
        let port = port.ok_or("write a device such as mlx5_0, mlx5_0:2 or mlx5_0=0000:05:00.0")?;
        Ok(Wanted { device: device.into(), port, gpu })
    }
}

fn case(text: &str) -> Result<String, String> {
    let names = CASES.map(|case| case.0);
    let known = names.iter().find(|name| name.eq_ignore_ascii_case(text.trim()));
    let fix = || format!("write one of {}{}", names.join(", "), suggestion(text, names));
    known.map(|name| name.to_string()).ok_or_else(fix)
}

fn message_size(text: &str) -> Result<u64, String> {
    let bytes = size::parse(text)?;
    if (1..=1 << 30).contains(&bytes) { Ok(bytes) } else { Err("write a size from 1 to 1G".into()) }
}

fn port(text: &str) -> Result<u16, String> {
    let port = value::count(text).ok().filter(|port| (1024..=60_000).contains(port));
    port.map(|port| port as u16).ok_or("write a port from 1024 to 60000".into())
}

fn floor(text: &str) -> Result<f64, String> {
    let share = if text.parse() == Ok(0.0) { Ok(0.0) } else { value::btol(text) };
    share.map_err(|_| "write a fraction of the port's rate, such as 0.6".into())
}

fn pairing(text: &str) -> Result<Pairing, String> {
    Pairing::from_str(text, true).map_err(|_| "write neighbours, leaves, all, rails or loopback".into())
}

fn or_rccls(variable: &'static str) -> impl Fn(&str) -> Result<u32, String> + Clone {
    move |text| {
        let byte = |text: &str| value::count(text.trim()).ok().filter(|&number| number < 256);
        if !text.eq_ignore_ascii_case("rccl") {
            return byte(text).ok_or("write a number from 0 to 255, or rccl".into());
        }
        let fix = format!("set {variable} to a number first, as RCCL's environment script does");
        byte(&std::env::var(variable).unwrap_or_default()).ok_or(fix)
    }
}

fn one_device(text: &str) -> Result<Wanted, String> {
    value::words(text)?.iter().exactly_one().map_err(|_| "write a device such as mlx5_0")?;
    Wanted::parse(text)
}

fn or<T>(own: Vec<T>, other: Vec<T>) -> Vec<T> {
    if own.is_empty() { other } else { own }
}

/// A JSON list, or one string with separators. `64 K` is one size.
fn list<T>(parse: impl Parse<T>) -> impl Fn(&mut Section, &'static str) -> Result<Option<Vec<T>>> {
    let each = move |text: &str| match parse(text) {
        Ok(one) => Ok(vec![one]),
        Err(fix) if text.is_empty() => Err(fix),
        Err(_) => value::words(text)?.iter().map(|word| parse(word)).collect(),
    };
    move |section, key| Ok(section.list(key, &each)?.map(|lists| lists.into_iter().flatten().collect()))
}

/// CVS's sample leaves `<changeme>` for ROCm's place, to have it found.
fn unless_unfilled(section: &mut Section, key: &'static str) -> Result<Option<String>> {
    Ok(section.get_unless_empty(key, value::text).unwrap_or_default())
}

fn expected(section: Section) -> Result<Vec<Expected>> {
    let mut all: Vec<Expected> = Vec::new();
    for of_program in section.members() {
        let program = case(of_program.key()).ok().filter(|name| name.starts_with("ib_"));
        let program =
            program.ok_or_else(|| of_program.error("is not a program; write one such as ib_write_bw"))?;
        let unit = if program.ends_with("_lat") { "us" } else { "Gb/s" };
        let sizes = of_program.section()?;
        for of_size in sizes.members() {
            let size_bytes =
                message_size(of_size.key()).map_err(|fix| of_size.error(&format!("is not a size; {fix}")))?;
            let mut limits = Vec::new();
            match of_size.section() {
                Ok(counts) if program.ends_with("_bw") => {
                    for of_count in counts.members() {
                        let count = value::at_least_one(of_count.key().trim()).map_err(|_| {
                            of_count.error("is not a number of queue pairs; write one such as 8")
                        })?;
                        limits.push((Some(count), of_count.get(quantity(unit))?));
                    }
                }
                _ => limits.push((None, of_size.get(quantity(unit))?)),
            }
            for (queue_pairs, value) in limits {
                let is_same_run = |other: &&Expected| {
                    (&other.program, other.size_bytes) == (&program, size_bytes)
                        && other.queue_pairs.zip(queue_pairs).is_none_or(|(a, b)| a == b)
                };
                if all.iter().filter(is_same_run).any(|other| other.value != value) {
                    return Err(of_size.error("has two different limits for one run; keep one"));
                }
                all.push(Expected { program: program.clone(), size_bytes, queue_pairs, value });
            }
        }
    }
    Ok(all)
}

impl Config {
    pub fn load(file: &ConfigFile) -> Result<Option<Config>> {
        let Some(mut section) = file.top().section("ibperf")? else { return Ok(None) };
        let mut config = Config::read(&mut section)?;
        if config.verify_bw == Some(false) && !config.expected.is_empty() {
            file.warn("verify_bw is false, so expected_results does not apply");
            config.expected.clear();
        }
        section.finish()?;
        Ok(Some(config))
    }

    /// These flags, with what they leave open taken from a file.
    pub fn or(self, file: Config) -> Config {
        Config {
            tests: self.tests,
            sizes: or(self.sizes, file.sizes),
            qps: or(self.qps, file.qps),
            devices: or(self.devices, file.devices),
            duration: self.duration.or(file.duration),
            unidirectional: self.unidirectional.or(file.unidirectional),
            pairing: self.pairing.or(file.pairing),
            loopback: self.loopback,
            rail_only: self.rail_only.or(file.rail_only),
            memory: self.memory.or(file.memory),
            dmabuf: self.dmabuf.or(file.dmabuf),
            gid_index: self.gid_index.or(file.gid_index),
            tclass: self.tclass.or(file.tclass),
            port: self.port.or(file.port),
            interface: self.interface.or(file.interface),
            btol: self.btol.or(file.btol),
            ltol: self.ltol.or(file.ltol),
            floor: self.floor.or(file.floor),
            ..file
        }
    }

    pub fn limits(&self) -> Limits {
        Limits { btol: self.btol, ltol: self.ltol, floor: self.floor, expected: self.expected.clone() }
    }

    /// The small messages come first: a NIC that passes them and hangs on large ones has an MTU problem.
    fn selected(&self) -> Vec<&'static str> {
        let is_selected = |&name: &&str| {
            let (group, listed) = match name.ends_with("_lat") {
                true => ("_lat_perf", &self.latency_tests),
                false => ("_bw_perf", &self.bandwidth_tests),
            };
            let is_listed = name != CONNECTIVITY
                && listed.as_ref().is_none_or(|listed| listed.iter().any(|one| one == name));
            let has_its_group = self.tests.is_empty() || self.tests.iter().any(|test| test.contains(group));
            self.tests.iter().any(|test| test == name) || (is_listed && has_its_group)
        };
        LATENCY.into_iter().chain([CONNECTIVITY]).chain(BANDWIDTH).filter(is_selected).collect()
    }

    /// Software RDMA is limited by the CPU, and loses packets when both ends send or queues are long.
    pub fn cases(&self, ranks: u32, is_software: bool) -> Vec<Case> {
        let sizes = |usual: u64| or(self.sizes.clone(), vec![usual]);
        let counts = or(self.qps.clone(), vec![if is_software { 1 } else { 8 }]);
        let mut cases = Vec::new();
        for test in self.selected() {
            let (sizes, counts, usual) = match test {
                CONNECTIVITY => (vec![CONNECTIVITY_BYTES], vec![Some(1)], Pairing::All),
                _ if test.ends_with("_lat") => (sizes(2), vec![None], Pairing::Neighbours),
                _ => (sizes(64 << 10), counts.iter().copied().map(Some).collect(), Pairing::Neighbours),
            };
            let usual = if ranks == 1 { Pairing::Loopback } else { usual };
            let pairing = Some(if self.loopback { Pairing::Loopback } else { self.pairing.unwrap_or(usual) });
            for (size_bytes, queue_pairs) in iproduct!(sizes, counts) {
                let is_bidirectional = queue_pairs.is_some() && !self.unidirectional.unwrap_or(is_software);
                let case = Case { test: test.into(), size_bytes, queue_pairs, is_bidirectional, pairing };
                cases.extend((!cases.contains(&case)).then_some(case));
            }
        }
        cases
    }
}
