//! `--notify`: each finding that is new or cleared goes to the site's command once.

use std::time::Duration;

use anyhow::{Context, Result};
use cvs_judge::Finding;
use cvs_judge::fleet::view;
use cvs_model::ledger::{self, Notice};
use cvs_node::child::{self, CommandLine};
use serde::Serialize;

use crate::ledger::Open;

const DEADLINE: Duration = Duration::from_secs(60);

#[derive(Serialize)]
struct Message {
    id: u64,
    event: &'static str,
    time: String,
    #[serde(flatten)]
    finding: Finding,
}

/// The ledger must have been saved. A notice that the command fails on is offered again by the next call.
pub fn deliver(open: &Open, command: Option<&String>) -> Result<()> {
    let Some(command) = command else { return Ok(()) };
    let notices = &open.ledger.notices;
    // A higher number is that of a ledger that has since been removed.
    let last = Some(open.store.notified()?).filter(|id| notices.last().is_some_and(|last| *id <= last.id));
    for Notice { id, time, is_new, fault } in notices.iter().filter(|notice| Some(notice.id) > last) {
        let event = if *is_new { "new" } else { "cleared" };
        let message = Message { id: *id, event, time: ledger::date(*time), finding: view::finding_of(fault) };
        let input = Some(serde_json::to_string(&message)? + "\n");
        open.lock.check()?;
        child::answer(&CommandLine { input, ..CommandLine::new(["sh", "-c", command]) }, DEADLINE)
            .with_context(|| format!("--notify failed on notice {id}, which the next round offers again"))?;
        open.store.set_notified(*id, &open.lock)?;
    }
    Ok(())
}
