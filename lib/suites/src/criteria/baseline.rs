//! Limits and a host config from a run that is known to be good, and the judging of a later run by them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use cvs_judge::measures::{self, Measures, Quantity};
use cvs_judge::{Assessment, Better, Measurement, Observation, Seen, Style};
use cvs_model::config::{ConfigFile, value};
use cvs_model::plan::Launch;
use cvs_model::record::rounded;
use cvs_model::rundir::Run;
use cvs_model::text::counted;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::misses::Held;
use crate::hostcheck;

const FORMAT: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Bar {
    #[serde(flatten)]
    quantity: Quantity,
    /// The worst value that passes.
    limit: f64,
}

impl Bar {
    pub(super) fn is_of(&self, suite: &str, test: &str) -> bool {
        self.quantity.suite == suite && self.quantity.test == test
    }
}

/// A config file.
pub fn of(runs: &[Run], assessment: &Assessment) -> Value {
    let bar = |(quantity, values): (Quantity, measures::Values)| {
        let (median, noise, better) =
            (measures::median(values.values().copied())?, quantity.noise(&values), quantity.better());
        let worst = better.ranked(&mut Vec::from_iter(values.values().copied()), 1.0)?;
        // Every part of the good run meets it, with some room.
        let limit = match better {
            Better::Higher => (median / (1.0 + noise)).min(worst / (1.0 + quantity.least_noise() / 2.0)),
            Better::Lower => (median * (1.0 + noise)).max(worst * (1.0 + quantity.least_noise() / 2.0)),
        };
        let mut bar = json!(Bar { quantity, limit: rounded(limit) });
        bar["_from"] = json!({"parts": values.len(), "median": rounded(median), "worst": rounded(worst), "spread": rounded(measures::spread(&values))});
        Some(bar)
    };
    json!({
        "_from": Vec::from_iter(runs.iter().map(|run| format!("run {} of {}", run.id, run.manifest.created))),
        "baseline": {"format": FORMAT, "limits": Vec::from_iter(measures::of(assessment).into_iter().filter_map(bar))},
        "host": hostcheck::usual_config(runs),
    })
}

pub(super) fn load(file: &ConfigFile) -> Result<Vec<Bar>> {
    let Some(mut baseline) = file.top().section("baseline")? else { return Ok(Vec::new()) };
    let newer = || format!("this version reads format {FORMAT}; use a later one");
    baseline.require("format", |text| (text == FORMAT.to_string()).then_some(()).ok_or_else(newer))?;
    let mut bars = Vec::new();
    for mut bar in baseline.sections("limits")? {
        let quantity = Quantity {
            suite: bar.require("suite", value::text)?,
            test: bar.require("test", value::text)?,
            metric: bar.require("metric", value::text)?,
            size_bytes: bar.require("size_bytes", |text| {
                text.parse().map_err(|_| "write a whole number of bytes".to_owned())
            })?,
            variant: bar.get_unless_empty("variant", value::text)?.unwrap_or_default(),
            unit: bar.get_unless_empty("unit", value::text)?.unwrap_or_default().into(),
        };
        bars.push(Bar { quantity, limit: bar.require("limit", value::positive)? });
        bar.finish()?;
    }
    baseline.finish()?;
    Ok(bars)
}

pub(super) fn apply(bars: &[Bar], measures: &Measures, held: &mut Held) {
    let (used, unused): (Vec<&Bar>, Vec<&Bar>) =
        bars.iter().partition(|bar| measures.contains_key(&bar.quantity));
    for bar in &used {
        held.hold_to(bar.limit, "the baseline", "baseline.slow", (&bar.quantity, &measures[&bar.quantity]));
    }
    let mut unjudged: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for (quantity, values) in
        measures.iter().filter(|(quantity, _)| used.iter().all(|bar| bar.quantity != **quantity))
    {
        let of_test = unused.iter().find(|bar| bar.is_of(&quantity.suite, &quantity.test));
        let detail = match of_test {
            Some(bar) => format!("the baseline has it under other settings: {}", bar.quantity),
            None if used.is_empty() && !bars.is_empty() => {
                "the baseline has no limit for anything that was measured".into()
            }
            None => continue,
        };
        let nodes = values.keys().flat_map(|part| &part.nodes);
        unjudged
            .entry((&quantity.suite, &quantity.test))
            .or_default()
            .extend(nodes.map(|node| (node, detail.clone())));
    }
    let advice = "Run it with the baseline's settings, or make a new baseline.";
    held.judge(unjudged.into_iter().map(|((suite, test), nodes)| {
        let unproven = nodes
            .into_iter()
            .map(|(node, words)| Observation::of_node(node, Seen::Unproven, words).with_advice(advice));
        Measurement::new(suite, test, Style::Facts, &Launch::default()).with(unproven)
    }));
    held.assessment.notes.extend((!bars.is_empty()).then(|| {
        format!("The run was held to {} of the baseline's {}.", used.len(), counted(bars.len(), "limit"))
    }));
}
