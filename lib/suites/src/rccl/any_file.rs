//! A file that someone already has, whether it is a log or a result file.

use std::io::{BufRead, Read};
use std::path::Path;

use anyhow::{Context, Result};
use cvs_model::saved_log::{self, Ranks};
use cvs_model::site_row::SiteRow;
use cvs_model::text;

use super::collectives::Collective;
use super::log::Reader;
use super::saved::{self, Saved, SavedFile};

/// Enough to tell a result file from a log.
const HEAD_BYTES: u64 = 4096;
/// A result file is parsed whole. A log is streamed, and may be larger.
const MOST_RESULT_BYTES: u64 = 256 << 20;

/// Every run in a log or a result file, with its program where that can be told.
pub fn read(
    mut rest: impl BufRead,
    path: &Path,
    collective: Option<&str>,
    site_rows: &[SiteRow],
) -> Result<SavedFile> {
    let unreadable = || format!("cannot read {}", path.display());
    let mut head = Vec::new();
    rest.by_ref().take(HEAD_BYTES).read_to_end(&mut head).with_context(unreadable)?;
    let stream = head.chain(rest);
    let mut file = if saved::is_result_file(&String::from_utf8_lossy(&head)) {
        saved::parse(&text::read_stream(stream, path, MOST_RESULT_BYTES)?)
            .with_context(|| path.display().to_string())?
    } else {
        let readers = saved_log::read(
            stream,
            path,
            Ranks::Together,
            || Reader::of_saved_log().with_rows(site_rows),
            Reader::read,
        )?;
        let of_each = |(origin, reader): (_, Reader)| std::iter::repeat(origin).zip(reader.finish());
        let runs = readers.into_iter().flat_map(of_each);
        let runs = runs.map(|(origin, transcript)| Saved { origin, transcript, ..Saved::default() });
        SavedFile { runs: runs.collect(), ..SavedFile::default() }
    };
    for Saved { transcript, .. } in &mut file.runs {
        let given = collective.filter(|_| transcript.program.is_none()).map(String::from);
        transcript.program = given.or_else(|| Collective::identify(transcript, &file_name(path)));
    }
    Ok(file)
}

pub fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
}
