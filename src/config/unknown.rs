//! Deals with the entries that belong to no key of the table: the user's own, other clients', and mistakes.

use std::collections::BTreeMap;

use super::entry::{Entry, Syntax, ValueOrigin};
use super::ignored;
use super::reader::KeyReader;
use super::table::Table;
use super::text::{nearest, printable};
use super::value::Value;
use crate::limits::{MAX_ECHOED_CHARS, MAX_MISTAKES};

pub(super) fn check(table: Table, entries: &BTreeMap<String, Entry>, reader: &mut KeyReader<'_>) {
    let mut others: Vec<_> = entries.iter().filter(|(name, _)| table.find(name).is_none()).collect();
    others.sort_by_key(|(_, entry)| entry.order);
    let mut unknown = 0;
    for (name, entry) in others {
        if table.leaves_to_others(name) {
            if let Err(why) = &entry.value {
                reader.refuse_entry(entry, format!("{}: {why}", printable(&entry.key)));
            }
        } else if let Some(why) = ignored::refusal(name) {
            // A dump of another client's settings lists such a key with a value that asks for nothing.
            let asks_for_nothing = |value: &Value| ["", "false", "null"].contains(&value.text.trim());
            if entry.value.as_ref().is_ok_and(asks_for_nothing) {
                reader.note_entry(entry, format!("{}: has no effect: {why}", printable(&entry.key)));
            } else {
                reader.refuse_entry(entry, format!("{}: cannot be honoured: {why}", printable(&entry.key)));
            }
        } else if let Some(why) = ignored::reason(name) {
            reader.note_entry(entry, format!("{}: has no effect: {why}", printable(&entry.key)));
        } else {
            // A suggestion is costly, and only the first mistakes are shown.
            unknown += 1;
            let why = if unknown <= MAX_MISTAKES { unknown_key(table, entry) } else { String::new() };
            reader.refuse_entry(entry, why);
        }
    }
}

/// Words the mistake for an unknown key.
fn unknown_key(table: Table, entry: &Entry) -> String {
    let key = &entry.key;
    let is_toml = matches!(entry.origin, ValueOrigin::File { syntax: Syntax::Toml, .. });
    let advice = if let Some(advice) = for_spring_boot(table, key).or_else(|| misplaced(table, key, is_toml)) {
        advice
    } else if let Some(name) = nearest(key, table.spellings().chain(ignored::names())) {
        format!("did you mean `{name}`?")
    } else if looks_like_a_key(table, entry) {
        "keys of your own begin with `app.`".into()
    } else {
        return "not a known `key=value`; a value that goes on over several lines needs a `\\` at the end of each"
            .into();
    };
    format!("{}: unknown key; {advice}", printable(key))
}

/// A line that has lost its place in a password or a private key must not be repeated in a message.
pub(super) fn looks_like_a_key(table: Table, entry: &Entry) -> bool {
    let key = &entry.key;
    let may_be_a_fragment = matches!(entry.origin, ValueOrigin::File { syntax: Syntax::Properties, .. });
    let is_word = key.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
    let has_the_shape = !entry.written.is_empty() && (is_word || key.contains('.'));
    key.len() <= MAX_ECHOED_CHARS && (has_the_shape || !may_be_a_fragment || table.find(key).is_some())
}

/// Translates a name such as `spring.kafka.consumer.group-id`.
fn for_spring_boot(table: Table, key: &str) -> Option<String> {
    if !key.starts_with("spring.") || key.len() > MAX_ECHOED_CHARS {
        return None;
    }
    let dotted = key.replace("-store", "store").replace('-', ".");
    let mut tails = dotted.match_indices('.').map(|(at, _)| &dotted[at + 1..]);
    let known = tails.find_map(|tail| table.find(tail).or_else(|| table.find(&format!("{tail}.ms"))));
    Some(match known.filter(|_| key.starts_with("spring.kafka.")) {
        Some(known) => format!("this is Spring Boot's name, and pinlane takes Kafka's: `{}`", known.name),
        None => "this is a setting of Spring Boot, which pinlane does not read; remove it".into(),
    })
}

/// Recognises a right name that is in the wrong TOML table, or outside its own.
fn misplaced(table: Table, key: &str, is_toml: bool) -> Option<String> {
    if key.len() > MAX_ECHOED_CHARS {
        return None;
    }
    let tails = || key.match_indices('.').map(|(at, _)| &key[at + 1..]);
    if let Some(known) = tails().find_map(|tail| table.find(tail)) {
        let why = if is_toml { "In TOML, a key belongs to the `[table]` above it" } else { "It takes no prefix" };
        return Some(format!("did you mean `{}`? {why}", known.name));
    }
    let ends_with = |name: &str, tail: &str| name.strip_suffix(tail).is_some_and(|head| head.ends_with('.'));
    // pinlane's own keys are listed first, and are the ones that people put in tables.
    let name = table
        .keys()
        .map(|known| known.name)
        .find(|name| ends_with(name, key) || ends_with(name, &format!("{key}s")))?;
    Some(format!("did you mean `{name}`?"))
}
