//! `cvs-ibperf install`: fetches perftest and builds it in the user's own space.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use cvs_launch::build::{self, BuildFlags};
use cvs_launch::flags::RunFlags;
use cvs_launch::paths::{resolved, root_of};
use cvs_model::terminal::{self, say};
use cvs_node::child::CommandLine;
use cvs_suites::ibperf::{Config, SUITE};

use crate::perftest;

const REPOSITORY: &str = "https://github.com/linux-rdma/perftest.git";

const EXAMPLES: &str = "\
Examples:
  module load rocm; cvs-ibperf install
  cvs-ibperf install /shared/perftest.tar.gz --prefix /shared/me/perftest
  cvs-ibperf install -- --disable-cq_ex          options for configure

It needs autoconf, automake, libtool, and the headers of libibverbs, librdmacm, libibumad and libpci.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Flags {
    /// A git URL, a checkout or a tar archive [default: what is in the prefix, else perftest's repository]
    source: Option<String>,

    /// Where to build; the programs go to its bin [default: install_dir/perftest, else ~/perftest]
    #[arg(long, value_name = "DIR")]
    prefix: Option<PathBuf>,

    /// A config with install_dir, rocm_dir and install_perf_package
    #[arg(long, visible_alias = "config_file", value_name = "FILE")]
    config: Option<PathBuf>,

    #[command(flatten)]
    build: BuildFlags,

    /// Options for perftest's configure
    #[arg(last = true, value_name = "OPTIONS FOR configure")]
    options: Vec<String>,
}

fn gpu_options(config: &Config) -> Vec<String> {
    let configured = config.rocm_dir.as_ref().map(|directory| resolved(directory).display().to_string());
    let mut roots = configured.into_iter().chain(root_of("hipcc", "ROCM_PATH", "/opt/rocm"));
    let Some(rocm) = roots.find(|root| Path::new(root).join("include/hip/hip_runtime_api.h").exists()) else {
        let cuda = root_of("nvcc", "CUDA_HOME", "/usr/local/cuda");
        // It leaves dmabuf out unless it can link to the driver's library, which a login node has only as a stub.
        let options =
            |cuda| [format!("CUDA_H_PATH={cuda}/include/cuda.h"), format!("LDFLAGS=-L{cuda}/lib64/stubs")];
        return cuda.into_iter().flat_map(options).collect();
    };
    let declares = |header: &str, name| fs::read_to_string(header).is_ok_and(|text| text.contains(name));
    let has_dmabuf = declares(&format!("{rocm}/include/hsa/hsa_ext_amd.h"), "hsa_amd_portable_export_dmabuf")
        && declares("/usr/include/infiniband/verbs.h", "ibv_reg_dmabuf_mr");
    let mut options = vec!["--enable-rocm".into(), format!("--with-rocm={rocm}")];
    options.extend(has_dmabuf.then(|| "--enable-rocm-dmabuf".into()));
    options
}

pub fn run(flags: &Flags) -> Result<u8> {
    let run = RunFlags { config: flags.config.clone(), ..RunFlags::default() };
    let (config, notes) = run.load_or_default(Config::load, SUITE)?;
    notes.iter().for_each(terminal::warn);
    if config.may_install == Some(false) {
        say("Nothing was built, since the config's install_perf_package is false.");
        return Ok(0);
    }
    let prefix = flags.prefix.as_ref().map_or_else(|| perftest::prefix(&config), resolved);
    let (directory, for_gpus) = (prefix.display().to_string(), gpu_options(&config));
    let there = |words: &[&str]| CommandLine::new(["env", "-C", &directory]).with(words.iter().copied());
    let jobs = format!("--jobs={}", build::jobs());
    let steps = [
        there(&["sh", "autogen.sh"]),
        there(&["./configure", &format!("--prefix={directory}")]).with(&for_gpus).with(&flags.options),
        // Objects of an earlier build for no GPU would be linked in as they are.
        there(&["make", "clean"]),
        there(&["make", &jobs, "install"]),
    ];
    let fetch = build::fetch(flags.source.as_deref(), REPOSITORY, "configure.ac", &prefix)?;
    if flags.build.download_only {
        return flags.build.download(fetch, &prefix);
    }
    let commands = Vec::from_iter(fetch.into_iter().chain(steps));
    flags.build.build(Some(&prefix), &commands, || {
        ensure!(
            prefix.join("bin/ib_write_bw").is_file(),
            "the build left no bin/ib_write_bw in {directory}; check that the source is perftest"
        );
        let host_only = " It uses host memory only, since neither ROCm nor CUDA was found.";
        let memory = if for_gpus.is_empty() { host_only } else { "" };
        let hint = if prefix == perftest::prefix(&config) { "" } else { " Give that as --perftest-dir." };
        say(&format!("perftest is in {directory}/bin.{hint}{memory}"));
        Ok(0)
    })
}
