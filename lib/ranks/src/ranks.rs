//! Ranks over MPI: agreeing, gathering and keeping rounds in step, under a watchdog.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use cvs_launch::task;
use cvs_model::terminal::{BAD_USAGE, INCOMPLETE, complain, remark};
use itertools::Itertools;
use mpi::datatype::{Partition, PartitionMut};
use mpi::environment::Universe;
use mpi::point_to_point::MatchedReceiveVec;
use mpi::request::{Request, StaticScope};
use mpi::topology::{Color, Process, SimpleCommunicator};
use mpi::traits::{Communicator, CommunicatorCollectives, Destination, Root, Source};
use mpi::{Count, Tag};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::watchdog::{self, Watchdog};

/// Lower tags are free for measurements.
const HEARTBEAT: Tag = 100;
const GREETING: Tag = 101;
const NOTE: Tag = 102;
const LONGEST_NAP: Duration = Duration::from_millis(5);

pub struct Ranks {
    world: SimpleCommunicator,
    watchdog: Watchdog,
    heartbeats: RefCell<Vec<Request<'static, [u8]>>>,
    /// Dropping it finalises MPI, which waits for every rank; so after an error, abort.
    _universe: Universe,
}

impl Ranks {
    pub fn join(watchdog: Watchdog) -> Result<Ranks> {
        let universe = mpi::initialize().context("MPI is already initialised")?;
        let report_panic = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            report_panic(panic);
            SimpleCommunicator::world().abort(INCOMPLETE.into());
        }));
        watchdog.progress();
        let (world, heartbeats) = (universe.world(), RefCell::default());
        Ok(Ranks { world, watchdog, heartbeats, _universe: universe })
    }

    pub fn rank(&self) -> u32 {
        self.world.rank() as u32
    }

    pub fn size(&self) -> u32 {
        self.world.size() as u32
    }

    pub fn library() -> Option<String> {
        let version = mpi::environment::library_version().ok()?;
        Some(version.split([',', '\n', '\0']).next()?.split_whitespace().join(" "))
    }

    /// Ends every rank, for an error of which the others know nothing.
    pub fn abort(&self, error: &anyhow::Error) -> ! {
        remark(&format!("{}: {error:#}", task::node_name()));
        self.world.abort(INCOMPLETE.into())
    }

    /// The exit code of a set-up that failed with the same error at all ranks. The first prints it before they part,
    /// since the launcher kills the others once one has ended.
    pub fn refuse(&self, error: anyhow::Error) -> Result<u8> {
        if self.rank() == 0 {
            complain(&error, BAD_USAGE);
        }
        self.barrier();
        Ok(BAD_USAGE)
    }

    /// The peer of an exchange. Until the next barrier, a stall is put down to waiting for it.
    pub fn turn_to(&self, peer: u32) -> Process<'_> {
        self.watchdog.waits_for(Some(peer));
        self.world.process_at_rank(peer as i32)
    }

    /// Notes that data moved, and every few seconds tells the other ranks.
    pub fn progress(&self) {
        self.note_progress(watchdog::DUE);
    }

    /// The same within a timed loop. It tells them only if the loop has lasted for seconds.
    #[inline]
    pub fn progress_while_timing(&self) {
        self.note_progress(watchdog::OVERDUE);
    }

    #[inline]
    fn note_progress(&self, urgency: u8) {
        self.watchdog.progress();
        if self.watchdog.take_heartbeat(urgency) {
            self.send_heartbeats();
        }
    }

    /// Ranks that wait for the round to end cannot see that it is slow and not stuck, so they are told.
    #[cold]
    fn send_heartbeats(&self) {
        let others = (0..self.size()).filter(|&rank| rank != self.rank());
        let send = |rank| self.send_empty(rank, HEARTBEAT);
        let unfinished = self.heartbeats.take().into_iter().filter_map(|request| request.test().err());
        self.heartbeats.replace(unfinished.chain(others.map(send)).collect());
    }

    /// Sends to each of `peers`, and calls `on_heard` as each one's message comes. No dead peer holds up another.
    pub(crate) fn greet(&self, peers: &BTreeSet<u32>, on_heard: impl Fn(u32)) {
        let sends = peers.iter().map(|&peer| self.send_empty(peer, GREETING)).collect_vec();
        let mut heard = 0;
        while heard < peers.len() {
            match self.receive_empty(GREETING) {
                Some(peer) => {
                    on_heard(peer);
                    heard += 1;
                }
                None => thread::sleep(Duration::from_millis(1)),
            }
        }
        sends.into_iter().for_each(Request::wait_without_status);
    }

    fn send_empty(&self, peer: u32, tag: Tag) -> Request<'static, [u8]> {
        self.world.process_at_rank(peer as i32).immediate_send_with_tag(StaticScope, &[0u8; 0][..], tag)
    }

    /// The sender of one that has come, if any has.
    fn receive_empty(&self, tag: Tag) -> Option<u32> {
        let (message, status) = self.world.any_process().immediate_matched_probe_with_tag(tag)?;
        message.matched_receive_into(&mut [0u8; 0][..]);
        self.watchdog.progress();
        Some(status.source_rank() as u32)
    }

    fn take_heartbeats(&self) {
        while self.receive_empty(HEARTBEAT).is_some() {}
    }

    /// Sends a few bytes to another rank, which every MPI does without waiting for it.
    pub fn post(&self, peer: u32, note: &impl Serialize) -> Result<()> {
        self.turn_to(peer).send_with_tag(&serde_json::to_vec(note)?[..], NOTE);
        Ok(())
    }

    /// A note that has come, if any has.
    pub fn poll<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        self.take_heartbeats();
        let Some(note) = self.world.any_process().immediate_matched_probe_with_tag(NOTE) else {
            return Ok(None);
        };
        self.watchdog.progress();
        serde_json::from_slice(&note.matched_receive_vec::<u8>().0).context("a note arrived damaged")
    }

    /// Waits for all ranks. It sleeps where MPI would spin, so that those still measuring have the CPUs.
    pub fn barrier(&self) {
        self.watchdog.waits_for(None);
        let (mut barrier, started) = (self.world.immediate_barrier(), Instant::now());
        while let Err(unfinished) = barrier.test() {
            barrier = unfinished;
            self.take_heartbeats();
            thread::sleep((started.elapsed() / 10).min(LONGEST_NAP));
        }
        self.watchdog.round_ended();
    }

    /// Every rank's value at rank 0, in order; nothing at the others.
    pub fn gather<T: Serialize + DeserializeOwned>(&self, value: &T) -> Result<Vec<T>> {
        let (root, bytes) = (self.world.process_at_rank(0), serde_json::to_vec(value)?);
        let length = Count::try_from(bytes.len())?;
        self.barrier();
        if self.rank() != 0 {
            root.gather_into(&length);
            root.gather_varcount_into(&bytes[..]);
            return Ok(Vec::new());
        }
        let mut lengths = vec![0; self.size() as usize];
        root.gather_into_root(&length, &mut lengths[..]);
        let (starts, total) = starts(&lengths)?;
        let mut all = vec![0u8; total];
        let mut partition = PartitionMut::new(&mut all[..], &lengths[..], &starts[..]);
        root.gather_varcount_into_root(&bytes[..], &mut partition);
        let pieces =
            starts.iter().zip(&lengths).map(|(&start, &length)| &all[start as usize..][..length as usize]);
        pieces.map(serde_json::from_slice).try_collect().context("gathered results arrived damaged")
    }

    /// What rank 0 decides, at every rank.
    pub fn decide<T: Serialize + DeserializeOwned>(&self, decision: impl FnOnce() -> T) -> Result<T> {
        let root = self.world.process_at_rank(0);
        let mut bytes = if self.rank() == 0 { serde_json::to_vec(&decision())? } else { Vec::new() };
        self.barrier();
        let mut length = bytes.len() as u64;
        root.broadcast_into(&mut length);
        bytes.resize(length as usize, 0);
        root.broadcast_into(&mut bytes[..]);
        serde_json::from_slice(&bytes).context("rank 0's decision arrived damaged")
    }

    /// The same, where every rank also gets rank 0's error.
    pub fn try_to_decide<T: Serialize + DeserializeOwned>(
        &self,
        decision: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.decide(|| decision().map_err(|error| format!("{error:#}")))?.map_err(anyhow::Error::msg)
    }

    /// This rank's hand of those that rank 0 deals, one for each rank.
    pub fn deal<T: Serialize + DeserializeOwned>(&self, hands: impl FnOnce() -> Vec<T>) -> Result<T> {
        let root = self.world.process_at_rank(0);
        let hands = if self.rank() == 0 { hands() } else { Vec::new() };
        let hands = hands.iter().map(serde_json::to_vec).collect::<Result<Vec<_>, _>>()?;
        let lengths = hands.iter().map(|hand| Count::try_from(hand.len())).collect::<Result<Vec<_>, _>>()?;
        self.barrier();
        let (mut length, mut own): (Count, _) = (0, Vec::new());
        if self.rank() == 0 {
            root.scatter_into_root(&lengths[..], &mut length);
            own.resize(length as usize, 0u8);
            let (all, starts) = (hands.concat(), starts(&lengths)?.0);
            let partition = Partition::new(&all[..], &lengths[..], &starts[..]);
            root.scatter_varcount_into_root(&partition, &mut own[..]);
        } else {
            root.scatter_into(&mut length);
            own.resize(length as usize, 0);
            root.scatter_varcount_into(&mut own[..]);
        }
        serde_json::from_slice(&own).context("rank 0's decision arrived damaged")
    }

    /// Called by all. Those that give the same first number form a group, in the order of the second.
    pub fn group(&self, seat: Option<(u32, u32)>) -> Option<SimpleCommunicator> {
        self.barrier();
        let (color, key) =
            seat.map_or((Color::undefined(), 0), |(group, place)| (Color::with_value(group as i32), place));
        self.world.split_by_color_with_key(color, key as i32)
    }

    /// This rank's value if every rank has one, or else the first rank's error, at all of them.
    pub fn agree<T>(&self, own: Result<T>) -> Result<T> {
        let node = task::node_name();
        let errors = self.gather(&own.as_ref().err().map(|error| format!("{node}: {error:#}")))?;
        match self.decide(|| errors.into_iter().flatten().next())? {
            Some(error) => bail!(error),
            None => own,
        }
    }
}

/// Where pieces of these lengths start when they are joined, and the whole length.
fn starts(lengths: &[Count]) -> Result<(Vec<Count>, usize)> {
    let mut starts = Vec::new();
    let total = lengths.iter().try_fold(0, |start: Count, length| {
        starts.push(start);
        start.checked_add(*length)
    });
    Ok((starts, total.context("the results are too large for one message")? as usize))
}

impl Drop for Ranks {
    fn drop(&mut self) {
        self.heartbeats.take().into_iter().for_each(Request::wait_without_status);
    }
}
