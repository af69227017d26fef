//! `cvs-report`: judges saved runs and renders the result. No renderer decides anything.

mod bars;
mod bundle;
mod cables;
mod chart;
mod collectives;
mod csv;
mod devices;
mod entries;
mod evidence;
mod flags;
mod fleet;
mod golden;
mod heatmap;
mod history;
mod html;
mod json;
mod junit;
mod markdown;
mod marked;
mod nodes;
mod output;
mod prometheus;
mod schema;
mod suites;
mod table;
mod topology;
mod training;
mod workbooks;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use cvs_judge::{Assessment, Verdict, summary};
use cvs_model::config::ConfigFile;
use cvs_model::ledger;
use cvs_model::record::Record;
use cvs_model::rundir::Run;
use cvs_model::terminal::{self, remark, say, warn};
use cvs_model::text::printable;
use cvs_suites::Overrides;
use cvs_suites::criteria::{Criteria, baseline};

use flags::{Command, Flags, Input};
use output::{is_stdout, is_the_same, write};
use table::Table;

/// The surveys of thousands of nodes are millions of small strings, on which glibc's allocator is slow.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const BASELINE: &str = "baseline.json";

fn main() -> ExitCode {
    let flags = terminal::parse::<Flags>();
    let outcome = match &flags.command {
        None => report(&flags),
        Some(Command::Baseline { input, out }) => {
            write_baseline(input, out.clone().unwrap_or(input.run_dirs[0].join(BASELINE)))
        }
        Some(Command::Diff { old, new }) => history::diff(old, new).map(print),
        Some(Command::Trend { run_dirs }) => history::trend(run_dirs).map(print),
        Some(Command::Bundle { input, node, out }) => write_bundle(input, node, out.clone()),
        Some(Command::Heatmap(flags)) => golden::run(flags),
        Some(Command::Schema { of }) => schema::of(of).map(print),
    };
    terminal::exit_code(outcome)
}

fn print(text: String) -> u8 {
    say(&text);
    0
}

fn judge(input: &Input) -> Result<(Vec<Run>, Assessment)> {
    let (overrides, mut runs) = (overrides(input)?, Vec::<Run>::new());
    for directory in &input.run_dirs {
        // The same run twice would pass for a repeat of it.
        if !runs.iter().any(|other| is_the_same(&other.path, directory)) {
            runs.push(Run::read(directory)?);
        }
    }
    let assessment = cvs_suites::assess(&runs, &overrides);
    // The assessment has these now, and they may be most of a run.
    for file in runs.iter_mut().flat_map(|run| &mut run.steps).flat_map(|step| &mut step.files) {
        file.records.retain(|record| !matches!(record, Record::Pairs(_)));
    }
    Ok((runs, assessment))
}

fn report(flags: &Flags) -> Result<u8> {
    let outputs = [
        &flags.html,
        &flags.json,
        &flags.csv,
        &flags.junit,
        &flags.markdown,
        &flags.prometheus,
        &flags.topology,
    ];
    let is_a_list = flags.exclude || flags.good;
    let on_stdout =
        outputs.into_iter().flatten().filter(|path| is_stdout(path)).count() + usize::from(is_a_list);
    ensure!(on_stdout <= 1, "only one output can go to standard output; give the others a file");
    let (home, now) = (&flags.input.run_dirs[0], ledger::now());
    let ledger = fleet::read(&flags.input)?;
    let of_the_fleet = |ledger| Ok((Vec::new(), cvs_judge::fleet::view::assess(ledger, now)));
    let (runs, mut assessment) = ledger.as_ref().map_or_else(|| judge(&flags.input), of_the_fleet)?;
    let is_default = !is_a_list && flags.xlsx.is_none() && outputs.iter().all(|output| output.is_none());
    if is_default {
        say(&summary::render(&assessment));
    }
    let shows_values = is_default
        || [&flags.html, &flags.csv, &flags.prometheus, &flags.xlsx].into_iter().any(Option::is_some);
    let table = if shows_values { Table::take_from(&mut assessment)? } else { Table::default() };
    let page = || match &ledger {
        Some(ledger) => fleet::render(ledger, &assessment, home, now),
        None => html::render(&runs, &assessment, &table),
    };
    if is_default {
        // On a full disk the earlier page is kept, and a failure still shows as one.
        // Two reporters may be at work on one run, so each has a draft of its own.
        let draft = home.join(format!(".report.{}.html", std::process::id()));
        let written = write(Some(&draft), page);
        if let Err(error) = written.and_then(|()| Ok(std::fs::rename(&draft, home.join("report.html"))?)) {
            let _ = std::fs::remove_file(draft);
            let verdict =
                if assessment.verdict() == Verdict::Fail { Verdict::Fail } else { Verdict::Incomplete };
            return Ok(terminal::complain(&error, verdict.code()));
        }
    }
    write(flags.html.as_deref(), page)?;
    write(flags.csv.as_deref(), || csv::render(&assessment, &table))?;
    write(flags.json.as_deref(), || json::render(&assessment))?;
    write(flags.junit.as_deref(), || junit::render(&assessment))?;
    write(flags.markdown.as_deref(), || Ok(markdown::render(&runs, &assessment).into()))?;
    write(flags.prometheus.as_deref(), || {
        Ok(prometheus::render(&runs, ledger.as_ref(), &assessment, &table).into())
    })?;
    write(flags.topology.as_deref(), || topology::render(&assessment))?;
    if let Some(directory) = flags.xlsx.as_ref().or(is_default.then_some(home)) {
        for (name, bytes) in workbooks::render(&table)? {
            let path = directory.join(name);
            match write(Some(&path), || Ok(bytes)) {
                Ok(()) if is_default => say(&format!("Workbook: {}", std::path::absolute(path)?.display())),
                // Nobody asked for it, so the verdict stands.
                Err(error) if is_default => warn(format!("{error:#}")),
                written => written?,
            }
        }
    }
    let listed = flags.exclude.then(|| assessment.exclude()).or(flags.good.then(|| assessment.good_nodes()));
    listed.filter(|nodes| !nodes.is_empty()).inspect(|nodes| say(&printable(nodes)));
    if is_default {
        say(&format!("\nReport: {}", std::path::absolute(home.join("report.html"))?.display()));
    }
    let code = assessment.verdict().code();
    // Freeing a large run piece by piece takes a tenth of the whole time.
    std::mem::forget((runs, ledger, assessment, table));
    Ok(code)
}

fn write_baseline(input: &Input, out: PathBuf) -> Result<u8> {
    let (runs, assessment) = judge(input)?;
    if assessment.verdict() != Verdict::Pass {
        summary::render_troubles(&assessment).lines().for_each(remark);
        remark(
            "cvs-report: no baseline was written, since the run did not pass; mend or waive what is above",
        );
        return Ok(assessment.verdict().code());
    }
    let text = serde_json::to_string_pretty(&baseline::of(&runs, &assessment))? + "\n";
    write(Some(&out), || Ok(text.into()))?;
    remark(&format!("Baseline: {}", out.display()));
    Ok(0)
}

fn write_bundle(input: &Input, node: &str, out: Option<PathBuf>) -> Result<u8> {
    let ((runs, assessment), name) = (judge(input)?, bundle::name(node));
    let out = out.unwrap_or(format!("{name}.tar.gz").into());
    write(Some(&out), || bundle::render(&runs, &assessment, node))?;
    remark(&format!("Bundle: {}", out.display()));
    Ok(0)
}

fn overrides(input: &Input) -> Result<Overrides> {
    let baseline =
        input.baseline.as_ref().map(|path| if path.is_dir() { path.join(BASELINE) } else { path.clone() });
    let mut all = Overrides::default();
    for (path, section) in [(&baseline, "baseline"), (&input.sign_off, "sign_off"), (&input.config, "")] {
        let Some(path) = path else { continue };
        let file = ConfigFile::read(path, &input.run_dirs[0])?;
        if !section.is_empty() {
            Criteria::expect(&file, section)?;
        }
        all.add(&file)?;
        file.warnings().iter().for_each(warn);
    }
    Ok(all)
}
