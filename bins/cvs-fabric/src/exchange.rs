//! The timed exchanges between two ranks. No clock call or allocation sits inside a timed loop.

use std::time::{Duration, Instant};

use cvs_judge::pairwise::Better;
use cvs_node::scheduler::cpu_wait;
use cvs_ranks::Ranks;
use mpi::Tag;
use mpi::point_to_point::send_receive_into_with_tags;
use mpi::topology::Process;
use mpi::traits::{Destination, Equivalence, Source};

use crate::payload::Payloads;

const DATA: Tag = 1;
const CONTROL: Tag = 2;
/// Enough to open a connection and its window.
const WARM_UP_BYTES: usize = 1 << 20;
const WARM_UP_ROUND_TRIPS: usize = 16;

pub struct Measurement {
    pub value: f64,
    pub cpu_wait: f32,
    pub wrong_messages: usize,
}

#[derive(Clone, Copy)]
pub struct Ways {
    pub sends: bool,
    pub receives: bool,
}

pub struct Exchange<'a> {
    ranks: &'a Ranks,
    peer: Process<'a>,
    is_lower_rank: bool,
    payloads: &'a mut Payloads,
    wrong_messages: usize,
}

impl<'a> Exchange<'a> {
    pub fn with(ranks: &'a Ranks, peer: u32, payloads: &'a mut Payloads) -> Exchange<'a> {
        payloads.expect_from(peer);
        Exchange {
            ranks,
            peer: ranks.turn_to(peer),
            is_lower_rank: ranks.rank() < peer,
            payloads,
            wrong_messages: 0,
        }
    }

    /// MB/s towards this rank, if it receives. `is_first_use` has every buffer registered with the NIC beforehand.
    pub fn bandwidth(mut self, ways: Ways, messages: u32, is_first_use: bool) -> Option<Measurement> {
        let size = self.payloads.size();
        match is_first_use {
            true => self.transfer(ways, self.payloads.slots(), size),
            false => self.transfer(ways, 1, size.min(WARM_UP_BYTES)),
        };
        let windows = batches(messages, self.payloads.slots());
        let (timed, cpu_wait) = self.with_cpu_wait(|exchange| {
            windows.map(|count| exchange.transfer(ways, count, size)).sum::<Duration>()
        });
        let value = size as f64 * f64::from(messages) / timed.as_secs_f64() / 1e6;
        ways.receives.then_some(Measurement { value, cpu_wait, wrong_messages: self.wrong_messages })
    }

    /// Half a round trip in microseconds. It is the median batch's, so that one interrupt does not decide it.
    pub fn latency(mut self, round_trips: u32) -> Measurement {
        self.ping_pong(self.payloads.slots().min(WARM_UP_ROUND_TRIPS));
        let counts = batches(round_trips, self.payloads.slots());
        let (mut values, cpu_wait) = self.with_cpu_wait(|exchange| {
            Vec::from_iter(
                counts.map(|count| exchange.ping_pong(count).as_secs_f64() * 1e6 / (2 * count) as f64),
            )
        });
        // Only the rank that serves times whole round trips.
        let own = Better::Lower.ranked(&mut values, 0.5).unwrap_or(f64::NAN);
        let theirs = self.swap(own);
        Measurement {
            value: if self.is_lower_rank { own } else { theirs },
            cpu_wait,
            wrong_messages: self.wrong_messages,
        }
    }

    /// One window of messages. The receiver times it, since a sender is done when a buffer has its data.
    fn transfer(&mut self, ways: Ways, count: usize, length: usize) -> Duration {
        let (to_send, to_receive) =
            (if ways.sends { count } else { 0 }, if ways.receives { count } else { 0 });
        let (ranks, peer) = (self.ranks, &self.peer);
        let (outgoing, slots) = self.payloads.buffers(to_receive, length);
        let timed = mpi::request::scope(|scope| {
            // With receives posted first, no message is unexpected, and the two directions overlap.
            let receives =
                Vec::from_iter(slots.map(|slot| peer.immediate_receive_into_with_tag(scope, slot, DATA)));
            let mut sends = Vec::with_capacity(to_send);
            swap(peer, 0u8);
            let started = Instant::now();
            // The peer sends only after this, so no data moves before the clock runs.
            swap(peer, 0u8);
            sends.extend((0..to_send).map(|_| peer.immediate_send_with_tag(scope, outgoing, DATA)));
            for receive in receives {
                receive.wait_without_status();
                ranks.progress();
            }
            let timed = started.elapsed();
            for send in sends {
                send.wait_without_status();
                ranks.progress();
            }
            timed
        });
        self.wrong_messages += self.payloads.check(to_receive, length);
        timed
    }

    fn ping_pong(&mut self, count: usize) -> Duration {
        let (size, peer) = (self.payloads.size(), &self.peer);
        let (outgoing, slots) = self.payloads.buffers(count, size);
        swap(peer, 0u8);
        let started = Instant::now();
        for slot in slots {
            if self.is_lower_rank {
                peer.send_with_tag(outgoing, DATA);
                peer.receive_into_with_tag(slot, DATA);
            } else {
                peer.receive_into_with_tag(slot, DATA);
                peer.send_with_tag(outgoing, DATA);
            }
            self.ranks.progress();
        }
        let timed = started.elapsed();
        self.wrong_messages += self.payloads.check(count, size);
        timed
    }

    /// Also gives the larger share of `work` for which either rank waited for a CPU.
    fn with_cpu_wait<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> (T, f32) {
        let (waited, started) = (cpu_wait(), Instant::now());
        let result = work(self);
        let share = cpu_wait().saturating_sub(waited).div_duration_f32(started.elapsed()).min(1.0);
        (result, (share.max(self.swap(share)) * 100.0).round() / 100.0)
    }

    fn swap<T: Equivalence + Copy>(&self, own: T) -> T {
        swap(&self.peer, own)
    }
}

fn swap<T: Equivalence + Copy>(peer: &Process, own: T) -> T {
    let mut theirs = own;
    send_receive_into_with_tags(&own, peer, CONTROL, &mut theirs, peer, CONTROL);
    theirs
}

/// `total` in pieces of at most `most`.
fn batches(total: u32, most: usize) -> impl Iterator<Item = usize> {
    (0..total as usize).step_by(most).map(move |done| most.min(total as usize - done))
}
