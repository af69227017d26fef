//! Where a job's ranks ran and which of them waited, from the lines of srun, torchrun, NCCL and JAX.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use cvs_model::hostlist;
use cvs_model::job::{ErrorLine, Output};
use itertools::Itertools;

use crate::rank_lines::{number_after, rank_after, rank_of, task_of};

const MOST_ADDRESSES: usize = 100_000;

/// Each line that `Ranks::read` learns more from than its rank has one of these.
static MARKS: LazyLock<AhoCorasick> = LazyLock::new(|| {
    let marks = [
        "Init COMPLETE",
        "      :",
        "srun: error",
        "Bootstrap",
        "world size:",
        "enqueued",
        "/task:",
        " node ",
    ];
    AhoCorasick::new(marks).expect("they are few")
});

#[derive(Default)]
pub struct Ranks {
    output: Output,
    /// srun says where a task ran only once it has ended badly.
    node_of_task: BTreeMap<u32, String>,
    task_of_rank: BTreeMap<u32, u32>,
    node_of_address: BTreeMap<String, String>,
    /// The host and the rank of the entry of torchrun's summary that is being read.
    host: Option<String>,
    summed_up: Option<u32>,
    /// The ranks of the largest communicator so far. Only its numbers are the job's.
    communicator: u32,
}

/// As Slurm has it, with no domain.
fn host(word: &str) -> Option<String> {
    let name = word.split('.').next()?;
    let is_one = name.starts_with(char::is_alphabetic)
        && name.chars().all(|own| own.is_ascii_alphanumeric() || "-_".contains(own));
    (is_one && name.len() < 64).then(|| name.into())
}

fn word_after<'a>(line: &'a str, mark: &str) -> Option<&'a str> {
    Some(line.split_once(mark)?.1.split_whitespace().next()?.trim_end_matches([':', ',']))
}

/// The rank and the task that a line is of.
pub fn speaker(line: &str) -> (Option<u32>, Option<u32>) {
    (
        rank_of(line),
        task_of(line).or_else(|| rank_after(line, ": task ")).or_else(|| rank_after(line, ": tasks ")),
    )
}

/// Those that a line is of.
pub fn nodes_of(line: &str) -> Vec<String> {
    let of_srun = || word_after(line, "srun: error: ").filter(|_| line.contains(": task"));
    if let Some(Ok(nodes)) = word_after(line, "Node failure on ").or_else(of_srun).map(hostlist::expand) {
        return nodes;
    }
    // NCCL starts its lines with host:pid:thread.
    let of_nccl = || {
        line.split_once(" NCCL ")?.0.split_whitespace().filter(|word| !word.ends_with(':')).find_map(|word| {
            let mut fields = word.rsplit(':');
            let is_a_stamp = fields.by_ref().take(2).all(|field| field.parse::<u32>().is_ok());
            host(fields.next().filter(|_| is_a_stamp)?)
        })
    };
    let named =
        [" on node ", ", node ", "TERMINATED ON "].into_iter().find_map(|mark| host(word_after(line, mark)?));
    Vec::from_iter(named.or_else(of_nccl))
}

/// The NIC of one of NCCL's lines, or the GPU of one of Megatron's.
pub fn device_of(line: &str) -> Option<String> {
    let of_event = word_after(line, "NET/IB : ").and_then(|word| Some(word.split_once(':')?.0));
    let nic = word_after(line, " hca ").or(of_event).filter(|name| name.len() < 64).map(String::from);
    nic.or_else(|| Some(number_after(line, ", device ")?.to_string()))
}

/// `0000:1b:00.0`, of NCCL's `1b000`.
fn pci_address(bus_id: &str) -> Option<String> {
    let id = u64::from_str_radix(bus_id, 16).ok()?;
    Some(format!("{:04x}:{:02x}:{:02x}.{:x}", id >> 20, (id >> 12) & 0xff, (id >> 4) & 0xff, id & 0xf))
}

impl Ranks {
    /// Takes any line.
    pub fn read(&mut self, line: &str) {
        let (output, rank) = (&mut self.output, rank_of(line));
        output.ranks = output.ranks.max(rank.map_or(0, |rank| rank + 1));
        self.task_of_rank.extend(rank.and_then(|rank| Some((rank, task_of(line)?))));
        if !MARKS.is_match(line) {
            return;
        }
        if line.contains("Init COMPLETE") {
            let size = rank_after(line, " nranks ").unwrap_or(0);
            (self.communicator, output.ranks) = (self.communicator.max(size), output.ranks.max(size));
            let Some(rank) = rank_after(line, " rank ").filter(|_| size == self.communicator) else { return };
            output.hosts.extend(nodes_of(line).pop().map(|node| (rank, node)));
            output.gpus.extend(word_after(line, " busId ").and_then(pci_address).map(|gpu| (rank, gpu)));
        } else if let Some((_, rest)) = line.contains("      :").then(|| line.split_once("      :")).flatten()
        {
            // torchrun's summary: `host      : node01`, then `rank      : 11 (local_rank: 3)`.
            if line.contains("host      :") {
                self.host = rest.split_whitespace().next().and_then(host);
            } else if let Some((rank, node)) = rank_after(line, "rank      :").zip(self.host.take()) {
                output.hosts.insert(rank, node);
                self.summed_up = Some(rank);
                if let Some(number) = rank_after(rest, "local_rank:") {
                    output.gpus.entry(rank).or_insert(number.to_string());
                }
            }
        } else if line.contains("srun: error") {
            let tasks = word_after(line, ": task ").or(word_after(line, ": tasks ")).unwrap_or_default();
            let (tasks, nodes) =
                (hostlist::expand(&format!("t[{tasks}]")).unwrap_or_default(), nodes_of(line));
            if let [node] = &nodes[..] {
                self.node_of_task
                    .extend(tasks.iter().filter_map(|task| Some((rank_after(task, "t")?, node.clone()))));
            }
        } else if line.contains("NCCL INFO Bootstrap") && self.node_of_address.len() < MOST_ADDRESSES {
            // `Bootstrap: Using eth0:10.0.0.5<0>`
            let address =
                word_after(line, "Using ").and_then(|word| word.split_once(':')?.1.split('<').next());
            self.node_of_address.extend(address.map(String::from).zip(nodes_of(line).pop()));
        } else if let Some(size) = rank_after(line, "world size:") {
            output.ranks = output.ranks.max(size);
        } else if let Some((rank, begun)) =
            rank.and_then(|rank| Some((rank, number_after(line, "enqueued NCCL work:")?)))
        {
            match number_after(line, "completed NCCL work:") == Some(begun) {
                true => _ = output.idle.insert(rank),
                false => _ = output.waiting.entry(rank).or_default(),
            }
        } else if line.contains("/task:") {
            // JAX lists the tasks that did not come, one a line.
            let is_listed = line.trim_end().rsplit(' ').next().is_some_and(|word| word.starts_with("/job:"));
            output.awaited.extend(rank_after(line, "/task:").filter(|_| is_listed));
        } else if let Some(rank) =
            rank.filter(|rank| !output.hosts.contains_key(rank) && line.contains(" node "))
        {
            output.hosts.extend(nodes_of(line).pop().map(|node| (rank, node)));
        }
    }

    /// The rank whose signal a line of torchrun's summary gives.
    pub fn signalled(&self, line: &str) -> Option<u32> {
        self.summed_up.filter(|_| line.contains("traceback : Signal"))
    }

    /// Takes the line of a time-out.
    pub fn note_a_wait(&mut self, line: &str) {
        let collective = number_after(line, "SeqNum=").zip(word_after(line, "OpType=").map(String::from));
        if let Some(rank) = rank_of(line).or(task_of(line)) {
            let known = self.output.waiting.entry(rank).or_default();
            *known = known.take().or(collective);
        }
        // `Ranks 1, 5 failed to pass monitoredBarrier`, and `[1, 5] didn't join collective`.
        let list = |end: &str, start: &str| Some(line.split_once(end)?.0.rsplit_once(start)?.1);
        let absent = list(" failed to pass", ": Rank").or(list("] didn't join", "["));
        let absent = absent.into_iter().flat_map(|list| list.split([' ', ',', 's']));
        self.output.awaited.extend(absent.filter_map(|word| word.parse::<u32>().ok()));
    }

    /// A transfer that failed has two ends, and its line is of the one that noticed.
    pub fn nodes_and_peer_of(&self, line: &str) -> Vec<String> {
        let Some(peer) = word_after(line, "from peer ").or(word_after(line, "onnect to ")) else {
            return nodes_of(line);
        };
        let peer = peer.split('<').next().unwrap_or_default();
        let peer = self.node_of_address.get(peer).cloned().or_else(|| host(peer));
        Vec::from_iter(nodes_of(line).into_iter().chain(peer))
    }

    /// Under torchrun each node has one task, which is its launcher and no rank.
    fn are_tasks_ranks(&self) -> bool {
        let is_on_its_node = |(rank, node)| self.node_of_task.get(rank).is_none_or(|own| own == node);
        let is_shown =
            self.task_of_rank.keys().any(|rank| *rank > 0) || !self.node_of_task.values().all_unique();
        is_shown
            && self.task_of_rank.iter().all(|(rank, task)| rank == task)
            && self.output.hosts.iter().all(is_on_its_node)
    }

    /// Fills in what later lines have told of an error's place.
    pub fn place(&self, error: &mut ErrorLine) {
        let of_task = error.task.and_then(|task| self.node_of_task.get(&task));
        error.nodes.extend(of_task.filter(|_| error.nodes.is_empty()).cloned());
    }

    pub fn finish(mut self) -> Output {
        if self.are_tasks_ranks() {
            self.task_of_rank.extend(self.node_of_task.keys().map(|&task| (task, task)));
        }
        for (rank, task) in self.task_of_rank {
            self.output.ranks = self.output.ranks.max(rank + 1);
            if let Some(node) = self.node_of_task.get(&task) {
                self.output.hosts.entry(rank).or_insert(node.clone());
            }
        }
        self.output
    }
}
