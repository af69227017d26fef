//! How long a run should take, as each binary's dry run tells `cvs run`.

use std::iter::Sum;
use std::ops::Add;

use cvs_model::terminal::say;
use cvs_model::text::counted;

/// Set for a dry run whose estimate is to be added to others. It also starts the line that gives the seconds.
pub const ESTIMATE: &str = "CVS_ESTIMATE";

/// In seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Estimate {
    /// Our own launches and tests, and a tool's work whose length we set.
    pub planned: f64,
    /// What is up to a vendor's tool or to the switches.
    pub guessed: f64,
}

impl Estimate {
    pub fn planned(planned: f64) -> Estimate {
        Estimate { planned, guessed: 0.0 }
    }

    pub fn guessed(guessed: f64) -> Estimate {
        Estimate { planned: 0.0, guessed }
    }

    pub fn seconds(self) -> f64 {
        self.planned + self.guessed
    }

    /// Rounded up.
    pub fn in_minutes(self) -> String {
        counted((self.seconds() / 60.0).ceil() as usize, "minute")
    }

    pub fn tell(self) {
        if crate::task::variable(ESTIMATE).is_some() {
            say(&format!("{ESTIMATE} {} {}", self.planned, self.guessed));
        }
    }

    pub fn parse(line: &str) -> Option<Estimate> {
        let (planned, guessed) = line.strip_prefix(ESTIMATE)?.trim().split_once(' ')?;
        Some(Estimate { planned: planned.parse().ok()?, guessed: guessed.parse().ok()? })
    }
}

impl Add for Estimate {
    type Output = Estimate;

    fn add(self, other: Estimate) -> Estimate {
        Estimate { planned: self.planned + other.planned, guessed: self.guessed + other.guessed }
    }
}

impl Sum for Estimate {
    fn sum<I: Iterator<Item = Estimate>>(all: I) -> Estimate {
        all.fold(Estimate::default(), Add::add)
    }
}
