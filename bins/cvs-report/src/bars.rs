//! The values of groups, nodes and devices, merged over the steps and drawn as bars.

use std::collections::{BTreeMap, BTreeSet};

use cvs_judge::assessment::Assessment;
use cvs_judge::check::Status;
use cvs_judge::figures::{Figures, Row};
use cvs_judge::pairwise::Limit;
use cvs_model::text::printable;
use serde_json::json;

/// A longer chart starts with those that did not pass.
const MOST_IN_ORDER: usize = 24;
/// The CSV has all.
const MOST_ROWS: usize = 256;

pub struct Bars<'a> {
    /// The last step that measured it.
    pub latest: &'a Figures,
    /// The latest of each label, with the figures that it is from.
    pub rows: Vec<(&'a Figures, &'a Row)>,
}

pub fn latest(assessment: &Assessment) -> Vec<Bars<'_>> {
    let (mut all, mut index_of) = (Vec::<Bars>::new(), BTreeMap::new());
    for figures in &assessment.figures {
        let key = (
            figures.suite,
            figures.test,
            figures.metric,
            figures.size_bytes,
            &figures.variant,
            &figures.rail,
        );
        let index = *index_of.entry(key).or_insert(all.len());
        all.extend((index == all.len()).then_some(Bars { latest: figures, rows: Vec::new() }));
        let (bars, labels) =
            (&mut all[index], BTreeSet::from_iter(figures.rows.iter().map(|row| &row.label)));
        bars.latest = figures;
        bars.rows.retain(|(_, row)| row.class.is_some() && !labels.contains(&row.label));
        bars.rows.extend(figures.rows.iter().map(|row| (figures, row)));
    }
    all
}

impl Bars<'_> {
    pub fn context(&self) -> serde_json::Value {
        let limit = |&(figures, row): &(&Figures, &Row)| row.class.map(|class| figures.limits[class].clone());
        let mut rows = Vec::from_iter(self.rows.iter().map(|entry| (entry.1, limit(entry))));
        if rows.len() > MOST_IN_ORDER {
            rows.sort_by_key(|(row, _)| row.status == Status::Pass);
        }
        let left_out = rows.drain(MOST_ROWS.min(rows.len())..).count();
        let bound = |limit: &Option<Limit>| limit.as_ref()?.bound;
        let extent = || rows.iter().flat_map(|(row, limit)| [row.value].into_iter().chain(bound(limit)));
        let (least, most) = (extent().fold(0.0, f64::min), extent().fold(0.0, f64::max));
        let percent =
            |value: f64| (1000.0 * (value - least) / (most - least).max(f64::MIN_POSITIVE)).round() / 10.0;
        let row = |(row, limit): &(&Row, Option<Limit>)| {
            json!({
                "label": printable(&row.label),
                "value": row.value,
                "first": row.first,
                "sum": row.sum,
                "status": row.status,
                "is_judged": bound(limit).is_some(),
                "start": percent(row.value.min(0.0)),
                "width": percent(row.value.max(0.0)) - percent(row.value.min(0.0)),
                "mark": bound(limit).map(percent),
            })
        };
        let limits =
            BTreeMap::from_iter(rows.iter().filter_map(|(_, limit)| Some((&limit.as_ref()?.class, limit))));
        let figures = self.latest;
        json!({
            "test": figures.test,
            "metric": figures.metric,
            "unit": figures.unit,
            "variant": printable(&figures.variant),
            "rail": figures.rail,
            "method": figures.method,
            "left_out": left_out,
            "rows": Vec::from_iter(rows.iter().map(row)),
            "limits": Vec::from_iter(limits.into_values()),
        })
    }
}
