//! The JSON of `/status`, as served and as `pinlane top` reads it. Fields may be added, and never renamed.
//!
//! `top` also reads the status of older versions, so a field that is added must be optional or have a default.

use serde::{Deserialize, Serialize, Serializer};

use super::status::{self, BrokerStatus, GroupStatus, PartitionStatus, Status, WorkerStatus};

/// The fields are those that `admin.listen` serves at `/status`.
impl Serialize for Status {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        StatusJson::from(self).serialize(serializer)
    }
}

/// Declares a JSON object and how each of its fields is read from the status.
macro_rules! object {
    ($name:ident from $it:ident: $source:ty { $($(#[$serde:meta])* $field:ident: $type:ty = $value:expr,)* }) => {
        #[derive(Clone, Default, Serialize, Deserialize)]
        pub(crate) struct $name {
            $($(#[$serde])* pub $field: $type,)*
        }

        impl From<&$source> for $name {
            fn from($it: &$source) -> Self {
                Self { $($field: $value,)* }
            }
        }
    };
}

object! {
    StatusJson from status: Status {
        version: String = env!("CARGO_PKG_VERSION").into(),
        state: String = status.state().to_string(),
        live: bool = status.is_live(),
        ready: bool = status.is_ready(),
        problems: Vec<String> = status.problems().to_vec(),
        #[serde(default)]
        problem_kinds: Vec<String> = status.problem_kinds().iter().map(ToString::to_string).collect(),
        group: Option<GroupJson> = status.group().map(GroupJson::from),
        counters: CountersJson = CountersJson::from(&status.counters()),
        memory_used_bytes: u64 = status.memory_used(),
        memory_limit_bytes: u64 = status.memory_limit(),
        latencies: Vec<LatencyJson> = status.latencies().iter().map(LatencyJson::from).collect(),
        workers: Vec<WorkerJson> = status.workers().iter().map(WorkerJson::from).collect(),
        brokers: Vec<BrokerJson> = status.brokers().iter().map(BrokerJson::from).collect(),
        partitions: Vec<PartitionJson> = status.partitions().iter().map(|one| PartitionJson::new(one, status)).collect(),
    }
}

object! {
    GroupJson from group: GroupStatus {
        id: String = group.id().into(),
        protocol: Option<String> = group.protocol().map(String::from),
        member_id: Option<String> = group.member_id().map(String::from),
        generation: Option<i32> = group.generation(),
        leader: bool = group.is_leader(),
        unassigned: Vec<PartitionNameJson> = group.unassigned().iter().map(PartitionNameJson::from).collect(),
    }
}

object! {
    PartitionNameJson from name: (String, i32) {
        topic: String = name.0.clone(),
        partition: i32 = name.1,
    }
}

object! {
    CountersJson from counters: status::Counters {
        records: u64 = counters.records(),
        bytes: u64 = counters.bytes(),
        #[serde(default)]
        discarded_bytes: u64 = counters.discarded_bytes(),
        commits: u64 = counters.commits(),
        commit_failures: u64 = counters.commit_failures(),
        rebalances: u64 = counters.rebalances(),
        leader_moves: u64 = counters.leader_moves(),
        retries: u64 = counters.retries(),
        dead_letters: u64 = counters.dead_letters(),
        #[serde(default)]
        skipped: u64 = counters.skipped(),
        gaps: u64 = counters.gaps(),
        truncations: u64 = counters.truncations(),
        #[serde(default)]
        sent_records: u64 = counters.sent_records(),
        #[serde(default)]
        sent_bytes: u64 = counters.sent_bytes(),
        #[serde(default)]
        send_failures: u64 = counters.send_failures(),
        #[serde(default)]
        transactions: u64 = counters.transactions(),
        #[serde(default)]
        aborted_transactions: u64 = counters.aborted_transactions(),
    }
}

object! {
    LatencyJson from latency: status::Latency {
        stage: String = latency.stage().to_string(),
        count: u64 = latency.count(),
        p50_seconds: f64 = latency.quantile(0.5).as_secs_f64(),
        p90_seconds: f64 = latency.quantile(0.9).as_secs_f64(),
        p99_seconds: f64 = latency.quantile(0.99).as_secs_f64(),
        p999_seconds: f64 = latency.quantile(0.999).as_secs_f64(),
        max_seconds: f64 = latency.quantile(1.0).as_secs_f64(),
    }
}

object! {
    WorkerJson from worker: WorkerStatus {
        index: usize = worker.index(),
        core: Option<usize> = worker.core(),
        partitions: usize = worker.partitions(),
        records: u64 = worker.records(),
        memory_used_bytes: u64 = worker.memory_used(),
        #[serde(default)]
        output_buffered_bytes: u64 = worker.output_buffered(),
        stuck: bool = worker.is_stuck(),
    }
}

object! {
    BrokerJson from broker: BrokerStatus {
        id: i32 = broker.id(),
        address: String = broker.address().into(),
        rack: Option<String> = broker.rack().map(String::from),
        lanes: usize = broker.lanes(),
        partitions: usize = broker.partitions(),
        fetches: u64 = broker.fetches(),
        bytes: u64 = broker.bytes(),
        throttled_seconds: f64 = broker.throttled().as_secs_f64(),
        round_trip_seconds: Option<f64> = broker.round_trip().map(|time| time.as_secs_f64()),
        #[serde(default)]
        bytes_in_flight: u64 = broker.bytes_in_flight(),
        bottleneck: Option<String> = broker.bottleneck().map(|bottleneck| bottleneck.to_string()),
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct PartitionJson {
    pub topic: String,
    pub partition: i32,
    pub broker: Option<i32>,
    pub worker: usize,
    pub core: Option<usize>,
    pub start: Option<i64>,
    pub position: Option<i64>,
    pub committed: Option<i64>,
    pub end: Option<i64>,
    pub high_watermark: Option<i64>,
    pub until: Option<i64>,
    pub lag: Option<u64>,
    pub lag_seconds: Option<f64>,
    pub commit_lag: Option<u64>,
    pub withheld: Option<u64>,
    pub retry_offset: Option<i64>,
    pub retry_age_seconds: Option<f64>,
    pub oldest_ack_offset: Option<i64>,
    pub oldest_ack_age_seconds: Option<f64>,
    pub waiting: Option<String>,
}

impl PartitionJson {
    fn new(partition: &PartitionStatus, status: &Status) -> Self {
        Self {
            topic: partition.topic().into(),
            partition: partition.index(),
            broker: partition.broker(),
            worker: partition.worker(),
            core: status.workers().get(partition.worker()).and_then(WorkerStatus::core),
            start: partition.start(),
            position: partition.position(),
            committed: partition.committed(),
            end: partition.end(),
            high_watermark: partition.high_watermark(),
            until: partition.until(),
            lag: partition.lag(),
            lag_seconds: partition.lag_time().map(|time| time.as_secs_f64()),
            commit_lag: partition.commit_lag(),
            withheld: partition.withheld(),
            retry_offset: partition.retry().map(|(offset, _)| offset),
            retry_age_seconds: partition.retry().map(|(_, age)| age.as_secs_f64()),
            oldest_ack_offset: partition.oldest_ack().map(|(offset, _)| offset),
            oldest_ack_age_seconds: partition.oldest_ack().map(|(_, age)| age.as_secs_f64()),
            waiting: partition.waiting().map(|waiting| waiting.to_string()),
        }
    }
}
