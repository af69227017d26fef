//! Messages of any length from a task to its supervisor, through the launcher's output.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};

use crate::terminal::say;

const MARK: &str = "@cvs-relay ";
/// srun mixes the lines of its tasks once they pass 1,024 bytes.
const PIECE_BYTES: usize = 600;

/// `topic` has no space, and `text` no line break.
pub fn send(topic: &str, mut text: &str) {
    let id = RandomState::new().hash_one(std::process::id());
    while text.len() > PIECE_BYTES {
        let piece;
        (piece, text) = text.split_at(text.floor_char_boundary(PIECE_BYTES));
        say(&format!("{MARK}{id:x} + {piece}$"));
    }
    say(&format!("{MARK}{id:x} {topic} {text}$"));
}

/// The pieces of the messages that have begun.
#[derive(Default)]
pub struct Inbox(BTreeMap<String, String>);

impl Inbox {
    pub fn is_for_it(line: &str) -> bool {
        line.contains(MARK)
    }

    /// The topic and text of the message that `line` ends.
    pub fn take<'a>(&mut self, line: &'a str) -> Option<(&'a str, String)> {
        let (id, rest) = line.split_once(MARK)?.1.strip_suffix('$')?.split_once(' ')?;
        let (topic, piece) = rest.split_once(' ')?;
        if topic == "+" {
            self.0.entry(id.into()).or_default().push_str(piece);
            return None;
        }
        Some((topic, self.0.remove(id).unwrap_or_default() + piece))
    }
}
