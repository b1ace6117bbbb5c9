//! `sasl.jaas.config`: `LoginModule required name="value" ...;`. No message quotes any of it.

use std::iter::Peekable;
use std::str::Chars;

pub(super) struct Jaas {
    /// The login module's class, without its package.
    pub module: String,
    pub options: Vec<(String, String)>,
}

const SHAPE: &str = "expected `LoginModule required username=\"...\" password=\"...\";`";

pub(super) fn parse(text: &str) -> Result<Jaas, String> {
    let text = text.trim();
    // Quotes round the whole of it are left over from a shell or a YAML file.
    let text = ['"', '\''].iter().find_map(|&quote| text.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(text);
    let text = without_comments(text);
    let text = text.trim();
    let mut rest = client_section(text).unwrap_or(text).chars().peekable();
    let class = word(&mut rest, ";");
    let flag = word(&mut rest, ";").to_ascii_lowercase();
    if !["required", "requisite", "sufficient", "optional"].contains(&flag.as_str()) {
        return Err(format!("{SHAPE}; if it goes on over several lines, each needs a `\\` at its end"));
    }
    let mut options = Vec::new();
    while !matches!(peek(&mut rest), None | Some(';')) {
        let name = word(&mut rest, ";=");
        if name.is_empty() || peek(&mut rest) != Some('=') {
            return Err(format!("{SHAPE}; a quote inside a value needs a backslash"));
        }
        rest.next();
        let value = match peek(&mut rest) {
            Some(quote @ ('"' | '\'')) => string(&mut rest, quote).ok_or("a quote is not closed")?,
            Some('\u{201c}' | '\u{201d}' | '\u{2018}' | '\u{2019}') => {
                return Err("a value is in curly quotes; type straight ones".into());
            }
            _ => word(&mut rest, ";"),
        };
        options.push((name, value));
    }
    rest.next();
    if peek(&mut rest).is_some() {
        return Err("only one login module may be given, and nothing after its `;`".into());
    }
    Ok(Jaas { module: class.rsplit('.').next().unwrap_or_default().into(), options })
}

/// Drops `/* ... */` and `// ...` comments. As a bare value may hold slashes, a comment starts only between words.
fn without_comments(mut text: &str) -> String {
    let mut kept = String::new();
    let mut open_quote = None;
    while let Some(first) = text.chars().next() {
        let previous = kept.chars().next_back();
        let is_between_words = previous.is_none_or(|c| c.is_whitespace() || ";{}\"'".contains(c));
        let is_at_a_value = || kept.trim_end().ends_with('=');
        let mut length = first.len_utf8();
        match (open_quote, first) {
            (None, '/')
                if is_between_words && !is_at_a_value() && (text.starts_with("//") || text.starts_with("/*")) =>
            {
                let end = if text.starts_with("//") { "\n" } else { "*/" };
                text = text[2..].split_once(end).map_or("", |(_, rest)| rest);
                kept.push(' ');
                continue;
            }
            (None, '"' | '\'') if is_at_a_value() => open_quote = Some(first),
            (Some(_), '\\') => length += text[1..].chars().next().map_or(0, char::len_utf8),
            (Some(quote), _) if first == quote => open_quote = None,
            _ => {}
        }
        kept.push_str(&text[..length]);
        text = &text[length..];
    }
    kept
}

/// The inside of `KafkaClient { ... };`, which is what a JAAS file holds.
fn client_section(text: &str) -> Option<&str> {
    text.strip_prefix("KafkaClient")?.trim_start().strip_prefix('{')?.trim_end_matches(';').trim_end().strip_suffix('}')
}

/// The next character that is not a space.
fn peek(rest: &mut Peekable<Chars<'_>>) -> Option<char> {
    while rest.next_if(|c| c.is_whitespace()).is_some() {}
    rest.peek().copied()
}

fn word(rest: &mut Peekable<Chars<'_>>, ends: &str) -> String {
    peek(rest);
    std::iter::from_fn(|| rest.next_if(|&c| !c.is_whitespace() && !ends.contains(c))).collect()
}

fn string(rest: &mut Peekable<Chars<'_>>, quote: char) -> Option<String> {
    let mut value = String::new();
    rest.next();
    loop {
        value.push(match rest.next()? {
            '\\' => match rest.next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                other => other,
            },
            c if c == quote => return Some(value),
            c => c,
        });
    }
}
