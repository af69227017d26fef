//! Every node's measurements of every step, merged with their limits into polars tables.

use std::collections::BTreeMap;

use anyhow::Result;
use cvs_judge::assessment::Assessment;
use cvs_judge::pairwise::{Cell, Matrix};
use cvs_model::hostlist;
use cvs_model::plan::Endpoint;
use polars::prelude::*;
use serde::Serialize;

/// The values of one test at one size and variant, on one rail.
pub struct Series<'a> {
    /// The last step that measured it.
    pub latest: &'a Matrix,
    /// By switch, then by name. The columns `from` and `to` index them.
    pub endpoints: Vec<&'a Endpoint>,
    /// The latest row of each direction: `from`, `to`, `value`, `first`, `status`, and `limit`, which indexes `limits`.
    pub rows: DataFrame,
    /// By `limit`: `class`, `bound` and `source`.
    limits: DataFrame,
}

/// The values that one limit was applied to.
#[derive(Serialize)]
pub struct Statistics {
    pub class: String,
    pub measured: usize,
    pub least: Option<f64>,
    pub median: Option<f64>,
    pub most: Option<f64>,
    pub bound: Option<f64>,
    pub source: String,
}

/// The steps of each series. A series is merged only while it is needed, since it may have a million rows.
pub fn by_series(assessment: &Assessment) -> Vec<Vec<&Matrix>> {
    let mut by_series: BTreeMap<_, Vec<&Matrix>> = BTreeMap::new();
    for matrix in assessment.matrices.iter().filter(|matrix| !matrix.cells.is_empty()) {
        by_series
            .entry((matrix.suite, matrix.test, matrix.size_bytes, matrix.variant, &matrix.rail))
            .or_default()
            .push(matrix);
    }
    by_series.into_values().collect()
}

impl<'a> Series<'a> {
    pub fn merge(steps: &[&'a Matrix]) -> Result<Series<'a>> {
        let identity = |endpoint: &'a Endpoint| (&endpoint.node, &endpoint.device);
        let all = steps.iter().flat_map(|matrix| &matrix.endpoints);
        let mut endpoints = Vec::from_iter(
            BTreeMap::from_iter(all.map(|endpoint| (identity(endpoint), endpoint))).into_values(),
        );
        endpoints.sort_by(|a, b| {
            let parts = |endpoint: &'a Endpoint| {
                endpoint.switches.iter().chain([&endpoint.node]).chain(&endpoint.device)
            };
            let first_difference = parts(a)
                .zip(parts(b))
                .map(|(a, b)| hostlist::natural_order(a, b))
                .find(|order| order.is_ne());
            first_difference.unwrap_or_else(|| parts(a).count().cmp(&parts(b).count()))
        });
        let index_of = BTreeMap::from_iter(endpoints.iter().map(|endpoint| identity(endpoint)).zip(0u32..));
        let (mut rows, mut limits) = (DataFrame::empty(), DataFrame::empty());
        for matrix in steps {
            let (indexes, first_limit) = (
                Vec::from_iter(matrix.endpoints.iter().map(|endpoint| index_of[&identity(endpoint)])),
                limits.height() as u32,
            );
            let numbers = |number: &dyn Fn(&Cell) -> u32| Vec::from_iter(matrix.cells.iter().map(number));
            let values = |value: fn(&Cell) -> Option<f64>| Vec::from_iter(matrix.cells.iter().map(value));
            rows.vstack_mut_owned(df!(
                "from" => numbers(&|cell| indexes[cell.from as usize]),
                "to" => numbers(&|cell| indexes[cell.to as usize]),
                "value" => values(|cell| cell.value),
                "first" => values(|cell| cell.first),
                "status" => numbers(&|cell| cell.status as u32),
                "limit" => numbers(&|cell| first_limit + cell.class),
            )?)?;
            limits.vstack_mut_owned(df!(
                "class" => Vec::from_iter(matrix.limits.iter().map(|limit| limit.class.as_str())),
                "bound" => Vec::from_iter(matrix.limits.iter().map(|limit| limit.bound)),
                "source" => Vec::from_iter(matrix.limits.iter().map(|limit| limit.source.as_str())),
            )?)?;
        }
        if steps.len() > 1 {
            rows = rows.unique_stable(Some(&["from".into(), "to".into()]), UniqueKeepStrategy::Last, None)?;
        }
        Ok(Series { latest: steps[steps.len() - 1], endpoints, rows, limits })
    }

    /// By `limit`, whether there is one.
    pub fn are_bounded(&self) -> Result<Vec<bool>> {
        Ok(self.limits.column("bound")?.f64()?.iter().map(|bound| bound.is_some()).collect())
    }

    pub fn statistics(&self) -> Result<Vec<Statistics>> {
        let mut statistics = Vec::new();
        for limit in 0..self.limits.height() {
            let values =
                self.rows.column("value")?.filter(&self.rows.column("limit")?.u32()?.equal(limit as u32))?;
            let values = values.f64()?;
            let text = |column: &str| {
                anyhow::Ok(self.limits.column(column)?.str()?.get(limit).unwrap_or_default().to_string())
            };
            if !values.is_empty() {
                statistics.push(Statistics {
                    class: text("class")?,
                    measured: values.len() - values.null_count(),
                    least: values.min(),
                    median: values.median(),
                    most: values.max(),
                    bound: self.limits.column("bound")?.f64()?.get(limit),
                    source: text("source")?,
                });
            }
        }
        Ok(statistics)
    }

    /// One row a pair, with both directions added up and the worse of their statuses.
    pub fn sums(&self) -> Result<DataFrame> {
        let (from, to) = (self.rows.column("from")?, self.rows.column("to")?);
        let mut pairs = self.rows.filter(&from.lt(to)?)?.sort(["from", "to"], Default::default())?;
        let back = self.rows.filter(&from.gt(to)?)?.sort(["to", "from"], Default::default())?;
        let (status, other) = (pairs.column("status")?.u32()?, back.column("status")?.u32()?);
        let worse = UInt32Chunked::from_iter_options(
            "status".into(),
            status.iter().zip(other.iter()).map(|(a, b)| a.max(b)),
        );
        let sum = (pairs.column("value")? + back.column("value")?)?;
        let sum = sum.f64()?.apply_values(cvs_model::record::rounded).into_column();
        pairs.with_column(sum)?.with_column(worse.into_column())?;
        Ok(pairs)
    }
}
