//! The launch of the fabric test that uses every rail at once.

use anyhow::Result;
use cvs_judge::schedule;
use cvs_launch::task;
use cvs_model::plan::AbsenceKind;
use cvs_model::terminal::remark;
use cvs_node::interrupt::is_interrupted;
use itertools::Itertools;

use super::{Launched, MOST_UNEXPLAINED, Part, Supervisor};
use crate::rails::Rails;

impl Supervisor<'_> {
    /// Of steps on several rails. A dead node is dropped, and one that is cut off on a rail stays for the others.
    fn has_ended_well(&mut self, launched: Launched) -> Result<bool> {
        match launched {
            Launched::EndedWell => return Ok(true),
            Launched::Broke => self.call_the_roll()?,
            Launched::WaitedFor(absences) => {
                self.leave_out(absences.into_iter().filter(|own| own.kind != AbsenceKind::CutOff).collect())?
            }
        };
        Ok(false)
    }

    /// One launch for each rail, side by side, on the nodes that have them all.
    pub(super) fn launch_on_all_rails(&mut self, rails: &Rails, off_some_rail: &[String]) -> Result<()> {
        let lacking = rails.names.iter().flat_map(|rail| rails.absences(rail, &self.template.nodes));
        let off = Vec::from_iter(lacking.flat_map(|absence| absence.nodes).chain(off_some_rail.to_vec()));
        let dead = self.dead_paths.values().flatten().cloned().collect_vec();
        let group = schedule::apart(&self.template.nodes, &dead).swap_remove(0);
        self.off_this_rail
            .extend(self.template.nodes.extract_if(.., |node| off.contains(node) || !group.contains(node)));
        for _ in 0..MOST_UNEXPLAINED {
            if self.template.nodes.len() < 2 || is_interrupted() || self.launch_together(rails)? {
                break;
            }
        }
        Ok(())
    }

    /// Whether it ended well.
    fn launch_together(&mut self, rails: &Rails) -> Result<bool> {
        remark("cvs: all rails at once");
        let flags = vec![
            format!("--beside={}", rails.names.join(",")),
            format!("--meeting={}", task::fresh_step_id("rails")),
        ];
        let parts = rails.names.iter().map(|rail| Part { rail: Some(rail.clone()), flags: flags.clone() });
        let launched = self.launch(false, parts.collect())?;
        self.has_ended_well(launched)
    }
}
