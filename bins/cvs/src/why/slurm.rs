//! What Slurm knows of jobs: its controller for some minutes after their end, and its accounting after that.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use cvs_launch::slurm;
use cvs_model::hostlist;
use cvs_model::job::SlurmJob;
use cvs_node::child;
use itertools::Itertools;

use super::output_files::Names;

/// `scontrol` gives each of these a line of its own, so they may hold spaces.
const PATHS: [&str; 4] = ["Command", "WorkDir", "StdOut", "StdErr"];
/// Releases before 23.02 lack `FailedNode`, and those before 24.05 the files. A command may have several lines.
#[rustfmt::skip]
const FIELDS: [&str; 15] = [
    "JobID", "JobIDRaw", "State", "ExitCode", "Start", "End", "NodeList", "FailedNode", "Partition", "User", "JobName", "WorkDir", "StdOut", "StdErr", "SubmitLine",
];
/// No name or path has it.
const SEPARATOR: char = '\u{1f}';
/// A week of a busy cluster takes the database minutes.
const ACCOUNTING_DEADLINE: Duration = Duration::from_secs(300);
const COMPLETION: Duration = Duration::from_secs(5);
/// Slurm takes up to this long to give up on a node that has died.
const NOTICE_SECONDS: u64 = 600;

pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

/// With times in seconds since 1970.
fn ask(words: &[&str], deadline: Duration) -> Result<String> {
    let mut command = slurm::command(words.iter().copied());
    command.set.push(("SLURM_TIME_FORMAT".into(), "%s".into()));
    child::answer(&command, deadline)
}

pub fn job(id: &str) -> Result<SlurmJob> {
    let is_an_id = id.starts_with(|first: char| first.is_ascii_digit())
        && id.chars().all(|own| own.is_ascii_digit() || "_+".contains(own));
    ensure!(is_an_id, "{id} is no job id; for a file, write --log {id}");
    ensure!(slurm::is_at_hand(), "there is no Slurm here; give the job's output with --log");
    let shown = shown(id);
    // Of an array, the first job that did not end well.
    let is_unsound = |job: &SlurmJob| job.state != "COMPLETED";
    let of_controller = shown.split("\n\n").filter_map(of_scontrol).find_or_first(is_unsound);
    // Only the accounting has the try that ended before a job was queued again.
    let of_accounting = || {
        let mut ended = Vec::new();
        each_accounted(&[&format!("--jobs={id}")], |job| ended.extend(job.end.map(|_| job))).ok()?;
        ended
            .into_iter()
            .rev()
            .unique_by(|job| job.id.clone())
            .collect_vec()
            .into_iter()
            .rev()
            .find_or_first(is_unsound)
    };
    let job =
        of_controller.clone().filter(|job| job.state != "PENDING").or_else(of_accounting).or(of_controller);
    let mut job = job.with_context(|| {
        format!("Slurm knows no job {id}: without accounting it soon forgets one. Give the job's output with --log")
    })?;
    if job.state != "COMPLETED" {
        add_lost_nodes(std::slice::from_mut(&mut job));
    }
    Ok(job)
}

/// While a job is completing, Slurm does not say how it ended. With a dead node that takes minutes.
fn shown(id: &str) -> String {
    let start = Instant::now();
    loop {
        let shown = ask(&["scontrol", "show", "job", id], slurm::QUERY_DEADLINE).unwrap_or_default();
        if !shown.contains("JobState=COMPLETING") || start.elapsed() > COMPLETION {
            return shown;
        }
        std::thread::sleep(COMPLETION / 10);
    }
}

fn nodes(list: &str) -> Vec<String> {
    hostlist::expand(list).ok().filter(|_| !["(null)", "None assigned"].contains(&list)).unwrap_or_default()
}

fn of_scontrol(text: &str) -> Option<SlurmJob> {
    let value = |key: &str| {
        let is_a_path = PATHS.contains(&key);
        let mut pieces = text.split(|letter: char| letter == '\n' || (letter == ' ' && !is_a_path));
        pieces.find_map(|piece| piece.trim_start().strip_prefix(key)?.strip_prefix('='))
    };
    let (text, state) = (|key| value(key).unwrap_or_default(), value("JobState")?);
    let id =
        value("ArrayJobId").map_or(text("JobId").into(), |array| format!("{array}_{}", text("ArrayTaskId")));
    let job = SlurmJob {
        id,
        state: state.into(),
        exit_code: text("ExitCode").into(),
        nodes: nodes(text("NodeList")),
        tasks: text("NumTasks").parse().unwrap_or(0),
        start: text("StartTime").parse().ok().filter(|_| state != "PENDING"),
        // Until then it is that of the time limit.
        end: text("EndTime").parse().ok().filter(|end| *end <= now()),
        partition: text("Partition").into(),
        directory: text("WorkDir").into(),
        submitted: Vec::from_iter(value("Command").filter(|script| *script != "(null)").map(String::from)),
        ..SlurmJob::default()
    };
    let user = text("UserId").split('(').next().unwrap_or_default();
    let names = Names { job: &job, number: text("JobId"), user, name: text("JobName") };
    Some(SlurmJob { files: names.files([text("StdOut"), text("StdErr")]), ..job })
}

/// Gives `take` each try of each job that these flags of `sacct` select, in the order of their ids.
pub fn each_accounted(flags: &[&str], take: impl FnMut(SlurmJob)) -> Result<()> {
    let known = ask(&["sacct", "--helpformat"], slurm::QUERY_DEADLINE)?;
    let fields = FIELDS.iter().filter(|field| known.split_whitespace().contains(*field)).join(",");
    let (format, delimiter) = (format!("--format={fields}"), format!("--delimiter={SEPARATOR}"));
    let sacct = [
        "sacct",
        "--allocations",
        "--allusers",
        "--duplicates",
        "--noheader",
        "--parsable2",
        &format,
        &delimiter,
    ];
    let rows = ask(&[&sacct, flags].concat(), ACCOUNTING_DEADLINE)?;
    rows.lines().filter_map(|row| of_sacct(&fields, row)).for_each(take);
    Ok(())
}

fn of_sacct(fields: &str, row: &str) -> Option<SlurmJob> {
    let values = BTreeMap::from_iter(fields.split(',').zip(row.split(SEPARATOR)));
    let text = |key| values.get(key).copied().unwrap_or_default();
    let mut command = text("SubmitLine").split(' ');
    let is_a_batch = command.next().is_some_and(|program| program.ends_with("sbatch"));
    let job = SlurmJob {
        id: text("JobID").into(),
        state: values.get("State")?.to_string(),
        exit_code: text("ExitCode").into(),
        nodes: nodes(text("NodeList")),
        start: text("Start").parse().ok(),
        end: text("End").parse().ok(),
        partition: text("Partition").into(),
        lost: nodes(text("FailedNode"))
            .into_iter()
            .map(|node| (node, "that its failure ended the job".into()))
            .collect(),
        directory: text("WorkDir").into(),
        submitted: command.filter(|_| is_a_batch).map(String::from).collect(),
        ..SlurmJob::default()
    };
    let names = Names { job: &job, number: text("JobIDRaw"), user: text("User"), name: text("JobName") };
    let files = match text("StdOut") {
        "" => names.files_by_its_options(),
        output => names.files([output, text("StdErr")]),
    };
    Some(SlurmJob { files, ..job })
}

/// From the nodes' states now, and from the accounting's record of earlier ones, where there is one.
pub fn add_lost_nodes(jobs: &mut [SlurmJob]) {
    let Some(first) = jobs.iter().filter_map(|job| job.start).min() else { return };
    let since = format!("start=now-{}", now().saturating_sub(first) + 1);
    let present = ["sinfo", "--noheader", "--Node", "--all", "--format=%N|%T|%H|%E"];
    let earlier = [
        "sacctmgr",
        "--noheader",
        "--parsable2",
        "show",
        "event",
        "event=node",
        &since,
        "format=NodeName,State,TimeStart,Reason",
    ];
    let rows =
        [&present[..], &earlier].map(|words| ask(words, slurm::QUERY_DEADLINE).unwrap_or_default()).concat();
    let outages =
        rows.lines().filter_map(|row| Outage::of(row, now())).into_group_map_by(|outage| outage.node);
    for job in jobs {
        let lost = |when: fn(&Outage, &SlurmJob) -> bool| {
            let own = job
                .nodes
                .iter()
                .filter_map(|node| outages.get(node.as_str())?.iter().find(|own| when(own, job)));
            own.map(|own| (own.node.to_owned(), format!("it went down ({})", own.reason))).collect_vec()
        };
        let (during, later) = (lost(|own, job| own.is_during(job)), lost(|own, job| own.is_soon_after(job)));
        job.lost.extend(during);
        job.lost_later.extend(later);
    }
}

struct Outage<'a> {
    node: &'a str,
    time: u64,
    reason: &'a str,
}

impl Outage<'_> {
    fn of(row: &str, now: u64) -> Option<Outage<'_>> {
        let (node, state, time, reason) = row.splitn(4, '|').collect_tuple()?;
        match state.to_lowercase() {
            state if state.starts_with("down") => Some(Outage { node, time: time.parse().ok()?, reason }),
            state => state.ends_with('*').then_some(Outage { node, time: now, reason: "Not responding" }),
        }
    }

    fn is_during(&self, job: &SlurmJob) -> bool {
        job.start.is_some_and(|start| start <= self.time) && job.end.is_none_or(|end| self.time <= end)
    }

    /// Only Slurm's own reasons count, since an administrator may have others.
    fn is_soon_after(&self, job: &SlurmJob) -> bool {
        let has_died =
            ["Not responding", "unexpectedly rebooted"].iter().any(|words| self.reason.contains(words));
        has_died && job.end.is_some_and(|end| (end + 1..=end + NOTICE_SECONDS).contains(&self.time))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_is_lost_to_a_job_only_if_it_went_down_in_that_jobs_time() {
        let job =
            SlurmJob { state: "FAILED".into(), start: Some(1000), end: Some(2000), ..SlurmJob::default() };
        let rows = [
            ("n1|DOWN|1990|new DIMM", true),
            ("n1|down*|2300|Not responding", true),
            ("n1|DOWN|2300|maintenance", false),
            ("n1|DOWN*|900|Not responding", false),
            ("n1|down*|9000|Not responding", false),
            ("n1|drained|1500|maintenance", false),
            ("n1|idle*|Unknown|none", false),
        ];
        for (row, is_lost) in rows {
            assert_eq!(
                Outage::of(row, 9000).is_some_and(|own| own.is_during(&job) || own.is_soon_after(&job)),
                is_lost,
                "{row}"
            );
        }
    }

    #[test]
    fn a_newer_accounting_names_the_files_and_the_failed_node() {
        let row = "7_2|9|NODE_FAIL|1:0|10|20|n[1-2]|n2|gpu|ada|train|/w|%x-%A_%a.out|/e/%4j.err|sbatch -a1-3 job.sh";
        let job = of_sacct(&FIELDS.join(","), &row.replace('|', &SEPARATOR.to_string())).unwrap();
        assert_eq!(job.files, ["/w/train-7_2.out", "/e/0009.err"]);
        assert_eq!((job.lost.keys().join(""), job.submitted.join(" ")), ("n2".into(), "-a1-3 job.sh".into()));
    }
}
