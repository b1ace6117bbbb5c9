//! Reads secrets. Errors name the file and never its content.

use std::fs::File;
use std::io::Read;

use crate::config::Secret;
use crate::limits::{MAX_SECRET_BYTES, MIB};

/// Reads a secret's bytes. `what` names the secret's role, for errors.
pub(super) fn bytes(secret: &Secret, what: &str) -> Result<Vec<u8>, String> {
    let path = match secret {
        Secret::Literal(text) => return Ok(text.clone().into_bytes()),
        Secret::File(path) => path,
    };
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_SECRET_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read {}: {error}", describe(secret, what)))?;
    if bytes.len() > MAX_SECRET_BYTES {
        return Err(format!("{} is larger than {} MiB", describe(secret, what), MAX_SECRET_BYTES / MIB));
    }
    Ok(bytes)
}

/// Reads a secret as text, without the byte order mark and final line break that editors add to a file.
pub(super) fn text(secret: &Secret, what: &str) -> Result<String, String> {
    let text =
        String::from_utf8(bytes(secret, what)?).map_err(|_| format!("{} is not UTF-8", describe(secret, what)))?;
    let text = match secret {
        Secret::Literal(_) => &text,
        Secret::File(_) => text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']),
    };
    // A file is also empty while it is being rewritten, and sending that would be refused for good.
    if text.is_empty() { Err(format!("{} is empty", describe(secret, what))) } else { Ok(text.to_owned()) }
}

pub(super) fn describe(secret: &Secret, what: &str) -> String {
    match secret {
        Secret::Literal(_) => format!("the {what}"),
        // A long relative path that names no file may be the secret itself, given in place of its path.
        Secret::File(path) if path.is_relative() && path.as_os_str().len() > 20 && !path.exists() => {
            format!("the {what} file")
        }
        Secret::File(path) => format!("the {what} file {path:?}"),
    }
}
