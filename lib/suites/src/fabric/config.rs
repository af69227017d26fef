//! The choices that a flag or the `fabric` section can make. The keys are the flags' long names.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cvs_model::config::units::quantity;
use cvs_model::config::value::{self, btol, ltol};
use cvs_model::config::{ConfigFile, Section};
use cvs_model::{keys, size};
use itertools::Itertools;
use strum::IntoEnumIterator;

use super::catalogue::Test;
use super::settings::{Kernel, Pairing, Settings};

/// MPI counts a message's bytes in an `int`.
const MOST_MESSAGE_BYTES: u64 = 1 << 30;
const MOST_MEMORY_PASSES: u32 = 100_000;

const PAIRS: &str = "Pairs of ranks";
const PROBES: &str = "Probes of the paths";
const GROUPS: &str = "Collectives, rings and soak";
const MEMORY: &str = "Memory";
const GPUS: &str = "GPUs";
const LIMITS: &str = "Limits";

keys! {
    // `None` leaves the choice to the next in line.
    #[derive(Clone, Debug, Default, clap::Args)]
    pub struct Config from Section {
        /// The tests to run, which --list shows [default: bw and lat]
        #[arg(short = 'd', long = "test", value_name = "TEST", value_delimiter = ',', value_parser = Test::named)]
        #[schemars(with = "Vec<String>")]
        pub tests: Vec<Test> = words(Test::named),

        /// Judge the first value, and do not measure a slow one again
        #[arg(short = 'x', long = "no-retest", num_args = 0, default_missing_value = "false")]
        #[schemars(description = "`false` judges the first value, and does not measure a slow one again.")]
        retest: Option<bool> = get(value::boolean),

        /// Do not have cvs run probe the paths for loss, slow uplinks and miswiring
        #[arg(help_heading = PROBES, long = "no-probes", num_args = 0, default_missing_value = "false")]
        #[schemars(description = "`false` goes without the probes of the paths.")]
        probes: Option<bool> = get(value::boolean),

        /// The probes' traffic class, from 0 to 255, as RoCE has it [default: $NCCL_IB_TC, else 0]
        #[arg(help_heading = PROBES, long, value_name = "CLASS", value_parser = traffic_class)]
        traffic_class: Option<u8> = get(traffic_class),

        /// Measure only one round of pairs: the lower half of the ranks against the upper half
        #[arg(help_heading = PAIRS, short = 'q', long, num_args = 0, default_missing_value = "true", group = "pairing")]
        quick: Option<bool> = get(value::boolean),

        /// Measure each node with a few partners and through its uplink, in at most 11 rounds
        #[arg(help_heading = PAIRS, long, num_args = 0, default_missing_value = "true", group = "pairing")]
        sparse: Option<bool> = get(value::boolean),

        /// Messages in each measurement of bw, bisect_bw and soak [default: 16]
        #[arg(help_heading = PAIRS, short = 'b', long, value_name = "ITERS", value_parser = value::at_least_one)]
        biters: Option<u32> = get(value::at_least_one),

        /// Size of each message of bw, bisect_bw and soak [default: 32M]
        #[arg(help_heading = PAIRS, short = 'B', long, value_name = "SIZE", value_parser = bandwidth_size)]
        bsize: Option<u64> = get(bandwidth_size),

        /// Measure the two directions in turn, not at once
        #[arg(help_heading = PAIRS, short = 'U', long, num_args = 0, default_missing_value = "true")]
        unidirectional: Option<bool> = get(value::boolean),

        /// Round trips in each measurement of lat [default: 1024]
        #[arg(help_heading = PAIRS, short = 'l', long, value_name = "ITERS", value_parser = value::at_least_one)]
        liters: Option<u32> = get(value::at_least_one),

        /// Size of each message of lat [default: 0]
        #[arg(help_heading = PAIRS, short = 'L', long, value_name = "SIZE", value_parser = message_size)]
        lsize: Option<u64> = get(message_size),

        /// Operations in each measurement of a collective [default: 10000]
        #[arg(help_heading = GROUPS, short = 'n', long, value_name = "ITERS", value_parser = value::at_least_one)]
        niter: Option<u32> = get(value::at_least_one),

        /// Size of a collective's larger buffer [default: 8, and 1M for the nccl_ tests]
        #[arg(help_heading = GROUPS, long, value_name = "SIZE", value_parser = bandwidth_size)]
        csize: Option<u64> = get(bandwidth_size),

        /// Messages on each link of a ring [default: 512]
        #[arg(help_heading = GROUPS, short = 'e', long, value_name = "ITERS", value_parser = value::at_least_one)]
        beffi: Option<u32> = get(value::at_least_one),

        /// Size of each message on a ring [default: 32M]
        #[arg(help_heading = GROUPS, short = 'E', long, value_name = "SIZE", value_parser = bandwidth_size)]
        beffs: Option<u64> = get(bandwidth_size),

        /// Add the soak test, for this long: 90s, 2h, or a number of minutes [default with -d soak: 10m]
        #[arg(help_heading = GROUPS, long, visible_alias = "traffic", value_name = "TIME", value_parser = soak_time)]
        #[schemars(with = "String")]
        pub soak: Option<Duration> = get(soak_time),

        /// Passes of mb over its arrays [default: 16]
        #[arg(help_heading = MEMORY, short = 'I', long, value_name = "ITERS", value_parser = memory_passes)]
        mbiters: Option<u32> = get(memory_passes),

        /// Size of each array of mb, over all threads [default: 4 times the L3 caches]
        #[arg(help_heading = MEMORY, long, value_name = "SIZE", value_parser = array_size)]
        mbsize: Option<u64> = get(array_size),

        /// What mb does: add, copy, scale or triad; give several for more [default: triad]
        #[arg(help_heading = MEMORY, short = 'm', long, value_name = "TYPE", value_delimiter = ',', value_parser = kernel)]
        #[schemars(with = "Vec<String>")]
        memtest: Vec<Kernel> = words(kernel),

        /// Round trips in each measurement of latency between GPUs [default: 1024]
        #[arg(help_heading = GPUS, short = 'k', long, value_name = "ITERS", value_parser = value::at_least_one)]
        gpulati: Option<u32> = get(value::at_least_one),

        /// Size of each message of latency between GPUs [default: 8, which 0 also means]
        #[arg(help_heading = GPUS, short = 'K', long, value_name = "SIZE", value_parser = message_size)]
        gpulats: Option<u64> = get(message_size),

        /// Messages in each measurement of bandwidth between GPUs [default: 64]
        #[arg(help_heading = GPUS, short = 'a', long, value_name = "ITERS", value_parser = value::at_least_one)]
        gpubwi: Option<u32> = get(value::at_least_one),

        /// Size of each message of bandwidth between GPUs [default: 1M]
        #[arg(help_heading = GPUS, short = 'A', long, value_name = "SIZE", value_parser = bandwidth_size)]
        gpubws: Option<u64> = get(bandwidth_size),

        /// Copies in each measurement of gpumb [default: 16]
        #[arg(help_heading = GPUS, short = 'j', long, value_name = "ITERS", value_parser = value::at_least_one)]
        gpumbi: Option<u32> = get(value::at_least_one),

        /// Size of each copy of gpumb [default: 256M, which 0 also means]
        #[arg(help_heading = GPUS, short = 'J', long, value_name = "SIZE", value_parser = message_size)]
        gpumbs: Option<u64> = get(message_size),

        /// Pair only corresponding GPUs, and not each with each
        #[arg(help_heading = GPUS, short = 'z', long, num_args = 0, default_missing_value = "true")]
        bygpu: Option<bool> = get(value::boolean),

        /// Give MPI the GPU's memory, and do not copy through the host
        #[arg(help_heading = GPUS, short = 'G', long, num_args = 0, default_missing_value = "true")]
        gpudirect: Option<bool> = get(value::boolean),

        /// Fail bandwidth below this fraction of the best, as ClusterKit does with 0.93 [default: 0.9 of the median]
        #[arg(help_heading = LIMITS, short = 'u', long, value_name = "FRACTION", value_parser = btol)]
        btol: Option<f64> = get(btol),

        /// Fail latency above this multiple of the least, as ClusterKit does with 2.1 [default: twice the median]
        #[arg(help_heading = LIMITS, short = 't', long, value_name = "FACTOR", value_parser = ltol)]
        ltol: Option<f64> = get(ltol),

        /// Fail bw below this, whatever the peers have
        #[arg(help_heading = LIMITS, long, value_name = "MB/S", value_parser = limit_of(Test::Bandwidth))]
        min_bandwidth: Option<f64> = get(limit_of(Test::Bandwidth)),

        /// Fail lat above this, whatever the peers have
        #[arg(help_heading = LIMITS, long, value_name = "US", value_parser = limit_of(Test::Latency))]
        max_latency: Option<f64> = get(limit_of(Test::Latency)),

        /// The fabric's uplinks carry 1/RATIO of what its nodes can send, by design: 2 for 2:1 [default: 1]
        #[arg(help_heading = LIMITS, long, value_name = "RATIO", value_parser = oversubscription)]
        oversubscription: Option<f64> = get(oversubscription),

        /// A fixed limit for any test, in MB/s or us, such as mb=400000; for soak, the largest fall in per cent
        #[arg(help_heading = LIMITS, long = "limit", value_name = "TEST=VALUE", value_parser = named_limit)]
        #[schemars(with = "std::collections::BTreeMap<String, f64>")]
        #[schemars(description = r#"A fixed limit for any test, in MB/s or us: `{"mb": 400000}`. For `soak`, the largest fall in per cent."#)]
        limits: Vec<(Test, f64)> = within(limits),
    }
}

impl Config {
    /// `None` where the file has no such section.
    pub fn load(file: &ConfigFile) -> Result<Option<Config>> {
        let config = file.top().within("fabric", |section| section.into_keys(Config::read))?;
        config.iter().try_for_each(Config::check).with_context(|| file.name().to_owned())?;
        Ok(config)
    }

    /// Refuses two limits for one test, of which one would be lost.
    pub fn check(&self) -> Result<()> {
        let own = [(Test::Bandwidth, self.min_bandwidth), (Test::Latency, self.max_latency)];
        let own = own.into_iter().filter_map(|(test, limit)| Some((test, limit?)));
        for [(test, one), (other_test, other)] in own.chain(self.limits.iter().copied()).array_combinations()
        {
            ensure!(
                test != other_test || one == other,
                "{} has two limits, {one} and {other}; keep one",
                test.name()
            );
        }
        Ok(())
    }

    /// `settings` with these choices in place of theirs.
    pub fn over(&self, mut settings: Settings) -> Settings {
        macro_rules! choose {
            ($($key:ident)*) => { $(settings.$key = self.$key.unwrap_or(settings.$key);)* };
        }
        choose!(retest probes biters bsize unidirectional liters lsize niter beffi beffs mbiters);
        choose!(gpulati gpubwi gpubws gpumbi bygpu gpudirect);
        settings.traffic_class = self.traffic_class.or(settings.traffic_class);
        settings.csize = self.csize.or(settings.csize);
        settings.mbsize = self.mbsize.or(settings.mbsize);
        // ClusterKit's default for both is 0, which moves no GPU memory.
        settings.gpulats = self.gpulats.filter(|&bytes| bytes > 0).unwrap_or(settings.gpulats);
        settings.gpumbs = self.gpumbs.filter(|&bytes| bytes > 0).unwrap_or(settings.gpumbs);
        settings.soak_seconds = self.soak.map_or(settings.soak_seconds, |time| time.as_secs());
        if !self.tests.is_empty() {
            settings.tests.clone_from(&self.tests);
        }
        settings.tests.extend(self.soak.map(|_| Test::Soak));
        settings.tests.sort();
        settings.tests.dedup();
        if !self.memtest.is_empty() {
            settings.memtests = Kernel::iter().filter(|kernel| self.memtest.contains(kernel)).collect();
        }
        match (self.sparse, self.quick) {
            (Some(true), _) => settings.pairing = Pairing::Sparse,
            (_, Some(true)) => settings.pairing = Pairing::Halves,
            _ => {}
        }
        let limits = &mut settings.limits;
        limits.btol = self.btol.or(limits.btol);
        limits.ltol = self.ltol.or(limits.ltol);
        limits.oversubscription = self.oversubscription.or(limits.oversubscription);
        for (test, given, own) in [
            (Test::Bandwidth, self.min_bandwidth, &mut limits.min_bandwidth),
            (Test::Latency, self.max_latency, &mut limits.max_latency),
        ] {
            *own = given.or(*own);
            limits.of_tests.retain(|other, _| given.is_none() || *other != test);
        }
        limits.of_tests.extend(self.limits.iter().copied());
        settings
    }
}

/// `2`, or `2:1`.
fn oversubscription(text: &str) -> Result<f64, String> {
    let (down, up) = text.split_once(':').unwrap_or((text, "1"));
    let ratio = value::positive(down.trim()).and_then(|down| Ok(down / value::positive(up.trim())?));
    ratio.ok().filter(|ratio| *ratio >= 1.0).ok_or("write a ratio of 1 or more, such as 2 or 3:2".into())
}

fn limits(section: Section) -> Result<Vec<(Test, f64)>> {
    let mut limits = Vec::new();
    for member in section.members() {
        let test = Test::named(member.key()).map_err(|fix| member.error(&format!("is no test; {fix}")))?;
        if !member.is_null() {
            limits.push((test, member.get(limit_of(test))?));
        }
    }
    Ok(limits)
}

fn message_size(text: &str) -> Result<u64, String> {
    let bytes = size::parse(text).ok().filter(|&bytes| bytes <= MOST_MESSAGE_BYTES);
    bytes.ok_or("write a size of at most 1G, such as 8, 64K or 32M".into())
}

fn bandwidth_size(text: &str) -> Result<u64, String> {
    Some(message_size(text)?).filter(|&bytes| bytes > 0).ok_or("write a size above 0, such as 32M".into())
}

fn traffic_class(text: &str) -> Result<u8, String> {
    text.trim().parse().map_err(|_| "write a number from 0 to 255, which is 4 times the DSCP".into())
}

fn array_size(text: &str) -> Result<u64, String> {
    let bytes = size::parse(text).ok().filter(|&bytes| bytes >= 4096);
    bytes.ok_or("write a size of at least 4K, such as 256M".into())
}

/// ClusterKit's manual gives `-I` to the size as well.
fn memory_passes(text: &str) -> Result<u32, String> {
    let passes = value::at_least_one(text).ok().filter(|&passes| passes <= MOST_MEMORY_PASSES);
    let fix =
        format!("write a number of passes from 1 to {MOST_MEMORY_PASSES}; the arrays' size is --mbsize");
    passes.ok_or(fix)
}

fn kernel(text: &str) -> Result<Kernel, String> {
    let kernel = Kernel::iter().find(|kernel| kernel.to_string().eq_ignore_ascii_case(text.trim()));
    kernel.ok_or("write add, copy, scale or triad".into())
}

fn soak_time(text: &str) -> Result<Duration, String> {
    let minutes =
        value::positive(text).ok().and_then(|minutes| Duration::try_from_secs_f64(60.0 * minutes).ok());
    let time = minutes.or_else(|| humantime::parse_duration(&text.to_lowercase()).ok());
    time.filter(|time| time.as_secs() > 0)
        .ok_or("write a time of a second or more, such as 90s, 10m or 2h".into())
}

fn limit_of(test: Test) -> impl Fn(&str) -> Result<f64, String> + Clone {
    quantity(match test {
        Test::Soak => "%",
        _ if test.is_latency() => "us",
        _ => "MB/s",
    })
}

fn named_limit(text: &str) -> Result<(Test, f64), String> {
    let (name, bound) = text.split_once('=').ok_or("write a test and its limit, such as mb=400000")?;
    let test = Test::named(name)?;
    Ok((test, limit_of(test)(bound.trim())?))
}
