//! A fact, or why it could not be had. There is no default value, so a gap cannot pass for a zero.

use std::fmt;

use serde::{Deserialize, Serialize};

pub type Reading<T> = Result<T, Gap>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gap {
    pub kind: GapKind,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GapKind {
    /// The file does not exist.
    Absent,
    /// File permissions forbid it (EACCES).
    Denied,
    /// The kernel forbids it (EPERM): a missing capability, or a device outside the job's cgroup.
    Forbidden,
    /// The read failed, blocked or gave rubbish.
    Failed,
    /// We gave up for a reason of our own, which says nothing of the node.
    GivenUp,
}

impl Gap {
    pub fn new(kind: GapKind, reason: impl Into<String>) -> Gap {
        Gap { kind, reason: reason.into() }
    }

    pub fn is_absent(&self) -> bool {
        self.kind == GapKind::Absent
    }

    pub fn lacks_privilege(&self) -> bool {
        matches!(self.kind, GapKind::Denied | GapKind::Forbidden)
    }
}

impl From<&Gap> for Gap {
    fn from(gap: &Gap) -> Gap {
        gap.clone()
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.reason)
    }
}

/// Turns an absent file into `None`, and keeps every other gap.
pub fn optional<T>(reading: Reading<T>) -> Reading<Option<T>> {
    match reading {
        Err(gap) if gap.is_absent() => Ok(None),
        other => other.map(Some),
    }
}
