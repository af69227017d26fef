//! `cvs-rccl import`: saved logs and result files become a step, which is judged like any other.

use anyhow::Result;
use cvs_launch::import::{self, ImportFlags, Runs};
use cvs_model::collective::Attempt;
use cvs_model::ending::Ending;
use cvs_model::record::Record;
use cvs_model::text;
use cvs_suites::rccl::any_file::{self, file_name};
use cvs_suites::rccl::collectives::program_name;
use cvs_suites::rccl::plan::{Case, Settings, UNNAMED, not_made};
use cvs_suites::rccl::saved::Saved;
use cvs_suites::rccl::{Config, SUITE};

const EXAMPLES: &str = "\
Examples:
  cvs-rccl import slurm-1234.out --out run
  cvs-rccl import node*.log --out run                     nodes are held against each other
  cvs-rccl import results.json --config limits.json --out run";
const FILES: &str = "Output of rccl-tests or nccl-tests, or their JSON or CSV, or our result files";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, mut_arg("files", |files| files.help(FILES)))]
pub struct Flags {
    #[command(flatten)]
    import: ImportFlags,

    /// The collective of a log that does not name its own [default: from the file's name and the table]
    #[arg(long, value_name = "NAME", value_parser = program_name)]
    collective: Option<String>,
}

pub fn run(flags: &Flags) -> Result<u8> {
    let (config, site_rows, notes) = flags.import.run.load_with_rows(Config::load, SUITE)?;
    let (mut cases, mut runs) = (Vec::new(), Runs::default());
    for path in flags.import.files() {
        let mut saved =
            any_file::read(text::stream_file(path)?, path, flags.collective.as_deref(), &site_rows)?.runs;
        saved.extend(saved.is_empty().then(Saved::default));
        let (name, has_several) = (path.display().to_string(), saved.len() > 1);
        for (Saved { transcript, setting, origin: source, .. }, number) in saved.into_iter().zip(1..) {
            let origin = if has_several { format!("{name}, run {number}") } else { name.clone() };
            let test = transcript.program.clone().unwrap_or(UNNAMED.into());
            let case = Case { test, data_type: String::new(), setting, origin: Some(origin) };
            // Where no host is named, the file stands for them.
            let mut nodes = Vec::from_iter(transcript.hosts.keys().cloned());
            let are_nodes = !nodes.is_empty() || source.node.is_some();
            let file = text::shortened(&file_name(path), 60);
            nodes.extend(nodes.is_empty().then(|| import::name_of(file.as_ref(), &source)));
            nodes.iter().for_each(|node| runs.add_node(node, &source, are_nodes));
            let attempt =
                Attempt { log: name.clone(), transcript, ..not_made(cases.len(), &nodes, Ending::Imported) };
            runs.add(case.label(), Record::Collective(attempt.into()))?;
            cases.push(case);
        }
    }
    let settings =
        Settings { cases, least_ranks: asked_ranks(&config), limits: config.limits, ..Settings::default() };
    flags.import.judge(SUITE, &runs.plan(&settings, notes)?, runs, cvs_suites::assess_step)
}

fn asked_ranks(config: &Config) -> Option<u32> {
    let of_nodes = config.local_ranks.map(|local| local.saturating_mul(config.nodes.unwrap_or(1)));
    Some(config.global_ranks.or(of_nodes)?.saturating_mul(config.options.gpus_per_process))
}
