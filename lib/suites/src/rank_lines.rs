//! Which rank printed a line of a job, by the marks of srun, mpirun and PyTorch.

use cvs_model::text::shortened;

/// A higher number is no rank.
const MOST_RANKS: u32 = 1 << 20;
/// Other ranks' lines may come between `Last error:` and what it announces.
const MOST_LINES_BETWEEN: usize = 8;

pub fn number_after(text: &str, mark: &str) -> Option<u64> {
    let after = |(at, _): (usize, _)| {
        let rest = text[at + mark.len()..].trim_start();
        rest[..rest.find(|letter: char| !letter.is_ascii_digit()).unwrap_or(rest.len())].parse().ok()
    };
    text.contains(mark).then(|| text.match_indices(mark).find_map(after))?
}

pub fn rank_after(text: &str, mark: &str) -> Option<u32> {
    number_after(text, mark)?.try_into().ok().filter(|rank| *rank < MOST_RANKS)
}

/// The task that printed the line, as `srun --label` or `mpirun --tag-output` has it.
pub fn task_of(line: &str) -> Option<u32> {
    let label = line.split_once(':').and_then(|(label, _)| label.trim().parse().ok());
    label.filter(|task| *task < MOST_RANKS).or_else(|| rank_after(line.split_once("]<std")?.0, ","))
}

/// Its number in the whole job, where the line says that.
pub fn rank_of(line: &str) -> Option<u32> {
    let marks = ["[rank", "[Rank ", ": Rank ", "process rank ", "invoked on rank "];
    line.contains("ank").then(|| marks.into_iter().find_map(|mark| rank_after(line, mark)))?
}

/// PyTorch quotes NCCL's own reason in the line after `Last error:`.
#[derive(Default)]
pub struct LastError {
    /// The task and the rank that announced one, and how many lines ago.
    awaited: Option<([Option<u32>; 2], usize)>,
}

/// Adds that reason to the error that PyTorch made of it, unless that has one.
pub fn add_reason(error: &mut String, reason: &str) {
    const MARK: &str = " Last error: ";
    if !error.contains(MARK) {
        *error = format!("{}{MARK}{}", shortened(error, 150), shortened(reason, 300));
    }
}

impl LastError {
    pub fn is_awaited(&self) -> bool {
        self.awaited.is_some()
    }

    /// Takes each line in turn, and gives the reason where the line is one.
    pub fn take<'a>(&mut self, line: &'a str) -> Option<&'a str> {
        let speaker = || [task_of(line), rank_after(line, "[rank")];
        if line.trim_end().ends_with("Last error:") {
            self.awaited = self.awaited.or(Some((speaker(), 0)));
            return None;
        }
        let (awaited, age) = self.awaited.take()?;
        if awaited != speaker() {
            self.awaited = (age < MOST_LINES_BETWEEN).then_some((awaited, age + 1));
            return None;
        }
        let rest = line.rsplit("]:").next()?.rsplit(">:").next()?;
        let reason = rest.trim_start_matches(|own: char| own.is_ascii_digit() || " :".contains(own)).trim();
        Some(reason).filter(|reason| !reason.is_empty() && !reason.starts_with("Exception raised from"))
    }
}
