//! What a check saw of a node or of one device, on its way to the judge.

use cvs_judge::odd_ones::Trait;
use cvs_judge::{Event, Gravity, Kind, Measurement, Observation, Seen, Status, Subject, Symptom};
use cvs_model::host::{Gpu, Nic};
use cvs_model::reading::{Gap, GapKind, Reading};

/// Why a check could not be made. It is a skip, unless the check was asked for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lack {
    Hardware,
    Privilege,
    /// The job was not given all of the node's GPUs.
    Allocation,
    /// This kernel, driver or capture does not have it.
    File,
}

/// What it means that a check fails.
#[derive(Clone, Copy)]
pub struct Trouble {
    symptom: Symptom,
    /// On a GPU or a NIC, it would slow what uses that, or cut it off.
    slows: bool,
}

pub const SETTING: Trouble = Trouble { symptom: Symptom::Setting, slows: false };
pub const SLOWING_SETTING: Trouble = Trouble { slows: true, ..SETTING };
pub const DEFECT: Trouble = Trouble { symptom: Symptom::Defect, slows: false };
pub const SLOWING_DEFECT: Trouble = Trouble { slows: true, ..DEFECT };

#[derive(Clone, Debug)]
pub struct Outcome {
    pub status: Status,
    pub lack: Option<Lack>,
    pub detail: String,
    pub found: Option<String>,
    pub device: Option<(Kind, String)>,
    /// Takes the place of the check's usual advice.
    pub advice: Option<&'static str>,
    /// What the node's peers should have too.
    pub traits: Vec<Trait>,
    /// It is of errors that a reboot would only hide.
    pub lasts: bool,
    /// Nodes that have it have the same trouble, though their figures differ.
    pub has_one_cause: bool,
}

/// The error is an outcome that ends the check early.
pub type Checked<T = Vec<Outcome>> = Result<T, Box<Outcome>>;

pub fn outcome(status: Status, detail: impl Into<String>) -> Outcome {
    let detail = detail.into();
    Outcome {
        status,
        lack: None,
        detail,
        found: None,
        device: None,
        advice: None,
        traits: vec![],
        lasts: false,
        has_one_cause: false,
    }
}

pub fn lacks(lack: Lack, detail: impl Into<String>) -> Outcome {
    Outcome { lack: Some(lack), ..skip(detail) }
}

pub fn pass(detail: impl Into<String>) -> Outcome {
    outcome(Status::Pass, detail)
}

pub fn warn(detail: impl Into<String>) -> Outcome {
    outcome(Status::Warn, detail)
}

pub fn fail(detail: impl Into<String>) -> Outcome {
    outcome(Status::Fail, detail)
}

pub fn unknown(detail: impl Into<String>) -> Outcome {
    outcome(Status::Unknown, detail)
}

pub fn skip(detail: impl Into<String>) -> Outcome {
    outcome(Status::Skip, detail)
}

/// Holds a version against the config's, whole, or leaves it to the node's peers.
pub fn version(name: &str, found: &str, expected: Option<&str>) -> Outcome {
    let judged = match expected {
        Some(expected) if expected.eq_ignore_ascii_case(found) => pass(format!("{name} {found}")),
        Some(expected) => fail(format!("expected {name} {expected}, found {found}")),
        None => pass(format!("{name} {found}; no value is configured")).with_trait(Trait::same(name, found)),
    };
    judged.found(found)
}

impl Outcome {
    pub fn found(self, value: impl ToString) -> Outcome {
        Outcome { found: Some(value.to_string()), ..self }
    }

    pub fn advice(self, advice: &'static str) -> Outcome {
        Outcome { advice: Some(advice), ..self }
    }

    pub fn with_trait(mut self, shared: Trait) -> Outcome {
        self.traits.push(shared);
        self
    }

    pub fn on(self, part: Kind, device: &str) -> Outcome {
        Outcome { device: Some((part, device.into())), ..self }
    }

    pub fn on_gpu(self, gpu: &Gpu) -> Outcome {
        self.on(Kind::Gpu, &gpu.place.address)
    }

    pub fn on_nic(self, nic: &Nic) -> Outcome {
        self.on(Kind::Nic, &nic.name)
    }

    pub fn lasting(self) -> Outcome {
        Outcome { lasts: true, ..self }
    }

    /// Adds it to a measurement, as an observation or as an event. `usual` is the check's advice.
    pub fn tell(self, node: &str, trouble: Trouble, usual: &str, measurement: &mut Measurement) {
        let Outcome { status, detail, found, device, advice, lasts, has_one_cause, .. } = self;
        let subject = device
            .map_or_else(|| Subject::node(node), |(kind, name)| Subject::device(kind, node, Some(&name)));
        let seen = match status {
            Status::Pass => Seen::Whole,
            Status::Skip | Status::Waived => Seen::NotApplicable,
            Status::Unknown => Seen::Unproven,
            Status::Warn | Status::Fail => {
                let symptom = if lasts { Symptom::Errors } else { trouble.symptom };
                let gravity = if status == Status::Fail { Gravity::Failure } else { Gravity::Hint };
                let event = Event::new(subject, symptom, detail, advice.unwrap_or(usual));
                let code = has_one_cause.then(|| measurement.test.code.clone());
                return measurement.events.push(Event {
                    found,
                    slows: trouble.slows,
                    gravity,
                    code,
                    ..event
                });
            }
        };
        let observation = Observation::new(subject, seen, detail).with_advice(advice.unwrap_or_default());
        measurement.observations.push(Observation { found, ..observation });
    }

    /// Ends a check early.
    pub fn stop<T>(self) -> Checked<T> {
        Err(Box::new(self))
    }
}

impl From<&Gap> for Box<Outcome> {
    fn from(gap: &Gap) -> Box<Outcome> {
        Box::new(match gap.kind {
            GapKind::Absent => lacks(Lack::File, &gap.reason),
            GapKind::Denied => lacks(Lack::Privilege, &gap.reason),
            // amdgpu answers EPERM on world-readable files while it resets a GPU.
            GapKind::Forbidden | GapKind::Failed | GapKind::GivenUp => unknown(&gap.reason),
        })
    }
}

/// A fact that every such node has, so that its absence is never a skip.
pub fn required<T>(reading: &Reading<T>) -> Checked<&T> {
    reading.as_ref().or_else(|gap| unknown(&gap.reason).stop())
}

/// The outcome of one device, whether its check ended early or not.
pub fn settled(judged: Checked<Outcome>) -> Outcome {
    judged.unwrap_or_else(|early| *early)
}
