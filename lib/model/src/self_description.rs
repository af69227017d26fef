//! A binary's description of its own command line: man pages, completions, and its part of the manual.

use std::io::{self, Write};

use clap::{Arg, Command};
use itertools::{Itertools, chain};

/// `form` is `markdown` or a shell's name, which are printed, or `man=DIR`, which writes a page for each command there.
pub fn write(form: &str, mut command: Command) -> io::Result<()> {
    if let Some(directory) = form.strip_prefix("man=") {
        return clap_mangen::generate_to(command, directory);
    } else if form == "markdown" {
        let mut command = command.disable_help_subcommand(true);
        command.build();
        return io::stdout().write_all(markdown(&mut command, "##").as_bytes());
    }
    let shell = form.parse::<clap_complete::Shell>().map_err(io::Error::other)?;
    let name = command.get_name().to_owned();
    clap_complete::generate(shell, &mut command, name, &mut io::stdout());
    Ok(())
}

/// As a cell of a table in Markdown. What stands in backticks needs no escape but that of the bar.
pub fn cell(text: &str) -> String {
    let escape = |(place, part): (usize, &str)| match place % 2 {
        0 => part.replace('<', "\\<").replace('*', "\\*").replace('$', "\\$"),
        _ => part.into(),
    };
    text.split('`').enumerate().map(escape).join("`").replace('|', "\\|").replace('\n', " ")
}

fn row(flag: &Arg) -> String {
    let has_a_value = flag.get_num_args().is_some_and(|count| count.takes_values());
    let longs = flag.get_long_and_visible_aliases().into_iter().flatten().map(|long| format!("--{long}"));
    let names = chain(flag.get_short().map(|short| format!("-{short}")), longs).join(", ");
    let values = flag.get_value_names().filter(|_| has_a_value).unwrap_or_default().join(" ");
    let choices =
        flag.get_possible_values().into_iter().filter(|_| has_a_value).map(|own| match own.get_help() {
            Some(help) => format!("`{}` ({help})", own.get_name()),
            None => format!("`{}`", own.get_name()),
        });
    let defaults = flag.get_default_values().iter().filter(|_| has_a_value).map(|own| own.to_string_lossy());
    let variable = flag.get_env().map(|name| format!("`{}`", name.display())).unwrap_or_default();
    let notes =
        [("one of", { choices }.join(", ")), ("default", { defaults }.join(",")), ("variable", variable)];
    let notes =
        notes.iter().filter(|note| !note.1.is_empty()).map(|(label, text)| format!("[{label}: {text}]"));
    let help = chain(flag.get_help().map(ToString::to_string), notes).join(" ");
    format!("| {} | {} |\n", cell(&format!("`{}`", format!("{names} {values}").trim())), cell(&help))
}

fn markdown(command: &mut Command, level: &str) -> String {
    let usage = command.render_usage().to_string();
    let name = command.get_bin_name().unwrap_or(command.get_name());
    let about = cell(&command.get_about().unwrap_or_default().to_string());
    let examples = command.get_after_help().map(|text| format!("\n\n{text}")).unwrap_or_default();
    let mut text = format!("\n{level} `{name}`\n\n{about}.\n\n```text\n{usage}{examples}\n```\n");
    let is_shown =
        |flag: &&Arg| !flag.is_hide_set() && !["help", "version"].contains(&flag.get_id().as_str());
    let rows = String::from_iter(command.get_arguments().filter(is_shown).map(row));
    if !rows.is_empty() {
        text += &format!("\n| Argument | Meaning |\n|---|---|\n{rows}");
    }
    text.extend(
        command.get_subcommands_mut().filter(|own| !own.is_hide_set()).map(|own| markdown(own, "###")),
    );
    text
}
