//! `cvs-ibperf import`: saved logs become a step, which is judged like any other.

use anyhow::Result;
use cvs_launch::import::{self, ImportFlags, Runs};
use cvs_model::config::value;
use cvs_model::ending::Ending;
use cvs_model::perftest::{Side, Transcript};
use cvs_model::record::Record;
use cvs_model::saved_log::{self, Ranks};
use cvs_model::text::stream_file;
use cvs_suites::ibperf::log::Reader;
use cvs_suites::ibperf::plan::{Case, Limits, Nic, Settings};
use cvs_suites::ibperf::{Config, SUITE};

const EXAMPLES: &str = "\
Examples:
  cvs-ibperf import client.log --out run
  cvs-ibperf import node*.log --out run                   logs are held against each other
  cvs-ibperf import node*.log --config ibperf_config.json --out run";
const FILES: &str =
    "Output of perftest's bandwidth or latency programs, best with its errors. The client's says most";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, mut_arg("files", |files| files.help(FILES)))]
pub struct Flags {
    #[command(flatten)]
    import: ImportFlags,

    /// Warn of bandwidth below this fraction of the best [default: 0.9 of the median]
    #[arg(long, value_name = "FRACTION", value_parser = value::btol)]
    btol: Option<f64>,

    /// Warn of latency above this multiple of the least [default: twice the median]
    #[arg(long, value_name = "FACTOR", value_parser = value::ltol)]
    ltol: Option<f64>,
}

fn case_of(transcript: &Transcript) -> Case {
    let is_latency = transcript.rows.iter().any(|row| row.values.contains_key("lat_avg"));
    let test =
        transcript.program.clone().unwrap_or(if is_latency { "perftest_lat" } else { "perftest" }.into());
    Case {
        queue_pairs: (!test.ends_with("_lat")).then(|| transcript.queue_pairs.unwrap_or(1)),
        test,
        size_bytes: transcript.rows.last().map_or(0, |row| row.size_bytes),
        is_bidirectional: transcript.is_bidirectional,
        pairing: None,
    }
}

pub fn run(flags: &Flags) -> Result<u8> {
    let (config, site_rows, notes) = flags.import.run.load_with_rows(Config::load, SUITE)?;
    let of_file = config.limits();
    let limits = Limits { btol: flags.btol.or(of_file.btol), ltol: flags.ltol.or(of_file.ltol), ..of_file };
    let mut settings = Settings { limits, is_import: true, ..Settings::default() };
    let mut runs = Runs::default();
    for path in flags.import.files() {
        let readers = saved_log::read(
            stream_file(path)?,
            path,
            Ranks::Apart,
            || Reader::new(&site_rows),
            Reader::read,
        )?;
        let of_each = |(origin, reader): (_, Reader)| std::iter::repeat(origin).zip(reader.finish());
        for (origin, transcript) in readers.into_iter().flat_map(of_each) {
            let (index, case) = (settings.cases.len(), case_of(&transcript));
            let device = transcript.device.clone().unwrap_or_default();
            let node =
                runs.claim(import::name_of(path, &origin), &origin, &format!("{device} {}", case.id()));
            let title = format!("{node}: {case}");
            settings.nics.push(Nic { node, device, ..Nic::default() });
            settings.cases.push(case);
            let side = Side {
                case: index,
                round: 0,
                is_retest: false,
                is_repeat: false,
                client: index,
                server: index,
                is_client: true,
                ending: Ending::Imported,
                lost_its_link: false,
                wanted_gpu_memory: false,
                way: Default::default(),
                transcript,
            };
            runs.add(title, Record::Perftest(side.into()))?;
        }
    }
    flags.import.judge(SUITE, &runs.plan(&settings, notes)?, runs, cvs_suites::assess_step)
}
