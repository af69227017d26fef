//! Config files as people write them. Strings become types here and nowhere later, and every complaint
//! names the file, the line, the key and the fix.

mod keys;
pub mod other_suites;
mod syntax;
pub mod units;
pub mod value;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Error, Result, anyhow, bail};

use crate::text::{self, shortened, suggestion};
pub use keys::{Object, Schema};
use syntax::{Entry, Value};

pub const MAX_BYTES: u64 = 4 << 20;
const MAX_WARNINGS: usize = 20;

/// The top-level keys that we read.
#[rustfmt::skip]
const SECTIONS: &[&str] = &[
    "host", "health", "agfhc", "transferbench", "rvs", "fabric", "ibperf", "rccl", "train", "config", "model_params", "training",
    "waivers", "preflight", "baseline", "sign_off", "causes",
];
/// Those that CVS's files have beside them.
#[rustfmt::skip]
const OTHER_SECTIONS: &[&str] = &[
    "schema_version", "framework", "gpu_arch", "enforce_thresholds", "threshold_json", "container", "sweep", "loss_curve",
    "scaling_baseline", "paths", "model",
];

pub struct ConfigFile {
    name: String,
    entries: Vec<Entry>,
    placeholders: Vec<(&'static str, String)>,
    warnings: RefCell<Vec<String>>,
}

impl ConfigFile {
    pub fn read(path: &Path, run_dir: &Path) -> Result<ConfigFile> {
        ConfigFile::of_text(path, &text::read_file(path, MAX_BYTES)?, run_dir)
    }

    pub fn of_text(path: &Path, text: &str, run_dir: &Path) -> Result<ConfigFile> {
        let variable = |name| std::env::var(name).ok().filter(|value: &String| !value.is_empty());
        let user = ["USER", "LOGNAME", "USERNAME"].into_iter().find_map(variable).unwrap_or("root".into());
        let placeholders = vec![
            ("{home}", variable("HOME").unwrap_or(format!("/home/{user}"))),
            ("{user-id}", user.clone()),
            ("{user}", user),
            ("{home-mount-dir}", "home".into()),
            ("{node-dir-name}", "root".into()),
            ("{run_dir}", run_dir.display().to_string()),
        ];
        let file = ConfigFile::parse(&path.display().to_string(), text)?;
        Ok(ConfigFile { placeholders, ..file })
    }

    pub fn parse(name: &str, text: &str) -> Result<ConfigFile> {
        let file = ConfigFile::unchecked(name, text)?;
        // A file of which nothing is read would pass a cluster against no limits at all.
        if let Some(first) =
            file.entries.first().filter(|_| !SECTIONS.iter().any(|section| file.has(section)))
        {
            let key = shortened(&first.key, 60);
            bail!(
                "{name}:{}: found \"{key}\" but no section that we read. Put the settings inside \
                 {{\"host\": {{...}}}}, {{\"fabric\": {{...}}}}, {{\"ibperf\": {{...}}}} or {{\"rccl\": {{...}}}}{}",
                first.line,
                suggestion(&key, SECTIONS.iter().copied())
            );
        }
        Section { known: [SECTIONS, OTHER_SECTIONS].concat(), ..file.top() }.finish()?;
        Ok(file)
    }

    /// A file that this one names, whose top-level keys are the user's to choose.
    pub fn beside(&self, name: &str) -> Result<ConfigFile> {
        let file = ConfigFile::of_any_keys(&Path::new(&self.name).with_file_name("").join(name))?;
        Ok(ConfigFile { placeholders: self.placeholders.clone(), ..file })
    }

    /// A file in the syntax of a config, which has none of its sections.
    pub fn of_any_keys(path: &Path) -> Result<ConfigFile> {
        let text = text::read_file(path, MAX_BYTES)?;
        // Its reader knows best what an empty one lacks.
        ConfigFile::unchecked(&path.display().to_string(), if text.trim().is_empty() { "{}" } else { &text })
    }

    fn unchecked(name: &str, text: &str) -> Result<ConfigFile> {
        let parsed = syntax::parse(text);
        let other = parsed.as_deref().map_or_else(|_| other_suites::of_text(text), other_suites::of_entries);
        if let Some((line, suite)) = other {
            bail!("{name}:{line}: this file is for {suite}");
        }
        let entries = parsed.map_err(|error| anyhow!("{name}: {error}"))?;
        Ok(ConfigFile { name: name.into(), entries, placeholders: Vec::new(), warnings: RefCell::default() })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn top(&self) -> Section<'_> {
        Section { file: self, path: String::new(), entries: &self.entries, known: Vec::new() }
    }

    /// Adds a warning about the file as a whole.
    pub fn warn(&self, message: &str) {
        self.warnings.borrow_mut().push(format!("{}: {message}", self.name));
    }

    pub fn has(&self, section: &str) -> bool {
        self.entries.iter().any(|entry| entry.has_key(section))
    }

    /// The line and the path of each key that is still CVS's `<changeme>`.
    pub fn unfilled(&self) -> Vec<String> {
        self.unfilled_within(&self.entries, "")
    }

    fn unfilled_within(&self, entries: &[Entry], path: &str) -> Vec<String> {
        let items =
            entries.iter().flat_map(|entry| entry.value.items().iter().map(move |item| (entry, item)));
        let places = items.flat_map(|(Entry { key, line, .. }, item)| match item {
            Value::Object(inner) => self.unfilled_within(inner, &format!("{path}{key}.")),
            Value::Scalar(text) if is_unfilled(text) => vec![format!("{}:{line}: {path}{key}", self.name)],
            _ => Vec::new(),
        });
        places.collect()
    }

    /// What was ignored so far.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = self.warnings.borrow().clone();
        if warnings.len() > MAX_WARNINGS {
            let more = warnings.drain(MAX_WARNINGS..).count();
            warnings.push(format!("{}: and {more} more", self.name));
        }
        warnings
    }
}

fn is_unfilled(text: &str) -> bool {
    text.to_lowercase().contains("<changeme>")
}

/// A JSON object. It remembers which keys were asked for, so that `finish` can name the others.
pub struct Section<'a> {
    file: &'a ConfigFile,
    path: String,
    entries: &'a [Entry],
    known: Vec<&'static str>,
}

/// Turns a scalar's text into a type, or says what to write instead.
pub trait Parse<T>: Fn(&str) -> Result<T, String> {}
impl<T, F: Fn(&str) -> Result<T, String>> Parse<T> for F {}

impl<'a> Section<'a> {
    pub fn get<T>(&mut self, key: &'static str, parse: impl Parse<T>) -> Result<Option<T>> {
        self.member(key)?.map(|member| member.get(parse)).transpose()
    }

    pub fn require<T>(&mut self, key: &'static str, parse: impl Parse<T>) -> Result<T> {
        self.get(key, parse)?.ok_or_else(|| anyhow!("{}{key} is missing; add it", self.start()))
    }

    /// A JSON list, or one value that stands for a list of one.
    pub fn list<T>(&mut self, key: &'static str, parse: impl Parse<T>) -> Result<Option<Vec<T>>> {
        self.member(key)?.map(|member| member.list(parse)).transpose()
    }

    /// Like `list`, but `"a, b"` is taken for `["a", "b"]`.
    pub fn words<T>(&mut self, key: &'static str, parse: impl Parse<T>) -> Result<Option<Vec<T>>> {
        let each =
            |text: &str| value::words(text)?.iter().map(|word| parse(word)).collect::<Result<Vec<T>, _>>();
        Ok(self.list(key, each)?.map(|lists| lists.into_iter().flatten().collect()))
    }

    /// For a key of `keys!` that has a reader of its own.
    pub fn by<T>(&mut self, key: &'static str, read: impl FnOnce(&mut Self, &'static str) -> T) -> T {
        read(self, key)
    }

    pub fn within<T>(
        &mut self,
        key: &'static str,
        read: impl FnOnce(Section<'a>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.section(key)?.map(read).transpose()
    }

    /// Takes keys that CVS has and we do without.
    pub fn accept(&mut self, keys: &[&'static str]) {
        self.known.extend(keys);
    }

    pub fn section(&mut self, key: &'static str) -> Result<Option<Section<'a>>> {
        self.member(key)?.map(|member| member.section()).transpose()
    }

    pub fn sections(&mut self, key: &'static str) -> Result<Vec<Section<'a>>> {
        self.member(key)?.map_or(Ok(Vec::new()), |member| member.sections())
    }

    /// Every entry, by its key in upper case. Keys outside `expected` are kept, with a warning.
    pub fn into_map<T: PartialEq>(
        self,
        expected: &[&str],
        parse: impl Parse<T>,
    ) -> Result<BTreeMap<String, T>> {
        let mut map = BTreeMap::new();
        for member in self.members().filter(Member::is_set) {
            let key = member.key().to_uppercase();
            if !expected.contains(&key.as_str()) {
                member.warn(&format!("is not a known name{}", suggestion(&key, expected.iter().copied())));
            }
            let value = member.get(&parse)?;
            if map.get(&key).is_some_and(|earlier| *earlier != value) {
                return Err(member.error("is given twice with different values; keep one"));
            }
            map.insert(key, value);
        }
        Ok(map)
    }

    /// The entries of an object whose keys are the user's to choose.
    pub fn members(&self) -> impl Iterator<Item = Member<'a>> {
        self.entries.iter().map(|entry| Member { file: self.file, path: self.path.clone(), entry })
    }

    /// Takes `key` as not given where it is empty, for a key whose documented default is spelt that way.
    pub fn get_unless_empty<T>(&mut self, key: &'static str, parse: impl Parse<T>) -> Result<Option<T>> {
        self.known.push(key);
        let is_set = self.entries.iter().any(|entry| entry.has_key(key) && !entry.value.is_empty());
        if is_set { self.get(key, parse) } else { Ok(None) }
    }

    /// An error about the object as a whole.
    pub fn complaint(&self, fix: &str) -> Error {
        anyhow!("{}: {fix}", self.start().trim_end_matches('.'))
    }

    /// The file, the first line and the path.
    fn start(&self) -> String {
        let line = self.entries.first().map(|entry| format!(":{}", entry.line)).unwrap_or_default();
        format!("{}{line}: {}", self.file.name, self.path)
    }

    /// Refuses a key that nobody asked for, which may be a misspelt limit.
    pub fn finish(self) -> Result<()> {
        self.other_members().next().map_or(Ok(()), |other| Err(other.unknown(&self.known)))
    }

    /// Like `finish`, where CVS has many keys that we do without: only one that is nearly ours is refused.
    pub fn finish_leniently(self) -> Result<()> {
        let is_near = |other: &Member| self.known.iter().any(|known| text::is_a_slip_for(other.key(), known));
        self.other_members().find(is_near).map_or(Ok(()), |other| Err(other.unknown(&self.known)))
    }

    /// Reads the keys of a type, and finishes.
    pub fn into_keys<T>(mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        read(&mut self).and_then(|keys| self.finish().map(|()| keys))
    }

    /// Like `finish`, for where ignoring an empty key would loosen a check.
    pub fn finish_strictly(self) -> Result<()> {
        if let Some(empty) = self.members().find(Member::is_empty) {
            return Err(empty.error("is empty; give it a value, or remove the key"));
        }
        self.finish()
    }

    fn other_members(&self) -> impl Iterator<Item = Member<'a>> {
        self.members().filter(|member| !self.known.iter().any(|key| member.entry.has_key(key)))
    }

    fn member(&mut self, key: &'static str) -> Result<Option<Member<'a>>> {
        self.known.push(key);
        let mut found = self.members().filter(|member| member.entry.has_key(key));
        let Some(first) = found.next() else { return Ok(None) };
        if let Some(second) = found.find(|other| other.entry.value != first.entry.value) {
            let line = first.entry.line;
            return Err(second.error(&format!("is also given on line {line}, with another value; keep one")));
        }
        Ok(Some(first).filter(Member::is_set))
    }
}

/// One key of a section, with its value.
pub struct Member<'a> {
    file: &'a ConfigFile,
    /// That of its section.
    path: String,
    entry: &'a Entry,
}

impl<'a> Member<'a> {
    pub fn key(&self) -> &'a str {
        &self.entry.key
    }

    pub fn is_null(&self) -> bool {
        self.entry.value == Value::Null
    }

    pub fn is_empty(&self) -> bool {
        self.entry.value.is_empty()
    }

    pub fn is_list(&self) -> bool {
        matches!(self.entry.value, Value::List(_))
    }

    pub fn is_section(&self) -> bool {
        matches!(self.entry.value, Value::Object(_))
    }

    /// Whether it is still CVS's `<changeme>`.
    pub fn is_unfilled(&self) -> bool {
        matches!(&self.entry.value, Value::Scalar(text) if is_unfilled(text))
    }

    pub fn sections(&self) -> Result<Vec<Section<'a>>> {
        self.entry.value.items().iter().map(|item| self.object(item)).collect()
    }

    pub fn get<T>(&self, parse: impl Parse<T>) -> Result<T> {
        self.scalar(&self.entry.value, &parse)
    }

    pub fn list<T>(&self, parse: impl Parse<T>) -> Result<Vec<T>> {
        self.entry.value.items().iter().map(|item| self.scalar(item, &parse)).collect()
    }

    pub fn section(&self) -> Result<Section<'a>> {
        self.object(&self.entry.value)
    }

    /// `message` follows the file, the line and the key.
    pub fn error(&self, message: &str) -> Error {
        let key = shortened(self.key(), 60);
        anyhow!("{}:{}: {}{key} {message}", self.file.name, self.entry.line, self.path)
    }

    /// The error for a key that is none of those `known`.
    pub fn unknown(&self, known: &[&str]) -> Error {
        let hint = Some(suggestion(self.key(), known.iter().copied())).filter(|hint| !hint.is_empty());
        let fix = hint.unwrap_or("; remove it, or start it with _ to make it a comment".into());
        self.error(&format!("is not a known key{fix}"))
    }

    pub fn warn(&self, message: &str) {
        self.file.warnings.borrow_mut().push(self.error(message).to_string());
    }

    /// Warns if it is not.
    fn is_set(&self) -> bool {
        if self.is_empty() {
            self.warn("is empty, and is ignored");
        }
        !self.is_empty()
    }

    fn scalar<T>(&self, value: &Value, parse: &impl Parse<T>) -> Result<T> {
        let text = match value {
            Value::Scalar(text) => text.clone(),
            Value::Null => String::new(),
            _ => return Err(self.error("is a list or an object; write a single value")),
        };
        let text = self.file.placeholders.iter().fold(text, |text, (name, value)| text.replace(name, value));
        let parsed = match is_unfilled(&text) {
            true => Err("write your own value, or remove the key".into()),
            false => parse(&text),
        };
        parsed.map_err(|fix| self.error(&format!("is \"{}\"; {fix}", shortened(&text, 60))))
    }

    fn object(&self, value: &'a Value) -> Result<Section<'a>> {
        let Value::Object(entries) = value else {
            return Err(self.error("is not an object; write its keys between { and }"));
        };
        let path = format!("{}{}.", self.path, self.key());
        Ok(Section { file: self.file, path, entries, known: Vec::new() })
    }
}
