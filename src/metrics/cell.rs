//! Where the conductor publishes what the runtime owns. A `Status` is put together from it on the reader's thread.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::{Duration, Instant, SystemTime};

use super::status::{
    BrokerStatus, Counters, GroupStatus, Latency, PartitionStatus, ProblemKind, Stage, State, Status, Waiting,
    WorkerStatus,
};
use super::{Activity, BrokerGauges, OutputGauges, Problem, Timing, WorkerGauges};
use crate::ids::{Address, BrokerId};
use crate::partition::{Behind, Partition};
use crate::sync::lock;

#[derive(Debug, Default)]
pub(crate) struct StatusCell {
    published: Mutex<Published>,
    pub commit: Timing,
}

/// The lock around this is held only to copy or replace it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Published {
    pub state: State,
    pub ready: bool,
    pub thread_died: bool,
    /// The conductor and the fetchers, for as long as they run.
    activities: Vec<Weak<Activity>>,
    pub memory_limit: usize,
    pub problems: Vec<Problem>,
    pub partitions: Arc<[Partition]>,
    pub workers: Vec<Arc<WorkerGauges>>,
    pub brokers: BTreeMap<BrokerId, (Address, Option<String>, Arc<BrokerGauges>)>,
    pub group: Option<GroupStatus>,
    /// The conductor's counts. The other threads' are added when read.
    pub counters: Counters,
}

impl StatusCell {
    pub(crate) fn lock(&self) -> MutexGuard<'_, Published> {
        lock(&self.published)
    }

    /// Has the status cover a thread until the result is dropped.
    pub(crate) fn watch(&self, activity: Activity) -> Arc<Activity> {
        let activity = Arc::new(activity);
        let mut published = self.lock();
        published.activities.retain(|other| other.strong_count() > 0);
        published.activities.push(Arc::downgrade(&activity));
        activity
    }

    pub(crate) fn status(&self, now: Instant) -> Status {
        let mut published = self.lock().clone();
        let activities: Vec<_> = published.activities.iter().filter_map(Weak::upgrade).collect();
        published.problems.extend(activities.iter().filter_map(|activity| activity.problem(now)));
        published.problems.extend(published.workers.iter().enumerate().filter_map(|(index, worker)| {
            let text = lock(&worker.output.problem).clone()?;
            Some(Problem::new(ProblemKind::OutputFailing, format!("worker {index}: {text}")))
        }));
        let is_any_stuck = activities.iter().any(|activity| activity.is_stuck(now));
        let mut workers: Vec<_> = published.workers.iter().enumerate().map(|(index, w)| worker(index, w)).collect();
        let mut brokers: BTreeMap<_, _> = published.brokers.iter().map(|(id, b)| (id.0, broker(*id, b, now))).collect();
        let clock = SystemTime::now();
        let mut partitions: Vec<_> = published.partitions.iter().map(|owned| partition(owned, now, clock)).collect();
        for partition in &mut partitions {
            workers[partition.worker].partitions += 1;
            let is_blocked = published.workers[partition.worker].output.is_blocked.load(Relaxed);
            if is_blocked && matches!(partition.waiting, None | Some(Waiting::Backpressure | Waiting::Network)) {
                partition.waiting = Some(Waiting::Output);
            }
            if partition.lag > Some(0) && matches!(partition.waiting, None | Some(Waiting::Backpressure)) {
                partition.waiting = published.workers[partition.worker].held_by.load().or(partition.waiting);
            }
            if let Some((broker, throttled)) = partition.broker.and_then(|id| brokers.get_mut(&id)) {
                broker.partitions += 1;
                if *throttled && matches!(partition.waiting, None | Some(Waiting::Backpressure | Waiting::Network)) {
                    partition.waiting = Some(Waiting::Throttled);
                }
            }
        }
        let brokers: Vec<_> = brokers.into_values().map(|(broker, _)| broker).collect();
        let of_output = |counter: fn(&OutputGauges) -> &AtomicU64| -> u64 {
            published.workers.iter().map(|worker| counter(&worker.output).load(Relaxed)).sum()
        };
        let counters = Counters {
            sent_records: of_output(|output| &output.records),
            sent_bytes: of_output(|output| &output.bytes),
            send_failures: of_output(|output| &output.failed_writes),
            transactions: of_output(|output| &output.commits),
            aborted_transactions: of_output(|output| &output.aborts),
            commits: published.counters.commits + of_output(|output| &output.commits),
            records: workers.iter().map(|worker| worker.records).sum(),
            bytes: brokers.iter().map(|broker| broker.bytes).sum(),
            retries: published.workers.iter().map(|worker| worker.retries.load(Relaxed)).sum(),
            dead_letters: published.workers.iter().map(|worker| worker.dead_letters.load(Relaxed)).sum(),
            skipped: published.workers.iter().map(|worker| worker.skipped.load(Relaxed)).sum(),
            discarded_bytes: discarded_bytes(&published),
            ..published.counters
        };
        let latencies = vec![
            merge(Stage::Fetch, published.brokers.values().map(|(_, _, gauges)| &gauges.fetch)),
            merge(Stage::Ring, published.workers.iter().map(|worker| &worker.ring)),
            merge(Stage::Handler, published.workers.iter().map(|worker| &worker.handler)),
            merge(Stage::Commit, [&self.commit]),
            merge(Stage::Age, published.workers.iter().map(|worker| &worker.age)),
        ];
        Status {
            state: published.state,
            is_live: !published.thread_died && !is_any_stuck && !workers.iter().any(|worker| worker.is_stuck),
            is_ready: published.ready && published.state == State::Running,
            problem_kinds: published.problems.iter().map(|problem| problem.kind).collect(),
            problems: published.problems.into_iter().map(|problem| problem.text).collect(),
            memory_used: workers.iter().map(|worker| worker.memory_used).sum(),
            memory_limit: published.memory_limit as u64,
            group: published.group,
            partitions,
            workers,
            brokers,
            counters,
            latencies,
        }
    }
}

fn discarded_bytes(published: &Published) -> u64 {
    let by_workers = published.workers.iter().map(|worker| &worker.discarded_bytes);
    let by_fetchers = published.brokers.values().flat_map(|(.., it)| [&it.discarded_bytes, &it.stale_bytes]);
    by_workers.chain(by_fetchers).map(|bytes| bytes.load(Relaxed)).sum()
}

fn merge<'a>(stage: Stage, timings: impl IntoIterator<Item = &'a Timing>) -> Latency {
    let mut nanos = Timing::empty();
    timings.into_iter().for_each(|timing| timing.add_to(&mut nanos));
    Latency { stage, nanos }
}

fn worker(index: usize, gauges: &WorkerGauges) -> WorkerStatus {
    WorkerStatus {
        index,
        core: gauges.core.get().map(|core| core as usize),
        partitions: 0,
        records: gauges.records.load(Relaxed),
        memory_used: (gauges.memory_used.load(Relaxed) + gauges.unfinished_bytes.load(Relaxed)) as u64,
        output_buffered: gauges.output.buffered_bytes.load(Relaxed) as u64,
        is_stuck: gauges.stuck.load(Relaxed),
    }
}

/// Also says whether the broker is throttling now.
fn broker(
    id: BrokerId,
    published: &(Address, Option<String>, Arc<BrokerGauges>),
    now: Instant,
) -> (BrokerStatus, bool) {
    let (address, rack, gauges) = published;
    let status = BrokerStatus {
        id: id.0,
        address: address.to_string(),
        rack: rack.clone(),
        lanes: gauges.lanes.load(Relaxed),
        partitions: 0,
        fetches: gauges.fetches.load(Relaxed),
        bytes: gauges.bytes.load(Relaxed),
        throttled: Duration::from_millis(gauges.throttled_ms.load(Relaxed)),
        round_trip: gauges.round_trip_ns.get().map(|nanos| Duration::from_nanos(nanos.unsigned_abs())),
        bytes_in_flight: gauges.bytes_in_flight.load(Relaxed) as u64,
        bottleneck: gauges.bottleneck.load(),
    };
    (status, lock(&gauges.throttled_until).is_some_and(|until| until > now))
}

fn partition(partition: &Partition, now: Instant, clock: SystemTime) -> PartitionStatus {
    let shared = partition.shared();
    let is_at_transaction = shared.conductor.awaits_transaction.load(Relaxed) && partition.lag() == Some(0);
    let waiting = shared.waiting().or(is_at_transaction.then_some(Waiting::Transaction));
    let committed = shared.conductor.committed.get();
    let high_watermark = shared.high_watermark();
    PartitionStatus {
        topic: partition.topic().to_owned(),
        index: partition.index(),
        broker: shared.cursor.broker.get().map(|id| id as i32),
        worker: partition.worker(),
        start: shared.worker.start.get(),
        position: shared.worker.position.get(),
        committed,
        end: shared.end(),
        until: shared.conductor.stop_offset.get(),
        lag: partition.lag(),
        high_watermark,
        withheld: shared.withheld(),
        commit_lag: high_watermark.zip(committed).map(|(end, committed)| u64::try_from(end - committed).unwrap_or(0)),
        lag_time: lag_time(partition, now, clock),
        retry: lock(&shared.worker.retrying)
            .as_ref()
            .map(|retrying| (retrying.offset, now.saturating_duration_since(retrying.since))),
        oldest_ack: lock(&shared.worker.oldest_ack)
            .or(*lock(&shared.worker.oldest_call))
            .map(|(offset, since)| (offset, now.saturating_duration_since(since))),
        waiting: if partition.is_active() { waiting } else { Some(Waiting::Revoking) },
    }
}

/// A timestamp alone would mislead. After a quiet hour the last one delivered is an hour old, however new the next
/// record is, and a producer may set any time that it likes. So the time since delivery last caught up limits it.
fn lag_time(partition: &Partition, now: Instant, clock: SystemTime) -> Option<Duration> {
    if partition.lag()? == 0 {
        return Some(Duration::ZERO);
    }
    let shared = partition.shared();
    let by_timestamp = shared.worker.timestamp_ms.get().and_then(|millis| {
        let written = SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(millis.unsigned_abs()))?;
        clock.duration_since(written).ok()
    });
    Some(match shared.conductor.behind.load()? {
        Behind::SinceAssignment(time) => now.saturating_duration_since(time).max(by_timestamp.unwrap_or_default()),
        Behind::SinceCaughtUp(time) => now.saturating_duration_since(time).min(by_timestamp.unwrap_or(Duration::MAX)),
    })
}
