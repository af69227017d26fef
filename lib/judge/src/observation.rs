//! What a suite tells the judge: what was seen of which part. Nothing here has a status.

use cvs_model::part::Cure;

use crate::check::Status;
use crate::finding::MOST_EVIDENCE;
use crate::subject::Subject;

/// How far a test got with a part, whatever its values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Seen {
    /// All that was planned for it was done.
    Whole,
    /// The same, where other checks or events say so, and it needs no check of its own.
    Covered,
    /// All was done, and no limit or peer was there to hold its speed to. Only the judge says so.
    Unjudged,
    /// An event says why it did not get through.
    Failed,
    /// It took part, and that proves nothing either way.
    Unproven,
    /// It gave no result.
    Missing,
    /// The test does not apply to it, or was not asked for.
    NotApplicable,
}

impl Seen {
    pub fn is_whole(self) -> bool {
        matches!(self, Seen::Whole | Seen::Covered | Seen::Unjudged)
    }

    /// That of its check, if it has one.
    pub fn status(self) -> Option<Status> {
        match self {
            Seen::Whole => Some(Status::Pass),
            Seen::Covered | Seen::Failed => None,
            Seen::Unjudged | Seen::Unproven | Seen::Missing => Some(Status::Unknown),
            Seen::NotApplicable => Some(Status::Skip),
        }
    }
}

/// How far one test got with one node or device.
#[derive(Clone, Debug)]
pub struct Observation {
    pub subject: Subject,
    pub seen: Seen,
    pub words: String,
    pub advice: String,
    /// The bare value, for tables.
    pub found: Option<String>,
    /// The part's values have rows of their own in the exports.
    pub has_rows: bool,
}

impl Observation {
    pub fn new(subject: Subject, seen: Seen, words: impl Into<String>) -> Observation {
        let words = words.into();
        Observation { subject, seen, words, advice: String::new(), found: None, has_rows: false }
    }

    pub fn of_node(node: &str, seen: Seen, words: impl Into<String>) -> Observation {
        Observation::new(Subject::node(node), seen, words)
    }

    pub fn with_advice(self, advice: &str) -> Observation {
        Observation { advice: advice.into(), ..self }
    }
}

/// What is wrong. It decides what clears an event, and what can explain it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Symptom {
    Slow,
    /// It crashed, hung or fell silent.
    Broke,
    WrongData,
    /// Errors that cannot be corrected, or that arose under load. A reboot hides them and repairs nothing.
    Errors,
    /// Hardware that is absent, degraded or complains.
    Defect,
    /// It is not set up as it should be.
    Setting,
}

impl Symptom {
    /// No pass clears it until a repair is on record.
    pub fn lasts(self) -> bool {
        matches!(self, Symptom::WrongData | Symptom::Errors)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Gravity {
    /// Worth knowing, and held against no node.
    Remark,
    /// Worth fixing, and no failure.
    Hint,
    /// It voids the test, and proves nothing against the hardware.
    Doubt,
    Failure,
}

impl Gravity {
    pub fn status(self) -> Status {
        match self {
            Gravity::Remark => Status::Pass,
            Gravity::Hint => Status::Warn,
            Gravity::Doubt => Status::Unknown,
            Gravity::Failure => Status::Fail,
        }
    }
}

/// Whom an event points to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Blame {
    /// Its subject; of a group, those that reported it.
    Reporter,
    /// The node of the device that is its subject.
    Host,
    /// Any part of the run. It takes a sound peer to name one, and for a crash a second try.
    Unclear,
    /// The job's own software, or a service of the site.
    Software,
    /// The build, the launcher or a setting.
    Setup,
}

/// What another try of the same launch gave.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Retry {
    NotMade,
    BrokeAgain,
    Passed,
}

/// Something that stands between a part and a clean pass.
#[derive(Clone, Debug)]
pub struct Event {
    pub subject: Subject,
    /// Of a link or a pair.
    pub other_end: Option<Subject>,
    pub symptom: Symptom,
    pub gravity: Gravity,
    pub blame: Blame,
    pub retry: Retry,
    /// The nodes of a group that reported it.
    pub reporters: Vec<String>,
    /// It would slow what uses the device, or cut it off.
    pub slows: bool,
    /// Events of one code have one cause. With none it has the code of its test, and the same words show the same cause.
    pub code: Option<String>,
    pub words: String,
    /// A tool's line, for its finding. Unlike the words, it may differ between events of one cause.
    pub quote: Option<String>,
    /// The words of its checks, where they are not those of its finding.
    pub detail: Option<String>,
    pub found: Option<String>,
    pub advice: String,
    pub evidence: Vec<String>,
    /// How many more lines of evidence there would be.
    pub left_out: usize,
}

impl Event {
    /// A failure of its subject.
    pub fn new(subject: Subject, symptom: Symptom, words: impl Into<String>, advice: &str) -> Event {
        Event {
            subject,
            other_end: None,
            symptom,
            gravity: Gravity::Failure,
            blame: Blame::Reporter,
            retry: Retry::NotMade,
            reporters: Vec::new(),
            slows: false,
            code: None,
            words: words.into(),
            quote: None,
            detail: None,
            found: None,
            advice: advice.into(),
            evidence: Vec::new(),
            left_out: 0,
        }
    }

    pub fn blaming(self, blame: Blame) -> Event {
        Event { blame, ..self }
    }

    pub fn weighing(self, gravity: Gravity) -> Event {
        Event { gravity, ..self }
    }

    pub fn coded(self, code: impl Into<String>) -> Event {
        Event { code: Some(code.into()), ..self }
    }

    /// With a line of evidence for each of the first few of `all`.
    pub fn shown_by<T>(self, all: impl IntoIterator<Item = T>, line: impl FnMut(T) -> String) -> Event {
        let mut all = all.into_iter().fuse();
        let evidence = all.by_ref().take(MOST_EVIDENCE).map(line).collect();
        Event { evidence, left_out: all.count(), ..self }
    }

    /// What was set up wrongly is repaired by being set up right.
    pub fn cure(&self) -> Cure {
        match (self.symptom, self.blame) {
            (symptom, _) if symptom.lasts() => Cure::Repair,
            (Symptom::Setting, _) | (_, Blame::Setup | Blame::Software) => Cure::Setting,
            _ => Cure::Pass,
        }
    }

    /// A crash that another try may tell from a fault of the hardware.
    pub fn deserves_a_retry(&self) -> bool {
        (self.symptom, self.gravity, self.retry) == (Symptom::Broke, Gravity::Failure, Retry::NotMade)
            && matches!(self.blame, Blame::Unclear | Blame::Software)
    }
}

/// What stands of the events of a launch once it has been made again. `is_whole` is of the later one.
pub fn after_a_retry(earlier: Vec<Event>, mut later: Vec<Event>, is_whole: bool) -> Vec<Event> {
    let is_a_crash = |event: &Event| event.symptom == Symptom::Broke && event.gravity >= Gravity::Doubt;
    for event in earlier.into_iter().filter(|event| event.gravity == Gravity::Failure) {
        if is_a_crash(&event) && later.iter().any(is_a_crash) {
            for again in later.iter_mut().filter(|again| is_a_crash(again)) {
                again.retry = Retry::BrokeAgain;
            }
            if later.iter().any(|again| is_a_crash(again) && again.gravity == Gravity::Failure) {
                continue;
            }
        }
        let has_passed = is_whole && !event.symptom.lasts();
        later.push(Event { retry: if has_passed { Retry::Passed } else { event.retry }, ..event });
    }
    later
}
