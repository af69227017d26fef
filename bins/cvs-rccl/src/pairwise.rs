//! The launches of `rccl_pairwise`: round after round of groups that run side by side.

use anyhow::Result;
use cvs_launch::driver::Session;
use cvs_launch::launcher::Launcher;
use cvs_launch::retest::Group;
use cvs_model::collective::Attempt;
use cvs_model::ending::{Ending, INTERRUPTED};
use cvs_model::record::Record;
use cvs_model::rundir::StepDir;
use cvs_model::terminal::remark;
use cvs_model::text::counted;
use cvs_node::interrupt::is_interrupted;
use cvs_suites::rccl::groups::{FURTHER_ROUNDS, Trials};
use cvs_suites::rccl::plan::{Case, TRANSPORT, not_made};
use itertools::Itertools;

use crate::command::Commands;
use crate::launch;
use crate::results::Results;

/// More steps at once would flood Slurm's controller.
const MOST_AT_ONCE: usize = 64;
/// Tried in turn for the choice of a launcher, since any one of them may be broken.
const NODES_TO_PROBE: usize = 2;

/// Single nodes, pairs, leaves, and all.
pub fn waves_when_healthy(nodes: usize) -> usize {
    nodes.div_ceil(MOST_AT_ONCE)
        + (2 + FURTHER_ROUNDS as usize).min(nodes) * nodes.div_ceil(2 * MOST_AT_ONCE)
        + 2
}

/// It starts with the `attempts` of earlier steps.
pub fn run(
    commands: Commands,
    mut attempts: Vec<Attempt>,
    session: &mut Session,
    results: &Results,
) -> Result<()> {
    // There is no transport test.
    let commands @ Commands { request, settings, layout, .. } =
        &Commands { is_network_in_doubt: true, ..commands };
    let trials = |attempts: &[Attempt]| {
        Trials::new(settings, settings.limits.pairwise_floor, attempts).expect("the plan is a pairwise one")
    };
    let mut launcher = request.flags.launcher;
    session.save(&attempts, Record::Collective)?;
    for number in 1.. {
        let answering = &session.observer.live_nodes;
        let so_far = trials(&attempts);
        let groups = so_far.next_round(answering);
        let program = match layout.gpus_per_node {
            _ if is_interrupted() => Err(INTERRUPTED.into()),
            _ if groups.is_empty() => break,
            0 => Err("there is no GPU; in a job, ask for them with --gres".into()),
            _ => request.site.program(&settings.cases[0].test),
        };
        let made = match &program {
            Ok(program) => {
                let (count, size) = (counted(groups.len(), "group"), counted(groups[0].len(), "node"));
                remark(&format!("Round {number}: {count} of {size}"));
                let round = Round { commands, step: session.step, program, number };
                let launcher = *launcher.get_or_insert_with(|| round.probe(answering));
                let made = groups.chunks(MOST_AT_ONCE).flat_map(|wave| round.side_by_side(wave, launcher));
                made.map(|own| Attempt {
                    is_repeat: so_far.would_repeat(&own.nodes),
                    round: attempts.len(),
                    ..own
                })
                .collect()
            }
            Err(reason) => {
                let all = layout.groups[0].iter().cloned().sorted().collect_vec();
                vec![not_made(0, &all, Ending::NotRun(reason.clone()))]
            }
        };
        session.save(&made, Record::Collective)?;
        attempts.extend(made);
        launch::snapshot(session, &settings.watch, &format!("round {number}"))?;
        if program.is_err() {
            break;
        }
    }
    results.write(&session.step.raw_path("rccl_pairwise_results.json"), "", &trials(&attempts).result_file());
    Ok(())
}

struct Round<'a> {
    commands: &'a Commands<'a>,
    step: &'a StepDir,
    program: &'a str,
    number: usize,
}

impl Round<'_> {
    fn probe(&self, nodes: &[String]) -> Launcher {
        let case = Case { test: TRANSPORT.into(), ..self.commands.settings.cases[0].clone() };
        let launchers = self.commands.request.launchers();
        let mut tries = nodes.iter().take(NODES_TO_PROBE).cartesian_product(launchers.clone());
        let works =
            tries.find(|&(node, via)| self.launch(&case, &vec![node.clone()], via).transcript.worlds == 1);
        works.map_or(launchers[0], |(_, launcher)| launcher)
    }

    fn side_by_side(&self, groups: &[Group], launcher: Launcher) -> Vec<Attempt> {
        let launch = |group| self.launch(&self.commands.settings.cases[0], group, launcher);
        std::thread::scope(|scope| {
            let threads = groups.iter().map(|group| scope.spawn(move || launch(group))).collect_vec();
            threads.into_iter().map(|thread| thread.join().expect("a launch does not panic")).collect()
        })
    }

    fn launch(&self, case: &Case, group: &Group, launcher: Launcher) -> Attempt {
        let log = self.step.raw_path(&format!("round{:03}-{}.{}.log", self.number, case.test, group[0]));
        let command = self.commands.of(case, self.program, group, launcher);
        launch::run(self.commands.request, 0, command, std::slice::from_ref(group), |_| log.clone()).remove(0)
    }
}
