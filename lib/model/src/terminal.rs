//! How the binaries speak and end. A closed pipe is not a crash: the exit code still gives the verdict.

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::OnceLock;

use crate::self_description;
use crate::text::printable;

/// Bad usage or config; nothing was run.
pub const BAD_USAGE: u8 = 2;
/// Work began and was not finished.
pub const INCOMPLETE: u8 = 3;

static PROGRAM: OnceLock<String> = OnceLock::new();

/// This binary's name, once it has parsed its command line.
pub fn program() -> &'static str {
    PROGRAM.get().map_or("cvs", String::as_str)
}

/// The command line. With `$CVS_DESCRIBE` set, it writes that form of `self_description` and ends.
pub fn parse<Flags: clap::Parser>() -> Flags {
    parse_from(std::env::args_os())
}

pub fn parse_from<Flags: clap::Parser>(words: impl IntoIterator<Item = std::ffi::OsString>) -> Flags {
    let command = Flags::command();
    PROGRAM.get_or_init(|| command.get_name().into());
    let Ok(form) = std::env::var("CVS_DESCRIBE") else { return Flags::parse_from(words) };
    let failed = |error: io::Error| complain(&anyhow::anyhow!("CVS_DESCRIBE={form}: {error}"), BAD_USAGE);
    std::process::exit(self_description::write(&form, command).map_or_else(failed, |()| 0).into())
}

/// Writes whole lines to standard output at once, so that those of many tasks do not mix.
pub fn say(text: &str) {
    let _ = io::stdout().write_all(format!("{}\n", text.trim_end()).as_bytes());
}

/// Writes one line to standard error.
pub fn remark(line: &str) {
    let _ = io::stderr().write_all(format!("{}\n", printable(line)).as_bytes());
}

pub fn warn(warning: impl std::fmt::Display) {
    remark(&format!("{}: warning: {warning}", program()));
}

/// The exit code of a binary whose errors mean that nothing was run.
pub fn exit_code(outcome: anyhow::Result<u8>) -> ExitCode {
    outcome.unwrap_or_else(|error| complain(&error, BAD_USAGE)).into()
}

/// Prints an error, and gives `code` back.
pub fn complain(error: &anyhow::Error, code: u8) -> u8 {
    remark(&format!("{}: {error:#}", program()));
    code
}
