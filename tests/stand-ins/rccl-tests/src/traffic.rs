//! The messages of each collective. The real tool's factors turn their speed into a bus bandwidth.

use mpi::request::{WaitGuard, scope};
use mpi::topology::SimpleCommunicator;
use mpi::traits::*;

pub struct Traffic {
    pub name: String,
    pub ranks: usize,
}

impl Traffic {
    fn is(&self, names: &[&str]) -> bool {
        names.contains(&self.name.as_str())
    }

    pub fn has_shares(&self) -> bool {
        self.is(&["all_gather", "reduce_scatter", "alltoall", "alltoallv", "scatter", "gather"])
    }

    pub fn reduces(&self) -> bool {
        self.is(&["all_reduce", "all_reduce_bias", "reduce", "reduce_scatter", "sendrecv"])
    }

    pub fn has_root(&self) -> bool {
        self.is(&["broadcast", "reduce", "scatter", "gather"])
    }

    pub fn checks_in_place(&self) -> bool {
        !self.is(&["alltoall", "alltoallv", "sendrecv"])
    }

    pub fn factor(&self) -> f64 {
        let share = (self.ranks - 1) as f64 / self.ranks as f64;
        match self.name.starts_with("all_reduce") {
            true => 2.0 * share,
            false if self.has_shares() => share,
            false => 1.0,
        }
    }

    /// Sends round the ring of processes as many bytes as a ring of GPUs puts on each link, and counts those
    /// that arrive changed. `corrupt` flips one before it is sent.
    pub fn run(&self, world: &SimpleCommunicator, size: usize, corrupt: bool) -> u64 {
        let (rank, processes) = (world.rank(), world.size());
        let (next, previous) = ((rank + 1) % processes, (rank + processes - 1) % processes);
        let bytes = (size as f64 * self.factor()) as usize;
        let (mut sent, mut received) = (vec![rank as u8; bytes], vec![!(previous as u8); bytes]);
        if let Some(first) = sent.first_mut().filter(|_| corrupt) {
            *first ^= 0x40;
        }
        scope(|scope| {
            let _sending = WaitGuard::from(world.process_at_rank(next).immediate_send(scope, &sent[..]));
            world.process_at_rank(previous).receive_into(&mut received[..]);
        });
        match received == vec![previous as u8; bytes] {
            true => 0,
            false => received.iter().filter(|&&byte| byte != previous as u8).count() as u64,
        }
    }
}
