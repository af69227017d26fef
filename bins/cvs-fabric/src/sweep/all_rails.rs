//! One rail's part in the test of all rails at once. Each rail has a launch of its own, since there may be no route
//! between them, and the ranks of a node keep in step outside MPI.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::ErrorKind;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cvs_model::record::Record;
use cvs_ranks::Ranks;
use cvs_suites::fabric::{Pass, Test, pairing};

use super::Sweep;
use super::pairs::Received;
use crate::exchange::{Exchange, Mover, Ways};
use crate::link::Link;

const TEST: Test = Test::AllRails;
/// Long against the difference between the rails' starts.
const LEAST_SECONDS: f64 = 0.25;
const LEAST_MESSAGES: u32 = 8;
const POLL: Duration = Duration::from_millis(50);

/// The ranks that the other rails' launches have on this node.
struct OtherRails {
    socket: UnixDatagram,
    others: Vec<SocketAddr>,
    timeout: Duration,
}

impl OtherRails {
    /// `meeting` tells these launches from any others on the node.
    fn new(meeting: (&str, &str), own: &str, rails: &[String], timeout: Duration) -> Result<OtherRails> {
        let address = |rail: &str| {
            let mut hasher = DefaultHasher::new();
            (meeting, rail).hash(&mut hasher);
            SocketAddr::from_abstract_name(format!("cvs-rail-{:x}", hasher.finish()))
        };
        let socket = UnixDatagram::bind_addr(&address(own)?).context("cannot open a local socket")?;
        socket.set_read_timeout(Some(POLL))?;
        socket.set_write_timeout(Some(POLL))?;
        let others = rails.iter().filter(|rail| *rail != own).map(|rail| address(rail));
        Ok(OtherRails { socket, others: others.collect::<Result<_, _>>()?, timeout })
    }

    /// Until each of them has come this far.
    fn wait(&self, ranks: &Ranks) -> Result<()> {
        let (started, mut untold, mut heard) = (Instant::now(), Vec::from_iter(&self.others), 0);
        while heard < self.others.len() || !untold.is_empty() {
            let seconds = self.timeout.as_secs();
            ensure!(
                started.elapsed() < self.timeout,
                "the launch on another rail did not come in {seconds} s"
            );
            ranks.progress();
            // One that has not started yet has no socket.
            untold.retain(|other| self.socket.send_to_addr(&[0], other).is_err());
            if heard < self.others.len() {
                match self.socket.recv(&mut [0]) {
                    Ok(_) => heard += 1,
                    Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                    Err(error) => return Err(error.into()),
                }
            }
        }
        Ok(())
    }
}

impl Sweep<'_> {
    /// Around a ring of the nodes, each way: the rails in turn, and then all at once, three times.
    pub(super) fn run_all_rails(&mut self) -> Result<()> {
        let (settings, ranks, endpoints) = (self.settings(), self.ranks, &self.setup.step.plan.endpoints);
        let (Some(own), Some(meeting)) = (&settings.rail, &self.setup.meeting) else {
            return self.save_trouble(TEST.name(), "it takes two rails or more, and cvs run fabric".into());
        };
        let node = &endpoints[ranks.rank() as usize].node;
        let others =
            match ranks.agree(OtherRails::new((meeting, node), own, &settings.rails, self.setup.timeout)) {
                Ok(others) => others,
                Err(error) => return self.save_trouble(TEST.name(), format!("{error:#}")),
            };
        let order = pairing::by_switch(endpoints);
        let place = order.iter().position(|&rank| rank == ranks.rank()).expect("each rank has a place");
        let [before, after] = [order.len() - 1, 1].map(|step| order[(place + step) % order.len()]);
        // Two nodes are a ring that is the same each way.
        let ways = [(before, after), (after, before)].into_iter().take(order.len().saturating_sub(1));

        let (mut payloads, mut results) = (self.payloads(TEST), Vec::new());
        // A clock must not run while its sender still waits for a slower link.
        let all = ranks.group(Some((0, 0)));
        let mut measure = |(from, to), messages, is_first_use| {
            let link = Link::in_a_ring(ranks, from, to);
            payloads.turn_to(&link, (0, 0));
            let mut exchange = Exchange::new(&link, &mut payloads, all.as_ref());
            exchange.is_back_to_back = true;
            exchange.bandwidth(Ways::BOTH, messages, is_first_use)
        };
        let first = measure((before, after), 1, true).map_or(0.0, |figure| figure.value);
        let fastest = ranks.gather(&first)?.into_iter().fold(0.0, f64::max);
        let enough = ranks.decide(|| (LEAST_SECONDS * fastest * 1e6 / settings.bsize as f64) as u32)?;

        let alone = settings.rails.iter().map(|rail| (rail == own).then_some(Pass::Control));
        let together = (0..=TEST.retests()).map(|attempt| Some(Pass::Retest(attempt)));
        let turns =
            Vec::from_iter(alone.chain(together).flat_map(|pass| ways.clone().map(move |way| (pass, way))));
        for (done, &(pass, way)) in (0..).zip(&turns) {
            if let Err(error) = ranks.agree(others.wait(ranks)) {
                return self.save_trouble(TEST.name(), format!("{error:#}"));
            }
            self.progress.show(done, turns.len() as u64, "turns of the rails, alone and at once");
            if let Some(pass) = pass {
                let figure = measure(way, enough.max(settings.biters.min(LEAST_MESSAGES)), false);
                results.extend(figure.map(|figure| (pass, Received { peer: way.0, gpus: None, figure })));
            }
        }
        for (pass, received) in results {
            let pairs = self.take_in(TEST, pass, received)?;
            self.journal.save(Record::Pairs(pairs))?;
        }
        Ok(())
    }
}
