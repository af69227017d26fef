//! Firmware's error records. One spans many lines and has one severity: the words "fatal" and "uncor"
//! in the register dump of a corrected record mean nothing.

use cvs_model::host::KernelEvent;

use super::line::{self, Line};

const MARK: &str = "[Hardware Error]:";
const HEADER: &str = "Hardware error from APEI";

#[derive(Default)]
pub struct Record {
    /// The `{7}` that starts each of its lines.
    tag: String,
    time: Option<String>,
    severity: Option<String>,
    /// What a record says whose `event severity` line was cut.
    section_severity: Option<String>,
    subject: Option<String>,
    device: Option<String>,
    previous_boot: bool,
}

#[derive(Default)]
pub struct Records {
    records: Vec<Record>,
    in_boot_table: bool,
}

impl Records {
    /// Takes the line if it belongs to a record.
    pub fn take(&mut self, line: &Line) -> bool {
        if line.message.starts_with("BERT: Error records from previous boot") {
            self.in_boot_table = true;
            return true;
        }
        let Some((before, text)) = line.message.split_once(MARK) else { return false };
        // amdgpu and the machine-check handler borrow the mark.
        if before.contains("amdgpu") || before.ends_with("mce: ") {
            return false;
        }
        let tag = before.rfind('{').filter(|_| before.ends_with('}')).map_or("", |start| &before[start..]);
        let (text, is_numbered) = (text.trim(), !tag.is_empty());
        let severity = text.strip_prefix("event severity:").map(str::trim);
        let starts_anew =
            |open: &Record| text.starts_with(HEADER) || (severity.is_some() && open.severity.is_some());
        // AMD's decoded machine checks have the bare mark too, with lines of their own.
        let is_field =
            ["Error ", "section", "device_id:", "It has been"].iter().any(|field| text.starts_with(field));
        if !(is_numbered || is_field || severity.is_some() || text.starts_with(HEADER)) {
            return false;
        }
        let open = self.records.iter().enumerate().rev().take(8).find(|(_, record)| record.tag == tag);
        let index = match open {
            Some((index, record)) if !starts_anew(record) => index,
            _ if !is_numbered && text.starts_with("Error ") && !text.contains("type:") => return false,
            _ => {
                let (time, previous_boot) = (line.time.map(String::from), self.in_boot_table && !is_numbered);
                self.records.push(Record { tag: tag.into(), time, previous_boot, ..Record::default() });
                self.records.len() - 1
            }
        };
        self.records[index].read(text, severity);
        true
    }

    pub fn into_events(self) -> impl Iterator<Item = KernelEvent> {
        self.records.into_iter().filter_map(Record::into_event)
    }
}

impl Record {
    fn read(&mut self, text: &str, severity: Option<&str>) {
        let first = |field: &mut Option<String>, value: Option<&str>| {
            *field = field.take().or(value.map(|value| value.trim().into()))
        };
        first(&mut self.severity, severity);
        let section = text.split_once(", type:").filter(|_| text.starts_with("Error "));
        first(&mut self.section_severity, section.map(|(_, kind)| kind));
        first(&mut self.subject, text.strip_prefix("section_type:"));
        let device = text.strip_prefix("device_id:").and_then(|rest| line::addresses(rest).next());
        first(&mut self.device, device.as_deref());
    }

    fn into_event(self) -> Option<KernelEvent> {
        let severity = self.severity.or(self.section_severity).unwrap_or("not shown".into());
        let kind = match severity.as_str() {
            "info" | "informational" => return None,
            _ if self.previous_boot => "apei-previous-boot",
            "corrected" | "not shown" => "apei-corrected",
            _ => "apei-uncorrected",
        };
        let subject = self.subject.as_deref().unwrap_or("no section is shown");
        let message = format!("{MARK} event severity: {severity}; {subject}");
        Some(KernelEvent {
            kind: kind.into(),
            site_row: None,
            device: self.device,
            time: self.time,
            message,
            count: 1,
        })
    }
}
