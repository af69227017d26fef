//! One node's task: it runs the container, and passes each line on to the driver.

use std::fs;
use std::os::unix::process::parent_id;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use cvs_launch::container::{self, Runtime};
use cvs_launch::supervisor::shell_line;
use cvs_launch::task;
use cvs_launch::view::View;
use cvs_model::ending::{Awaited, Ending};
use cvs_model::hostlist;
use cvs_model::{relay, secrets};
use cvs_node::child::{Child, CommandLine};
use cvs_node::interfaces;
use cvs_suites::train::log::{News, Reader};

use crate::order::{Order, Seat, VARIABLE, Word, Workload};

pub const PULSE: Duration = Duration::from_secs(1);

/// After a fatal line, for the rest of its message.
pub const LAST_WORDS: Duration = Duration::from_secs(2);

/// For the many files of an unpacked image.
pub const REMOVAL: Duration = Duration::from_mins(15);

/// The last of these make JAX take one GPU of the node, and the first must reach no script.
#[rustfmt::skip]
const WITHHELD: [&str; 8] =
    [VARIABLE, "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "NCCL_DEBUG_FILE", "SLURM_STEP_NODELIST", "SLURM_NTASKS", "SLURM_PROCID", "SLURM_LOCALID"];

struct Task {
    order: Order,
    rank: usize,
}

fn tell(rank: usize, word: &Word) {
    relay::send(&rank.to_string(), &serde_json::to_string(word).unwrap_or_default());
}

pub fn run() -> Result<u8> {
    let order: Order =
        serde_json::from_str(&task::variable(VARIABLE).context("only cvs-train itself runs this")?)?;
    let rank = hostlist::expand(&order.nodes)?.iter().position(|node| *node == task::node_name());
    let rank = rank.context("this node is not one of the launch")?;
    order.container.private.iter().for_each(|(name, value)| secrets::withhold(name, value));
    cvs_node::interrupt::catch()?;
    let task = Task { order, rank };
    let (alive, parent) = (mpsc::channel::<()>(), parent_id());
    std::thread::spawn(move || {
        while alive.1.recv_timeout(PULSE) == Err(RecvTimeoutError::Timeout) {
            // With no Slurm, nothing else would end us after the driver's SIGKILL.
            if parent_id() != parent {
                std::process::exit(0);
            }
            tell(rank, &Word::Alive);
        }
    });
    tell(rank, &Word::Alive);
    let ending = task.order.container.choose_runtime().and_then(|runtime| {
        let ending = match &task.order.workload {
            Some(workload) => task.train(runtime, workload),
            None => task.prepare(runtime),
        };
        // No step can follow to do it.
        if runtime.leaves_files() && cvs_node::interrupt::is_interrupted() {
            tidy();
        }
        ending
    });
    tell(rank, &Word::Ended(ending.unwrap_or_else(|error| Ending::NotRun(format!("{error:#}")))));
    Ok(0)
}

pub fn tidy() -> u8 {
    container::remove_files(true, REMOVAL);
    0
}

impl Task {
    fn prepare(&self, runtime: Runtime) -> Result<Ending> {
        let mut stale = container::remove_ours(runtime);
        if runtime.leaves_files() {
            tell(self.rank, &Word::Unpacks);
            stale.extend(container::remove_files(false, REMOVAL));
        }
        for name in stale {
            tell(self.rank, &Word::Line(format!("removed our stale container {name}")));
        }
        let Order { container, time_left, .. } = &self.order;
        let is_saved = container.saved(runtime).exists();
        let hint = if is_saved { String::new() } else { format!("; {}", container.how_to_fetch(runtime)) };
        let load = container.load(runtime)?.map(|load| (load, "load", hint.as_str()));
        if let Err(reason) = container.make_room(runtime) {
            tell(
                self.rank,
                &Word::Line(format!(
                    "the container may write only what sessiondir max size allows: {reason:#}"
                )),
            );
        }
        let (probe, mut view) = (container.command(runtime, [], View::words(), *time_left), View::default());
        for (command, what, hint) in load.into_iter().chain([(probe, "start", "")]) {
            let (ending, last_line) = self.follow(command, None, |line| view.read(line));
            container::remove_ours(runtime);
            match ending {
                Ending::Exited(0) => {}
                Ending::Interrupted | Ending::NotRun(_) => return Ok(ending),
                Ending::Hung { seconds, .. } => {
                    bail!("{} did not {what} the image within {seconds} s{hint}", runtime.program())
                }
                _ => bail!("{} cannot {what} the image ({last_line}){hint}", runtime.program()),
            }
        }
        let node = View::of_this_node()?;
        view.lack_of_nics(&node).into_iter().for_each(|lack| tell(self.rank, &Word::LacksNics(lack)));
        Ok(view.lack_of_gpus(&node).map_or(Ending::Exited(0), Ending::NotRun))
    }

    /// A host's own name may stand for its loopback, so the first node finds its address by the way to the second.
    fn seat(&self, [first, second]: &[Vec<String>; 2]) -> Result<Seat> {
        let other = if self.rank == 0 { second } else { first };
        let route = other.iter().find_map(|name| interfaces::towards(name));
        let (address, interface) = route.with_context(|| format!("it has no IPv4 route to {}", other[0]))?;
        let coordinator = if self.rank == 0 { interface.address } else { address };
        Ok(Seat { rank: self.rank, coordinator, interface: interface.name })
    }

    fn train(&self, runtime: Runtime, workload: &Workload) -> Result<Ending> {
        let (directory, (file, yaml)) = (workload.own_directory(self.rank), workload.config_file(self.rank));
        fs::create_dir_all(&directory).and_then(|()| fs::write(file, &yaml)).with_context(|| {
            format!("cannot write in {}; give another --cache", workload.scratch.display())
        })?;
        workload.yaml.lines().for_each(|line| tell(self.rank, &Word::Line(format!("# {line}"))));
        for (name, _) in &self.order.container.private {
            tell(self.rank, &Word::Line(format!("# {name}=***")));
        }
        let seat = workload.meeting.as_ref().map(|(names, _)| self.seat(names)).transpose()?;
        let (variables, words) = workload.on_node(self.rank, seat.as_ref());
        // Only the driver sees the steps of a run of several nodes.
        let reader =
            seat.is_none().then(|| Reader::new(&workload.error_patterns).with_rows(&workload.site_rows));
        let command = self.order.container.command(runtime, variables, words, self.order.time_left);
        let (ending, _) = self.follow(command, reader, |_| {});
        container::remove_ours(runtime);
        Ok(ending)
    }

    /// Also gives the last line.
    fn follow(
        &self,
        command: CommandLine,
        mut reader: Option<Reader>,
        mut take: impl FnMut(&str),
    ) -> (Ending, String) {
        tell(self.rank, &Word::Command(shell_line(&command)));
        let unset = command.unset.iter().cloned().chain(WITHHELD.map(String::from)).collect();
        let mut child = Child::start(&CommandLine { unset, ..command });
        if reader.is_some() || self.order.workload.is_none() {
            child.expect(Awaited::Step, self.order.start_timeout);
        }
        let (mut has_failed, mut last_line) = (false, String::new());
        let ending = child.follow(|child, line| {
            let Some(line) = line else { return };
            take(line);
            match reader.as_mut().filter(|_| !has_failed).map(|reader| reader.read(line, 0)) {
                Some(News::Step) => _ = child.expect(Awaited::Step, self.order.timeout),
                Some(News::Fatal) => (_, has_failed) = (child.expect(Awaited::Step, LAST_WORDS), true),
                _ => {}
            }
            last_line = cvs_model::text::shortened(&secrets::struck_out(line), 200);
            tell(self.rank, &Word::Line(line.into()));
        });
        (if has_failed && matches!(ending, Ending::Hung { .. }) { Ending::Halted } else { ending }, last_line)
    }
}
