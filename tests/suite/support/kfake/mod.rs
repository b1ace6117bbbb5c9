//! franz-go's kfake, which is a broker written by others than Apache and us. `main.go` runs it.

use std::io::{PipeWriter, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::binary::Process;
use super::{Brokers, label, tool};

/// Makes a test `kfake::scenario` of each `fn scenario(kafka: &dyn Brokers)` that stops no broker.
macro_rules! on_kfake {
    ($($scenario:ident),+ $(,)?) => {
        mod kfake {$(
            #[test]
            #[ignore = "needs Go"]
            fn $scenario() {
                super::$scenario(&$crate::support::kfake::Kfake::start());
            }
        )+}
    };
}

static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("kfake");
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/suite/support/kfake");
    let built = tool("go").args(["build", "-buildvcs=false", "-o"]).arg(&program).current_dir(source).output();
    let built = built.expect("kfake needs Go on the PATH");
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    program
});

pub struct Kfake {
    bootstrap: String,
    helper: Mutex<(PipeWriter, Process)>,
}

type KeyAndValue = [Option<Vec<u8>>; 2];

impl Kfake {
    pub fn start() -> Self {
        let (input, commands) = std::io::pipe().unwrap();
        let process = Process::spawn(Command::new(&*PROGRAM).stdin(input));
        Self { bootstrap: process.lines(1).remove(0), helper: Mutex::new((commands, process)) }
    }

    fn run(&self, command: String) -> Vec<i64> {
        let (commands, process) = &mut *self.helper.lock().unwrap();
        writeln!(commands, "{command}").unwrap();
        process.lines(1)[0].split_whitespace().map(|number| number.parse().unwrap()).collect()
    }

    /// Returns the first record's offset, if there is a record.
    fn append(&self, topic: &str, partition: i32, records: impl IntoIterator<Item = KeyAndValue>) -> Option<i64> {
        let encode =
            |field: Option<Vec<u8>>| field.map_or("\t-".into(), |it| format!("\t{}", BASE64_STANDARD.encode(it)));
        let fields: String = records.into_iter().flatten().map(encode).collect();
        self.run(format!("produce\t{topic}\t{partition}{fields}")).pop()
    }
}

impl Brokers for Kfake {
    fn bootstrap(&self) -> String {
        self.bootstrap.clone()
    }

    fn create_topic(&self, topic: &str, partitions: i32) {
        self.run(format!("create\t{topic}\t{partitions}"));
    }

    fn delete_topic(&self, topic: &str) {
        self.run(format!("delete\t{topic}"));
    }

    fn add_partitions(&self, topic: &str, total: i32) {
        self.run(format!("grow\t{topic}\t{total}"));
    }

    fn produce(&self, topic: &str, partition: i32, key: Option<&[u8]>, value: Option<&[u8]>) -> i64 {
        self.append(topic, partition, [[key.map(Vec::from), value.map(Vec::from)]]).unwrap()
    }

    fn fill_partitions(&self, topic: &str, partitions: Range<i32>, count: i64) {
        let ends = self.end_offsets(topic);
        for partition in partitions {
            let first = ends[partition as usize];
            self.append(
                topic,
                partition,
                (first..first + count).map(|offset| [None, Some(label(partition, offset).into())]),
            );
        }
    }

    fn fill_keyed(&self, topic: &str, partition: i32, keys: &[String]) {
        let record = |(key, offset): (&String, i64)| [Some(key.clone().into()), Some(label(partition, offset).into())];
        self.append(topic, partition, keys.iter().zip(0..).map(record));
    }

    fn end_offsets(&self, topic: &str) -> Vec<i64> {
        self.run(format!("ends\t{topic}"))
    }

    fn leaders(&self, topic: &str) -> Vec<Option<i32>> {
        self.run(format!("leaders\t{topic}")).into_iter().map(|leader| Some(leader as i32)).collect()
    }

    fn move_leader(&self, topic: &str, partition: i32, broker: i32) {
        self.run(format!("move\t{topic}\t{partition}\t{broker}"));
    }

    fn stop_broker(&self, _broker: i32) {
        panic!("a broker of kfake cannot be stopped and started again");
    }

    fn start_broker(&self, _broker: i32) {
        panic!("a broker of kfake cannot be stopped and started again");
    }

    fn delete_records(&self, topic: &str, partition: i32, before: i64) {
        self.run(format!("trim\t{topic}\t{partition}\t{before}"));
    }

    fn commits(&self, group: &str, topic: &str) -> Vec<Option<i64>> {
        let commits = self.run(format!("commits\t{topic}\t{group}"));
        commits.into_iter().map(|offset| (offset >= 0).then_some(offset)).collect()
    }
}
