//! The answer in a few lines, which end with the next step.

use cvs_judge::{Assessment, Finding, Kind, Status, Verdict};
use cvs_model::hostlist::{self, fold};
use cvs_model::job::{Job, SlurmJob, SoundJobs};
use cvs_model::text::{counted, printable, shortened};
use cvs_suites::catalogue;
use cvs_suites::registry::{self, Nodes};
use cvs_suites::why::many;
use itertools::{Itertools, chain};

use super::sights;

/// Of each list; the run directory has them all.
const MOST_ENTRIES: usize = 8;
/// It uses every part.
const ANY_TEST: &str = "acceptance --level quick";

fn shell(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    words.into_iter().map(|word| shlex::try_quote(word.as_ref()).unwrap_or_default().into_owned()).join(" ")
}

/// `--flag=value`, with only the value in quotes.
fn flag(text: &str) -> String {
    text.split_once('=')
        .filter(|own| {
            own.0.starts_with("--") && own.0.chars().all(|own| own == '-' || own.is_ascii_alphabetic())
        })
        .map_or(shell([text]), |(name, value)| format!("{name}={}", shell([value])))
}

fn salloc(job: Option<&SlurmJob>, nodes: &[String]) -> String {
    format!(
        "salloc {}",
        sights::request(job.unwrap_or(&SlurmJob::default()), nodes).iter().map(|own| flag(own)).join(" ")
    )
}

fn entries(label: &str, all: &[Finding], assessment: &Assessment) -> Vec<String> {
    let entry = |own: &Finding| {
        let place = match own.kind {
            _ if own.nodes.iter().all(|node| assessment.files.contains(node)) => String::new(),
            Kind::Ambiguous if own.nodes.len() == 1 => format!("perhaps {}: ", own.nodes[0]),
            _ => format!("{}: ", own.place()),
        };
        let advice = Some(format!("    {}", own.advice)).filter(|_| !own.advice.is_empty());
        chain([format!("  {label}{place}{}", shortened(&own.summary, 700))], advice)
    };
    let more = (all.len() > MOST_ENTRIES)
        .then(|| format!("  and {} more, which --out saves", all.len() - MOST_ENTRIES));
    all.iter().take(MOST_ENTRIES).flat_map(entry).chain(more).collect()
}

/// The job's own command, with these nodes kept out beside those that it kept out before.
fn resubmission(job: Option<&SlurmJob>, exclude: &str) -> String {
    let (mut excluded, mut rest) = (vec![exclude], Vec::new());
    let mut words = job.iter().flat_map(|job| &job.submitted);
    while let Some(word) = words.next() {
        match word.as_str() {
            "-x" | "--exclude" => excluded.extend(words.next().map(String::as_str)),
            _ if let Some(list) = word.strip_prefix("--exclude=") => excluded.push(list),
            // The accounting has lost the quotes around the command.
            _ if let Some(first) = word.strip_prefix("--wrap") => {
                let command = chain(first.strip_prefix('='), words.by_ref().map(String::as_str)).join(" ");
                rest.push(format!("--wrap={}", shell([command])));
            }
            _ => rest.push(flag(word)),
        }
    }
    let excluded = fold(hostlist::expand(&excluded.join(",")).unwrap_or_default());
    let directory = job.filter(|_| !rest.is_empty()).map(|job| format!("cd {} && ", shell([&job.directory])));
    let rest = if rest.is_empty() { "YOUR_SCRIPT".into() } else { rest.join(" ") };
    format!("{}sbatch --exclude={} {rest}", directory.unwrap_or_default(), shell([excluded]))
}

/// The shortest of our tests that would find the part, on the nodes that it needs.
fn deciding_test(job: Option<&SlurmJob>, open: &Finding, assessment: &Assessment) -> String {
    let test = catalogue::with_code(&open.code).first().map_or(ANY_TEST, |row| row.test);
    let needs_partners = registry::modes()
        .any(|(_, mode)| test.split(' ').next() == Some(mode.name) && mode.nodes != Nodes::EachAlone);
    let nodes = job
        .map(|job| &job.nodes)
        .filter(|_| needs_partners || (test == ANY_TEST && open.nodes.len() < 3))
        .unwrap_or(&open.nodes);
    match nodes.iter().any(|node| assessment.files.contains(node)) || nodes.is_empty() {
        true => format!("cvs run {test}, in an allocation of the job's nodes"),
        false => format!("{} --exclusive cvs run {test}", salloc(job, nodes)),
    }
}

fn exclusion(assessment: &Assessment) -> String {
    match assessment.exclude() {
        none if none.is_empty() => "No node is excluded.".into(),
        nodes => format!("To keep jobs off the faulty nodes: --exclude={nodes}"),
    }
}

fn text(lines: impl IntoIterator<Item = String>) -> String {
    lines.into_iter().map(|line| printable(&line) + "\n").collect()
}

pub fn job(job: &Job, assessment: &Assessment) -> String {
    let (slurm, verdict) = (job.slurm.as_ref(), assessment.verdict());
    let what = match slurm {
        None => "the job".into(),
        Some(SlurmJob { id, state, nodes, .. }) if nodes.is_empty() => format!("job {id} ({state})"),
        Some(SlurmJob { id, state, nodes, .. }) => format!("job {id} ({state} on {})", fold(nodes)),
    };
    let mut unknowns = assessment.unknowns();
    // The candidates of an open finding are unknown for that very reason.
    unknowns.retain(|own| assessment.findings.iter().all(|finding| !finding.summary.contains(&own.summary)));
    let is_running = slurm.is_some_and(|own| own.state == "RUNNING") && verdict == Verdict::Incomplete;
    let outcome = match verdict {
        Verdict::Pass => "ended well",
        Verdict::Fail => "died of this:",
        _ if is_running => "has not ended, and so far shows this:",
        _ => "is not explained:",
    };
    let mut lines = vec![format!("{}: {what} {outcome}", verdict.word())];
    lines.extend(entries("", &assessment.findings, assessment));
    lines.extend(entries("", &unknowns, assessment));
    lines.extend(entries("Warning: ", &assessment.warnings, assessment));
    lines.extend(entries("Note: ", &assessment.by_reason(Status::Skip), assessment));
    if verdict == Verdict::Pass || is_running {
        return text(lines);
    }
    let (exclude, open) =
        (assessment.exclude(), assessment.findings.iter().find(|own| own.kind == Kind::Ambiguous));
    let unread = slurm.filter(|_| job.sights.values().all(Result::is_err) && !job.are_sights_owed);
    if let Some((slurm, nodes)) =
        unread.map(|own| (own, sights::in_service(own))).filter(|own| !own.1.is_empty())
    {
        let command = format!("{} --time=5 cvs why {}", salloc(Some(slurm), &nodes), shell([&slurm.id]));
        lines
            .push(format!("To read its nodes' kernel logs and counters too, add --check, or run: {command}"));
    }
    lines.push(exclusion(assessment));
    lines.push(match open.or(unknowns.first().filter(|_| assessment.findings.is_empty())) {
        _ if !exclude.is_empty() => format!("Next, run the job again: {}", resubmission(slurm, &exclude)),
        Some(open) => format!("Next, the test that decides: {}", deciding_test(slurm, open, assessment)),
        None => "Next, do as the finding says, and submit the job again. Nothing points to a node.".into(),
    });
    text(lines)
}

pub fn many(failed: &[Job], sound: &SoundJobs, assessment: &Assessment) -> String {
    let (failed, all) = (failed.iter().collect_vec(), counted(failed.len() + sound.count(), "job"));
    let mut lines = vec![format!("{}: {} of {all} failed", assessment.verdict().word(), failed.len())];
    if failed.is_empty() {
        return text(lines);
    }
    lines.push("Causes:".into());
    for (code, ids) in many::causes(&failed) {
        let row = code.as_ref().and_then(|code| catalogue::with_code(code).first().copied());
        let cause = chain(code.as_deref(), row.map(|row| row.meaning)).join(", ");
        let latest = ids.iter().rev().take(3).join(", ");
        lines.push(format!(
            "  {:>5}  {} (latest: {latest})",
            ids.len(),
            if cause.is_empty() { "no known cause" } else { &cause }
        ));
    }
    let (shares, failures) = many::shares(&failed, sound);
    lines
        .extend((!shares.is_empty()).then(|| "Nodes, in the failures that a node could have caused:".into()));
    let shown = shares.iter().enumerate().filter(|(place, share)| share.is_suspect || *place < 3);
    for (_, share) in shown {
        let verdict = if share.is_suspect { "more than chance explains" } else { "chance explains that" };
        lines.push(format!("  {}: {}; {verdict}", fold(&share.nodes), many::in_words(share, failures)));
    }
    lines.push(exclusion(assessment));
    let suspects =
        shares.iter().filter(|share| share.is_suspect).flat_map(|share| share.nodes.clone()).collect_vec();
    let job = failed
        .iter()
        .filter_map(|job| job.slurm.as_ref())
        .rfind(|job| suspects.iter().any(|node| job.nodes.contains(node)));
    lines.push(match job {
        // Its links are tested only beside two others.
        Some(job) => {
            let others =
                chain(&job.nodes, failed.iter().flat_map(|own| &own.slurm).flat_map(|own| &own.nodes))
                    .filter(|node| !suspects.contains(node));
            let nodes = chain(&suspects, others.unique().take(2)).cloned().collect_vec();
            format!(
                "Next, the test that decides: {} --exclusive cvs run {ANY_TEST}",
                salloc(Some(job), &nodes)
            )
        }
        None => "Next, cvs why JOBID tells of one job.".into(),
    });
    text(lines)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_line_that_runs_a_job_again_keeps_its_options_and_quotes_its_words() {
        let again = |line: &str| {
            let submitted = line.split_whitespace().map(String::from).collect();
            resubmission(
                Some(&SlurmJob { directory: "/my work".into(), submitted, ..SlurmJob::default() }),
                "n3",
            )
        };
        assert_eq!(
            again("-N2 -x n4 --time=5 a;b.sh"),
            "cd '/my work' && sbatch --exclude='n[3-4]' -N2 --time=5 'a;b.sh'"
        );
        assert_eq!(again("--wrap srun a; b"), "cd '/my work' && sbatch --exclude=n3 --wrap='srun a; b'");
        assert_eq!(again(""), "sbatch --exclude=n3 YOUR_SCRIPT");
    }
}
