mod files;
mod manual;
mod other_clients;
mod partitions;
mod rules;
mod security;
mod values;

use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::table::Table;
use super::{Config, Settings};
use crate::error::ErrorKind;
use crate::sink::{SINK_KEYS, SinkSettings};

/// The keys that the binary knows.
const TABLE: Table = Table { extension: Some(&SINK_KEYS) };

/// A broker, and each `key=value`.
fn config(pairs: &[&str]) -> Config {
    pairs.iter().fold(Config::extended(&SINK_KEYS).set("bootstrap.servers", "localhost:9092"), |config, pair| {
        let (key, value) = pair.split_once('=').unwrap();
        config.set(key, value)
    })
}

#[track_caller]
fn settings(pairs: &[&str]) -> Settings {
    config(pairs).settings().unwrap()
}

#[track_caller]
fn sink(config: &Config) -> SinkSettings {
    config.settings().unwrap();
    config.read(SinkSettings::read).unwrap()
}

#[track_caller]
fn refusal(config: &Config) -> String {
    let error = config.settings().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config);
    error.to_string()
}

/// The settings have exactly one mistake, and its message has these words.
#[track_caller]
fn assert_refused(pairs: &[&str], words: &str) {
    let message = refusal(&config(pairs));
    assert!(message.contains(words) && !message.contains('\n'), "{pairs:?} gave: {message}");
}

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn fixture(name: &str) -> PathBuf {
    in_repository("tests/fixtures/config").join(name)
}

struct Scratch(TempDir);

impl Scratch {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.0.path().join(name);
        std::fs::write(&path, contents).unwrap();
        path
    }

    /// The file's settings, after a broker.
    #[track_caller]
    fn load(&self, name: &str, contents: impl AsRef<[u8]>) -> Config {
        config(&[]).load(self.write(name, contents)).unwrap()
    }

    /// A message with this directory taken out of its paths.
    fn relative(&self, message: impl ToString) -> String {
        message.to_string().replace(&format!("{}/", self.0.path().display()), "")
    }
}
