//! What has happened to a node, in a bounded number of lines.

use cvs_model::ledger::{Entry, Event, Ledger, Source, Time};
use cvs_model::text::shortened;

const MOST_ENTRIES: usize = 30;

/// What is there already is not added again.
pub fn add(ledger: &mut Ledger, node: &str, time: Time, source: Source, event: Event, words: &str) {
    let (entries, words) =
        (&mut ledger.nodes.entry(node.into()).or_default().time_line, shortened(words, 300));
    let is_alike = |entry: &Entry| (entry.source, entry.event, &entry.words) == (source, event, &words);
    if entries.iter().any(|entry| is_alike(entry) && (entry.since..=entry.time).contains(&time)) {
        return;
    }
    let place = entries.partition_point(|entry| entry.time <= time);
    match entries[..place].last_mut().filter(|last| is_alike(last)) {
        Some(last) => (last.time, last.count) = (time, last.count + 1),
        None => entries.insert(place, Entry { time, source, event, words, count: 1, since: time }),
    }
    if entries.len() > MOST_ENTRIES {
        // A failure or a repair is worth keeping for longer than a pass.
        let older = &entries[..MOST_ENTRIES / 2];
        entries.remove(older.iter().position(|entry| entry.event == Event::Pass).unwrap_or(0));
    }
}
