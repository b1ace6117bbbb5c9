//! What release 0.1.0 offers, pinned so that programs, dashboards and files made for it keep working.
//!
//! A failure here means that a change breaks users: mend the change, and leave the test. Additions pass without an
//! edit, and join these lists when they are released. The tests use only the public API and the binary, so
//! `PINLANE_BINARY` can point them at a build of the release itself.

mod command_line;
mod config_keys;
mod config_values;
mod endpoints;
mod exec;
mod file_sink;
mod library;
mod records;
mod rust_api;

use std::path::{Path, PathBuf};

use serde_json::Value;

/// These stand in an expected JSON value where only the type is fixed.
const ANY_INTEGER: &str = "<any integer>";
const ANY_NUMBER: &str = "<any number>";
const ANY_TEXT: &str = "<any text>";

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/released").join(name)
}

#[track_caller]
fn parse(json: &str) -> Value {
    serde_json::from_str(json).unwrap_or_else(|error| panic!("{error}: {json}"))
}

/// Checks that `actual` equals `expected`, except that its objects may have more members.
#[track_caller]
fn assert_includes(actual: &Value, expected: &Value) {
    if let Some(difference) = first_difference("", actual, expected) {
        panic!("{difference}, in {actual:#}");
    }
}

fn first_difference(path: &str, actual: &Value, expected: &Value) -> Option<String> {
    match (actual, expected) {
        (Value::Object(actual), Value::Object(expected)) => expected.iter().find_map(|(name, expected)| {
            let path = format!("{path}.{name}");
            match actual.get(name) {
                Some(actual) => first_difference(&path, actual, expected),
                None => Some(format!("{path} is missing")),
            }
        }),
        (Value::Array(actual), Value::Array(expected)) if actual.len() == expected.len() => (0..actual.len())
            .find_map(|index| first_difference(&format!("{path}[{index}]"), &actual[index], &expected[index])),
        (Value::Number(number), _) if expected == ANY_INTEGER && !number.is_f64() => None,
        (Value::Number(_), _) if expected == ANY_NUMBER => None,
        (Value::String(_), _) if expected == ANY_TEXT => None,
        _ if actual == expected => None,
        _ => Some(format!("{path} is {actual}, and the release gave {expected}")),
    }
}
