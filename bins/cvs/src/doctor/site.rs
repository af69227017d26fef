//! Proving a job's set-up on two of its nodes, and on two more where those leave a doubt.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use cvs_launch::flags::{RunFlags, carry};
use cvs_launch::greeting::Heard;
use cvs_launch::launcher::{self, Launcher, first_words};
use cvs_launch::roll_call;
use cvs_launch::slurm::Allocation;
use cvs_launch::task::sibling;
use cvs_model::ending::{Awaited, Ending};
use cvs_model::relay::Inbox;
use cvs_model::setup::{Sight, State};
use cvs_node::child::{Child, CommandLine};
use cvs_node::interrupt::is_interrupted;
use cvs_suites::doctor::{LAUNCHER, MESSAGES, STEPS};
use itertools::Itertools;

use super::node::LONGEST_LOOK;
use crate::flags::file_flag;

const HERE: &str = "@cvs-doctor-here";
const UNSHARED: &str = "@cvs-doctor-unshared";

pub struct Site<'a> {
    pub job: &'a Allocation,
    pub flags: &'a RunFlags,
    /// For each launch.
    pub timeout: Duration,
    /// Those to try; none if no MPI is needed.
    pub launchers: Vec<Launcher>,
    pub has_container: bool,
}

/// What was seen, and the launcher that works on each node that has one.
#[derive(Default)]
struct Seen {
    sights: Vec<Sight>,
    launchers: BTreeMap<String, Launcher>,
}

/// Far apart, so that they are unlikely to share a rack's trouble.
fn witnesses(nodes: &[String]) -> Vec<String> {
    let places = [0, nodes.len() - 1, nodes.len() / 3, 2 * nodes.len() / 3];
    places.into_iter().unique().map(|place| nodes[place].clone()).collect()
}

fn side_by_side<T: Sync, R: Send>(all: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    std::thread::scope(|scope| {
        let threads = all.iter().map(|one| scope.spawn(|| work(one))).collect_vec();
        threads.into_iter().flat_map(|thread| thread.join()).collect()
    })
}

impl Site<'_> {
    pub fn prove(&self) -> Result<Vec<Sight>> {
        let (nodes, task) = (witnesses(&self.job.nodes), self.task()?);
        let (first, spares) = nodes.split_at(nodes.len().min(2));
        let (mut seen, mut spares) = (Seen::default(), spares);
        self.visit(first, &task, &mut seen);
        if seen.sights.iter().any(|sight| {
            sight.state == State::Broken || (sight.item == STEPS.name && sight.state != State::Works)
        }) {
            self.visit(std::mem::take(&mut spares), &task, &mut seen);
        }
        // The first pair, then one that has neither of its nodes, then all the others.
        let mut met: Vec<[String; 2]> = Vec::new();
        for round in 0..3 {
            let able = nodes.iter().filter(|node| seen.launchers.contains_key(*node)).cloned();
            let mut pairs = able.array_combinations().filter(|pair| !met.contains(pair)).collect_vec();
            if round < 2 {
                pairs.retain(|pair| met.iter().flatten().all(|node| !pair.contains(node)));
                pairs.truncate(1);
            }
            let sights = side_by_side(&pairs, |pair| self.meet(pair, seen.launchers[&pair[0]]).on(pair));
            let is_settled =
                pairs.is_empty() && round == 0 || sights.iter().any(|sight| sight.state == State::Works);
            seen.sights.extend(sights);
            if is_settled || is_interrupted() {
                break;
            }
            met.extend(pairs);
            self.visit(std::mem::take(&mut spares), &task, &mut seen);
        }
        Ok(seen.sights)
    }

    /// A shell speaks first, so that a node which does not see our binary is told from a step that is refused.
    fn task(&self) -> Result<CommandLine> {
        let script = format!("echo {HERE}; [ -x \"$0\" ] || exec echo {UNSHARED}; exec \"$0\" \"$@\"");
        let mut task = CommandLine::new(["/bin/sh", "-c", &script, &sibling("cvs")?, "doctor", "--task"])
            .with(file_flag("--config", &self.flags.config)?)
            .with((!self.has_container).then_some("--no-container"));
        task.set
            .extend(self.flags.config.as_deref().map(|path| carry("CONFIG", path)).transpose()?.flatten());
        Ok(task)
    }

    /// Each node has steps of its own, since one that is frozen spoils a step for all.
    fn visit(&self, nodes: &[String], task: &CommandLine, seen: &mut Seen) {
        let of_node = |node: &String| {
            let own = std::slice::from_ref(node);
            let mut sights = self.look_at(own, task);
            let probe =
                (sights[0].state == State::Works && !self.launchers.is_empty()).then(|| self.probe(own));
            let launcher = probe.as_ref().and_then(|probe| Some((node.clone(), *probe.as_ref().ok()?)));
            sights.extend(probe.map(|probe| {
                match probe {
                    Ok(launcher) => Sight::new(
                        LAUNCHER.name,
                        State::Works,
                        format!("{} starts MPI ranks", launcher.words()),
                    ),
                    Err(failures) => Sight::new(
                        LAUNCHER.name,
                        State::Broken,
                        format!("no launcher starts MPI ranks ({failures:#})"),
                    )
                    .with_fix(format!("See srun --mpi=list, and {}.", launcher::how_to_load_mpi())),
                }
            }));
            (sights.into_iter().map(|sight| sight.on(own)).collect_vec(), launcher)
        };
        for (sights, launcher) in side_by_side(nodes, of_node) {
            seen.sights.extend(sights);
            seen.launchers.extend(launcher);
        }
    }

    fn probe(&self, node: &[String]) -> Result<Launcher> {
        Launcher::first_that_works(
            &self.launchers,
            &self.job.narrowed_to(node),
            &sibling("cvs-fabric")?,
            self.timeout,
        )
    }

    /// The first sight is of the step itself.
    fn look_at(&self, node: &[String], task: &CommandLine) -> Vec<Sight> {
        let command = CommandLine { set: task.set.clone(), ..self.job.on_each(node).with(&task.arguments) };
        let (mut inbox, mut sights, mut said) = (Inbox::default(), Vec::new(), Vec::new());
        let mut child = Child::start(&command);
        let ending =
            child.expect(Awaited::Progress, roll_call::deadline(self.timeout)).follow(|child, line| {
                let Some(line) = line else { return };
                if line == HERE || Inbox::is_for_it(line) {
                    child.expect(Awaited::Progress, LONGEST_LOOK + self.timeout);
                }
                match inbox.take(line) {
                    Some((_, text)) => sights.extend(serde_json::from_str::<Sight>(&text)),
                    None if !Inbox::is_for_it(line) && said.len() < 100 => said.push(line.to_owned()),
                    None => {}
                }
            });
        let has = |mark: &str| said.iter().any(|line| line == mark);
        let why =
            first_words(&said.iter().filter(|line| *line != HERE).join("\n")).unwrap_or(ending.to_string());
        let step = |state, words: &str| Sight::new(STEPS.name, state, words);
        let step = match ending {
            _ if has(UNSHARED) => {
                step(State::Absent, "the node does not see our binaries, so nothing could be tried")
                    .with_fix("Install them where all nodes see them; RCCL and training need that.")
            }
            Ending::Exited(0) => step(State::Works, "srun starts a step"),
            Ending::Exited(_) | Ending::NotRun(_) if !has(HERE) => {
                step(State::Broken, &format!("srun starts no step: {why}"))
                    .with_fix("Try srun hostname in the job; cvs run hostcheck --dry-run shows our flags.")
            }
            // A site's prolog may only be slow.
            _ => step(State::Missing, &format!("the step did not get through: {why}")),
        };
        [step].into_iter().chain(sights).collect()
    }

    fn meet(&self, pair: &[String; 2], launcher: Launcher) -> Sight {
        let greet = || {
            let program =
                [sibling("cvs-fabric")?, "--greet".into(), format!("--timeout={}", self.timeout.as_secs())];
            let mut heard = Heard::default();
            let command = launcher.command(self.job, pair, 2)?.with(program);
            Child::start(&command).follow_progress(self.timeout, |line| heard.take(line));
            anyhow::Ok(!heard.groups().is_empty())
        };
        match greet() {
            Ok(true) => Sight::new(MESSAGES.name, State::Works, "MPI messages pass between two nodes"),
            Ok(false) => Sight::new(MESSAGES.name, State::Broken, "no MPI message passes between two nodes").with_fix(
                "Check the firewall, and that MPI uses a network that joins the nodes: set UCX_NET_DEVICES or OMPI_MCA_btl_tcp_if_include. Or one of these nodes has a dead link, which cvs run fabric names on three nodes or more.",
            ),
            Err(error) => Sight::new(MESSAGES.name, State::Missing, format!("{error:#}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_witnesses_are_spread_over_the_job() {
        let of =
            |count: usize| witnesses(&Vec::from_iter((1..=count).map(|number| number.to_string()))).join(" ");
        assert_eq!([1, 2, 3, 4, 64].map(of), ["1", "1 2", "1 3 2", "1 4 2 3", "1 64 22 43"]);
    }
}
