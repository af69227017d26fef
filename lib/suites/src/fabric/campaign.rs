//! One sweep over several launches. Ranks differ between launches, so endpoints are matched by name.

use std::collections::{BTreeMap, BTreeSet};

use cvs_model::plan::{Endpoint, Launch, Plan};
use cvs_model::record::{Pairs, Record, WrongData};
use cvs_model::rundir::{RankFile, Step};
use serde::{Deserialize, Serialize};

use super::{Series, Settings, Test};

/// What has been measured so far. The supervisor hands it to rank 0 of the next launch.
#[derive(Clone, Serialize, Deserialize)]
pub struct Campaign {
    /// Those of the next launch.
    pub settings: Settings,
    pub endpoints: Vec<Endpoint>,
    /// By endpoint.
    records: Vec<Vec<Record>>,
}

pub(super) fn settings_of(step: &Step) -> Option<(&Plan, Settings)> {
    step.plan.as_ref().and_then(|plan| Some((plan, Settings::deserialize(&plan.config).ok()?)))
}

/// The steps of each sweep, in the order of their last steps.
pub(super) fn chains<'a>(steps: &[&'a Step]) -> Vec<Vec<&'a Step>> {
    let mut chains: Vec<Vec<&Step>> = Vec::new();
    for &step in steps {
        let first = settings_of(step).and_then(|(_, settings)| settings.continues);
        let earlier = chains.iter().position(|chain| Some(&chain[0].id) == first.as_ref());
        let mut chain = earlier.map(|index| chains.remove(index)).unwrap_or_default();
        chain.push(step);
        chains.push(chain);
    }
    chains
}

impl Campaign {
    pub fn new(settings: Settings) -> Campaign {
        Campaign { settings, endpoints: Vec::new(), records: Vec::new() }
    }

    /// The last sweep of `steps` that got as far as a plan.
    pub fn latest(steps: &[&Step]) -> Option<Campaign> {
        chains(steps).iter().rev().find_map(|chain| Campaign::of(chain))
    }

    fn of(chain: &[&Step]) -> Option<Campaign> {
        let mut campaign =
            Campaign::new(Settings { continues: Some(chain[0].id.clone()), ..settings_of(chain[0])?.1 });
        for step in chain {
            let endpoints = &step.plan.as_ref()?.endpoints;
            let places = campaign.place(endpoints);
            for file in step.files.iter().filter(|file| {
                endpoints.get(file.rank as usize).is_some_and(|endpoint| endpoint.node == file.node)
            }) {
                campaign.add(&places, file.rank, &file.records);
            }
        }
        Some(campaign)
    }

    /// Where each rank of a launch stands among all endpoints.
    pub fn place(&mut self, ranks: &[Endpoint]) -> Vec<u32> {
        let mut known = BTreeMap::from_iter(self.endpoints.iter().map(Endpoint::to_string).zip(0..));
        let place = |endpoint: &Endpoint| {
            *known.entry(endpoint.to_string()).or_insert_with(|| {
                self.endpoints.push(endpoint.clone());
                self.records.push(Vec::new());
                self.endpoints.len() as u32 - 1
            })
        };
        ranks.iter().map(place).collect()
    }

    /// Adds the measurements of one rank of the launch that has these `places`.
    pub fn add(&mut self, places: &[u32], rank: u32, records: &[Record]) {
        let place = |peer: &u32| places.get(*peer as usize).copied().unwrap_or(u32::MAX);
        self.records[places[rank as usize] as usize].extend(records.iter().filter_map(
            |record| match record {
                Record::Pairs(pairs) => Some(Record::Pairs(Pairs {
                    peers: pairs.peers.iter().map(place).collect(),
                    ..pairs.clone()
                })),
                Record::WrongData(wrong) => {
                    Some(Record::WrongData(WrongData { peer: place(&wrong.peer), ..wrong.clone() }))
                }
                _ => None,
            },
        ));
    }

    pub fn series(&self, test: Test) -> Series<'_> {
        Series::new(test, &self.settings, &self.endpoints, (0..).zip(self.records.iter().map(Vec::as_slice)))
    }

    /// One whole file for each endpoint.
    pub fn into_step(self, id: String, launch: Launch, plan: Plan) -> Step {
        let file = |((rank, records), endpoint): ((u32, Vec<Record>), &Endpoint)| RankFile {
            node: endpoint.node.clone(),
            rank,
            records,
            damage: None,
        };
        let files = (0..).zip(self.records).zip(&self.endpoints).map(file).collect();
        Step { id, launch, plan: Some(Plan { endpoints: self.endpoints, ..plan }), files }
    }
}

/// Several steps as one, in which an endpoint is as complete as it was in the last launch that it was part of.
pub(super) fn merged(chain: &[&Step]) -> Option<Step> {
    let (mut campaign, last) = (Campaign::of(chain)?, chain.last()?);
    let mut damage = BTreeMap::new();
    for step in chain {
        let files = BTreeMap::from_iter(step.files.iter().map(|file| (file.rank, file)));
        for (rank, place) in (0..).zip(campaign.place(&step.plan.as_ref()?.endpoints)) {
            damage.insert(
                place,
                files.get(&rank).map_or(Some("is missing".into()), |file| file.damage.clone()),
            );
        }
    }
    let nodes = BTreeSet::from_iter(chain.iter().flat_map(|step| step.launch.nodes.clone()));
    let launch = Launch { nodes: nodes.into_iter().collect(), ..last.launch.clone() };
    let mut step = campaign.into_step(last.id.clone(), launch, last.plan.clone()?);
    step.files.iter_mut().for_each(|file| file.damage = damage.remove(&file.rank).flatten());
    Some(step)
}
