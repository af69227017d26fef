//! One round on one rank: its servers and clients all at once, each with a deadline.
//!
//! A server's rank tells the client's when it listens. Each end tells the other when it has ended, and the round
//! lasts until it has heard that too, so no note outlives its round.

use std::collections::{BTreeSet, VecDeque};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use cvs_launch::supervisor::shell_line;
use cvs_model::ending::{Awaited, Ending};
use cvs_model::perftest::{Side, Way};
use cvs_node::child::{Child, CommandLine};
use cvs_node::{placement, sockets, survey};
use cvs_ranks::Ranks;
use cvs_suites::ibperf::is_port_taken;
use cvs_suites::ibperf::log::Reader;
use cvs_suites::ibperf::pairing::Pair;
use cvs_suites::ibperf::plan::{Case, Nic};
use cvs_suites::ibperf::rounds::Round;
use serde::{Deserialize, Serialize};

use crate::local_node::{self, LocalNode};
use crate::perftest::{self, FIRST_PORT};
use crate::setup::Setup;

/// perftest polls, and needs the CPUs.
const POLL: Duration = Duration::from_millis(20);
const BETWEEN_LOOKS_AT_THE_LINK: Duration = Duration::from_millis(500);
/// For an end to say what it saw, once the other has failed.
const LAST_WORDS: Duration = Duration::from_secs(1);
/// The NICs of a node have ports in one block, and move to the next block if theirs is taken.
const PORTS_IN_A_BLOCK: u16 = 64;
const MOST_BLOCKS: u16 = 8;
const MOST_LOG_BYTES: usize = 1 << 20;

/// With the NIC that it is for.
#[derive(Serialize, Deserialize)]
enum Note {
    Listening(usize, u16),
    Ended(usize, bool),
}

struct End {
    side: Side,
    has_ended: bool,
    child: Option<Child>,
    reader: Reader,
    log: String,
    looked_at_the_link: Instant,
    /// A server's, until it listens there.
    port: Option<u16>,
    block: u16,
    /// Whether it ended well, and when we heard.
    partner_ended: Option<(bool, Instant)>,
}

impl End {
    fn partner(&self) -> usize {
        self.side.client + self.side.server - self.side.nic()
    }
}

pub struct Runner<'a> {
    ranks: &'a Ranks,
    setup: &'a Setup,
    local: &'a LocalNode<'a>,
    case: &'a Case,
    refused: &'a BTreeSet<usize>,
    /// Those for this rank's other NICs.
    own_notes: VecDeque<Note>,
}

/// This rank's sides, each with its command and output. The NICs in `refused` reach their GPUs the second way.
pub fn run(
    ranks: &Ranks,
    setup: &Setup,
    local: &LocalNode,
    case_index: usize,
    round: &Round,
    refused: &BTreeSet<usize>,
) -> Result<Vec<(Side, String)>> {
    let mut runner = Runner {
        ranks,
        setup,
        local,
        case: &setup.settings.cases[case_index],
        refused,
        own_notes: VecDeque::new(),
    };
    let end = |&(client, server): &Pair, is_client| End {
        side: Side {
            case: case_index,
            round: round.number,
            is_retest: round.is_retest,
            is_repeat: round.is_repeat,
            client,
            server,
            is_client,
            ending: Ending::Halted,
            lost_its_link: false,
            wanted_gpu_memory: false,
            way: Way::Only,
            transcript: Default::default(),
        },
        has_ended: false,
        child: None,
        reader: Reader::default(),
        log: String::new(),
        looked_at_the_link: Instant::now(),
        port: None,
        block: 0,
        partner_ended: None,
    };
    let all = round.pairs.iter().flat_map(|pair| [end(pair, false), end(pair, true)]);
    let mut ends = Vec::from_iter(all.filter(|end| setup.settings.nics[end.side.nic()].rank == ranks.rank()));
    for server in ends.iter_mut().filter(|end| !end.side.is_client) {
        runner.start_server(server);
    }
    while ends.iter().any(|end| !end.has_ended || end.partner_ended.is_none()) {
        while let Some(note) =
            runner.own_notes.pop_front().map_or_else(|| ranks.poll(), |note| Ok(Some(note)))?
        {
            let (Note::Listening(nic, _) | Note::Ended(nic, _)) = note;
            let Some(end) = ends.iter_mut().find(|end| end.side.nic() == nic) else { continue };
            match note {
                Note::Listening(_, port) if !end.has_ended => runner.start(end, port),
                Note::Listening(..) => {}
                Note::Ended(_, is_well) => end.partner_ended = Some((is_well, Instant::now())),
            }
        }
        ends.iter_mut().filter(|end| !end.has_ended).try_for_each(|end| runner.tend(end))?;
        // A child has a deadline of its own. A rank that only waits for a dead one must stall.
        if ends.iter().any(|end| end.child.is_some()) {
            ranks.progress();
        }
        thread::sleep(POLL);
    }
    Ok(ends.into_iter().map(|end| (end.side, end.log)).collect())
}

impl Runner<'_> {
    fn nic(&self, index: usize) -> &Nic {
        &self.setup.settings.nics[index]
    }

    fn allowance(&self) -> Duration {
        perftest::length(self.local.config, self.case) + local_node::grace(self.local.flags)
    }

    fn tell(&mut self, nic: usize, note: Note) -> Result<()> {
        let rank = self.nic(nic).rank;
        if rank == self.ranks.rank() {
            self.own_notes.push_back(note);
            return Ok(());
        }
        self.ranks.post(rank, &note)
    }

    fn start_server(&self, end: &mut End) {
        let (nics, own) = (&self.setup.settings.nics, end.side.nic());
        let place =
            nics[..own].iter().filter(|other| other.node == nics[own].node).count() as u16 % PORTS_IN_A_BLOCK;
        let port =
            |block: u16| self.local.config.port.unwrap_or(FIRST_PORT) + place + block * PORTS_IN_A_BLOCK;
        end.block =
            (end.block..MOST_BLOCKS).find(|&block| !sockets::is_taken(port(block))).unwrap_or(MOST_BLOCKS);
        end.port = Some(port(end.block));
        self.start(end, port(end.block))
    }

    fn start(&self, end: &mut End, port: u16) {
        let (own, [client, server]) =
            (self.nic(end.side.nic()), [end.side.client, end.side.server].map(|nic| self.nic(nic)));
        let is_software = client.pci_id.is_none() || server.pci_id.is_none();
        let (command, way) =
            self.local.command(self.case, own, port, is_software, self.refused.contains(&end.side.nic()));
        let command =
            command.with(end.side.is_client.then(|| self.setup.address_for(client, server).to_string()));
        end.log += &format!("$ {}\n", shell_line(&command));
        // timeout ends it even if this rank is killed, and stdbuf keeps what it printed before it hung.
        let guard = (3 * self.allowance().as_secs()).to_string();
        let guarded =
            CommandLine::new(["timeout", "--kill-after=5", &guard, "stdbuf", "-oL"]).with(command.arguments);
        let guarded = CommandLine { set: command.set, ..guarded };
        // A child starts on its parent's CPUs, so its memory is near the NIC from the first touch.
        let _ = placement::pin(&self.local.cpus_near(own));
        // perftest has nothing to tidy up, and the others wait for one that a wedged driver holds.
        end.child
            .insert(Child::start(&guarded).with_grace(LAST_WORDS / 2))
            .expect(Awaited::End, self.allowance());
        let _ = placement::pin(&self.local.cpus);
        (end.side.wanted_gpu_memory, end.side.way) = (way.is_some(), way.unwrap_or_default());
        end.reader = Reader::new(self.local.site_rows);
    }

    fn tend(&mut self, end: &mut End) -> Result<()> {
        let take = |line: &str| {
            end.reader.read(line);
            if end.log.len() < MOST_LOG_BYTES {
                end.log.extend([line, "\n"]);
            }
        };
        if let Some(ending) = end.child.as_mut().and_then(|child| child.take_turn(Duration::ZERO, take)) {
            let may_move =
                matches!(ending, Ending::Exited(_)) && end.port.is_some() && end.block < MOST_BLOCKS;
            if !may_move || !is_port_taken(&end.reader.current().errors) {
                return self.finish(end, ending);
            }
            end.block += 1;
            self.start_server(end);
        }
        if let Some(child) = &mut end.child
            && let Some(port) =
                end.port.take_if(|&mut port| child.pid().is_some_and(|pid| sockets::is_listening(pid, port)))
        {
            child.expect(Awaited::End, self.allowance());
            self.tell(end.partner(), Note::Listening(end.partner(), port))?;
        }
        if end.looked_at_the_link.elapsed() >= BETWEEN_LOOKS_AT_THE_LINK {
            self.look_at_the_link(end);
        }
        let is_deserted = end
            .partner_ended
            .is_some_and(|(is_well, at)| end.child.is_none() || (!is_well && at.elapsed() >= LAST_WORDS));
        match &mut end.child {
            _ if !is_deserted && !end.side.lost_its_link => {}
            Some(child) => child.stop(Ending::Halted),
            None => self.finish(end, Ending::Halted)?,
        }
        Ok(())
    }

    fn look_at_the_link(&self, end: &mut End) {
        let nic = self.nic(end.side.nic());
        end.side.lost_its_link |= survey::has_lost_its_link(&nic.device, nic.port);
        end.looked_at_the_link = Instant::now();
    }

    fn finish(&mut self, end: &mut End, ending: Ending) -> Result<()> {
        end.child = None;
        self.look_at_the_link(end);
        end.log += &format!("# {ending:?}\n");
        let is_well = ending == Ending::Exited(0) && !end.side.lost_its_link;
        (end.has_ended, end.side.ending, end.side.transcript) = (true, ending, end.reader.current().clone());
        self.tell(end.partner(), Note::Ended(end.partner(), is_well))
    }
}
