//! Running a command in whichever container runtime a site has, so that it cannot outlive us.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use cvs_node::child::{self, CommandLine};
use itertools::{Itertools, chain};
use serde::{Deserialize, Serialize};

use crate::paths::on_path;
use crate::task::{node_name, variable};
use crate::{overlay, verbs};

const QUERY: Duration = Duration::from_secs(60);
const PREFIX: &str = "cvs-train-";
const USUAL_DEVICES: [&str; 3] = ["/dev/kfd", "/dev/dri", "/dev/infiniband"];
const ENGINE_FLAGS: &str = "--rm --interactive --init --pull=never --network=host --ipc=host \
    --security-opt=seccomp=unconfined --security-opt=label=disable --pids-limit=0 --entrypoint=";

/// Runs its arguments, and ends them when its standard input closes, which even our SIGKILL makes it do.
/// SIGTERM comes first, because torchrun's workers are in sessions of their own and only it can end them.
const LIFELINE: &str = r#"exec 3<&0; "$@" </dev/null & work=$!; trap 'sleep 2' TERM; (trap '' TERM; cat <&3; kill -TERM 0; sleep 2; kill -KILL 0) >/dev/null 2>&1 & wait $work"#;

/// Enroot runs the image's ENTRYPOINT unless it is given a script to run in its place.
const ENROOT_START: &str = "exec \"$@\"\n";
/// Its hook passes NVIDIA's GPUs in only for these.
const ENROOT_NVIDIA: [&str; 2] = ["NVIDIA_VISIBLE_DEVICES=all", "NVIDIA_DRIVER_CAPABILITIES=compute,utility"];
const SESSION_DIRECTORY: &str = "XDG_RUNTIME_DIR";

/// Takes the variables that no command line may show from the first line of the standard input.
const READ_PRIVATE: &str = r#"read -r cvs_line; eval "$(printf %b "$cvs_line")"; "#;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize, Deserialize)]
pub enum Runtime {
    Podman,
    Apptainer,
    Singularity,
    /// Enroot's own commands, which a site with Pyxis has
    #[value(alias = "pyxis")]
    Enroot,
    Docker,
    /// The framework is installed on the nodes
    None,
}

impl Runtime {
    pub fn program(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    fn has_an_engine(self) -> bool {
        matches!(self, Runtime::Podman | Runtime::Docker)
    }

    /// It leaves on the node what a later step must remove.
    pub fn leaves_files(self) -> bool {
        matches!(self, Runtime::Enroot | Runtime::Apptainer | Runtime::Singularity)
    }

    fn file_ending(self) -> &'static str {
        match self {
            Runtime::Apptainer | Runtime::Singularity => "sif",
            Runtime::Enroot => "sqsh",
            _ => "tar",
        }
    }

    fn succeeds(self, arguments: &[&str]) -> bool {
        child::answer(&self.with(arguments), QUERY).is_ok()
    }

    fn with(self, arguments: &[&str]) -> CommandLine {
        self.surroundings().with([self.program()]).with(arguments.iter().copied())
    }

    /// A job inherits the variables of a session on the login node, and has no such session where it runs.
    fn surroundings(self) -> CommandLine {
        let mut command = CommandLine::default();
        let has_one = variable(SESSION_DIRECTORY).map(|path| Path::new(&path).is_dir());
        if self == Runtime::Enroot && has_one != Some(true) {
            // With none it would take /run, which is root's.
            let own = std::env::temp_dir().join(format!("{PREFIX}{}", nix::unistd::getuid()));
            command.set.push((SESSION_DIRECTORY.into(), own.display().to_string()));
        } else if has_one == Some(false) {
            command.unset = vec![SESSION_DIRECTORY.into(), "DBUS_SESSION_BUS_ADDRESS".into()];
        }
        command
    }

    /// Docker's client is often there with no engine that we may use.
    pub fn works(self) -> bool {
        self == Runtime::None
            || (on_path(&self.program()).is_some() && (!self.has_an_engine() || self.succeeds(&["info"])))
    }

    pub fn all_that_work() -> Vec<Runtime> {
        let all = Runtime::value_variants().iter().copied();
        all.filter(|runtime| *runtime != Runtime::None && runtime.works()).collect()
    }
}

/// What is asked for, on whichever node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Container {
    pub runtime: Option<Runtime>,
    /// A name in a registry, or the path of a `.sif` or `.sqsh` file.
    pub image: String,
    /// Of saved images.
    pub cache: PathBuf,
    pub devices: Vec<String>,
    /// On the host, and inside.
    pub volumes: Vec<(String, String)>,
    /// Variables whose values may be secrets.
    pub private: Vec<(String, String)>,
    /// The command that saves this image, less its runtime.
    pub fetched_by: String,
}

impl Container {
    fn is_a_file(&self) -> bool {
        self.image.starts_with('/')
    }

    fn stem(&self) -> String {
        self.image.replace(|letter: char| !letter.is_ascii_alphanumeric() && !"-.".contains(letter), "_")
    }

    pub fn saved(&self, runtime: Runtime) -> PathBuf {
        let in_cache = self.cache.join(format!("{}.{}", self.stem(), runtime.file_ending()));
        if self.is_a_file() { self.image.clone().into() } else { in_cache }
    }

    /// Enroot unpacks into a directory that the nodes may share.
    fn enroot_name(&self) -> String {
        format!("{}{}@{}", of_this_job(), self.stem(), node_name())
    }

    fn enroot_start(&self) -> PathBuf {
        self.cache.join("enroot-start.sh")
    }

    /// All nodes do this at once, so it is put in place whole.
    fn write_enroot_start(&self) -> Result<()> {
        let draft = self.cache.join(format!(".{}@{}", own_name(), node_name()));
        let written = fs::create_dir_all(&self.cache).and_then(|()| fs::write(&draft, ENROOT_START));
        let trouble = || format!("cannot write in {}; give another --cache", self.cache.display());
        written.and_then(|()| fs::rename(&draft, self.enroot_start())).with_context(trouble)
    }

    pub fn how_to_fetch(&self, runtime: Runtime) -> String {
        format!("where the internet is, run {} --runtime {}", self.fetched_by, runtime.program())
    }

    /// With its registry. Podman assumes none.
    fn full_name(&self) -> String {
        let is_a_registry = |(first, _): (&str, _)| first.contains(['.', ':']) || first == "localhost";
        let has_one = self.image.split_once('/').is_some_and(is_a_registry);
        if has_one { self.image.clone() } else { format!("docker.io/{}", self.image) }
    }

    /// The one that was asked for, else one for which the image is saved, else the first that works.
    pub fn choose_runtime(&self) -> Result<Runtime> {
        if let Some(runtime) = self.runtime {
            ensure!(
                runtime.works(),
                "{} is not installed, or its engine does not answer; load its module, or give another --runtime",
                runtime.program()
            );
            return Ok(runtime);
        }
        let mut working = Runtime::all_that_work();
        working.retain(|runtime| !self.is_a_file() || self.image.ends_with(runtime.file_ending()));
        let chosen = working.iter().find(|&&runtime| self.saved(runtime).exists()).or(working.first());
        let fix = "load a module, or give --runtime none";
        chosen
            .copied()
            .context(format!("there is no Podman, Apptainer, Enroot or Docker that can run the image; {fix}"))
    }

    fn is_loaded(&self, runtime: Runtime) -> bool {
        runtime.succeeds(&["image", "inspect", &self.full_name()])
    }

    /// What saves the image as `file`.
    pub fn fetch(&self, runtime: Runtime, file: &Path) -> Vec<CommandLine> {
        let (name, file) = (self.full_name(), file.display().to_string());
        let save = runtime.with(&["save", "--output", &file, &name]);
        match runtime {
            Runtime::None => Vec::new(),
            Runtime::Enroot => {
                let source = name.strip_prefix("docker.io/").map_or(name.replacen('/', "#", 1), String::from);
                vec![runtime.with(&["import", "--output", &file, &format!("docker://{source}")])]
            }
            _ if !runtime.has_an_engine() => {
                vec![runtime.with(&["pull", &file, &format!("docker://{name}")])]
            }
            _ if self.is_loaded(runtime) => vec![save],
            _ => vec![runtime.with(&["pull", &name]), save],
        }
    }

    /// What makes the image ready to start on this node.
    pub fn load(&self, runtime: Runtime) -> Result<Option<CommandLine>> {
        let saved = self.saved(runtime);
        let (file, root) = (saved.display().to_string(), self.enroot_name());
        Ok(match runtime {
            Runtime::None => None,
            _ if runtime.has_an_engine() && self.is_loaded(runtime) => None,
            _ if runtime.has_an_engine() && saved.exists() => Some(runtime.with(&["load", "--input", &file])),
            _ if runtime.has_an_engine() => Some(runtime.with(&["pull", &self.full_name()])),
            _ if self.is_a_file() && !saved.exists() => bail!("there is no {file}; correct the image's path"),
            _ if !saved.exists() => bail!("there is no {file}; {}", self.how_to_fetch(runtime)),
            Runtime::Enroot => {
                self.write_enroot_start()?;
                // An earlier unpacking may have been cut short.
                Some(runtime.with(&["create", "--force", "--name", &root, &file]))
            }
            _ => None,
        })
    }

    /// Apptainer's own room for what a container writes is 64 MiB, so it gets a directory. Gives the reason if that is
    /// refused, as it is to a user of a setuid installation.
    pub fn make_room(&self, runtime: Runtime) -> Result<()> {
        if !matches!(runtime, Runtime::Apptainer | Runtime::Singularity) {
            return Ok(());
        }
        overlay::create(&of_this_job())?;
        let answer = self.answer(runtime, vec!["true".into()], QUERY);
        answer
            .map(drop)
            .inspect_err(|_| drop(overlay::remove(|name| name.starts_with(&of_this_job()), QUERY)))
    }

    /// Volumes that this node has. CVS mounts the host's RDMA library beside the image's and copies it over; we mount it in its place.
    fn mounts(&self) -> Vec<String> {
        let present = self.volumes.iter().filter(|(host, _)| Path::new(host).exists());
        let by_target = present.map(|(host, inside)| (inside.strip_suffix(".host").unwrap_or(inside), host));
        BTreeMap::from_iter(by_target).into_iter().map(|(inside, host)| format!("{host}:{inside}")).collect()
    }

    /// Those that this node has.
    fn present_devices(&self) -> Vec<String> {
        let is_usual = |device: &str| USUAL_DEVICES.iter().any(|usual| device.starts_with(usual));
        let own = self.devices.iter().map(String::as_str).filter(|device| !is_usual(device));
        USUAL_DEVICES.into_iter().chain(own).filter(|device| Path::new(device).exists()).map_into().collect()
    }

    /// Runs `words` with `variables`, and with none of ours unless there is no container.
    pub fn command(
        &self,
        runtime: Runtime,
        variables: impl IntoIterator<Item = (String, String)>,
        words: Vec<String>,
        time_left: Option<Duration>,
    ) -> CommandLine {
        let each = |flag: &'static str, values: Vec<String>| {
            values.into_iter().flat_map(move |value| [flag.to_owned(), value])
        };
        let mut mounts = self.mounts();
        let mut providers = verbs::providers(Path::new("/"));
        // One that the user mounts is the one that is meant.
        providers
            .retain(|own| runtime != Runtime::None && !mounts.iter().any(|mount| mount.contains(own.name)));
        mounts.extend(providers.iter().map(|own| format!("{}:{}", own.on_the_host, own.inside)));
        let variables = verbs::variable(&providers).into_iter().chain(variables);
        let (has_nvidia, is_root) = (Path::new("/dev/nvidiactl").exists(), nix::unistd::geteuid().is_root());
        let engine = runtime.with(&["run"]).with(ENGINE_FLAGS.split(' '));
        let engine = engine.with([format!("--name={}", own_name()), format!("--label={}", owner())]);
        let parts = chain(each("--device", self.present_devices()), each("--volume", mounts.clone()));
        let rest = parts.chain([self.full_name()]);
        let start = match runtime {
            Runtime::None => CommandLine::default(),
            Runtime::Enroot => {
                // Most sites have Enroot empty /dev, in a file that only Enroot reads.
                mounts.extend(self.present_devices().iter().map(|device| format!("{device}:{device}")));
                let of_nvidia = ENROOT_NVIDIA.into_iter().filter(|_| has_nvidia).map_into().collect();
                runtime
                    .surroundings()
                    .with(["enroot", "start", "--rw", "--rc", &self.enroot_start().display().to_string()])
                    .with(each("--mount", mounts).chain(each("--env", of_nvidia)))
                    .with([self.enroot_name()])
            }
            Runtime::Apptainer | Runtime::Singularity => runtime
                .with(&["exec", "--pid", "--cleanenv"])
                .with([overlay::flag(&of_this_job())])
                .with(is_root.then_some("--no-privs"))
                .with(has_nvidia.then_some("--nv"))
                .with(each("--bind", mounts))
                .with([self.saved(runtime).display().to_string()]),
            Runtime::Docker => engine
                .with(["--ulimit=memlock=-1:-1", "--cap-add=IPC_LOCK"])
                .with(has_nvidia.then_some("--gpus=all"))
                .with(rest),
            Runtime::Podman => engine
                .with(time_left.map(|left| format!("--timeout={}", left.as_secs() + 1)))
                .with([if is_root { "--cap-add=IPC_LOCK" } else { "--group-add=keep-groups" }])
                .with(has_nvidia.then_some("--device=nvidia.com/gpu=all"))
                .with(rest),
        };
        let input = self.private_line();
        let script = [input.as_ref().map_or("", |_| READ_PRIVATE), LIFELINE].concat();
        let command = start
            .with(["sh", "-c", &script, "sh", "env"])
            .with(variables.map(|(name, value)| format!("{name}={value}")))
            .with(words);
        CommandLine { input, has_lifeline: true, ..command }
    }

    /// What a short command prints in an image that is loaded, or its complaint.
    pub fn answer(&self, runtime: Runtime, words: Vec<String>, deadline: Duration) -> Result<String> {
        let answer = child::answer(&self.command(runtime, [], words, Some(deadline)), deadline);
        remove_ours(runtime);
        answer
    }

    /// What `READ_PRIVATE` reads.
    fn private_line(&self) -> Option<String> {
        let quoted = |(name, value): &(String, String)| format!("{name}={value}").replace('\'', r"'\''");
        let exports =
            String::from_iter(self.private.iter().map(|own| format!("command export '{}';", quoted(own))));
        (!exports.is_empty()).then(|| exports.replace('\\', r"\\").replace('\n', r"\n") + "\n")
    }
}

fn owner() -> String {
    format!("cvs-train.user={}", nix::unistd::getuid())
}

fn of_this_job() -> String {
    format!("{PREFIX}{}-", variable("SLURM_JOB_ID").unwrap_or("0".into()))
}

fn own_name() -> String {
    format!("{}{}", of_this_job(), std::process::id())
}

/// Removes Enroot's unpacked images and Apptainer's overlays on this node, either of this job or of the others. Gives their names.
pub fn remove_files(is_of_this_job: bool, deadline: Duration) -> Vec<String> {
    let listed = child::answer(&Runtime::Enroot.with(&["list"]), QUERY).unwrap_or_default();
    let is_due = |name: &str| {
        name.starts_with(PREFIX)
            && name.ends_with(&format!("@{}", node_name()))
            && name.starts_with(&of_this_job()) == is_of_this_job
    };
    let remove =
        |name: &&str| child::answer(&Runtime::Enroot.with(&["remove", "--force", name]), deadline).is_ok();
    let unpacked = listed.lines().filter(|name| is_due(name)).filter(remove).map_into();
    unpacked.chain(overlay::remove(is_due, deadline)).collect()
}

/// Removes this process's container, and those that we started for this user in processes that are gone. Gives the latter's names.
pub fn remove_ours(runtime: Runtime) -> Vec<String> {
    let list = runtime.with(&["ps", "--all", "--format={{.Names}}", &format!("--filter=label={}", owner())]);
    let listed =
        runtime.has_an_engine().then(|| child::answer(&list, QUERY).ok()).flatten().unwrap_or_default();
    let pid_of = |name: &str| name.strip_prefix(PREFIX)?.rsplit('-').next()?.parse::<u32>().ok();
    let is_stale = |name: &str| pid_of(name).is_some_and(|pid| !Path::new(&format!("/proc/{pid}")).exists());
    let removed = listed
        .lines()
        .filter(|&name| (name == own_name() || is_stale(name)) && runtime.succeeds(&["rm", "--force", name]));
    removed.filter(|&name| name != own_name()).map(String::from).collect()
}
