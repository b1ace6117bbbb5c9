"""What is measured: the topics, and who reads them how."""

import os
from dataclasses import dataclass, replace
from typing import Literal, Self

PEERS = ("barnabas", "franz-go", "java", "kacrab", "librdkafka", "krafka", "confluent")
WITH_FLOOR = ("floor", *PEERS)
SCRAM_PEERS = ("franz-go", "java", "librdkafka")
SMALL_MEMORY_MIB = 32


@dataclass(frozen=True)
class Cluster:
    brokers: int = 1
    has_links: bool = False
    """Whether it runs in a network namespace of its own, which has the long links."""
    tuned_buffers: bool = True
    """Whether the kernel sizes the brokers' socket buffers. Kafka's default is a fixed 100 KiB."""

    @property
    def name(self) -> str:
        network = "links" if self.has_links else "loopback"
        buffers = "tuned" if self.tuned_buffers else "default"
        return f"{network}-{buffers}-{self.brokers}"


@dataclass(frozen=True)
class Listener:
    """How a client reaches the brokers. With `SASL_SSL`, it logs in by SCRAM-SHA-512."""

    protocol: Literal["PLAINTEXT", "SSL", "SASL_SSL"] = "PLAINTEXT"
    round_trip_ms: int = 0

    @property
    def name(self) -> str:
        return f"{self.protocol}_{self.round_trip_ms}"

    def without_link(self) -> Self:
        return replace(self, round_trip_ms=0)


DIRECT = Listener()


@dataclass(frozen=True)
class Topic:
    """A backlog, or with `rate`, records that are written while the client waits for them."""

    partitions: int
    records: int
    size: int = 100
    codec: str = "none"
    batching: Literal["full", "single", "transactions"] = "full"
    rate: int = 0
    replicas: int = 1
    embedded_brokers: int = 0
    """If this is not zero, each run writes the topic anew to a `pinlane sandbox` with so many brokers."""

    @property
    def name(self) -> str:
        if self.rate:
            return f"live-{self.partitions}"
        return f"{self.partitions}-{self.records}-{self.size}-{self.codec}-{self.batching}"

    def scaled(self, factor: float) -> Self:
        """A backlog keeps its partitions equally long."""
        step = 1 if self.rate else self.partitions
        return replace(self, records=max(1, round(self.records * factor / step)) * step)


@dataclass(frozen=True)
class Case:
    """One way in which pinlane runs a workload."""

    label: str = ""
    settings: tuple[str, ...] = ()
    topic: Topic | None = None
    backlog: Topic | None = None
    once: bool = False


@dataclass(frozen=True)
class Workload:
    name: str
    about: str
    topic: Topic
    others: tuple[str, ...] = ()
    cases: tuple[Case, ...] = (Case(),)
    how: Literal["drain", "live", "idle", "moves"] = "drain"
    columns: tuple[str, ...] = ("records_per_s", "cpu_ns", "rss_mib")
    cluster: Cluster = Cluster()
    listener: Listener = DIRECT
    scales: bool = True
    busy_core: int | None = None
    """Another program keeps this core busy throughout the workload."""

    def scaled(self, factor: float) -> Self:
        if not self.scales:
            return self
        cases = tuple(replace(case, topic=case.topic and case.topic.scaled(factor)) for case in self.cases)
        return replace(self, topic=self.topic.scaled(factor), cases=cases)


PLAIN = Topic(16, 8_000_000)
LIVE_WIDE = Topic(1024, 1_500, rate=500)
EMBEDDED = Topic(120, 2_400_000, codec="lz4", embedded_brokers=3)
LATENCY = ("p50_us", "p99_us", "cpu_ns", "broker_cpu_ns", "rss_mib")
ONE_WORKER = "run.workers=1"
SMALL_MEMORY = f"run.memory={SMALL_MEMORY_MIB}MiB"
HIGHEST_CORE = max(os.sched_getaffinity(0))
DEFAULT_BROKER = Cluster(has_links=True, tuned_buffers=False)
ZONE = Workload(
    "zone",
    "100-byte records on 64 partitions, 2 ms from a broker with default socket buffers, timed over the whole process",
    Topic(64, 6_000_000),
    WITH_FLOOR,
    columns=("records_per_s", "outside_s", "connections", "traffic_ratio", "cpu_ns", "rss_mib"),
    cluster=DEFAULT_BROKER,
    listener=Listener(round_trip_ms=2),
)
REGION = replace(
    ZONE, name="region", about="`zone` at 20 ms", topic=Topic(64, 2_000_000), listener=Listener(round_trip_ms=20)
)

ALL = (
    Workload("plain", "100-byte records in 64 KiB batches on 16 partitions", PLAIN, WITH_FLOOR),
    Workload("lz4", "`plain` with lz4", replace(PLAIN, codec="lz4"), WITH_FLOOR),
    Workload("wide", "`lz4` on 1,024 partitions", Topic(1024, 8_192_000, codec="lz4"), WITH_FLOOR),
    Workload("zstd", "`plain` with zstd", Topic(16, 3_200_000, codec="zstd"), WITH_FLOOR),
    Workload("large", "`plain` with 1 KiB records", Topic(16, 1_200_000, size=1024), WITH_FLOOR),
    Workload("tls", "`plain` over TLS", Topic(16, 3_200_000), PEERS, listener=Listener("SSL")),
    Workload("gzip", "`plain` with gzip", Topic(16, 1_600_000, codec="gzip"), PEERS),
    Workload("snappy", "`plain` with snappy", Topic(16, 3_200_000, codec="snappy"), PEERS),
    Workload("single", "`plain` in batches of one record", Topic(16, 800_000, batching="single"), WITH_FLOOR),
    Workload(
        "transactional",
        "`plain` in transactions of 20,000 records, a tenth of them aborted",
        Topic(16, 3_200_000, batching="transactions"),
        PEERS,
    ),
    replace(ZONE, name="near", about="`zone` on loopback", listener=DIRECT),
    ZONE,
    REGION,
    replace(ZONE, name="ocean", about="`zone` at 80 ms", topic=Topic(64, 640_000), listener=Listener(round_trip_ms=80)),
    replace(REGION, name="narrow", about="`region` on 3 partitions", topic=Topic(3, 2_000_001)),
    replace(
        REGION,
        name="region-tuned",
        about="`region` with `socket.send.buffer.bytes=-1` on the broker",
        cluster=replace(DEFAULT_BROKER, tuned_buffers=True),
    ),
    replace(
        REGION,
        name="region-scram",
        about="`region` over TLS with SCRAM",
        others=SCRAM_PEERS,
        listener=Listener("SASL_SSL", round_trip_ms=20),
    ),
    replace(
        REGION,
        name="region-three",
        about="`region` on three brokers",
        others=PEERS,
        cluster=replace(DEFAULT_BROKER, brokers=3),
    ),
    Workload(
        "live",
        "From producer to handler: 1,000 records a second on 16 partitions",
        Topic(16, 2_500, rate=1000),
        WITH_FLOOR,
        how="live",
        columns=LATENCY,
    ),
    Workload("live-wide", "`live` at 500 a second on 1,024", LIVE_WIDE, WITH_FLOOR, how="live", columns=LATENCY),
    Workload(
        "trickle",
        "500 records a second on one partition, alone and on the worker of a backlog that takes 5 µs a record",
        Topic(1, 1_000, rate=500),
        cases=(
            Case("alone", (ONE_WORKER,)),
            Case("beside a backlog", (ONE_WORKER, "app.work.ns=5000"), backlog=Topic(1, 3_200_000)),
        ),
        how="live",
        columns=("p50_us", "p99_us"),
        scales=False,
    ),
    Workload(
        "leader-move",
        "The worst delay after one of four partitions changes leader, on two brokers: the median of eight moves",
        Topic(4, 3_600, rate=400, replicas=2),
        ("java", "librdkafka"),
        how="moves",
        cluster=Cluster(brokers=2),
        columns=("moved_ms", "others_ms", "calm_ms"),
        scales=False,
    ),
    Workload(
        "idle",
        "Waiting on 1,024 partitions",
        replace(LIVE_WIDE, records=100),
        how="idle",
        columns=("idle_percent", "rss_mib"),
    ),
    Workload(
        "workers",
        "A handler that computes for 5 µs",
        Topic(16, 400_000),
        cases=(
            Case("one worker", (ONE_WORKER, "app.work.ns=5000")),
            Case("two workers", ("run.workers=2", "app.work.ns=5000")),
        ),
    ),
    Workload(
        "pinning",
        "One worker whose handler makes 16 lookups a record in 512 KiB of state, which fits in a core's own cache",
        Topic(16, 3_200_000),
        cases=(
            Case("pinned", (ONE_WORKER, "app.state.kib=512")),
            Case("not pinned", (ONE_WORKER, "app.state.kib=512", "run.pin=off")),
        ),
    ),
    Workload(
        "neighbour",
        "One worker whose handler computes for 5 µs, while another program is pinned to the highest core",
        Topic(16, 400_000),
        cases=(
            Case("auto", (ONE_WORKER, "app.work.ns=5000")),
            Case("not pinned", (ONE_WORKER, "app.work.ns=5000", "run.pin=off")),
            Case("on the busy core", (ONE_WORKER, "app.work.ns=5000", f"run.pin={HIGHEST_CORE}")),
        ),
        busy_core=HIGHEST_CORE,
    ),
    Workload(
        "stream",
        "`plain` through a `Handler` and through `Stream::poll`",
        PLAIN,
        cases=(Case("handler", (ONE_WORKER,)), Case("stream", ("app.stream=true",))),
    ),
    Workload(
        "blocked",
        f"`plain` with `{SMALL_MEMORY}`; one of two workers blocks with 13 times that waiting for it",
        PLAIN,
        cases=(
            Case("lone worker", (ONE_WORKER, SMALL_MEMORY)),
            Case("one blocked", ("run.workers=2", SMALL_MEMORY, "app.block=true")),
        ),
        columns=("first_worker_rate", "rss_mib"),
        scales=False,
    ),
    Workload(
        "scaling",
        "`lz4` on 100 partitions, then with ten times the partitions or ten times the backlog",
        Topic(100, 800_000, codec="lz4"),
        cases=(
            Case("base"),
            Case("ten times the partitions", topic=Topic(1000, 800_000, codec="lz4")),
            Case("ten times the backlog", topic=Topic(100, 8_000_000, codec="lz4")),
        ),
    ),
    Workload(
        "brokers",
        "`lz4` on 120 partitions of the embedded cluster, with three brokers and with thirty",
        EMBEDDED,
        cases=(Case("base"), Case("ten times the brokers", topic=replace(EMBEDDED, embedded_brokers=30))),
    ),
    Workload(
        "slow-service",
        "1,000 calls of 10 ms on one partition",
        Topic(1, 1_000),
        cases=(Case("serial", ("app.call.ms=10",), once=True), Case("deferred", ("app.call.ms=10", "app.defer=true"))),
        columns=("records_per_s",),
        scales=False,
    ),
    Workload(
        "refetch",
        f"Four workers with `{SMALL_MEMORY}` defer 1 KiB records for 20 ms, up to 16 for each of 16 partitions",
        Topic(16, 104_000, size=1024),
        cases=(
            Case(settings=("run.workers=4", SMALL_MEMORY, "run.deferred.max=16", "app.call.ms=20", "app.defer=true")),
        ),
        columns=("traffic_mib", "log_mib", "records_per_s", "cpu_ns", "rss_mib"),
        cluster=DEFAULT_BROKER,
    ),
)
BY_NAME = {workload.name: workload for workload in ALL}
