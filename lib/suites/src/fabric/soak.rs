//! Whether each node's bandwidth held up from the first stages of a soak to the last.

use cvs_judge::check::Status;
use cvs_judge::figures::{Figures, Row};
use cvs_judge::finding::{Finding, Kind};
use cvs_judge::pairwise::{Better, Limit};
use cvs_model::plan::Endpoint;
use cvs_model::record::{Figure, Record};
use cvs_model::size;
use cvs_model::text::figure;

use super::causes::{AMBIGUOUS_ADVICE, Symptom};
use super::{SUITE, Settings, Test};

/// The variant of a rank's last figure, which says that it got to the end. Those before it are its stages.
pub const WHOLE: &str = "whole";
pub const MOST_STAGES: u32 = 20;
/// A fall of more per cent than this is a warning.
const USUAL_DRIFT: f64 = 10.0;

pub fn stage_name(stage: u32) -> String {
    format!("stage {}", stage + 1)
}

#[derive(Default)]
pub struct Soak {
    pub figures: Vec<Figures>,
    pub slow: Vec<Finding>,
    pub wrong_data: Vec<Finding>,
    pub warnings: Vec<Finding>,
}

fn figures_of(records: &[Record]) -> impl Iterator<Item = &Figure> {
    records.iter().filter_map(|record| match record {
        Record::Figure(figure) if figure.test == Test::Soak.name() => Some(figure),
        _ => None,
    })
}

/// The values of a rank's last soak.
fn stages(records: &[Record]) -> Vec<f64> {
    let stages =
        Vec::from_iter(figures_of(records).filter(|figure| figure.variant != WHOLE && figure.wrong == 0));
    let first = stages.iter().rposition(|figure| figure.variant == stage_name(0)).unwrap_or(0);
    stages[first..].iter().map(|figure| figure.value).collect()
}

/// The median of the last third against that of the first, in per cent.
fn drift(stages: &[f64]) -> Option<f64> {
    let third = stages.len().div_ceil(3);
    let median = |values: &[f64]| Better::Higher.ranked(&mut values.to_vec(), 0.5);
    let (early, late) = (median(&stages[..third])?, median(&stages[stages.len() - third..])?);
    (stages.len() > 1).then_some(100.0 * (late / early - 1.0))
}

pub fn judge(settings: &Settings, ranks: &[Endpoint], records: &[(u32, &[Record])]) -> Soak {
    let finding = |code, kind, nodes, summary: String, advice: &str| Finding {
        code,
        kind,
        nodes,
        device: None,
        evidence: vec![summary.clone()],
        summary,
        advice: advice.into(),
        checks: vec![format!("{SUITE}/{}", Test::Soak.name())],
    };
    let fixed = settings.limits.fixed(Test::Soak);
    let (most_fall, source) = fixed.clone().unwrap_or((USUAL_DRIFT, "a warning only".into()));
    let (mut soak, mut drifts, mut by_stage) = (Soak::default(), Vec::new(), Vec::<Vec<f64>>::new());
    for &(rank, records) in records {
        let (endpoint, stages) = (&ranks[rank as usize], stages(records));
        let senders = figures_of(records)
            .filter(|figure| figure.wrong > 0)
            .filter_map(|figure| ranks.get(figure.peer? as usize));
        for sender in senders {
            let mut nodes = vec![sender.node.clone(), endpoint.node.clone()];
            nodes.sort();
            nodes.dedup();
            let summary = format!("wrong data from {sender} to {endpoint} during the soak");
            soak.wrong_data.push(finding(
                Symptom::WrongData.code(Test::Soak),
                Kind::Ambiguous,
                nodes,
                summary,
                AMBIGUOUS_ADVICE,
            ));
        }
        by_stage.resize_with(by_stage.len().max(stages.len()), Vec::new);
        by_stage.iter_mut().zip(&stages).for_each(|(all, own)| all.push(*own));
        let Some(value) = drift(&stages) else { continue };
        let status = match value >= -most_fall {
            true => Status::Pass,
            false if fixed.is_some() => Status::Fail,
            false => Status::Warn,
        };
        let (label, nodes, device) =
            (endpoint.to_string(), vec![endpoint.node.clone()], endpoint.device.clone());
        drifts.push(Row {
            label,
            nodes,
            device,
            group: None,
            class: Some(0),
            value,
            first: None,
            sum: None,
            status,
        });
    }

    let fallen = Vec::from_iter(drifts.iter().filter(|row| row.status != Status::Pass));
    // A node's value is that of its best partner, so it falls alone only by its own fault.
    let groups =
        if 2 * fallen.len() > drifts.len() { fallen.chunks(fallen.len().max(1)) } else { fallen.chunks(1) };
    for rows in groups {
        let mut nodes = Vec::from_iter(rows.iter().flat_map(|row| row.nodes.clone()));
        nodes.dedup();
        let kind = match nodes.len() {
            1 if matches!(settings.pairing, super::Pairing::Full | super::Pairing::Sparse) => Kind::Node,
            1 | 2 => Kind::Ambiguous,
            _ => Kind::Cluster,
        };
        let summary = format!("bandwidth fell by {}% during the soak", figure(-rows[0].value));
        let advice = "Look at the temperature of the NIC and its transceiver, and for other traffic.";
        let list = if fixed.is_some() { &mut soak.slow } else { &mut soak.warnings };
        list.push(finding(format!("{SUITE}.drift"), kind, nodes, summary, advice));
    }

    let figures = |metric, unit, method: String, rows, limits| Figures {
        suite: SUITE,
        test: Test::Soak.name(),
        metric,
        unit,
        better: Better::Higher,
        size_bytes: settings.bsize,
        variant: format!("{} s", settings.soak_seconds),
        rail: settings.rail.clone(),
        method,
        rows,
        limits,
    };
    let nodes = Vec::from_iter(drifts.iter().flat_map(|row| row.nodes.clone()));
    let stage_row = |(stage, values): (u32, Vec<f64>)| Row {
        label: stage_name(stage),
        nodes: nodes.clone(),
        device: None,
        group: Some(stage_name(stage)),
        class: None,
        value: values.iter().sum::<f64>() / values.len() as f64,
        first: None,
        sum: None,
        status: Status::Pass,
    };
    let (seconds, size) = (settings.soak_seconds, size::format(settings.bsize));
    let of_stages = format!(
        "What a node received from its best partner in each stage of {seconds} s in all, as the mean of the nodes; messages of {size}"
    );
    let of_drift = "Each node's bandwidth in the last third of the stages against that in the first".into();
    let limit = Limit { class: "each node".into(), median: None, bound: Some(-most_fall), source };
    soak.figures = vec![
        figures("bandwidth", "MB/s", of_stages, (0..).zip(by_stage).map(stage_row).collect(), Vec::new()),
        figures("drift", "%", of_drift, drifts, vec![limit]),
    ];
    soak.figures.retain(|figures| !figures.rows.is_empty());
    soak
}
