//! The embedded cluster: brokers on loopback that share one state behind one lock, with a thread per connection.
//!
//! It speaks through the kafka-protocol crate and never through `wire`, so each test against it also checks pinlane's
//! codec against another's.

mod api;
mod batch;
mod fault;
mod group;
mod guard;
mod log;
mod server;
mod state;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::{fmt, io};

use crate::limits::MAX_EMBEDDED_BROKERS;
use batch::Batch;
pub use fault::{Api, Fault, Injected};
use log::Log;
use server::Listener;
use state::{Broker, Shared};

/// A Kafka cluster inside this process, which any client can reach over loopback. Dropping it stops its threads.
///
/// Brokers are numbered from 1, and partition `p` starts on broker `1 + p % brokers`. Records stay in memory, as the
/// bytes that were produced, until they are deleted. There is no replication, TLS, SASL or transactional producing, and
/// a lookup by time that lands in a compressed batch finds that batch's first record.
///
/// A group may use the classic protocol or KIP-848, but not both at once. Under KIP-848 the heartbeat is 0.5 s and the
/// session 6 s.
///
/// ```
/// use pinlane::testing::Cluster;
///
/// let cluster = Cluster::start(3)?;
/// cluster.create_topic("orders", 6);
/// assert_eq!(cluster.produce("orders", 0, Some(b"key"), Some(b"value")), 0);
/// cluster.move_leader("orders", 0, 2);
/// println!("bootstrap.servers={}", cluster.bootstrap());
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Panics
///
/// A method panics if it names a broker, topic or partition that does not exist.
pub struct Cluster {
    shared: Arc<Shared>,
    /// Dropped after `drop` has told their threads to end.
    listeners: Vec<Listener>,
}

impl Cluster {
    /// Starts `brokers` brokers on free ports, with no topics.
    pub fn start(brokers: usize) -> io::Result<Self> {
        Self::listen(brokers, 0, None)
    }

    /// Starts a cluster whose first broker listens on `port`, and which creates a topic with `partitions` partitions
    /// when a client first asks for it and allows that, as producers do.
    pub fn sandbox(brokers: usize, port: u16, partitions: i32) -> io::Result<Self> {
        state::check_partitions(partitions)
            .map_err(|refusal| io::Error::new(io::ErrorKind::InvalidInput, refusal.reason))?;
        Self::listen(brokers, port, Some(partitions))
    }

    fn listen(brokers: usize, first_port: u16, auto_create: Option<i32>) -> io::Result<Self> {
        if !(1..=MAX_EMBEDDED_BROKERS).contains(&brokers) {
            let reason = format!("a cluster has 1 to {MAX_EMBEDDED_BROKERS} brokers, not {brokers}");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, reason));
        }
        let mut cluster = Self { shared: Arc::default(), listeners: Vec::new() };
        // Locked throughout, so that an early client never sees half a cluster.
        let shared = Arc::clone(&cluster.shared);
        let mut state = shared.lock();
        state.auto_create = auto_create;
        for id in (1..).take(brokers) {
            let listener = Listener::bind(&shared, id, if id == 1 { first_port } else { 0 })?;
            state.brokers.push(Broker::new(id, listener.port()));
            cluster.listeners.push(listener);
        }
        drop(state);
        Ok(cluster)
    }

    /// Every broker's address, as `bootstrap.servers` takes them.
    pub fn bootstrap(&self) -> String {
        let state = self.shared.lock();
        let addresses: Vec<_> = state.brokers.iter().map(|broker| format!("{}:{}", state::HOST, broker.port)).collect();
        addresses.join(",")
    }

    /// Creates a topic, with a new id. Panics if it exists, or if Kafka would refuse the name or the count.
    #[track_caller]
    pub fn create_topic(&self, topic: &str, partitions: i32) {
        if let Err(refusal) = self.shared.change(|state| state.create_topic(topic, partitions)) {
            panic!("cannot create {topic:?}: {}", refusal.reason);
        }
    }

    /// Deletes a topic and the offsets committed for it.
    #[track_caller]
    pub fn delete_topic(&self, topic: &str) {
        assert!(self.shared.change(|state| state.delete_topic(topic)), "there is no topic {topic:?}");
    }

    /// Grows a topic to `total` partitions. Panics if it has more already.
    #[track_caller]
    pub fn add_partitions(&self, topic: &str, total: i32) {
        if let Err(refusal) = self.shared.change(|state| state.grow_topic(topic, total)) {
            panic!("cannot grow {topic:?}: {}", refusal.reason);
        }
    }

    /// Writes one record, stamped with the present time, and returns its offset.
    #[track_caller]
    pub fn produce(&self, topic: &str, partition: i32, key: Option<&[u8]>, value: Option<&[u8]>) -> i64 {
        self.append(topic, partition, &batch::single(key, value))
    }

    /// Writes record batches as they are, damaged or not, and returns the first one's offset. Only their base offsets
    /// and leader epochs are set. Transactional batches and markers open and end transactions.
    ///
    /// Panics if the batches' lengths do not add up to `batches.len()`.
    #[track_caller]
    pub fn append(&self, topic: &str, partition: i32, batches: &[u8]) -> i64 {
        let batches = Batch::split(batches).expect("the bytes are not whole record batches");
        self.with_log(topic, partition, |log| {
            let first = log.end;
            batches.into_iter().for_each(|batch| log.append(batch));
            first
        })
    }

    /// The offset that each partition's next record will get, by partition.
    #[track_caller]
    pub fn end_offsets(&self, topic: &str) -> Vec<i64> {
        let ends = self.shared.lock().topics.get(topic).map(|topic| topic.logs.iter().map(|log| log.end).collect());
        let Some(ends) = ends else { panic!("there is no topic {topic:?}") };
        ends
    }

    /// The broker that leads a partition. `None` while every broker is stopped.
    #[track_caller]
    pub fn leader(&self, topic: &str, partition: i32) -> Option<i32> {
        self.with_log(topic, partition, |log| log.leader)
    }

    /// Makes `broker` the partition's leader, in a new epoch. Panics if that broker is stopped.
    #[track_caller]
    pub fn move_leader(&self, topic: &str, partition: i32, broker: i32) {
        assert!(self.shared.lock().broker(broker).is_up, "broker {broker} is stopped");
        self.with_log(topic, partition, |log| log.elect(Some(broker)));
    }

    /// Cuts a broker's connections and hangs up on new ones. The others take over its partitions and groups.
    pub fn stop_broker(&self, broker: i32) {
        self.shared.change(|state| state.stop_broker(broker));
    }

    /// Starts a stopped broker at the same address. It takes over only partitions that have no leader.
    pub fn start_broker(&self, broker: i32) {
        self.shared.change(|state| state.start_broker(broker));
    }

    /// Does what an unclean election does: drops the batch that holds `offset` and all later ones, and begins a new
    /// leader epoch there.
    #[track_caller]
    pub fn truncate(&self, topic: &str, partition: i32, offset: i64) {
        self.with_log(topic, partition, |log| log.truncate(offset));
    }

    /// Does what retention does: moves the start of the log up to `before`, or to its end if that is lower.
    #[track_caller]
    pub fn delete_records(&self, topic: &str, partition: i32, before: i64) {
        self.with_log(topic, partition, |log| log.delete_before(before));
    }

    /// The offset that `group` has committed, which is the next one to read. `None` too if the topic is gone.
    pub fn committed(&self, group: &str, topic: &str, partition: i32) -> Option<i64> {
        let mut state = self.shared.lock();
        Some(state.log(topic, partition).ok()?.commits.get(group)?.offset)
    }

    /// Makes brokers misbehave from now on. Where several faults match a request, the oldest applies.
    pub fn inject(&self, fault: Fault) -> Injected {
        Injected::new(&self.shared, fault)
    }

    /// How many such requests have arrived, on all brokers together.
    pub fn requests(&self, api: Api) -> u64 {
        self.shared.lock().requests.get(&api).copied().unwrap_or(0)
    }

    #[track_caller]
    fn with_log<T>(&self, topic: &str, partition: i32, act: impl FnOnce(&mut Log) -> T) -> T {
        match self.shared.change(|state| state.log(topic, partition).map(act)) {
            Ok(result) => result,
            Err(_) => panic!("there is no partition {partition} of {topic:?}"),
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.shared.change(|state| {
            state.is_closed = true;
            state.brokers.iter_mut().for_each(Broker::stop);
        });
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cluster").field(&self.bootstrap()).finish()
    }
}
