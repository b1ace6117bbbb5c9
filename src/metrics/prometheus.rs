//! A status in Prometheus's text format. Names and labels may be added, and never changed.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter as Counter;
use prometheus_client::metrics::gauge::ConstGauge as Gauge;
use prometheus_client::registry::Registry;

use super::status::{BrokerStatus, Latency, PartitionStatus, Status, WorkerStatus};

/// The histograms' upper bounds in microseconds: from a trivial handler to a record an hour old.
const BUCKETS: [u64; 22] = [
    1,
    10,
    25,
    50,
    100,
    250,
    500,
    1_000,
    2_500,
    5_000,
    10_000,
    25_000,
    50_000,
    100_000,
    250_000,
    500_000,
    1_000_000,
    2_500_000,
    10_000_000,
    60_000_000,
    600_000_000,
    3_600_000_000,
];

pub(super) fn write(status: Status, out: &mut impl fmt::Write) -> fmt::Result {
    let mut registry = Registry::with_prefix("pinlane");
    registry.register_collector(Box::new(Scrape(status)));
    prometheus_text::encode(out, &registry)
}

#[derive(Debug)]
struct Scrape(Status);

impl Collector for Scrape {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let mut page = MetricsPage(encoder);
        page.runtime(&self.0)?;
        page.totals(&self.0)?;
        page.workers(self.0.workers())?;
        page.brokers(self.0.brokers())?;
        page.partitions(self.0.partitions())?;
        page.latencies(self.0.latencies())
    }
}

type Labels = Vec<(&'static str, String)>;

trait Labelled {
    fn labels(&self) -> Labels;
}

impl Labelled for WorkerStatus {
    fn labels(&self) -> Labels {
        vec![("worker", self.index().to_string())]
    }
}

impl Labelled for BrokerStatus {
    fn labels(&self) -> Labels {
        vec![("broker", self.id().to_string())]
    }
}

impl Labelled for PartitionStatus {
    fn labels(&self) -> Labels {
        vec![("topic", self.topic().into()), ("partition", self.index().to_string())]
    }
}

fn seconds(time: Duration) -> Gauge<f64> {
    Gauge::new(time.as_secs_f64())
}

struct MetricsPage<'a>(DescriptorEncoder<'a>);

impl MetricsPage<'_> {
    fn runtime(&mut self, status: &Status) -> fmt::Result {
        let version = vec![("version", env!("CARGO_PKG_VERSION").into())];
        self.family("build_info", "The version of pinlane.", [(version, Gauge::new(1_u64))])?;
        let unassigned = status.group().map_or(0, |group| group.unassigned().len());
        [
            ("live", "1 unless a thread is stuck or dead.", status.is_live().into()),
            ("ready", "1 once the assignment has settled.", status.is_ready().into()),
            ("problems", "Problems listed in /status.", status.problems().len() as u64),
            ("memory_used_bytes", "Fetched bytes held now.", status.memory_used()),
            ("memory_limit_bytes", "The value of run.memory.", status.memory_limit()),
            ("owned_partitions", "Partitions owned now.", status.partitions().len() as u64),
            ("unassigned_partitions", "Partitions that run.partitions.max left without an owner.", unassigned as u64),
        ]
        .into_iter()
        .try_for_each(|(name, help, value)| self.single(name, help, &Gauge::new(value)))?;
        let kinds = status.problem_kinds().iter().map(|kind| kind.name());
        self.tally("problems_by_kind", "Problems listed in /status, by kind.", "kind", kinds)
    }

    fn totals(&mut self, status: &Status) -> fmt::Result {
        let counters = status.counters();
        [
            ("records", "Records delivered.", counters.records()),
            ("fetched_bytes", "Bytes of record batches received.", counters.bytes()),
            ("discarded_bytes", "Bytes received and dropped unread.", counters.discarded_bytes()),
            ("commits", "Commits that Kafka accepted.", counters.commits()),
            ("commit_failures", "Commits that failed.", counters.commit_failures()),
            ("rebalances", "Changes that the group made to the assignment.", counters.rebalances()),
            ("leader_moves", "Changes of an owned partition's leader.", counters.leader_moves()),
            ("retries", "Callbacks that failed and were repeated.", counters.retries()),
            ("dead_letters", "Records given to the dead letter topic.", counters.dead_letters()),
            ("skipped", "Offsets that run.skip passed over.", counters.skipped()),
            ("gaps", "Offsets out of range that auto.offset.reset moved.", counters.gaps()),
            ("truncations", "Logs found truncated.", counters.truncations()),
            ("sent_records", "Messages of the handler that brokers have stored.", counters.sent_records()),
            ("sent_bytes", "Bytes of their batches, after compression.", counters.sent_bytes()),
            ("send_failures", "Batches that were refused, or whose answer was lost.", counters.send_failures()),
            ("transactions", "Transactions committed.", counters.transactions()),
            ("aborted_transactions", "Transactions aborted.", counters.aborted_transactions()),
        ]
        .into_iter()
        .try_for_each(|(name, help, value)| self.single(name, help, &Counter::new(value)))
    }

    fn workers(&mut self, all: &[WorkerStatus]) -> fmt::Result {
        self.each("worker_records", "Records delivered.", all, |it| Some(Counter::new(it.records())))?;
        self.each("worker_partitions", "Partitions handled.", all, |it| Some(Gauge::new(it.partitions())))?;
        self.each("worker_memory_used_bytes", "Fetched bytes held.", all, |it| Some(Gauge::new(it.memory_used())))?;
        self.each("worker_output_buffered_bytes", "Output that is not stored yet.", all, |it| {
            Some(Gauge::new(it.output_buffered()))
        })?;
        self.each("worker_core", "The core it is pinned to.", all, |it| it.core().map(Gauge::new))?;
        self.each("worker_stuck", "1 if it is stuck.", all, |it| Some(Gauge::new(u64::from(it.is_stuck()))))
    }

    fn brokers(&mut self, all: &[BrokerStatus]) -> fmt::Result {
        self.each("broker_fetches", "Fetch replies received.", all, |it| Some(Counter::new(it.fetches())))?;
        self.each("broker_fetched_bytes", "Bytes of record batches.", all, |it| Some(Counter::new(it.bytes())))?;
        self.each("broker_lanes", "Fetch connections open.", all, |it| Some(Gauge::new(it.lanes())))?;
        self.each("broker_partitions", "Partitions fetched from it.", all, |it| Some(Gauge::new(it.partitions())))?;
        self.each("broker_throttled_seconds", "Time that its quotas held fetching back.", all, |it| {
            Some(Counter::new(it.throttled().as_secs_f64()))
        })?;
        self.each("broker_round_trip_seconds", "The least time that it has taken to begin a reply.", all, |it| {
            it.round_trip().map(seconds)
        })?;
        self.each("broker_in_flight_bytes", "Bytes of backlog asked for and not yet with a worker.", all, |it| {
            Some(Gauge::new(it.bytes_in_flight()))
        })?;
        let bottlenecks = all.iter().filter_map(|broker| {
            let mut labels = broker.labels();
            labels.push(("bottleneck", broker.bottleneck()?.name().into()));
            Some((labels, Gauge::new(1_u64)))
        });
        self.family("broker_bottleneck", "1 for what limits the reading of its backlog.", bottlenecks)
    }

    fn partitions(&mut self, all: &[PartitionStatus]) -> fmt::Result {
        self.each("partition_lag", "Offsets between the position and the end.", all, |it| it.lag().map(Gauge::new))?;
        self.each("partition_lag_seconds", "The age of the oldest record not delivered yet.", all, |it| {
            it.lag_time().map(seconds)
        })?;
        self.each("partition_commit_lag", "Offsets between the commit and the high watermark.", all, |it| {
            it.commit_lag().map(Gauge::new)
        })?;
        self.each("partition_withheld", "Offsets behind an open transaction.", all, |it| {
            it.withheld().map(Gauge::new)
        })?;
        self.each("partition_position", "The next offset to deliver.", all, |it| it.position().map(Gauge::new))?;
        self.each("partition_committed", "The committed offset.", all, |it| it.committed().map(Gauge::new))?;
        self.each("partition_oldest_ack_age_seconds", "The age of the oldest open Ack.", all, |it| {
            it.oldest_ack().map(|(_, age)| seconds(age))
        })?;
        self.each("partition_retry_age_seconds", "The time since the retried record first failed.", all, |it| {
            it.retry().map(|(_, age)| seconds(age))
        })?;
        let reasons = all.iter().filter_map(PartitionStatus::waiting).map(|reason| reason.name());
        self.tally("waiting_partitions", "Partitions that are not flowing, by reason.", "reason", reasons)
    }

    fn latencies(&mut self, latencies: &[Latency]) -> fmt::Result {
        let help = "The time spent in each stage.";
        let mut family = self.0.encode_descriptor("latency_seconds", help, None, MetricType::Histogram)?;
        for latency in latencies {
            let within = |micros| (micros as f64 / 1e6, latency.count_within(Duration::from_micros(micros)));
            // The encoder wants each bucket's own count, and adds them up again.
            let mut buckets = Vec::new();
            let mut counted = 0;
            for (bound, total) in BUCKETS.into_iter().map(within).chain([(f64::INFINITY, latency.count())]) {
                buckets.push((bound, total - counted));
                counted = total;
            }
            let labels = [("stage", latency.stage().name())];
            let sum = latency.total().as_secs_f64();
            family.encode_family(&labels)?.encode_histogram::<NoLabelSet>(sum, latency.count(), &buckets, None)?;
        }
        Ok(())
    }

    fn single(&mut self, name: &str, help: &str, metric: &impl EncodeMetric) -> fmt::Result {
        metric.encode(self.0.encode_descriptor(name, help, None, metric.metric_type())?)
    }

    /// Writes how often each value occurs.
    fn tally(
        &mut self,
        name: &str,
        help: &str,
        label: &'static str,
        values: impl Iterator<Item = &'static str>,
    ) -> fmt::Result {
        let mut counts = BTreeMap::<&str, u64>::new();
        for value in values {
            *counts.entry(value).or_default() += 1;
        }
        let series = counts.into_iter().map(|(value, count)| (vec![(label, value.into())], Gauge::new(count)));
        self.family(name, help, series)
    }

    fn each<T: Labelled, M: EncodeMetric>(
        &mut self,
        name: &str,
        help: &str,
        items: &[T],
        read: impl Fn(&T) -> Option<M>,
    ) -> fmt::Result {
        self.family(name, help, items.iter().filter_map(|item| read(item).map(|metric| (item.labels(), metric))))
    }

    fn family<M: EncodeMetric>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels, M)>,
    ) -> fmt::Result {
        let mut series = series.into_iter().peekable();
        let Some((_, first)) = series.peek() else { return Ok(()) };
        let mut family = self.0.encode_descriptor(name, help, None, first.metric_type())?;
        series.try_for_each(|(labels, metric)| metric.encode(family.encode_family(&labels)?))
    }
}
