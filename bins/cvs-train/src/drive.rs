//! A live run: the images, then each case between two snapshots of every node.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use cvs_judge::{Check, Kind, Status, check};
use cvs_launch::container::Runtime;
use cvs_launch::driver::{Driver, Session};
use cvs_launch::estimate::Estimate;
use cvs_launch::retest::{self, Group};
use cvs_launch::slurm::{self, Allocation};
use cvs_launch::supervisor::shell_line;
use cvs_launch::task;
use cvs_model::ending::Ending;
use cvs_model::hostlist;
use cvs_model::record::Record;
use cvs_model::secrets::struck_out;
use cvs_model::snapshot::Description;
use cvs_model::terminal::{remark, say};
use cvs_model::text::{counted, printable};
use cvs_model::training::Part;
use cvs_suites::train::recipe::Recipe;
use cvs_suites::train::{self, CONTAINER, Case, FEWEST_STEPS, SUITE, Settings};
use itertools::Itertools;

use crate::fetch;
use crate::flags::Flags;
use crate::launch::Launcher;
use crate::order::{Order, Seat, Site, Workload};
use crate::plan::{self, Request};

const USUAL_STEPS: u64 = 30;

pub fn run(flags: &Flags) -> Result<u8> {
    let run_dir = std::path::absolute(flags.common.run.run_dir())?;
    let (config, site_rows, notes) = plan::load(&flags.common.run)?;
    let mut request = Request::new(&flags.choice, &flags.common.run, config)?;
    request.site_rows = site_rows;
    let steps = flags.steps.or(request.config.steps.map(u64::from)).unwrap_or(USUAL_STEPS);
    ensure!(
        steps >= FEWEST_STEPS,
        "{} are too few to judge, since the first are warm-up; train {FEWEST_STEPS} or more",
        counted(steps as usize, "step")
    );
    let job = flags.driver.allocation()?;
    if flags.common.run.dry_run {
        return dry_run(&request, steps, job);
    } else if flags.driver.preflight {
        return Ok(0);
    }
    let watched = [("--sudo", flags.sudo), ("--nic-counters", request.config.verify_network_errors)];
    let snapshot_flags = watched.into_iter().filter(|flag| flag.1).map(|flag| flag.0.into());
    let snapshot_flags = snapshot_flags.chain(cvs_model::site_row::flags(&request.site_rows)).collect();
    let (allocation, judge) = (job.as_ref(), cvs_suites::assess_step);
    Driver {
        suite: SUITE,
        flags: &flags.common,
        run_dir: &run_dir,
        allocation,
        timeout: flags.timeout,
        snapshot_flags,
        judge,
    }
    .run(|session| {
        let (config, described) = (&request.config, session.observer.descriptions.clone());
        let gpu = most_common(described.values().filter_map(|node| node.gpu_model.as_deref()));
        let gpus = config.gpus_per_node.or(most_common(described.values().map(|node| node.gpus)));
        let site = Site {
            nodes: session.nodes.len(),
            gpus_per_node: gpus.unwrap_or(allocation.map_or(0, |job| job.gpus_per_node)),
            gpu: request.choice.gpu.as_deref().or(gpu),
            ports: most_common(described.values().map(|node| &node.back_end_ports[..])).unwrap_or_default(),
            gid_index: described.values().map(|node| node.gid_index).all_equal_value().ok().flatten(),
            steps,
        };
        let launcher = Launcher { allocation, step: session.step, unpacked: BTreeSet::new() };
        let left_out = BTreeMap::new();
        let mut training = Training {
            flags,
            request: &request,
            launcher,
            site,
            described: &described,
            left_out,
            launches: 0,
        };
        let outcome = training.run(session, notes);
        outcome.and(training.launcher.tidy(&session.observer.live_nodes))
    })
}

/// Of equally common ones, the largest: parts go missing.
fn most_common<T: Ord>(values: impl Iterator<Item = T>) -> Option<T> {
    values.sorted().dedup_with_count().max().map(|(_, value)| value)
}

fn dry_run(request: &Request, steps: u64, job: Option<Allocation>) -> Result<u8> {
    let job = job.unwrap_or_else(|| Allocation::imagined(request.config.nnodes.unwrap_or(4).min(1 << 16), 8));
    let (gpu, mut time) = (request.choice.gpu.as_deref(), Estimate::default());
    let gpus_per_node = request.config.gpus_per_node.unwrap_or(job.gpus_per_node);
    let site = Site { nodes: job.nodes.len(), gpus_per_node, gpu, ports: &[], gid_index: None, steps };
    let launch = shell_line(&Launcher::command(Some(&job), &job.nodes)?);
    say(&format!("Plan, for {}. Each case is one step:\n  {launch}", counted(site.nodes, "node")));
    for recipe in request.recipes_for(gpu, &mut Vec::new()).iter().filter(|recipe| request.trains(recipe)) {
        let (label, fewest) = (printable(&recipe.case().label()), recipe.fewest_nodes());
        match Workload::new(request, recipe, &site, request.cache().join("scratch")) {
            _ if site.nodes < fewest => say(&format!("{label}: not run, since it needs {fewest} nodes")),
            Err(error) => say(&format!("{label}: not run, since {error:#}")),
            Ok(workload) => {
                let seat = Seat { rank: 0, coordinator: [0; 4].into(), interface: "INTERFACE".into() };
                let (variables, words) = workload.on_node(0, Some(&seat).filter(|_| recipe.is_distributed));
                let container = request.container(recipe, gpu);
                let runtime =
                    container.choose_runtime().ok().or(container.runtime).unwrap_or(Runtime::Podman);
                let command = shell_line(&container.command(runtime, variables, words, None));
                say(&format!("{label}, {steps} steps; on the first node:\n  {}", printable(&command)));
                let private = container.private.iter().map(|(name, _)| format!("{name}=***"));
                let settings = workload.yaml.lines().map(|line| struck_out(line).into_owned());
                private.chain(settings).for_each(|line| say(&format!("    {}", printable(&line))));
                time.guessed += 300.0 + 30.0 * steps as f64;
            }
        }
    }
    time.tell();
    let time = time.in_minutes();
    say(&format!("About {time}, at 5 minutes a start and 30 s a step, once the image is on the nodes."));
    Ok(0)
}

struct Training<'a> {
    flags: &'a Flags,
    request: &'a Request<'a>,
    launcher: Launcher<'a>,
    /// With all the nodes that it began with.
    site: Site<'a>,
    described: &'a BTreeMap<String, Description>,
    /// By node and image: how its later cases end.
    left_out: BTreeMap<(String, String), Ending>,
    launches: u32,
}

/// A case with its recipe. The preparation of an image has that of the first case which uses it.
struct Task<'a> {
    index: usize,
    case: &'a Case,
    recipe: &'a Recipe,
    image: String,
}

impl Training<'_> {
    fn run(&mut self, session: &mut Session, mut notes: Vec<String>) -> Result<()> {
        let (request, Site { nodes, gpus_per_node, gpu, steps, .. }) = (self.request, self.site);
        let recipes = request.recipes_for(gpu, &mut notes);
        let image_of = |recipe: &Recipe| request.container(recipe, gpu).image;
        let has_one_image = recipes.iter().map(|recipe| image_of(recipe)).all_equal();
        let mut planned = Vec::new();
        for recipe in recipes.iter().unique_by(|recipe| image_of(recipe)) {
            let variant = if has_one_image { "" } else { recipe.framework.name() };
            let case = Case { name: CONTAINER.into(), variant: variant.into(), ..Case::default() };
            planned.push((case, recipe));
        }
        for recipe in recipes.iter().filter(|recipe| request.trains(recipe)) {
            let case = Case {
                steps: Some(steps),
                gpus_per_node: Some(gpus_per_node),
                is_built_in: recipe.settings.is_empty(),
                ..recipe.case()
            };
            planned.push((case, recipe));
        }
        planned.sort_by_key(|(case, _)| case.is_distributed);
        let is_distributed = planned.iter().any(|(case, _)| case.is_distributed);
        if let Some(asked) = request.config.nnodes.filter(|&asked| is_distributed && asked as usize != nodes)
        {
            notes.push(format!("The config is for {asked} nodes, and training ran on the job's {nodes}."));
        }
        let cases = planned.iter().map(|(case, _)| case.clone()).collect();
        let settings =
            Settings { cases, watches_nics: request.config.verify_network_errors, is_import: false };
        session.save_plan(&settings, notes)?;
        for (index, (case, recipe)) in planned.iter().enumerate() {
            let task = Task { index, case, recipe, image: image_of(recipe) };
            let checks = train::checks_of(case, &self.run_case(&task, session)?);
            let (worst, label) = (check::worst(&checks), case.label());
            if let Some(Check { detail, .. }) = checks.iter().find(|check| check.status == worst) {
                remark(&format!("[{}/{}] {label}: {}: {detail}", index + 1, planned.len(), worst.name()));
            }
            let spoils = format!("it failed {}, and would spoil the others' result", case.name);
            for check in checks {
                let ending = match check.status {
                    Status::Unknown if case.name == CONTAINER => Ending::NotRun(check.detail),
                    Status::Fail if check.part == Kind::Node => Ending::Skipped(spoils.clone()),
                    _ => continue,
                };
                self.left_out.entry((check.node, task.image.clone())).or_insert(ending);
            }
        }
        Ok(())
    }

    /// The parts that the latest earlier step has of this case, where they gave a verdict.
    fn settled(session: &Session, task: &Task) -> Vec<Part> {
        let steps = session.earlier.iter().filter(|_| task.case.name != CONTAINER);
        let mut parts = steps.rev().find_map(|step| train::parts_of(step, task.case)).unwrap_or_default();
        let mut checks = train::checks_of(task.case, &parts);
        checks.retain(|check| matches!(check.status, Status::Unknown | Status::Skip));
        let open = BTreeSet::from_iter(checks.into_iter().map(|check| check.node));
        if task.case.is_distributed && !(open.is_empty() && parts.len() == session.nodes.len()) {
            return Vec::new();
        }
        parts.retain(|part| session.nodes.contains(&part.node) && !open.contains(&part.node));
        parts.into_iter().map(|part| Part { case: task.index, ..part }).collect()
    }

    /// Why the node takes no part, if it does not.
    fn excuse(&self, node: &String, task: &Task, session: &Session) -> Option<Ending> {
        if let Some(reason) = session.obstacle(std::slice::from_ref(node)) {
            return Some(Ending::NotRun(reason));
        }
        let (request, Site { gpu, gpus_per_node, .. }) = (self.request, self.site);
        let has_usual_image = request.given_image().is_none() && request.runtime() != Some(Runtime::None);
        if gpus_per_node == 0 && self.described.is_empty() {
            Some(Ending::NotRun("no node said which GPUs it has".into()))
        } else if gpus_per_node == 0 {
            Some(Ending::lacking(request.is_owed, "there is no GPU"))
        } else if has_usual_image && gpu.is_some_and(|gpu| gpu.starts_with("NVIDIA")) {
            Some(Ending::lacking(request.is_owed, "the usual images are for AMD's GPUs; give --image"))
        } else if self.launcher.allocation.is_some_and(|job| job.gpus_per_node == 0) && gpu.is_some() {
            Some(Ending::NotRun("the job has no GPU; add --gpus-per-node to it".into()))
        } else {
            let ending = self.left_out.get(&(node.clone(), task.image.clone())).cloned();
            ending.filter(|ending| task.case.is_distributed || !matches!(ending, Ending::Skipped(_)))
        }
    }

    fn run_case(&mut self, task: &Task, session: &mut Session) -> Result<Vec<Part>> {
        let mut parts = Self::settled(session, task);
        let (mut due, done) = (Vec::new(), BTreeSet::from_iter(parts.iter().map(|part| part.node.clone())));
        for node in session.nodes.iter().filter(|node| !done.contains(*node)) {
            match self.excuse(node, task, session) {
                Some(ending) => parts.push(self.part(task, node, ending)),
                None => due.push(node.clone()),
            }
        }
        let fewest = if task.case.is_distributed { task.recipe.fewest_nodes() } else { 1 };
        if due.len() < fewest {
            let recipes = self.request.recipes_for(None, &mut Vec::new());
            let is_the_only = recipes.iter().all(|recipe| self.site.nodes < recipe.fewest_nodes());
            let is_owed = self.site.nodes >= fewest || is_the_only;
            let ending = Ending::lacking(is_owed, format!("it needs {fewest} nodes"));
            parts.extend(due.drain(..).map(|node| self.part(task, &node, ending.clone())));
        }
        session.save(&parts, Record::Training)?;
        let group_size = if task.case.is_distributed { usize::MAX } else { 1 };
        let (due, launches) = (due.chunks(group_size).map(Group::from).collect_vec(), self.launches);
        let launch = |groups: &[Group], retest| {
            let made = self.launch(task, &groups.concat(), retest > 0)?;
            session.save(&made, Record::Training).map(|()| made)
        };
        // Nodes that train together are all run again for one of them.
        let suspects = |parts: &[Part]| {
            let nodes = train::due_for_retest(task.case, parts);
            due.iter().filter(|group| group.iter().any(|node| nodes.contains(node))).cloned().collect()
        };
        let parts = retest::measure(parts, &due, launch, suspects)?;
        if self.launches > launches && task.case.name != CONTAINER {
            session.observe(&task.case.label())?;
        }
        Ok(parts)
    }

    fn part(&self, task: &Task, node: &str, ending: Ending) -> Part {
        let gpu = self.request.choice.gpu.clone().or_else(|| self.described.get(node)?.gpu_model.clone());
        train::not_made(task.index, node, gpu.or(Some("unknown".into())), ending)
    }

    fn workload(&self, task: &Task, nodes: &[String]) -> Result<Workload> {
        let scratch =
            self.request.cache().join(format!("scratch/{}-{}", self.launcher.step.id(), self.launches));
        let site = Site { nodes: nodes.len(), ..self.site };
        let workload = Workload::new(self.request, task.recipe, &site, scratch)?;
        fetch::tokenizer(task.recipe, self.request, site.gpu)?;
        let host_name = |node| self.described.get(node).map(|own| own.host_name.clone());
        let names = |rank: usize| [nodes[rank].clone()].into_iter().chain(host_name(&nodes[rank])).collect();
        // Below the ports that the kernel hands out, and not that of the launch before.
        let port =
            20_000 + (task::number("SLURM_JOB_ID").unwrap_or(0) % 700 * 16 + self.launches % 16) as u16;
        Ok(Workload { meeting: task.case.is_distributed.then(|| ([names(0), names(1)], port)), ..workload })
    }

    fn launch(&mut self, task: &Task, nodes: &[String], is_retest: bool) -> Result<Vec<Part>> {
        let folded = hostlist::fold(nodes);
        let nodes = hostlist::expand(&folded)?;
        self.launches += 1;
        let workload = (task.case.name != CONTAINER).then(|| self.workload(task, &nodes)).transpose();
        let all_with =
            |ending: Ending| nodes.iter().map(|node| self.part(task, node, ending.clone())).collect();
        let workload = match workload {
            Ok(workload) => workload,
            Err(error) => return Ok(all_with(Ending::NotRun(format!("{error:#}")))),
        };
        let mut container = self.request.container(task.recipe, self.site.gpu);
        // A tokenizer of the user's own may be anywhere.
        let tokenizer = workload.as_ref().and_then(|workload| workload.variables.get("TOKENIZER_MODEL"));
        container.volumes.extend(tokenizer.map(|path| (path.clone(), path.clone())));
        let &Flags { timeout, start_timeout, .. } = self.flags;
        let order = Order {
            nodes: folded,
            container,
            workload,
            timeout,
            start_timeout,
            time_left: slurm::time_left(),
        };
        let mut parts: Vec<Part> = all_with(Ending::Halted);
        parts.iter_mut().for_each(|part| part.is_retest = is_retest);
        let name = format!("{}-{}", self.launches, task.case.name.replace('/', "-"));
        self.launcher.run(&order, &mut parts, &name)?;
        // What Docker wrote there is root's, and stays.
        order.workload.inspect(|workload| drop(std::fs::remove_dir_all(&workload.scratch)));
        Ok(parts)
    }
}
