"""A handler for the exec sink: counts records by key in SQLite, exactly once.

    pinlane run --set bootstrap.servers=localhost:9092 --set group.id=counts \
        --set run.topics=orders --set sink.type=exec \
        --set sink.command=python3,examples/count_keys.py,counts.db

Records that follow the last answered flush come again after a crash. So each
partition's next offset is stored in the same transaction as the counts, and
anything before it is skipped.
"""

import json
import sqlite3
import sys
from collections import Counter
from typing import Any

SCHEMA = """
CREATE TABLE IF NOT EXISTS counts (key TEXT PRIMARY KEY, records INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS offsets (
    topic TEXT, part INTEGER, next INTEGER NOT NULL, PRIMARY KEY (topic, part)
);
"""


class KeyCounter:
    """Has one method for each call that it cares about."""

    def __init__(self, path: str) -> None:
        self.db = sqlite3.connect(path, timeout=20)
        self.db.executescript(SCHEMA)
        self.next: dict[tuple[str, int], int] = {}
        self.pending: dict[tuple[str, int], Counter[str]] = {}

    def assigned(self, call: dict[str, Any]) -> None:
        query = "SELECT next FROM offsets WHERE topic = ? AND part = ?"
        for name in map(partition_of, call["partitions"]):
            rows = self.db.execute(query, name).fetchall()
            self.next[name] = rows[0][0] if rows else 0

    def record(self, call: dict[str, Any]) -> None:
        name = partition_of(call)
        if call["offset"] >= self.next[name]:
            # As JSON, a key may be text, null or {"base64": ...} alike.
            self.pending.setdefault(name, Counter())[json.dumps(call["key"])] += 1
            self.next[name] = call["offset"] + 1

    def flush(self) -> None:
        with self.db:
            for name, counts in self.pending.items():
                self.db.executemany(
                    "INSERT INTO counts VALUES (?, ?) ON CONFLICT (key)"
                    " DO UPDATE SET records = records + excluded.records",
                    counts.items(),
                )
                self.db.execute("REPLACE INTO offsets VALUES (?, ?, ?)", (*name, self.next[name]))
        self.pending.clear()

    def revoked(self, call: dict[str, Any]) -> None:
        for name in map(partition_of, call["partitions"]):
            # Only a lost partition has counts left here. Its next owner redoes them.
            self.pending.pop(name, None)


def partition_of(item: dict[str, Any]) -> tuple[str, int]:
    return item["topic"], item["partition"]


def main() -> None:
    counter = KeyCounter(sys.argv[1])
    for line in sys.stdin.buffer:
        call = json.loads(line)
        match call["call"]:
            case "assigned":
                counter.assigned(call)
            case "record":
                counter.record(call)
            case "flush":
                counter.flush()
            case "revoked":
                counter.revoked(call)
        if "id" in call:
            print(json.dumps({"id": call["id"]}), flush=True)


if __name__ == "__main__":
    main()
