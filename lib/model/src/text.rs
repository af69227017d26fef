//! Text from users, nodes and tools, on its way in and out.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::size;

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

/// Reads a file that a user gave us, refusing one of more than `limit` bytes.
pub fn read_file(path: &Path, limit: u64) -> Result<String> {
    read_stream(File::open(path).with_context(|| cannot_read(path))?, path, limit)
}

/// Opens a file that a user gave us and that may be too large to hold.
pub fn stream_file(path: &Path) -> Result<impl BufRead + use<>> {
    let file = File::open(path).with_context(|| cannot_read(path))?;
    Ok(BufReader::with_capacity(1 << 16, encoding_rs_io::DecodeReaderBytes::new(file)))
}

/// The same for a file that is already open, and may be a pipe.
pub fn read_stream(stream: impl Read, path: &Path, limit: u64) -> Result<String> {
    let mut bytes = Vec::new();
    stream.take(limit + 1).read_to_end(&mut bytes).with_context(|| cannot_read(path))?;
    ensure!(
        bytes.len() as u64 <= limit,
        "{} is larger than the limit of {}; check that it is the right file",
        path.display(),
        size::format(limit)
    );
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// The lines of a list that a user saved, which may also end in a bare CR.
pub fn rows(text: &str) -> impl Iterator<Item = &str> {
    text.lines().flat_map(|line| line.trim_end_matches('\r').split('\r'))
}

/// The lines of a stream, in bounded memory: one of over `MOST_LINE_BYTES` comes in pieces.
pub fn lines(mut stream: impl BufRead) -> impl Iterator<Item = io::Result<String>> {
    const MOST_LINE_BYTES: u64 = 4 << 20;
    let mut line = Vec::new();
    std::iter::from_fn(move || {
        line.clear();
        let length = stream.by_ref().take(MOST_LINE_BYTES).read_until(b'\n', &mut line);
        let text = || String::from_utf8_lossy(line.strip_suffix(b"\n").unwrap_or(&line)).into_owned();
        length.map(|length| (length > 0).then(text)).transpose()
    })
}

/// One line of a tool's output, less the codes that colour it.
pub fn without_colour(line: &str) -> Cow<'_, str> {
    let has_codes = line.contains(|letter: char| letter.is_control() && !letter.is_whitespace());
    if has_codes { anstream::adapter::strip_str(line).to_string().into() } else { line.into() }
}

/// Spells out control characters, so that text cannot steer a terminal or break a line or an XML file.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() || matches!(character, '\u{fffe}' | '\u{ffff}') {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// The first `length` characters, with a mark where more were cut.
pub fn shortened(text: &str, length: usize) -> String {
    match text.char_indices().nth(length) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

/// The known word that `word` is probably a misspelling of.
fn closest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = shortened(word, 64).to_lowercase();
    let likeness = |other: &str| strsim::normalized_damerau_levenshtein(&word, &other.to_lowercase());
    let close =
        known.into_iter().map(|other| (likeness(other), other)).filter(|(likeness, _)| *likeness >= 0.5);
    close.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, other)| other)
}

/// Whether `word` is a keystroke or two from `known`.
pub(crate) fn is_a_slip_for(word: &str, known: &str) -> bool {
    strsim::damerau_levenshtein(&shortened(word, 64).to_lowercase(), known) <= (known.len() / 4).min(2)
}

/// `; did you mean "x"?` where a known word is close, else nothing.
pub fn suggestion<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    closest(word, known).map(|word| format!("; did you mean \"{word}\"?")).unwrap_or_default()
}

/// `1 GPU`, `8 GPUs`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A measured figure to three significant digits, or to the unit where it has more.
pub fn figure(value: f64) -> String {
    format!("{value:.*}", decimals(value, 3))
}

/// A figure with the two decimals of rccl-tests, and more where it would have under three digits.
pub fn hundredths(value: f64) -> String {
    format!("{value:.*}", decimals(value, 3).max(2))
}

/// A limit, or a figure beside one: five significant digits, less the zeros at the end.
pub fn in_full(value: f64) -> String {
    let text = format!("{value:.*}", decimals(value, 5));
    if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.').into() } else { text }
}

fn decimals(value: f64, digits: u8) -> usize {
    let all = f64::from(digits) - 1.0 - value.abs().log10().floor();
    if value == 0.0 { 0 } else { all.clamp(0.0, f64::from(digits) + 3.0) as usize }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelt_out() {
        assert_eq!(printable("a\u{1b}[2Jb\nü"), "a\\u{1b}[2Jb\\nü");
    }

    #[test]
    fn only_a_close_word_is_suggested() {
        assert_eq!(closest("gpu_cuont", ["gpu_count", "nic_count"]), Some("gpu_count"));
        assert_eq!(closest("colour", ["gpu_count", "nic_count"]), None);
    }

    #[test]
    fn figures_keep_three_digits() {
        assert_eq!([0.01234, 1.5, 12.46, 48213.7].map(figure), ["0.0123", "1.50", "12.5", "48214"]);
        assert_eq!([0.019, 320.0].map(hundredths), ["0.0190", "320.00"]);
        assert_eq!([0.019, 11.1649, 100.0, 544000.4].map(in_full), ["0.019", "11.165", "100", "544000"]);
    }
}
