//! How a pattern is held against a line.
//!
//! `*` stands for any text. A pattern in lower case matches in any case. The kernel's lines are matched by whole words,
//! with punctuation dropped, so that "change" is no "hang"; there `#` stands for a number above zero.

use cvs_model::site_row::Log;

use super::row::List;

/// `lower` is the line in lower case.
pub fn occurs(log: Log, pattern: &str, line: &str, lower: &str) -> bool {
    if log == Log::Kernel {
        let mut line = &words(lower)[..];
        let fits = |(wanted, word): (&&str, &&str)| {
            wanted == word || (*wanted == "#" && word.parse().is_ok_and(|count: u64| count > 0))
        };
        return pattern.split('*').map(pattern_words).filter(|run| !run.is_empty()).all(|run| {
            let start = line.windows(run.len()).position(|window| run.iter().zip(window).all(fits));
            start.inspect(|start| line = &line[start + run.len()..]).is_some()
        });
    }
    let line = if pattern.bytes().any(|byte| byte.is_ascii_uppercase()) { line } else { lower };
    pattern.split('*').try_fold(line, |rest, piece| Some(rest.split_once(piece)?.1)).is_some()
}

/// A text that every line has which the pattern matches, in lower case.
pub fn keyword(log: Log, pattern: &str) -> String {
    let pieces = if log == Log::Kernel { words(pattern) } else { pattern.split('*').collect() };
    pieces.into_iter().max_by_key(|piece| piece.len()).unwrap_or_default().to_ascii_lowercase()
}

fn is_of_a_word(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

pub fn words(text: &str) -> Vec<&str> {
    text.split(|letter| !is_of_a_word(letter)).filter(|word| !word.is_empty()).collect()
}

fn pattern_words(text: &str) -> Vec<&str> {
    text.split(' ').flat_map(|piece| if piece == "#" { vec![piece] } else { words(piece) }).collect()
}

/// That of an error in a vendor's list, from a line in lower case.
pub fn number(list: List, lower: &str) -> Option<u32> {
    let after = |mark| Some(lower.split_once(mark)?.1);
    let rest = match list {
        // `nvrm: xid (pci:0000:9b:00): 119, ...`
        List::Xid => after("nvrm: xid (")?.split_once(')')?.1,
        List::Sxid => after("sxid (")?.split_once(')')?.1,
        // `with error 12,`, `status=12 ` or `status=ibv_wc_retry_exc_err(12)`
        List::Status => {
            let of_nccl = || ["status=", "with error "].map(|mark| after("got completion")?.split_once(mark));
            let rest = after("failed status").or_else(|| Some(of_nccl().into_iter().flatten().next()?.1))?;
            let is_bare = rest.trim_start().starts_with(|first: char| first.is_ascii_digit());
            if is_bare { rest } else { rest.split_once('(')?.1 }
        }
    };
    words(rest).first()?.parse().ok()
}
