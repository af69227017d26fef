//! `mpirun --tag-output` forwards what a rank has written so far, so one line may hold pieces of several ranks'.

use std::borrow::Cow;
use std::collections::BTreeMap;

/// A piece that comes after this much is dropped. No line that we look for is longer.
const MOST_BYTES: usize = 2_000;
const MOST_UNFINISHED_LINES: usize = 10_000;
const MOST_TAG_BYTES: usize = 300;

/// The start of each rank's unfinished line, by its tag.
#[derive(Default)]
pub struct Fragments(BTreeMap<String, String>);

/// Where the first tag such as `[1,0]<stdout>:` starts and ends.
fn first_tag(text: &str) -> Option<(usize, usize)> {
    let middle = text.find("]<std")?;
    let (start, end) = (text[..middle].rfind('[')?, middle + text[middle..].find(">:")? + 2);
    (end - start <= MOST_TAG_BYTES).then_some((start, end))
}

impl Fragments {
    /// The line that `text` ends, with its tag. The other pieces wait for their own ends.
    pub fn join<'a>(&mut self, text: &'a str) -> Cow<'a, str> {
        let Some((start, end)) = first_tag(text) else { return text.into() };
        let (mut tag, mut rest) = (&text[start..end], &text[end..]);
        if self.0.is_empty() && first_tag(rest).is_none() {
            return text.into();
        }
        while let Some((start, end)) = first_tag(rest) {
            if self.0.len() < MOST_UNFINISHED_LINES {
                let (earlier, piece) = (self.0.entry(tag.into()).or_default(), &rest[..start]);
                earlier
                    .push_str(&piece[..piece.floor_char_boundary(MOST_BYTES.saturating_sub(earlier.len()))]);
            }
            (tag, rest) = (&rest[start..end], &rest[end..]);
        }
        format!("{tag}{}{rest}", self.0.remove(tag).unwrap_or_default()).into()
    }

    pub fn leftovers(self) -> impl Iterator<Item = String> {
        self.0.into_iter().map(|(tag, piece)| tag + &piece)
    }
}
