//! `cvs-rccl install`: fetches rccl-tests or nccl-tests and builds them with MPI, in the user's own space.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use cvs_launch::slurm::QUERY_DEADLINE;
use cvs_launch::supervisor::{Ended, Supervisor, shell_line};
use cvs_launch::task::variable;
use cvs_model::terminal::{self, remark, say};
use cvs_node::child::{self, CommandLine};
use cvs_suites::rccl::collectives::ALL_REDUCE;

use crate::site;

/// One file for every GPU architecture takes minutes, and prints nothing meanwhile.
const PATIENCE: Duration = Duration::from_secs(3600);
const FAILED: u8 = 1;
const ARCHIVES: [&str; 5] = [".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2"];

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

    /// MPI's directory, with include/mpi.h [default: that of mpicc]
    #[arg(long, env = "MPI_HOME", value_name = "DIR")]
    mpi_home: Option<PathBuf>,

    /// Print the commands and run nothing
    #[arg(long)]
    dry_run: bool,

    #[arg(last = true, value_name = "VARIABLES FOR make")]
    variables: Vec<String>,
}

struct Toolkit {
    tests: &'static str,
    repository: &'static str,
    /// For `make`.
    variables: Vec<String>,
}

fn on_path(program: &str) -> Option<PathBuf> {
    site::search_path().into_iter().map(|directory| directory.join(program)).find(|path| path.is_file())
}

/// The directory that has `bin/COMPILER`.
fn root_of(compiler: &str, variable_name: &str, usual: &str) -> Option<String> {
    let of_path =
        on_path(compiler).and_then(|path| Some(path.canonicalize().ok()?.parent()?.parent()?.to_owned()));
    let roots = [variable(variable_name).map(PathBuf::from), of_path, Some(usual.into())];
    roots
        .into_iter()
        .flatten()
        .find(|root| root.join("bin").join(compiler).exists())
        .map(|root| root.display().to_string())
}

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
        return Ok(Toolkit {
            tests: "rccl-tests",
            repository: "https://github.com/ROCm/rccl-tests.git",
            variables,
        });
    }
    let cuda = root_of("nvcc", "CUDA_HOME", "/usr/local/cuda")
        .context("there is no hipcc and no nvcc; load the ROCm module, or set ROCM_PATH or CUDA_HOME")?;
    let variables = [format!("CUDA_HOME={cuda}")]
        .into_iter()
        .chain(variable("NCCL_HOME").map(|nccl| format!("NCCL_HOME={nccl}")));
    Ok(Toolkit {
        tests: "nccl-tests",
        repository: "https://github.com/NVIDIA/nccl-tests.git",
        variables: variables.collect(),
    })
}

fn mpi_home(flags: &Flags) -> Result<PathBuf> {
    let candidates = match &flags.mpi_home {
        Some(given) => vec![site::resolved(given)],
        None => {
            // Debian keeps Open MPI's headers away from its programs.
            let headers = child::output(&CommandLine::new(["mpicc", "--showme:incdirs"]), QUERY_DEADLINE);
            let headers = headers.map(|output| output.stdout).unwrap_or_default();
            let bin = on_path("mpicc").and_then(|mpicc| Some(mpicc.parent()?.to_owned()));
            headers
                .split_whitespace()
                .map(PathBuf::from)
                .chain(bin)
                .filter_map(|inner| Some(inner.parent()?.to_owned()))
                .collect()
        }
    };
    let found = candidates.into_iter().find(|home| home.join("include/mpi.h").exists());
    found.context(
        "MPI's include/mpi.h was not found; load the MPI module, or give its directory with --mpi-home",
    )
}

/// What puts the source into `prefix`. Nothing that is there is ever overwritten.
fn fetch(flags: &Flags, toolkit: &Toolkit, prefix: &Path) -> Result<Option<CommandLine>> {
    let (local, target) = (flags.source.as_ref().map(site::resolved), prefix.display().to_string());
    let is_the_source =
        local.as_ref().is_none_or(|local| local.canonicalize().ok() == prefix.canonicalize().ok());
    if is_the_source && prefix.join("Makefile").exists() {
        return Ok(None);
    }
    let is_empty = fs::read_dir(prefix).map_or(!prefix.exists(), |mut entries| entries.next().is_none());
    ensure!(
        is_empty,
        "{target} is not empty; give another --prefix, or give no source to build what is there"
    );
    let source = flags.source.as_deref().unwrap_or(toolkit.repository);
    let path = local.clone().unwrap_or_default().display().to_string();
    Ok(Some(match local.filter(|local| local.exists()) {
        Some(local) if local.join("Makefile").exists() => {
            CommandLine::new(["cp", "-R", &format!("{path}/."), &target])
        }
        Some(_) if ARCHIVES.iter().any(|ending| path.ends_with(ending)) => CommandLine::new([
            "tar",
            "--extract",
            "--strip-components=1",
            "--file",
            &path,
            "--directory",
            &target,
        ]),
        None if source.contains(':') => {
            let git = CommandLine::new(["git", "clone", "--depth=1", "--", source, &target]);
            CommandLine { set: vec![("GIT_TERMINAL_PROMPT".into(), "0".into())], ..git }
        }
        _ => bail!("{source} is not a git URL, a directory with a Makefile, or a tar archive"),
    }))
}

pub fn run(flags: &Flags) -> Result<u8> {
    let toolkit = toolkit()?;
    let prefix = flags.prefix.as_ref().map_or(site::home().join(toolkit.tests), site::resolved);
    let jobs = std::thread::available_parallelism().map_or(1, usize::from);
    // Objects of an earlier build without MPI would be linked in as they are.
    let make = CommandLine::new([
        "make",
        "--always-make",
        &format!("--jobs={jobs}"),
        "-C",
        &prefix.display().to_string(),
        "MPI=1",
    ])
    .with([format!("MPI_HOME={}", mpi_home(flags)?.display())])
    .with(&toolkit.variables)
    .with(&flags.variables);
    let commands = Vec::from_iter(fetch(flags, &toolkit, &prefix)?.into_iter().chain([make]));
    if flags.dry_run {
        commands.iter().for_each(|command| say(&shell_line(command)));
        return Ok(0);
    }
    fs::create_dir_all(&prefix)
        .with_context(|| format!("cannot create {}; give another --prefix", prefix.display()))?;
    Ok(build(&commands, &prefix.join("build"))
        .map_or_else(|error| terminal::complain(crate::PROGRAM, &error, FAILED), |()| 0))
}

fn build(commands: &[CommandLine], directory: &Path) -> Result<()> {
    let supervisor = Supervisor::new(PATIENCE)?;
    for command in commands {
        remark(&format!("$ {}", shell_line(command)));
        let echo = |line: &str| {
            remark(line);
            true
        };
        match supervisor.follow(command, PATIENCE, None, echo)? {
            Ended::Exited(0) => {}
            Ended::Exited(status) => {
                bail!("{} ended with status {status}; its first error is above", command.arguments[0])
            }
            Ended::Stopped(reason) => bail!("{}: {reason}", command.arguments[0]),
        }
    }
    let program = ALL_REDUCE.program();
    ensure!(
        site::file_of(directory, &program).is_some(),
        "the build left no {program} in {}; check that the source is rccl-tests",
        directory.display()
    );
    let hint = if site::usual_places().iter().any(|usual| usual == directory) {
        ""
    } else {
        " Set RCCL_TESTS_DIR or rccl_tests_dir to that."
    };
    say(&format!("The tests are in {}.{hint}", directory.display()));
    Ok(())
}
