//! The made-up truth: users' jobs, and faults that stay or that come and go.

use cvs_model::ledger::{DAY, HOUR, Time};
use rand::rngs::ChaCha8Rng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

/// Between two rounds.
pub const TICK: Time = 600;
const LEAF: usize = 32;
const BUSY: f64 = 0.9;
const JOB_SIZES: [usize; 10] = [1, 1, 1, 2, 2, 4, 8, 16, 32, 64];
const MEAN_JOB: Time = 6 * HOUR;
/// Half of the faults come and go, and then show for so long and hide for so long.
const MEAN_SHOWN_AND_HIDDEN: [Time; 2] = [DAY, DAY];

pub struct Defect {
    /// The one that finds it.
    pub rung: &'static str,
    pub since: Time,
    comes_and_goes: bool,
    pub shows: bool,
    pub is_found: bool,
    pub was_drained: bool,
}

impl Defect {
    pub fn lasting(rung: &'static str, since: Time) -> Defect {
        Defect { rung, since, comes_and_goes: false, shows: true, is_found: false, was_drained: false }
    }
}

#[derive(Default)]
pub struct Node {
    pub name: String,
    pub leaf: String,
    pub defect: Option<Defect>,
    /// What is left of its first GPU's speed.
    pub fading: f64,
    pub busy_until: Time,
    used_until: Time,
    pub is_drained: bool,
}

impl Node {
    pub fn is_idle(&self, now: Time) -> bool {
        !self.is_drained && self.busy_until <= now
    }
}

pub struct Cluster {
    pub nodes: Vec<Node>,
    pub random: ChaCha8Rng,
    /// How many there have been.
    pub defects: usize,
    defects_a_day: f64,
    is_packed: bool,
    /// The size of the job that waits first in line.
    next_job: usize,
}

impl Cluster {
    pub fn new(count: usize, seed: u64, defects_a_day: f64, is_packed: bool) -> Cluster {
        let node = |place| {
            let (name, leaf) = (format!("node{:05}", place + 1), format!("leaf{}", place / LEAF + 1));
            Node { name, leaf, fading: 1.0, ..Node::default() }
        };
        let (nodes, random) = ((0..count).map(node).collect(), ChaCha8Rng::seed_from_u64(seed));
        Cluster { nodes, random, defects: 0, defects_a_day, is_packed, next_job: 1 }
    }

    pub fn place(name: &str) -> usize {
        name["node".len()..].parse::<usize>().expect("we named it") - 1
    }

    pub fn node(&mut self, name: &str) -> &mut Node {
        &mut self.nodes[Cluster::place(name)]
    }

    /// One tick, in which users come before the patrol. Gives how many nodes they have.
    pub fn go_on(&mut self, now: Time) -> usize {
        let Cluster { nodes, random, .. } = self;
        for node in nodes.iter_mut() {
            match &mut node.defect {
                Some(defect) if defect.comes_and_goes => {
                    defect.shows ^= random
                        .random_bool(TICK as f64 / MEAN_SHOWN_AND_HIDDEN[usize::from(!defect.shows)] as f64)
                }
                None if !node.is_drained
                    && random.random_bool(self.defects_a_day * TICK as f64 / DAY as f64) =>
                {
                    let rung = ["hostcheck", "health", "fabric"].choose(random).expect("there are three");
                    node.defect = Some(Defect {
                        comes_and_goes: random.random_bool(0.5),
                        ..Defect::lasting(rung, now)
                    });
                    self.defects += 1;
                }
                _ => {}
            }
        }
        let mut idle = Vec::from_iter((0..nodes.len()).rev().filter(|&place| nodes[place].is_idle(now)));
        if !self.is_packed {
            idle.shuffle(random);
        }
        let mut used = nodes.iter().filter(|node| node.used_until > now).count();
        while (used + self.next_job / 2) as f64 + 0.5 <= BUSY * nodes.len() as f64
            && self.next_job <= idle.len()
        {
            let end = now + 1 + (MEAN_JOB as f64 * -(1.0 - random.random::<f64>()).ln()) as Time;
            for place in idle.split_off(idle.len() - self.next_job) {
                (nodes[place].busy_until, nodes[place].used_until) = (end, end);
            }
            used += self.next_job;
            self.next_job = JOB_SIZES.choose(random).map_or(1, |size| (nodes.len() / 16).clamp(1, *size));
        }
        used
    }
}
