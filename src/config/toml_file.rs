//! Flattens a TOML document into dotted keys.

use toml::de::{DeTable, DeValue};

use super::entry::Line;
use super::text::printable;
use super::value::{Value, items, scalar};

/// The settings in the order of their lines, or the syntax errors alone if there are any.
pub(super) fn parse(text: &str) -> Vec<Line> {
    let newlines: Vec<usize> = text.match_indices('\n').map(|(at, _)| at).collect();
    let line_of = |offset: usize| newlines.partition_point(|&at| at < offset) + 1;
    let (document, errors) = DeTable::parse_recoverable(text);
    let mut lines = Vec::new();
    if errors.is_empty() {
        flatten("", document.get_ref(), &line_of, &mut lines);
        lines.sort_by_key(|line| line.number);
    } else {
        // The parser's own display would quote the line, and the line may hold a password.
        let mut faults: Vec<_> = errors.iter().map(|e| (line_of(e.span().map_or(0, |span| span.start)), e)).collect();
        faults.sort_by_key(|&(number, _)| number);
        faults.dedup_by_key(|&mut (number, _)| number);
        let source: Vec<&str> = text.split('\n').collect();
        for (number, error) in faults {
            lines.push(Line { number, content: Err(explain(error.message(), source[number - 1])) });
        }
    }
    lines
}

fn explain(message: &str, line: &str) -> String {
    let advice = if line.contains(|c: char| !c.is_ascii() && (c.is_whitespace() || c == '\u{200b}')) {
        "; the line has a no-break or other unusual space, so type its spaces again"
    } else if line.contains(['\u{2018}', '\u{2019}', '\u{201c}', '\u{201d}']) {
        "; the line has curly quotes, so type straight ones"
    } else if line.trim_start().starts_with("```") {
        "; remove the Markdown fence"
    } else if message.contains("cannot extend value") || message.contains("duplicate key") {
        "; give each key once, and where one key begins with another, as `partitions.max` does with `partitions`, \
         put the longer in quotes: \"partitions.max\" = 4"
    } else if message.contains("escape") {
        "; put text with backslashes in single quotes"
    } else {
        ""
    };
    format!("not valid TOML: {}{advice}", printable(message))
}

fn flatten(prefix: &str, table: &DeTable<'_>, line_of: &dyn Fn(usize) -> usize, lines: &mut Vec<Line>) {
    for (name, value) in table {
        let key = format!("{prefix}{}", name.get_ref());
        let number = line_of(value.span().start);
        let value = match value.get_ref() {
            DeValue::Table(inner) => {
                flatten(&format!("{key}."), inner, line_of, lines);
                continue;
            }
            DeValue::Array(_) => items(value.get_ref()).map(Value::array),
            other => scalar(other).map(Value::text),
        };
        let nested = || format!("{}: a list holds text or numbers, not lists or tables", printable(&key));
        lines.push(Line { number, content: value.ok_or_else(nested).map(|value| (key.clone(), value)) });
    }
}
