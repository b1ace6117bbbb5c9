//! Runs the shell commands of the how-to pages, and compares what they print with what the pages show.

use std::path::Path;
use std::process::Stdio;
use std::{env, fs};

use crate::binary::exits;
use crate::support::tool;

/// Runs each `sh` block in turn. A `text` block that follows one is its output, in which `…` stands for any text. Any
/// other block whose first line is a comment with a file's name is saved under that name.
pub fn follow(page: &str, replacements: &[(&str, &str)]) {
    let mut text = fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/how-to").join(page)).unwrap();
    for (shown, real) in replacements {
        text = text.replace(shown, real);
    }
    let directory = tempfile::tempdir().unwrap();
    let binaries = Path::new(env!("CARGO_BIN_EXE_pinlane")).parent().unwrap();
    let mut printed = Vec::new();
    let mut compared = 0;
    for block in text.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", script) => {
                let mut shell = tool("bash");
                shell.args(["-euo", "pipefail", "-c", &format!("PATH=$0:$PATH\n{script}")]).arg(binaries);
                printed = exits(0, shell.current_dir(&directory).stdin(Stdio::null())).lines;
            }
            ("text", shown) => {
                let is_same = shown.lines().count() == printed.len()
                    && shown.lines().zip(&printed).all(|(shown, printed)| matches(shown, printed));
                assert!(is_same, "{page} shows:\n{shown}but the commands print:\n{}", printed.join("\n"));
                compared += 1;
            }
            (_, code) => {
                if let Some(name) = code.lines().next().and_then(|line| line.strip_prefix("# ")) {
                    fs::write(directory.path().join(name), code).unwrap();
                }
            }
        }
    }
    assert!(compared > 0, "{page} shows no output");
}

fn matches(shown: &str, printed: &str) -> bool {
    match shown.split_once('…') {
        None => shown == printed,
        Some((before, after)) => printed
            .strip_prefix(before)
            .is_some_and(|rest| (0..=rest.len()).any(|at| rest.get(at..).is_some_and(|rest| matches(after, rest)))),
    }
}

fn follow_in_a_sandbox(page: &str) {
    let arguments = ["sandbox", "--port=0", "--brokers=1", "--topic=orders:1", "--topic=orders.dead:1"];
    let sandbox = crate::support::binary::Process::spawn(&mut crate::support::binary::pinlane(arguments));
    let line = sandbox.lines(1).remove(0);
    follow(page, &[("localhost:9092", line.strip_prefix("bootstrap.servers=").unwrap())]);
}

#[test]
fn a_topic_and_its_group_can_be_inspected() {
    follow_in_a_sandbox("inspect-a-topic.md");
}

#[cfg(feature = "jq")]
#[test]
fn records_can_be_filtered() {
    follow_in_a_sandbox("filter-with-jq.md");
}

#[cfg(feature = "jq")]
#[test]
#[ignore = "needs Python"]
fn a_script_can_reject_records_and_they_can_be_sent_back() {
    follow_in_a_sandbox("replay-dead-letters.md");
}
