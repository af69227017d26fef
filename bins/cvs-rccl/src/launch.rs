//! One launch of one case: its output, read as it comes, and the snapshot that follows it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use cvs_launch::driver::Session;
use cvs_launch::launcher::first_words;
use cvs_launch::retest::Group;
use cvs_launch::supervisor::shell_line;
use cvs_model::collective::Attempt;
use cvs_model::ending::{Awaited, Ending};
use cvs_model::relay::Inbox;
use cvs_model::secrets::struck_out;
use cvs_model::snapshot::{Observation, Seen};
use cvs_model::terminal::remark;
use cvs_node::child::{Child, CommandLine};
use cvs_node::log::Log;
use cvs_suites::hostcheck::snapshot::{self, Watch};
use cvs_suites::rccl::log::Reader;
use cvs_suites::rccl::plan::not_made;

use crate::alone;
use crate::plan::Request;

const MOST_ERROR_BYTES: usize = 16 << 10;

/// The output of one group of nodes.
struct Listener {
    log: Log,
    reader: Reader,
    status: Option<i32>,
}

impl Listener {
    /// Whether the line was progress.
    fn take(&mut self, line: &str) -> bool {
        let line = &*struck_out(line);
        self.log.add(line);
        let before = self.reader.progress();
        self.reader.read(line);
        let is_progress = self.reader.progress() > before;
        if is_progress {
            self.log.flush();
        }
        is_progress
    }
}

/// Runs `command` to its end, and gives one attempt for each group.
pub fn run(
    request: &Request,
    case: usize,
    command: Result<CommandLine>,
    groups: &[Group],
    log_of: impl Fn(&Group) -> PathBuf,
) -> Vec<Attempt> {
    let command = match command.map_err(|error| Ending::NotRun(format!("{error:#}"))) {
        Ok(command) => command,
        Err(ending) => return groups.iter().map(|group| not_made(case, group, ending.clone())).collect(),
    };
    let listener = |group| {
        let reader = Reader::default().with_rows(request.site_rows);
        Listener { log: Log::at(log_of(group)), reader, status: None }
    };
    let mut listeners = Vec::from_iter(groups.iter().map(listener));
    let is_relayed = request.allocation.is_some() && !request.is_between_nodes();
    let index_of = BTreeMap::from_iter(groups.iter().map(|group| group[0].as_str()).zip(0..));
    let (mut errors, mut inbox) = (String::new(), Inbox::default());
    let mut child = Child::start(&command);
    child.expect(Awaited::End, request.config.launch_limit.unwrap_or(Duration::MAX));
    let ended = child.follow_progress(request.patience(), |line| {
        if !is_relayed {
            return listeners[0].take(line);
        }
        if !Inbox::is_for_it(line) && errors.len() < MOST_ERROR_BYTES {
            errors.extend([line, "\n"]);
        }
        let Some((node, message)) = inbox.take(line) else { return false };
        let Some(listener) = index_of.get(node).map(|&at: &usize| &mut listeners[at]) else { return false };
        match message.strip_prefix(alone::STATUS).and_then(|status| status.parse().ok()) {
            Some(status) => listener.status.replace(status).is_none(),
            None => message.strip_prefix(alone::LINE).is_some_and(|line| listener.take(line)),
        }
    });
    let ending = match ended {
        Ending::Exited(status) if is_relayed => {
            let said = first_words(&errors).map(|words| format!(", saying \"{words}\"")).unwrap_or_default();
            Ending::Stopped(format!("srun ended with status {status} before the test did{said}"))
        }
        Ending::Hung { seconds, awaited: Awaited::End } => {
            Ending::Stopped(format!("it was stopped at its time limit of {seconds} s"))
        }
        ending => ending,
    };
    let attempt = |(group, mut listener): (&Group, Listener)| {
        errors.lines().filter(|_| listener.status.is_none()).for_each(|line| listener.log.add(line));
        Attempt {
            is_repeat: false,
            round: 0,
            case,
            nodes: group.clone(),
            command: shell_line(&command),
            log: log_of(group).display().to_string(),
            ending: listener.status.map_or(ending.clone(), Ending::Exited),
            transcript: listener.reader.finish().remove(0),
        }
    };
    groups.iter().zip(listeners).map(attempt).collect()
}

/// Saves a snapshot of every node, and prints the changes of ECC counters if the config asks for them.
pub fn snapshot(session: &mut Session, watch: &Watch, during: &str) -> Result<()> {
    for Observation { node, seen, .. } in session.observe(during)?.iter().filter(|_| watch.ecc) {
        let Seen::Changes(changes) = seen else { continue };
        snapshot::ecc_table(node, during, changes, watch).iter().for_each(|line| remark(line));
    }
    Ok(())
}
