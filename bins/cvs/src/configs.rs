//! `cvs config`: the samples and job scripts that are built in, and the check of a user's file.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use cvs_model::config::ConfigFile;
use cvs_model::terminal::{self, BAD_USAGE, remark, say};
use cvs_model::text::{printable, suggestion};
use cvs_suites::Overrides;
use include_dir::{Dir, include_dir};
use itertools::Itertools;

use crate::cluster_file::ClusterFile;
use crate::outputs;

static FOLDERS: [(&str, Dir); 3] = [
    ("", include_dir!("$CARGO_MANIFEST_DIR/../../input")),
    ("share", include_dir!("$CARGO_MANIFEST_DIR/../../share")),
    ("sbatch", include_dir!("$CARGO_MANIFEST_DIR/../../sbatch")),
];
/// They work only in a checkout.
const OF_THE_CHECKOUT: [&str; 4] =
    ["share/cvs", "share/package.sh", "share/prerequisites.sh", "share/quickstart.sh"];

#[derive(clap::Subcommand)]
pub enum Command {
    /// List or copy the sample configs and the job scripts
    Copy(Copy),
    /// Check configs, cluster files and sign-offs, and list what is still <changeme>
    Check {
        /// The files to check
        #[arg(value_name = "FILE", required = true)]
        files: Vec<PathBuf>,
    },
}

#[derive(clap::Args)]
pub struct Copy {
    /// A sample, such as ibperf/ibperf_config.json or share/acceptance.sbatch, or a folder for --list and --all
    #[arg(default_value = "")]
    path: String,

    /// The file or folder to copy to [default: only list]
    #[arg(long, value_name = "DEST")]
    output: Option<PathBuf>,

    /// List the samples, and copy nothing
    #[arg(long)]
    list: bool,

    /// Copy all under PATH, keeping the folders
    #[arg(long, requires = "output")]
    all: bool,

    /// Overwrite what is there
    #[arg(long)]
    force: bool,
}

fn files_in(top: &str, folder: &'static Dir) -> Vec<(PathBuf, &'static [u8])> {
    let own = folder.files().map(|file| (Path::new(top).join(file.path()), file.contents()));
    own.chain(folder.dirs().flat_map(|inner| files_in(top, inner))).collect()
}

pub fn copy(flags: &Copy) -> Result<u8> {
    let mut all = Vec::from_iter(FOLDERS.iter().flat_map(|(top, folder)| files_in(top, folder)));
    all.retain(|(path, _)| !OF_THE_CHECKOUT.iter().any(|own| path == Path::new(own)));
    let wanted = flags.path.trim_start_matches("./").trim_start_matches("input/").trim_end_matches('/');
    let short = |path: &Path| path.strip_prefix("config_file").unwrap_or(path).display().to_string();
    let chosen = Vec::from_iter(all.iter().filter(|(path, _)| {
        wanted.is_empty() || format!("/{}/", path.display()).contains(&format!("/{wanted}/"))
    }));
    let names = Vec::from_iter(all.iter().map(|(path, _)| short(path)));
    let hint = suggestion(wanted, names.iter().map(String::as_str));
    ensure!(!chosen.is_empty(), "there is no sample {wanted}; --list shows them{hint}");
    let Some(output) = flags.output.as_ref().filter(|_| !flags.list) else {
        say(&String::from_iter(chosen.iter().map(|(path, _)| short(path) + "\n")));
        return Ok(0);
    };
    let is_a_folder = output.is_dir() || output.to_string_lossy().ends_with('/');
    let copies = match chosen[..] {
        _ if flags.all => Vec::from_iter(chosen.iter().map(|(path, bytes)| (output.join(path), *bytes))),
        [(path, bytes)] if is_a_folder => vec![(output.join(path.file_name().unwrap_or_default()), *bytes)],
        [(_, bytes)] => vec![(output.clone(), *bytes)],
        _ => bail!("\"{wanted}\" is {} samples; name one, or add --all", chosen.len()),
    };
    if let Some((taken, _)) = copies.iter().find(|(path, _)| path.exists() && !flags.force) {
        bail!("{} exists, so nothing was copied; add --force to overwrite it", taken.display());
    }
    for (path, bytes) in copies {
        outputs::create(&path, bytes)?;
        if bytes.starts_with(b"#!") {
            let mode = path.metadata()?.permissions().mode();
            fs::set_permissions(&path, Permissions::from_mode(mode | 0o111))?;
        }
        say(&path.display().to_string());
    }
    Ok(0)
}

/// Gives the kind of file, and its warnings.
fn inspect(path: &Path) -> Result<(String, Vec<String>)> {
    let file = ConfigFile::of_any_keys(path)?;
    let unfilled = file.unfilled();
    unfilled.iter().dedup().for_each(|place| remark(&format!("{place} is <changeme>")));
    ensure!(unfilled.is_empty(), "{}: write your own values for those keys, or remove them", path.display());
    if file.has("node_dict") {
        if let Some(host) = ClusterFile::of(&file)?.hosts.iter().find(|host| host.contains('{')) {
            file.warn(&format!("node_dict still has {host}"));
        }
        return Ok(("a cluster file".into(), file.warnings()));
    } else if cvs_suites::train::check_thresholds(&file)? {
        return Ok(("thresholds for training".into(), file.warnings()));
    }
    let file = ConfigFile::read(path, Path::new("RUN_DIR"))?;
    Overrides::check(&file)?;
    let top = file.top();
    let sections = top.members().filter(|member| member.is_section() || member.is_list());
    Ok((format!("a config, with {}", sections.map(|member| member.key()).join(", ")), file.warnings()))
}

pub fn check(paths: &[PathBuf]) -> u8 {
    let code = |path: &PathBuf| match inspect(path) {
        Ok((kind, warnings)) => {
            warnings.iter().for_each(terminal::warn);
            say(&printable(&format!("{}: accepted as {kind}", path.display())));
            0
        }
        Err(error) => terminal::complain(&error, BAD_USAGE),
    };
    paths.iter().map(code).max().unwrap_or(0)
}
