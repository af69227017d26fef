//! Where Slurm put a job's output, from the patterns of its names.

use std::io::{BufRead, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use cvs_model::job::SlurmJob;
use cvs_model::text;
use itertools::Itertools;

/// A script's options are at its start.
const SCRIPT_BYTES: u64 = 64 << 10;
/// A job's last lines may come after its end, and a file server's clock may be ahead.
const LATE: Duration = Duration::from_secs(600);

/// What a pattern may stand for.
pub struct Names<'a> {
    pub job: &'a SlurmJob,
    /// Its id, which for a task of an array is another than `ARRAY_TASK`.
    pub number: &'a str,
    pub user: &'a str,
    pub name: &'a str,
}

/// The last value of `-o` or `--output`, in any of their forms.
fn option<'a>(words: &'a [String], short: &str, long: &str) -> Option<&'a str> {
    let of_word = |(at, word): (usize, &'a String)| match word == short || word == long {
        true => words.get(at + 1).map(String::as_str),
        false => word.strip_prefix(long).map_or(word.strip_prefix(short), |rest| rest.strip_prefix('=')),
    };
    words.iter().enumerate().rev().find_map(of_word)
}

/// Those of a script's `#SBATCH` lines. `None` for any other file.
fn options_in(path: &Path) -> Option<Vec<String>> {
    let mut lines = path
        .is_file()
        .then(|| text::stream_file(path).ok())??
        .take(SCRIPT_BYTES)
        .lines()
        .map_while(Result::ok);
    lines.next().filter(|first| first.starts_with("#!"))?;
    Some(lines.filter_map(|line| shlex::split(line.strip_prefix("#SBATCH")?)).flatten().collect())
}

impl Names<'_> {
    pub fn files(&self, patterns: [&str; 2]) -> Vec<String> {
        let path =
            |pattern| Path::new(&self.job.directory).join(self.expanded(pattern)).display().to_string();
        patterns.into_iter().filter(|pattern| !pattern.is_empty()).map(path).dedup().collect()
    }

    /// From its command line, else from its script as that is now, else the usual name.
    pub fn files_by_its_options(&self) -> Vec<String> {
        let SlurmJob { submitted, directory, id, .. } = self.job;
        let script = submitted
            .iter()
            .enumerate()
            .find_map(|(at, word)| Some((at, options_in(&Path::new(directory).join(word))?)));
        // What follows the script, or --wrap, is not for sbatch.
        let wrapped = submitted.iter().position(|word| word.starts_with("--wrap")).map(|at| (at, Vec::new()));
        let (end, of_script) = wrapped.or(script).unwrap_or((submitted.len(), Vec::new()));
        let words = [&of_script, &submitted[..end]].concat();
        let usual = if id.contains('_') { "slurm-%A_%a.out" } else { "slurm-%j.out" };
        self.files([
            option(&words, "-o", "--output").unwrap_or(usual),
            option(&words, "-e", "--error").unwrap_or_default(),
        ])
    }

    fn expanded(&self, pattern: &str) -> String {
        let (array, task) = self.job.id.split_once('_').unwrap_or((self.number, "4294967294"));
        let (mut name, mut rest) = (String::new(), pattern);
        while let Some((before, after)) = rest.split_once('%') {
            let (digits, after) = after.split_at(after.bytes().take_while(u8::is_ascii_digit).count());
            let (mut letters, width) = (after.chars(), digits.parse().unwrap_or(0).min(10));
            name += before;
            name += &match letters.next() {
                Some('j' | 'J') => format!("{:0>width$}", self.number),
                Some('A') => format!("{array:0>width$}"),
                Some('a') => format!("{task:0>width$}"),
                Some('n' | 't') => format!("{:0>width$}", 0),
                Some('N') => self.job.nodes.first().cloned().unwrap_or_default(),
                Some('s') => "batch".into(),
                Some('u') => self.user.into(),
                Some('x') => self.name.into(),
                other => other.map(String::from).unwrap_or_default(),
            };
            rest = letters.as_str();
        }
        name + rest
    }
}

/// Those of a job's files that are there, less any that another job has since written under the same name.
pub fn still_its_own(job: &SlurmJob) -> Vec<PathBuf> {
    let number = job.id.split(['_', '+']).next().unwrap_or_default();
    let is_its_own = |path: &PathBuf| {
        let has_its_id = path
            .to_string_lossy()
            .split(|own: char| !own.is_ascii_digit())
            .any(|own| own.trim_start_matches('0') == number);
        let end = job
            .end
            .filter(|_| !has_its_id)
            .map(|end| SystemTime::UNIX_EPOCH + Duration::from_secs(end) + LATE);
        path.metadata().is_ok_and(|own| {
            own.is_file() && end.zip(own.modified().ok()).is_none_or(|(end, written)| written <= end)
        })
    };
    job.files.iter().map(PathBuf::from).filter(is_its_own).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_command_line_names_the_output_before_the_script_does() {
        let folder = tempfile::tempdir().unwrap();
        let directory = folder.path().display().to_string();
        std::fs::write(
            folder.path().join("job.sh"),
            "#!/bin/sh\r\n#SBATCH -o '%x %j.out' -N2\r\n#SBATCH --error=%u%%.err\r\n",
        )
        .unwrap();
        let files = |line: &str| {
            let submitted = line.split(' ').map(String::from).collect();
            let job =
                SlurmJob { id: "7".into(), directory: directory.clone(), submitted, ..SlurmJob::default() };
            let files = Names { job: &job, number: "7", user: "ada", name: "train" }.files_by_its_options();
            files.join(",").replace(&format!("{directory}/"), "")
        };
        assert_eq!(files("job.sh -o of-the-program"), "train 7.out,ada%.err");
        assert_eq!(files("--output /logs/%3j job.sh"), "/logs/007,ada%.err");
        assert_eq!(files("-N2 --wrap sh job.sh -o x"), "slurm-7.out");
    }
}
