//! Reading a run. Damage to one file is a value that the judge sees, and costs no other file anything.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use rayon::prelude::*;

use super::format_1;
use super::layout::{BEGUN, FORMAT, LAUNCH, MANIFEST, PLAN, Stamped, file_stem, read_bytes};
use crate::ending::Ending;
use crate::plan::{Launch, Manifest, Plan};
use crate::record::{Record, Start};

pub struct Run {
    pub id: String,
    pub path: PathBuf,
    pub manifest: Manifest,
    /// Oldest first.
    pub steps: Vec<Step>,
    /// Damage that belongs to no one node.
    pub damage: Vec<String>,
}

pub struct Step {
    pub id: String,
    pub launch: Launch,
    /// `None` where the ranks never got as far as a plan.
    pub plan: Option<Plan>,
    pub files: Vec<RankFile>,
}

impl Step {
    /// With one whole file for each of the plan's endpoints.
    pub fn of_ranks(id: String, launch: Launch, plan: Plan, records: Vec<Vec<Record>>) -> Step {
        let ranks = (0..).zip(plan.endpoints.iter().map(|endpoint| endpoint.node.clone())).zip(records);
        let files =
            ranks.map(|((rank, node), records)| RankFile { node, rank, records, damage: None }).collect();
        Step { id, launch, plan: Some(plan), files }
    }

    /// The nodes of the ranks that gave up waiting for one peer, and of those peers.
    pub fn stuck_nodes(&self) -> BTreeSet<&String> {
        let records =
            self.files.iter().flat_map(|file| file.records.iter().map(|record| (file.rank, record)));
        let ranks = records.filter_map(|(rank, record)| match record {
            Record::Stalled { peer: Some(peer), .. } => Some([rank, *peer]),
            _ => None,
        });
        ranks.flatten().filter_map(|rank| self.node_of(rank)).collect()
    }

    /// Whether we had to end one of a driver's launches.
    pub fn has_a_hung_launch(&self) -> bool {
        self.files.iter().flat_map(|file| &file.records).any(|record| match record {
            Record::Collective(attempt) => matches!(attempt.ending, Ending::Hung { .. }),
            Record::Training(part) => matches!(part.ending, Ending::Hung { .. }),
            _ => false,
        })
    }

    pub fn node_of(&self, rank: u32) -> Option<&String> {
        Some(&self.plan.as_ref()?.endpoints.get(rank as usize)?.node)
    }
}

pub struct RankFile {
    pub node: String,
    pub rank: u32,
    /// Those that were whole, less the first and last line.
    pub records: Vec<Record>,
    /// Why the file is not the complete record of its rank.
    pub damage: Option<String>,
}

impl Run {
    pub fn raw_directory(&self, step: &Step) -> PathBuf {
        self.path.join("steps").join(&step.id).join("raw")
    }

    pub fn read(path: &Path) -> Result<Run> {
        Run::read_of(path, None)
    }

    /// Without the ranks' files.
    pub fn read_launches(path: &Path) -> Result<Vec<Launch>> {
        Ok(Run::read_of(path, Some(""))?.steps.into_iter().map(|step| step.launch).collect())
    }

    /// Those of all its steps.
    pub fn nodes(&self) -> BTreeSet<String> {
        self.steps.iter().flat_map(|step| step.launch.nodes.clone()).collect()
    }

    /// With a `node`, only that one's files.
    pub fn read_of(path: &Path, node: Option<&str>) -> Result<Run> {
        ensure!(
            path.join(MANIFEST).exists(),
            "{} is not a run directory: it has no {MANIFEST}. Give the directory that --out named",
            path.display()
        );
        let Stamped { run_id, content: manifest, .. } = Stamped::read(&path.join(MANIFEST))?;
        let (mut steps, mut damage) = (Vec::new(), Vec::new());
        for mark in entries(&path.join(BEGUN))? {
            let step_dir = path.join("steps").join(name_of(&mark));
            if !step_dir.is_dir() {
                let (step_dir, mark) = (step_dir.display(), mark.display());
                damage.push(format!(
                    "{step_dir} is gone; restore it, or remove {mark} to go without that step"
                ));
            }
        }
        for step_dir in entries(&path.join("steps"))?.iter().filter(|entry| entry.is_dir()) {
            match read_step(step_dir, &run_id, node, &mut damage) {
                Ok(step) => steps.push(step),
                Err(error) => damage.push(format!("{error:#}")),
            }
        }
        let old = steps.iter_mut().filter(|(_, format)| *format == 1);
        format_1::keep_first_repairs(old.map(|(step, _)| &mut step.launch).collect());
        let steps = steps.into_iter().map(|(step, _)| step).sorted_by_key(|step| step.launch.started.clone());
        Ok(Run { id: run_id, path: path.into(), manifest, steps: steps.collect(), damage })
    }
}

fn entries(directory: &Path) -> Result<Vec<PathBuf>> {
    if !directory.exists() {
        return Ok(Vec::new());
    }
    let mut paths = fs::read_dir(directory)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>, _>>())
        .with_context(|| format!("cannot list {}", directory.display()))?;
    // Dot files are drafts, or were left by an editor or a file manager.
    paths.retain(|path| !name_of(path).starts_with('.'));
    paths.sort_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    Ok(paths)
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// With its format.
fn read_step(
    directory: &Path,
    run_id: &str,
    only: Option<&str>,
    damage: &mut Vec<String>,
) -> Result<(Step, u32)> {
    let Stamped { format, content: launch, .. } = Stamped::read_of_run(&directory.join(LAUNCH), run_id)?;
    let launch = if format == 1 { format_1::launch(launch) } else { launch };
    let plan_path = directory.join(PLAN);
    let plan =
        if plan_path.exists() { Some(Stamped::read_of_run(&plan_path, run_id)?.content) } else { None };
    let id = name_of(directory);
    let nodes: HashMap<String, &String> =
        launch.nodes.iter().map(|node| (file_stem(node, 0), node)).collect();
    let mut owned = Vec::new();
    for path in entries(directory)? {
        let name = name_of(&path);
        let Some(stem) = name.strip_suffix(".jsonl") else { continue };
        let owner =
            |(node, rank): (&str, &str)| Some((*nodes.get(&format!("{node}.0"))?, rank.parse().ok()?));
        match stem.rsplit_once('.').and_then(owner) {
            Some((node, rank)) if only.is_none_or(|only| only == node) => owned.push((path, node, rank)),
            Some(_) => {}
            None => damage.push(format!("{} belongs to no node of its step; remove it", path.display())),
        }
    }
    let read = |(path, node, rank): (PathBuf, &String, u32)| {
        let start =
            Start { format: FORMAT, run_id: run_id.into(), step: id.clone(), node: node.clone(), rank };
        let mut records = Vec::new();
        let damage = read_records(&path, &start, &mut records).err();
        let damage = damage.map(|error| format!("{} {error:#}", name_of(&path)));
        records.shrink_to_fit();
        RankFile { node: node.clone(), rank, records, damage }
    };
    let files: Vec<RankFile> = owned.into_par_iter().map(read).collect();
    // A step that broke before it had a plan can have nothing but these.
    let is_early =
        |record: &Record| matches!(record, Record::Snapshot(_) | Record::Stalled { .. } | Record::Trouble(_));
    if plan.is_none() && !files.iter().flat_map(|file| &file.records).all(is_early) {
        damage.push(format!("{} is missing, so the step's results cannot be judged", plan_path.display()));
    }
    Ok((Step { id, launch, plan, files }, format))
}

fn read_records(path: &Path, expected: &Start, records: &mut Vec<Record>) -> Result<()> {
    let bytes = read_bytes(path)?;
    let ends = memchr::memchr_iter(b'\n', &bytes).chain([bytes.len()]);
    let lines = ends.scan(0, |start, end| Some(&bytes[std::mem::replace(start, end + 1)..end]));
    let (mut lines, mut read) = (lines.zip(1..).filter(|(line, _)| !line.trim_ascii().is_empty()), 0);
    let (first, _) = lines.next().context("is empty")?;
    let Ok(Record::Start(start)) = serde_json::from_slice(first) else { bail!("is torn at line 1") };
    ensure!(start.run_id == expected.run_id, "belongs to another run");
    let format = start.format;
    let is_expected = (1..=FORMAT).contains(&format) && Start { format: FORMAT, ..start } == *expected;
    ensure!(is_expected, "belongs to another step, node or format");
    while let Some((line, number)) = lines.next() {
        match if format == 1 { format_1::record(line) } else { serde_json::from_slice(line) } {
            Ok(Record::End { records: count }) => {
                ensure!(count == read, "has {read} of its {count} records");
                ensure!(lines.next().is_none(), "goes on after its end marker");
                return Ok(());
            }
            Ok(Record::Start(_)) | Err(_) => bail!("is torn at line {number}"),
            Ok(record) => record.add_to(records),
        }
        read += 1;
    }
    bail!("has no end marker")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rundir::StepDir;

    fn write_run(directory: &Path, node: &str) -> PathBuf {
        let step = StepDir::join(directory, "s", &Launch::now("fabric", vec![node.into()], vec![])).unwrap();
        let mut writer = step.rank_writer(node, 0).unwrap();
        writer.append(&Record::Stalled { peer: None, seconds: 1 }).unwrap();
        writer.finish().unwrap();
        directory.join("steps/s").join(file_stem(node, 0) + ".jsonl")
    }

    #[test]
    fn a_file_cut_at_any_byte_is_damaged() {
        let directory = tempfile::tempdir().unwrap();
        let path = write_run(directory.path(), "n1");
        let whole = fs::read(&path).unwrap();
        for length in 0..=whole.len() {
            fs::write(&path, &whole[..length]).unwrap();
            let damage = &Run::read(directory.path()).unwrap().steps[0].files[0].damage;
            assert_eq!(damage.is_some(), length < whole.len() - 1, "cut at {length}: {damage:?}");
        }
    }

    #[test]
    fn a_step_that_is_gone_is_missed_until_its_mark_is_removed() {
        let directory = tempfile::tempdir().unwrap();
        write_run(directory.path(), "n1");
        fs::remove_dir_all(directory.path().join("steps")).unwrap();
        assert!(Run::read(directory.path()).unwrap().damage[0].contains("steps/s is gone"));
        fs::remove_file(directory.path().join("begun/s")).unwrap();
        assert_eq!(Run::read(directory.path()).unwrap().damage, [""; 0]);
    }

    #[test]
    fn a_file_past_the_limit_is_not_read() {
        let directory = tempfile::tempdir().unwrap();
        fs::File::create(write_run(directory.path(), "n1")).unwrap().set_len(5 << 30).unwrap();
        let damage = &Run::read(directory.path()).unwrap().steps[0].files[0].damage;
        assert_eq!(damage.as_deref(), Some("n1.0.jsonl is larger than the limit of 4 GiB"));
    }

    #[test]
    fn both_formats_are_read_in_one_run_and_a_later_one_is_refused() {
        let directory = tempfile::tempdir().unwrap();
        let path = write_run(directory.path(), "n1");
        let new = fs::read_to_string(&path).unwrap();
        for (format, is_read) in [(1, true), (FORMAT, true), (FORMAT + 1, false)] {
            fs::write(&path, new.replace(&format!("\"format\":{FORMAT}"), &format!("\"format\":{format}")))
                .unwrap();
            assert_eq!(Run::read(directory.path()).unwrap().steps[0].files[0].damage.is_none(), is_read);
        }
    }

    #[test]
    fn a_node_name_cannot_leave_the_step() {
        let directory = tempfile::tempdir().unwrap();
        write_run(directory.path(), "../../b c");
        let file = &Run::read(directory.path()).unwrap().steps[0].files[0];
        assert_eq!((file.node.as_str(), &file.damage), ("../../b c", &None));
    }

    #[test]
    fn racing_writers_agree_on_one_run() {
        let directory = tempfile::tempdir().unwrap();
        let nodes: Vec<String> = (0..16).map(|number| format!("n{number}")).collect();
        std::thread::scope(|scope| {
            for node in &nodes {
                scope.spawn(|| {
                    let launch = Launch::now("hostcheck", nodes.clone(), vec![]);
                    let step = StepDir::join(&directory.path().join("run"), "s", &launch).unwrap();
                    step.rank_writer(node, 0).unwrap().finish().unwrap();
                });
            }
        });
        let run = Run::read(&directory.path().join("run")).unwrap();
        assert_eq!(run.steps[0].files.iter().filter(|file| file.damage.is_none()).count(), 16);
    }
}
