//! The figures that miss a limit from outside the run, as a measurement for the judge.

use cvs_judge::measures::{Part, Quantity, Values};
use cvs_judge::speeds::Row;
use cvs_judge::{
    Assessment, Better, Class, Event, Extent, Kind, Measurement, Observation, Seen, Speeds, Style, Subject,
    Symptom, Tolerance, Tries, Waiver,
};
use cvs_model::plan::Launch;
use cvs_model::text::figure;

use crate::explain;
use crate::observed::Results;

/// A judged run that is being held to more.
pub(super) struct Held<'a> {
    pub assessment: &'a mut Assessment,
    pub waivers: &'a [Waiver],
}

impl Held<'_> {
    pub fn judge<'m>(&mut self, measurements: impl IntoIterator<Item = Measurement<'m>>) {
        self.assessment
            .absorb(Results { waivers: self.waivers.into(), ..Results::of(measurements) }.conclude());
    }

    pub fn hold_to(&mut self, limit: f64, source: &str, code: &str, measured: (&Quantity, &Values)) {
        self.judge([of(limit, source, code, measured, self.assessment)]);
    }
}

/// Parts that a finding already explains are left out. `code` names the new findings.
fn of<'a>(
    limit: f64,
    source: &str,
    code: &str,
    (quantity, values): (&'a Quantity, &Values),
    assessment: &Assessment,
) -> Measurement<'a> {
    let mut measurement =
        Measurement::new(&quantity.suite, &quantity.test, Style::Launches, &Launch::default());
    measurement.test.code = code.into();
    let (name, better) = (measurement.test.key.check(), quantity.better());
    let causes = assessment.findings.iter().filter(|finding| finding.checks.contains(&name));
    // A switch or a path explains all of its nodes.
    let causes = Vec::from_iter(causes.map(|cause| Subject {
        device: cause.device.clone().filter(|_| cause.kind.excludes_nodes()),
        ..cause.subject()
    }));
    let subject = |part: &Part| Subject {
        kind: part.kind,
        nodes: part.nodes.clone(),
        device: part.device.clone(),
        ends: Vec::new(),
    };
    let mut rest = values.clone();
    rest.retain(|part, _| !causes.iter().any(|cause| cause.overlaps(&subject(part))));
    let (noise, mut speeds) = (1.0 + quantity.noise(&rest), Speeds::default());
    let tolerance = Some(Tolerance::of(if better == Better::Higher { noise.recip() } else { noise }));
    speeds.classes.push(Class { better, fixed: Some((limit, source.into())), tolerance, ..Class::default() });
    for (part, &value) in &rest {
        // With nothing to set it beside, a part is not known to be at fault.
        let place = speeds.add_part(Subject {
            kind: if values.len() == 1 { Kind::Ambiguous } else { part.kind },
            ..subject(part)
        });
        speeds.add_peer(Row::new(place, 0, Tries::of(better, [value])));
        // The suite has held it to its peers, by its own tolerance.
        speeds.rows.pop_if(|_| better.meets(value, limit));
        measurement
            .observations
            .extend(part.nodes.iter().map(|node| Observation::of_node(node, Seen::Covered, "")));
    }
    let words = format!("{quantity} misses {} {} ({source})", figure(limit), quantity.unit);
    let advice = explain::of(code).map(|own| own.remedy.to_string()).unwrap_or_default();
    measurement.set_speeds(speeds, move |standings, miss| {
        let is_shared = miss.extent == Extent::Shared;
        let subject = if is_shared { Subject::group(&miss.place.nodes) } else { miss.place.clone() };
        let found = standings.value(miss.rows[0]).map(|value| format!("{} {}", figure(value), quantity.unit));
        Event { found, ..Event::new(subject, Symptom::Slow, &words, &advice) }
    });
    measurement
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Four nodes' figures, each with the NICs `mlx5_1` and `mlx5_10`, against 100. Gives the places of the new findings.
    fn blamed(value: impl Fn(usize, &str) -> f64, known: Option<(Kind, &[&str], &str)>) -> Vec<String> {
        let quantity = Quantity {
            suite: "fabric".into(),
            test: "bw".into(),
            metric: "bw".into(),
            size_bytes: 0,
            variant: String::new(),
            unit: "MB/s".into(),
        };
        let part = |node, nic: &str| Part::new(&[format!("n{node}")], Some(&nic.into()), Kind::Nic);
        let values = Values::from_iter(
            (1..=4).flat_map(|node| ["mlx5_1", "mlx5_10"].map(|nic| (part(node, nic), value(node, nic)))),
        );
        let known = known.map(|(kind, nodes, device)| {
            let subject = Subject {
                kind,
                nodes: nodes.iter().map(|node| node.to_string()).collect(),
                device: Some(device.into()),
                ends: Vec::new(),
            };
            let events = vec![Event::new(subject, Symptom::Slow, "", "")];
            Measurement { events, ..Measurement::new("fabric", "bw", Style::Pairs, &Launch::default()) }
        });
        let missed = of(100.0, "a test", "new", (&quantity, &values), &Results::of(known).conclude());
        Results::of([missed]).conclude().findings.iter().map(|finding| finding.place()).collect()
    }

    #[test]
    fn a_finding_explains_its_own_device_and_a_switch_all_below_it() {
        let first_is_slow = |node, _: &str| if node == 1 { 50.0 } else { 110.0 };
        assert_eq!(blamed(first_is_slow, Some((Kind::Nic, &["n1"], "mlx5_10"))), ["n1 NIC mlx5_1"]);
        assert_eq!(blamed(first_is_slow, Some((Kind::Switch, &["n1"], "leaf1"))), [""; 0]);
    }

    #[test]
    fn what_most_parts_miss_alike_is_the_clusters() {
        let one_is_worse = |node, nic: &str| if (node, nic) == (3, "mlx5_1") { 40.0 } else { 90.0 };
        assert_eq!(blamed(one_is_worse, Some((Kind::Nic, &["n3"], "mlx5_1"))), ["all nodes (n[1-4])"]);
        assert_eq!(blamed(one_is_worse, None), ["n3 NIC mlx5_1", "all nodes (n[1-4])"]);
        assert_eq!(blamed(|node, _| if node == 4 { 101.0 } else { 99.0 }, None), ["all nodes (n[1-3])"]);
    }
}
