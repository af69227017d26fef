//! Every link of the manual leads to a file and a heading, and so does each page that the code names.

use std::fs;
use std::path::{Path, PathBuf};

use regex_lite::Regex;

use crate::support::checkout;

fn files(patterns: &[&str]) -> Vec<PathBuf> {
    let of_pattern = |pattern: &&str| glob::glob(checkout().join(pattern).to_str().unwrap()).unwrap();
    patterns.iter().flat_map(of_pattern).map(Result::unwrap).filter(|path| path.is_file()).collect()
}

/// Less its blocks of code.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// As GitHub makes it.
fn anchor(heading: &str) -> String {
    let kept = heading
        .trim_start_matches('#')
        .trim()
        .chars()
        .filter(|own| own.is_alphanumeric() || " -_".contains(*own));
    String::from_iter(kept).to_lowercase().replace(' ', "-")
}

fn resolves(from: &Path, link: &str) -> bool {
    let (file, place) = link.split_once('#').unwrap_or((link, ""));
    let page = if file.is_empty() { from.into() } else { from.with_file_name(file) };
    let has_the_heading = || prose(&page).lines().any(|line| line.starts_with('#') && anchor(line) == place);
    page.exists() && (place.is_empty() || has_the_heading())
}

#[test]
fn every_link_and_every_page_that_the_code_names_is_there() {
    let [links, names] = [r"\]\(([^):]+)\)", r"\b(docs/[\w/.-]+\.(?:md|json)(?:#[\w-]+)?)"]
        .map(|own| Regex::new(own).unwrap());
    let (readme, mut all) = (checkout().join("README.md"), Vec::new());
    for page in files(&["*.md", "docs/**/*.md"]) {
        all.extend(
            links
                .captures_iter(&prose(&page))
                .map(|found| (found[1].to_owned(), resolves(&page, &found[1]), page.clone())),
        );
    }
    for file in files(&[
        "bins/*/src/**/*",
        "bins/*/page/*.html",
        "lib/**/*.rs",
        "input/**/*",
        "s*/*",
        "tests/**/*.rs",
    ]) {
        let text = fs::read_to_string(&file).unwrap();
        let lines = text.lines().filter(|line| line.contains("docs/"));
        all.extend(
            lines
                .flat_map(|line| names.captures_iter(line))
                .map(|found| (found[1].to_owned(), resolves(&readme, &found[1]), file.clone())),
        );
    }
    assert!(all.len() > 50 && !resolves(&readme, "#no-such-heading"));
    all.retain(|link| !link.1);
    assert!(all.is_empty(), "{all:#?}");
}
