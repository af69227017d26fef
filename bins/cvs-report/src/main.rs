//! `cvs-report`: judges saved runs and renders the result. No renderer decides anything.

mod bars;
mod chart;
mod courses;
mod csv;
mod heatmap;
mod html;
mod json;
mod junit;
mod sweeps;
mod table;
mod transfers;
mod vitals;
mod workbooks;

use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use cvs_judge::assessment::Verdict;
use cvs_judge::summary;
use cvs_model::config::ConfigFile;
use cvs_model::rundir::Run;
use cvs_model::terminal::{self, remark, say};
use cvs_model::text::printable;
use cvs_suites::Overrides;

use table::Table;

const PROGRAM: &str = "cvs-report";

const EXAMPLES: &str = "\
Examples:
  cvs-report run                                 a summary, and run/report.html
  cvs-report run --json - | jq .findings
  cvs-report run --config stricter.json          judge the same results again
  sbatch --exclude=\"$(cvs-report run --exclude)\" job.sbatch

Each output flag writes just that output; - is standard output.
Exit codes: 0 pass, 1 fail, 2 bad usage or config, 3 incomplete.";

/// Merges the results of one or more runs into a verdict, findings, heatmaps and one offline HTML page.
#[derive(Parser)]
#[command(version, after_help = EXAMPLES)]
struct Flags {
    #[arg(value_name = "RUN_DIR", required = true)]
    run_dirs: Vec<PathBuf>,

    /// The page [default, with no other output: report.html in the first directory]
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,

    /// The verdict, each node's status, and the findings
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,

    /// One check or measurement a row
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,

    /// One test case for each check of each node
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,

    /// The directory for CVS's workbooks of perftest's results [default, with no other output: the first directory]
    #[arg(long, value_name = "DIR")]
    xlsx: Option<PathBuf>,

    /// Print the faulty nodes as one host list, for sbatch --exclude=
    #[arg(long)]
    exclude: bool,

    /// Judge by these limits in place of those that the run had
    #[arg(long, visible_alias = "config_file", value_name = "FILE")]
    config: Option<PathBuf>,
}

fn main() -> ExitCode {
    terminal::exit_code(PROGRAM, run(&Flags::parse()))
}

fn run(flags: &Flags) -> Result<u8> {
    let outputs = [&flags.html, &flags.json, &flags.csv, &flags.junit];
    let on_stdout =
        outputs.into_iter().flatten().filter(|path| is_stdout(path)).count() + usize::from(flags.exclude);
    ensure!(on_stdout <= 1, "only one output can go to standard output; give the others a file");
    let overrides = overrides(flags)?;
    let mut runs: Vec<Run> = Vec::new();
    for directory in &flags.run_dirs {
        let run = Run::read(directory)?;
        // The same run twice would pass for a repeat of it.
        if !runs.iter().any(|other| same_directory(&other.path, directory)) {
            runs.push(run);
        }
    }
    let assessment = cvs_suites::assess(&runs, &overrides);

    let is_default = !flags.exclude && flags.xlsx.is_none() && outputs.iter().all(|output| output.is_none());
    if is_default {
        say(&summary::render(&assessment));
    }
    let page = flags.html.clone().or(is_default.then(|| flags.run_dirs[0].join("report.html")));
    if page.is_some() || flags.csv.is_some() {
        let table = Table::merge(&assessment)?;
        let draft = page
            .as_ref()
            .map(|page| if is_default { page.with_file_name(".report.html") } else { page.clone() });
        let written = write(draft.as_deref(), || html::render(&runs, &assessment, &table));
        if let Some((draft, page)) = draft.zip(page.as_ref()).filter(|_| is_default) {
            // On a full disk the earlier page is kept, and a failure still shows as one.
            if let Err(error) = written.and_then(|()| Ok(std::fs::rename(&draft, page)?)) {
                let _ = std::fs::remove_file(draft);
                let code =
                    if assessment.verdict() == Verdict::Fail { Verdict::Fail } else { Verdict::Incomplete }
                        .code();
                return Ok(terminal::complain(PROGRAM, &error, code));
            }
        } else {
            written?;
        }
        write(flags.csv.as_deref(), || csv::render(&assessment, &table))?;
    }
    write(flags.json.as_deref(), || json::render(&assessment))?;
    write(flags.junit.as_deref(), || junit::render(&assessment))?;
    if let Some(directory) = flags.xlsx.as_ref().or(is_default.then(|| &flags.run_dirs[0])) {
        for (name, bytes) in workbooks::render(&assessment)? {
            let path = directory.join(name);
            match write(Some(&path), || Ok(bytes)) {
                Ok(()) if is_default => say(&format!("Workbook: {}", std::path::absolute(path)?.display())),
                // Nobody asked for it, so the verdict stands.
                Err(error) if is_default => remark(&format!("{PROGRAM}: warning: {error:#}")),
                written => written?,
            }
        }
    }
    if flags.exclude && !assessment.exclude().is_empty() {
        say(&printable(&assessment.exclude()));
    }
    if let Some(page) = page.filter(|_| is_default) {
        say(&format!("\nReport: {}", std::path::absolute(page)?.display()));
    }
    Ok(assessment.verdict().code())
}

fn overrides(flags: &Flags) -> Result<Overrides> {
    let Some(path) = &flags.config else { return Ok(Overrides::default()) };
    let file = ConfigFile::read(path, &flags.run_dirs[0])?;
    let overrides = Overrides::load(&file)?;
    file.warnings().iter().for_each(|warning| remark(&format!("{PROGRAM}: warning: {warning}")));
    Ok(overrides)
}

fn same_directory(a: &Path, b: &Path) -> bool {
    a.canonicalize().is_ok_and(|a| b.canonicalize().is_ok_and(|b| a == b))
}

fn is_stdout(path: &Path) -> bool {
    path == Path::new("-")
}

fn write(path: Option<&Path>, render: impl FnOnce() -> Result<Vec<u8>>) -> Result<()> {
    let Some(path) = path else { return Ok(()) };
    let bytes = render()?;
    let written = match is_stdout(path) {
        true => io::stdout().write_all(&bytes),
        false => {
            std::fs::create_dir_all(path.parent().unwrap_or(path)).and_then(|()| std::fs::write(path, bytes))
        }
    };
    match written {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.with_context(|| format!("cannot write {}", path.display())),
    }
}
