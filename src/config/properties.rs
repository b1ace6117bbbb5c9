//! Java's `.properties` syntax, which also covers librdkafka's `key=value` files.

use super::entry::Line;
use super::value::Value;

pub(super) fn parse(text: &str) -> Vec<Line> {
    let mut settings = Vec::new();
    let mut lines = (1..).zip(text.lines().map(str::trim));
    while let Some((number, first)) = lines.next() {
        if first.is_empty() || first.starts_with(['#', '!']) {
            continue;
        }
        let mut whole = String::new();
        let mut part = first;
        while continues(part) {
            whole.push_str(&part[..part.len() - 1]);
            part = lines.next().map_or("", |(_, next)| next);
        }
        whole.push_str(part);
        let whole = whole.trim();
        if !whole.is_empty() {
            settings.push(Line { number, content: Ok(split(whole)) });
        }
    }
    settings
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
