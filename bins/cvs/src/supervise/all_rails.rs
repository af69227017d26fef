//! The launches of the fabric test that use every rail at once.

use anyhow::Result;
use cvs_judge::schedule;
use cvs_launch::task;
use cvs_model::plan::AbsenceKind;
use cvs_model::rundir::{Run, Step};
use cvs_model::terminal::remark;
use cvs_node::interrupt::is_interrupted;
use cvs_suites::fabric::{self, ALL_RAILS};
use itertools::Itertools;

use super::{Launched, MOST_UNEXPLAINED, Part, Supervisor};
use crate::rails::Rails;

impl Supervisor<'_> {
    /// Tests all rails at once, and if none slows another, sweeps them side by side. Retests need the fabric to
    /// themselves, so a rail with a suspect still has its turn. Gives the parts that are left.
    pub(super) fn sweep_side_by_side(&mut self, rails: &Rails) -> Result<Vec<Option<String>>> {
        let (mut left, all_rails) = (rails.parts.clone(), Some(ALL_RAILS.to_owned()));
        let is_on_a_rail = |part: &Option<String>| part.as_ref().is_some_and(|own| rails.names.contains(own));
        // Where flows are hashed over uplinks, those of different rails may collide.
        let is_sound = !self.has_a_silent_nic
            && self.rails_with_several_routes.is_empty()
            && self.dead_paths.values().all(Vec::is_empty)
            && rails.names.iter().all(|rail| rails.absences(rail, &self.template.nodes).is_empty());
        if !(is_sound && left.contains(&all_rails) && left.iter().any(is_on_a_rail))
            || self.job.flags.goes_on()
        {
            return Ok(left);
        }
        self.template.followed_by = left.iter().filter(|part| **part != all_rails).cloned().collect();
        self.template.rail = all_rails.clone();
        if !self.launch_together(rails)? {
            return Ok(left);
        }
        left.retain(|part| *part != all_rails);
        if !fabric::do_rails_share_nothing(&self.last_steps(rails.names.len())?) {
            return Ok(left);
        }
        remark("cvs: no rail slows another, so they are measured side by side");
        self.template.followed_by.retain(|part| !is_on_a_rail(part));
        (self.template.rail, self.template.is_only_a_sweep, self.are_swept) = (None, true, true);
        let sweep = |rail: &String| Part { rail: Some(rail.clone()), flags: vec!["--only-sweep".into()] };
        let launched = self.launch(false, rails.names.iter().map(sweep).collect())?;
        self.template.is_only_a_sweep = false;
        if self.has_ended_well(launched)? {
            let steps = self.last_steps(rails.names.len())?;
            left.retain(|part| {
                !steps.iter().any(|step| step.launch.rail == *part && fabric::is_settled(step))
            });
        }
        Ok(left)
    }

    fn last_steps(&self, count: usize) -> Result<Vec<Step>> {
        let mut steps = Run::read(self.job.shared.run_dir)?.steps;
        Ok(steps.split_off(steps.len().saturating_sub(count)))
    }

    /// Of steps on several rails. A dead node is dropped, and one that is cut off is left to its rail's own launch.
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
