//! Recognises files in formats that pinlane does not read, so that the message names the format and not each line.
//!
//! Each test looks for something that no valid configuration has. A flat YAML file is also a properties file, and works.

const USE_INSTEAD: &str = "pinlane reads TOML and Java properties";

/// Looks at a file that is not valid TOML.
pub(super) fn by_syntax(text: &str, is_named_toml: bool) -> Option<String> {
    let lines = statements(text);
    if lines.first().is_some_and(|line| line.trim_start().starts_with('{')) {
        return Some(format!("this is JSON, and {USE_INSTEAD}. Write one `key=value` on each line"));
    }
    if is_yaml(&lines) {
        let spring = if lines.iter().any(|line| line.trim_end() == "spring:") { " for Spring Boot" } else { "" };
        return Some(format!(
            "this is YAML{spring}, and {USE_INSTEAD}. Write each key in full on a line of its own, as in \
             `bootstrap.servers=localhost:9092`"
        ));
    }
    let is_section = |line: &&str| line.trim().starts_with('[') && line.trim().ends_with(']');
    let mut values = lines.iter().filter_map(|line| line.split_once('=')).map(|(_, value)| value.trim_start());
    let has_quotes = values.any(|value| value.starts_with(['"', '\'']));
    (lines.iter().any(is_section) && !has_quotes && !is_named_toml).then(|| {
        format!(
            "this is an INI file, and {USE_INSTEAD}. Remove its `[section]` lines to make it a properties file. In \
             TOML, text needs quotes"
        )
    })
}

/// Looks at the keys of a file in any syntax.
pub(super) fn by_keys<'a>(keys: impl Iterator<Item = &'a str>) -> Option<String> {
    let is_variable = |key: &str| {
        let is_upper = key.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_');
        key == "export" || (is_upper && key.contains('_'))
    };
    let mut keys = keys.peekable();
    (keys.peek().is_some() && keys.all(is_variable)).then(|| {
        format!(
            "this is a file of environment variables, and {USE_INSTEAD}. Write keys such as `group.id`, or put the \
             variables in the environment, where `PINLANE_GROUP_ID` sets `group.id` and any value can be `${{env:NAME}}`"
        )
    })
}

/// Returns the lines that are not blank, a comment, or the continuation of another.
fn statements(text: &str) -> Vec<&str> {
    let mut statements = Vec::new();
    let mut is_continued = false;
    for line in text.lines() {
        if !is_continued && !line.trim().is_empty() && !line.trim_start().starts_with(['#', '!', ';']) {
            statements.push(line);
        }
        is_continued = line.trim_end().ends_with('\\');
    }
    statements
}

fn is_yaml(lines: &[&str]) -> bool {
    let opens_a_block = |pair: &[&str]| {
        let Some(name) = pair[0].trim().strip_suffix(':').filter(|name| !name.contains(['=', ' '])) else {
            return false;
        };
        pair[1].trim_start().starts_with("- ") || (!name.contains('.') && indentation(pair[1]) > indentation(pair[0]))
    };
    lines.first().is_some_and(|line| line.trim() == "---") || lines.windows(2).any(opens_a_block)
}

pub(super) fn indentation(line: &str) -> usize {
    line.len() - line.trim_start().len()
}
