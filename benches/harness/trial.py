"""One run of one client, checked against what the producer wrote."""

import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from .clients import BINARY, MIB
from .kafka import SCRAM_PASSWORD, SCRAM_USER, Kafka, java
from .network import Namespace
from .system import PEER_PROGRAMS, Child, Failed, call, cpu_seconds, say
from .workloads import DIRECT, Topic, Workload

Figures = dict[str, float]
MOVES = 8
WARM_UP_MOVES = 300
"""Until the brokers' code for a move is compiled, it delays every client by tens of milliseconds."""
SECOND_NS = 10**9
IDLE_SECONDS = 20
"""This is one period of the slowest thing that an idle runtime does, which is to commit again."""


@dataclass(frozen=True)
class Entrant:
    """A client, set up for one row of a workload's table."""

    name: str
    client: str
    topic: Topic
    program: tuple[str, ...]
    settings: tuple[str, ...]
    backlog: Topic | None = None
    once: bool = False


@dataclass(frozen=True)
class Sample:
    partition: int
    sent_ns: int
    handled_ns: int

    @property
    def delay_us(self) -> float:
        return (self.handled_ns - self.sent_ns) / 1000


def job(mode: str, boot: str, topic: Topic) -> list[str]:
    return [mode, boot, topic.name, str(topic.partitions), str(topic.records)]


def load(mode: str, kafka: Kafka, topic: Topic, *settings: str) -> list[str]:
    return [*kafka.enter(), f"{PEER_PROGRAMS}/load", *job(mode, kafka.address(), topic), *settings]


def prepare(kafka: Kafka, topic: Topic) -> None:
    if topic.name in kafka.checksums or topic.embedded_brokers:
        return
    if any(Path(kafka.folder).glob(f"*/{topic.name}-0")):
        raise Failed(f"filling {topic.name} was interrupted; run `benches/run.py stop` and start again")
    say(f"preparing the topic {topic.name}")
    call(*load("create", kafka, topic, f"replicas={topic.replicas}"))
    kafka.checksums[topic.name] = 0 if topic.rate else write(kafka, topic)


def write(kafka: Kafka, topic: Topic) -> int:
    shape = [f"size={topic.size}", f"codec={topic.codec}", f"batching={topic.batching}"]
    if topic.batching == "single":
        return int(call(*kafka.enter(), PEER_PROGRAMS / "singles", *job("fill", kafka.address(), topic), *shape))
    return int(call(*load("fill", kafka, topic, *shape)))


def command(kafka: Kafka, workload: Workload, entrant: Entrant) -> list[str]:
    topic = entrant.topic
    listener = workload.listener
    environment = []
    if listener.protocol != "PLAINTEXT":
        environment.append(f"BENCH_CA={kafka.folder}/ca.pem")
    if listener.protocol == "SASL_SSL":
        environment.append(f"BENCH_SCRAM={SCRAM_USER}:{SCRAM_PASSWORD}")
    if topic.batching == "transactions":
        environment.append("BENCH_COMMITTED=1")
    if kafka.namespace:
        environment.append("BENCH_NO_WARM_UP=1")
    work = job("live" if topic.rate else "drain", kafka.address(listener), topic)
    backlog = [f"app.backlog={entrant.backlog.name}"] if entrant.backlog else []
    return [*kafka.enter(), "env", *environment, *entrant.program, *work, *backlog, *entrant.settings]


def read(report: str, topic: Topic, checksum: int) -> tuple[Figures, list[Sample]]:
    lines = report.splitlines()
    pairs = (word.split("=") for line in lines if "=" in line for word in line.split())
    figures = {key: float(value) for key, value in pairs}
    records = int(figures.pop("records", 0))
    total = int(figures.pop("sum", 0))
    if (records, total) != (topic.records, checksum):
        raise Failed(f"read {records} records with checksum {total}, not {topic.records} with {checksum}")
    figures["records_per_s"] = records / figures["wall_s"]
    figures["cpu_ns"] = figures["cpu_s"] / records * 1e9
    figures["rss_mib"] = figures.pop("rss_kib") / 1024
    return figures, [Sample(*map(int, line.split())) for line in lines if "=" not in line]


def move_leaders(mover: Child) -> list[int]:
    """Moves once a second, and returns when each move was asked for."""
    times = []
    start = time.monotonic() + 0.6
    for move in range(MOVES):
        time.sleep(max(0, start + move - time.monotonic()))
        times.append(time.time_ns())
        mover.tell()
        mover.line()
    return times


def move_delays(samples: list[Sample], moves: list[int]) -> Figures:
    def worst(moved: bool, start: float, end: float) -> float:
        ours = [each for each in samples if (each.partition == 0) == moved]
        spans = [[each.delay_us for each in ours if start <= (each.sent_ns - at) / SECOND_NS < end] for at in moves]
        if not all(spans):
            raise Failed("the leader moves outlasted the records")
        return median(map(max, spans)) / 1000

    return {"moved_ms": worst(True, 0, 1), "others_ms": worst(False, 0, 0.5), "calm_ms": worst(False, -0.5, 0)}


def idle_percent(pid: int) -> float:
    time.sleep(2)  # The last commit is over by then.
    before = cpu_seconds(pid)
    time.sleep(IDLE_SECONDS)
    return (cpu_seconds(pid) - before) / IDLE_SECONDS * 100


class Trials:
    """Runs one workload's entrants on one cluster. `mover` is the program that moves leaders, where one is needed."""

    def __init__(self, kafka: Kafka, workload: Workload, limit: float, mover: Child | None) -> None:
        self.kafka = kafka
        self.workload = workload
        self.limit = limit
        self.mover = mover

    def run(self, entrant: Entrant) -> Figures:
        if entrant.topic.embedded_brokers:
            return self.embedded(entrant)
        if self.kafka.namespace:
            return self.whole_process(entrant, self.kafka.namespace)
        with Child(command(self.kafka, self.workload, entrant), self.limit) as client:
            if entrant.topic.rate:
                return self.live(entrant, client)
            return read(client.rest(), entrant.topic, self.kafka.checksums[entrant.topic.name])[0]

    def whole_process(self, entrant: Entrant, namespace: Namespace) -> Figures:
        """Times a drain from the start of the process to its exit, and asks the kernel what crossed the network."""
        topic = entrant.topic
        before = namespace.traffic()
        started = time.monotonic()
        with Child(command(self.kafka, self.workload, entrant), self.limit) as client:
            report = client.rest()
            seconds = time.monotonic() - started
        after = namespace.traffic()
        figures, _ = read(report, topic, self.kafka.checksums[topic.name])
        traffic_bytes = after.bytes - before.bytes
        log_bytes = self.kafka.log_bytes(topic.name)
        return figures | {
            "wall_s": seconds,
            "outside_s": seconds - figures["wall_s"],
            "records_per_s": topic.records / seconds,
            "connections": after.connections - before.connections,
            "traffic_mib": traffic_bytes / MIB,
            "log_mib": log_bytes / MIB,
            "traffic_ratio": traffic_bytes / log_bytes,
        }

    def embedded(self, entrant: Entrant) -> Figures:
        topic = entrant.topic
        shape = ["--brokers", str(topic.embedded_brokers), "--topic", f"{topic.name}:{topic.partitions}"]
        with Child([str(BINARY), "sandbox", "--port", "0", *shape], 2 * self.limit) as sandbox:
            address = sandbox.line().removeprefix("bootstrap.servers=")
            cluster = Kafka(name="sandbox", folder="", addresses={DIRECT.name: address})
            checksum = write(cluster, topic)
            with Child(command(cluster, self.workload, entrant), self.limit) as client:
                return read(client.rest(), topic, checksum)[0]

    def live(self, entrant: Entrant, client: Child) -> Figures:
        topic = entrant.topic
        pace = load("pace", self.kafka, topic, f"rate={topic.rate}", f"safe={str(topic.replicas > 1).lower()}")
        with Child(pace, 2 * self.limit) as producer:
            line = client.line()
            if line != "ready":
                raise Failed(f"printed {line!r} before it was ready")
            time.sleep(2.5 if entrant.client == "java" else 0.3)  # Java's JIT needs the longer warm-up.
            producer.tell()
            extra = {"idle_percent": idle_percent(client.process.pid)} if self.workload.how == "idle" else {}
            before = self.kafka.cpu_seconds()
            producer.tell()
            moves = move_leaders(self.mover) if self.mover else []
            checksum = int(producer.rest())
            extra["broker_cpu_ns"] = (self.kafka.cpu_seconds() - before) / topic.records * 1e9
        figures, samples = read(client.rest(), topic, checksum)
        if entrant.backlog and not 0 < figures["backlog_records"] < entrant.backlog.records:
            raise Failed("the backlog was not being read throughout the run")
        delays = sorted(sample.delay_us for sample in samples)
        extra |= {"p50_us": delays[len(delays) // 2], "p99_us": delays[len(delays) * 99 // 100]}
        return figures | extra | (move_delays(samples, moves) if moves else {})


def start_mover(kafka: Kafka, topic: Topic) -> Child:
    return Child(java("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "Mover", kafka.address(), topic.name), 3600)


def keep_busy(core: int) -> Child:
    return Child(["taskset", "--cpu-list", str(core), "sh", "-c", "while :; do :; done"], 3600)


def warm_up_moves(mover: Child) -> None:
    for _ in range(WARM_UP_MOVES):
        mover.tell()
        mover.line()
