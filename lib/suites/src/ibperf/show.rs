//! The judged runs as series: every pair's latest run, and for each NIC the one that decided its status.

use std::collections::{BTreeMap, BTreeSet};
use std::slice::from_ref;
use std::sync::Arc;

use cvs_judge::series::{Condition, Layout, Part, Row, Series};
use cvs_judge::{Assessment, Judged, Kind, Limit, Seen, Status};
use itertools::Itertools;

use super::plan::{CONNECTIVITY, Case, Limits, Nic, SUITE};
use super::runs::{CaseRuns, subject};
use super::trial::{BANDWIDTH, LATENCY, MESSAGE_RATE, Trial, Values, unit_of};

pub enum Shown<'a> {
    Runs(Arc<CaseRuns<'a>>),
    /// By the row of their speeds.
    Logs(Vec<LogRow<'a>>),
}

/// One row of a saved log.
#[derive(Clone)]
pub struct LogRow<'a> {
    pub case: Case,
    pub nic: &'a Nic,
    /// Of the whole log.
    pub seen: Seen,
    pub in_gpu_memory: bool,
    pub values: &'a Values,
}

/// What one NIC sent or waited for in one run.
#[derive(Clone)]
struct Transfer<'a> {
    nic: &'a Nic,
    peer: Option<&'a Nic>,
    in_gpu_memory: bool,
    /// Empty where the run gave no row.
    values: Values,
    status: Status,
}

/// One program's values at one size and variant.
struct Table<'a> {
    case: Case,
    limits: Vec<Limit>,
    pairs: Vec<Transfer<'a>>,
    nics: Vec<Transfer<'a>>,
}

pub fn show<'a>(
    all: Vec<(Shown<'a>, Judged)>,
    limits: impl Iterator<Item = &'a Limits>,
    out: &mut Assessment,
) {
    let (mut tables, mut unjudged) = (Vec::<Table>::new(), BTreeSet::new());
    for (shown, judged @ Judged { standings, .. }) in &all {
        let later = match shown {
            Shown::Runs(runs) => {
                let has_no_limit =
                    |row: usize| runs.meetings[row].is_good && standings.limit_of(row).bound.is_none();
                if runs.case.test != CONNECTIVITY && standings.rows().any(has_no_limit) {
                    unjudged.insert(&runs.case.test);
                }
                vec![of_runs(runs, judged)]
            }
            Shown::Logs(rows) => of_logs(rows, judged),
        };
        for table in later.into_iter().filter(|table| !table.pairs.is_empty()) {
            match tables.iter_mut().find(|earlier| earlier.case == table.case) {
                Some(earlier) => earlier.update(table),
                None => tables.push(table),
            }
        }
    }
    out.notes.extend((!unjudged.is_empty()).then(|| {
        let tests = unjudged.iter().join(", ");
        format!("No limit applied to some values of {tests}. That takes two pairs of one kind, or expected_results; and for the latency of software RDMA, --ltol.")
    }));
    let cases = Vec::from_iter(tables.iter().map(|table| table.case.clone()));
    out.notes.extend(limits.filter_map(|limits| limits.unused(&cases)));
    out.series.extend(tables.iter().flat_map(Table::series));
}

/// A table for each size.
fn of_logs<'a>(rows: &[LogRow<'a>], Judged { standings, .. }: &Judged) -> Vec<Table<'a>> {
    let transfer = |&index: &usize| {
        let LogRow { nic, seen, in_gpu_memory, values, .. } = rows[index];
        let status = standings.of(index).status().max(seen.status().unwrap_or(Status::Fail));
        Transfer { nic, peer: None, in_gpu_memory, values: values.clone(), status }
    };
    let table = |(_, places): (u64, Vec<usize>)| {
        let pairs = places.iter().map(transfer).collect_vec();
        let whole = places.iter().find(|&&index| rows[index].seen == Seen::Whole).unwrap_or(&places[0]);
        Table {
            case: rows[*whole].case.clone(),
            limits: vec![standings.limit_of(*whole)],
            nics: pairs.clone(),
            pairs,
        }
    };
    let by_size = (0..rows.len()).into_group_map_by(|&index| rows[index].case.size_bytes);
    by_size.into_iter().sorted().map(table).collect()
}

fn of_runs<'a>(runs: &CaseRuns<'a>, judged: &Judged) -> Table<'a> {
    let (nics, statuses) = (runs.nics, judged.statuses());
    let transfer = |nic: usize, trial: Option<&Trial>, status| Transfer {
        nic: &nics[nic],
        peer: trial.map(|trial| &nics[trial.partner_of(nic)]),
        in_gpu_memory: trial.is_some_and(|trial| trial.in_gpu_memory),
        values: trial.map(|trial| trial.values.clone()).unwrap_or_default(),
        status,
    };
    let standing = judged.faults.iter().filter(|fault| !fault.is_intermittent());
    let named = BTreeSet::from_iter(standing.flat_map(|fault| &fault.parts));
    let value = |trial: &Trial| trial.values.get(runs.case.metric()).copied().unwrap_or_default();
    let mut pairs = Vec::new();
    for (meeting, row) in runs.meetings.iter().zip(&judged.standings.speeds.rows) {
        for trial in [Some(meeting.latest()), meeting.latest().reverse.as_deref()].into_iter().flatten() {
            let status = match trial.sound_value(runs.case.metric()) {
                Some(value) if judged.standings.meets(row.class, value) => Status::Pass,
                _ if trial.ends().iter().any(|&end| named.contains(&subject(&nics[end]))) => Status::Fail,
                _ => Status::Unknown,
            };
            pairs.push(transfer(trial.client, Some(trial), status));
        }
    }
    // Its best run if it passed, and else its last.
    let of_nic = |(index, nic): (usize, &Nic)| {
        let status = statuses.get(&subject(nic)).copied().unwrap_or(Status::Unknown);
        let of = |is_good| {
            runs.meetings_of(index).filter(move |own| own.is_good == is_good).map(|own| own.latest())
        };
        let good = of(true).filter(|_| status != Status::Fail);
        let best = good.min_by(|a, b| runs.case.better().best_first(value(a), value(b)));
        transfer(index, best.or(of(false).max_by_key(|trial| trial.is_retest)), status)
    };
    let classes = BTreeSet::from_iter(judged.standings.speeds.rows.iter().map(|row| row.class as usize));
    let limits = classes.into_iter().map(|class| judged.standings.limit(class));
    let limits =
        BTreeMap::from_iter(limits.map(|limit| ((limit.class.clone(), limit.source.clone()), limit)));
    let nics = nics.iter().enumerate().map(of_nic).collect();
    Table { case: runs.case.clone(), limits: limits.into_values().collect(), pairs, nics }
}

impl<'a> Table<'a> {
    /// Keeps only what `later` has not measured again.
    fn update(&mut self, later: Table<'a>) {
        let again =
            BTreeSet::from_iter(later.nics.iter().map(|own| (&own.nic.node, &own.nic.device, own.nic.port)));
        let is_again = |nic: &Nic| again.contains(&(&nic.node, &nic.device, nic.port));
        self.nics.retain(|own| !is_again(own.nic));
        self.pairs.retain(|own| !(is_again(own.nic) && own.peer.is_none_or(is_again)));
        self.nics.extend(later.nics);
        self.pairs.extend(later.pairs);
        let have_a_median = |limits: &[Limit]| limits.iter().any(|limit| limit.median.is_some());
        if have_a_median(&later.limits) || !have_a_median(&self.limits) {
            self.limits = later.limits;
        }
    }

    fn series(&self) -> Vec<Series> {
        let (case, judged) = (&self.case, self.case.metric());
        let of = |metric: &str, layout, runs: &[Transfer]| {
            let condition = |memory| Condition {
                size_bytes: Some(case.size_bytes),
                variant: format!("{} memory={memory}", case.variant()),
            };
            let has = |is_gpu| runs.iter().any(|run| run.in_gpu_memory == is_gpu && !run.values.is_empty());
            let method = match (has(true), has(false)) {
                (true, true) => "Some buffers were in GPU memory and some in host memory.",
                (true, false) => "The buffers were in GPU memory.",
                (false, true) => "The buffers were in host memory.",
                (false, false) => "No run gave a result.",
            };
            let mut series = Series {
                size_bytes: Some(case.size_bytes),
                variant: case.variant(),
                queue_pairs: case.queue_pairs,
                method: method.into(),
                is_tracked: layout == Layout::Nics && metric == judged,
                conditions: ["host", "gpu"].map(condition).into(),
                limits: if metric == judged { self.limits.clone() } else { Vec::new() },
                ..Series::new(SUITE, &case.test, metric, unit_of(metric), layout)
            };
            let part = |nic: &Nic| Part::new(from_ref(&nic.node), Some(&nic.name()), Kind::Nic);
            for run in runs {
                let value = run.values.get(metric).copied();
                if value.is_some() || layout == Layout::Nics || (metric == judged && run.values.is_empty()) {
                    series.parts.extend(run.peer.map(part));
                    let peer = run.peer.map(|_| series.parts.len() as u32 - 1);
                    let row = Row::new(series.parts.len(), value, run.status);
                    series.parts.push(part(run.nic));
                    series.rows.push(Row { peer, condition: run.in_gpu_memory.into(), ..row });
                }
            }
            series
        };
        let shown = if judged == BANDWIDTH { [BANDWIDTH, MESSAGE_RATE] } else { [LATENCY, "lat_p99"] };
        let listed =
            self.pairs.iter().flat_map(|pair| pair.values.keys()).map(String::as_str).chain([judged]);
        let listed = listed.sorted().dedup().map(|metric| of(metric, Layout::Listing, &self.pairs));
        shown.into_iter().map(|metric| of(metric, Layout::Nics, &self.nics)).chain(listed).collect()
    }
}
