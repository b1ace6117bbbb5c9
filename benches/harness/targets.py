"""pinlane's speed and memory targets, each a comparison within one run."""

import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass

from .measure import Table, row_name
from .workloads import BY_NAME, PEERS, SMALL_MEMORY_MIB

RELATIONS = {"≥": operator.ge, "≤": operator.le, ">": operator.gt, "<": operator.lt}
RATE = "records_per_s"
CPU = "cpu_ns"
RSS = "rss_mib"
TIMES_THE_BEST_PEER = {"zone": 3.5, "region": 15, "ocean": 10, "narrow": 8, "region-tuned": 1.5}
"""The rates that pinlane aims for over a link. In the other workloads on such a cluster, it has only to lead."""
UNMEASURED = float("nan")
"""This value carries through arithmetic, so that a target whose clients did not run is neither met nor missed."""

Target = tuple[str, float, str, float]


@dataclass(frozen=True)
class Verdict:
    workload: str
    variant: str
    what: str
    value: float
    relation: str
    bound: float
    met: bool


@dataclass(frozen=True)
class Medians:
    table: Table
    variant: str

    def of(self, name: str, key: str) -> float:
        row = self.table.get(name)
        return row.median(key) if row and row.runs else UNMEASURED

    def own(self, key: str, case: str = "") -> float:
        return self.of(row_name(self.variant, case), key)

    def against(self, name: str, key: str) -> float:
        return self.own(key) / self.of(name, key)

    def between(self, case: str, base: str, key: str) -> float:
        return self.own(key, case) / self.own(key, base)

    def best(self, key: str) -> str:
        peers = [name for name in PEERS if name in self.table and self.table[name].runs]
        return (max if key == RATE else min)(peers, key=lambda name: self.of(name, key), default="")

    def against_best(self, what: str, key: str, relation: str, bound: float) -> Target:
        peer = self.best(key)
        return f"{what} ÷ the best peer's ({peer})", self.against(peer, key), relation, bound


def drain_targets(workload: str, medians: Medians) -> Iterator[Target]:
    if workload in ("plain", "lz4", "wide", "zstd", "large"):
        headline = workload not in ("zstd", "large")
        yield medians.against_best("Rate", RATE, "≥", 2 if headline else 1.3)
        if headline:
            for peer, bound in (("java", 3), ("franz-go", 3), ("librdkafka", 5)):
                yield f"Rate ÷ {peer}'s", medians.against(peer, RATE), "≥", bound
        if workload in ("plain", "lz4"):
            yield "Rate ÷ the floor's", medians.against("floor", RATE), "≥", 1
        yield "CPU ÷ the floor's", medians.against("floor", CPU), "≤", 1.1
    else:
        yield medians.against_best("Rate", RATE, ">", 1)
        yield medians.against_best("CPU", CPU, "<", 1)
    yield "Peak MiB", medians.own(RSS), "≤", 96 if workload == "wide" else 32


def targets(workload: str, medians: Medians) -> Iterator[Target]:
    own = medians.own
    between = medians.between
    match workload:
        case "live":
            yield medians.against_best("Median", "p50_us", "≤", 1.05)
            yield medians.against_best("p99", "p99_us", "≤", 1.2)
        case "live-wide":
            yield medians.against_best("Median", "p50_us", "≤", 1 / 4)
            yield medians.against_best("p99", "p99_us", "≤", 1 / 3)
            peer = medians.best("p50_us")
            yield f"Broker CPU ÷ that under the best median ({peer})", medians.against(peer, "broker_cpu_ns"), "≤", 1
        case "trickle":
            yield "ms added to p99", (own("p99_us", "beside a backlog") - own("p99_us", "alone")) / 1000, "<", 5
        case "leader-move":
            for peer in ("java", "librdkafka"):
                yield f"Delay ÷ {peer}'s", medians.against(peer, "moved_ms"), "≤", 1
            # The allowance is that of `trickle`, because the move keeps the brokers busy for a moment.
            yield "ms added to other partitions", own("others_ms") - own("calm_ms"), "<", 5
        case "idle":
            yield "% of a core", own("idle_percent"), "<", 1
        case "workers":
            yield "Rate of two ÷ one's", between("two workers", "one worker", RATE), "≥", 1.8
        case "pinning":
            yield "Rate pinned ÷ not pinned", between("pinned", "not pinned", RATE), "≥", 1
        case "neighbour":
            yield "Rate with auto ÷ not pinned", between("auto", "not pinned", RATE), "≥", 0.9
        case "stream":
            yield "CPU ÷ the handler's", between("stream", "handler", CPU), "≤", 1.5
        case "blocked":
            yield "Peak MiB", own(RSS, "one blocked"), "≤", SMALL_MEMORY_MIB + 32
            free = between("one blocked", "lone worker", "first_worker_rate")
            yield "Rate of the free worker ÷ a lone one's", free, "≥", 0.9
        case "scaling" | "brokers":
            for case in (each.label for each in BY_NAME[workload].cases[1:]):
                yield f"Total CPU with {case} ÷ the base's", between(case, "base", "cpu_s"), "≤", 10
                if workload == "brokers":
                    yield f"Peak MiB with {case}", own(RSS, case), "≤", 32
        case "slow-service":
            yield "Rate ÷ the serial rate", between("deferred", "serial", RATE), "≥", 500
        case "refetch":
            excess = own("traffic_mib") - 1.1 * own("log_mib")
            yield "MiB sent beyond 1.1 times the log's", excess, "≤", SMALL_MEMORY_MIB
        case _ if BY_NAME[workload].cluster.has_links:
            yield medians.against_best("Rate", RATE, "≥", TIMES_THE_BEST_PEER.get(workload, 1))
        case _:
            yield from drain_targets(workload, medians)


def judge(tables: dict[str, Table], variants: list[str]) -> list[Verdict]:
    return [
        Verdict(workload, variant, what, value, relation, bound, RELATIONS[relation](value, bound))
        for workload, table in tables.items()
        for variant in variants
        for what, value, relation, bound in targets(workload, Medians(table, variant))
        if not math.isnan(value)
    ]
