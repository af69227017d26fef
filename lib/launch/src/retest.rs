//! The one loop in which a case is measured, and its suspects are measured again.

use anyhow::Result;
use cvs_judge::speeds::RETESTS;
use cvs_model::hostlist;
use cvs_model::terminal::remark;
use cvs_node::interrupt::is_interrupted;

/// Nodes that are measured together, or one node.
pub type Group = Vec<String>;

/// Adds to `results` those of the groups that are `due`, and then of the retests of `suspects`.
/// `launch` is told the number of the retest, or 0.
pub fn measure<R>(
    mut results: Vec<R>,
    due: &[Group],
    mut launch: impl FnMut(&[Group], u32) -> Result<Vec<R>>,
    suspects: impl Fn(&[R]) -> Vec<Group>,
) -> Result<Vec<R>> {
    if !due.is_empty() {
        results.extend(launch(due, 0)?);
    }
    for retest in 1..=RETESTS {
        let groups = suspects(&results);
        if groups.is_empty() || is_interrupted() {
            break;
        }
        let nodes = hostlist::fold(groups.iter().flatten());
        remark(&format!("Retesting {nodes}, since the first try was slow or broke off"));
        results.extend(launch(&groups, retest)?);
    }
    Ok(results)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suspects_are_measured_again_until_they_pass_or_the_retests_are_used_up() {
        let due = ["good", "fluke", "bad"].map(|node| vec![node.to_owned()]);
        let launch =
            |groups: &[Group], retest| Ok(groups.iter().map(|group| (group[0].clone(), retest)).collect());
        let suspects = |results: &[(String, u32)]| due[if results.len() == 3 { 1 } else { 2 }..].to_vec();
        let results = measure(Vec::new(), &due, launch, suspects).unwrap();
        let made = Vec::from_iter(results.iter().map(|(node, retest)| format!("{node} {retest}")));
        assert_eq!(made, ["good 0", "fluke 0", "bad 0", "fluke 1", "bad 1", "bad 2"]);
    }
}
