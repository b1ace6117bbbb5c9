//! Gives each key's typed value, and gathers mistakes instead of stopping at the first.

use std::collections::BTreeMap;

use super::entry::{Entry, Syntax, ValueOrigin};
use super::key::{AnyKey, Fallback, Key, Show};
use super::kinds::Kind;
use super::text::printable;
use super::value::Value;
use crate::error::{Error, ErrorKind};
use crate::limits::MAX_MISTAKES;

pub(crate) struct KeyReader<'a> {
    entries: &'a BTreeMap<String, Entry>,
    /// Each mistake has the `order` of its entry.
    mistakes: Vec<(usize, String)>,
    notes: Vec<String>,
}

impl<'a> KeyReader<'a> {
    pub(super) fn new(entries: &'a BTreeMap<String, Entry>) -> Self {
        Self { entries, mistakes: Vec::new(), notes: Vec::new() }
    }

    /// The entry that sets `key`. An empty value takes back an earlier one.
    pub(super) fn entry(&self, key: &AnyKey) -> Option<&'a Entry> {
        self.mention(key).filter(|entry| !entry.value.as_ref().is_ok_and(Value::is_empty))
    }

    /// As `entry`, for the few keys whose empty value means something.
    pub(super) fn mention(&self, key: &AnyKey) -> Option<&'a Entry> {
        self.entries.get(key.name)
    }

    pub(crate) fn is_set(&self, key: &AnyKey) -> bool {
        self.entry(key).is_some()
    }

    /// Returns `None` if the key is unset or wrong. A wrong value is recorded as a mistake.
    pub(crate) fn optional<K: Kind + 'static>(&mut self, key: &Key<K>) -> Option<K::Output> {
        let entry = self.entry(key)?;
        let value = entry.value.clone().and_then(|value| without_strays(key, entry, value));
        value.and_then(|value| key.kind.parse(&value)).map_err(|why| self.refuse(key, why)).ok()
    }

    /// Reads a key that has a default. The default also stands in for a wrong value so that checking can go on.
    pub(crate) fn value<K: Kind + 'static>(&mut self, key: &Key<K>) -> K::Output {
        self.optional(key).unwrap_or_else(|| {
            let Fallback::Is(default) = key.fallback else { unreachable!("{} has no default", key.name) };
            key.kind.parse(&Value::text(default)).expect("a default is a valid value")
        })
    }

    pub(crate) fn refuse(&mut self, key: &AnyKey, why: impl AsRef<str>) {
        let entry = self.mention(key);
        self.mistakes.push((entry.map_or(usize::MAX, |entry| entry.order), about(entry, key.name, why.as_ref())));
    }

    /// Refuses `key` if `other` is set too.
    pub(crate) fn refuse_both(&mut self, key: &AnyKey, other: &AnyKey, why: &str) {
        if self.is_set(key) && self.is_set(other) {
            self.conflict(key, other, why);
        }
    }

    pub(crate) fn conflict(&mut self, key: &AnyKey, other: &AnyKey, why: &str) {
        let place = match self.entry(other).map(|entry| &entry.origin) {
            Some(origin @ (ValueOrigin::File { .. } | ValueOrigin::Variable(_))) => format!(" ({origin})"),
            _ => String::new(),
        };
        self.refuse(key, format!("conflicts with `{}`{place}: {why}", other.name));
    }

    /// Notes that `key`, if it is set, does nothing.
    pub(crate) fn unused(&mut self, key: &AnyKey, why: &str) {
        if let Some(entry) = self.entry(key) {
            self.notes.push(about(Some(entry), key.name, &format!("has no effect: {why}")));
        }
    }

    pub(crate) fn note(&mut self, key: &AnyKey, note: &str) {
        self.notes.push(about(self.mention(key), key.name, note));
    }

    /// Records a mistake in an entry that belongs to no key of the table.
    pub(super) fn refuse_entry(&mut self, entry: &Entry, message: String) {
        self.mistakes.push((entry.order, placed(&entry.origin, message)));
    }

    /// Records a note on an entry that belongs to no key of the table.
    pub(super) fn note_entry(&mut self, entry: &Entry, message: String) {
        self.notes.push(placed(&entry.origin, message));
    }

    /// Returns the notes, or every mistake.
    pub(super) fn finish(mut self) -> Result<Vec<String>, Error> {
        if self.mistakes.is_empty() {
            return Ok(self.notes);
        }
        self.mistakes.sort_by_key(|&(order, _)| order);
        Err(report(self.mistakes.into_iter().map(|(_, mistake)| mistake).collect()))
    }
}

/// A properties file has neither quotes nor comments after a value, but people write both. Where the value's type
/// shows that they are no part of it they are dropped; where it cannot, they are refused.
fn without_strays(key: &AnyKey, entry: &Entry, value: Value) -> Result<Value, String> {
    let in_properties = matches!(entry.origin, ValueOrigin::File { syntax: Syntax::Properties, .. });
    if !in_properties || key.show != Show::Value {
        return Ok(value);
    }
    let text = value.text.trim();
    let comment = text.match_indices('#').find(|&(at, _)| text[..at].ends_with(char::is_whitespace));
    let bare = comment.map_or(text, |(at, _)| text[..at].trim_end());
    let unquoted = ['"', '\''].iter().find_map(|&quote| bare.strip_prefix(quote)?.strip_suffix(quote));
    match (key.kind.is_free_text(), comment, unquoted) {
        (true, Some(_), _) => Err("in a properties file a comment needs a line of its own".into()),
        (true, _, Some(_)) => Err("in a properties file the quotes would be part of the value; remove them".into()),
        _ => Ok(Value::text(unquoted.unwrap_or(bare))),
    }
}

fn about(entry: Option<&Entry>, name: &str, text: &str) -> String {
    match entry {
        Some(entry) => placed(&entry.origin, format!("{}: {text}", printable(&entry.key))),
        None => format!("{name}: {text}"),
    }
}

pub(super) fn placed(origin: &ValueOrigin, text: String) -> String {
    if matches!(origin, ValueOrigin::File { .. } | ValueOrigin::Variable(_)) {
        format!("{origin}: {text}")
    } else {
        text
    }
}

pub(super) fn report(mistakes: Vec<String>) -> Error {
    let message = match mistakes.len() {
        1 => mistakes.concat(),
        count => {
            let shown = mistakes[..count.min(MAX_MISTAKES)].join("\n  ");
            let more = if count > MAX_MISTAKES { format!("\n  and {} more", count - MAX_MISTAKES) } else { "".into() };
            format!("{count} mistakes in the configuration:\n  {shown}{more}")
        }
    };
    Error::new(ErrorKind::Config, message)
}
