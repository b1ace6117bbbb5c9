//! One setting as it was given, and where.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::text::{printable, shown_path};
use super::value::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Syntax {
    Toml,
    Properties,
}

/// Where a value comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ValueOrigin {
    Default,
    /// `Config::set`, or the command line.
    Set,
    /// The environment variable of this name.
    Variable(String),
    File {
        path: Arc<Path>,
        line: usize,
        syntax: Syntax,
    },
}

impl fmt::Display for ValueOrigin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("default"),
            Self::Set => f.write_str("set"),
            Self::Variable(name) => f.write_str(&printable(name)),
            Self::File { path, line, .. } => write!(f, "{}:{line}", shown_path(path)),
        }
    }
}

#[derive(Clone)]
pub(super) struct Entry {
    /// The key as it was spelled, which may be an alias.
    pub key: String,
    /// The value before `${...}` is replaced.
    pub written: Value,
    /// The value after the replacement, or why the replacement failed.
    pub value: Result<Value, String>,
    /// The file, if the whole value is one `${file:PATH}`.
    pub file: Option<PathBuf>,
    pub origin: ValueOrigin,
    /// Mistakes are listed in the order in which their keys were given.
    pub order: usize,
}

/// A key and value read from a file, or why a line could not be read.
pub(crate) struct Line {
    pub number: usize,
    pub content: Result<(String, Value), String>,
}
