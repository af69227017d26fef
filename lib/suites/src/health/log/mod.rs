//! The vendors' output, a line at a time and in bounded memory.

mod agfhc;
mod draft;
mod rvs;
mod transferbench;

use cvs_model::health::{ComplaintKind, Transcript};
use cvs_model::site_row::SiteRow;

pub use agfhc::{add_results, log_directory};
pub use draft::{Draft, Expected, numbered, reading};
pub use rvs::{actions_of, listed_gpus};

use super::cases::Tool;
use crate::catalogue::burn_in::BAD_OPTIONS;
use crate::catalogue::{self, Log, Role};
use draft::Parser;

fn parser_of(tool: Tool) -> Box<dyn Parser> {
    match tool {
        Tool::Agfhc => Box::<agfhc::Agfhc>::default(),
        Tool::Rvs => Box::<rvs::Rvs>::default(),
        Tool::TransferBench | Tool::BuiltIn => Box::<transferbench::TransferBench>::default(),
    }
}

fn tool_of(line: &str) -> Option<Tool> {
    let tools = [
        (Tool::Rvs, &rvs::MARKS[..]),
        (Tool::Agfhc, &agfhc::MARKS),
        (Tool::TransferBench, &transferbench::MARKS),
    ];
    tools.into_iter().find(|(_, marks)| marks.iter().any(|mark| line.contains(mark))).map(|(tool, _)| tool)
}

#[derive(Default)]
pub struct Reader {
    parser: Option<Box<dyn Parser>>,
    is_live: bool,
    site_rows: Vec<SiteRow>,
    draft: Draft,
    earlier: Vec<(String, Transcript)>,
}

impl Reader {
    pub fn of_run(tool: Tool, expected: Expected) -> Reader {
        Reader {
            parser: Some(parser_of(tool)),
            is_live: true,
            draft: Draft::expecting(expected),
            ..Reader::default()
        }
    }

    pub fn with_rows(self, site_rows: &[SiteRow]) -> Reader {
        Reader { site_rows: site_rows.into(), ..self }
    }

    pub fn read(&mut self, line: &str) {
        let line = cvs_model::text::without_colour(line);
        let line = line.trim();
        if !self.is_live && self.parser.as_ref().is_some_and(|parser| parser.is_over_at(line, tool_of(line)))
        {
            self.close();
        }
        self.parser = self.parser.take().or_else(|| tool_of(line).map(parser_of));
        let (before, known) =
            (self.draft.complaints, catalogue::recognise(Log::Health, line, &self.site_rows));
        if let Some(row) = known.and_then(|known| known.of_site) {
            catalogue::keep(&mut self.draft.transcript.site_lines, row, line);
        }
        let row = known.filter(|known| known.of_site.is_none()).map(|known| known.row);
        if row.is_some_and(|row| row.role == Role::NotStarted) {
            return self.draft.complain(ComplaintKind::Refused, None, None, line);
        }
        // The parser reads it too, so as not to hold the action that it breaks against a GPU.
        if row == Some(&BAD_OPTIONS) && !line.starts_with("[WARN") {
            self.draft.complain(ComplaintKind::BadOptions, None, None, line.trim_start_matches("[ERROR]"));
        }
        if let Some(parser) = &mut self.parser {
            parser.read(line, &mut self.draft);
        }
        // The user's patterns were written for RVS's results, not for the detail that we also ask of it.
        let is_the_users =
            !line.starts_with("[INFO") && self.draft.expected.patterns.iter().any(|own| own.is_match(line));
        if self.draft.complaints == before && (row.is_some_and(|row| *row != BAD_OPTIONS) || is_the_users) {
            self.draft.complain(ComplaintKind::Error, None, None, line);
        }
    }

    fn close(&mut self) {
        let mut draft = std::mem::take(&mut self.draft);
        let case = self.parser.take().map(|mut parser| parser.finish(&mut draft));
        if case.is_none() {
            draft.lacks("any line of AGFHC, TransferBench or RVS".into());
        }
        self.earlier.push((case.unwrap_or("unrecognised".into()), draft.finish()));
    }

    /// Each run, with the name of its case. A live reader gives one.
    pub fn finish(mut self) -> Vec<(String, Transcript)> {
        self.close();
        self.earlier
    }
}
