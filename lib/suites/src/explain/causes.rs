//! A row of the catalogue of causes, in the words of an explanation.

use cvs_judge::{Gravity, Kind};
use itertools::Itertools;

use crate::catalogue::{List, Log, Part, Role, Row};

const MOST_PATTERNS: usize = 3;

fn seen(row: &Row) -> String {
    let numbers = row.numbers.map(|(list, numbers)| {
        let list = match list {
            List::Xid => "Xid",
            List::Sxid => "SXid",
            List::Status => "the completion status",
        };
        format!("{list} {}", numbers.iter().join(" or "))
    });
    let patterns = row.patterns.iter().take(MOST_PATTERNS).map(|pattern| format!("`{}`", pattern.trim()));
    let more = (row.patterns.len() > MOST_PATTERNS).then(|| "the like".into());
    let often = if row.least > 1 { format!(", at least {} times", row.least) } else { String::new() };
    match numbers.into_iter().chain(patterns).chain(more).join(" or ") {
        signs if signs.is_empty() => {
            "No one line shows it. It is worked out from several, or from how the run ended.".into()
        }
        signs => format!("A line of the log has {signs}{often}."),
    }
}

fn weight(row: &Row) -> &'static str {
    match (row.gravity, row.role) {
        (Gravity::Remark | Gravity::Hint, _) => "That is a warning.",
        (Gravity::Doubt, _) => "The result is then unknown.",
        (_, Role::Echo) => {
            "It usually follows from another error, so it counts only where no better cause is found."
        }
        _ if row.is_survivable => "That is a failure, unless the program got over it.",
        _ => "That is a failure.",
    }
}

fn blame(row: &Row) -> &'static str {
    match row.part {
        Part::Gpu => "It points to the GPU.",
        Part::Nic => "It points to the NIC or its cable.",
        Part::Node => "It points to the node.",
        Part::NodeSetup => "It points to the node's settings, or to what the job asked for.",
        Part::Unclear | Part::EitherNode => "By itself it does not say which part is at fault.",
        Part::Job => "In a user's job it points to the job, and to no node.",
        Part::Software => "It points to the software, and to no node.",
        Part::Setup => "It points to the set-up, and to no node.",
    }
}

/// What it means, how it was decided, and what to try.
pub fn of(row: &Row) -> [String; 3] {
    let mut meaning = if row.meaning.is_empty() { row.name } else { row.meaning }.to_owned() + ".";
    meaning.get_mut(..1).into_iter().for_each(str::make_ascii_uppercase);
    let is_open = row.logs.contains(&Log::Job) && row.kind() == Kind::Ambiguous;
    let needs_a_test = row.advice.is_empty() || (is_open && !row.advice.contains("cvs run"));
    let test = needs_a_test
        .then(|| format!("`cvs run {}` on the nodes is the shortest test that may decide.", row.test));
    let remedy = format!("{} {}", row.advice, test.unwrap_or_default());
    [meaning, [&seen(row), weight(row), blame(row)].join(" "), remedy.trim().into()]
}
