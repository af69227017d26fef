//! Progress of long work: a bar on a terminal, plain lines in a batch log, and marked lines for the supervisor.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use cvs_model::terminal::{remark, say};
use cvs_model::text::printable;
use indicatif::{HumanDuration, ProgressBar, ProgressStyle};

pub use cvs_node::child::BETWEEN_SIGNS_OF_LIFE as BETWEEN_SIGNALS;

const MARK: &str = "@cvs-progress ";
const BETWEEN_PLAIN_LINES: Duration = Duration::from_secs(10);

/// What a task tells its supervisor. Only these lines count as progress: a stuck step may well print others.
#[derive(Debug, PartialEq)]
pub enum Signal {
    At {
        done: u64,
        total: u64,
        label: String,
    },
    /// One node of a node-local step has saved its results.
    NodeDone,
    /// A node-local task still works, under a deadline of its own.
    Alive,
    /// A rank or a driver sends one every few seconds.
    Pulse {
        node: String,
        has_moved: bool,
    },
}

impl Signal {
    pub fn send(&self) {
        match self {
            Signal::At { done, total, label } => say(&format!("{MARK}{done} {total} {label}")),
            Signal::NodeDone => say(&format!("{MARK}node")),
            Signal::Alive => say(&format!("{MARK}alive")),
            Signal::Pulse { node, has_moved } => say(&format!("{MARK}pulse {has_moved} {node}")),
        }
    }

    pub fn send_pulse(has_moved: bool) {
        Signal::Pulse { node: crate::task::node_name(), has_moved }.send();
    }

    /// Has the supervisor told that we are alive for as long as we watch a child, which has a deadline of its own.
    pub fn send_while_watching() {
        cvs_node::child::while_watching(|_| Signal::Alive.send());
    }

    /// A site may have `srun` put a label before each line.
    pub fn parse(line: &str) -> Option<Signal> {
        match line.split_once(MARK)?.1.trim_end().splitn(3, ' ').collect::<Vec<_>>()[..] {
            ["node"] => Some(Signal::NodeDone),
            ["alive"] => Some(Signal::Alive),
            ["pulse", has_moved, node] => {
                Some(Signal::Pulse { node: node.into(), has_moved: has_moved.parse().ok()? })
            }
            [done, total, label] => {
                Some(Signal::At { done: done.parse().ok()?, total: total.parse().ok()?, label: label.into() })
            }
            _ => None,
        }
    }
}

pub enum Progress {
    Bar(ProgressBar),
    /// The label, when its work began, and when its last line was printed.
    Plain {
        last: Option<(String, Instant, Instant)>,
    },
    Supervised,
    Silent,
}

impl Progress {
    /// Only the first of the ranks shows any.
    pub fn of_rank(rank: u32, is_supervised: bool) -> Progress {
        match rank {
            0 if is_supervised => Progress::Supervised,
            0 => Progress::for_a_person(),
            _ => Progress::Silent,
        }
    }

    pub fn for_a_person() -> Progress {
        if !io::stderr().is_terminal() {
            return Progress::Plain { last: None };
        }
        let style = ProgressStyle::with_template("{msg} [{bar:30}] {pos}/{len}, {eta} left")
            .expect("the template is valid");
        Progress::Bar(ProgressBar::no_length().with_style(style.progress_chars("=> ")))
    }

    pub fn show(&mut self, done: u64, total: u64, label: &str) {
        match self {
            Progress::Bar(bar) => {
                if bar.message() != label {
                    bar.reset();
                }
                bar.set_length(total);
                bar.set_position(done);
                bar.set_message(printable(label));
            }
            Progress::Plain { last } => {
                let is_new = last.take_if(|(shown, ..)| shown != label).is_some() || last.is_none();
                let (_, began, printed) =
                    last.get_or_insert_with(|| (label.into(), Instant::now(), Instant::now()));
                if is_new || done == total || printed.elapsed() >= BETWEEN_PLAIN_LINES {
                    remark(&plain_line(label, done, total, began.elapsed()));
                    *printed = Instant::now();
                }
            }
            Progress::Supervised => Signal::At { done, total, label: label.into() }.send(),
            Progress::Silent => {}
        }
    }

    /// Prints a line without tearing the bar.
    pub fn remark(&self, line: &str) {
        match self {
            Progress::Bar(bar) => bar.suspend(|| remark(line)),
            _ => remark(line),
        }
    }
}

fn plain_line(label: &str, done: u64, total: u64, spent: Duration) -> String {
    let can_tell = (1..total).contains(&done) && spent >= BETWEEN_PLAIN_LINES;
    let left = can_tell.then(|| HumanDuration(spent.mul_f64((total - done) as f64 / done as f64)));
    format!(
        "{label}: {done} of {total}{}",
        left.map(|left| format!(", about {left} left")).unwrap_or_default()
    )
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Progress::Bar(bar) = self {
            bar.finish_and_clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_has_the_time_left_once_there_is_some_to_go_by() {
        let line = |done, seconds| plain_line("bw rounds", done, 40, Duration::from_secs(seconds));
        assert_eq!(line(10, 60), "bw rounds: 10 of 40, about 3 minutes left");
        assert_eq!([line(1, 2), line(40, 60)], ["bw rounds: 1 of 40", "bw rounds: 40 of 40"]);
    }
}
