//! The supervisor's one loop. It chooses the nodes that are due, launches the suite, and after a launch that broke
//! finds the nodes at fault and goes on without them. A fresh run, `--resume` and `--only-failed` differ only in
//! which nodes are due and which results are taken over.

mod all_rails;
mod search;

use std::collections::{BTreeMap, VecDeque};
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Result, ensure};
use cvs_judge::schedule;
use cvs_launch::flags::carry;
use cvs_launch::launcher::Launcher;
use cvs_launch::lookout::Lookout;
use cvs_launch::progress::Progress;
use cvs_launch::slurm::Allocation;
use cvs_launch::supervisor::{Workers, supervise};
use cvs_launch::task::{self, sibling};
use cvs_launch::{resume, roll_call};
use cvs_model::ending::INTERRUPTED;
use cvs_model::hostlist;
use cvs_model::plan::{self, Absence, AbsenceKind, Launch};
use cvs_model::rundir::{Run, StepDir};
use cvs_model::terminal::{self, INCOMPLETE, remark};
use cvs_node::child::{self, CommandLine};
use cvs_node::interrupt::is_interrupted;
use cvs_suites::fabric::{self, ALL_RAILS};
use cvs_suites::registry::Start;
use itertools::Itertools;

use crate::job::Job;
use crate::probes;
use crate::rails::Rails;
use crate::resume::NodeStates;

/// A node that runs alone is slow only against others.
const PEERS_FOR_A_RETEST: usize = 3;
/// A launch that breaks with no node at fault is tried once more.
const MOST_UNEXPLAINED: u32 = 2;
const TIME_TO_TIDY_UP: Duration = Duration::from_secs(10);

/// One of the steps that are launched side by side.
#[derive(Default)]
struct Part {
    rail: Option<String>,
    flags: Vec<String>,
}

enum Launched {
    EndedWell,
    Broke,
    /// It stood still, and these were found meanwhile.
    WaitedFor(Vec<Absence>),
}

pub struct Supervisor<'a> {
    job: &'a Job<'a>,
    /// What all its steps have in common. Its nodes are those that are still in the run.
    template: Launch,
    /// The nodes that are retested, where the others are only their partners.
    focus: Vec<String>,
    launcher: Option<Launcher>,
    /// Where the binary was copied to, if some node lacked it.
    copy: Option<String>,
    /// The launch has only some of the tests.
    is_a_part: bool,
    /// Dropped from this rail, and due back on the next.
    off_this_rail: Vec<String>,
    /// By rail. One that was found with no rail chosen may be on any.
    dead_paths: BTreeMap<Option<String>, Vec<[String; 2]>>,
    rails_with_several_routes: Vec<String>,
    /// The probes met a NIC that answered none.
    has_a_silent_nic: bool,
    /// The rails have had their sweeps side by side, and their own launches go on from those.
    are_swept: bool,
}

impl<'a> Supervisor<'a> {
    pub fn new(job: &'a Job<'a>) -> Result<Supervisor<'a>> {
        let bare = Launch::now(job.suite.name, Vec::new(), task::arguments());
        let template = Launch { request: job.flags.request()?, criteria: job.criteria.clone(), ..bare };
        Ok(Supervisor {
            job,
            template,
            focus: Vec::new(),
            launcher: job.flags.launcher,
            copy: None,
            is_a_part: false,
            off_this_rail: Vec::new(),
            dead_paths: BTreeMap::new(),
            rails_with_several_routes: Vec::new(),
            has_a_silent_nic: false,
            are_swept: false,
        })
    }

    /// `absences` are those that earlier suites have shown. The report gives the verdict.
    pub fn run(mut self, absences: Vec<Absence>) -> Result<()> {
        if !self.choose_nodes(absences)? {
            return Ok(());
        }
        self.call_the_roll()?;
        self.probe_the_paths()?;
        let rails = Rails::find(self.job, &self.template.nodes, &self.binary()?)?;
        self.template.notes.extend(rails.note.clone());
        if rails.parts.is_empty() {
            self.launch_until_done()?;
        }
        self.is_a_part = !rails.parts.is_empty();
        let (parts, mut off_some_rail) = (self.sweep_side_by_side(&rails)?, Vec::new());
        for (index, rail) in parts.iter().enumerate().take_while(|_| !is_interrupted()) {
            self.template.rail = rail.clone();
            self.template.has_several_routes = self.has_several_routes(rail);
            self.template.followed_by = parts[index + 1..].into();
            match rail.as_deref() {
                Some(ALL_RAILS) => self.launch_on_all_rails(&rails, &off_some_rail)?,
                _ => {
                    remark(
                        &rail
                            .as_ref()
                            .map_or("cvs: memory and GPUs".into(), |rail| format!("cvs: rail {rail}")),
                    );
                    let absences = rail.iter().flat_map(|rail| rails.absences(rail, &self.template.nodes));
                    self.leave_off_the_rail(absences.collect())?;
                    self.launch_until_done()?;
                }
            }
            off_some_rail.extend(self.off_this_rail.clone());
            self.template.left_out.retain(|node| !self.off_this_rail.contains(node));
            self.template.nodes.append(&mut self.off_this_rail);
            self.template.nodes.sort_by(|a, b| hostlist::natural_order(a, b));
        }
        if let Some(remove) = self.copy.as_ref().and_then(|copy| self.on_each_node(["rm", "-f", copy])) {
            let _ = child::output(&remove, TIME_TO_TIDY_UP);
        }
        Ok(())
    }

    fn has_several_routes(&self, rail: &Option<String>) -> bool {
        rail.as_ref().is_some_and(|own| self.rails_with_several_routes.contains(own))
    }

    /// Once more, if a node died meanwhile.
    fn probe_the_paths(&mut self) -> Result<()> {
        let Some(traffic_class) = probes::wanted(self.job)? else {
            self.take_over_the_probes();
            return Ok(());
        };
        for _ in 0..2 {
            let tasks = self.on_each_node([&self.binary()?]);
            let Some(tasks) = tasks.filter(|_| self.template.nodes.len() > 1 && !is_interrupted()) else {
                break;
            };
            let launch = Launch { repair: self.job.shared.take_repair(), ..self.next_launch() };
            let outcome = probes::run(self.job, launch, tasks, traffic_class)?;
            self.dead_paths = outcome.dead_paths.into_iter().map(|(rail, dead)| (Some(rail), dead)).collect();
            self.template.has_several_routes = !outcome.with_several_routes.is_empty();
            self.rails_with_several_routes = outcome.with_several_routes;
            self.has_a_silent_nic = outcome.has_a_silent_nic;
            if outcome.is_whole || !self.call_the_roll()? {
                break;
            }
        }
        Ok(())
    }

    /// What the run's last fabric test knew of the paths. To find a dead one again would cost a time-out.
    fn take_over_the_probes(&mut self) {
        if self.job.suite.name != fabric::SUITE && !self.job.runs_alone() {
            // A new run has no directory yet.
            let runs = Vec::from_iter(Run::read(self.job.shared.run_dir));
            let launches = cvs_suites::steps_of(&runs, fabric::SUITE).into_iter().map(|step| &step.launch);
            let launches = launches.filter(|launch| launch.absences.is_empty() && !launch.is_of_probes);
            self.template.has_several_routes = launches.clone().any(|launch| launch.has_several_routes);
            self.dead_paths = launches.map(|own| (own.rail.clone(), own.dead_paths.clone())).collect();
        }
    }

    fn states(&self) -> Result<NodeStates> {
        NodeStates::of(self.job.shared.run_dir, self.job.suite, self.job.mode)
    }

    /// Takes the nodes that are due and their partners, and saves why others are absent. Whether any is due.
    fn choose_nodes(&mut self, absences: Vec<Absence>) -> Result<bool> {
        let (job, all, mut expected) = (self.job, self.job.nodes(), self.job.expected.clone());
        let (flags, name, mut due) = (&job.flags, job.mode.name, all.clone());
        if flags.goes_on() {
            let states = self.states()?;
            let is_suspect = |node: &String| {
                states.faulty.contains(node)
                    || states.unjudged.contains(node)
                    || (job.shared.repaired.contains(node) && states.intermittent.contains(node))
            };
            due.retain(|node| states.has_missed_something(node) || (flags.only_failed && is_suspect(node)));
            if flags.resume && job.shared.allocation.is_some() {
                expected.extend(states.unfinished.clone());
            }
            expected.retain(|node| states.has_missed_something(node));
            if all.len() < states.nodes.len().min(2) && !job.runs_alone() {
                remark(&format!("cvs: {name} is left as it is: it needs a job with good partners too"));
                return Ok(false);
            }
        }
        let partners = match job.suite.start {
            Start::OnEachNode => 0,
            _ if job.runs_alone() && flags.only_failed => PEERS_FOR_A_RETEST,
            _ => all.len(),
        };
        let spared = Vec::from_iter(all.iter().filter(|node| !due.contains(node)).skip(partners));
        self.template.nodes = all.iter().filter(|node| !spared.contains(node)).cloned().collect();

        let mut lost = job.shared.allocation.map(|job| job.lost_nodes.clone()).unwrap_or_default();
        for nodes in [&mut expected, &mut lost, &mut due] {
            nodes.retain(|node| !absences.iter().any(|absence| absence.nodes.contains(node)));
        }
        expected.retain(|node| !all.contains(node) && !lost.contains(node));
        let what = "it was expected, and is not in the job";
        self.leave_out(roll_call::with_states(&expected, AbsenceKind::NotAllocated, what))?;
        // It may come in a later job, so its pairs are still owed.
        self.template.left_out.clear();
        self.leave_out(absences)?;
        self.leave_out(roll_call::lost(&lost))?;
        if due.is_empty() {
            remark(&format!("cvs: {name} has nothing left to do on {}", hostlist::fold(&all)));
            return Ok(false);
        }
        let nodes = hostlist::fold(&self.template.nodes);
        remark(&format!("cvs: {name} on {nodes}, into {}", job.shared.run_dir.display()));
        if flags.only_failed && due.len() < all.len() {
            self.focus = due;
        }
        Ok(true)
    }

    /// That of a step which starts now, on the nodes that are left.
    fn next_launch(&self) -> Launch {
        Launch { started: plan::now(), ..self.template.clone() }
    }

    /// Saves the absences as a step of their own, and says whether there were any.
    pub fn leave_out(&mut self, absences: Vec<Absence>) -> Result<bool> {
        if absences.is_empty() {
            return Ok(false);
        }
        for Absence { nodes, kind, reason } in &absences {
            remark(&match kind {
                AbsenceKind::Skipped => format!("cvs: {} is skipped: {reason}", self.job.mode.name),
                AbsenceKind::NoPath => format!("cvs: {reason}"),
                AbsenceKind::NotSetUp => format!("cvs: {}: {reason}", self.job.mode.name),
                _ => format!("cvs: going on without {}: {reason}", hostlist::fold(nodes)),
            });
        }
        let dropped = absences.iter().filter(|absence| absence.kind != AbsenceKind::NoPath);
        let gone = Vec::from_iter(dropped.flat_map(|absence| absence.nodes.clone()));
        self.template.nodes.retain(|node| !gone.contains(node));
        let launch =
            Launch { nodes: [&self.template.nodes[..], &gone].concat(), absences, ..self.next_launch() };
        StepDir::join(self.job.shared.run_dir, &task::fresh_step_id("roll-call"), &launch)?;
        self.template.left_out.extend(gone);
        Ok(true)
    }

    fn leave_off_the_rail(&mut self, absences: Vec<Absence>) -> Result<bool> {
        self.off_this_rail.extend(absences.iter().flat_map(|absence| absence.nodes.clone()));
        self.leave_out(absences)
    }

    fn dead_paths_of_this_rail(&self) -> Vec<[String; 2]> {
        let own = &self.template.rail;
        let dead = self.dead_paths.iter().filter(|(rail, _)| own.is_none() || rail.is_none() || own == *rail);
        dead.flat_map(|(_, paths)| paths).cloned().collect()
    }

    /// MPI would hang on a dead path, so its two ends are never in one launch.
    fn launch_until_done(&mut self) -> Result<()> {
        self.template.dead_paths = self.dead_paths_of_this_rail();
        let mut groups = VecDeque::from(schedule::apart(&self.template.nodes, &self.template.dead_paths));
        let mut continues = self.job.flags.resume || (self.are_swept && self.template.rail.is_some());
        while let Some(group) = groups.pop_front() {
            let away = Vec::from_iter(self.template.nodes.extract_if(.., |node| !group.contains(node)));
            if !away.is_empty() {
                remark(&format!("cvs: a launch without {}, to avoid a dead path", hostlist::fold(&away)));
            }
            self.launch_on_these_nodes(std::mem::replace(&mut continues, true))?;
            if !away.is_empty() {
                self.template.nodes.extend(away);
                self.template.nodes.sort_by(|a, b| hostlist::natural_order(a, b));
            }
            if is_interrupted() {
                break;
            }
            if self.has_found_a_dead_path() {
                self.template.dead_paths = self.dead_paths_of_this_rail();
                groups = schedule::apart(&self.template.nodes, &self.template.dead_paths).into();
            }
        }
        Ok(())
    }

    fn has_found_a_dead_path(&self) -> bool {
        self.dead_paths_of_this_rail().len() > self.template.dead_paths.len()
    }

    fn launch_on_these_nodes(&mut self, mut continues: bool) -> Result<()> {
        let (job, mut unexplained) = (self.job, 0);
        let fewest =
            job.shared.allocation.filter(|_| !job.runs_alone()).map_or(1, |job| job.all_nodes().len().min(2));
        while self.template.nodes.len() >= fewest && unexplained < MOST_UNEXPLAINED {
            let launched =
                self.launch(continues, vec![Part { rail: self.template.rail.clone(), ..Part::default() }])?;
            let has_ended_well = matches!(launched, Launched::EndedWell);
            // A driver outlives the nodes of its launches, and so does not break with them.
            let is_whole = has_ended_well
                && (job.suite.start != Start::AsDriver || self.states()?.unfinished.is_empty());
            if is_whole || job.shared.allocation.is_none() || is_interrupted() {
                break;
            }
            if let Launched::WaitedFor(absences) = launched {
                let (cut_off, dead) = absences.into_iter().partition(|own| own.kind == AbsenceKind::CutOff);
                self.leave_out(dead)?;
                self.leave_off_the_rail(cut_off)?;
            } else if !(self.call_the_roll()? || self.greet()?) {
                unexplained += if has_ended_well { MOST_UNEXPLAINED } else { 1 };
            }
            if job.suite.start == Start::OnEachNode {
                let states = self.states()?;
                self.template.nodes.retain(|node| states.has_missed_something(node));
            }
            continues = true;
            if is_interrupted() || self.has_found_a_dead_path() {
                break;
            }
        }
        Ok(())
    }

    fn on_each_node<const N: usize>(&self, words: [&str; N]) -> Option<CommandLine> {
        let allocation = self.job.shared.allocation.filter(|_| !self.template.nodes.is_empty())?;
        Some(allocation.on_each(&self.template.nodes).with(words))
    }

    fn binary(&self) -> Result<String> {
        self.copy.clone().map_or_else(|| sibling(self.job.suite.binary), Ok)
    }

    fn find_launcher(&mut self, allocation: &Allocation, binary: &str) -> Result<Launcher> {
        let on = |node: &[String]| {
            Launcher::probe(&allocation.narrowed_to(node), binary, self.job.flags.timeout())
        };
        // The first node is no more trusted than another.
        let nodes = &self.template.nodes;
        let probe = || on(&nodes[..1]).or_else(|error| nodes.get(1..2).map_or(Err(error), on));
        Ok(*self.launcher.insert(self.launcher.map_or_else(probe, Ok)?))
    }

    /// What the next launch takes over: the results of the same request on the same parts. Unless we were told to
    /// resume, those from before this command are not ours to go on from.
    fn finished(&mut self) -> Result<Option<String>> {
        let (job, own, runs) = (self.job, &mut self.template, [Run::read(self.job.shared.run_dir)?]);
        let mut steps = cvs_suites::steps_on_present_parts(&runs, job.suite.name);
        steps.retain(|step| {
            let Launch { started, rail, request, .. } = &step.launch;
            (job.flags.resume || *started >= own.started)
                && *rail == own.rail
                && (request.is_empty() || *request == own.request)
        });
        // A sweep does not come to owe the pairs of a node that an earlier job had dropped.
        if let Some(last) = steps.last().filter(|_| job.suite.start == Start::AsMpiRanks) {
            let dropped = last.launch.left_out.iter().filter(|node| !own.nodes.contains(node));
            own.left_out = dropped.chain(&own.left_out).cloned().sorted().dedup().collect();
        }
        Ok((job.suite.finished)(&steps, &own.nodes))
    }

    /// One step for each of `parts`, side by side. Each is registered first, so that one which never starts is still
    /// expected.
    fn launch(&mut self, continues: bool, parts: Vec<Part>) -> Result<Launched> {
        let (start, timeout) = (self.job.suite.start, self.job.flags.timeout());
        let (finished, started) = (if continues { self.finished()? } else { None }, self.next_launch());
        let mut steps = Vec::new();
        for Part { rail, flags } in parts {
            let (id, repair) = (task::fresh_step_id(self.job.suite.name), self.job.shared.take_repair());
            let mut launch = Launch { open_on: Some(task::node_name()), repair, ..started.clone() };
            if launch.is_only_a_sweep {
                (launch.has_several_routes, launch.rail) = (self.has_several_routes(&rail), rail.clone());
            }
            let step = StepDir::join(self.job.shared.run_dir, &id, &launch)?;
            let command = self.command(&id, &step).and_then(|command| {
                let mut command = command.with(rail_flag(&rail)).with(flags);
                if let Some(finished) = finished.clone() {
                    resume::send(&mut command, finished, start == Start::AsMpiRanks);
                }
                launch.command = command.arguments.clone();
                step.update_launch(&launch).map(|()| command)
            });
            steps.push((step, launch, rail, command));
        }
        let (found, shown) = (OnceLock::new(), steps.first().map(|(.., rail, _)| rail.clone()));
        let follow =
            |(step, mut launch, rail, command): (StepDir, Launch, Option<String>, Result<CommandLine>)| {
                let workers = if start == Start::AsDriver {
                    Workers::Driver
                } else {
                    Workers::Tasks(launch.nodes.len())
                };
                let look = |pause| self.look(&rail, pause);
                // The others keep the same pace.
                let progress =
                    if shown.as_ref() == Some(&rail) { Progress::for_a_person() } else { Progress::Silent };
                let outcome = std::thread::scope(|scope| {
                    supervise(
                        &command?,
                        workers,
                        &step,
                        timeout,
                        Lookout::new(scope, &look, &found),
                        progress,
                    )
                });
                if let Err(trouble) = &outcome {
                    terminal::complain(trouble, INCOMPLETE);
                    (launch.trouble, launch.is_interrupted) =
                        (Some(format!("{trouble:#}")), is_interrupted());
                }
                step.update_launch(&Launch { open_on: None, ..launch }).map(|()| outcome.is_ok())
            };
        let have_ended_well = std::thread::scope(|scope| {
            let threads = steps.into_iter().map(|step| scope.spawn(move || follow(step))).collect_vec();
            let mut outcomes = threads.into_iter().map(|thread| thread.join().expect("a panic aborts"));
            outcomes.fold_ok(true, |all, one| all && one)
        })?;
        Ok(match found.into_inner() {
            _ if have_ended_well => Launched::EndedWell,
            Some(absences) => Launched::WaitedFor(absences),
            None => Launched::Broke,
        })
    }

    fn command(&mut self, id: &str, step: &StepDir) -> Result<CommandLine> {
        let (job, binary, nodes) = (self.job, self.binary()?, self.template.nodes.clone());
        if job.suite.start == Start::AsDriver {
            let kept = job.shared.allocation.map(|_| format!("--nodes={}", hostlist::fold(&nodes)));
            return Ok(job.program(id)?.with(kept));
        }
        let starter = job.starter(&nodes, |allocation| self.find_launcher(allocation, &binary));
        ensure!(!is_interrupted(), INTERRUPTED);
        let has_a_focus = job.suite.takes("--focus") && !self.focus.is_empty();
        let mut command = starter?
            .with([binary])
            .with(&job.program(id)?.arguments[1..])
            .with(has_a_focus.then(|| format!("--focus={}", self.focus.join(","))))
            .with(self.is_a_part.then_some("--part"));
        command.set.push((task::RUN_ID.into(), step.run_id().into()));
        for (flag, path) in [("CONFIG", &job.flags.run.config), ("SCOPES", &job.flags.scopes)] {
            command.set.extend(path.as_deref().map(|path| carry(flag, path)).transpose()?.flatten());
        }
        Ok(command)
    }
}

fn rail_flag(rail: &Option<String>) -> Option<String> {
    rail.as_ref().map(|rail| format!("--rail={rail}"))
}
