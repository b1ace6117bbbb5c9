//! Finds what a misspelled key or value was meant to be.

use super::entry::{Entry, Origin, Syntax, printable};
use super::{ignored, keys};
use crate::limits::MAX_ECHOED_CHARS;

/// The closest of `names`, if it takes at most one edit in three characters to reach.
pub(super) fn nearest(text: &str, names: impl Iterator<Item = &'static str>) -> Option<&'static str> {
    if text.len() > MAX_ECHOED_CHARS {
        return None;
    }
    let plain = |text: &str| text.to_lowercase().replace(['_', '-'], ".");
    let text = plain(text);
    let (distance, name) = names.map(|name| (strsim::osa_distance(&text, &plain(name)), name)).min()?;
    (distance <= (text.len() / 3).max(1)).then_some(name)
}

/// The mistake that an unknown key is.
pub(super) fn unknown_key(entry: &Entry) -> String {
    let key = &entry.key;
    let advice = if let Some(advice) = misplaced(key) {
        advice
    } else if let Some(name) = nearest(key, keys::spellings().chain(ignored::names())) {
        format!("did you mean `{name}`?")
    } else if looks_like_a_key(entry) {
        "keys of your own begin with `app.`".into()
    } else {
        return "not a known `key=value`; a value that goes on over several lines needs a `\\` at the end of each"
            .into();
    };
    format!("{}: unknown key; {advice}", printable(key))
}

/// A line that has lost its place in a password or a private key must not be repeated in a message.
pub(super) fn looks_like_a_key(entry: &Entry) -> bool {
    let key = &entry.key;
    let may_be_a_fragment = matches!(entry.origin, Origin::File { syntax: Syntax::Properties, .. });
    let is_word = key.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
    let has_the_shape = !entry.written.is_empty() && (is_word || key.contains('.'));
    key.len() <= MAX_ECHOED_CHARS && (has_the_shape || !may_be_a_fragment || keys::find(key).is_some())
}

/// A right name in the wrong TOML table, or outside its own.
fn misplaced(key: &str) -> Option<String> {
    if key.len() > MAX_ECHOED_CHARS {
        return None;
    }
    let tails = || key.match_indices('.').map(|(at, _)| &key[at + 1..]);
    if let Some(known) = tails().find_map(keys::find) {
        return Some(format!("did you mean `{}`? In TOML, a key belongs to the `[table]` above it", known.name));
    }
    let ends_with = |name: &str, tail: &str| name.strip_suffix(tail).is_some_and(|head| head.ends_with('.'));
    // pinlane's own keys are listed first, and are the ones that people put in tables.
    let name =
        keys::all().map(|known| known.name).find(|name| ends_with(name, key) || ends_with(name, &format!("{key}s")))?;
    Some(format!("did you mean `{name}`?"))
}
