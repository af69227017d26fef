//! The launches of a run, one case after another: which launcher works, what to retest and when to give up.

use std::collections::BTreeMap;

use anyhow::Result;
use cvs_judge::Status;
use cvs_launch::driver::Session;
use cvs_launch::launcher::Launcher;
use cvs_launch::retest::{self, Group};
use cvs_model::collective::Attempt;
use cvs_model::ending::Ending;
use cvs_model::record::Record;
use cvs_model::rundir::StepDir;
use cvs_model::terminal::remark;
use cvs_node::interrupt::is_interrupted;
use cvs_suites::rccl;
use cvs_suites::rccl::plan::not_made;
use cvs_suites::rccl::sweep::Setting;

use crate::command::Commands;
use crate::launch;
use crate::results::Results;

/// Each costs the whole time-out, and a third would say nothing new.
const MOST_HANGS_IN_A_ROW: u32 = 2;

const NOT_IN_EVERY_RELEASE: &str = "alltoallv_perf";

struct Series<'a> {
    commands: Commands<'a>,
    step: &'a StepDir,
    launcher: Launcher,
    /// By each group's first node: its hangs in a row, and the swept values that all of them had.
    hangs: BTreeMap<String, (u32, Setting)>,
    /// Why nothing more is launched.
    given_up: Option<String>,
    /// What earlier steps have measured, which is taken over and not launched again.
    finished: Vec<Attempt>,
}

pub fn run(
    commands: Commands,
    finished: Vec<Attempt>,
    session: &mut Session,
    results: &Results,
) -> Result<()> {
    let (settings, launcher) = (commands.settings, commands.request.launchers()[0]);
    let mut series =
        Series { commands, step: session.step, launcher, hangs: BTreeMap::new(), given_up: None, finished };
    let mut attempts = Vec::new();
    for (index, case) in settings.cases.iter().enumerate() {
        let (made, label) = (series.run(index, session)?, case.label());
        if made.iter().any(|attempt| !attempt.command.is_empty()) {
            let (status, detail) = rccl::verdict_of(settings, &made);
            remark(&format!("[{}/{}] {label}: {}: {detail}", index + 1, settings.cases.len(), status.name()));
            launch::snapshot(session, &settings.watch, &label)?;
        }
        attempts.push(made);
        results.write_due(session.step, settings, &attempts);
    }
    Ok(())
}

impl Series<'_> {
    /// The attempt that counts for each group. Every attempt is saved as soon as it is made.
    fn run(&mut self, case: usize, session: &mut Session) -> Result<Vec<Attempt>> {
        let (settings, program) = (self.commands.settings, self.program(case));
        let (mut known, mut due) = (Vec::new(), Vec::new());
        for group in &self.commands.layout.groups {
            let earlier = self.finished.iter().find(|own| own.case == case && own.nodes == *group).cloned();
            let obstacle = || self.obstacle(case, group, session).or(program.clone().err());
            match earlier.or_else(|| Some(not_made(case, group, obstacle()?))) {
                Some(attempt) => known.push(attempt),
                None => due.push(group.clone()),
            }
        }
        session.save(&known, Record::Collective)?;
        let program = program.unwrap_or_default();
        let launch = |groups: &[Group], retest| {
            let name = if retest == 0 { String::new() } else { format!(".retest{retest}") };
            let made = match settings.cases[case].is_transport() {
                true => self.probe(case, &program, groups, &name),
                false => self.launch(case, &program, groups, &name),
            };
            session.save(&made, Record::Collective).map(|()| made)
        };
        let suspects = |attempts: &[Attempt]| rccl::due_for_retest(settings, attempts);
        let all = retest::measure(known, &due, launch, suspects)?;
        let latest = BTreeMap::from_iter(all.into_iter().map(|attempt| (attempt.nodes.clone(), attempt)));
        for attempt in latest.values().filter(|attempt| !attempt.command.is_empty()) {
            let setting = &settings.cases[case].setting;
            let (hangs, mut suspects) = self.hangs.remove(&attempt.nodes[0]).unwrap_or((0, setting.clone()));
            if attempt.ending.is_cut_short() {
                suspects.retain(|value| setting.contains(value));
                self.hangs.insert(attempt.nodes[0].clone(), (hangs + 1, suspects));
            }
        }
        Ok(latest.into_values().collect())
    }

    /// The file to run. A collective that not all releases have does not apply, unless somebody asked for it.
    fn program(&self, case: usize) -> Result<String, Ending> {
        let (site, cases) = (&self.commands.request.site, &self.commands.settings.cases);
        let any = cases.iter().filter(|own| !own.is_transport()).find_map(|own| site.program(&own.test).ok());
        match any {
            Some(any) if cases[case].is_transport() => Ok(any),
            None if cases[case].is_transport() => site.program(&cases[case + 1].test).map_err(Ending::NotRun),
            Some(_)
                if cases[case].test == NOT_IN_EVERY_RELEASE
                    && self.commands.request.named_programs().is_none() =>
            {
                site.program(&cases[case].test).map_err(Ending::Skipped)
            }
            _ => site.program(&cases[case].test).map_err(Ending::NotRun),
        }
    }

    fn obstacle(&self, case: usize, group: &[String], session: &Session) -> Option<Ending> {
        let setting = &self.commands.settings.cases[case].setting;
        let will_hang = |(hangs, suspects): &(u32, Setting)| {
            *hangs >= MOST_HANGS_IN_A_ROW && suspects.iter().all(|value| setting.contains(value))
        };
        if let Some(reason) = session.obstacle(group) {
            return Some(Ending::NotRun(reason));
        }
        Some(match self.commands.layout.gpus_per_node as usize * group.len() {
            0 if session.observer.descriptions.is_empty() => {
                Ending::NotRun("no node said which GPUs it has".into())
            }
            0 => Ending::Skipped("there is no GPU; in a job, ask for them with --gres".into()),
            1 => Ending::Skipped("a collective needs two GPUs, and there is one".into()),
            _ if self.hangs.get(&group[0]).is_some_and(will_hang) => Ending::NotRun(format!(
                "{MOST_HANGS_IN_A_ROW} tests in a row that were like it had not come to their end"
            )),
            _ => Ending::NotRun(self.given_up.clone()?),
        })
    }

    /// Tries each launcher until one makes a single world of all ranks. The wrong one makes many, or none.
    fn probe(&mut self, case: usize, program: &str, groups: &[Group], name: &str) -> Vec<Attempt> {
        let mut failures = Vec::new();
        for launcher in self.commands.request.launchers() {
            self.launcher = launcher;
            let attempts = self.launch(case, program, groups, &format!(".{launcher:?}{name}").to_lowercase());
            if attempts[0].transcript.worlds == 1 || is_interrupted() {
                let is_sound = rccl::verdict_of(self.commands.settings, &attempts).0 < Status::Unknown;
                self.commands.is_network_in_doubt = !is_sound;
                // A swept setting may be just what repairs it.
                let is_swept = self.commands.settings.cases.iter().any(|case| !case.setting.is_empty());
                self.given_up = (!is_sound && !is_swept)
                    .then(|| "the transport test, which is far smaller, did not pass".into());
                return attempts;
            }
            failures.push(attempts);
        }
        self.given_up = Some("no launcher started the transport test as one job".into());
        // The one that got furthest says most.
        let telling = |attempts: &Vec<Attempt>| {
            (attempts[0].transcript.worlds > 0, !attempts[0].transcript.messages.is_empty())
        };
        failures.into_iter().rev().max_by_key(telling).unwrap_or_default()
    }

    fn launch(&self, index: usize, program: &str, groups: &[Group], name: &str) -> Vec<Attempt> {
        let case = &self.commands.settings.cases[index];
        let command = self.commands.of(case, program, &groups.concat(), self.launcher);
        launch::run(self.commands.request, index, command, groups, |group| {
            let node = if group.len() == 1 { format!(".{}", group[0]) } else { String::new() };
            self.step.raw_path(&format!("{:03}-{}{node}{name}.log", index + 1, case.test))
        })
    }
}
