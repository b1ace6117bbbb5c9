"""Writes orders that are about 100 bytes as JSON, and prints the sum of their `cents`.

    fill.py BROKERS TOPIC json|avro RECORDS PARTITIONS

Every 10,000th order is negative, and a handler rejects it. It is not in the sum.
"""

import io
import json
import random
import subprocess
import sys
from pathlib import Path
from typing import Any

import fastavro

brokers, topic, encoding = sys.argv[1:4]
count, partitions = map(int, sys.argv[4:])
DISTINCT = 10_000
SEPARATOR = b"|||"
schema = fastavro.parse_schema(json.loads(Path(__file__).with_name("order.avsc").read_text()))
chance = random.Random(1)


def order(number: int) -> dict[str, Any]:
    return {
        "id": 1_000_000 + number,
        "customer": f"c-{chance.randrange(100_000):06}",
        "cents": chance.randrange(100_000) if number else -1,
        "paid": chance.random() < 0.5,
        "placed": 1_772_000_000_000 + number,
        "note": chance.choice([None, "gift", "by noon"]),
    }


def encode(value: dict[str, Any]) -> bytes:
    if encoding == "json":
        return json.dumps(value, separators=(",", ":")).encode()
    out = io.BytesIO()
    fastavro.schemaless_writer(out, schema, value)
    return b"\0\0\0\0\1" + out.getvalue()


# kcat produces several times faster than Python could, so it is given the same stretch of records again and again.
orders = [order(number) for number in range(DISTINCT)]
records = [each["customer"].encode() + b"=" + encode(each) + SEPARATOR for each in orders]
assert all(record.count(SEPARATOR) == 1 and not record.endswith(b"|" + SEPARATOR) for record in records)
total = 0
for partition in range(partitions):
    rounds, rest = divmod(len(range(partition, count, partitions)), DISTINCT)
    command = ["kcat", "-P", "-b", brokers, "-t", topic, "-p", str(partition), "-K=", "-D", SEPARATOR.decode()]
    with subprocess.Popen([*command, "-X", "enable.idempotence=true"], stdin=subprocess.PIPE) as kcat:
        assert kcat.stdin
        for length in [DISTINCT] * rounds + [rest]:
            kcat.stdin.write(b"".join(records[:length]))
            total += sum(each["cents"] for each in orders[1:length])
    if kcat.returncode:
        sys.exit("kcat failed")
print(total)
