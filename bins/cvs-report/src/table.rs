//! Every judged value with its limit, as one polars table. Statistics, pictures, comparisons and exports read it.
//!
//! It is partitioned by what was measured, since one rail alone may have a million rows and is worked on by itself.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::BTreeMap;

use anyhow::Result;
use cvs_judge::series::{Condition, Layout, Part, Row, Series};
use cvs_judge::{Assessment, Status, measures};
use cvs_model::hostlist;
use polars::prelude::*;
use rayon::prelude::*;
use serde_json::{Value, json};

#[derive(Default)]
pub struct Table(Vec<Partition>);

/// The latest values of one metric of one test, at one size and variant, on one rail.
pub struct Partition {
    /// As its last step has it, with the parts, conditions and limits of all steps, and no rows.
    pub about: Series,
    /// `run`, `value`, `first` and `status`; and `part`, `peer`, `condition` and `limit`, which index `about`.
    pub frame: DataFrame,
}

impl Table {
    /// Takes the values out of the assessment, so that they are not held twice.
    pub fn take_from(assessment: &mut Assessment) -> Result<Table> {
        let mut all = std::mem::take(&mut assessment.series);
        all.extend(assessment.all_series().map(Cow::into_owned));
        all.extend(all.par_iter().flat_map_iter(measures::figures).collect::<Vec<_>>());
        Table::of_runs([all])
    }

    /// Within a run a later value takes the place of an earlier one. Those of different runs stand side by side.
    pub fn of_runs(runs: impl IntoIterator<Item = Vec<Series>>) -> Result<Table> {
        let (mut groups, mut place_of) = (Vec::<Vec<(u32, Series)>>::new(), BTreeMap::new());
        for (run, all) in (0..).zip(runs) {
            for series in all.into_iter().filter(|series| !series.rows.is_empty()) {
                let place = match series.layout {
                    Layout::Pairs | Layout::Groups | Layout::Sums | Layout::Figures => {
                        *place_of.entry(identity(&series)).or_insert(groups.len())
                    }
                    // Their suites give only the latest.
                    _ => groups.len(),
                };
                groups.resize_with(groups.len().max(place + 1), Vec::new);
                groups[place].push((run, series));
            }
        }
        groups.sort_by_cached_key(|steps| match steps[0].1.layout {
            Layout::Pairs | Layout::Figures => (0, Some(identity(&steps[0].1))),
            Layout::Groups | Layout::Sums => (1, None),
            Layout::Gpus => (2, None),
            _ => (3, None),
        });
        Ok(Table(groups.into_par_iter().map(Partition::merge).collect::<Result<_>>()?))
    }

    pub fn all(&self) -> impl Iterator<Item = &Partition> {
        self.0.iter()
    }

    pub fn of(&self, layout: Layout) -> impl Iterator<Item = &Partition> {
        self.all().filter(move |partition| partition.about.layout == layout)
    }
}

fn identity(series: &Series) -> (Layout, measures::Quantity, Option<String>) {
    (series.layout, measures::Quantity::of(series), series.rail.clone())
}

fn by_switch(a: &Part, b: &Part) -> Ordering {
    let [a, b] = [a, b].map(|part| part.switches.iter().chain(&part.nodes).chain(&part.device));
    let mut orders = a.clone().zip(b.clone()).map(|(a, b)| hostlist::natural_order(a, b));
    orders.find(|order| order.is_ne()).unwrap_or_else(|| a.count().cmp(&b.count()))
}

/// The parts of all steps, each once, and the new number of each of theirs.
fn merge_parts(steps: &[(u32, Series)]) -> (Vec<Part>, Vec<u32>) {
    let all = Vec::from_iter(steps.iter().flat_map(|(_, series)| &series.parts));
    let name = |place: usize| (&all[place].nodes, &all[place].device, &all[place].label);
    let last_of = BTreeMap::from_iter((0..all.len()).map(|place| (name(place), place)));
    let mut kept = Vec::from_iter(last_of.into_values());
    match steps[0].1.layout {
        Layout::Pairs => kept.sort_by(|&a, &b| by_switch(all[a], all[b])),
        Layout::Figures => {}
        Layout::Groups | Layout::Sums => kept.sort(),
        _ => return (all.into_iter().cloned().collect(), (0..steps[0].1.parts.len() as u32).collect()),
    }
    let number_of = BTreeMap::from_iter(kept.iter().map(|&place| name(place)).zip(0..));
    let numbers = (0..all.len()).map(|place| number_of[&name(place)]).collect();
    (kept.into_iter().map(|place| all[place].clone()).collect(), numbers)
}

impl Partition {
    fn merge(mut steps: Vec<(u32, Series)>) -> Result<Partition> {
        let ((parts, numbers), count) = (merge_parts(&steps), steps.len());
        let (mut frame, mut conditions, mut limits) = (DataFrame::empty(), Vec::new(), Vec::new());
        let mut numbers = numbers.as_slice();
        for (step, (run, series)) in (1..).zip(&mut steps) {
            let mut rows = std::mem::take(&mut series.rows);
            // What only illustrates a step, such as the stages of a soak, goes with that step.
            if step < count && series.layout != Layout::Figures {
                rows = rows.iter().filter(|row| row.class.is_some()).collect();
            }
            let own = numbers.split_off(..series.parts.len()).expect("each part has a number");
            let (first_condition, first_limit, rows) =
                (conditions.len() as u32, limits.len() as u32, rows.iter());
            frame.vstack_mut_owned(DataFrame::new_infer_height(vec![
                Column::new_scalar("run".into(), Scalar::from(*run), rows.len()),
                never_null("part", rows.clone().map(|row| own[row.part as usize])),
                indexes("peer", rows.clone().map(|row| Some(own[row.peer? as usize]))),
                never_null("condition", rows.clone().map(|row| first_condition + row.condition)),
                indexes("limit", rows.clone().map(|row| Some(first_limit + u32::from(row.class?)))),
                never_null("status", rows.clone().map(|row| row.status as u32)),
                column::<Float64Type>("value", rows.clone().map(|row| row.value)),
                column::<Float32Type>("first", rows.map(|row| row.first)),
            ])?)?;
            let usual = Condition { size_bytes: series.size_bytes, variant: series.variant.clone() };
            conditions.extend(series.conditions.is_empty().then_some(usual));
            conditions.append(&mut series.conditions);
            limits.append(&mut series.limits);
        }
        if count > 1 {
            let same = ["run", "part", "peer"].map(String::from);
            frame = frame.unique_stable(Some(&same), UniqueKeepStrategy::Last, None)?;
        }
        let about = Series { parts, conditions, limits, ..steps.pop().expect("a partition has a step").1 };
        if about.layout == Layout::Figures {
            frame = frame.sort(["part", "run"], Default::default())?;
        }
        frame.rechunk_mut();
        Ok(Partition { about, frame })
    }

    fn column<T: PolarsNumericType>(&self, name: &str) -> &ChunkedArray<T> {
        self.frame[name].as_materialized_series().unpack().expect("merge made the column")
    }

    pub fn values(&self) -> &Float64Chunked {
        self.column("value")
    }

    /// The values, rising.
    pub fn sorted(&self) -> Vec<f64> {
        self.values().sort(false).iter().flatten().collect()
    }

    pub fn rows(&self) -> impl Iterator<Item = Row> {
        let [part, peer, condition, limit, status] = ["part", "peer", "condition", "limit", "status"]
            .map(|name| self.column::<UInt32Type>(name).downcast_as_array());
        let (value, first) =
            (self.values().downcast_as_array(), self.column::<Float32Type>("first").downcast_as_array());
        (0..self.frame.height()).map(move |index| Row {
            part: part.value(index),
            peer: peer.get(index),
            condition: condition.value(index),
            class: limit.get(index).map(|limit| limit as u16),
            value: value.get(index),
            first: first.get(index),
            status: Status::ALL[status.value(index) as usize],
        })
    }

    /// Each value with its part.
    pub fn figures(&self) -> impl Iterator<Item = (&Part, f64)> {
        self.rows().filter_map(|row| Some((self.about.part(&row), row.value?)))
    }

    /// Of figures: each part, with its value in each run that has one.
    pub fn by_part(&self) -> Vec<(&Part, BTreeMap<u32, f64>)> {
        let rows = Vec::from_iter(self.rows().zip(self.column::<UInt32Type>("run").into_no_null_iter()));
        let values =
            |rows: &[(Row, u32)]| rows.iter().filter_map(|(row, run)| Some((*run, row.value?))).collect();
        rows.chunk_by(|a, b| a.0.part == b.0.part)
            .map(|own| (self.about.part(&own[0].0), values(own)))
            .collect()
    }

    /// Each limit, with the range of the values that it was applied to.
    pub fn statistics(&self) -> Result<Vec<Value>> {
        let mut statistics = Vec::new();
        for (number, limit) in (0u32..).zip(&self.about.limits) {
            let values = self.values().filter(&self.column::<UInt32Type>("limit").equal(number))?;
            statistics.extend((!values.is_empty()).then(|| {
                let measured = values.len() - values.null_count();
                json!({"limit": limit, "measured": measured, "least": values.min(), "median": values.median(), "most": values.max()})
            }));
        }
        Ok(statistics)
    }

    /// Of pairs: one row a pair, with both directions added up and the worse of their statuses.
    pub fn sums(&self) -> Result<DataFrame> {
        let (from, to) = (&self.frame["part"], &self.frame["peer"]);
        let mut pairs = self.frame.filter(&from.lt(to)?)?.sort(["part", "peer"], Default::default())?;
        let back = self.frame.filter(&from.gt(to)?)?.sort(["peer", "part"], Default::default())?;
        let worse = pairs["status"].u32()?.iter().zip(back["status"].u32()?.iter()).map(|(a, b)| a.max(b));
        let worse = indexes("status", worse);
        let sum = (&pairs["value"] + &back["value"])?.f64()?.apply_values(cvs_model::record::rounded);
        pairs.with_column(sum.into_column())?.with_column(worse)?;
        Ok(pairs)
    }
}

fn never_null(name: &str, values: impl Iterator<Item = u32>) -> Column {
    UInt32Chunked::from_vec(name.into(), values.collect()).into_column()
}

fn indexes(name: &str, values: impl Iterator<Item = Option<u32>>) -> Column {
    column::<UInt32Type>(name, values)
}

fn column<T: PolarsNumericType>(name: &str, values: impl Iterator<Item = Option<T::Native>>) -> Column {
    ChunkedArray::<T>::from_iter(values).with_name(name.into()).into_column()
}

#[cfg(test)]
mod tests {
    use cvs_judge::Kind;
    use cvs_judge::Limit;

    use super::*;

    /// The sender, the receiver and the value of each direction, held to one bound.
    fn step(nodes: &[&str], bound: f64, sent: &[(usize, u32, f64)]) -> Series {
        let row = |&(from, to, value)| Row {
            peer: Some(to),
            class: Some(0),
            ..Row::new(from, Some(value), Status::Pass)
        };
        Series {
            parts: nodes.iter().map(|node| Part::new(&[node.to_string()], None, Kind::Nic)).collect(),
            rows: sent.iter().map(row).collect(),
            limits: vec![Limit {
                class: String::new(),
                median: None,
                bound: Some(bound),
                source: String::new(),
            }],
            is_tracked: true,
            ..Series::new("s", "t", "m", "MB/s", Layout::Pairs)
        }
    }

    #[test]
    fn a_later_step_replaces_only_its_own_directions_and_each_keeps_its_limit() {
        let first = step(&["n10", "n9"], 5.0, &[(0, 1, 1.0), (1, 0, 2.0)]);
        let table = Table::of_runs([vec![first, step(&["n9", "n10"], 7.0, &[(0, 1, 8.0)])]]).unwrap();
        let [pairs] = &table.0[..] else { panic!("two partitions") };
        let seen = |row: Row| (pairs.about.part(&row).to_string(), row.value, pairs.about.bound_of(&row));
        assert_eq!(
            Vec::from_iter(pairs.rows().map(seen)),
            [("n10".into(), Some(1.0), Some(5.0)), ("n9".into(), Some(8.0), Some(7.0))]
        );
        assert_eq!(pairs.sums().unwrap()["value"].f64().unwrap().get(0), Some(9.0));
    }

    #[test]
    fn the_figures_of_several_runs_stand_side_by_side() {
        let figures = |value| measures::figures(&step(&["n1", "n2"], 1.0, &[(0, 1, value)]));
        let table =
            Table::of_runs([[figures(1.0), figures(2.0)].concat(), Vec::new(), figures(3.0)]).unwrap();
        assert_eq!(table.0[0].by_part()[0].1, BTreeMap::from([(0, 2.0), (2, 3.0)]));
    }
}
