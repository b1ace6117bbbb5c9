"""A plain confluent-kafka consumer.

loop.py BROKERS TOPIC RECORDS           Adds up the orders' `cents`, and sends negative ones to the topic `dead`.
loop.py BROKERS TOPIC RECORDS REGISTRY  Decodes Avro with Confluent's deserializer, and prints JSON lines.
"""

import json
import sys
from collections.abc import Iterator
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition


def messages(brokers: str, topic: str, count: int) -> Iterator[list[Any]]:
    tuning = {"fetch.wait.max.ms": 10, "fetch.queue.backoff.ms": 1, "check.crcs": True}
    consumer = Consumer({"bootstrap.servers": brokers, "group.id": "loop", **tuning})
    partitions = consumer.list_topics(topic).topics[topic].partitions
    consumer.assign([TopicPartition(topic, index, OFFSET_BEGINNING) for index in partitions])
    while count:
        batch = consumer.consume(min(count, 1000), 1)
        count -= len(batch)
        yield batch
    consumer.close()


def add_up(brokers: str, topic: str, count: int) -> None:
    producer = Producer({"bootstrap.servers": brokers})
    total = 0
    for batch in messages(brokers, topic, count):
        for message in batch:
            cents = json.loads(message.value())["cents"]
            if cents < 0:
                producer.produce("dead", message.value(), message.key())
            else:
                total += cents
    producer.flush()
    print(total, file=sys.stderr)


def decode(brokers: str, topic: str, count: int, registry: str) -> None:
    # These take a while to import, which must not count against the other job.
    from confluent_kafka.schema_registry import SchemaRegistryClient
    from confluent_kafka.schema_registry.avro import AvroDeserializer
    from confluent_kafka.serialization import MessageField, SerializationContext

    client = SchemaRegistryClient({"url": registry})
    deserialize: Any = AvroDeserializer(client, conf={"subject.name.strategy.type": "TOPIC"})
    context = SerializationContext(topic, MessageField.VALUE)
    for batch in messages(brokers, topic, count):
        print("\n".join(json.dumps(deserialize(message.value(), context)) for message in batch), end="\n" * bool(batch))


if len(sys.argv) > 4:
    decode(sys.argv[1], sys.argv[2], int(sys.argv[3]), sys.argv[4])
else:
    add_up(sys.argv[1], sys.argv[2], int(sys.argv[3]))
