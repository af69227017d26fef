//! A check that was made more than once.

use cvs_judge::check::{Check, Status};

use crate::FRESH_RUN;

/// Starts the detail of a failure that no later pass clears.
pub const WRONG_DATA: &str = "wrong data: ";

/// What stands of `earlier` once `later` has been run.
pub fn supersede(earlier: Vec<Check>, mut later: Vec<Check>) -> Vec<Check> {
    let worst = |checks: &[Check]| checks.iter().map(|check| check.status).max();
    let (Some(then), Some(now)) = (worst(&earlier), worst(&later)) else { return later };
    if !now.replaces(then) {
        return earlier;
    }
    for check in earlier
        .into_iter()
        .filter(|check| check.status == Status::Fail || check.detail.starts_with("intermittent"))
    {
        if check.detail.starts_with(WRONG_DATA) {
            later.extend(
                (!later
                    .iter()
                    .any(|other| other.device == check.device && other.detail.starts_with(WRONG_DATA)))
                .then_some(check),
            );
        } else if !later.iter().any(|other| other.device == check.device && other.status >= Status::Unknown) {
            let detail = if check.status == Status::Fail {
                format!("intermittent: it passed a later run, but earlier: {}", check.detail)
            } else {
                check.detail
            };
            later.push(Check { status: Status::Warn, detail, ..check }.with_advice(FRESH_RUN));
        }
    }
    later
}
