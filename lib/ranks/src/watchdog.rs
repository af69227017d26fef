//! MPI waits for ever for a peer that is cut off. This thread, which uses no MPI, ends the rank instead.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use cvs_launch::progress::{BETWEEN_SIGNALS, Signal};
use cvs_model::terminal::INCOMPLETE;

const POLL: Duration = Duration::from_millis(100);
const LONGEST_BETWEEN_HEARTBEATS: Duration = Duration::from_secs(10);
pub(crate) const DUE: u8 = 1;
pub(crate) const OVERDUE: u8 = 2;
/// The first rank to exit may take the job with it, so each leaves the others time to save their last words.
const LAST_WORDS: Duration = Duration::from_secs(2);
const NOBODY: u32 = u32::MAX;

#[derive(Default)]
struct Shared {
    progress: AtomicU64,
    rounds: AtomicU64,
    awaited: AtomicU32,
    /// The periods that have passed with no heartbeat.
    heartbeat_due: AtomicU8,
}

pub struct Watchdog(Arc<Shared>);

impl Watchdog {
    /// After `timeout` with no progress, calls `on_stall` with the awaited peer, and exits.
    /// A supervisor is told every few seconds whether this rank moves or waits.
    pub fn start(
        timeout: Duration,
        is_supervised: bool,
        on_stall: impl FnOnce(Option<u32>) + Send + 'static,
    ) -> Watchdog {
        let shared = Arc::new(Shared { awaited: NOBODY.into(), ..Shared::default() });
        let watched = shared.clone();
        if is_supervised {
            // A thread of its own, since printing may block.
            let watched = shared.clone();
            thread::spawn(move || watched.tell_the_supervisor());
        }
        thread::spawn(move || {
            watched.wait_for_a_stall(timeout);
            let awaited = Some(watched.awaited.load(Relaxed)).filter(|&peer| peer != NOBODY);
            // What stalled may be the file system, so this too may never return.
            thread::spawn(move || on_stall(awaited));
            thread::sleep(LAST_WORDS);
            // SAFETY: _exit touches no memory. Plain exit would run MPI's handlers under the stuck main thread.
            #[allow(unsafe_code)]
            unsafe {
                nix::libc::_exit(INCOMPLETE.into())
            }
        });
        Watchdog(shared)
    }

    #[inline]
    pub(crate) fn progress(&self) {
        // Only one thread counts, and a locked addition would show in a latency.
        self.0.progress.store(self.0.progress.load(Relaxed) + 1, Relaxed);
    }

    pub(crate) fn round_ended(&self) {
        self.progress();
        self.0.rounds.fetch_add(1, Relaxed);
        self.0.heartbeat_due.store(0, Relaxed);
    }

    pub(crate) fn waits_for(&self, peer: Option<u32>) {
        self.0.awaited.store(peer.unwrap_or(NOBODY), Relaxed);
    }

    #[inline]
    pub(crate) fn take_heartbeat(&self, urgency: u8) -> bool {
        self.0.heartbeat_due.load(Relaxed) >= urgency && self.0.heartbeat_due.swap(0, Relaxed) > 0
    }
}

impl Shared {
    fn tell_the_supervisor(&self) {
        let mut last = 0;
        loop {
            thread::sleep(BETWEEN_SIGNALS);
            let count = self.progress.load(Relaxed);
            Signal::send_pulse(std::mem::replace(&mut last, count) != count);
        }
    }

    fn wait_for_a_stall(&self, timeout: Duration) {
        let between_heartbeats = (timeout / 8).min(LONGEST_BETWEEN_HEARTBEATS);
        let (mut progress, mut round) = ((0, Instant::now()), (0, Instant::now()));
        while progress.1.elapsed() < timeout {
            thread::sleep(POLL);
            for (last, counter) in [(&mut progress, &self.progress), (&mut round, &self.rounds)] {
                let count = counter.load(Relaxed);
                if count != last.0 {
                    *last = (count, Instant::now());
                }
            }
            if round.1.elapsed() >= between_heartbeats {
                self.heartbeat_due.store((self.heartbeat_due.load(Relaxed) + 1).min(OVERDUE), Relaxed);
                round.1 = Instant::now();
            }
        }
    }
}
