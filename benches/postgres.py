#!/usr/bin/env python3
"""Loads JSON records from Apache Kafka into PostgreSQL with pinlane, beside a bare COPY of the same rows."""

import argparse
import json
import os
import random
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness.clients import build_binary
from harness.kafka import Kafka, free_ports, java
from harness.system import Failed, call, run_script, say, timed
from harness.workloads import Cluster

COLUMNS = "id bigint {key}, customer text, total numeric, paid boolean, placed_at timestamptz"
TOPIC = "orders"
TARGET = 0.7
MEMORY_LIMIT_MIB = 128 + 64
NOBODY = 65534


@dataclass(frozen=True)
class Job:
    name: str
    key: str
    mode: str


JOBS = [
    Job("insert, no index", "", "insert"),
    Job("insert, primary key", "PRIMARY KEY", "insert"),
    Job("upsert, primary key", "PRIMARY KEY", "upsert"),
]


def program(name: str) -> str:
    """Debian keeps PostgreSQL's programs off the PATH."""
    return str(max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), default=name))


@contextmanager
def postgres(folder: Path) -> Iterator[str]:
    """Runs a server with default settings on loopback, and yields its URL."""
    user = NOBODY if os.geteuid() == 0 else None
    home = folder / "postgres"
    home.mkdir()
    if user:
        folder.chmod(0o755)
        shutil.chown(home, user)

    def run(name: str, *arguments: str) -> None:
        subprocess.run([program(name), "-D", "data", *arguments], cwd=home, user=user, check=True, capture_output=True)

    password = os.urandom(12).hex()
    (home / "password").write_text(password)
    run("initdb", "-U", "bench", "-A", "scram-sha-256", "--pwfile=password", "-E", "UTF8", "--no-locale", "--no-sync")
    port = free_ports(1)[0]
    run("pg_ctl", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k {home}", "start")
    try:
        yield f"postgres://bench:{password}@127.0.0.1:{port}/postgres"
    finally:
        run("pg_ctl", "-m", "immediate", "stop")


def psql(url: str, *statements: str) -> list[str]:
    return [program("psql"), "-XAtq", "-v", "ON_ERROR_STOP=1", url, *(f"--command={each}" for each in statements)]


def write_rows(folder: Path, count: int) -> None:
    """Writes the same rows as JSON of about 100 bytes, and in the text format of COPY."""
    chance = random.Random(1)
    with open(folder / "rows.json", "w") as as_json, open(folder / "rows.tsv", "w") as as_text:
        for number in range(count):
            row = {
                "id": number,
                "customer": f"c-{chance.randrange(100_000):06}",
                "total": chance.randrange(100_000) / 100,
                "paid": chance.random() < 0.5,
                "placed_at": f"2026-03-01T09:{number // 60 % 60:02}:{number % 60:02}Z",
            }
            print(json.dumps(row, separators=(",", ":")), file=as_json)
            print(*row.values(), sep="\t", file=as_text)


def measure(job: Job, binary: str, brokers: str, url: str, folder: Path, count: int, runs: int) -> str:
    """Returns the job's row of the table. The two take turns, and must leave the same rows."""
    settings = [f"run.partitions={TOPIC}@earliest", "run.until=end", "run.workers=1"]
    settings += ["sink.type=postgres", f"sink.url={url}", "sink.table=orders", f"sink.mode={job.mode}"]
    commands = {
        "copy": psql(url, f"\\copy orders FROM '{folder}/rows.tsv'"),
        "pinlane": [binary, "run", "-b", brokers, *(f"--set={setting}" for setting in settings)],
    }
    rates: dict[str, list[float]] = {name: [] for name in commands}
    checksums = set()
    peak_mib = 0.0
    for run in range(runs):
        for name in sorted(commands, reverse=run % 2 == 1):
            create = f"CREATE TABLE orders ({COLUMNS.format(key=job.key)}) WITH (autovacuum_enabled = off)"
            call(*psql(url, "DROP TABLE IF EXISTS orders, pinlane_offsets", create, "CHECKPOINT"))
            # A new group has no commit, so it starts at the beginning.
            group = [f"--set=group.id=bench-{time.monotonic_ns()}"] if name == "pinlane" else []
            seconds, mib, _ = timed(commands[name] + group)
            rates[name].append(count / seconds)
            peak_mib = max(peak_mib, mib if name == "pinlane" else 0)
            checksums.add(call(*psql(url, "SELECT count(*), sum(hashtext(orders::text)) FROM orders")))
    if len(checksums) != 1 or not min(checksums).startswith(f"{count}|"):
        raise Failed(f"{job.name}: the tables differ: {checksums}")
    ratio = statistics.median(rates["pinlane"]) / statistics.median(rates["copy"])
    is_met = ratio >= TARGET and peak_mib <= MEMORY_LIMIT_MIB
    verdict = "none" if job.mode == "upsert" else "met" if is_met else "MISSED"
    shown = [f"{statistics.median(each):,.0f} ({min(each):,.0f} to {max(each):,.0f})" for each in rates.values()]
    return f"| {job.name} | {' | '.join(shown)} | {ratio:.2f} | {peak_mib:.0f} | {verdict} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", help="a build of pinlane with the feature postgres; by default one is made")
    parser.add_argument("--records", type=int, default=2_000_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--no-upsert", action="store_true", help="leave out the slowest job, which has no target")
    options = parser.parse_args()
    binary = options.binary or build_binary("postgres")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pinlane-bench-")))
        url = stack.enter_context(postgres(folder))
        kafka = Kafka.start(Cluster())
        stack.callback(kafka.stop)
        say(f"writing {options.records:,} records")
        write_rows(folder, options.records)
        create = ["--bootstrap-server", kafka.address(), "--create", "--topic", TOPIC, "--partitions", "1"]
        call(*java("org.apache.kafka.tools.TopicCommand", *create))
        call(
            "kcat",
            "-P",
            "-b",
            kafka.address(),
            "-t",
            TOPIC,
            "-X",
            "enable.idempotence=true",
            "-l",
            folder / "rows.json",
        )
        print("| Job | COPY, rows a second | pinlane, rows a second | Ratio | pinlane's peak MiB | Target |")
        print("| --- | --- | --- | --- | --- | --- |")
        for job in JOBS:
            if job.mode == "insert" or not options.no_upsert:
                print(measure(job, binary, kafka.address(), url, folder, options.records, options.runs), flush=True)


if __name__ == "__main__":
    run_script(main)
