//! The step that probes the paths. It starts one task a node, gives them each round's orders over TCP, and saves what
//! they saw. A task that does not answer in time is left behind, so no node can hold up the others.

use std::collections::{BTreeMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::net::TcpStream;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use cvs_judge::probes::flows::Rail;
use cvs_judge::probes::map::Map;
use cvs_judge::probes::rounds::{Planner, ROUNDS};
use cvs_judge::probes::silence::Silence;
use cvs_launch::launcher::first_words;
use cvs_launch::progress::Progress;
use cvs_launch::supervisor::shell_line;
use cvs_launch::{task, topology};
use cvs_model::ending::{Awaited, INTERRUPTED};
use cvs_model::hostlist;
use cvs_model::plan::{Endpoint, Launch, Plan};
use cvs_model::probes::{Command, Probe, Probed, TOKEN};
use cvs_model::record::Record;
use cvs_model::relay::Inbox;
use cvs_model::rundir::StepDir;
use cvs_model::terminal::remark;
use cvs_node::child::{self, Child, CommandLine};
use cvs_node::interrupt::is_interrupted;
use cvs_node::log::Log;
use cvs_suites::fabric::nics;
use cvs_suites::fabric::probes::{self, Hello, Setup};
use itertools::Itertools;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::job::Job;

const LONGEST_WAIT: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(200);
const TIME_TO_END: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Outcome {
    /// Every node answered to the end.
    pub is_whole: bool,
    /// By rail, the pairs of nodes between which nothing passes in one direction or both.
    pub dead_paths: BTreeMap<String, Vec<[String; 2]>>,
    /// The rails on which a leaf spreads its flows over several uplinks.
    pub with_several_routes: Vec<String>,
    pub has_a_silent_nic: bool,
}

/// The traffic class of the probes, if the job's flags and config ask for any.
pub fn wanted(job: &Job) -> Result<Option<u8>> {
    if !job.suite.takes("--rail") || job.shared.allocation.is_none() {
        return Ok(None);
    }
    let ask = job.program(&task::fresh_step_id(job.suite.name))?.with(["--probe-class"]);
    Ok(child::answer(&ask, job.flags.timeout().max(LONGEST_WAIT))?.trim().parse().ok())
}

/// `tasks` starts the binary on each node of `launch`.
pub fn run(job: &Job, mut launch: Launch, tasks: CommandLine, traffic_class: u8) -> Result<Outcome> {
    let (token, wait) = (RandomState::new().hash_one(&launch.started), job.flags.timeout().min(LONGEST_WAIT));
    let mut command =
        tasks.with([format!("--prober={traffic_class}"), format!("--timeout={}", wait.as_secs())]);
    (launch.is_of_probes, launch.command) = (true, command.arguments.clone());
    let open = Launch { open_on: Some(task::node_name()), ..launch.clone() };
    let step = StepDir::join(job.shared.run_dir, &task::fresh_step_id("probes"), &open)?;
    let mut log = Log::at(step.raw_path("launch.log"));
    log.add(&format!("$ {}", shell_line(&command)));
    command.set.push((TOKEN.into(), token.to_string()));

    let (mut child, mut inbox, mut hellos, mut errors) =
        (Child::start(&command), Inbox::default(), Vec::<Hello>::new(), String::new());
    let (mut heard_at, mut ending) = (Instant::now(), None);
    while hellos.len() < launch.nodes.len() && heard_at.elapsed() < wait && ending.is_none() {
        ending = child.take_turn(POLL / 10, |line| match inbox.take(line) {
            Some((_, hello)) => {
                hellos.extend(serde_json::from_str(&hello));
                heard_at = Instant::now();
            }
            None if Inbox::is_for_it(line) => {}
            None => errors += &format!("{line}\n"),
        });
    }
    // There is a socket for each node. Later steps' tasks would inherit the limit.
    let (usual, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most.min(usual.saturating_add(hellos.len() as u64)), most)?;
    let outcome = probe(job, &step, hellos, token, wait, traffic_class);
    setrlimit(Resource::RLIMIT_NOFILE, usual, most)?;
    if ending.is_none() {
        child
            .expect(Awaited::End, TIME_TO_END)
            .follow(|_, line| errors.extend(line.map(|line| format!("{line}\n"))));
    }
    errors.lines().for_each(|line| log.add(line));
    log.flush();

    let said = first_words(&errors).map(|words| format!(", and srun said \"{words}\"")).unwrap_or_default();
    launch.trouble = match &outcome {
        Ok((answered, _)) if *answered == launch.nodes.len() => None,
        Ok(_) => Some(format!("not every node took the probes' orders within {} s{said}", wait.as_secs())),
        Err(error) => Some(format!("{error:#}{said}")),
    };
    launch.trouble.iter().for_each(|trouble| remark(&format!("cvs: {trouble}")));
    launch.is_interrupted = launch.trouble.is_some() && is_interrupted();
    step.update_launch(&launch)?;
    Ok(Outcome {
        is_whole: launch.trouble.is_none(),
        ..outcome.map(|(_, outcome)| outcome).unwrap_or_default()
    })
}

/// Also gives how many nodes answered to the end.
fn probe(
    job: &Job,
    step: &StepDir,
    hellos: Vec<Hello>,
    token: u64,
    wait: Duration,
    traffic_class: u8,
) -> Result<(usize, Outcome)> {
    ensure!(!is_interrupted(), INTERRUPTED);
    ensure!(hellos.len() > 1, "the probes' tasks did not start");
    let names = Vec::from_iter(hellos.iter().map(|hello| hello.nics.node.clone()));
    let chosen = topology::chosen(job.flags.scopes.as_deref(), &names)?;
    let endpoint = |Hello { nics, switches, .. }: &Hello| Endpoint {
        switches: chosen.as_ref().map_or(switches, |chosen| &chosen[&nics.node]).clone(),
        ..Endpoint::of_node(&nics.node)
    };
    let (endpoints, hellos): (Vec<_>, Vec<_>) = (hellos.into_iter().map(|hello| (endpoint(&hello), hello)))
        .sorted_by(|(a, _), (b, _)| {
            a.switches.cmp(&b.switches).then(hostlist::natural_order(&a.node, &b.node))
        })
        .unzip();
    let (addresses, all_nics): (Vec<_>, Vec<_>) =
        hellos.into_iter().map(|hello| (hello.address, hello.nics)).unzip();
    let rails = match job.flags.rails.is_empty() || job.flags.rails_are("all") || job.flags.rails_are("none")
    {
        true => nics::rails(&all_nics),
        false => job.flags.rails.iter().map(|name| nics::rail_name(name.trim()).into()).unique().collect(),
    };
    let plan = Plan {
        endpoints,
        ..Plan::of_nodes(&[], &Setup { rails: rails.clone(), traffic_class }, Vec::new())?
    };
    step.agree_on(&plan)?;

    let mut tasks = Vec::from_iter(addresses.iter().map(|_| Task::default()));
    each(&mut tasks, |rank, task| {
        let mut stream = TcpStream::connect_timeout(&addresses[rank as usize], wait)?;
        stream.set_read_timeout(Some(POLL))?;
        stream.set_write_timeout(Some(wait))?;
        stream.set_nodelay(true)?;
        stream.write_all(&token.to_be_bytes())?;
        task.stream = Some(BufReader::new(stream));
        task.ask(&Command::Open { rank, rails: rails.clone() }, wait)
    });
    let opened = Vec::from_iter(tasks.iter().map(|task| task.records.iter().collect()));
    let mut rails = Vec::from_iter(rails.iter().map(|rail| probes::rail(rail, &plan.endpoints, &opened)));
    play(&mut tasks, &mut rails, wait);

    let answered = tasks.iter().filter(|task| task.stream.is_some()).count();
    for ((rank, task), endpoint) in (0..).zip(tasks).zip(&plan.endpoints) {
        let mut writer = step.rank_writer(&endpoint.node, rank)?;
        let mut latest_links = None;
        for record in task.records {
            match record {
                Probed::Links(links) => latest_links = Some(Record::Snapshot(links)),
                record => writer.append(&Record::Probed(Box::new(record)))?,
            }
        }
        latest_links.iter().try_for_each(|links| writer.append(links))?;
        task.stream.map(|_| writer.finish()).transpose()?;
    }
    ensure!(!is_interrupted(), INTERRUPTED);
    let dead = |rail: &Rail| {
        let names = |(from, to)| [from, to].map(|rank: u32| plan.endpoints[rank as usize].node.clone());
        (rail.name.clone(), Silence::of(rail).dead.into_iter().map(names).collect())
    };
    let spreads = |rail: &&Rail| Map::of(rail).uplinks().values().flatten().any(|links| links.len() > 1);
    let with_several_routes = rails.iter().filter(spreads).map(|rail| rail.name.clone()).collect();
    let has_a_silent_nic = rails.iter().any(|rail| !Silence::of(rail).unreached.is_empty());
    Ok((
        answered,
        Outcome {
            is_whole: false,
            dead_paths: rails.iter().map(dead).collect(),
            with_several_routes,
            has_a_silent_nic,
        },
    ))
}

fn play(tasks: &mut [Task], rails: &mut [Rail], wait: Duration) {
    let mut progress = Progress::for_a_person();
    let mut planners = Vec::from_iter(rails.iter().map(|_| Planner::default()));
    for (round, &(probe, millis)) in ROUNDS.iter().enumerate() {
        let gone =
            HashSet::from_iter(tasks.iter().positions(|task| task.stream.is_none()).map(|rank| rank as u32));
        let orders = thread::scope(|scope| {
            let threads = rails
                .iter()
                .zip(&mut planners)
                .map(|(rail, planner)| scope.spawn(|| planner.orders(rail, round, &gone)))
                .collect_vec();
            threads
                .into_iter()
                .flat_map(|thread| thread.join().expect("planning does not panic"))
                .into_group_map()
        });
        if orders.is_empty() {
            continue;
        }
        progress.show(round as u64, ROUNDS.len() as u64, "rounds of probes");
        let orders = BTreeMap::from_iter(orders.into_iter().map(|(rank, own)| (rank, Command::Send(own))));
        let (nothing, time) = (Command::Send(Vec::new()), wait + Duration::from_millis(millis.into()));
        each(tasks, |rank, task| task.ask(orders.get(&rank).unwrap_or(&nothing), time));
        // For the last packets to arrive, a slow train's above all, and for a switch's CPU to answer.
        thread::sleep(Duration::from_millis(if matches!(probe, Probe::Trace | Probe::Train) {
            250
        } else {
            80
        }));
        each(tasks, |_, task| task.ask(&Command::Report { round: round as u8, probe }, wait));
        for rail in rails.iter_mut() {
            let of_tasks = (0..)
                .zip(&*tasks)
                .flat_map(|(rank, task)| task.records.iter().map(move |record| (rank, record)));
            let reports = of_tasks.filter_map(|(rank, record)| match record {
                Probed::Round(report) if report.rail == rail.name && usize::from(report.round) == round => {
                    Some((rank, report))
                }
                _ => None,
            });
            rail.add(&reports.collect_vec());
        }
    }
}

#[derive(Default)]
struct Task {
    /// `None` once it has been left behind.
    stream: Option<BufReader<TcpStream>>,
    records: Vec<Probed>,
}

impl Task {
    fn ask(&mut self, command: &Command, wait: Duration) -> Result<()> {
        let Some(stream) = &mut self.stream else { return Ok(()) };
        stream.get_mut().write_all((serde_json::to_string(command)? + "\n").as_bytes())?;
        let (started, mut answer) = (Instant::now(), Vec::new());
        while let Err(error) = stream.read_until(b'\n', &mut answer) {
            if error.kind() != ErrorKind::WouldBlock || started.elapsed() > wait || is_interrupted() {
                bail!(error);
            }
        }
        ensure!(!is_interrupted(), INTERRUPTED);
        self.records.extend(serde_json::from_slice::<Vec<Probed>>(&answer)?);
        Ok(())
    }
}

/// With all tasks at once. Those with which it fails are left behind.
fn each(tasks: &mut [Task], work: impl Fn(u32, &mut Task) -> Result<()> + Sync) {
    thread::scope(|scope| {
        for (rank, task) in (0..).zip(tasks) {
            let work = &work;
            scope.spawn(move || work(rank, task).map_err(|_| task.stream = None));
        }
    });
}
