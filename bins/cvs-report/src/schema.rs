//! JSON Schemas, from the types that a report is written from and that a config is read into.

use anyhow::Result;
use cvs_judge::Waiver;
use cvs_model::config::{Object, Schema};
use cvs_model::site_row::{self, SiteRow};
use cvs_suites::criteria::SignOff;
use cvs_suites::criteria::baseline::Bar;
use cvs_suites::registry::SUITES;
use serde_json::Value;

fn of_configs() -> Value {
    let object = Schema::of::<Object>;
    let baseline = object()
        .with_each::<u32>([("format", "The version of this section's layout.")])
        .with_each::<Vec<Bar>>([("limits", "One limit for each figure.")])
        .about("The limits that `cvs-report baseline` writes from a run that passed.");
    let file = object()
        .with_each::<Vec<Waiver>>([(
            "waivers",
            "A list of known troubles that you accept. Each needs a `reason`, and at least one other key.",
        )])
        .with_each::<Vec<SiteRow>>([(
            site_row::SECTION,
            "A list of failures that your site knows. Each needs a `name`, a `pattern` and `advice`.",
        )])
        .with_each::<SignOff>([("sign_off", "What was bought, in the file of `--sign-off`.")])
        .with(["baseline"], baseline);
    SUITES.iter().fold(file, |file, suite| (suite.describe_config)(file)).of_a_file()
}

pub fn of(what: &str) -> Result<String> {
    let schema =
        if what == "config" { of_configs() } else { schemars::schema_for!(crate::json::Report).into() };
    Ok(serde_json::to_string_pretty(&schema)?)
}
