//! What each code of a finding means, how it was decided, and what to try. `cvs explain`, the page and the manual all show this.

mod table;

use std::sync::LazyLock;

use serde::Serialize;

use crate::{fabric, health, hostcheck, ibperf, rccl, train};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Explanation {
    pub code: String,
    pub meaning: String,
    pub decided: String,
    pub remedy: String,
}

/// The same for each of its codes.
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

static ALL: LazyLock<Vec<Entry>> = LazyLock::new(|| entries().into_iter().chain(of_host_checks()).collect());

/// Every code, once for each entry that has it.
pub fn codes() -> impl Iterator<Item = &'static str> {
    ALL.iter().flat_map(|entry| &entry.codes).map(String::as_str)
}

fn stands_for(pattern: &str, code: &str) -> bool {
    let fits = |own: &str, name: &str| own == name || own.bytes().all(|letter| letter.is_ascii_uppercase());
    let parts = pattern.split_once('.').zip(code.split_once('.'));
    parts.is_some_and(|((own_suite, own), (suite, name))| fits(own_suite, suite) && fits(own, name))
}

/// An entry that has the very code comes before one that has a pattern for it.
pub fn of(code: &str) -> Option<Explanation> {
    let find =
        |has: fn(&str, &str) -> bool| ALL.iter().find(|entry| entry.codes.iter().any(|own| has(own, code)));
    let Entry { meaning, decided, remedy, .. } =
        find(|own, code| own == code).or_else(|| find(stands_for))?;
    Some(Explanation {
        code: code.into(),
        meaning: meaning.clone(),
        decided: decided.clone(),
        remedy: remedy.clone(),
    })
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
        assert_eq!(["fabric.slwo", "hostcheck.", "congested", ""].map(meaning), [None, None, None, None]);
    }

    #[test]
    fn no_code_has_two_entries_and_each_need_of_the_doctor_has_one() {
        assert_eq!(codes().duplicates().collect_vec(), [""; 0]);
        assert!(crate::doctor::NEEDS.iter().all(|need| of(&need.code()).is_some()));
    }
}
