//! What is known of a cluster's parts over time, and the directory that holds it.

mod content;
mod lock;
mod store;
mod visit;

pub use content::{Entry, Event, Hold, Ledger, Node, Notice, Part, Trouble};
pub use lock::Lock;
pub use store::{Saved, Store};
pub use visit::{
    Counters, DAY, Errand, Fault, HOUR, Limits, Measure, NodeVisit, PartVisit, Pass, Source, Time, Visit,
    date, now, time_of,
};
