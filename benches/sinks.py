#!/usr/bin/env python3
"""Measures the binary's JSON lines, Avro decoding and `exec` sink on Apache Kafka, each beside the tool that it replaces."""

import argparse
import json
import statistics
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness.clients import build_binary
from harness.kafka import Kafka, java
from harness.system import BENCHES, Failed, call, run_script, say, timed
from harness.workloads import Cluster

PEERS = BENCHES / "peers/python"
PARTITIONS = 4
MEMORY_LIMIT_MIB = 128 + 64
# Its queue never fills, because librdkafka would then rest for a second.
KCAT_TUNING = [
    "fetch.wait.max.ms=10",
    "queued.min.messages=10000000",
    "queued.max.messages.kbytes=2000000",
    "check.crcs=true",
]


@dataclass(frozen=True)
class Client:
    name: str
    command: list[str]
    topic: str
    records: int
    answer: str
    """What shows that all records came through: `lines`, the `sum` that it prints last, or `commits`."""


@dataclass(frozen=True)
class Comparison:
    job: str
    ours: Client
    peer: Client
    target: float


class Registry(BaseHTTPRequestHandler):
    """Every client fetches the one schema once, so a stub serves as well as a real registry."""

    def do_GET(self) -> None:
        body = json.dumps({"schema": (PEERS / "order.avsc").read_text()}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *arguments: object) -> None:
        pass


class Bench:
    def __init__(self, binary: str, brokers: str, registry: str) -> None:
        self.binary = binary
        self.brokers = brokers
        self.registry = registry
        self.sums: dict[str, str] = {}

    def fill(self, topic: str, encoding: str, records: int) -> None:
        say(f"writing {records:,} records to {topic}")
        self.create(topic)
        self.sums[topic] = call(*self.python("fill.py", topic, encoding, str(records), str(PARTITIONS))).strip()

    def create(self, topic: str) -> None:
        options = ["--bootstrap-server", self.brokers, "--create", "--topic", topic, "--partitions", str(PARTITIONS)]
        call(*java("-XX:TieredStopAtLevel=1", "org.apache.kafka.tools.TopicCommand", *options))

    def python(self, script: str, *arguments: str) -> list[str]:
        return [sys.executable, str(PEERS / script), self.brokers, *arguments]

    def pinlane(self, topic: str, *settings: str) -> list[str]:
        common = [f"run.partitions={topic}", "run.until=end", "run.workers=1", "log.level=warn"]
        return [self.binary, "run", "-b", self.brokers, *(f"--set={each}" for each in [*common, *settings])]

    def verify(self, client: Client) -> None:
        """Checks the client's output in a run that is not timed. That also warms the broker up."""
        if client.answer == "lines":
            counter = subprocess.Popen(["wc", "-l"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            assert counter.stdin
            timed(client.command, counter.stdin.fileno())
            lines = int(counter.communicate()[0])
            if lines != client.records:
                raise Failed(f"{client.name} printed {lines} lines for {client.records} records")

    def time(self, client: Client) -> tuple[float, float]:
        """Returns records a second, and the peak memory in MiB."""
        group = f"bench-{time.monotonic_ns()}"
        is_ours = client.command[0] == self.binary
        seconds, mib, log = timed(client.command + ([f"--set=group.id={group}"] if is_ours else []), subprocess.DEVNULL)
        if client.answer == "sum" and self.sums[client.topic] not in log.split():
            raise Failed(f"{client.name} did not print the sum {self.sums[client.topic]}:\n{log[-500:]}")
        if is_ours:
            partitions = json.loads(call(self.binary, "group", group, "-b", self.brokers, "--json"))["partitions"]
            if sum(each["committed"] for each in partitions) != client.records:
                raise Failed(f"{client.name} did not commit every record")
        return client.records / seconds, mib

    def compare(self, comparison: Comparison, runs: int) -> str:
        clients = [comparison.ours, comparison.peer]
        for client in clients:
            self.verify(client)
        rates: dict[str, list[float]] = {client.name: [] for client in clients}
        peak_mib = 0.0
        for number in range(runs):
            for client in reversed(clients) if number % 2 else clients:
                rate, mib = self.time(client)
                rates[client.name].append(rate)
                peak_mib = max(peak_mib, mib if client is comparison.ours else 0)
        ours, peer = (statistics.median(each) for each in rates.values())
        shown = [f"{statistics.median(each):,.0f} ({min(each):,.0f} to {max(each):,.0f})" for each in rates.values()]
        verdict = "met" if ours / peer >= comparison.target and peak_mib <= MEMORY_LIMIT_MIB else "MISSED"
        cells = [comparison.job, shown[0], comparison.peer.name, shown[1], f"{ours / peer:.2f}", f"{peak_mib:.0f}"]
        return f"| {' | '.join(cells)} | {comparison.target}: {verdict} |"

    def json_lines(self, scale: float) -> list[Comparison]:
        """kcat gets a tenth of the records, so that each client runs for a similar time."""
        many = int(20_000_000 * scale)
        self.fill("many", "json", many)
        self.fill("fewer", "json", many // 10)
        ours = Client("pinlane", self.pinlane("many"), "many", many, "lines")
        discard = Client("the `discard` sink", self.pinlane("many", "sink.type=discard"), "many", many, "commits")
        command = ["kcat", "-C", "-J", "-e", "-q", "-b", self.brokers, "-t", "fewer"]
        command += [word for setting in KCAT_TUNING for word in ("-X", setting)]
        kcat = Client("`kcat -J`", command, "fewer", many // 10, "lines")
        return [Comparison("JSON lines", ours, kcat, 10), Comparison("JSON lines", ours, discard, 0.5)]

    def avro(self, scale: float) -> list[Comparison]:
        many = int(5_000_000 * scale)
        self.fill("avro", "avro", many)
        command = self.pinlane("avro", "format.value=registry", f"schema.registry.url={self.registry}")
        few = many // 20
        loop = self.python("loop.py", "avro", str(few), self.registry)
        peer = Client("Confluent's Python deserializer", loop, "avro", few, "lines")
        return [Comparison("Avro to JSON lines", Client("pinlane", command, "avro", many, "lines"), peer, 10)]

    def exec_sink(self, scale: float) -> list[Comparison]:
        count = int(1_000_000 * scale)
        self.fill("orders", "json", count)
        self.create("dead")
        child = json.dumps([sys.executable, str(PEERS / "child.py")])
        settings = ["sink.type=exec", f"sink.command={child}", "sink.answers=flush", "run.dead.letter.topic=dead"]
        ours = Client("pinlane", self.pinlane("orders", "format.value=json", *settings), "orders", count, "sum")
        peer = Client("a confluent-kafka loop", self.python("loop.py", "orders", str(count)), "orders", count, "sum")
        return [Comparison("A Python handler, dead letters on", ours, peer, 1)]


def main() -> None:
    jobs = {"json": Bench.json_lines, "avro": Bench.avro, "exec": Bench.exec_sink}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", help="a build of pinlane with the feature registry; by default one is made")
    parser.add_argument("--jobs", nargs="+", choices=jobs, default=list(jobs))
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of records")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    binary = options.binary or build_binary("registry")
    with ExitStack() as stack:
        kafka = Kafka.start(Cluster())
        stack.callback(kafka.stop)
        registry = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Registry))
        threading.Thread(target=registry.serve_forever, daemon=True).start()
        stack.callback(registry.shutdown)
        bench = Bench(binary, kafka.address(), f"http://127.0.0.1:{registry.server_port}")
        print("| Job | pinlane, records a second | Peer | Its records a second | Ratio | pinlane's peak MiB | Target |")
        print("| --- | --- | --- | --- | --- | --- | --- |")
        for job in options.jobs:
            for comparison in jobs[job](bench, options.scale):
                print(bench.compare(comparison, options.runs), flush=True)


if __name__ == "__main__":
    run_script(main)
