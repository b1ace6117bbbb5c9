"""One run of one client, checked against what the producer wrote."""

import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from .clients import BIN, BINARY, program
from .kafka import Kafka, java
from .system import Child, Failed, call, cpu_seconds, say
from .workloads import Topic, Workload

Figures = dict[str, float]
MOVES = 8
WARM_UP_MOVES = 300
"""Until the brokers' code for a move is compiled, it delays every client by tens of milliseconds."""
SECOND_NS = 10**9
IDLE_SECONDS = 20
"""One period of the slowest thing that an idle runtime does, which is to commit again."""


@dataclass(frozen=True)
class Entrant:
    """A client, set up for one row of a workload's table."""

    name: str
    client: str
    topic: Topic
    settings: tuple[str, ...] = ()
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
    return [f"{BIN}/load", *job(mode, kafka.plain, topic), *settings]


def prepare(kafka: Kafka, topic: Topic) -> None:
    if topic.name in kafka.checksums or topic.embedded_brokers:
        return
    if Path(kafka.folder, "1", f"{topic.name}-0").exists():
        raise Failed(f"filling {topic.name} was interrupted; run `benches/run.py stop` and start again")
    say(f"preparing the topic {topic.name}")
    call(*load("create", kafka, topic, f"replicas={topic.replicas}"))
    kafka.checksums[topic.name] = 0 if topic.rate else write(kafka, topic)


def write(kafka: Kafka, topic: Topic) -> int:
    shape = [f"size={topic.size}", f"codec={topic.codec}", f"batching={topic.batching}"]
    writer = [f"{BIN}/singles", *job("fill", kafka.plain, topic), *shape]
    if topic.batching != "single":
        writer = load("fill", kafka, topic, *shape)
    return int(call(*writer))


def command(kafka: Kafka, workload: Workload, entrant: Entrant) -> list[str]:
    topic = entrant.topic
    before, settings = program(entrant.client, topic)
    environment = ["env"]
    if workload.tls:
        environment.append(f"BENCH_CA={kafka.folder}/ca.pem")
    if topic.batching == "transactions":
        environment.append("BENCH_COMMITTED=1")
    if entrant.backlog:
        settings.append(f"app.backlog={entrant.backlog.name}")
    work = job("live" if topic.rate else "drain", kafka.tls if workload.tls else kafka.plain, topic)
    return [*environment, *before, *work, *settings, *entrant.settings]


def read(report: str, topic: Topic, checksum: int) -> tuple[Figures, list[Sample]]:
    lines = report.splitlines()
    pairs = (word.split("=") for line in lines if "=" in line for word in line.split())
    figures = {key: float(value) for key, value in pairs}
    records, total = int(figures.pop("records", 0)), int(figures.pop("sum", 0))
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
    time.sleep(2)  # Past the last commit.
    before = cpu_seconds(pid)
    time.sleep(IDLE_SECONDS)
    return (cpu_seconds(pid) - before) / IDLE_SECONDS * 100


class Trials:
    """Runs one workload's entrants on one cluster. `mover` is the program that moves leaders, where one is needed."""

    def __init__(self, kafka: Kafka, workload: Workload, limit: float, mover: Child | None) -> None:
        self.kafka, self.workload, self.limit, self.mover = kafka, workload, limit, mover

    def run(self, entrant: Entrant) -> Figures:
        if entrant.topic.embedded_brokers:
            return self.embedded(entrant)
        with Child(command(self.kafka, self.workload, entrant), self.limit) as client:
            if entrant.topic.rate:
                return self.live(entrant, client)
            return read(client.rest(), entrant.topic, self.kafka.checksums[entrant.topic.name])[0]

    def embedded(self, entrant: Entrant) -> Figures:
        topic = entrant.topic
        shape = ["--brokers", str(topic.embedded_brokers), "--topic", f"{topic.name}:{topic.partitions}"]
        with Child([str(BINARY), "sandbox", "--port", "0", *shape], 2 * self.limit) as sandbox:
            cluster = Kafka(folder="", plain=sandbox.line().removeprefix("bootstrap.servers="))
            checksum = write(cluster, topic)
            with Child(command(cluster, self.workload, entrant), self.limit) as client:
                return read(client.rest(), topic, checksum)[0]

    def live(self, entrant: Entrant, client: Child) -> Figures:
        topic = entrant.topic
        pace = load("pace", self.kafka, topic, f"rate={topic.rate}", f"safe={str(topic.replicas > 1).lower()}")
        with Child(pace, 2 * self.limit) as producer:
            if (line := client.line()) != "ready":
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
    return Child(java("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "Mover", kafka.plain, topic.name), 3600)


def warm_up_moves(mover: Child) -> None:
    for _ in range(WARM_UP_MOVES):
        mover.tell()
        mover.line()
