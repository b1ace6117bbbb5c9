//! Replaces `${env:NAME}`, `${env:NAME:-default}`, `${file:PATH}` and `${dir:PATH:NAME}`. What they bring in is never
//! searched again.

use std::env::{self, VarError};
use std::path::{Path, PathBuf};

use super::text::{quoted, shown_path};
use super::value::Value;
use super::{file, properties};
use crate::limits::{MAX_CONFIG_FILE_BYTES, MIB};

pub(super) fn expand(value: &Value) -> Result<Value, String> {
    let mut bytes_left = MAX_CONFIG_FILE_BYTES;
    match &value.array {
        Some(items) => items.iter().map(|item| text(item, &mut bytes_left)).collect::<Result<_, _>>().map(Value::array),
        None => text(&value.text, &mut bytes_left).map(Value::text),
    }
}

/// Returns the file, if `text` is one `${file:PATH}` or `${dir:PATH:NAME}` and nothing else.
pub(super) fn whole_file(text: &str) -> Option<PathBuf> {
    let path = match text.trim().strip_prefix("${")?.strip_suffix('}')?.split_once(':')? {
        ("file", path) => path.trim().into(),
        ("dir", name) => in_directory(name.trim()).ok()?,
        _ => return None,
    };
    path.is_file().then_some(path)
}

/// Returns the file that `PATH:NAME` means to Kafka's `DirectoryConfigProvider`.
fn in_directory(name: &str) -> Result<PathBuf, String> {
    match name.rsplit_once(':') {
        Some((directory, file)) if !file.contains('/') => Ok(Path::new(directory).join(file)),
        _ => Err("expected `${dir:PATH:NAME}`, with the name of a file in that directory".into()),
    }
}

fn directory_entry(name: &str) -> Result<String, String> {
    Ok(file::read_text(&in_directory(name)?)?.trim_end_matches('\n').into())
}

fn text(mut rest: &str, bytes_left: &mut usize) -> Result<String, String> {
    let mut out = String::new();
    while let Some((before, after)) = rest.split_once("${") {
        let provider = after.strip_prefix("env:").map(|tail| (variable as fn(&str) -> _, tail));
        let provider = provider.or_else(|| Some((contents, after.strip_prefix("file:")?)));
        let provider = provider.or_else(|| Some((directory_entry, after.strip_prefix("dir:")?)));
        rest = match (provider, before.strip_suffix('$')) {
            (None, _) => {
                out.extend([before, "${"]);
                after
            }
            (Some(_), Some(unescaped)) => {
                out.extend([unescaped, "${"]);
                after
            }
            (Some((read, tail)), None) => {
                let (name, tail) = tail.split_once('}').ok_or("a `${` has no closing `}`")?;
                let found = read(name.trim())?;
                let too_large = || format!("expands to more than {} MiB", MAX_CONFIG_FILE_BYTES / MIB);
                *bytes_left = bytes_left.checked_sub(found.len()).ok_or_else(too_large)?;
                out.extend([before, &found]);
                tail
            }
        };
    }
    Ok(out + rest)
}

/// As in a shell, the default stands in for a variable that is unset or empty.
fn variable(name: &str) -> Result<String, String> {
    if let Some((name, default)) = name.split_once(":-") {
        if default.contains("${") {
            return Err("a default cannot hold another `${...}`".into());
        }
        return match env::var_os(name.trim()) {
            Some(value) if !value.is_empty() => variable(name.trim()),
            _ => Ok(default.into()),
        };
    }
    env::var(name).map_err(|error| match error {
        VarError::NotPresent => format!("the environment variable {} is not set", quoted(name)),
        VarError::NotUnicode(_) => format!("the environment variable {} is not UTF-8", quoted(name)),
    })
}

/// A whole file less its last line break, or, as Kafka's `FileConfigProvider` has it, `PATH:KEY` of a properties file.
fn contents(name: &str) -> Result<String, String> {
    match name.rsplit_once(':').map(|(path, key)| (Path::new(path), key)) {
        Some((path, key)) if !Path::new(name).exists() && path.is_file() => {
            let settings = properties::parse(&file::read_text(path)?).into_iter().filter_map(|line| line.content.ok());
            let found = settings.rev().find(|(found, _)| found == key);
            found.map(|(_, value)| value.text).ok_or_else(|| format!("{} has no key {}", shown_path(path), quoted(key)))
        }
        _ => Ok(file::read_text(Path::new(name))?.trim_end_matches('\n').into()),
    }
}
