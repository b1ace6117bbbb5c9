#!/usr/bin/env python3
"""Measures writing: pinlane beside other Kafka clients, with 100-byte records, lz4 and all replicas acknowledging.

Each client takes `MODE BROKER TOPIC PARTITIONS RECORDS KEY=VALUE...`, prints `started` after a third of the records and
`done` after the last, and runs until it is killed. `produce` writes numbered keys with the values of a file. `pipe`
reads the topic in a group, turns each value into capitals and writes it to `output`. A witness then reads the committed
output, checks it, and takes the rate from the broker's own timestamps.
"""

import argparse
import json
import random
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from harness.clients import CARGO_BUILD, CHECKOUT, PEER_SOURCES, build_client
from harness.kafka import VERSION, Kafka, classpath
from harness.system import CACHE, PEER_PROGRAMS, Child, Failed, call, cpu_seconds, run_script, say
from harness.workloads import DIRECT, Cluster, Listener

Figures = dict[str, float]
Table = dict[str, dict[str, Figures]]
WRITER = CHECKOUT / "target/bench/pinlane-writer"
STREAMS = CACHE / "streams"
VALUES = CACHE / "values"
MEMORY_LIMIT_MIB = 128 + 32 + 32
"""This is the default run.memory and buffer.memory, and the allowance for all else."""
PRODUCERS = ("pinlane", "franz-go", "librdkafka", "java")
SERVICES = ("pinlane", "franz-go", "java")


@dataclass(frozen=True)
class Workload:
    name: str
    clients: tuple[str, ...]
    records: int
    partitions: int = 12
    transactions: bool = False
    rate: int = 0
    """If this is not zero, the input is written while the service runs, and each record's delay is measured."""
    linger_ms: int | None = None
    """Without this, each client has the value that suits it."""
    listener: Listener = DIRECT

    @property
    def mode(self) -> str:
        return "produce" if self.clients == PRODUCERS else "pipe"


WORKLOADS = [
    Workload("produce", PRODUCERS, 9_000_000),
    Workload("pipe", SERVICES, 6_000_000),
    Workload("exactly-once", SERVICES, 6_000_000, transactions=True),
    Workload("delay-0", SERVICES, 5000, rate=1000, linger_ms=0),
    Workload("delay-5", SERVICES, 5000, rate=1000, linger_ms=5),
    Workload("produce-far", PRODUCERS, 1_500_000, partitions=64, listener=Listener(round_trip_ms=20)),
]


def build(clients: list[str], with_writer: bool) -> None:
    say("building")
    for package in ("peer-rdkafka", "link"):
        call(*CARGO_BUILD, PEER_PROGRAMS.parent, "--locked", "--package", package, cwd=PEER_SOURCES)
    if "franz-go" in clients:
        franz = PEER_SOURCES / "franz"
        call("go", "build", "-buildvcs=false", "-o", PEER_PROGRAMS / "write-franz", "./write", cwd=franz)
    if "java" in clients:
        if not (STREAMS / f"kafka-streams-{VERSION}.jar").exists():
            options = [f"-DoutputDirectory={STREAMS}", f"-Dkafka.version={VERSION}"]
            call("mvn", "-q", "-B", "dependency:copy-dependencies", *options, cwd=PEER_SOURCES / "streams")
        call("javac", "-cp", f"{classpath()}:{STREAMS}/*", "-d", STREAMS, PEER_SOURCES / "streams/Write.java")
    if with_writer:
        build_client(CHECKOUT, WRITER, "writer")


def write_values() -> None:
    """Writes JSON-like text that compresses as event streams do, and too much for a codec to meet a value twice."""
    fields = ("user_id", "session", "event_type", "price_cents", "region", "page", "device")
    words = ('"checkout"', '"view"', '"eu-west-1"', '"/catalog/shoes"', '"add_to_cart"', '"mobile"')
    source = random.Random(1)

    def value() -> str:
        parts = (f'"{field}":{source.choice([source.choice(words), source.randrange(10**7)])},' for field in fields)
        return "".join(parts).ljust(100)[:100]

    VALUES.write_text("".join(value() for _ in range(20_011)))


def command(client: str, workload: Workload, job: list[str], options: argparse.Namespace) -> list[str]:
    """Returns a client's command line, with its best known settings."""

    def linger(best: int) -> int:
        return best if workload.linger_ms is None else workload.linger_ms

    match client:
        case "pinlane":
            return [str(options.program), *job, f"linger={linger(5)}", *options.set]
        case "franz-go":
            program = ["env", "GOGC=400", f"{PEER_PROGRAMS}/write-franz"]
            return [*program, *job, f"linger={linger(10)}", "buffered=300000"]
        case "librdkafka":
            sizes = ["batch.size=1000000", "batch.num.messages=100000", "queue.buffering.max.messages=500000"]
            common = ["enable.idempotence=true", "compression.type=lz4", f"linger.ms={linger(20)}"]
            return [f"{PEER_PROGRAMS}/write", *job, *common, *sizes]
        case _:
            jvm = ["java", "-XX:+UseParallelGC", "-Xmx1g", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
            sizes = ["batch.size=262144", "buffer.memory=134217728", "max.request.size=8388608", "send.buffer.bytes=-1"]
            streams = ["max.poll.records=10000", "receive.buffer.bytes=-1", f"state.dir={CACHE}/streams-state"]
            settings = ["compression.type=lz4", *sizes, *(streams if workload.mode == "pipe" else [])]
            program = [*jvm, "-cp", f"{classpath()}:{STREAMS}/*:{STREAMS}", "Write"]
            return [*program, *job, f"linger={linger(20)}", *settings]


def peak_mib(pid: int) -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM:")) / 1024


def expect(child: Child, word: str) -> None:
    if (line := child.line()) != word:
        raise Failed(f"printed {line!r} and not {word!r}")


class Bench:
    """Runs one workload on one cluster."""

    def __init__(self, kafka: Kafka, workload: Workload, options: argparse.Namespace) -> None:
        self.kafka = kafka
        self.workload = workload
        self.options = options
        self.records = max(300, round(workload.records * options.scale))
        self.limit = 120 * max(1, options.scale)

    def job(self, mode: str, topic: str, listener: Listener = DIRECT) -> list[str]:
        return [mode, self.kafka.address(listener), topic, str(self.workload.partitions), str(self.records)]

    def start(self, words: list[str]) -> Child:
        return Child([*self.kafka.enter(), *words], self.limit)

    @contextmanager
    def topic(self) -> Iterator[str]:
        name = f"bench-{uuid.uuid4().hex[:12]}"
        admin = [*self.kafka.enter(), f"{PEER_PROGRAMS}/write"]
        call(*admin, *self.job("create", name), f"replicas={len(self.kafka.broker_pids)}")
        try:
            yield name
        finally:
            call(*admin, *self.job("delete", name))

    def fill(self, topic: str) -> None:
        writer = [str(self.options.program), *self.job("produce", topic), f"values={VALUES}", "batch.size=128KiB"]
        with self.start(writer) as child:
            expect(child, "started")
            expect(child, "done")

    def start_client(self, client: str, source: str, output: str) -> Child:
        workload = self.workload
        if workload.mode == "produce":
            job = [*self.job("produce", output, workload.listener), f"values={VALUES}"]
        else:
            job = [*self.job("pipe", source), f"output={output}", f"transactions={str(workload.transactions).lower()}"]
        return self.start(command(client, workload, job, self.options))

    def start_witness(self, output: str) -> Child:
        live = f"live={str(bool(self.workload.rate)).lower()}"
        return self.start([str(self.options.program), *self.job("witness", output), live])

    def verdict(self, witness: Child) -> Figures:
        found = dict(word.split("=") for word in witness.rest().split())
        keys = int(found.pop("key_sum"))
        shouted = int(found.pop("shouted"))
        if not self.workload.rate and keys != self.records * (self.records - 1) // 2:
            raise Failed("records were lost or repeated")
        if self.workload.mode == "pipe" and shouted != self.records:
            raise Failed("some values were not changed")
        return {key: float(value) for key, value in found.items() if key != "records"}

    def throughput(self, client: str, source: str) -> Figures:
        with self.topic() as output, self.start_client(client, source, output) as child:
            pid = child.process.pid
            expect(child, "started")
            own_before = cpu_seconds(pid)
            brokers_before = self.kafka.cpu_seconds()
            began = time.monotonic()
            expect(child, "done")
            broker_cores = (self.kafka.cpu_seconds() - brokers_before) / (time.monotonic() - began)
            with self.start_witness(output) as witness:
                figures = self.verdict(witness)
            cpu_ns = (cpu_seconds(pid) - own_before) / (self.records * 2 / 3) * 1e9
            return figures | {"cpu_ns": cpu_ns, "broker_cores": broker_cores, "rss_mib": peak_mib(pid)}

    def delay(self, client: str) -> Figures:
        with self.topic() as source, self.topic() as output, self.start_client(client, source, output):
            pace = [f"{PEER_PROGRAMS}/load", *self.job("pace", source), f"rate={self.workload.rate}"]
            with self.start(pace) as producer, self.start_witness(output) as witness:
                expect(witness, "ready")
                time.sleep(6 if client == "java" else 1)  # Java's JIT needs the longer warm-up.
                producer.tell()
                producer.tell()
                return self.verdict(witness)

    def measure(self) -> dict[str, Figures]:
        """The rounds are interleaved, after one run that only warms the brokers up."""
        clients = [client for client in self.workload.clients if client in self.options.clients]
        runs: dict[str, list[Figures]] = {client: [] for client in clients}
        with self.topic() as source:
            if not self.workload.rate:
                self.fill(source)
            for number, client in enumerate(clients[:1] * self.options.warm_ups + clients * self.options.runs):
                figures = self.delay(client) if self.workload.rate else self.throughput(client, source)
                say(f"{self.workload.name}: {client}: {describe(figures)}")
                if number >= self.options.warm_ups:
                    runs[client].append(figures)
        return {client: {key: median(run[key] for run in own) for key in own[0]} for client, own in runs.items()}


def describe(figures: Figures) -> str:
    return "  ".join(f"{key}={value:,.{0 if value >= 100 else 2}f}" for key, value in figures.items())


def targets(table: Table) -> Iterator[str]:
    """Each target is a least or a greatest ratio of pinlane's figure to the best peer's."""
    goals = [
        ("produce", "records_per_s", 1.5),
        ("produce", "cpu_ns", 0.5),
        ("pipe", "records_per_s", 2),
        ("exactly-once", "records_per_s", 2),
        ("delay-0", "p50_ms", 1),
        ("delay-5", "p50_ms", 1),
        ("produce-far", "records_per_s", 5),
    ]
    for name, key, goal in goals:
        rows = table.get(name, {})
        peers = [figures[key] for client, figures in rows.items() if client != "pinlane"]
        if peers and "pinlane" in rows:
            is_rate = key == "records_per_s"
            ratio = rows["pinlane"][key] / (max(peers) if is_rate else min(peers))
            is_met = ratio >= goal if is_rate else ratio <= goal
            yield f"{'met   ' if is_met else 'MISSED'} {name}: {key} is {ratio:.2f} of the best peer's (target {goal})"
    own = {name: rows["pinlane"] for name, rows in table.items() if "pinlane" in rows}
    if "pipe" in own and "exactly-once" in own:
        ratio = own["exactly-once"]["records_per_s"] / own["pipe"]["records_per_s"]
        yield f"{'met   ' if ratio >= 0.8 else 'MISSED'} exactly-once: {ratio:.2f} of the rate without it (target 0.8)"
    if peaks := [figures["rss_mib"] for figures in own.values() if "rss_mib" in figures]:
        is_met = max(peaks) <= MEMORY_LIMIT_MIB
        yield f"{'met   ' if is_met else 'MISSED'} memory: at most {max(peaks):.0f} MiB (target {MEMORY_LIMIT_MIB})"


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    names = [workload.name for workload in WORKLOADS]
    add = parser.add_argument
    add("action", nargs="?", choices=["measure", "build"], default="measure")
    add("-w", "--workloads", nargs="+", choices=names, default=names, metavar="NAME", help="%(choices)s")
    add("-c", "--clients", nargs="+", choices=PRODUCERS, default=PRODUCERS, metavar="NAME", help="%(choices)s")
    add("--brokers", type=int, choices=[1, 2, 3], default=3, help="on loopback; each has every partition (default: 3)")
    add("--set", nargs="+", default=[], metavar="KEY=VALUE", help="settings for pinlane")
    add("--program", type=Path, default=WRITER, help="a build of benches/writer to use")
    add("--runs", type=int, default=3, help="rounds (default: %(default)s)")
    add("--warm-ups", type=int, default=1, help="runs before the first round (default: %(default)s)")
    add("--scale", type=float, default=1, help="multiply the number of records")
    add("--no-build", action="store_true", help="use the programs as they were last built")
    add("--out", type=Path, default=CHECKOUT / "target/bench", help="where write.json goes (default: target/bench)")
    options = parser.parse_args()
    if options.runs < 1 or options.warm_ups < 0 or not 0 < options.scale < 100:
        parser.error("--runs must be at least 1, --warm-ups at least 0, and --scale between 0 and 100")
    return options


def main() -> None:
    options = arguments()
    CACHE.mkdir(parents=True, exist_ok=True)
    if not options.no_build:
        build(options.clients, with_writer=options.program == WRITER)
    if options.action == "build":
        return
    write_values()
    table: Table = {}
    chosen = [each for each in WORKLOADS if each.name in options.workloads and set(each.clients) & set(options.clients)]
    for is_far in (False, True):
        workloads = [each for each in chosen if (each.listener != DIRECT) == is_far]
        if not workloads:
            continue
        cluster = Cluster(has_links=True, tuned_buffers=False) if is_far else Cluster(brokers=options.brokers)
        kept = Kafka.kept(cluster)
        kafka = kept if kept and kept.is_whole() else Kafka.start(cluster)
        try:
            for workload in workloads:
                table[workload.name] = Bench(kafka, workload, options).measure()
        finally:
            if kafka is not kept:
                kafka.stop()
    for name, rows in table.items():
        for client, figures in rows.items():
            print(f"{name:<13}{client:<11}{describe(figures)}")
    print(*targets(table), sep="\n")
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "write.json").write_text(json.dumps(table, indent=2))


if __name__ == "__main__":
    run_script(main)
