"""The results as Markdown and JSON."""

import json
import os
import re
import shlex
import sys
from dataclasses import asdict
from pathlib import Path

from .kafka import VERSION
from .measure import Row, Table
from .targets import Verdict
from .workloads import BY_NAME

HEADINGS = {
    "records_per_s": "Records a second",
    "first_worker_rate": "Records a second, on the first worker to finish",
    "cpu_ns": "CPU ns a record",
    "broker_cpu_ns": "Broker CPU ns a record",
    "rss_mib": "Peak MiB",
    "p50_us": "p50 µs",
    "p99_us": "p99 µs",
    "moved_ms": "Moved partition, ms",
    "others_ms": "Others, ms",
    "calm_ms": "Others before the move, ms",
    "idle_percent": "% of a core",
    "outside_s": "Seconds to start and stop",
    "connections": "Connections opened",
    "traffic_ratio": "Bytes sent ÷ the log's",
    "traffic_mib": "MiB sent",
    "log_mib": "MiB in the log",
}


def number(value: float) -> str:
    if abs(value) >= 1e6:
        return f"{number(value / 1e6)} M"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def spread(row: Row, key: str) -> str:
    values = row.values(key)
    return number(row.median(key)) + (f" ({number(min(values))} – {number(max(values))})" if len(values) > 1 else "")


def grid(headings: list[str], rows: list[list[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    cells = ([re.sub(r"[|<\\]", r"\\\g<0>", " ".join(cell.split())) for cell in line] for line in lines)
    return "".join(f"| {' | '.join(line)} |\n" for line in cells)


def setting() -> dict[str, str]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    machine = f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else os.uname().machine}"
    return {
        "machine": machine,
        "congestion_control": Path("/proc/sys/net/ipv4/tcp_congestion_control").read_text().strip(),
        "kafka": VERSION,
        "command": shlex.join(["benches/run.py", *sys.argv[1:]]),
    }


def section(workload: str, table: Table) -> str:
    columns = BY_NAME[workload].columns
    rows = [
        [name, *(spread(row, key) if row.runs else "" for key in columns), str(len(row.runs) or "failed")]
        for name, row in table.items()
    ]
    failures = [[name, row.failure] for name, row in table.items() if row.failure]
    text = f"## {workload}\n\n{BY_NAME[workload].about}.\n\n"
    text += grid(["Client", *(HEADINGS[key] for key in columns), "Runs"], rows)
    return text + ("\n" + grid(["Client", "Failure"], failures) if failures else "")


def summary(verdicts: list[Verdict]) -> str:
    rows = [
        [
            each.workload,
            each.variant,
            each.what,
            number(each.value),
            f"{each.relation} {number(each.bound)}",
            "met" if each.met else "**missed**",
        ]
        for each in verdicts
    ]
    text = f"## Targets\n\n{sum(each.met for each in verdicts)} met of the {len(verdicts)} that this run measured.\n"
    return text + ("\n" + grid(["Workload", "Client", "Measure", "Result", "Target", ""], rows) if rows else "")


def markdown(tables: dict[str, Table], verdicts: list[Verdict]) -> str:
    head = "# Benchmark\n\n`{command}` on {machine}, shared with Kafka {kafka}.\n".format_map(setting())
    head += "TCP's congestion control is {congestion_control}.\n".format_map(setting())
    head += "Each figure is a median, with the least and the greatest in brackets.\n"
    return "\n".join([head, summary(verdicts), *(section(name, table) for name, table in tables.items())])


def as_json(tables: dict[str, Table], verdicts: list[Verdict]) -> str:
    def entry(row: Row) -> dict[str, object]:
        return {**asdict(row), "median": {key: row.median(key) for key in (row.runs[0] if row.runs else ())}}

    workloads = {workload: {name: entry(row) for name, row in table.items()} for workload, table in tables.items()}
    return json.dumps({**setting(), "targets": list(map(asdict, verdicts)), "workloads": workloads}, indent=1) + "\n"
