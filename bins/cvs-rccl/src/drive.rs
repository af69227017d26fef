//! A live run: the plan, then each case between two snapshots of every node.

use std::collections::BTreeMap;

use anyhow::Result;
use cvs_launch::driver::{Driver, Session};
use cvs_launch::estimate::Estimate;
use cvs_launch::slurm::Allocation;
use cvs_launch::supervisor::shell_line;
use cvs_launch::{paths, task};
use cvs_model::terminal::{remark, say, warn};
use cvs_model::text::{counted, printable};
use cvs_model::{hostlist, size};
use cvs_suites::hostcheck;
use cvs_suites::rccl::plan::Layout;
use cvs_suites::rccl::{self, Config, SUITE, result_files};
use itertools::Itertools;

use crate::command::Commands;
use crate::flags::Flags;
use crate::plan::Request;
use crate::results::Results;
use crate::site::Site;
use crate::{pairwise, series};

/// What a dry run supposes of a node that nothing describes.
const USUAL_GPUS: u32 = 8;

pub fn run(flags: &Flags) -> Result<u8> {
    let run_dir = std::path::absolute(flags.common.run.run_dir())?;
    let mut host = hostcheck::Config::default();
    let load = |file: &_| {
        host = hostcheck::Config::load(file)?.unwrap_or_default();
        Config::load(file)
    };
    let (config, site_rows, notes) = flags.common.run.load_with_rows(load, SUITE)?;
    notes.iter().for_each(warn);

    let (job, is_dry) = (flags.driver.allocation()?, flags.common.run.dry_run);
    let is_a_test_node =
        !is_dry && job.as_ref().is_none_or(|job| job.all_nodes().contains(&task::node_name()));
    let site = Site::find(flags.tests_dir.as_ref(), flags.mpirun_flags.as_deref(), &config, is_a_test_node)?;
    let job = job.or_else(|| is_dry.then(|| supposed_job(&config)));
    let request = Request { flags, config: &config, site_rows: &site_rows, site, allocation: job.as_ref() };
    if is_dry {
        return dry_run(&request);
    }
    // What is wrong with the request should cost no launch.
    let files = result_files::plan(&request.settings(&BTreeMap::new(), &mut Vec::new())?, flags.regression)?;
    let results = match flags.pairwise {
        true => Results { files: Vec::new(), base: config.pairwise_file.as_ref().map(paths::resolved) },
        false => Results { files, base: config.result_file.as_ref().map(paths::resolved) },
    };
    results.check()?;
    if flags.driver.preflight {
        return Ok(0);
    }
    results.clear()?;

    let snapshot_flags =
        [("--sudo", flags.sudo), ("--ecc", config.watch.ecc), ("--nic-counters", config.watch.nic_counters)];
    let snapshot_flags = snapshot_flags.into_iter().filter(|flag| flag.1).map(|flag| flag.0.into());
    let ignored = host.dmesg_ignore.iter().map(|text| format!("--dmesg-ignore={text}"));
    let driver = Driver {
        suite: SUITE,
        flags: &flags.common,
        run_dir: &run_dir,
        allocation: job.as_ref(),
        timeout: request.patience(),
        snapshot_flags: snapshot_flags.chain(ignored).chain(cvs_model::site_row::flags(&site_rows)).collect(),
        judge: cvs_suites::assess_step,
    };
    driver.run(|session| measure(session, &request, &results, notes))
}

fn outline(Commands { settings, layout, .. }: &Commands) -> String {
    let Layout { groups, gpus_per_node, options, .. } = layout;
    let [start, end] = [options.start_bytes, options.end_bytes].map(size::format);
    let (nodes, gpus) = (hostlist::fold(groups.iter().flatten()), counted(*gpus_per_node as usize, "GPU"));
    let manner = match groups[0].len() {
        _ if settings.pairwise.is_some() => "alone, in pairs, by leaf and together",
        1 => "each alone",
        _ => "together",
    };
    let count = counted(settings.cases.len(), "case");
    let labels = settings.cases.iter().map(|case| printable(&case.label()));
    let list = labels.zip(1..).map(|(label, number)| format!("\n{number:>4}  {label}")).join("");
    format!("Plan: {count} from {start} to {end} on {nodes}, {manner}, with {gpus} a node{list}")
}

fn supposed_job(config: &Config) -> Allocation {
    let gpus = config.local_ranks.map(|ranks| ranks.saturating_mul(config.options.gpus_per_process));
    let nodes = config.nodes.or(task::number("SLURM_JOB_NUM_NODES")).unwrap_or(2).min(1 << 16);
    say(&format!("There is no Slurm job here, so this supposes one of {}.", counted(nodes as usize, "node")));
    Allocation::imagined(nodes, gpus.unwrap_or(USUAL_GPUS))
}

fn dry_run(request: &Request) -> Result<u8> {
    let (nodes, mut notes) = (request.nodes(), Vec::new());
    let settings = request.settings(&BTreeMap::new(), &mut notes)?;
    result_files::plan(&settings, request.flags.regression)?;
    notes.iter().chain(&rccl::foresee(&settings)).for_each(warn);
    let commands = Commands::new(request, &settings, Vec::new());
    say(&format!("{}\nCommands, each followed by a snapshot of every node:", outline(&commands)));
    for case in &settings.cases {
        let name = if case.is_transport() { &settings.cases[1].test } else { &case.test };
        let program = request.site.program(name).unwrap_or(name.clone());
        let command = commands.of(case, &program, &nodes, request.launchers()[0])?;
        say(&format!("  {}", printable(&shell_line(&command))));
    }
    let launches = settings.cases.iter().filter(|case| !case.is_transport()).count();
    let launches = if request.flags.pairwise { pairwise::waves_when_healthy(nodes.len()) } else { launches };
    let options = &commands.layout.options;
    let bytes: f64 = options.sizes().into_iter().map(|size| options.traffic(size)).sum();
    let time = Estimate::guessed(launches as f64 * (20.0 + f64::from(options.cycles) * bytes / 100e9));
    time.tell();
    say(&format!(
        "About {} at 100 GB/s and 20 s a start. A launch with no new row for {} s is stopped.",
        time.in_minutes(),
        request.patience().as_secs()
    ));
    Ok(0)
}

fn measure(
    session: &mut Session,
    request: &Request,
    results: &Results,
    mut notes: Vec<String>,
) -> Result<()> {
    let descriptions = &session.observer.descriptions;
    let settings = request.settings(descriptions, &mut notes)?;
    let ports = descriptions.values().map(|node| node.back_end_ports.clone()).all_equal_value();
    let commands = Commands::new(request, &settings, ports.unwrap_or_default());
    session.save_plan(&settings, notes)?;
    outline(&commands).lines().for_each(remark);
    rccl::foresee(&settings).iter().for_each(warn);
    let finished = rccl::finished_attempts(&session.earlier, &settings);
    match request.flags.pairwise {
        true => pairwise::run(commands, finished, session, results),
        false => series::run(commands, finished, session, results),
    }
}
