//! Kafka's own admin client and producer, kept running in `Helper.java` because a JVM takes seconds to start.
//!
//! A call is one line of words with tabs between them. The answer is `ok` or `error`, a tab, and some text.

use std::fmt::Display;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::time::Duration;

/// This is longer than the helper tries for, so that its own error arrives first.
const ANSWER_TIME: Duration = Duration::from_secs(300);

struct Line(BufReader<TcpStream>);

impl Line {
    fn connect(port: u16) -> Self {
        let socket = TcpStream::connect(("127.0.0.1", port)).expect("the Java helper has gone");
        socket.set_read_timeout(Some(ANSWER_TIME)).and_then(|()| socket.set_nodelay(true)).unwrap();
        Self(BufReader::new(socket))
    }

    fn call(&mut self, words: &[&dyn Display]) -> String {
        self.call_with(words, &[])
    }

    fn call_with(&mut self, words: &[&dyn Display], pairs: &[(&str, &str)]) -> String {
        let pairs = pairs.iter().map(|(key, value)| format!("{key}={value}"));
        let request = words.iter().map(ToString::to_string).chain(pairs).collect::<Vec<_>>().join("\t") + "\n";
        self.0.get_mut().write_all(request.as_bytes()).unwrap();
        let mut answer = String::new();
        let read = self.0.read_line(&mut answer);
        match answer.strip_prefix("ok\t") {
            Some(text) => text.trim_end().to_owned(),
            None => panic!("the Java helper failed at {request:.200}{answer}({read:?})"),
        }
    }

    /// Kafka's -1 becomes `None`.
    fn numbers(&mut self, words: &[&dyn Display]) -> impl Iterator<Item = Option<i64>> + use<> {
        let numbers: Vec<i64> = self.call(words).split_whitespace().map(|word| word.parse().unwrap()).collect();
        numbers.into_iter().map(|number| (number >= 0).then_some(number))
    }
}

/// A call returns once its effect can be seen, unless it says otherwise.
pub struct Admin(Line);

impl Admin {
    pub(super) fn connect(port: u16) -> Self {
        Self(Line::connect(port))
    }

    /// Partition `p` is led by broker `1 + p % brokers`, and copied to the brokers after it.
    pub fn create_topic(&mut self, topic: &str, partitions: i32, replicas: i32, settings: &[(&str, &str)]) {
        self.0.call_with(&[&"create", &topic, &partitions, &replicas], settings);
    }

    pub fn delete_topic(&mut self, topic: &str) {
        self.0.call(&[&"delete", &topic]);
    }

    /// Asks for a topic to be deleted, if it exists, and does not wait.
    pub fn discard_topic(&mut self, topic: &str) {
        self.0.call(&[&"discard", &topic]);
    }

    pub fn add_partitions(&mut self, topic: &str, total: i32) {
        self.0.call(&[&"grow", &topic, &total]);
    }

    pub fn end_offsets(&mut self, topic: &str) -> Vec<i64> {
        self.0.numbers(&[&"ends", &topic]).map(Option::unwrap).collect()
    }

    pub fn delete_records(&mut self, topic: &str, partition: i32, before: i64) {
        self.0.call(&[&"delete-records", &topic, &partition, &before]);
    }

    pub fn leaders(&mut self, topic: &str) -> Vec<Option<i32>> {
        self.0.numbers(&[&"leaders", &topic]).map(|leader| Some(leader? as i32)).collect()
    }

    /// Moves the leadership to `broker`, which must hold a replica, once that replica is in sync.
    pub fn move_leader(&mut self, topic: &str, partition: i32, broker: i32) {
        self.0.call(&[&"move", &topic, &partition, &broker]);
    }

    /// Moves each partition's leader to its next replica, where that is in sync, and returns how many moved.
    pub fn rotate_leaders(&mut self, topic: &str) -> usize {
        self.0.call(&[&"rotate", &topic]).parse().unwrap()
    }

    /// Lets `broker`, the only live replica and out of sync, lead a partition once it has no leader.
    pub fn elect_uncleanly(&mut self, topic: &str, partition: i32, broker: i32) {
        self.0.call(&[&"elect-uncleanly", &topic, &partition, &broker]);
    }

    /// What `group` has committed, by partition.
    pub fn commits(&mut self, group: &str, topic: &str) -> Vec<Option<i64>> {
        self.0.numbers(&[&"commits", &group, &topic]).collect()
    }

    /// Commits for a group that has no members.
    pub fn commit(&mut self, group: &str, topic: &str, partition: i32, offset: i64) {
        self.0.call(&[&"commit", &group, &topic, &partition, &offset]);
    }

    /// Does to a commit what its expiry does.
    pub fn delete_commit(&mut self, group: &str, topic: &str, partition: i32) {
        self.0.call(&[&"delete-commit", &group, &topic, &partition]);
    }

    /// The broker that coordinates `group`.
    pub fn coordinator(&mut self, group: &str) -> i32 {
        self.0.call(&[&"coordinator", &group]).parse().unwrap()
    }

    /// Limits what one `client.id` may fetch from each broker. Brokers learn of it a moment later.
    pub fn set_fetch_quota(&mut self, client: &str, bytes_a_second: u64) {
        self.0.call(&[&"quota", &client, &bytes_a_second]);
    }

    /// Changes a dynamic setting on every broker, until the cluster is healed.
    pub fn set_on_brokers(&mut self, key: &str, value: &str) {
        self.0.call(&[&"set-on-brokers", &key, &value]);
    }

    /// `mechanism` is `SCRAM-SHA-256` or `SCRAM-SHA-512`.
    pub fn add_scram_user(&mut self, mechanism: &str, user: &str, password: &str) {
        self.0.call(&[&"scram", &mechanism, &user, &password]);
    }

    pub(super) fn reset_brokers(&mut self) {
        self.0.call(&[&"reset-brokers"]);
    }

    pub(super) fn await_broker(&mut self, broker: i32) {
        self.0.call(&[&"await-broker", &broker]);
    }

    /// Waits until every broker is up and every replica is in sync.
    pub fn await_health(&mut self) {
        self.0.call(&[&"await-health"]);
    }
}

/// Kafka's own producer. With a `transactional.id`, the first record after a commit or an abort opens a transaction.
pub struct Producer(Line);

impl Producer {
    pub(super) fn connect(port: u16, settings: &[(&str, &str)]) -> Self {
        let mut line = Line::connect(port);
        line.call_with(&[&"producer"], settings);
        Self(line)
    }

    /// Queues a record.
    pub fn send(&mut self, topic: &str, partition: i32, key: Option<&[u8]>, value: Option<&[u8]>) {
        self.send_with(topic, partition, None, key, value, &[]);
    }

    /// Queues a record with a timestamp in milliseconds, and headers.
    pub fn send_with(
        &mut self,
        topic: &str,
        partition: i32,
        time: Option<i64>,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[(&str, Option<&[u8]>)],
    ) {
        let values: Vec<_> = headers.iter().map(|(_, value)| hex(*value)).collect();
        let headers: Vec<_> = headers.iter().zip(&values).map(|((name, _), value)| (*name, value.as_str())).collect();
        self.0.call_with(&[&"send", &topic, &partition, &time.unwrap_or(-1), &hex(key), &hex(value)], &headers);
    }

    /// Waits until all that is queued is written, and returns the last record's offset.
    pub fn flush(&mut self) -> i64 {
        self.0.call(&[&"flush"]).parse().unwrap()
    }

    /// Writes `count` more records to each of these partitions. A value is `partition:offset;`, padded to `size` bytes
    /// with text that compresses.
    pub fn fill(&mut self, topic: &str, partitions: Range<i32>, count: i64, size: usize) {
        self.0.call(&[&"fill", &topic, &partitions.start, &partitions.end, &count, &size]);
    }

    /// Writes such records to every partition in turn, in the background, until `flush`.
    pub fn flow(&mut self, topic: &str, records_a_second: u32, size: usize) {
        self.0.call(&[&"flow", &topic, &records_a_second, &size]);
    }

    pub fn commit(&mut self) {
        self.0.call(&[&"end-transaction", &true]);
    }

    /// Writes what is queued, so that it is in the log, and then aborts.
    pub fn abort(&mut self) {
        self.0.call(&[&"end-transaction", &false]);
    }
}

fn hex(bytes: Option<&[u8]>) -> String {
    bytes.map_or("null".into(), |bytes| bytes.iter().map(|byte| format!("{byte:02x}")).collect())
}
