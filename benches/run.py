#!/usr/bin/env python3
"""Measures pinlane beside other Kafka clients on a real broker."""

import argparse
import math
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import report
from harness.chart import chart
from harness.clients import OWN_CLIENT, build, build_commit, client_of
from harness.kafka import Kafka
from harness.measure import Plan, Table, Variant, entrants, fill, measure
from harness.system import BENCHES, Failed, run_script, say
from harness.targets import judge
from harness.trial import command
from harness.workloads import BY_NAME, PEERS, WITH_FLOOR, Cluster, Workload

CLIENTS = ["pinlane", *WITH_FLOOR]


def setting(text: str) -> str:
    if "=" not in text:
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    return text


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    actions = "measure (the default); start brokers that stay, and fill their topics; stop them; or only build"
    add("action", nargs="?", choices=["measure", "start", "stop", "build"], default="measure", help=actions)
    add("-w", "--workloads", nargs="+", choices=BY_NAME, default=list(BY_NAME), metavar="NAME", help="%(choices)s")
    add("-c", "--clients", nargs="*", choices=CLIENTS, default=CLIENTS, metavar="NAME", help="%(choices)s")
    variant = "also run pinlane with these settings; repeat it for more variants"
    add("--set", nargs="+", action="append", type=setting, default=[], metavar="KEY=VALUE", help=variant)
    commit = "also run pinlane as it was at these commits"
    add("--against", nargs="+", default=[], metavar="COMMIT", help=commit)
    program = "also run these builds of benches/client"
    add("--program", nargs="+", type=Path, default=[], metavar="PATH", help=program)
    add("--runs", type=int, default=3, help="rounds (default: %(default)s)")
    add("--thorough", action="store_true", help="run every peer in every round")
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
def running(cluster: Cluster, stays: bool) -> Iterator[Kafka]:
    """Provides the cluster that `start` left running, or else a new one."""
    kafka = Kafka.kept(cluster)
    if kafka and not kafka.is_whole():
        kafka.stop_and_forget()
        kafka = None
    if kafka:
        stays = True
    else:
        kafka = Kafka.start(cluster)
    if stays:
        say(f"using the cluster {cluster.name}, which stays until `benches/run.py stop`")
        kafka.keep()
    try:
        yield kafka
    finally:
        if stays:
            kafka.keep()
        else:
            kafka.stop()


def by_cluster(workloads: list[Workload]) -> dict[Cluster, list[Workload]]:
    groups: dict[Cluster, list[Workload]] = {}
    for workload in workloads:
        groups.setdefault(workload.cluster, []).append(workload)
    return groups


def start(workloads: list[Workload], plan: Plan) -> None:
    """Also prints each workload's first command line, for a profiler or for another program to copy."""
    for cluster, group in by_cluster(workloads).items():
        with running(cluster, stays=True) as kafka:
            for workload in group:
                starters = entrants(workload, plan)
                fill(kafka, starters)
                if not workload.topic.embedded_brokers:
                    print(f"{workload.name}: {shlex.join(command(kafka, workload, starters[0]))}")


def stop(workloads: list[Workload]) -> None:
    for cluster in by_cluster(workloads):
        kafka = Kafka.kept(cluster)
        if kafka:
            kafka.stop_and_forget()


def measure_all(workloads: list[Workload], plan: Plan, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    tables: dict[str, Table] = {}
    for cluster, group in by_cluster(workloads).items():
        with running(cluster, stays=False) as kafka:
            for workload in group:
                tables[workload.name] = measure(kafka, workload, plan)
                print(report.section(workload.name, tables[workload.name]), flush=True)
                verdicts = judge(tables, list(plan.variants))
                (out / "results.md").write_text(report.markdown(tables, verdicts), "utf-8")
                (out / "results.json").write_text(report.as_json(tables, verdicts), "utf-8")
                (out / "results.svg").write_text(chart(tables), "utf-8")
    print(report.summary(judge(tables, list(plan.variants))))
    say(f"results are in {out}")
    if any(row.failure and row.client not in PEERS for table in tables.values() for row in table.values()):
        raise Failed("a run of pinlane or of the floor failed")


def variants(options: argparse.Namespace) -> dict[str, Variant]:
    found = {}
    if "pinlane" in options.clients:
        for settings in [[], *options.set]:
            found[" ".join(["pinlane", *settings])] = Variant(OWN_CLIENT, tuple(settings))
    for commit in options.against:
        found[f"pinlane at {commit}"] = Variant(client_of(commit))
    for program in options.program:
        found[str(program)] = Variant(program.resolve())
    return found


def main() -> None:
    options = arguments()
    workloads = [BY_NAME[name].scaled(options.scale) for name in dict.fromkeys(options.workloads)]
    if options.action == "stop":
        stop(workloads)
        return
    limit = 90 * max(1, options.scale)
    plan = Plan(options.clients, variants(options), options.runs, options.thorough, limit)
    workloads = [workload for workload in workloads if entrants(workload, plan)]
    if not workloads:
        raise Failed("none of these clients runs any of these workloads")
    if not options.no_build:
        starters = [entrant for workload in workloads for entrant in entrants(workload, plan)]
        clients = {each.client for each in starters} & set(options.clients)
        build(clients, with_binary=any(each.topic.embedded_brokers for each in starters))
        for commit in options.against:
            build_commit(commit)
    if options.action == "measure":
        measure_all(workloads, plan, options.out)
    elif options.action == "start":
        start(workloads, plan)


if __name__ == "__main__":
    run_script(main)
