//! Running the binaries in a scratch directory, and reading what they leave.

pub mod browser;
pub mod lab;
mod machine;
pub mod tree;
pub mod vm;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use serde_json::Value;

use machine::{Need, Seat};

pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Cargo builds no other package's binaries for a test, so the first use does.
pub static BUILD: LazyLock<PathBuf> = LazyLock::new(|| {
    let build = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned();
    let profile = build.file_name().unwrap().to_str().unwrap().replace("debug", "dev");
    let mut cargo = Command::new(env!("CARGO"));
    // Build scripts watch some of the variables that cargo sets for a test, and would run again.
    for (name, _) in std::env::vars()
        .filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
    {
        cargo.env_remove(name);
    }
    let arguments = ["build", "--quiet", "--workspace", "--all-targets", "--profile", &profile];
    assert!(cargo.args(arguments).current_dir(checkout()).status().unwrap().success());
    let mut cc = Command::new("cc");
    cc.args(["-O2", "-shared", "-fPIC", "tests/lab/sleepy-ranks.c", "-o"])
        .arg(build.join("libsleepy_ranks.so"));
    assert!(cc.current_dir(checkout()).status().unwrap().success());
    build
});

/// Says that a test cannot run here. It goes past the harness, which hides what a passing test prints.
fn say_skipped(reason: &str) {
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    std::io::stderr().write_all(format!("SKIPPED {test}: {reason}\n").as_bytes()).unwrap();
}

/// Whether a test may go on. Under CI, lacking what it needs is a failure.
pub fn available(is_there: bool, reason: &str) -> bool {
    if !is_there {
        assert!(!std::env::var("CI").is_ok_and(|ci| ci == "true"), "{reason}");
        say_skipped(reason);
    }
    is_there
}

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

/// Real tool output, which is not ours to publish and so lives beside the checkout.
pub fn corpus() -> Option<PathBuf> {
    let corpus = checkout().join("../shared/corpus");
    if !corpus.exists() {
        say_skipped("there is no ../shared/corpus");
    }
    corpus.exists().then_some(corpus)
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Ran {
        assert_eq!(self.code, code, "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Ran {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no {text:?} in\n{}\n{}",
            self.stdout,
            self.stderr
        );
        self
    }
}

/// Only so that a hang fails its test, and not the whole run.
const LONGEST_SCRIPT: Duration = Duration::from_secs(400);

pub type Row = BTreeMap<String, String>;

/// A directory that any user can write to, laid out as a built checkout, since ours may be in a private home.
pub struct Scratch(tempfile::TempDir, Seat);

impl Scratch {
    pub fn new() -> Scratch {
        Scratch::needing(Need::Work)
    }

    fn needing(need: Need) -> Scratch {
        let seat = Seat::take(need);
        let scratch = Scratch(tempfile::tempdir().unwrap(), seat);
        fs::set_permissions(scratch.0.path(), fs::Permissions::from_mode(0o777)).unwrap();
        let scripts = [
            "share",
            "sbatch",
            "input/config_file/health",
            "input/config_file/ibperf",
            "input/config_file/rccl",
            "input/env_file/rccl",
        ]
        .into_iter()
        .flat_map(|directory| {
            let entries = fs::read_dir(checkout().join(directory)).unwrap();
            entries.map(move |entry| entry.unwrap().path()).map(move |path| (path, directory))
        });
        let built = [
            "cvs",
            "cvs-hostcheck",
            "cvs-fabric",
            "cvs-health",
            "cvs-ibperf",
            "cvs-rccl",
            "cvs-report",
            "cvs-train",
            "libfaulty_mpi.so",
            "libgpu_stand_in.so",
            "libsleepy_ranks.so",
            "perftest-stand-in",
            "rccl-tests-stand-in",
            "synthetic-fleet",
            "synthetic-run",
        ]
        .map(|name| (BUILD.join(name), "target/debug"));
        for (source, directory) in scripts.chain(built) {
            let copy = scratch.path(directory).join(source.file_name().unwrap());
            fs::create_dir_all(scratch.path(directory)).unwrap();
            if fs::hard_link(&source, &copy).is_err() {
                // Not fs::copy: a file that this process has open for writing cannot be run by its other threads' children.
                assert!(Command::new("cp").args([&source, &copy]).status().unwrap().success());
            }
        }
        scratch
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    /// Gives a config, or a new one, a cause of the site's whose advice is `Mend the gizmo.`
    pub fn add_cause(&self, config: &str, pattern: &str) {
        let mut all: Value =
            serde_json::from_slice(&fs::read(self.path(config)).unwrap_or(b"{}".into())).unwrap();
        all["causes"] = serde_json::json!({"name": "gizmo", "pattern": pattern, "advice": "Mend the gizmo."});
        self.write(config, all.to_string());
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Runs a bash script here, with the binaries on `PATH`. `$AS_USER COMMAND` runs one without privilege.
    pub fn sh(&self, script: &str) -> Ran {
        self.run(&[], script)
    }

    /// Like `sh`, for a script that measures: no other test runs meanwhile.
    pub fn sh_alone(&self, script: &str) -> Ran {
        self.1.needs(Need::Alone);
        self.run(&[], script)
    }

    /// Our binaries, and then the caller's `PATH`, less any other copy of them.
    fn search_path(&self) -> OsString {
        let inherited = std::env::var_os("PATH").unwrap();
        let others = std::env::split_paths(&inherited).enumerate().map(|(index, directory)| {
            if !directory.join("cvs").exists() && !directory.join("cvs-report").exists() {
                return directory;
            }
            // The directory may also hold programs that the tests need.
            let links = self.path(&format!(".path/{index}"));
            if !links.exists() {
                fs::create_dir_all(&links).unwrap();
                for entry in fs::read_dir(directory).unwrap().map(Result::unwrap) {
                    if !entry.file_name().to_string_lossy().starts_with("cvs") {
                        symlink(entry.path(), links.join(entry.file_name())).unwrap();
                    }
                }
            }
            links
        });
        std::env::join_paths([self.path("target/debug")].into_iter().chain(others)).unwrap()
    }

    fn run(&self, wrapper: &[&str], script: &str) -> Ran {
        let as_user = if is_root() { "setpriv --reuid 65534 --regid 65534 --clear-groups" } else { "" };
        let mut command = Command::new("timeout");
        let started = Instant::now();
        command
            .args(["--kill-after=5", &LONGEST_SCRIPT.as_secs().to_string()])
            .args(wrapper)
            .args(["bash", "-c", script])
            .current_dir(self.0.path());
        let inherited = |name: &String| {
            ["SLURM", "CVS_", "ROCM_", "CARGO_TARGET", "NCCL_", "RCCL_", "MPI_HOME", "PERFTEST_"]
                .iter()
                .any(|prefix| name.starts_with(prefix))
        };
        for name in std::env::vars().map(|(name, _)| name).filter(inherited) {
            command.env_remove(name);
        }
        let output = command
            .env("PATH", self.search_path())
            .env("HOME", self.0.path())
            .env("TMPDIR", self.0.path())
            .env("AS_USER", as_user)
            .envs([
                ("OMPI_MCA_pml", "ob1"),
                ("OMPI_MCA_btl", "self,vader"),
                ("OMPI_MCA_oob_tcp_if_include", "lo"),
                ("OMPI_MCA_mpi_yield_when_idle", "1"),
            ])
            .envs([("OMPI_ALLOW_RUN_AS_ROOT", "1"), ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")])
            // Or a third of each launch goes to MPI's search for devices that no test has.
            .envs([("HWLOC_COMPONENTS", "-linuxio"), ("HWLOC_PLUGINS_PATH", "/nowhere")])
            .stdin(Stdio::null())
            .output()
            .unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let ran = Ran {
            code: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        };
        assert!(started.elapsed() < LONGEST_SCRIPT, "it hung: {ran:?}");
        ran
    }

    /// Makes `run` the sample of a suite, less its raw logs.
    pub fn keep_as_sample(&self, suite: &str) {
        let sample = checkout().join(format!("tests/samples/format-{}-{suite}", cvs_model::rundir::FORMAT));
        let copy =
            "rm -rf run/steps/*/{raw,snapshots} run/*.html run/*.xlsx \"$sample\"; cp -r run \"$sample\"";
        self.sh(&format!("sample='{}'; {copy}", sample.display())).exits(0);
    }

    /// What `cvs-report ARGUMENTS --json` gives.
    pub fn report(&self, arguments: &str) -> Value {
        let ran = self.sh(&format!("cvs-report {arguments} --json -"));
        serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}"))
    }

    pub fn rows(&self, arguments: &str) -> Vec<Row> {
        let ran = self.sh(&format!("cvs-report {arguments} --csv -"));
        csv::Reader::from_reader(ran.stdout.as_bytes()).deserialize().map(Result::unwrap).collect()
    }
}

/// Each entry of a report's list as `kind nodes device: summary`.
pub fn entries(report: &Value, list: &str) -> Vec<String> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let entry = |entry: &Value| {
        let nodes = Vec::from_iter(entry["nodes"].as_array().unwrap().iter().map(text)).join(",");
        let place = format!("{} {nodes} {}", text(&entry["kind"]), text(&entry["device"]));
        format!("{}: {}", place.trim_end(), text(&entry["summary"]))
    };
    report[list].as_array().unwrap().iter().map(entry).collect()
}

/// The entries, less their summaries.
pub fn places(report: &Value, list: &str) -> Vec<String> {
    entries(report, list).iter().map(|entry| entry.split_once(": ").unwrap().0.into()).collect()
}

/// The nodes' statuses, in the order of their names.
pub fn node_statuses(report: &Value) -> Vec<&str> {
    report["nodes"].as_object().unwrap().values().map(|status| status.as_str().unwrap()).collect()
}
