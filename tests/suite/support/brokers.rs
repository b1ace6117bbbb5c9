//! What both clusters can do, so that a scenario is written once.

use std::ops::Range;

use pinlane::testing::Cluster;

use super::batch::Batch;
use super::shared::Lease;
use super::{label, unique};

/// Makes two tests of each `fn scenario(kafka: &dyn Brokers)`: `scenario::embedded` and `scenario::real`. A scenario
/// that stops brokers is listed as `on_both!(exclusive: scenario)`.
macro_rules! on_both {
    ($($scenario:ident),+ $(,)?) => { on_both!(shared: $($scenario),+); };
    ($lease:ident: $($scenario:ident),+ $(,)?) => {$(
        mod $scenario {
            #[test]
            fn embedded() {
                super::$scenario(&pinlane::testing::Cluster::start(3).unwrap());
            }

            #[test]
            #[ignore = "needs Java and Maven"]
            fn real() {
                super::$scenario(&$crate::support::shared::$lease());
            }
        }
    )+};
}

/// Three brokers, numbered from 1. Partition `p` starts on broker `1 + p % 3`.
pub trait Brokers: Sync {
    fn bootstrap(&self) -> String;
    fn create_topic(&self, topic: &str, partitions: i32);
    fn delete_topic(&self, topic: &str);
    fn add_partitions(&self, topic: &str, total: i32);
    /// Writes one record and returns its offset.
    fn produce(&self, topic: &str, partition: i32, key: Option<&[u8]>, value: Option<&[u8]>) -> i64;
    /// Writes `count` more records to each of these partitions, each with its [`label`] as its value.
    fn fill_partitions(&self, topic: &str, partitions: Range<i32>, count: i64);
    /// Writes a labelled record for each key to an empty partition.
    fn fill_keyed(&self, topic: &str, partition: i32, keys: &[String]);
    fn end_offsets(&self, topic: &str) -> Vec<i64>;
    fn leaders(&self, topic: &str) -> Vec<Option<i32>>;
    fn move_leader(&self, topic: &str, partition: i32, broker: i32);
    /// Ends a broker without warning.
    fn stop_broker(&self, broker: i32);
    fn start_broker(&self, broker: i32);
    fn delete_records(&self, topic: &str, partition: i32, before: i64);
    /// What `group` has committed, by partition.
    fn commits(&self, group: &str, topic: &str) -> Vec<Option<i64>>;

    /// Creates a topic with a name of its own.
    fn topic(&self, partitions: i32) -> String {
        let topic = unique("topic");
        self.create_topic(&topic, partitions);
        topic
    }

    /// Writes `count` more labelled records to every partition.
    fn fill(&self, topic: &str, count: i64) {
        self.fill_partitions(topic, 0..self.end_offsets(topic).len() as i32, count);
    }

    fn has_committed_all(&self, group: &str, topic: &str) -> bool {
        self.commits(group, topic).into_iter().eq(self.end_offsets(topic).into_iter().map(Some))
    }
}

impl Brokers for Cluster {
    fn bootstrap(&self) -> String {
        self.bootstrap()
    }

    fn create_topic(&self, topic: &str, partitions: i32) {
        self.create_topic(topic, partitions);
    }

    fn delete_topic(&self, topic: &str) {
        self.delete_topic(topic);
    }

    fn add_partitions(&self, topic: &str, total: i32) {
        self.add_partitions(topic, total);
    }

    fn produce(&self, topic: &str, partition: i32, key: Option<&[u8]>, value: Option<&[u8]>) -> i64 {
        self.produce(topic, partition, key, value)
    }

    fn fill_partitions(&self, topic: &str, partitions: Range<i32>, count: i64) {
        let ends = self.end_offsets(topic);
        for partition in partitions {
            let first = ends[partition as usize];
            let labels: Vec<_> = (first..first + count).map(|offset| label(partition, offset)).collect();
            for labels in labels.chunks(100) {
                self.append(topic, partition, &Batch::of(labels).bytes());
            }
        }
    }

    fn fill_keyed(&self, topic: &str, partition: i32, keys: &[String]) {
        let add = |batch: Batch, (key, offset): (&String, i64)| {
            batch.record(Some(key.as_bytes()), Some(label(partition, offset).as_bytes()))
        };
        self.append(topic, partition, &keys.iter().zip(0..).fold(Batch::default(), add).bytes());
    }

    fn end_offsets(&self, topic: &str) -> Vec<i64> {
        self.end_offsets(topic)
    }

    fn leaders(&self, topic: &str) -> Vec<Option<i32>> {
        (0..self.end_offsets(topic).len() as i32).map(|partition| self.leader(topic, partition)).collect()
    }

    fn move_leader(&self, topic: &str, partition: i32, broker: i32) {
        self.move_leader(topic, partition, broker);
    }

    fn stop_broker(&self, broker: i32) {
        self.stop_broker(broker);
    }

    fn start_broker(&self, broker: i32) {
        self.start_broker(broker);
    }

    fn delete_records(&self, topic: &str, partition: i32, before: i64) {
        self.delete_records(topic, partition, before);
    }

    fn commits(&self, group: &str, topic: &str) -> Vec<Option<i64>> {
        (0..self.end_offsets(topic).len() as i32).map(|partition| self.committed(group, topic, partition)).collect()
    }
}

impl Brokers for Lease {
    fn bootstrap(&self) -> String {
        (**self).bootstrap()
    }

    fn create_topic(&self, topic: &str, partitions: i32) {
        self.admin().create_topic(topic, partitions, 3, &[]);
        self.delete_afterwards(topic);
    }

    fn delete_topic(&self, topic: &str) {
        self.admin().delete_topic(topic);
    }

    fn add_partitions(&self, topic: &str, total: i32) {
        self.admin().add_partitions(topic, total);
    }

    fn produce(&self, topic: &str, partition: i32, key: Option<&[u8]>, value: Option<&[u8]>) -> i64 {
        let mut producer = self.producer(&[]);
        producer.send(topic, partition, key, value);
        producer.flush()
    }

    fn fill_partitions(&self, topic: &str, partitions: Range<i32>, count: i64) {
        self.producer(&[]).fill(topic, partitions, count, 0);
    }

    fn fill_keyed(&self, topic: &str, partition: i32, keys: &[String]) {
        let mut producer = self.producer(&[]);
        for (key, offset) in keys.iter().zip(0..) {
            producer.send(topic, partition, Some(key.as_bytes()), Some(label(partition, offset).as_bytes()));
        }
        producer.flush();
    }

    fn end_offsets(&self, topic: &str) -> Vec<i64> {
        self.admin().end_offsets(topic)
    }

    fn leaders(&self, topic: &str) -> Vec<Option<i32>> {
        self.admin().leaders(topic)
    }

    fn move_leader(&self, topic: &str, partition: i32, broker: i32) {
        self.admin().move_leader(topic, partition, broker);
    }

    fn stop_broker(&self, broker: i32) {
        self.kill(broker);
    }

    fn start_broker(&self, broker: i32) {
        self.restart(broker);
    }

    fn delete_records(&self, topic: &str, partition: i32, before: i64) {
        self.admin().delete_records(topic, partition, before);
    }

    fn commits(&self, group: &str, topic: &str) -> Vec<Option<i64>> {
        self.admin().commits(group, topic)
    }
}
