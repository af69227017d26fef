//! `cvs-report diff` and `trend`: runs that are judged apart, and then set side by side.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::repeat;
use std::path::{Path, PathBuf};

use anyhow::Result;
use cvs_judge::measures::{self, FEWEST_FOR_A_TREND, Quantity, median};
use cvs_judge::series::Series;
use cvs_judge::{Finding, Status, Verdict};
use cvs_model::hostlist;
use cvs_model::rundir::Run;
use cvs_model::text::{counted, figure, printable};
use cvs_suites::hostcheck::inventory::{self, GUID, SERIAL_NUMBER};
use itertools::Itertools;

use crate::table::{Partition, Table};

/// A node's facts, by part and property.
type Parts = BTreeMap<String, BTreeMap<&'static str, String>>;

/// What is kept of a run, so that a year of them fits in memory.
struct Digest {
    created: String,
    verdict: Verdict,
    nodes: BTreeMap<String, Status>,
    findings: Vec<Finding>,
    /// By node.
    facts: BTreeMap<String, Parts>,
    figures: Vec<Series>,
}

impl Digest {
    fn read(path: &Path) -> Result<Digest> {
        let runs = [Run::read(path)?];
        let assessment = cvs_suites::assess(&runs, &Default::default());
        let mut facts = BTreeMap::<_, Parts>::new();
        for (node, host) in inventory::surveys(&runs) {
            for (part, property, value) in inventory::facts(host) {
                facts.entry(node.into()).or_default().entry(part).or_default().insert(property, value);
            }
        }
        Ok(Digest {
            created: runs[0].manifest.created.clone(),
            verdict: assessment.verdict(),
            nodes: assessment.nodes().into_iter().map(|(node, status)| (node.into(), status)).collect(),
            facts,
            figures: assessment.all_series().flat_map(|series| measures::figures(&series)).collect(),
            findings: assessment.findings,
        })
    }
}

/// Takes the figures out of the runs, which are numbered from 0.
fn table_of<'a>(runs: impl IntoIterator<Item = &'a mut Digest>) -> Result<Table> {
    Table::of_runs(runs.into_iter().map(|run| std::mem::take(&mut run.figures)))
}

fn list(title: &str, lines: impl IntoIterator<Item = String>) -> String {
    let lines = String::from_iter(lines.into_iter().map(|line| format!("  {}\n", printable(&line))));
    if lines.is_empty() { lines } else { format!("\n{title}:\n{lines}") }
}

/// One line for all the nodes of which the same is said.
fn by_nodes<'a>(remarks: impl IntoIterator<Item = (&'a String, String)>) -> impl Iterator<Item = String> {
    let mut alike: BTreeMap<String, BTreeSet<&String>> = BTreeMap::new();
    remarks.into_iter().for_each(|(node, remark)| _ = alike.entry(remark).or_default().insert(node));
    alike.into_iter().map(|(remark, nodes)| format!("{}: {remark}", hostlist::fold(nodes)))
}

fn change(quantity: &Quantity, old: f64, new: f64) -> String {
    let direction = if quantity.worsening(old, new) > 0.0 { "worse" } else { "better" };
    let percent = 100.0 * (new / old - 1.0);
    format!("{quantity}: {} to {} {} ({percent:+.0}%, {direction})", figure(old), figure(new), quantity.unit)
}

/// What moved on all parts alike is said once, and then each part that moved otherwise.
fn moved_figures(figures: &Partition) -> Vec<String> {
    let (quantity, parts) = (&Quantity::of(&figures.about), figures.by_part());
    let both =
        Vec::from_iter(parts.iter().filter_map(|(part, runs)| Some((part, *runs.get(&0)?, *runs.get(&1)?))));
    let before = parts.iter().filter_map(|(part, runs)| Some(((*part).clone(), *runs.get(&0)?)));
    let noise = quantity.noise(&before.collect());
    let is_beyond = |ratio: f64| ratio.max(ratio.recip()) > 1.0 + noise;
    let shift = median(both.iter().map(|(_, old, new)| new / old))
        .filter(|&shift| is_beyond(shift) && both.len() > 2);
    let of_all = shift.zip(median(both.iter().map(|part| part.1))).map(|(shift, usual)| {
        format!("the median of {}: {}", counted(both.len(), "part"), change(quantity, usual, usual * shift))
    });
    // A part that stayed where it was has not moved, whatever the others did.
    let is_odd = |ratio: f64| is_beyond(ratio) && is_beyond(ratio / shift.unwrap_or(1.0));
    let odd = both.iter().filter(|(_, old, new)| is_odd(new / old));
    let odd = odd.map(|(part, old, new)| format!("{part}: {}", change(quantity, *old, *new)));
    of_all.into_iter().chain(odd).collect()
}

/// The parts whose figures worsen from run to run.
fn slower(figures: &Partition) -> Vec<String> {
    let quantity = &Quantity::of(&figures.about);
    let of_part = |(part, runs): (_, BTreeMap<u32, f64>)| {
        let values = &Vec::from_iter(runs.into_values());
        let (first, last) = quantity.decline(values)?;
        Some(format!("{part}: {}, over {} runs", change(quantity, first, last), values.len()))
    };
    figures.by_part().into_iter().filter_map(of_part).collect()
}

/// The parts of a node that came, went or were replaced, and then the versions that changed on the others.
fn changed_facts(old: &Parts, new: &Parts) -> (Vec<String>, Vec<String>) {
    let gone = old.keys().filter(|part| !new.contains_key(*part)).map(|part| format!("{part} is gone"));
    let added = new.keys().filter(|part| !old.contains_key(*part)).map(|part| format!("{part} is new"));
    let (mut parts, mut versions) = (gone.chain(added).collect_vec(), Vec::new());
    for (part, properties) in old {
        for (property, before) in properties {
            let after = new.get(part).and_then(|now| now.get(property));
            let Some(after) = after.filter(|after| *after != before) else { continue };
            if [SERIAL_NUMBER, GUID].contains(property) {
                parts.push(format!("{part} was replaced: {property} {before} to {after}"));
                continue;
            }
            // Of a list of firmware, only what differs; and one line for all devices of a kind.
            let without = |own: &str, other: &str| {
                own.split(", ").filter(|item| !other.split(", ").contains(item)).join(", ")
            };
            let kind = part.split(' ').next().unwrap_or(part);
            let (before, after) = (without(before, after), without(after, before));
            versions.push(format!("{kind} {property}: {before} to {after}"));
        }
    }
    (parts, versions)
}

pub fn diff(old: &Path, new: &Path) -> Result<String> {
    let (mut old, mut new) = (Digest::read(old)?, Digest::read(new)?);
    let table = table_of([&mut old, &mut new])?;
    let statuses = old.nodes.keys().chain(new.nodes.keys()).filter_map(|node| {
        let [then, now] =
            [&old, &new].map(|run| run.nodes.get(node).map_or("absent", |status| status.name()));
        (then != now).then(|| (node, format!("{then} to {now}")))
    });
    let only_in = |run: &Digest, other: &Digest| {
        let known =
            BTreeSet::from_iter(other.findings.iter().map(|finding| (&finding.code, finding.place())));
        let own = run.findings.iter().filter(|finding| !known.contains(&(&finding.code, finding.place())));
        own.map(|finding| format!("{}: {}", finding.place(), finding.summary)).collect_vec()
    };
    let (mut parts, mut versions) = (Vec::new(), Vec::new());
    let mut caveat = "\nVersions and parts were not compared: no node has host checks in both runs.";
    for (node, then) in &old.facts {
        let Some(now) = new.facts.get(node) else { continue };
        let (of_parts, of_versions) = changed_facts(then, now);
        parts.extend(repeat(node).zip(of_parts));
        versions.extend(repeat(node).zip(of_versions));
        caveat = "";
    }
    let absent_from = |run| {
        let is_absent =
            move |figures: &&Partition| figures.by_part().iter().all(|(_, runs)| !runs.contains_key(&run));
        table.all().filter(is_absent).map(|figures| Quantity::of(&figures.about).to_string())
    };
    let changes = [
        list("Nodes", by_nodes(statuses)),
        list("New findings", only_in(&new, &old)),
        list("Findings that the new run lacks", only_in(&old, &new)),
        list("Parts", by_nodes(parts)),
        list("Versions", by_nodes(versions)),
        list("Figures beyond the noise", table.all().flat_map(moved_figures)),
        list("Measured only in the old run", absent_from(1)),
        list("Measured only in the new run", absent_from(0)),
    ]
    .concat();
    let changes = if changes.is_empty() { "Nothing changed beyond the noise.\n" } else { &changes };
    Ok(format!("{} to {}\n{changes}{caveat}", old.verdict.word(), new.verdict.word()))
}

pub fn trend(paths: &[PathBuf]) -> Result<String> {
    let distinct =
        BTreeMap::from_iter(paths.iter().map(|path| (path.canonicalize().unwrap_or(path.clone()), path)));
    let mut runs: Vec<Digest> = distinct.into_values().map(|path| Digest::read(path)).try_collect()?;
    runs.sort_by(|a, b| a.created.cmp(&b.created));
    let table = table_of(&mut runs)?;
    // By place, and then by run.
    let mut faults = BTreeMap::<String, BTreeMap<usize, &Finding>>::new();
    for (index, run) in runs.iter().enumerate() {
        for finding in &run.findings {
            let whole = finding.subject();
            for place in if finding.kind.excludes_nodes() { whole.parts() } else { vec![whole] } {
                faults.entry(place.to_string()).or_default().insert(index, finding);
            }
        }
    }
    let repeated = faults.iter().filter_map(|(place, seen)| {
        let (&index, last) = seen.last_key_value().filter(|_| seen.len() > 1)?;
        let (count, created) = (seen.len(), &runs[index].created);
        Some(format!("{place}: in {count} of {} runs, last on {created:.10}: {}", runs.len(), last.summary))
    });
    let found = list("Failing repeatedly", repeated) + &list("Getting slower", table.all().flat_map(slower));
    let found = if found.is_empty() { "No part fails repeatedly or is getting slower.\n" } else { &found };
    let caveat = if runs.len() < FEWEST_FOR_A_TREND { "\nA trend in speed takes three runs." } else { "" };
    let verdicts = runs.iter().map(|run| run.verdict.word()).join(" ");
    Ok(format!("{}, oldest first: {verdicts}\n{found}{caveat}", counted(runs.len(), "run")))
}

#[cfg(test)]
mod tests {
    use cvs_judge::Kind;
    use cvs_judge::series::{Layout, Part};

    use super::*;

    #[test]
    fn a_figure_that_did_not_move_is_not_listed_when_the_others_did() {
        let run = |values: [f64; 5]| {
            let mut series = Series::new("s", "t", "m", "us", Layout::Figures);
            for (index, value) in values.into_iter().enumerate() {
                series.push(Part::new(&[format!("n{index}")], None, Kind::Node), Some(value), Status::Pass);
            }
            vec![series]
        };
        let table = Table::of_runs([run([206.0; 5]), run([206.0, 412.0, 412.0, 412.0, 900.0])]).unwrap();
        assert_eq!(
            table.all().flat_map(moved_figures).collect_vec(),
            [
                "the median of 5 parts: s/t m: 206 to 412 us (+100%, worse)",
                "n4: s/t m: 206 to 900 us (+337%, worse)"
            ]
        );
    }
}
