//! kcat, which is librdkafka: a client that shares no code with pinlane or with Kafka's own.

use std::io::{Seek, Write};
use std::process::Command;

use super::PATIENCE;

/// Runs kcat to its end and returns what it printed.
pub fn kcat(bootstrap: &str, args: &[&str], input: &str) -> String {
    let mut stdin = tempfile::tempfile().unwrap();
    stdin.write_all(input.as_bytes()).and_then(|()| stdin.rewind()).unwrap();
    let timeout = format!("message.timeout.ms={}", PATIENCE.as_millis());
    let mut command = Command::new("kcat");
    command.args(["-b", bootstrap, "-X", &timeout]).args(args).stdin(stdin);
    let output = command.output().unwrap_or_else(|error| panic!("this test needs kcat on the PATH: {error}"));
    assert!(output.status.success(), "kcat {args:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Writes one record for each value, in order.
pub fn produce(bootstrap: &str, topic: &str, partition: i32, codec: &str, values: impl IntoIterator<Item = String>) {
    let lines: String = values.into_iter().map(|value| value + "\n").collect();
    let args = ["-P", "-t", topic, "-p", &partition.to_string(), "-z", codec, "-X", "enable.idempotence=true"];
    kcat(bootstrap, &args, &lines);
}

/// Reads a partition's values, from `offset` in kcat's notation to its end.
pub fn consume(bootstrap: &str, topic: &str, partition: i32, offset: &str) -> Vec<String> {
    let partition = partition.to_string();
    let args = ["-C", "-e", "-q", "-t", topic, "-p", &partition, "-o", offset, "-X", "fetch.wait.max.ms=10"];
    kcat(bootstrap, &args, "").lines().map(str::to_owned).collect()
}
