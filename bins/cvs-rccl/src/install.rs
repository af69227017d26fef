//! `cvs-rccl install`: fetches rccl-tests or nccl-tests and builds them with MPI, in the user's own space.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cvs_launch::build::{self, BuildFlags};
use cvs_launch::paths::{home, on_path, resolved, root_of};
use cvs_launch::slurm::QUERY_DEADLINE;
use cvs_launch::task::variable;
use cvs_model::terminal::say;
use cvs_node::child::{self, CommandLine};
use cvs_suites::rccl::collectives::ALL_REDUCE;
use itertools::{Itertools, chain};

use crate::site;

const EXAMPLES: &str = "\
Examples:
  module load rocm openmpi; cvs-rccl install
  cvs-rccl install /shared/rccl-tests.tar.gz --prefix /shared/me/rccl-tests
  cvs-rccl install -- GPU_TARGETS=gfx942          variables for make";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Flags {
    /// A git URL, a checkout or a tar archive [default: what is in the prefix, else the vendor's repository]
    source: Option<String>,

    /// Where to build [default: ~/rccl-tests, or ~/nccl-tests with CUDA]
    #[arg(long, value_name = "DIR")]
    prefix: Option<PathBuf>,

    /// MPI's directory, with bin/mpicc or include/mpi.h [default: that of mpicc]
    #[arg(long, env = "MPI_HOME", value_name = "DIR")]
    mpi_home: Option<PathBuf>,

    #[command(flatten)]
    build: BuildFlags,

    /// Variables for make, each as NAME=VALUE
    #[arg(last = true, value_name = "VARIABLES FOR make")]
    variables: Vec<String>,
}

struct Toolkit {
    tests: &'static str,
    repository: &'static str,
    /// For `make`.
    variables: Vec<String>,
}

const RCCL: Toolkit = Toolkit {
    tests: "rccl-tests",
    repository: "https://github.com/ROCm/rccl-tests.git",
    variables: Vec::new(),
};

fn toolkit() -> Result<Toolkit> {
    if let Some(rocm) = root_of("hipcc", "ROCM_PATH", "/opt/rocm") {
        let library = variable("RCCL_HOME").or(variable("NCCL_HOME")).unwrap_or(rocm.clone());
        // The Makefile links with -L$(CUSTOM_RCCL_LIB), which swallows the next flag if it is empty.
        let variables = vec![
            format!("ROCM_PATH={rocm}"),
            format!("HIP_HOME={rocm}"),
            format!("NCCL_HOME={library}"),
            format!("CUSTOM_RCCL_LIB={library}/lib"),
        ];
        return Ok(Toolkit { variables, ..RCCL });
    }
    let cuda = root_of("nvcc", "CUDA_HOME", "/usr/local/cuda")
        .context("there is no hipcc and no nvcc; load the ROCm module, or set ROCM_PATH or CUDA_HOME")?;
    let mut variables = vec![format!("CUDA_HOME={cuda}")];
    variables.extend(variable("NCCL_HOME").map(|nccl| format!("NCCL_HOME={nccl}")));
    Ok(Toolkit { tests: "nccl-tests", repository: "https://github.com/NVIDIA/nccl-tests.git", variables })
}

/// What the Makefile takes as `MPI_HOME`, and the directory of `mpi.h` if that is not its `include`.
fn mpi(flags: &Flags) -> Result<(PathBuf, Option<PathBuf>)> {
    let given = flags.mpi_home.as_ref().map(resolved);
    let mpicc =
        given.as_ref().map_or_else(|| on_path("mpicc").unwrap_or_default(), |home| home.join("bin/mpicc"));
    let ask = CommandLine::new([&mpicc.display().to_string(), "--showme:incdirs"]);
    let headers = child::output(&ask, QUERY_DEADLINE).map(|output| output.stdout).unwrap_or_default();
    let headers = Vec::from_iter(headers.split_whitespace().map(PathBuf::from));
    let home = mpicc.ancestors().nth(2);
    // Debian keeps Open MPI's headers and libraries together, away from its programs.
    let of_headers = headers.iter().filter(|_| given.is_none()).filter_map(|headers| headers.parent());
    if let Some(whole) = of_headers.chain(home).find(|home| home.join("include/mpi.h").exists()) {
        return Ok((whole.into(), None));
    }
    // RHEL and Fedora keep its programs and libraries together, away from its headers.
    let apart = home.zip(headers.iter().find(|headers| headers.join("mpi.h").exists()));
    let (home, headers) = apart
        .context("MPI's mpi.h was not found; load the MPI module, or give its directory with --mpi-home")?;
    Ok((home.into(), Some(headers.clone())))
}

pub fn run(flags: &Flags) -> Result<u8> {
    // A login node may have no toolkit.
    let toolkit = toolkit().or_else(|error| if flags.build.download_only { Ok(RCCL) } else { Err(error) })?;
    let prefix = flags.prefix.as_ref().map_or(home().join(toolkit.tests), resolved);
    let fetch = build::fetch(flags.source.as_deref(), toolkit.repository, "Makefile", &prefix)?;
    if flags.build.download_only {
        return flags.build.download(fetch, &prefix);
    }
    let (mpi_home, headers) = mpi(flags)?;
    // Objects of an earlier build without MPI would be linked in as they are.
    let mut make = CommandLine::new(["make", "--always-make", &format!("--jobs={}", build::jobs())])
        .with(["-C", &prefix.display().to_string()])
        .with(["MPI=1", &format!("MPI_HOME={}", mpi_home.display())])
        .with(toolkit.variables.iter().chain(&flags.variables));
    let before_the_users =
        |headers: PathBuf| chain!([headers.display().to_string()], variable("CPATH")).join(":");
    make.set.extend(headers.map(|headers| ("CPATH".into(), before_the_users(headers))));
    let commands = Vec::from_iter(fetch.into_iter().chain([make]));
    flags.build.build(Some(&prefix), &commands, || tell_of(&prefix.join("build")))
}

fn tell_of(directory: &Path) -> Result<u8> {
    let (program, path) = (ALL_REDUCE.program(), directory.display());
    let is_built = site::file_of(directory, &program).is_some();
    ensure!(is_built, "the build left no {program} in {path}; check that the source is rccl-tests");
    let is_usual = site::usual_places().iter().any(|usual| usual == directory);
    let hint = if is_usual { "" } else { " Set RCCL_TESTS_DIR or rccl_tests_dir to that." };
    say(&format!("The tests are in {path}.{hint}"));
    Ok(0)
}
