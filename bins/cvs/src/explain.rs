//! `cvs explain`: what a finding's code means, how it was decided and what to try.

use anyhow::{Result, ensure};
use cvs_model::terminal::say;
use cvs_model::text::suggestion;
use cvs_suites::explain::{self, Explanation};
use itertools::Itertools;

const EXAMPLES: &str = "\
Examples:
  cvs explain fabric.slow      a code from a report, or from the reason for a drain
  cvs explain memlock          every code that ends so
  cvs explain xid-79           an error of the kernel log
  cvs explain                  the list of codes";

const WIDTH: usize = 100;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Flags {
    /// The code of a finding, such as fabric.slow, or its last part [default: list the codes]
    #[arg(value_name = "CODE")]
    codes: Vec<String>,
}

fn paragraph(title: &str, text: &str) -> String {
    let mut lines = vec![String::new()];
    for word in text.split_whitespace() {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < WIDTH => *line += &format!(" {word}"),
            _ => lines.push(format!(" {word}")),
        }
    }
    format!("{title}\n {}", lines.join("\n "))
}

fn described(Explanation { code, meaning, decided, remedy }: Explanation) -> String {
    let parts = [("What it means", meaning), ("How it was decided", decided), ("What to try", remedy)];
    format!("{code}\n\n{}", parts.iter().map(|(title, text)| paragraph(title, text)).join("\n\n"))
}

/// People paste a code with its brackets or as a drain's reason, or give the name of its check.
fn find(typed: &str) -> Vec<Explanation> {
    let word = typed.trim().trim_start_matches("cvs:").trim_matches(|letter: char| !letter.is_alphanumeric());
    let code = word.to_lowercase().replace('/', ".");
    let found = explain::all_of(&code);
    let ends_so =
        |own: &&String| found.is_empty() && own.split_once('.').is_some_and(|(_, name)| name == code);
    let others = explain::codes().iter().filter(ends_so).flat_map(|own| explain::all_of(own)).collect_vec();
    [found, others].concat()
}

pub fn run(flags: &Flags) -> Result<u8> {
    let (known, mut texts) = (explain::codes(), Vec::new());
    for typed in &flags.codes {
        let (found, nearest) = (find(typed), suggestion(typed, known.iter().map(String::as_str)));
        ensure!(!found.is_empty(), "\"{typed}\" is not a code; write one that `cvs explain` lists{nearest}");
        texts.extend(found.into_iter().map(described));
    }
    say(&if texts.is_empty() { known.iter().join("\n") } else { texts.join("\n\n\n") });
    Ok(0)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_code_is_found_as_people_paste_it() {
        let codes = |typed| Vec::from_iter(super::find(typed).into_iter().map(|own| own.code));
        for typed in ["fabric.slow", " Fabric.Slow\r", "[fabric.slow]:", "cvs: fabric.slow"] {
            assert_eq!(codes(typed), ["fabric.slow"]);
        }
        assert_eq!(codes("iommu_pt"), ["hostcheck.iommu_pt"]);
        assert_eq!(codes("hostcheck/iommu_pt"), ["hostcheck.iommu_pt"]);
        assert_eq!(codes("congested"), ["SUITE.congested"]);
        assert!(codes("fabric.slwo").is_empty());
    }
}
