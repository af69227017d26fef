//! One run of a vendor's tool.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use cvs_launch::supervisor::shell_line;
use cvs_model::ending::{Awaited, Ending};
use cvs_model::health::Transcript;
use cvs_model::text;
use cvs_node::child::{self, Child};
use cvs_node::log::Log;
use cvs_suites::health::cases::{Case, Tool};
use cvs_suites::health::log::{self, Reader, numbered};

use crate::tools::{Recipe, Tools};

const MOST_RESULT_BYTES: u64 = 64 << 20;
/// A burn-in of minutes that ends within this has burnt nothing.
const SUSPECT_SECONDS: f64 = 30.0;
const LONG: Duration = Duration::from_mins(5);

/// By the names that the tool gives the GPUs. `order` is the one in which it numbers them.
fn addresses(tools: &Tools, tool: Tool, order: Vec<String>) -> BTreeMap<String, String> {
    if tool != Tool::Rvs {
        return (0..).map(numbered).zip(order).collect();
    }
    let list = tools.find(tool).map(|program| tools.start(tool, &program, None, &[]).with(["-g"]));
    let listed = list.and_then(|command| child::output(&command, tools.options.timeout / 4).ok());
    log::listed_gpus(&listed.map(|output| output.stdout).unwrap_or_default())
}

pub fn run(
    tools: &Tools,
    case: &Case,
    recipe: &Recipe,
    order: Vec<String>,
    mut raw: Log,
) -> (Ending, Transcript) {
    let (addresses, started) = (addresses(tools, case.tool, order), Instant::now());
    let (mut reader, mut directory) =
        (Reader::of_run(case.tool, recipe.expected.clone()).with_rows(&tools.options.site_rows), None);
    tools.version(case.tool).inspect(|version| raw.add(&format!("# {version}")));
    raw.add(&format!("$ {}", shell_line(&recipe.command)));
    let mut child = Child::start(&recipe.command);
    child.expect(Awaited::Output, tools.options.silence).expect(Awaited::End, recipe.limit);
    let ending = child.follow(|_, line| {
        let Some(line) = line else { return raw.flush() };
        directory = log::log_directory(line).map(PathBuf::from).or(directory.take());
        reader.read(line);
        raw.add(line);
    });
    let (_, mut transcript) = reader.finish().remove(0);
    if let Some(given) = &recipe.results {
        let read =
            |directory: &PathBuf| text::read_file(&directory.join("results.json"), MOST_RESULT_BYTES).ok();
        let results = directory.iter().chain([given]).find_map(read).unwrap_or_default();
        raw.add(&results);
        if !log::add_results(&results, &mut transcript) && case.is_of_the_qualification() {
            transcript
                .gaps
                .push(format!("a readable results.json with total_failed, in {}", given.display()));
        }
        let told = transcript.readings.iter().find(|reading| reading.metric == "total_time");
        let seconds = told.map_or(started.elapsed().as_secs_f64(), |reading| reading.value);
        if seconds < SUSPECT_SECONDS && tools.usual_time(case) >= LONG {
            transcript.gaps.push(format!("a burn-in: it ended after {seconds:.0} s"));
        }
        // AGFHC's other files tell why a test failed.
        if transcript.complaints.is_empty() && given.starts_with(tools.scratch) {
            let _ = fs::remove_dir_all(given);
        }
    }
    transcript.rename(&addresses);
    (child.unless_unkillable(ending), transcript)
}
