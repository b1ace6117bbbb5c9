//! Java's `.properties` syntax, which also covers librdkafka's `key=value` files.

use super::entry::Line;
use super::foreign::indentation;
use super::text::quoted;
use super::value::Value;

pub(super) fn parse(text: &str) -> Vec<Line> {
    let mut settings = Vec::new();
    let mut lines = (1..).zip(text.lines());
    while let Some((number, first)) = lines.next() {
        if first.trim().is_empty() || first.trim().starts_with(['#', '!']) {
            continue;
        }
        let mut whole = String::new();
        let mut part = first;
        while continues(part.trim()) {
            whole.push_str(part.trim().strip_suffix('\\').unwrap_or_default());
            let (next_number, next) = lines.next().unwrap_or_default();
            if let Some(why) = swallowed(first, part, next) {
                settings.push(Line { number: next_number - 1, content: Err(why) });
            }
            part = next;
        }
        whole.push_str(part.trim());
        let whole = whole.trim();
        if !whole.is_empty() {
            settings.push(Line { number, content: Ok(split(whole)) });
        }
    }
    settings
}

/// Returns the mistake if `next`, which continues `part` of the setting that begins with `first`, is a setting itself.
///
/// Java reads a backslash and a space as a space that ends the value, but mostly the space is one that nobody saw. A
/// path or a password may also end in a backslash. Neither case is guessed at.
fn swallowed(first: &str, part: &str, next: &str) -> Option<String> {
    let (key, value) = next.trim().split_once(['=', ':'])?;
    let is_key = key.trim_end().bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'.') && key.contains('.');
    // A broker's address has a number after its colon, and an option of a JAAS module has its value in quotes.
    let is_address = next.trim()[key.len()..].starts_with(':') && value.starts_with(|c: char| c.is_ascii_digit());
    let is_option = first.contains("jaas.config") && value.trim_start().starts_with(['"', '\'']);
    let ends_in_a_space = part.ends_with(char::is_whitespace);
    let is_indented = indentation(next) > indentation(first);
    if !is_key || is_address || is_option || (is_indented && !ends_in_a_space) {
        return None;
    }
    Some(format!(
        "the line ends in a backslash{}, which makes {} on the next line a part of this value. Write `\\\\` for a \
         backslash and `\\u0020` for a final space. To continue the value, end the line at the backslash and indent the next",
        if ends_in_a_space { " and a space" } else { "" },
        quoted(key.trim_end()),
    ))
}

/// An even number of backslashes escape each other.
fn continues(line: &str) -> bool {
    line.bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 1
}

fn split(line: &str) -> (String, Value) {
    let mut escaped = false;
    let end = line.find(|c: char| {
        let ends = !escaped && (c == '=' || c == ':' || c.is_whitespace());
        escaped = !escaped && c == '\\';
        ends
    });
    let (key, rest) = line.split_at(end.unwrap_or(line.len()));
    let rest = rest.trim_start();
    let value = rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start();
    (unescape(key), Value::text(unescape(value)))
}

/// Java drops a backslash that begins no escape. Here it stays, because `\d` in a pattern and `C:\certs` mean it.
fn unescape(text: &str) -> String {
    // `\u` names UTF-16 units, and two of them may make one character.
    let mut units = Vec::with_capacity(text.len());
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('\\') {
        units.extend(before.encode_utf16());
        let (unit, length) = match after.bytes().next() {
            Some(b't') => (0x09, 1),
            Some(b'n') => (0x0a, 1),
            Some(b'f') => (0x0c, 1),
            Some(b'r') => (0x0d, 1),
            Some(byte @ (b'\\' | b'=' | b':' | b' ' | b'#' | b'!' | b'"' | b'\'')) => (byte.into(), 1),
            Some(b'u') if let Some(unit) = hex_unit(after) => (unit, 5),
            _ => (b'\\'.into(), 0),
        };
        units.push(unit);
        rest = &after[length..];
    }
    units.extend(rest.encode_utf16());
    String::from_utf16_lossy(&units)
}

fn hex_unit(escape: &str) -> Option<u16> {
    let digits = escape.get(1..5).filter(|digits| digits.bytes().all(|byte| byte.is_ascii_hexdigit()))?;
    u16::from_str_radix(digits, 16).ok()
}
