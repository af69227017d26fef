//! `cvs-train`: launches JAX and Megatron training from the batch shell, and judges the logs as they grow.

mod drive;
mod fetch;
mod flags;
mod import;
mod launch;
mod look;
mod order;
mod plan;
mod rank;

use std::process::ExitCode;

use anyhow::Result;
use cvs_model::terminal::{self, say};
use cvs_suites::train::recipe::{OF_CVS, Recipe};
use cvs_suites::train::{CONTAINER, Config};
use itertools::Itertools;

use flags::{Command, Flags};

fn main() -> ExitCode {
    let flags = terminal::parse::<Flags>();
    let outcome = match &flags.command {
        Some(Command::Import(flags)) => import::run(flags),
        Some(Command::Fetch(flags)) => fetch::run(flags),
        Some(Command::Rank) => rank::run(),
        Some(Command::Tidy) => Ok(rank::tidy()),
        Some(Command::Look(flags)) => look::run(flags),
        None if flags.common.list => list(&flags),
        None => drive::run(&flags),
    };
    terminal::exit_code(outcome)
}

fn list(flags: &Flags) -> Result<u8> {
    let (config, ..) = plan::load(&flags.common.run)?;
    let about = |recipe: &Recipe| {
        let place = if recipe.is_distributed { "across all nodes" } else { "on each node alone" };
        (recipe.name(), format!("{} {place}", recipe.model))
    };
    let mut lines = config.unwrap_or_else(Config::built_in).recipes.iter().map(about).dedup().collect_vec();
    let prepares = "Only load and start the image, remove our stale containers, and report the firewall";
    lines.push((CONTAINER.into(), prepares.into()));
    lines.extend(OF_CVS.map(|(theirs, ours)| (theirs.into(), format!("CVS's name for {ours}"))));
    say(&String::from_iter(lines.iter().map(|(name, about)| format!("{name:<40}{about}\n"))));
    Ok(0)
}
