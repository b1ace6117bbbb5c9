//! Reads a file as text, however an editor saved it, and picks its syntax.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::entry::{Line, Syntax};
use super::text::shown_path;
use super::{foreign, properties, toml_file};
use crate::limits::{MAX_CONFIG_FILE_BYTES, MIB};

pub(crate) fn read_settings(path: &Path) -> Result<(Syntax, Vec<Line>), String> {
    let text = read_text(path)?;
    let (syntax, lines) = parse(&text, path);
    let is_valid_toml = syntax == Syntax::Toml && lines.iter().all(|line| line.content.is_ok());
    let keys = lines.iter().filter_map(|line| line.content.as_ref().ok()).map(|(key, _)| key.as_str());
    let by_syntax = if is_valid_toml { None } else { foreign::by_syntax(&text, has_extension(path, "toml")) };
    match by_syntax.or_else(|| foreign::by_keys(keys)) {
        Some(why) => Err(format!("{}: {why}", shown_path(path))),
        None => Ok((syntax, lines)),
    }
}

fn parse(text: &str, path: &Path) -> (Syntax, Vec<Line>) {
    let is_table = |line: &str| line.trim_start().starts_with('[');
    if !has_extension(path, "properties") {
        let lines = toml_file::parse(text);
        if has_extension(path, "toml") || lines.iter().all(|line| line.content.is_ok()) || text.lines().any(is_table) {
            return (Syntax::Toml, lines);
        }
    }
    (Syntax::Properties, properties::parse(text))
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|found| found.eq_ignore_ascii_case(extension))
}

/// The text has no byte-order mark, and its lines end in `\n`.
pub(super) fn read_text(path: &Path) -> Result<String, String> {
    let refuse = |why: &str| format!("cannot read {}: {why}", shown_path(path));
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_CONFIG_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| refuse(&error.to_string()))?;
    if bytes.len() > MAX_CONFIG_FILE_BYTES {
        return Err(refuse(&format!("it is larger than {} MiB", MAX_CONFIG_FILE_BYTES / MIB)));
    }
    let text = decode(bytes).filter(|text| !text.contains('\0')).ok_or_else(|| refuse("it is not a text file"))?;
    // Files joined with `cat` have a byte-order mark at the start of each.
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n").replace("\n\u{feff}", "\n"))
}

fn decode(bytes: Vec<u8>) -> Option<String> {
    match bytes[..] {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => utf16(&bytes, u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => utf16(&bytes, u16::from_be_bytes),
        // Latin-1 is the encoding in which Java reads a properties file.
        _ => Some(String::from_utf8(bytes).unwrap_or_else(|e| e.as_bytes().iter().copied().map(char::from).collect())),
    }
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Option<String> {
    let (pairs, []) = bytes.as_chunks() else { return None };
    char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<_, _>>().ok()
}
