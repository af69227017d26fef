//! When a step pauses or a rank falls silent, this looks for a node that has stopped, while the step goes on. So a dead node costs seconds
//! and not a time-out, and a step that only takes its time loses nothing.

use std::collections::{BTreeSet, HashMap};
use std::sync::OnceLock;
use std::thread::{Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use cvs_model::plan::{Absence, AbsenceKind};

use crate::progress::BETWEEN_SIGNALS;

/// Two signals in a row have not come.
const PAUSE: Duration = BETWEEN_SIGNALS.saturating_mul(2).saturating_add(Duration::from_millis(500));
const BETWEEN_POLLS: Duration = Duration::from_millis(100);

pub struct Pause {
    /// The nodes whose ranks still send their pulse.
    pub heard: BTreeSet<String>,
    /// The step had got going.
    pub has_moved: bool,
}

pub type Look<'a> = &'a (dyn Fn(Pause) -> Vec<Absence> + Sync);

pub struct Lookout<'scope, 'a> {
    scope: &'scope Scope<'scope, 'a>,
    look: Look<'a>,
    /// Steps that run side by side share it, and all end once it is set.
    found: &'a OnceLock<Vec<Absence>>,
    started: Instant,
    moved: Option<Instant>,
    heard: HashMap<String, Instant>,
    /// Ranks that have been silent since before then have had their look.
    looked_up_to: Instant,
    /// A step may print a million lines, and each brings a poll.
    next_poll: Instant,
    /// How long the pause must have lasted for the next look.
    due: Duration,
    looking: Option<(Instant, ScopedJoinHandle<'scope, Vec<Absence>>)>,
}

impl<'scope, 'a> Lookout<'scope, 'a> {
    pub fn new(scope: &'scope Scope<'scope, 'a>, look: Look<'a>, found: &'a OnceLock<Vec<Absence>>) -> Self {
        let (started, heard) = (Instant::now(), HashMap::new());
        Lookout {
            scope,
            look,
            found,
            started,
            moved: None,
            heard,
            looked_up_to: started,
            next_poll: started,
            due: PAUSE,
            looking: None,
        }
    }

    pub fn step_moved(&mut self) {
        (self.moved, self.due) = (Some(Instant::now()), PAUSE);
    }

    pub fn rank_is_there(&mut self, node: String) {
        self.heard.insert(node, Instant::now());
    }

    /// Starts or ends a look if it is time to. Gives what was found, here or beside another step.
    pub fn poll(&mut self) -> Option<&'a Vec<Absence>> {
        if self.looking.as_ref().is_some_and(|(_, thread)| thread.is_finished()) {
            self.finish();
        } else if self.looking.is_none() && self.found.get().is_none() && self.next_poll <= Instant::now() {
            let (now, pause) = (Instant::now(), self.moved.unwrap_or(self.started).elapsed());
            self.next_poll = now + BETWEEN_POLLS;
            let has_fallen_silent = |at: &Instant| *at > self.looked_up_to && *at + PAUSE <= now;
            if pause >= self.due || self.heard.values().any(has_fallen_silent) {
                let heard =
                    self.heard.iter().filter(|(_, at)| **at + PAUSE > now).map(|(node, _)| node.clone());
                let (seen, look) =
                    (Pause { heard: heard.collect(), has_moved: self.moved.is_some() }, self.look);
                self.looking = Some((now, self.scope.spawn(move || look(seen))));
                (self.due, self.looked_up_to) = (PAUSE.max(2 * pause), now - PAUSE);
            }
        }
        self.found.get()
    }

    /// Waits for the look that is under way, and keeps what nothing has disproved since it began.
    pub fn finish(&mut self) {
        let Some((began, thread)) = self.looking.take() else { return };
        let mut absences = thread.join().unwrap_or_default();
        let stood_still = self.moved.is_none_or(|at| at < began);
        for Absence { nodes, kind, .. } in &mut absences {
            nodes.retain(|node| match (self.heard.get(node), *kind) {
                // The other ranks may yet move, but cannot end without it.
                (Some(at), AbsenceKind::Unresponsive) => *at < began,
                _ => stood_still,
            });
        }
        absences.retain(|absence| !absence.nodes.is_empty());
        if !absences.is_empty() {
            self.found.get_or_init(|| absences);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What stands of a look that finds n1 dead, where `meanwhile` happens during it.
    fn found(meanwhile: impl Fn(&mut Lookout)) -> Vec<String> {
        let look = |pause: Pause| {
            assert_eq!(pause.heard, ["n2".to_owned()].into());
            vec![Absence { nodes: vec!["n1".into()], kind: AbsenceKind::Unresponsive, reason: String::new() }]
        };
        let found = OnceLock::new();
        std::thread::scope(|scope| {
            let mut lookout = Lookout::new(scope, &look, &found);
            lookout.rank_is_there("n2".into());
            assert!(lookout.poll().is_none() && lookout.looking.is_none());
            (lookout.due, lookout.next_poll) = (Duration::ZERO, lookout.started);
            lookout.poll();
            meanwhile(&mut lookout);
            lookout.finish();
        });
        found.into_inner().into_iter().flatten().flat_map(|absence| absence.nodes).collect()
    }

    #[test]
    fn a_node_is_dropped_only_if_it_stays_silent_and_the_step_stands_still() {
        assert_eq!(found(|lookout| lookout.rank_is_there("n2".into())), ["n1"]);
        assert_eq!(found(|lookout| lookout.rank_is_there("n1".into())), [""; 0]);
        assert_eq!(found(|lookout| lookout.step_moved()), [""; 0]);
    }
}
