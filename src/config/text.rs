//! Shows a user's text inside a message, and finds what a misspelled word was meant to be.

use std::path::Path;

use crate::limits::MAX_ECHOED_CHARS;

/// Escapes whatever would act on a terminal or cannot be seen.
pub(super) fn printable(text: &str) -> String {
    let escape = |c: char| if matches!(c, '\\' | '"' | '\'') { c.to_string() } else { c.escape_debug().to_string() };
    text.chars().map(escape).collect()
}

pub(super) fn shown_path(path: &Path) -> String {
    printable(&path.to_string_lossy())
}

/// A user's text inside a message.
pub(crate) fn quoted(text: &str) -> String {
    match text.char_indices().nth(MAX_ECHOED_CHARS) {
        Some((end, _)) => format!("`{}...`", printable(&text[..end])),
        None => format!("`{}`", printable(text)),
    }
}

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
