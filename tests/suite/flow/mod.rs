//! Flow control: slow and long links, tiered storage, lanes, and how much is fetched to deliver a backlog.

mod bottlenecks;
mod fairness;
mod lanes;
mod refetching;
mod slow_link;
mod tiered;

use pinlane::testing::Cluster;
use pinlane::{Config, Status};

use crate::support::batch::Batch;
use crate::support::run::config;
use crate::support::{Brokers, label};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// Reads all of `topic` from its start, with no group.
fn reading(bootstrap: &str, topic: &str) -> Config {
    config(bootstrap).set("run.partitions", topic).set("auto.offset.reset", "earliest")
}

/// A record's [`label`], padded to `size` bytes.
fn padded_label(partition: i32, offset: i64, size: usize) -> Vec<u8> {
    let mut value = label(partition, offset).into_bytes();
    value.resize(size.max(value.len()), b' ');
    value
}

/// Appends `batches` batches to a partition, each of `records` labelled records of `size` bytes.
fn append_batches(cluster: &Cluster, topic: &str, partition: i32, batches: usize, records: i64, size: usize) {
    let mut next = cluster.end_offsets(topic)[partition as usize];
    for _ in 0..batches {
        let values = (next..next + records).map(|offset| padded_label(partition, offset, size));
        cluster.append(topic, partition, &Batch::of(values).bytes());
        next += records;
    }
}

/// Creates a topic whose partitions hold `bytes` together, in records of 4 KiB and batches of 16 KiB.
fn backlog(cluster: &Cluster, partitions: i32, bytes: usize) -> String {
    let topic = cluster.topic(partitions);
    for partition in 0..partitions {
        append_batches(cluster, &topic, partition, bytes / partitions as usize / (16 * KIB), 4, 4 * KIB);
    }
    topic
}

fn most_lanes(status: &Status) -> usize {
    status.brokers().iter().map(|broker| broker.lanes()).max().unwrap_or(0)
}
