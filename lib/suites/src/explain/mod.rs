//! What each code of a finding means, how it was decided, and what to try. `cvs explain`, the page and the manual all show this.

mod causes;
mod table;

use std::collections::BTreeSet;
use std::sync::LazyLock;

use serde::Serialize;

use crate::catalogue::{self, Row};
use crate::{fabric, health, hostcheck, ibperf, rccl, train};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Explanation {
    pub code: String,
    pub meaning: String,
    pub decided: String,
    pub remedy: String,
}

/// The same for each of its codes.
#[derive(Clone)]
pub struct Entry {
    /// A word in capitals stands for any name, as in `SUITE.congested`.
    pub codes: Vec<String>,
    pub meaning: String,
    pub decided: String,
    pub remedy: String,
}

fn entry(codes: impl IntoIterator<Item = String>, [meaning, decided, remedy]: [&str; 3]) -> Entry {
    let codes = codes.into_iter().collect();
    Entry { codes, meaning: meaning.into(), decided: decided.into(), remedy: remedy.into() }
}

/// Those that no other table has.
pub fn entries() -> Vec<Entry> {
    let own = table::TABLE.iter().map(|&(codes, meaning, decided, remedy)| {
        entry(codes.iter().map(|&code| code.into()), [meaning, decided, remedy])
    });
    let coded = |suite: &str, name: &str| format!("{suite}.{name}");
    let programs = rccl::collectives::COLLECTIVES.iter().map(|collective| collective.program());
    let of_rccl =
        ["transport", "pairwise", "hostinfo", "networkinfo"].map(String::from).into_iter().chain(programs);
    let tests = fabric::Test::ALL.map(|test| coded(fabric::SUITE, test.name())).into_iter();
    let tests = tests
        .chain(
            ibperf::CASES
                .iter()
                .filter(|case| !case.0.starts_with("test_"))
                .map(|case| coded(ibperf::SUITE, case.0)),
        )
        .chain(of_rccl.map(|name| coded(rccl::SUITE, &name)));
    let of_cases = [
        entry(tests, table::NO_RESULT),
        entry([coded(health::SUITE, "CASE")], table::BURN_IN),
        entry([coded(train::SUITE, "CASE")], table::TRAINING),
    ];
    own.chain(of_cases).collect()
}

fn of_host_checks() -> impl Iterator<Item = Entry> {
    hostcheck::CHECKS.iter().map(|check| {
        let meaning =
            format!("The host check `{}` did not pass. It checks this: {}.", check.name, check.about);
        entry([format!("{}.{}", hostcheck::SUITE, check.name)], [&meaning, check.rule, check.advice])
    })
}

pub fn of_cause(row: &Row) -> Entry {
    entry(row.codes(), causes::of(row).each_ref().map(String::as_str))
}

static OURS: LazyLock<Vec<Entry>> = LazyLock::new(|| entries().into_iter().chain(of_host_checks()).collect());

pub fn codes() -> BTreeSet<String> {
    OURS.iter().flat_map(|entry| entry.codes.clone()).chain(catalogue::rows().flat_map(Row::codes)).collect()
}

fn stands_for(pattern: &str, code: &str) -> bool {
    let fits = |own: &str, name: &str| match own.split_once(|letter: char| letter.is_ascii_uppercase()) {
        Some((start, _)) => name.len() > start.len() && name.starts_with(start),
        None => own == name,
    };
    let parts = pattern.split_once('.').zip(code.split_once('.'));
    parts.is_some_and(|((own_suite, own), (suite, name))| fits(own_suite, suite) && fits(own, name))
}

/// Our entry that has the very code, else each cause that has it, else the first entry with a pattern for it.
pub fn all_of(code: &str) -> Vec<Explanation> {
    let explained =
        |Entry { meaning, decided, remedy, .. }| Explanation { code: code.into(), meaning, decided, remedy };
    let ours = |has: fn(&str, &str) -> bool| {
        OURS.iter().find(|entry| entry.codes.iter().any(|own| has(own, code))).cloned()
    };
    let mut entries = Vec::from_iter(ours(|own, code| own == code));
    if entries.is_empty() {
        entries.extend(catalogue::with_code(code).into_iter().map(of_cause));
    }
    if entries.is_empty() {
        entries.extend(ours(stands_for));
    }
    entries.into_iter().map(explained).collect()
}

pub fn of(code: &str) -> Option<Explanation> {
    all_of(code).into_iter().next()
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn a_code_gets_its_own_entry_before_a_pattern() {
        let meaning = |code| of(code).map(|own| own.meaning);
        assert!(meaning("train.jax_70b_single").unwrap().contains("case of training"));
        assert!(meaning("train.ecc_counters").unwrap().contains("counted errors"));
        assert!(meaning("hostcheck.iommu_pt").unwrap().contains("pass-through"));
        assert!(meaning("train.site_licence").unwrap().contains("your config"));
        assert!(meaning("rccl.memlock").unwrap().contains("locked-memory"));
        assert!(of("Xid 79").unwrap().decided.starts_with("A line of the log has Xid 79"));
        assert_eq!(["fabric.slwo", "hostcheck.", "congested", ""].map(meaning), [None, None, None, None]);
    }

    #[test]
    fn no_code_has_two_entries_and_each_need_of_the_doctor_has_one() {
        assert_eq!(OURS.iter().flat_map(|entry| &entry.codes).duplicates().join(" "), "");
        assert!(crate::doctor::NEEDS.iter().all(|need| of(&need.code()).is_some()));
    }
}
