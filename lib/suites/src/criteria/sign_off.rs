//! What was bought: the hosts, their GPUs and NICs, and the cases that each must pass. Nothing that is missing passes.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use cvs_judge::measures::{Measures, Quantity};
use cvs_judge::{Better, Check, Event, Kind, Measurement, Observation, Seen, Status, Style, Symptom};
use cvs_model::config::{ConfigFile, units, value};
use cvs_model::host::Host;
use cvs_model::hostlist;
use cvs_model::plan::Launch;
use cvs_model::rundir::Step;
use cvs_model::text::counted;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::misses::Held;
use super::names::{SIGN_OFF, check_name};
use crate::absences::ROLL_CALL;
use crate::hostcheck::{self, models};
use crate::observed;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SignOff {
    #[schemars(skip)]
    file: String,
    /// The nodes that were bought, in groups that are alike.
    hosts: Vec<Hosts>,
    /// The cases that must have run and passed.
    required: Vec<Required>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
struct Hosts {
    /// A host list, such as `node[01-16]`.
    #[schemars(with = "Vec<String>")]
    nodes: String,
    /// The GPUs of each node.
    gpus: Option<u32>,
    /// Their model, such as `MI300X`.
    gpu_model: Option<String>,
    /// The back-end NICs of each node.
    nics: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
struct Required {
    /// A suite, `SUITE/TEST` or a host check.
    case: String,
    /// Which figure, where the case has several.
    metric: Option<String>,
    /// Words that the figure's variant must have, such as `16 nodes`.
    variant: Option<String>,
    /// In the unit of the CSV, or with its own. A bandwidth is held to it at its largest size, and a latency at its smallest.
    limit: Option<f64>,
    /// That in which the limit was written, if any.
    #[serde(default)]
    #[schemars(skip)]
    unit: String,
}

impl Required {
    fn name(&self) -> String {
        [&self.case].into_iter().chain(&self.metric).chain(&self.variant).join(" ")
    }

    fn terms(&self) -> String {
        let limit = self.limit.map(|limit| format!(", with a limit of {limit} {}", self.unit));
        format!("{} must pass{}.", self.name(), limit.unwrap_or_default().trim_end())
    }

    fn has(&self, suite: &str, test: &str) -> bool {
        let (own_suite, own_test) = self.case.split_once('/').unwrap_or((&self.case, ""));
        let is_the_test = own_test.is_empty() || test.split(' ').next() == Some(own_test);
        (own_suite == suite && is_the_test) || (suite == hostcheck::SUITE && self.case == test)
    }

    fn measures(&self, quantity: &Quantity) -> bool {
        let words = Vec::from_iter(quantity.variant.split([' ', ',']));
        self.has(&quantity.suite, &quantity.test)
            && self.metric.as_ref().is_none_or(|metric| metric.eq_ignore_ascii_case(&quantity.metric))
            && self
                .variant
                .iter()
                .flat_map(|wanted| wanted.split(' '))
                .all(|wanted| words.iter().any(|word| word.eq_ignore_ascii_case(wanted)))
    }
}

impl SignOff {
    pub(super) fn load(file: &ConfigFile) -> Result<Option<SignOff>> {
        let Some(mut section) = file.top().section(SIGN_OFF)? else { return Ok(None) };
        let (mut hosts, mut required) = (Vec::new(), Vec::new());
        let budget = hostlist::Budget::default();
        for mut group in section.sections("hosts")? {
            let expand = |list: &str| budget.expand(list).map_err(|error| format!("{error:#}"));
            let nodes = group
                .list("nodes", expand)?
                .map_or_else(|| group.require("nodes", expand), |lists| Ok(lists.concat()))?;
            hosts.push(Hosts {
                nodes: hostlist::fold(nodes),
                gpus: group.get("gpus", value::count)?,
                gpu_model: group.get("gpu_model", value::text)?,
                nics: group.get("nics", value::count)?,
            });
            group.finish_strictly()?;
        }
        for mut entry in section.sections("required")? {
            let (limit, unit) = entry.get("limit", units::with_any_unit)?.unzip();
            required.push(Required {
                case: entry.require("case", check_name)?,
                metric: entry.get("metric", value::text)?,
                variant: entry.get("variant", value::text)?,
                limit,
                unit: unit.unwrap_or_default(),
            });
            entry.finish_strictly()?;
        }
        section.finish_strictly()?;
        let sign_off = SignOff { file: file.name().into(), hosts, required };
        ensure!(
            !sign_off.nodes().is_empty(),
            "{}: sign_off.hosts names no node; add {{\"nodes\": \"node[01-16]\", \"gpus\": 8}}",
            file.name()
        );
        Ok(Some(sign_off))
    }

    pub fn nodes(&self) -> Vec<String> {
        self.hosts.iter().flat_map(Hosts::names).collect()
    }

    pub(super) fn has_a_limit(&self, suite: &str, test: &str) -> bool {
        self.required.iter().any(|required| required.limit.is_some() && required.has(suite, test))
    }

    pub(super) fn apply(&self, steps: &[&Step], measures: &Measures, held: &mut Held) {
        let assessment = &mut *held.assessment;
        assessment.sign_off = Some(self.file.clone());
        assessment.terms =
            self.hosts.iter().map(Hosts::terms).chain(self.required.iter().map(Required::terms)).collect();
        let (surveys, mut checks) = (hostcheck::latest_surveys(steps), Vec::new());
        let mut of_node: BTreeMap<&str, Vec<&Check>> = BTreeMap::new();
        assessment.checks.iter().for_each(|check| of_node.entry(&check.node).or_default().push(check));
        let (mut present, mut absent, wholly_checked) =
            (BTreeMap::new(), BTreeSet::new(), wholly_checked(steps));
        for (hosts, node) in
            self.hosts.iter().flat_map(|hosts| hosts.names().into_iter().map(move |node| (hosts, node)))
        {
            let own = of_node.get(node.as_str()).map_or(&[][..], Vec::as_slice);
            if own.iter().all(|check| check.test == ROLL_CALL || check.status == Status::Skip) {
                let reason = own.iter().find(|check| check.test == ROLL_CALL).map(|check| &check.detail);
                let words = ["it was bought, and took no part in the run"]
                    .into_iter()
                    .chain(reason.map(String::as_str));
                checks.push(unknown("hosts", &node, words.collect_vec().join(": ")));
                absent.insert(node);
                continue;
            }
            checks.extend(hosts.checks(&node, surveys.get(node.as_str()).copied()));
            for required in &self.required {
                let statuses = own.iter().filter(|check| {
                    required.has(&check.suite, &check.test) && !hostcheck::snapshot::is_of_a_snapshot(check)
                });
                let gap =
                    if statuses.map(|check| check.status).max().is_none_or(|status| status == Status::Skip) {
                        "was skipped or not run"
                    } else if required.case == hostcheck::SUITE && !wholly_checked.contains(&node) {
                        "only some of it was run"
                    } else {
                        continue;
                    };
                checks.push(unknown("required", &node, format!("{} is required, and {gap}", required.case)));
            }
            present.insert(node, hosts);
        }
        // One check stands for an absent host, so that one waiver covers it.
        assessment.checks.retain(|check| check.status != Status::Unknown || !absent.contains(&check.node));
        for required in &self.required {
            checks.extend(self.hold_to_limit(required, measures, &present, held));
        }
        let mut measurements = BTreeMap::new();
        for (test, seen) in checks {
            let measurement = measurements
                .entry(test)
                .or_insert_with(|| Measurement::new(SIGN_OFF, test, Style::Facts, &Launch::default()));
            let Observation { subject, words, advice, .. } = seen.clone();
            match seen.seen {
                Seen::Failed => measurement.events.push(Event::new(subject, Symptom::Defect, words, &advice)),
                _ => measurement.observations.push(seen),
            }
        }
        held.judge(measurements.into_values());
    }

    /// Gives the checks of what could not be held to one.
    fn hold_to_limit(
        &self,
        required: &Required,
        measures: &Measures,
        present: &BTreeMap<String, &Hosts>,
        held: &mut Held,
    ) -> Vec<Checked> {
        let mut all = Vec::from_iter(measures.iter().filter(|(quantity, _)| required.measures(quantity)));
        let (case, on_all) = (&required.case, |detail: String| {
            present.keys().map(|node| unknown("limits", node, detail.clone())).collect()
        });
        let has_a_limit = |quantity: &Quantity| {
            self.required.iter().any(|other| other.limit.is_some() && other.measures(quantity))
        };
        let what = required.name();
        let Some(limit) = required.limit else {
            return match all.iter().find(|(quantity, _)| !has_a_limit(quantity)) {
                Some((quantity, _)) => {
                    on_all(format!("{quantity} is required, and the sign-off has no limit for it"))
                }
                None if all.is_empty() && what != *case => {
                    on_all(format!("{what} is required, and has no value"))
                }
                None => Vec::new(),
            };
        };
        let metrics = BTreeSet::from_iter(all.iter().map(|(quantity, _)| quantity.metric.as_str()));
        if metrics.len() > 1 {
            return on_all(format!(
                "the limit of {case} needs a metric: one of {}",
                metrics.iter().join(", ")
            ));
        }
        // A bandwidth is held to it at the largest size, and a latency at the smallest.
        let sizes = all.iter().map(|(quantity, _)| quantity.size_bytes);
        let size = if all.first().is_some_and(|(quantity, _)| quantity.better() == Better::Lower) {
            sizes.min()
        } else {
            sizes.max()
        };
        all.retain(|(quantity, _)| Some(quantity.size_bytes) == size);
        for &measured in &all {
            match units::quantity(measured.0.unit.symbol())(&format!("{limit} {}", required.unit)) {
                Ok(limit) => held.hold_to(limit, "the sign-off", "sign_off.slow", measured),
                Err(fix) => return on_all(format!("the limit of {what} is in {}; {fix}", required.unit)),
            }
        }
        let mut measured: BTreeMap<&String, BTreeSet<(Kind, Option<&String>)>> = BTreeMap::new();
        for part in all.iter().flat_map(|(_, values)| values.keys()) {
            for node in &part.nodes {
                measured.entry(node).or_default().insert((part.kind, part.device.as_ref()));
            }
        }
        let gap = |(node, hosts): (&String, &&Hosts)| {
            let gap = measured.get(node).map_or(Some("no value".into()), |parts| hosts.shortfall(parts))?;
            Some(unknown("limits", node, format!("{what} has a limit, and {gap}")))
        };
        present.iter().filter_map(gap).collect()
    }
}

/// The nodes of the steps that made every host check, and not only some that were named.
fn wholly_checked<'a>(steps: &[&'a Step]) -> BTreeSet<&'a String> {
    let is_whole = |step: &&&Step| {
        step.launch.suite == hostcheck::SUITE
            && observed::settings_of::<hostcheck::Settings>(step)
                .is_some_and(|settings| settings.named.is_empty())
    };
    steps.iter().filter(is_whole).flat_map(|step| &step.launch.nodes).collect()
}

/// The name of a check, and what it saw.
type Checked = (&'static str, Observation);

fn unknown(test: &'static str, node: &str, words: String) -> Checked {
    let advice = match test {
        "hosts" => "Run the acceptance again with this node in the job, or waive it with a reason.",
        "limits" => {
            "Give the case a \"limit\" in the sign-off file, and run it on all nodes with the same --out."
        }
        "required" => "Run that suite with the same --out, or waive it with a reason.",
        _ => "Run cvs run hostcheck with the same --out.",
    };
    (test, Observation::of_node(node, Seen::Unproven, words).with_advice(advice))
}

impl Hosts {
    fn gpu(&self) -> String {
        self.gpu_model.as_ref().map_or("GPU".into(), |model| format!("{model} GPU"))
    }

    fn terms(&self) -> String {
        let parts = [(self.least_gpus(), self.gpu()), (self.nics, "back-end NIC".into())];
        let parts =
            parts.iter().filter_map(|(count, noun)| Some(counted((*count)? as usize, noun))).join(" and ");
        format!("{} must take part{}{parts}.", self.nodes, if parts.is_empty() { "" } else { ", each with " })
    }

    fn least_gpus(&self) -> Option<u32> {
        self.gpus.or(self.gpu_model.as_ref().map(|_| 1))
    }

    fn names(&self) -> Vec<String> {
        hostlist::expand(&self.nodes).unwrap_or_default()
    }

    /// Where a test measures GPUs or NICs one by one, it must have measured all that were bought.
    fn shortfall(&self, measured: &BTreeSet<(Kind, Option<&String>)>) -> Option<String> {
        [(Kind::Gpu, self.gpus, "GPU"), (Kind::Nic, self.nics, "NIC")].into_iter().find_map(
            |(kind, bought, noun)| {
                let (count, bought) =
                    (measured.iter().filter(|part| part.0 == kind).count(), bought? as usize);
                (1..bought)
                    .contains(&count)
                    .then(|| format!("a value for only {count} of {}", counted(bought, noun)))
            },
        )
    }

    fn checks(&self, node: &str, survey: Option<&Host>) -> Vec<Checked> {
        let gpus = survey.and_then(|host| host.gpus.as_ref().ok());
        let is_the_model = |gpu: &&cvs_model::host::Gpu| {
            self.gpu_model.as_ref().is_none_or(|model| models::name(gpu).eq_ignore_ascii_case(model))
        };
        let nics = survey.filter(|host| host.nics.is_ok()).map(|host| {
            let ports = hostcheck::snapshot::back_end_ports(host);
            ports.iter().map(|(port, _)| port.split(':').next()).unique().count()
        });
        let wanted = [
            (
                "gpus",
                self.least_gpus(),
                gpus.map(|gpus| gpus.iter().filter(is_the_model).count()),
                self.gpu(),
            ),
            ("nics", self.nics, nics, "back-end NIC".into()),
        ];
        let check = |(test, bought, found, noun): (&'static str, Option<u32>, Option<usize>, String)| {
            let bought = bought? as usize;
            let Some(found) = found else {
                return Some(unknown(test, node, format!("no host check has counted its {noun}s")));
            };
            let words = format!("it has {}, of {bought} that were bought", counted(found, &noun));
            let (seen, advice) = if found < bought {
                (Seen::Failed, "Have the missing parts fitted, or correct the sign-off.")
            } else {
                (Seen::Whole, "")
            };
            Some((test, Observation::of_node(node, seen, words).with_advice(advice)))
        };
        wanted.into_iter().filter_map(check).collect()
    }
}
