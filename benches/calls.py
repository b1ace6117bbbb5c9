#!/usr/bin/env python3
"""Measures async handlers and run.balance on a real broker, beside Parallel Consumer and a hand-made tokio loop."""

import argparse
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import median

from harness.clients import CARGO_BUILD
from harness.kafka import Kafka, java
from harness.system import BENCHES, CACHE, PEER_PROGRAMS, Child, Failed, call, run_script, say
from harness.workloads import Cluster

SOURCES = BENCHES / "calls"
OWN_CLIENT = CACHE / "pinlane/release/pinlane-calls"
JARS = CACHE / "parallel-consumer"
CLIENTS = ("pinlane", "timers", "rdkafka", "parallel-consumer")
RUN_SECONDS = 120
STUCK_MEMORY_MIB = 32

Figures = dict[str, float]


@dataclass(frozen=True)
class Topic:
    partitions: int
    records: int
    settings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Entrant:
    name: str
    client: str
    topic: Topic
    settings: tuple[str, ...]
    mode: str = "calls"


@dataclass(frozen=True)
class Target:
    what: str
    value: Callable[[dict[str, Figures]], float]
    least: float = 0
    most: float = float("inf")


@dataclass(frozen=True)
class Workload:
    about: str
    entrants: tuple[Entrant, ...]
    targets: tuple[Target, ...]


def rate_ratio(name: str, other: str) -> Callable[[dict[str, Figures]], float]:
    return lambda rows: rows[name]["rate"] / rows[other]["rate"]


LARGE = Topic(16, 4_000_000)
SMALL = Topic(16, 300_000)
"""The slower clients read this, so that each run takes some seconds."""
EVEN = Topic(3, 300_000)
HOT = replace(EVEN, settings=("hot=200",))
STUCK = Topic(1, 3_000_000, ("hot=2",))
ALL_STUCK = replace(STUCK, settings=("hot=1",))
SKEWED = Topic(4, 4_400_000, ("only=0,2",))
SLOW = ("call.ms=10", "concurrency=10000")
INSTANT = ("call.ms=0", "concurrency=256")
THOUSAND = ("call.ms=10", "concurrency=1000")
STUCK_SETTINGS = ("threads=1", f"run.memory={STUCK_MEMORY_MIB}MiB")

WORKLOADS = {
    "slow-calls": Workload(
        "Calls of 10 ms, 10,000 at once, on 16 partitions. The ideal is a million a second",
        (
            Entrant("pinlane", "pinlane", LARGE, (*SLOW, "threads=1")),
            Entrant("tokio's timers alone", "timers", LARGE, (*SLOW, "threads=1"), "timers"),
            Entrant("rdkafka", "rdkafka", LARGE, (*SLOW, "threads=1", "window=20000")),
            Entrant("parallel-consumer", "parallel-consumer", SMALL, (*SLOW, "engine=reactor", "buffer=20000")),
        ),
        (Target("share of the ideal rate", lambda rows: rows["pinlane"]["rate"] / 1e6, least=0.85),),
    ),
    "instant-calls": Workload(
        "Calls that return at once, on 16 partitions",
        (
            Entrant("pinlane", "pinlane", LARGE, (*INSTANT, "threads=1")),
            Entrant("rdkafka", "rdkafka", LARGE, (*INSTANT, "threads=1", "window=4096")),
            Entrant(
                "parallel-consumer",
                "parallel-consumer",
                SMALL,
                ("call.ms=0", "concurrency=10000", "engine=reactor", "buffer=20000"),
            ),
        ),
        (Target("rate ÷ Parallel Consumer's", rate_ratio("pinlane", "parallel-consumer"), least=5),),
    ),
    "hot-key": Workload(
        "Calls of 10 ms, 1,000 at once, on 3 partitions. One record in 200 has the hot key, and only the others count",
        (
            Entrant("pinlane, no hot key", "pinlane", EVEN, (*THOUSAND, "threads=1")),
            Entrant("pinlane", "pinlane", HOT, (*THOUSAND, "threads=1")),
            Entrant("rdkafka", "rdkafka", HOT, (*THOUSAND, "threads=1", "window=20000")),
            Entrant("parallel-consumer", "parallel-consumer", HOT, (*THOUSAND, "engine=reactor", "buffer=20000")),
        ),
        (Target("rate ÷ that with no hot key", rate_ratio("pinlane", "pinlane, no hot key"), least=0.95),),
    ),
    "stuck-key": Workload(
        f"A key that fails for ever, before a backlog of ten times run.memory={STUCK_MEMORY_MIB}MiB",
        (
            Entrant("half of the records", "pinlane", STUCK, STUCK_SETTINGS, "stuck"),
            Entrant("all of the records", "pinlane", ALL_STUCK, STUCK_SETTINGS, "stuck"),
        ),
        (
            Target(
                "peak memory in MiB",
                lambda rows: max(rows[name]["rss_mib"] for name in ("half of the records", "all of the records")),
                most=STUCK_MEMORY_MIB + 32,
            ),
        ),
    ),
    "balance": Workload(
        "Two hot partitions on one of two workers and 5 µs a record: the rate in the ninth and tenth second",
        (
            Entrant("off", "pinlane", SKEWED, ("run.balance=off",), "balance"),
            Entrant("auto", "pinlane", SKEWED, ("run.balance=auto",), "balance"),
        ),
        (Target("rate ÷ the unbalanced rate", rate_ratio("auto", "off"), least=1.7),),
    ),
}


def build(clients: list[str]) -> None:
    """pinlane's client is always built, because it fills the topics."""
    say("building")
    shutil.copyfile(BENCHES.parent / "Cargo.lock", SOURCES / "Cargo.lock")
    call(*CARGO_BUILD, OWN_CLIENT.parents[1], cwd=SOURCES)
    if "rdkafka" in clients:
        call(*CARGO_BUILD, PEER_PROGRAMS.parent, "--locked", "--package", "peer-rdkafka-calls", cwd=BENCHES / "peers")
    if "parallel-consumer" in clients:
        JARS.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(SOURCES / "java/pom.xml", JARS / "pom.xml")
        call("mvn", "-q", "-B", "dependency:copy-dependencies", "-DoutputDirectory=.", cwd=JARS)
        call("javac", "-cp", f"{JARS}/*", "-d", JARS, SOURCES / "java/ParallelPeer.java")


def program(client: str) -> list[str]:
    if client == "parallel-consumer":
        options = ["-XX:+UseParallelGC", "-Xmx2g", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"]
        return ["java", *options, "-cp", f"{JARS}/*:{JARS}", "ParallelPeer"]
    return [str(PEER_PROGRAMS / "peer-rdkafka-calls" if client == "rdkafka" else OWN_CLIENT)]


def report_of(command: list[str]) -> Figures:
    with Child(command, RUN_SECONDS) as child:
        return {key: float(value) for key, value in (word.split("=") for word in child.rest().split())}


class Runs:
    """Runs entrants on one broker, and fills each topic when it is first needed."""

    def __init__(self, kafka: Kafka, scale: float) -> None:
        self.kafka = kafka
        self.scale = scale
        self.filled: dict[Topic, tuple[str, Figures]] = {}

    def fill(self, topic: Topic, scale: float) -> tuple[str, Figures]:
        if topic not in self.filled:
            name = f"calls-{len(self.filled)}"
            options = ["--create", "--topic", name, "--partitions", str(topic.partitions)]
            call(*java("org.apache.kafka.tools.TopicCommand", "--bootstrap-server", self.kafka.address(), *options))
            job = [self.kafka.address(), name, str(topic.partitions), str(round(topic.records * scale))]
            self.filled[topic] = (name, report_of([str(OWN_CLIENT), "fill", *job, *topic.settings]))
        return self.filled[topic]

    def run(self, entrant: Entrant, settings: list[str]) -> Figures:
        name, written = self.fill(entrant.topic, self.scale if entrant.mode in ("calls", "timers") else 1)
        job = [self.kafka.address(), name, str(entrant.topic.partitions), str(int(written["records"]))]
        found = report_of([*program(entrant.client), entrant.mode, *job, *entrant.settings, *settings])
        if entrant.mode == "calls" and (found["records"], found["sum"]) != (written["records"], written["sum"]):
            raise Failed(f"{entrant.name} lost or repeated records")
        return {
            "rate": found["records"] / found["wall_s"],
            "cpu_ns": found["cpu_s"] * 1e9 / found["records"] if entrant.mode != "stuck" else float("nan"),
            "rss_mib": found["rss_kib"] / 1024,
        }


def measure(runs: Runs, name: str, options: argparse.Namespace) -> None:
    workload = WORKLOADS[name]
    entrants = [entrant for entrant in workload.entrants if entrant.client in options.clients]
    results: dict[str, list[Figures]] = {entrant.name: [] for entrant in entrants}
    for number in range(1, options.runs + 1):
        say(f"{name}: round {number} of {options.runs}")
        for entrant in entrants:
            results[entrant.name].append(runs.run(entrant, options.set))
        entrants.reverse()

    rows = {row: {key: median(run[key] for run in found) for key in found[0]} for row, found in results.items()}
    print(f"## {name}\n\n{workload.about}.\n")
    print("| Client | Records a second (least to most) | CPU ns a record | Peak MiB |\n| --- | --- | --- | --- |")
    for row, figures in rows.items():
        rates = sorted(run["rate"] for run in results[row])
        rate = f"{figures['rate']:,.0f} ({rates[0]:,.0f} to {rates[-1]:,.0f})"
        print(f"| {row} | {rate} | {figures['cpu_ns']:,.0f} | {figures['rss_mib']:.0f} |")
    for target in workload.targets:
        try:
            value = target.value(rows)
        except KeyError:
            print(f"\nNot measured: {target.what}\n", flush=True)
            continue
        verdict = "Met" if target.least <= value <= target.most else "MISSED"
        bound = f"at least {target.least}" if target.least else f"at most {target.most}"
        print(f"\n{verdict}: {target.what} is {value:.2f}, and should be {bound}\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("-w", "--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), metavar="NAME", help="%(choices)s")
    add("-c", "--clients", nargs="+", choices=CLIENTS, default=CLIENTS, metavar="NAME", help="%(choices)s")
    add("--set", nargs="+", default=[], metavar="KEY=VALUE", help="replace settings, for every client")
    add("--runs", type=int, default=3, help="rounds (default: %(default)s)")
    add("--scale", type=float, default=1, help="multiply the number of calls")
    add("--no-build", action="store_true", help="use the programs as they were last built")
    options = parser.parse_args()
    if options.runs < 1 or not options.scale > 0:
        parser.error("--runs and --scale must be above zero")
    if not options.no_build:
        build(options.clients)
    kafka = Kafka.start(Cluster())
    try:
        runs = Runs(kafka, options.scale)
        for name in options.workloads:
            measure(runs, name, options)
    finally:
        kafka.stop()


if __name__ == "__main__":
    run_script(main)
