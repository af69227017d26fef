//! What the flags and the config ask to have checked, and the reading of the node for it.

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Result;
use cvs_launch::identity::Identity;
use cvs_launch::task;
use cvs_node::survey::{self, Request, Survey};
use cvs_node::{counters, site};
use cvs_suites::hostcheck::{self, CHECKS, Config, Settings, kernel_log};

use crate::flags::{Flags, directory};
use crate::nvml;

pub fn look(request: Request, settings: &Settings) -> Survey {
    let (is_live, deadline) = (request.root == Path::new("/"), Instant::now() + request.deadline);
    let is_due = |check: &str| is_live && settings.checks.iter().any(|name| name == check);
    let site_checks = if is_due(hostcheck::SITE_CHECKS) { &settings.host.site_checks[..] } else { &[] };
    let site = site::start(site_checks, request.deadline);
    let (ignored, site_rows) = (settings.host.dmesg_ignore.clone(), settings.site_rows.clone());
    let mut survey = survey::survey(request, move |log| {
        kernel_log::classify(&log.source, &log.text, &ignored, &site_rows)
    });
    // The library wakes each GPU, which can take seconds.
    if let (Ok(gpus), true) = (&mut survey.host.gpus, hostcheck::NEED_NVML.into_iter().any(is_due)) {
        survey.left_a_read_blocked |= nvml::read_into(gpus, deadline);
    }
    if let (Ok(nics), true) = (&mut survey.host.nics, ["rdma_errors", "rdma_optics"].into_iter().any(is_due))
    {
        counters::add_ethtool(nics, deadline.saturating_duration_since(Instant::now()));
    }
    let (sightings, is_blocked) = site();
    (survey.host.site, survey.left_a_read_blocked) = (sightings, survey.left_a_read_blocked || is_blocked);
    survey
}

/// The settings, and the warnings that the config gave.
pub fn settings(flags: &Flags) -> Result<(Settings, Vec<String>)> {
    let mut settings = Settings { named: flags.only.clone(), ..Settings::default() };
    let load = |file: &_| {
        settings.waivers = cvs_judge::waiver::load(file, cvs_suites::criteria::check_name)?;
        Config::load(file)
    };
    let (host, site_rows, notes) = flags.common.run.load_with_rows(load, "host")?;
    (settings.host, settings.site_rows) = (host, site_rows);
    let named = CHECKS.iter().map(|check| check.name.to_string()).filter(|name| flags.only.contains(name));
    settings.checks = if flags.only.is_empty() { hostcheck::usual(&settings.host) } else { named.collect() };
    Ok((settings, notes))
}

pub fn request(
    flags: &Flags,
    settings: &Settings,
    root: Option<PathBuf>,
    identity: &Identity,
) -> Result<Request> {
    // The script names a capture for the host, unless Slurm started it; DIR may also be one node's own capture.
    let capture = |evidence: PathBuf| {
        let candidates = [evidence.join(&identity.node), evidence.join(task::host_name()), evidence];
        candidates.iter().find(|capture| capture.join("saved").exists()).unwrap_or(&candidates[0]).clone()
    };
    // It may be on each node's own disk, and a node that lacks it should still be checked.
    let is_one_of_many = identity.is_srun_task || flags.common.step.is_some();
    let evidence = |path: &Path| {
        if is_one_of_many { Ok(std::path::absolute(path)?) } else { directory("--evidence", path) }
    };
    Ok(Request {
        rocm_path: settings.host.rocm_path.clone().or(task::variable("ROCM_PATH").filter(|_| root.is_none())),
        root: root.unwrap_or("/".into()),
        evidence: flags.evidence.as_deref().map(evidence).transpose()?.map(capture),
        log: flags.dmesg.clone().map(|path| survey::saved_log(path, flags.timeout)).transpose()?,
        deadline: flags.timeout,
    })
}
