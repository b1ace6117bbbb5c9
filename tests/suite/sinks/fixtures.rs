//! What the tests of several sinks share.

use std::fs;
use std::path::Path;

use pinlane::{Config, Message, Producer};
use serde_json::Value;

use crate::binary::{UNTIL_END, consumer, exits};
use crate::support::Brokers;

/// Writes these values to one partition, with no keys.
pub fn write_values<V: AsRef<[u8]>>(kafka: &dyn Brokers, topic: &str, index: i32, values: impl IntoIterator<Item = V>) {
    let values: Vec<_> = values.into_iter().collect();
    write_messages(kafka, values.iter().map(|value| Message::to(topic).partition(index).value(value.as_ref())));
}

pub fn write_messages<'a>(kafka: &dyn Brokers, messages: impl IntoIterator<Item = Message<'a>>) {
    let producer = Producer::new(Config::new().set("bootstrap.servers", kafka.bootstrap())).unwrap();
    for message in messages {
        producer.send(message).unwrap();
    }
    producer.flush().wait().unwrap();
}

/// Returns each record of the topic as JSON.
pub fn read_all(kafka: &dyn Brokers, topic: &str) -> Vec<Value> {
    let lines = exits(0, &mut consumer(kafka, topic, &[UNTIL_END, "group.id="])).lines;
    lines.iter().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Returns the offset that each dead letter had and its error, in the order of those offsets.
pub fn dead_letters(kafka: &dyn Brokers, topic: &str) -> Vec<(i64, String)> {
    let header = |letter: &Value, name: &str| {
        let found = letter["headers"].as_array().unwrap().iter().find(|header| header[0] == name);
        found.unwrap()[1].as_str().unwrap().to_owned()
    };
    let describe =
        |letter: &Value| (header(letter, "pinlane.offset").parse().unwrap(), header(letter, "pinlane.error"));
    let mut letters: Vec<_> = read_all(kafka, topic).iter().map(describe).collect();
    letters.sort();
    letters
}

pub fn dead_offsets(kafka: &dyn Brokers, topic: &str) -> Vec<i64> {
    dead_letters(kafka, topic).into_iter().map(|(offset, _)| offset).collect()
}

/// Returns the code of each block in this language on a page of `docs/how-to`.
pub fn how_to_blocks(page: &str, language: &str) -> Vec<String> {
    let text = fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/how-to").join(page)).unwrap();
    let fence = format!("```{language}\n");
    let blocks: Vec<_> = text.split(&fence).skip(1).map(|rest| rest.split_once("```").unwrap().0.to_owned()).collect();
    assert!(!blocks.is_empty(), "{page} has no block of {language}");
    blocks
}

/// A command that runs the page's first configuration in `directory` until the end of its input, on this cluster.
pub fn run_how_to(page: &str, kafka: &dyn Brokers, directory: &Path) -> std::process::Command {
    fs::write(directory.join("page.toml"), &how_to_blocks(page, "toml")[0]).unwrap();
    let mut command =
        crate::support::binary::pinlane(["run", "page.toml", "-b", &kafka.bootstrap(), "--set", UNTIL_END]);
    command.current_dir(directory);
    command
}
