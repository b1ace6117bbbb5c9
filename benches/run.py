#!/usr/bin/env python3
"""Measures pinlane beside other Kafka clients on a real broker."""

import argparse
import math
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import report
from harness.chart import chart
from harness.clients import build
from harness.kafka import KEPT, Kafka
from harness.measure import Plan, Table, entrants, fill, measure
from harness.system import BENCHES, Failed, say
from harness.targets import judge
from harness.workloads import BY_NAME, PEERS, WITH_FLOOR, Workload

CLIENTS = ["pinlane", *WITH_FLOOR]


def setting(text: str) -> str:
    if "=" not in text:
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    return text


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    actions = "measure (the default); start a broker that stays, and fill its topics; stop it; or only build"
    add("action", nargs="?", choices=["measure", "start", "stop", "build"], default="measure", help=actions)
    add("-w", "--workloads", nargs="+", choices=BY_NAME, default=list(BY_NAME), metavar="NAME", help="%(choices)s")
    add("-c", "--clients", nargs="+", choices=CLIENTS, default=CLIENTS, metavar="NAME", help="%(choices)s")
    variant = "also run pinlane with these settings; repeat it for more variants"
    add("--set", nargs="+", action="append", type=setting, default=[], metavar="KEY=VALUE", help=variant)
    add("--runs", type=int, default=3, help="rounds (default: %(default)s)")
    add("--thorough", action="store_true", help="keep peers that are far behind in every round")
    add("--scale", type=float, default=1, help="multiply the number of records")
    add("--no-build", action="store_true", help="use the programs as they were last built")
    add("--out", type=Path, default=BENCHES.parent / "target/bench", help="where results go (default: target/bench)")
    options = parser.parse_args()
    if options.runs < 1 or not 0 < options.scale < math.inf:
        parser.error("--runs and --scale must be above zero")
    if options.set and "pinlane" not in options.clients:
        parser.error("--set needs pinlane among --clients")
    return options


@contextmanager
def temporary(brokers: int) -> Iterator[Kafka]:
    kafka = Kafka.start(brokers)
    try:
        yield kafka
    finally:
        kafka.stop()


@contextmanager
def broker(stays: bool) -> Iterator[Kafka]:
    """The broker that `start` left running, if there is one."""
    kafka = Kafka.kept()
    if kafka and not kafka.running():
        stop()
        kafka = None
    if not kafka and not stays:
        with temporary(1) as kafka:
            yield kafka
        return
    kafka = kafka or Kafka.start()
    say(f"using the broker at {kafka.plain}, which stays until `benches/run.py stop`")
    kafka.keep()
    try:
        yield kafka
    finally:
        kafka.keep()


def stop() -> None:
    if kafka := Kafka.kept():
        kafka.stop()
        KEPT.unlink()


def measure_all(workloads: list[Workload], plan: Plan, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    tables: dict[str, Table] = {}

    def add(kafka: Kafka, workload: Workload) -> None:
        tables[workload.name] = measure(kafka, workload, plan)
        print(report.section(workload.name, tables[workload.name]), flush=True)
        verdicts = judge(tables, list(plan.variants))
        (out / "results.md").write_text(report.markdown(tables, verdicts), "utf-8")
        (out / "results.json").write_text(report.as_json(tables, verdicts), "utf-8")
        (out / "results.svg").write_text(chart(tables), "utf-8")

    if alone := [workload for workload in workloads if workload.topic.replicas == 1]:
        with broker(stays=False) as kafka:
            for workload in alone:
                add(kafka, workload)
    for workload in workloads:
        if workload not in alone:
            with temporary(workload.topic.replicas) as kafka:
                add(kafka, workload)
    print(report.summary(judge(tables, list(plan.variants))))
    say(f"results are in {out}")
    if any(row.failure and row.client not in PEERS for table in tables.values() for row in table.values()):
        raise Failed("a run of pinlane or of the floor failed")


def main() -> None:
    options = arguments()
    if options.action == "stop":
        return stop()
    variants = {" ".join(["pinlane", *settings]): tuple(settings) for settings in [[], *options.set]}
    limit = 90 * max(1, options.scale)
    plan = Plan(
        options.clients, variants if "pinlane" in options.clients else {}, options.runs, options.thorough, limit
    )
    workloads = [BY_NAME[name].scaled(options.scale) for name in dict.fromkeys(options.workloads)]
    workloads = [workload for workload in workloads if entrants(workload, plan)]
    if not workloads:
        raise Failed("none of these clients runs any of these workloads")
    if not options.no_build:
        starters = [entrant for workload in workloads for entrant in entrants(workload, plan)]
        build({each.client for each in starters}, with_binary=any(each.topic.embedded_brokers for each in starters))
    if options.action == "measure":
        measure_all(workloads, plan, options.out)
    elif options.action == "start":
        with broker(stays=True) as kafka:
            for workload in workloads:
                if workload.topic.replicas == 1:
                    fill(kafka, entrants(workload, plan))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.default_int_handler)
    try:
        main()
    except (Failed, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
