//! The parts of the library's interface that the compiler cannot check: Cargo features, and names given as text.

use std::process::Command;

use pinlane::status::{Stage, State, Waiting};
use serde_json::json;

use super::parse;
use crate::binary::exits;

#[test]
fn the_cargo_features_turn_on_what_they_did() {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["metadata", "--no-deps", "--offline", "--format-version=1"]).current_dir(env!("CARGO_MANIFEST_DIR"));
    let metadata = parse(&exits(0, &mut cargo).lines[0]);
    let package = metadata["packages"].as_array().unwrap().iter().find(|package| package["name"] == "pinlane").unwrap();

    let features = &package["features"];
    for (feature, turns_on) in [("default", "cli"), ("cli", "testing")] {
        assert!(features[feature].as_array().unwrap().contains(&json!(turns_on)), "{features:#}");
    }
    assert!(features["testing"].is_array(), "{features:#}");
}

#[test]
fn states_reasons_to_wait_and_stages_keep_their_names() {
    macro_rules! assert_names {
        ($($value:path => $name:literal,)+) => {$(
            assert_eq!($value.name(), $name);
            assert_eq!($value.to_string(), $name);
        )+};
    }

    assert_names! {
        State::Starting => "starting",
        State::Running => "running",
        State::Draining => "draining",
        State::Stopped => "stopped",
        Waiting::Assigning => "assigning",
        Waiting::Commit => "commit_lookup",
        Waiting::Offset => "offset_lookup",
        Waiting::Validation => "validation",
        Waiting::Topic => "missing_topic",
        Waiting::Leader => "no_leader",
        Waiting::Broker => "broker_unreachable",
        Waiting::Throttled => "throttled",
        Waiting::Backpressure => "backpressure",
        Waiting::Paused => "paused",
        Waiting::Retry => "retry",
        Waiting::Acks => "open_acks",
        Waiting::Corrupt => "corrupt_batch",
        Waiting::End => "end",
        Waiting::Revoking => "revoking",
        Stage::Fetch => "fetch",
        Stage::Ring => "ring",
        Stage::Handler => "handler",
        Stage::Commit => "commit",
        Stage::Age => "age",
    }
    assert_eq!(State::default(), State::Starting);
}
