//! The guides' sessions, taken from their pages and run in the lab.
//!
//! | On the page | Means |
//! |---|---|
//! | `<!-- slurm-lab OPTIONS -->`, first | The lab to start |
//! | `<!-- $ COMMAND -->` | It is run, and the reader does not see it |
//! | A block that opens with `json NAME` or `sh NAME` | That file is written |
//! | A `console` block | Each `$ COMMAND` is run, and must print the lines below it in that order |
//!
//! In those lines `...` stands for any text, and a measured figure for any other.

use std::fs;

use itertools::Itertools;
use regex_lite::Regex;

use crate::support::{checkout, lab};

const NEXT: &str = "--- the next command ---\n";
/// What the pages have in place of the scratch directory.
const HOME: &str = "/home/op";

#[derive(Default)]
struct Session<'a> {
    lab: &'a str,
    files: Vec<(&'a str, String)>,
    /// Each with the lines that it must print.
    commands: Vec<(&'a str, Vec<&'a str>)>,
}

fn session(page: &str) -> Session<'_> {
    let (mut session, mut lines) = (Session::default(), page.lines());
    while let Some(line) = lines.next() {
        let hidden = |start| line.strip_prefix(start)?.strip_suffix(" -->");
        if let Some(options) = hidden("<!-- slurm-lab ") {
            session.lab = options;
        }
        session.commands.extend(hidden("<!-- $ ").map(|command| (command, Vec::new())));
        let Some(kind) = line.strip_prefix("```") else { continue };
        let block = lines.by_ref().take_while(|line| *line != "```").collect_vec();
        session.files.extend(kind.split_once(' ').map(|(_, name)| (name, block.join("\n") + "\n")));
        for line in block.into_iter().filter(|_| kind == "console") {
            match line.strip_prefix("$ ") {
                Some(command) => session.commands.push((command, Vec::new())),
                None => session.commands.last_mut().expect("a block starts with a command").1.push(line),
            }
        }
    }
    session
}

/// With `#` for each word that is a measured figure: it has a decimal point, or a unit.
fn plain(line: &str) -> String {
    let [fraction, unit] = [r"^\(?\d+(\.\d+%?|%)[,;:)]?$", r"^(s|ms|us|min|[MG]B/s|[MG]bit/s)\b"]
        .map(|own| Regex::new(own).unwrap());
    let words = line.split_whitespace().chain([""]).tuple_windows();
    words
        .map(|(word, next)| {
            if fraction.is_match(word) || (word.parse::<u32>().is_ok() && unit.is_match(next)) {
                "#"
            } else {
                word
            }
        })
        .join(" ")
}

/// The first of the `shown` lines that `output` lacks.
fn missing<'a>(shown: &[&'a str], output: &str) -> Option<&'a str> {
    let mut printed = output.lines().map(plain);
    shown.iter().copied().filter(|line| !["", "..."].contains(&line.trim())).find(|line| {
        let pattern =
            Regex::new(&format!("^{}$", plain(line).split("...").map(regex_lite::escape).join(".*")))
                .unwrap();
        !printed.any(|own| pattern.is_match(&own))
    })
}

fn follow(guide: &str) {
    let Some(scratch) = lab::scratch() else { return };
    let page = fs::read_to_string(checkout().join("docs").join(guide)).unwrap();
    let Session { lab, files, commands } = session(&page);
    files.iter().for_each(|(name, text)| scratch.write(name, text));
    let each =
        |(command, _): &(&str, _)| format!("(exit $status); {command}\nstatus=$?; printf %s '{NEXT}'\n");
    let ran =
        lab::run(&scratch, lab, &format!("exec 2>&1; status=0\n{}", commands.iter().map(each).join("")));
    let all = ran.stdout.replace(scratch.path("").to_str().unwrap(), &format!("{HOME}/"));
    let outputs = all.split_terminator(NEXT).collect_vec();
    let real =
        commands.iter().zip(&outputs).map(|((command, _), output)| format!("$ {command}\n{output}")).join("");
    println!("{real}");
    assert!(outputs.len() == commands.len() && commands.iter().any(|own| !own.1.is_empty()), "{ran:?}");
    for ((command, shown), output) in commands.iter().zip(outputs) {
        assert_eq!(missing(shown, output), None, "docs/{guide} shows a line that `{command}` did not print");
    }
}

#[test]
fn a_shown_line_may_differ_only_in_its_figures() {
    let output = "FAIL: 1 thing to fix\nnoise\n  node03 at 10.78.2.8: 3.74 MB/s against a median of 12.5\n";
    assert_eq!(
        missing(&["FAIL: 1 thing...", "...", "node03 at 10.78.2.8: 4 MB/s against a median of 12.4"], output),
        None
    );
    for wrong in ["FAIL: 2 thing...", "FAIL", "node04 at ...", "node03 at 10.78.2.9: ..."] {
        assert_eq!(missing(&[wrong], output), Some(wrong));
    }
    assert_eq!(missing(&["noise", "FAIL..."], output), Some("FAIL..."));
}

#[test]
fn the_guide_for_users_of_cvs_and_clusterkit() {
    follow("from-cvs.md");
}

#[test]
#[ignore = "a whole session: tests/run the_guide --ignored"]
fn the_guide_to_accepting_a_cluster() {
    follow("acceptance.md");
}

#[test]
#[ignore = "a whole session: tests/run the_guide --ignored"]
fn the_guide_to_a_slow_node_or_link() {
    follow("slow.md");
}

#[test]
#[ignore = "a whole session: tests/run the_guide --ignored"]
fn the_guide_to_keeping_watch() {
    follow("patrol.md");
}

#[test]
#[ignore = "a whole session: tests/run the_guide --ignored"]
fn the_guide_to_a_job_that_died() {
    follow("why.md");
}
