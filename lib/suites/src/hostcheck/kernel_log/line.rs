//! One line of a kernel log, in any of the styles of dmesg, syslog, the journal and `/dev/kmsg`.

/// The starts, and the telling words, of what tools print in place of a log that they could not get.
#[rustfmt::skip]
const TOOLS: [&str; 12] = ["dmesg:", "journalctl:", "sudo:", "[sudo]", "cat:", "bash:", "-bash:", "sh:", "ssh:", "srun:", "-- ", "Hint:"];
const REFUSALS: [&str; 7] =
    ["dmesg: ", "not found", "not permitted", "Permission denied", "No such file", "password", "ssh"];

#[derive(Debug, Default, PartialEq)]
pub struct Line<'a> {
    pub time: Option<&'a str>,
    /// `/dev/kmsg`'s count of records since boot.
    pub sequence: Option<u64>,
    pub message: &'a str,
}

/// `None` for a line that is not the kernel's.
pub fn parse(text: &str) -> Option<Line<'_>> {
    let mut line = Line { message: text.trim(), ..Line::default() };
    if line.message.is_empty() || TOOLS.iter().any(|tool| line.message.starts_with(tool)) {
        return None;
    }
    if let Some((priority, sequence, time, message)) = kmsg_record(line.message) {
        return (priority < 8).then_some(Line { time: Some(time), sequence: Some(sequence), message });
    }
    if let Some((priority, rest)) = line.message.strip_prefix('<').and_then(|rest| rest.split_once('>')) {
        line.message = Some(rest).filter(|_| priority.parse().is_ok_and(|priority: u32| priority < 8))?;
    }
    if let Some((facility, rest)) = decoded_level(line.message) {
        line.message = Some(rest).filter(|_| facility == "kern")?;
    }
    if let Some((header, message)) =
        line.message.split_once(" kernel: ").filter(|(header, _)| is_syslog_header(header))
    {
        line.time = header.rsplit_once(' ').map(|(time, _host)| time.trim_matches(['[', ']', ' ']));
        line.message = message.trim_start();
    } else if is_from_a_program(line.message) {
        return None;
    }
    // pdsh, clush and srun --label put the node or task first.
    if let Some((_, rest)) =
        line.message.split_once(": ").filter(|(label, rest)| !label.contains(' ') && stamp(rest).is_some())
    {
        line.message = rest;
    }
    while let Some((stamp, rest)) = stamp(line.message) {
        line.time = line.time.or(Some(stamp));
        line.message = rest.trim_start();
    }
    Some(line)
}

impl Line<'_> {
    /// Since the boot, where its time is given so.
    pub fn seconds(&self) -> Option<f64> {
        Some(self.time?.parse::<f64>().ok()? / if self.sequence.is_some() { 1e6 } else { 1.0 })
    }

    /// A file of prose, errors or binary data holds no fault, but is no evidence of health either.
    pub fn is_evidence(&self) -> bool {
        let text = self.message;
        let has_a_prefix = (text.contains(": ") && !text.starts_with(['"', '{']))
            || text.starts_with('[')
            || text.starts_with("Linux ")
            || text.contains("]: ");
        let is_refusal = || REFUSALS.iter().any(|words| text.contains(words));
        !text.contains(['\0', char::REPLACEMENT_CHARACTER])
            && (self.time.is_some() || (has_a_prefix && !is_refusal()))
    }
}

/// The number of a record of `/dev/kmsg`, whoever wrote it.
pub fn sequence(text: &str) -> Option<u64> {
    kmsg_record(text).map(|record| record.1)
}

/// `6,3964,206764307,-;text`
fn kmsg_record(text: &str) -> Option<(u32, u64, &str, &str)> {
    let (priority, rest) =
        text.split_once(',').filter(|_| text.starts_with(|first: char| first.is_ascii_digit()))?;
    let (header, message) = rest.split_once(';')?;
    let mut fields = header.split(',');
    Some((priority.parse().ok()?, fields.next()?.parse().ok()?, fields.next()?, message))
}

/// `kern  :warn  : text`
fn decoded_level(text: &str) -> Option<(&str, &str)> {
    let (facility, rest) = (text.get(..6)?, text.get(6..)?.strip_prefix(':')?);
    let levels = ["emerg", "alert", "crit", "err", "warn", "notice", "info", "debug"];
    let (level, rest) = rest.split_once(':')?;
    levels.contains(&level.trim()).then(|| (facility.trim(), rest.trim_start()))
}

fn is_syslog_header(header: &str) -> bool {
    let is_clock = |word: &str| {
        (word.matches(':').count() >= 2 || word.parse::<f64>().is_ok_and(|seconds| seconds > 1e9))
            && word.starts_with(|first: char| first.is_ascii_digit())
            && !word.ends_with(':')
    };
    let after_stamp = stamp(header).map(|(_, rest)| rest.split_whitespace().count());
    after_stamp.map_or_else(
        || header.split_whitespace().count() <= 6 && header.split_whitespace().any(is_clock),
        |words| words == 1,
    )
}

/// `Aug  8 01:33:26 host sshd[12]: text`
fn is_from_a_program(text: &str) -> bool {
    let header = text.split_once("]: ").and_then(|(start, _)| start.rsplit_once(' '));
    header.is_some_and(|(header, tag)| {
        tag.rsplit_once('[').is_some_and(|(_, pid)| pid.parse::<u32>().is_ok()) && is_syslog_header(header)
    })
}

/// A leading time: in brackets, or in ISO 8601.
fn stamp(text: &str) -> Option<(&str, &str)> {
    let Some(bracketed) = text.strip_prefix('[') else {
        let is_iso = matches!(text.as_bytes(), [b'1' | b'2', _, _, _, b'-', _, _, b'-', _, _, b'T', ..]);
        return text.split_once(' ').filter(|_| is_iso);
    };
    let (inside, rest) = bracketed.split_once(']')?;
    let is_time = inside.contains([':', '.'])
        && !inside.contains(['[', '_'])
        && inside.ends_with(|last: char| last.is_ascii_digit() || last == '>');
    // Some kernels add the caller's thread or CPU.
    let is_caller = inside.trim_start().strip_prefix(['T', 'C']).is_some_and(|id| id.parse::<u32>().is_ok());
    (is_time || is_caller).then(|| (inside.trim(), rest))
}

/// The PCI addresses in a message. NVIDIA leaves out the function, and the IOMMU the domain.
pub fn addresses(message: &str) -> impl Iterator<Item = String> {
    let words = message
        .split(|character: char| !character.is_ascii_alphanumeric() && !matches!(character, ':' | '.'));
    words.filter_map(|word| {
        let word = word.trim_start_matches("PCI:").trim_end_matches([':', '.']).to_ascii_lowercase();
        let digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_hexdigit()).then_some(part.len());
        match word.split([':', '.']).map(digits).collect::<Option<Vec<_>>>()?[..] {
            [4..=8, 2, 2, 1] => Some(word),
            [4..=8, 2, 2] if !word.contains('.') => Some(word + ".0"),
            [2, 2, 1] if word.contains(':') && word.contains('.') => Some(format!("0000:{word}")),
            _ => None,
        }
    })
}
