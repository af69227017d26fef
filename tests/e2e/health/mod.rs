//! `cvs-health`: against stand-ins for the vendors' tools and libraries, and on saved logs.

mod built_in;
mod import;
mod install;
mod vendors;

use serde_json::Value;

use crate::support::Scratch;

#[track_caller]
fn judged(scratch: &Scratch, run: &str, verdict: &str) -> Value {
    let report = scratch.report(run);
    assert_eq!(report["verdict"], verdict, "{run}: {}", scratch.sh(&format!("cvs-report {run}")).stdout);
    report
}
