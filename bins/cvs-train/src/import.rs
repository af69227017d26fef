//! `cvs-train import`: saved logs become a step, which is judged like any other.

use anyhow::{Result, bail};
use cvs_launch::import::{self, ImportFlags, Runs};
use cvs_model::ending::Ending;
use cvs_model::record::Record;
use cvs_model::saved_log::{self, Ranks};
use cvs_model::text::{counted, stream_file};
use cvs_model::training::{Framework, Part};
use cvs_suites::train::log::Reader;
use cvs_suites::train::recipe::Recipe;
use cvs_suites::train::{Case, Config, SUITE, Settings, not_made};
use itertools::Itertools;

use crate::plan;

const EXAMPLES: &str = "\
Examples:
  cvs-train import maxtext.log --steps 30 --out run
  cvs-train import node*.log --out run                 runs of one node each, held against each other
  cvs-train import rank*.log --together --config limits.json --test megatron_8b --gpu MI300X --out run";
const FILES: &str = "Output of MaxText, Megatron-LM or Primus";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, mut_arg("files", |files| files.help(FILES)))]
pub struct Flags {
    #[command(flatten)]
    import: ImportFlags,

    /// The planned length, which MaxText does not print with its steps
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    steps: Option<u64>,

    /// The files are the ranks of one run
    #[arg(long)]
    together: bool,

    /// The case of the config whose limits apply, where it has several
    #[arg(long, value_name = "CASE", default_value = "")]
    test: String,

    /// The variant of that case, where it has several
    #[arg(long, value_name = "NAME")]
    variant: Option<String>,

    /// The GPU's model, where the config has limits for several
    #[arg(long, value_name = "MODEL")]
    gpu: Option<String>,
}

fn recipe_for<'a>(flags: &Flags, config: &'a Config, framework: Framework) -> Result<&'a Recipe> {
    let fits = |recipe: &&Recipe| {
        recipe.framework == framework
            && (flags.test.is_empty() || recipe.answers_to(&flags.test))
            && flags.variant.as_ref().is_none_or(|variant| variant.eq_ignore_ascii_case(&recipe.variant))
            && recipe.limits.judge_model(flags.gpu.as_deref())
    };
    let fitting = Vec::from_iter(config.recipes.iter().filter(fits));
    if !fitting.is_empty() && fitting.iter().map(|recipe| &recipe.limits.bounds).all_equal() {
        return Ok(fitting[0]);
    }
    let about = |recipe: &Recipe| format!("{} {}", recipe.case().label(), recipe.limits.gpu.iter().join(""));
    let known = config.recipes.iter().map(|recipe| about(recipe).trim_end().to_owned()).join("; ");
    let (count, framework) = (counted(fitting.len(), "case"), framework.name());
    bail!(
        "the config has {count} for this log of {framework}; choose one with --test, --variant and --gpu. It has: {known}"
    )
}

pub fn run(flags: &Flags) -> Result<u8> {
    let (config, site_rows, notes) = plan::load(&flags.import.run)?;
    let (mut cases, mut parts) = (Vec::<Case>::new(), Vec::new());
    let mut runs = Runs::default();
    let new_reader =
        || Reader::new(config.iter().flat_map(|config| config.error_patterns.values())).with_rows(&site_rows);
    for path in flags.import.files() {
        let mut place = 0;
        let readers =
            saved_log::read(stream_file(path)?, path, Ranks::Together, new_reader, |reader, line| {
                place += 1;
                // A progress bar, or an old Mac, ends its lines with a return alone.
                line.split('\r').for_each(|line| _ = reader.read(line, place));
            })?;
        for (origin, reader) in readers {
            let transcripts = reader.finish();
            let (name, has_several) = (import::name_of(path, &origin), transcripts.len() > 1);
            for (transcript, number) in transcripts.into_iter().zip(1..) {
                let name = if has_several { format!("{name} run {number}") } else { name.clone() };
                let (node, log) = (runs.claim(name, &origin, ""), path.display().to_string());
                parts.push(Part {
                    log,
                    transcript,
                    ..not_made(0, &node, flags.gpu.clone(), Ending::Imported)
                });
            }
        }
    }
    let of_all = parts.iter().find_map(|part| part.transcript.framework).filter(|_| flags.together);
    for mut part in parts {
        let framework = of_all.or(part.transcript.framework);
        let name = framework.map_or("unrecognised", Framework::name).into();
        let case = match config.as_ref().zip(framework) {
            Some((config, framework)) => recipe_for(flags, config, framework)?.case(),
            None => Case { name, framework, ..Case::default() },
        };
        let configured = config.as_ref().and_then(|config| config.steps).map(u64::from);
        let steps = flags.steps.or(configured.filter(|_| part.transcript.planned_steps.is_none()));
        let case = Case { steps, is_distributed: flags.together, precision: None, ..case };
        part.case = cases.iter().position(|other| *other == case).unwrap_or(cases.len());
        cases.extend((part.case == cases.len()).then_some(case));
        runs.add(part.node.clone(), Record::Training(part.into()))?;
    }
    let plan = runs.plan(&Settings { cases, watches_nics: false, is_import: true }, notes)?;
    flags.import.judge(SUITE, &plan, runs, cvs_suites::assess_step)
}
