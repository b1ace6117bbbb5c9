//! The embedded cluster: the [`model`] of a cluster, served on loopback by the threads of [`server`].

mod fault;
pub(crate) mod model;
mod server;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};
use std::{fmt, io};

pub use self::fault::{Fault, Injected};
pub use self::model::Api;
use self::model::{BrokerConfig, ClusterModel, PartitionLog, StoredBatch};
use self::server::{BrokerListener, HOST, SharedCluster};
use crate::limits::MAX_EMBEDDED_BROKERS;

/// A Kafka cluster inside this process, which any client can reach over loopback. Dropping it stops its threads.
///
/// Brokers are numbered from 1, and partition `p` starts on broker `1 + p % brokers`. Records stay in memory, as the
/// bytes that were produced, until they are deleted. There is no replication, TLS or SASL, and a lookup by time that
/// lands in a compressed batch finds that batch's first record.
///
/// A group may use the classic protocol or KIP-848, but not both at once. Under KIP-848 the heartbeat is 0.5 s and the
/// session 6 s.
///
/// Producers may be idempotent, and may use transactions under either protocol of KIP-890. Clients choose the second
/// unless `Fault::versions(Api::EndTxn, 0..=4)` is in force. Markers are written before EndTxn is answered.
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
    shared: Arc<SharedCluster>,
    /// These are dropped after `drop` has told their threads to end. Broker 1 comes first.
    listeners: Vec<BrokerListener>,
}

impl Cluster {
    /// Starts `brokers` brokers on free ports, with no topics.
    pub fn start(brokers: usize) -> io::Result<Self> {
        Self::listen(brokers, 0, None)
    }

    /// Starts a cluster whose first broker listens on `port`, and which creates a topic with `partitions` partitions
    /// when a client first asks for it and allows that, as producers do.
    pub fn sandbox(brokers: usize, port: u16, partitions: i32) -> io::Result<Self> {
        model::check_partition_count(partitions)
            .map_err(|refusal| io::Error::new(io::ErrorKind::InvalidInput, refusal.reason))?;
        Self::listen(brokers, port, Some(partitions))
    }

    fn listen(brokers: usize, first_port: u16, auto_create: Option<i32>) -> io::Result<Self> {
        if !(1..=MAX_EMBEDDED_BROKERS).contains(&brokers) {
            let reason = format!("a cluster has 1 to {MAX_EMBEDDED_BROKERS} brokers, not {brokers}");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, reason));
        }
        let model = ClusterModel::new(BrokerConfig { auto_create, ..BrokerConfig::new(HOST) }, fastrand::u64(..));
        let shared = Arc::new(SharedCluster::new(model));
        let mut cluster = Self { shared: Arc::clone(&shared), listeners: Vec::new() };
        // The lock is held throughout, so that an early client never sees half a cluster.
        let mut server = shared.lock();
        for id in (1..).take(brokers) {
            let listener = BrokerListener::bind(&shared, id, if id == 1 { first_port } else { 0 })?;
            server.model.state.add_broker(id, listener.port());
            cluster.listeners.push(listener);
        }
        drop(server);
        Ok(cluster)
    }

    /// Every broker's address, as `bootstrap.servers` takes them.
    pub fn bootstrap(&self) -> String {
        let addresses: Vec<_> = self.listeners.iter().map(|listener| format!("{HOST}:{}", listener.port())).collect();
        addresses.join(",")
    }

    /// Creates a topic, with a new id. Panics if it exists, or if Kafka would refuse the name or the count.
    #[track_caller]
    pub fn create_topic(&self, topic: &str, partitions: i32) {
        let outcome = self.shared.change(|server| server.model.state.create_topic(topic, partitions));
        if let Err(refusal) = outcome {
            panic!("cannot create {topic:?}: {}", refusal.reason);
        }
    }

    /// Deletes a topic and the offsets committed for it.
    #[track_caller]
    pub fn delete_topic(&self, topic: &str) {
        let deleted = self.shared.change(|server| server.model.state.topics.remove(topic));
        assert!(deleted.is_some(), "there is no topic {topic:?}");
    }

    /// Grows a topic to `total` partitions. Panics if it has more already.
    #[track_caller]
    pub fn add_partitions(&self, topic: &str, total: i32) {
        let outcome = self.shared.change(|server| server.model.state.grow_topic(topic, total));
        if let Err(refusal) = outcome {
            panic!("cannot grow {topic:?}: {}", refusal.reason);
        }
    }

    /// Writes one record, stamped with the present time, and returns its offset.
    #[track_caller]
    pub fn produce(&self, topic: &str, partition: i32, key: Option<&[u8]>, value: Option<&[u8]>) -> i64 {
        let timestamp = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_millis() as i64);
        self.append(topic, partition, &model::single_record_batch(timestamp, key, value))
    }

    /// Writes record batches as they are, damaged or not, and returns the first one's offset. Only their base offsets
    /// and leader epochs are set. Transactional batches and markers open and end transactions.
    ///
    /// Panics if the batches' lengths do not add up to `batches.len()`.
    #[track_caller]
    pub fn append(&self, topic: &str, partition: i32, batches: &[u8]) -> i64 {
        let batches = StoredBatch::split(batches).expect("the bytes are not whole record batches");
        self.with_log(topic, partition, |log| {
            let first = log.end;
            for batch in batches {
                log.append(batch);
            }
            first
        })
    }

    /// The offset that each partition's next record will get, by partition.
    #[track_caller]
    pub fn end_offsets(&self, topic: &str) -> Vec<i64> {
        let server = self.shared.lock();
        let Some(stored) = server.model.state.topics.get(topic) else { panic!("there is no topic {topic:?}") };
        stored.logs.iter().map(|log| log.end).collect()
    }

    /// The broker that leads a partition. `None` while every broker is stopped.
    #[track_caller]
    pub fn leader(&self, topic: &str, partition: i32) -> Option<i32> {
        self.with_log(topic, partition, |log| log.leader)
    }

    /// Makes `broker` the partition's leader, in a new epoch. Panics if that broker is stopped.
    #[track_caller]
    pub fn move_leader(&self, topic: &str, partition: i32, broker: i32) {
        assert!(self.shared.lock().model.state.broker(broker).is_up, "broker {broker} is stopped");
        self.with_log(topic, partition, |log| log.elect(Some(broker)));
    }

    /// Cuts a broker's connections and hangs up on new ones. The others take over its partitions and groups.
    pub fn stop_broker(&self, broker: i32) {
        self.shared.change(|server| {
            server.stop_broker(broker);
            server.model.state.replace_leader(Some(broker));
        });
    }

    /// Starts a stopped broker at the same address. It takes over only partitions that have no leader.
    pub fn start_broker(&self, broker: i32) {
        self.shared.change(|server| {
            server.model.state.broker_mut(broker).is_up = true;
            server.model.state.replace_leader(None);
        });
    }

    /// Does what an unclean election does: drops the batch that holds `offset` and all later ones, and begins a new
    /// leader epoch there.
    #[track_caller]
    pub fn truncate(&self, topic: &str, partition: i32, offset: i64) {
        self.with_log(topic, partition, |log| log.elect_unclean(log.leader, offset));
    }

    /// Does what retention does: moves the start of the log up to `before`, or to its end if that is lower.
    #[track_caller]
    pub fn delete_records(&self, topic: &str, partition: i32, before: i64) {
        self.with_log(topic, partition, |log| log.delete_before(before));
    }

    /// The offset that `group` has committed, which is the next one to read. `None` too if the topic is gone.
    pub fn committed(&self, group: &str, topic: &str, partition: i32) -> Option<i64> {
        let mut server = self.shared.lock();
        Some(server.model.state.log(topic, partition).ok()?.commits.get(group)?.offset)
    }

    /// Makes brokers misbehave from now on. Where several faults match a request, the oldest applies.
    pub fn inject(&self, fault: Fault) -> Injected {
        Injected::new(&self.shared, fault)
    }

    /// How many such requests have arrived, on all brokers together.
    pub fn requests(&self, api: Api) -> u64 {
        self.shared.lock().model.request_count(api)
    }

    #[track_caller]
    fn with_log<T>(&self, topic: &str, partition: i32, act: impl FnOnce(&mut PartitionLog) -> T) -> T {
        match self.shared.change(|server| server.model.state.log(topic, partition).map(act)) {
            Ok(result) => result,
            Err(_) => panic!("there is no partition {partition} of {topic:?}"),
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.shared.change(|server| {
            server.is_closed = true;
            for broker in (1..).take(self.listeners.len()) {
                server.stop_broker(broker);
            }
        });
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cluster").field(&self.bootstrap()).finish()
    }
}
