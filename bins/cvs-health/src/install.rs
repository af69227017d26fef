//! `cvs-health install`: in the user's own space where the tool allows it, and as root only with `--sudo`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cvs_launch::build::{self, BuildFlags};
use cvs_launch::flags::RunFlags;
use cvs_launch::paths::resolved;
use cvs_launch::supervisor::shell_line;
use cvs_launch::task::variable;
use cvs_model::config::value;
use cvs_model::terminal::{self, INCOMPLETE, say};
use cvs_node::child::CommandLine;
use cvs_suites::health::cases::Tool;
use cvs_suites::health::{Config, SUITE};

use crate::tools;

const EXAMPLES: &str = "\
Examples:
  cvs-health install transferbench                  builds ~/TransferBench
  cvs-health install rvs                            builds ~/rvs; with --sudo, installs the package
  srun cvs-health install agfhc agfhc-mi300x.tar.bz2 --sudo

Exit code 3 means that the rest needs root, and its commands were printed.";

const NO_GPU_TO_BUILD_FOR: &str = "TransferBench is built for the GPUs of the machine that builds it, and this one has none. Run this on a GPU node, or name their kind, as in GPU_TARGETS=gfx942";
const NEVER_OFFLINE: &str = "RVS's own build downloads two more repositories, so it needs ROCm and the internet, though no GPU. Where no machine has both, install the package rocm-validation-suite";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Flags {
    /// The tool to install
    #[arg(value_name = "agfhc|transferbench|rvs", value_parser = value::one_of(&["agfhc", "transferbench", "rvs"]))]
    tool: String,

    /// A git URL, a checkout or a tar archive; for AGFHC, AMD's archive [default: the config's, else the repository]
    source: Option<String>,

    /// Where to build or unpack [default: the config's, else in your home]
    #[arg(long, value_name = "DIR")]
    prefix: Option<PathBuf>,

    /// A config with the tool's section, for its source and its directory
    #[arg(long, visible_alias = "config_file", value_name = "FILE")]
    config: Option<PathBuf>,

    /// Run what needs root through sudo -n
    #[arg(long)]
    sudo: bool,

    #[command(flatten)]
    build: BuildFlags,
}

/// The commands for the user, those for root, and the program that they leave in the prefix.
type Steps = (Vec<CommandLine>, Vec<CommandLine>, Option<PathBuf>);

fn source_directory(tool: Tool, prefix: &Path) -> PathBuf {
    if tool == Tool::Rvs { prefix.join("source") } else { prefix.into() }
}

/// CVS's `git_url` may end with `-b BRANCH`.
fn fetch(flags: &Flags, config: &Config, tool: Tool, prefix: &Path) -> Result<Option<CommandLine>> {
    let (repository, mark) = match tool {
        Tool::Rvs => ("https://github.com/ROCm/ROCmValidationSuite.git", "CMakeLists.txt"),
        _ => ("https://github.com/ROCm/TransferBench.git", "Makefile"),
    };
    let url = config.text(tool, "git_url").map_or(repository, String::as_str);
    let (url, branch) =
        url.split_once(" -b ").map_or((url, None), |(url, branch)| (url.trim(), Some(branch.trim())));
    let branch = config.text(tool, "git_tag").map(String::as_str).or(branch);
    let mut command = build::fetch(flags.source.as_deref(), url, mark, &source_directory(tool, prefix))?;
    if let Some(git) = command.as_mut().filter(|command| command.arguments[0] == "git") {
        // RVS has TransferBench as one.
        let submodules = (tool == Tool::Rvs).then(|| "--recurse-submodules".into());
        git.arguments
            .splice(2..2, branch.map(|branch| format!("--branch={branch}")).into_iter().chain(submodules));
    }
    Ok(command)
}

fn steps(flags: &Flags, config: &Config, tool: Tool, prefix: &Path) -> Result<Steps> {
    let (directory, rocm) = (prefix.display().to_string(), tools::rocm(config, tool).display().to_string());
    let jobs = build::jobs().to_string();
    Ok(match tool {
        Tool::TransferBench => {
            let compilers = ["hipcc", "amdclang++"].map(|name| format!("{rocm}/bin/{name}"));
            let compiler = compilers.into_iter().find(|path| Path::new(path).exists());
            let make = CommandLine::new(["make", "-C", &directory, &format!("ROCM_PATH={rocm}")])
                .with(compiler.map(|path| format!("HIPCC={path}")));
            if !Path::new("/dev/kfd").exists() && variable("GPU_TARGETS").is_none() {
                terminal::warn(NO_GPU_TO_BUILD_FOR);
            }
            let fetch = fetch(flags, config, tool, prefix)?;
            (fetch.into_iter().chain([make]).collect(), Vec::new(), Some(prefix.join(tool.program())))
        }
        Tool::Rvs if flags.sudo && flags.source.is_none() => {
            let manager = if Path::new("/etc/debian_version").exists() { "apt-get" } else { "dnf" };
            (Vec::new(), vec![CommandLine::new([manager, "install", "-y", "rocm-validation-suite"])], None)
        }
        Tool::Rvs => {
            let (source, built) = (format!("{directory}/source"), format!("{directory}/build"));
            // It looks for rocBLAS before it reads ROCM_PATH, and its own tests are one more download.
            let settings = [
                ("ROCM_PATH", rocm.as_str()),
                ("CMAKE_PREFIX_PATH", &rocm),
                ("CMAKE_INSTALL_PREFIX", &directory),
                ("CPACK_PACKAGING_INSTALL_PREFIX", &directory),
                ("RVS_BUILD_TESTS", "FALSE"),
            ];
            let settings = settings.map(|(name, value)| format!("-D{name}={value}"));
            let mut commands = vec![CommandLine::new(["mkdir", "-p", &source])];
            commands.extend(fetch(flags, config, tool, prefix)?);
            commands.push(CommandLine::new(["cmake", "-S", &source, "-B", &built]).with(settings));
            commands.push(CommandLine::new([
                "cmake",
                "--build",
                &built,
                "--parallel",
                &jobs,
                "--target",
                "install",
            ]));
            (commands, Vec::new(), Some(prefix.join("bin/rvs")))
        }
        _ => {
            let archive = flags.source.as_ref().or(config.text(tool, "package_tar_ball")).map(resolved);
            let absent = "AGFHC comes from AMD as an archive; give its path, or package_tar_ball in a config";
            let archive = archive.context(absent)?.display().to_string();
            let is_there = Path::new(&archive).is_file() || flags.build.dry_run;
            ensure!(is_there, "there is no {archive}; give the path of AMD's archive");
            let unpack =
                ["tar", "--extract", "--skip-old-files", "--file", &archive, "--directory", &directory];
            let install = CommandLine::new(["env", "-C", &directory, "./install"]);
            (vec![CommandLine::new(unpack)], vec![install], Some(prefix.join("install")))
        }
    })
}

pub fn run(flags: &Flags) -> Result<u8> {
    let run = RunFlags { config: flags.config.clone(), ..RunFlags::default() };
    let (config, notes) = run.load_or_default(Config::load, SUITE)?;
    notes.iter().for_each(terminal::warn);
    let named = [Tool::TransferBench, Tool::Rvs].into_iter().find(|tool| tool.name() == flags.tool);
    let tool = named.unwrap_or(Tool::Agfhc);
    config.check_filled(&[tool], true)?;
    let prefix = flags.prefix.as_ref().map_or_else(|| tools::prefix(&config, tool), resolved);
    if flags.build.download_only {
        ensure!(tool != Tool::Agfhc, "AGFHC comes as an archive from AMD, so there is nothing to download");
        if tool == Tool::Rvs {
            terminal::warn(NEVER_OFFLINE);
        }
        return flags.build.download(fetch(flags, &config, tool, &prefix)?, &source_directory(tool, &prefix));
    }
    let (mut own, as_root, product) = steps(flags, &config, tool, &prefix)?;
    let sudo = || CommandLine::new(["sudo"]).with(flags.sudo.then_some("-n"));
    let as_root = Vec::from_iter(as_root.into_iter().map(|command| sudo().with(command.arguments)));
    if flags.build.dry_run {
        own.extend(as_root.clone());
    }
    flags.build.build(product.is_some().then_some(&prefix), &own, || {
        if let Some(product) = &product {
            ensure!(product.is_file(), "that left no {}; check the source", product.display());
        }
        if !as_root.is_empty() && !flags.sudo {
            say("The rest needs root, on each node. Add --sudo, or have this run:");
            as_root.iter().for_each(|command| say(&format!("  {}", shell_line(command))));
            return Ok(INCOMPLETE);
        }
        build::run(&as_root)?;
        let hint = product
            .filter(|_| as_root.is_empty() && prefix != tools::prefix(&config, tool))
            .map(|product| format!(" Put {} on PATH.", product.with_file_name("").display()));
        say(&format!("{} is installed.{}", tool.program(), hint.unwrap_or_default()));
        Ok(0)
    })
}
