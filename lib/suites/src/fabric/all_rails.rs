//! What a rail must keep of its speed while all the node's other rails work too.

use std::collections::BTreeSet;

use cvs_judge::{Better, Class, Speeds, measures};
use cvs_model::record::Record;
use cvs_model::rundir::Step;
use cvs_model::text::figure;

use super::settings::Settings;
use crate::hardware;
use crate::observed::records;

/// Of its speed alone, and of its peers' beside the other rails. Two NICs that share one link get a half.
pub(super) const LEAST_SHARE: f64 = 0.75;
/// Below this share of the others, a link is slow by itself.
const LEAST_ALONE: f64 = 0.9;
/// Where the middle NIC of each rail keeps this share beside the others, a sweep of all at once still shows one that is
/// 15% slow. The few that keep less are retested alone.
const SHARE_OF_UNSHARED: f64 = 0.95;

/// Takes the step of each rail in the test of all at once.
pub fn do_rails_share_nothing(steps: &[Step]) -> bool {
    let median = |step: &Step, is_alone: bool| {
        let values = records(step).filter_map(|record| match record {
            Record::Pairs(pairs) if pairs.control == is_alone => Some(&pairs.values),
            _ => None,
        });
        measures::median(values.flatten().copied())
    };
    steps.iter().all(|step| {
        let both = median(step, true).zip(median(step, false));
        both.is_some_and(|(alone, together)| together >= SHARE_OF_UNSHARED * alone)
    })
}

/// The controls of `speeds` are what each link gave while the other rails rested.
pub(super) fn hold_to_the_speed_alone(speeds: &mut Speeds, settings: &Settings) {
    let alone = std::mem::take(&mut speeds.controls);
    let Some(level) = Better::Higher.ranked(&mut Vec::from_iter(alone.iter().map(|own| own.1)), 0.25) else {
        return;
    };
    let (rails, share) = (settings.rails.len(), settings.limits.btol.unwrap_or(1.0).min(LEAST_SHARE));
    let of_host = (
        hardware::HOST_TO_NICS / rails as f64,
        format!("{} MB/s of a host, among {rails} rails", hardware::HOST_TO_NICS),
    );
    let expected =
        if of_host.0 < level { of_host } else { (level, format!("this rail alone, {}", figure(level))) };
    // The job may have fewer CPUs than rails.
    let mut waits = Vec::from_iter(speeds.rows.iter().map(|row| f64::from(row.cpu_wait) / 2.0));
    let running = 1.0 - Better::Lower.ranked(&mut waits, 0.5).unwrap_or_default();
    let floor = hardware::times(share * running, expected);

    let slow = alone.iter().filter(|own| own.1 < LEAST_ALONE * level).map(|own| own.0);
    let slow = BTreeSet::from_iter(slow.map(|row| speeds.rows[row].ends()));
    for class in &mut speeds.classes {
        class.fixed.get_or_insert(floor.clone());
        class.samples.retain(|&(from, to, _)| !slow.contains(&(from, to)));
    }
    for row in speeds.rows.iter_mut().filter(|row| slow.contains(&row.ends())) {
        row.class = speeds.classes.len() as u32;
    }
    if !slow.is_empty() {
        let fixed = Some((0.0, "it is slow alone too, which bw judges".into()));
        speeds.classes.push(Class { name: "slow alone".into(), fixed, ..Class::default() });
    }
}
