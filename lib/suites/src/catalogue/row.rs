//! One known failure: how its line reads, what it means and what to do.

use cvs_judge::{Blame, Gravity, Kind};
use cvs_model::site_row::{Log, Part};
use itertools::Itertools;

/// What a line says of how a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// It failed, and the line says why.
    Cause,
    /// It failed here, for a reason that the line does not give.
    Symptom,
    /// Another rank or another GPU failed earlier.
    Echo,
    /// The tool could not be started, so nothing is known.
    NotStarted,
    /// Somebody ended the job, and what follows is no fault.
    Cancelled,
    /// A program came to its end by itself.
    Ended,
    /// It ends no run, and may help to explain another line.
    Context,
}

/// A vendor's list of numbered errors.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum List {
    Xid,
    Sxid,
    /// The statuses of a completion of RDMA.
    Status,
}

#[derive(Clone, Copy, Debug)]
pub struct Row {
    /// Records are stored under it.
    pub name: &'static str,
    /// What it is called in a suite that had another name for it first.
    pub(super) aliases: &'static [(Log, &'static str)],
    pub logs: &'static [Log],
    /// See `patterns` for how they are written. A row with none is seen in the values, or in how a run ended.
    pub patterns: &'static [&'static str],
    pub numbers: Option<(List, &'static [u32])>,
    pub part: Part,
    pub gravity: Gravity,
    pub role: Role,
    /// Programs also live through it, so it counts only where no more work follows.
    pub is_survivable: bool,
    /// It is of an error that could not be corrected, which a reboot would only hide.
    pub lasts: bool,
    /// It counts only where a device has had it so often.
    pub least: usize,
    pub meaning: &'static str,
    pub advice: &'static str,
    /// What follows `cvs run` in the shortest test that would find the part.
    pub test: &'static str,
    pub source: &'static str,
}

impl PartialEq for Row {
    fn eq(&self, other: &Row) -> bool {
        self.name == other.name
    }
}

/// What the rows from one source have in common.
pub(super) const fn from(source: &'static str, logs: &'static [Log], test: &'static str) -> Row {
    Row {
        name: "",
        aliases: &[],
        logs,
        patterns: &[],
        numbers: None,
        part: Part::Unclear,
        gravity: Gravity::Failure,
        role: Role::Cause,
        is_survivable: false,
        lasts: false,
        least: 1,
        meaning: "",
        advice: "",
        test,
        source,
    }
}

type Text = &'static str;

impl Row {
    pub(super) const fn row(
        self,
        name: Text,
        role: Role,
        part: Part,
        patterns: &'static [Text],
        meaning: Text,
        advice: Text,
    ) -> Row {
        let gravity = match role {
            Role::NotStarted => Gravity::Doubt,
            Role::Ended | Role::Context => Gravity::Remark,
            _ => Gravity::Failure,
        };
        Row { name, role, gravity, part, patterns, meaning, advice, ..self }
    }

    /// Worth fixing, and no failure.
    pub(super) const fn hint(
        self,
        name: Text,
        part: Part,
        patterns: &'static [Text],
        meaning: Text,
        advice: Text,
    ) -> Row {
        Row { gravity: Gravity::Hint, ..self.row(name, Role::Context, part, patterns, meaning, advice) }
    }

    pub(super) const fn within(self, logs: &'static [Log]) -> Row {
        Row { logs, ..self }
    }

    pub(super) const fn called(self, aliases: &'static [(Log, Text)]) -> Row {
        Row { aliases, ..self }
    }

    pub(super) const fn numbered(self, list: List, numbers: &'static [u32]) -> Row {
        Row { numbers: Some((list, numbers)), ..self }
    }

    pub(super) const fn survivable(self) -> Row {
        Row { is_survivable: true, ..self }
    }

    pub(super) const fn lasting(self) -> Row {
        Row { lasts: true, ..self }
    }

    pub fn name_in(&self, log: Log) -> &'static str {
        self.aliases.iter().find(|alias| alias.0 == log).map_or(self.name, |alias| alias.1)
    }

    /// That of its finding. The findings of the kernel log and of training have their check's, and name the row.
    pub fn code_in(&self, log: Log) -> String {
        let suite = match log {
            Log::Kernel => return self.name.into(),
            Log::Health => "health",
            Log::Ibperf => "ibperf",
            Log::Rccl => "rccl",
            Log::Train => "train",
            Log::Job => "why",
        };
        format!("{suite}.{}", self.name_in(log).replace('-', "_"))
    }

    /// All that a user may meet it as, such as `rccl.memlock`, `gpu-lost` or `xid-79`.
    pub fn codes(&self) -> Vec<String> {
        let numbers = self.numbers.iter().flat_map(|(list, numbers)| {
            numbers.iter().map(move |number| format!("{list:?}-{number}").to_lowercase())
        });
        // The findings of burn-in and training have their case's code.
        let code =
            |&log| if matches!(log, Log::Health | Log::Train) { self.name.into() } else { self.code_in(log) };
        numbers.chain(self.logs.iter().map(code)).unique().collect()
    }

    /// In one of our own launches.
    pub fn blame(&self) -> Blame {
        match self.part {
            Part::Gpu | Part::Nic | Part::Node | Part::NodeSetup => Blame::Reporter,
            Part::Unclear | Part::EitherNode | Part::Job => Blame::Unclear,
            Part::Software => Blame::Software,
            Part::Setup => Blame::Setup,
        }
    }

    /// That of its finding in a user's job, once the part is known.
    pub fn kind(&self) -> Kind {
        match self.part {
            Part::Gpu => Kind::Gpu,
            Part::Nic => Kind::Nic,
            Part::Node => Kind::Node,
            Part::Unclear | Part::EitherNode => Kind::Ambiguous,
            Part::NodeSetup | Part::Job | Part::Software | Part::Setup => Kind::Job,
        }
    }

    pub fn is_an_error(&self) -> bool {
        self.gravity == Gravity::Failure && self.role <= Role::Echo
    }
}
