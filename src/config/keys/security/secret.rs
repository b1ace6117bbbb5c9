//! A credential, given as text or as the file that holds it.

use std::fmt;
use std::path::PathBuf;

use crate::config::key::Key;
use crate::config::kinds::Verbatim;
use crate::config::reader::KeyReader;

/// A password, a token or PEM text.
#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Secret {
    Literal(String),
    /// Read again at each use, so that it can be rotated. A final line break is not part of the value.
    File(PathBuf),
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Literal(_) => f.write_str("Literal(..)"),
            Self::File(path) => f.debug_tuple("File").field(path).finish(),
        }
    }
}

/// A value that is one `${file:PATH}` stays in its file, so that it can be rotated.
pub(super) fn secret(reader: &mut KeyReader<'_>, key: &Key<Verbatim>) -> Option<Secret> {
    let text = reader.optional(key)?;
    Some(reader.entry(key)?.file.clone().map_or(Secret::Literal(text), Secret::File))
}

/// Reads a secret that may turn out not to be needed, and that release 0.1.0 ignored. A `${...}` that cannot be
/// replaced is therefore only noted.
pub(super) fn optional_secret(reader: &mut KeyReader<'_>, key: &Key<Verbatim>) -> Option<Secret> {
    if let Err(why) = &reader.entry(key)?.value {
        reader.unused(key, why);
        return None;
    }
    secret(reader, key)
}
