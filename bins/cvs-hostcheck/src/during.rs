//! `cvs-hostcheck --during`: sends `cvs why` this node's counters, and its kernel log of the time of a job.

use std::time::SystemTime;

use anyhow::{Context, Result};
use cvs_launch::task;
use cvs_model::job::Sight;
use cvs_model::relay;
use cvs_node::detach::Finished;
use cvs_node::survey::Request;
use cvs_suites::hostcheck::kernel_log;
use cvs_suites::why;

use crate::flags::Flags;
use crate::survey;

/// The log's clock is never corrected, and may be off by this share of the time since the boot.
const DRIFT: f64 = 1e-4;
/// A driver may tell of a fault only as the job's processes go.
const LATE_SECONDS: f64 = 60.0;

pub fn run(flags: &Flags, start: u64, end: u64) -> Result<Finished> {
    let (mut settings, _) = survey::settings(flags)?;
    settings.checks = why::COUNTERS.map(String::from).into();
    let request =
        Request { root: "/".into(), evidence: None, log: None, rocm_path: None, deadline: flags.timeout };
    let now = SystemTime::UNIX_EPOCH.elapsed()?.as_secs_f64();
    let mut survey = survey::look(request, &settings);
    let uptime = survey.host.system.uptime_seconds.context("/proc/uptime cannot be read")?;
    let (booted, margin) = (now - uptime, 1.0 + DRIFT * uptime);
    if let Some(log) = &survey.raw_log {
        let times = start as f64 - booted - margin..=end as f64 - booted + margin + LATE_SECONDS;
        let (ignored, rows) = (&settings.host.dmesg_ignore, &settings.site_rows);
        survey.host.kernel_log = kernel_log::classify_between(&log.source, &log.text, times, ignored, rows);
    }
    let sight = Sight { booted: booted as u64, host: survey.host };
    relay::send(&task::node_name(), &serde_json::to_string(&sight)?);
    Ok(Finished { exit_code: 0, may_never_end: survey.left_a_read_blocked })
}
