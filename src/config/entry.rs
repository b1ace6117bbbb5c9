//! One setting as it was given, and where.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::limits::MAX_ECHOED_CHARS;

/// A value before it has a type.
#[derive(Clone, Default)]
pub(crate) struct Value {
    /// For an array, its items with commas between them.
    pub text: String,
    /// The items of a TOML array, which may hold commas of their own.
    pub array: Option<Vec<String>>,
}

impl Value {
    pub(super) fn text(text: impl Into<String>) -> Self {
        Self { text: text.into(), array: None }
    }

    pub(super) fn array(items: Vec<String>) -> Self {
        Self { text: items.join(","), array: Some(items) }
    }

    /// An empty array is a value: a list of nothing.
    pub(super) fn is_empty(&self) -> bool {
        self.array.is_none() && self.text.trim().is_empty()
    }

    /// The text of a key that takes one value.
    pub(super) fn single(&self) -> Result<&str, String> {
        match &self.array {
            Some(items) if items.len() != 1 || self.text.trim().is_empty() => Err("takes one value, not a list".into()),
            _ => Ok(self.text.trim()),
        }
    }

    /// The items of a TOML array, also of one that was given as text.
    pub(super) fn as_array(&self) -> Option<Vec<String>> {
        self.array.clone().or_else(|| super::toml_file::array(self.text.trim()))
    }

    /// The items of a list whose items hold no comma.
    pub(super) fn list(&self) -> Vec<String> {
        let text = self.as_array().map_or_else(|| self.text.clone(), |items| items.join(","));
        text.split([',', '\n']).map(str::trim).filter(|item| !item.is_empty()).map(String::from).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Syntax {
    Toml,
    Properties,
}

/// Where a value comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    Default,
    /// `Config::set`, or the command line.
    Set,
    File {
        path: Arc<Path>,
        line: usize,
        syntax: Syntax,
    },
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("default"),
            Self::Set => f.write_str("set"),
            Self::File { path, line, .. } => write!(f, "{}:{line}", shown_path(path)),
        }
    }
}

#[derive(Clone)]
pub(super) struct Entry {
    /// As it was spelled, which may be an alias.
    pub key: String,
    /// Before `${...}` is replaced.
    pub written: Value,
    /// After; or why that failed.
    pub value: Result<Value, String>,
    /// The file, if the whole value is one `${file:PATH}`.
    pub file: Option<PathBuf>,
    pub origin: Origin,
    /// Mistakes are listed in the order in which their keys were given.
    pub order: usize,
}

/// A key and value read from a file, or why a line could not be read.
pub(crate) struct Line {
    pub number: usize,
    pub content: Result<(String, Value), String>,
}

/// Escapes whatever would act on a terminal or cannot be seen.
pub(super) fn printable(text: &str) -> String {
    let escape = |c: char| if matches!(c, '\\' | '"' | '\'') { c.to_string() } else { c.escape_debug().to_string() };
    text.chars().map(escape).collect()
}

pub(super) fn shown_path(path: &Path) -> String {
    printable(&path.to_string_lossy())
}

/// A user's text inside a message.
pub(super) fn quoted(text: &str) -> String {
    match text.char_indices().nth(MAX_ECHOED_CHARS) {
        Some((end, _)) => format!("`{}...`", printable(&text[..end])),
        None => format!("`{}`", printable(text)),
    }
}
