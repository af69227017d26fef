//! `cvs-health import`: saved logs become a step, which is judged like any other.

use anyhow::Result;
use cvs_launch::import::{self, ImportFlags, Runs};
use cvs_model::config::value;
use cvs_model::ending::Ending;
use cvs_model::health::BurnIn;
use cvs_model::record::Record;
use cvs_model::saved_log::{self, Ranks};
use cvs_model::text::stream_file;
use cvs_suites::health::log::Reader;
use cvs_suites::health::{Config, SUITE, Settings};

const EXAMPLES: &str = "\
Examples:
  cvs-health import rvs.log --out run
  cvs-health import node*-a2a.log --out run                 logs are held against each other
  cvs-health import a2a.log --config mi300_health_config.json --out run";
const FILES: &str = "Output of AGFHC, TransferBench or RVS, whole or in part";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, mut_arg("files", |files| files.help(FILES)))]
pub struct Flags {
    #[command(flatten)]
    import: ImportFlags,

    /// Warn of a GPU or link below this fraction of the best [default: about 0.9 of the median]
    #[arg(long, value_name = "FRACTION", value_parser = value::btol)]
    btol: Option<f64>,
}

pub fn run(flags: &Flags) -> Result<u8> {
    let (mut config, site_rows, notes) = flags.import.run.load_with_rows(Config::load, SUITE)?;
    config.limits.btol = flags.btol.or(config.limits.btol);
    let mut runs = Runs::default();
    for path in flags.import.files() {
        for (source, reader) in saved_log::read(
            stream_file(path)?,
            path,
            Ranks::Apart,
            || Reader::default().with_rows(&site_rows),
            Reader::read,
        )? {
            for (case, transcript) in reader.finish() {
                let node = runs.claim(import::name_of(path, &source), &source, &case);
                let title = format!("{node}: {case}");
                let burn_in =
                    BurnIn { origin: Some(node), transcript, ..BurnIn::new(&case, Ending::Imported) };
                runs.add(title, Record::BurnIn(burn_in.into()))?;
            }
        }
    }
    let settings = Settings { cases: Vec::new(), limits: config.limits, is_import: true };
    flags.import.judge(SUITE, &runs.plan(&settings, notes)?, runs, cvs_suites::assess_step)
}
