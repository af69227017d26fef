//! `--brief`: the verdict in one line that fits a drain reason, by a deadline that nothing can move.

use std::sync::mpsc;
use std::time::Duration;

use anyhow::Result;
use cvs_judge::Verdict;
use cvs_launch::identity::Identity;
use cvs_launch::{task, verdict};
use cvs_model::plan::Purpose;
use cvs_model::record::Record;
use cvs_model::terminal::say;
use cvs_model::text::{printable, shortened};
use cvs_node::detach::Finished;
use cvs_suites::hostcheck;

use crate::flags::Flags;
use crate::survey;

/// For judging, once the reads have had their time.
const MARGIN: Duration = Duration::from_secs(1);

/// Also says whether a read is still blocked.
fn judge(flags: &Flags) -> Result<(Verdict, String, bool)> {
    let settings = survey::settings(flags)?.0;
    let node = flags.target.node.clone().unwrap_or_else(task::node_name);
    let step = task::fresh_step_id(hostcheck::SUITE);
    let identity = Identity { nodes: vec![node.clone()], node, rank: 0, step, is_srun_task: true };
    let root = flags.target.root()?;
    let survey = survey::look(survey::request(flags, &settings, root, &identity)?, &settings);
    let assessment = hostcheck::assess_node(&identity.node, &survey.host, &settings);
    if let Some(run_dir) = &flags.common.run.out {
        let (_, mut writer) =
            identity.begin(run_dir, hostcheck::SUITE, Purpose::Sweep, &settings, Vec::new())?;
        writer.append(&Record::Host(Box::new(survey.host)))?;
        writer.finish()?;
    }
    let troubles = assessment.findings.len() + assessment.unknowns().len();
    let more = if troubles > 1 { format!(" (and {} more)", troubles - 1) } else { String::new() };
    let reason = verdict::first_trouble(&assessment)
        .filter(|_| troubles > 0)
        .map(|first| format!(" {}{more}", shortened(&first, 160)));
    Ok((assessment.verdict(), reason.unwrap_or_default(), survey.left_a_read_blocked))
}

pub fn run(flags: &Flags) -> Result<Finished> {
    let ((sender, receiver), own) = (mpsc::channel(), flags.clone());
    std::thread::spawn(move || sender.send(judge(&own)).is_ok());
    let late = format!(" the checks did not end within {} s", flags.timeout.as_secs());
    let (verdict, reason, may_never_end) =
        receiver.recv_timeout(flags.timeout + MARGIN).unwrap_or(Ok((Verdict::Incomplete, late, true)))?;
    say(&printable(&format!("{}{reason}", verdict.word())));
    Ok(Finished { exit_code: verdict.code(), may_never_end })
}
