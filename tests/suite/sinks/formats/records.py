"""Writes records with Confluent's serializers, and prints what Confluent's deserializers make of each.

    records.py BOOTSTRAP TOPIC REGISTRY_URL

Each line has a record's `key` and `value` as plain JSON. With a `mock://` URL the schemas' ids are GUIDs in headers, and
each line also has the `guid` and the `reply` with which a registry would answer for it.
"""

import base64
import json
import random
import sys
import uuid
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from confluent_kafka import Producer
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
    header_schema_id_serializer,
    prefix_schema_id_serializer,
)
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory, text_format, timestamp_pb2

BOOTSTRAP, TOPIC, URL = sys.argv[1:]
USES_GUIDS = URL.startswith("mock://")
registry: Any = SchemaRegistryClient.new_client({"url": URL})
producer = Producer({"bootstrap.servers": BOOTSTRAP})
dice = random.Random(7)


def logical(base: str, name: str, **more: int) -> dict[str, Any]:
    return {"type": base, "logicalType": name, **more}


def record(name: str, **fields: Any) -> dict[str, Any]:
    return {"type": "record", "name": name, "fields": [{"name": key, "type": value} for key, value in fields.items()]}


COUNTRY = {"type": "enum", "name": "shop.Country", "symbols": ["DE", "FR", "JP"]}
ADDRESS = record("shop.Address", city="string", country="shop.Country")
LINE = record("Line", sku="string", parts={"type": "array", "items": "Line"})
ORDER = record(
    "shop.Order",
    id="long",
    quantity="int",
    paid="boolean",
    weight="float",
    ratio="double",
    note=["null", "string", "long"],
    blob="bytes",
    digest={"type": "fixed", "name": "Digest", "size": 4},
    address=["null", "shop.Address"],
    line=LINE,
    tags={"type": "map", "values": "long"},
    price=logical("bytes", "decimal", precision=10, scale=2),
    wide={"name": "Wide", "size": 20, **logical("fixed", "decimal", precision=45, scale=5)},
    token=logical("string", "uuid"),
    day=logical("int", "date"),
    opens=logical("int", "time-millis"),
    closes=logical("long", "time-micros"),
    created=logical("long", "timestamp-millis"),
    updated=logical("long", "timestamp-micros"),
    local=logical("long", "local-timestamp-micros"),
)

MONEY_PROTO = """name: "shop/money.proto" package: "shop" syntax: "proto3"
    message_type { name: "Money" field { name: "minor_units" number: 1 type: TYPE_SINT64 label: LABEL_OPTIONAL } }"""
PAYMENT_PROTO = """name: "shop/payment.proto" package: "shop" syntax: "proto3"
    dependency: "shop/money.proto" dependency: "google/protobuf/timestamp.proto"
    enum_type { name: "Method" value { name: "CASH" number: 0 } value { name: "CARD" number: 1 } }
    message_type { name: "Payment"
        field { name: "payment_id" number: 1 type: TYPE_UINT64 label: LABEL_OPTIONAL }
        field { name: "amount" number: 2 type: TYPE_MESSAGE type_name: ".shop.Money" label: LABEL_OPTIONAL }
        field { name: "method" number: 3 type: TYPE_ENUM type_name: ".shop.Method" label: LABEL_OPTIONAL }
        field { name: "at" number: 4 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp" label: LABEL_OPTIONAL }
        field { name: "notes" number: 5 type: TYPE_STRING label: LABEL_REPEATED }
        field { name: "receipt" number: 6 type: TYPE_BYTES label: LABEL_OPTIONAL }
        field { name: "fees" number: 7 type: TYPE_MESSAGE type_name: ".shop.Payment.FeesEntry" label: LABEL_REPEATED }
        nested_type { name: "FeesEntry" options { map_entry: true }
            field { name: "key" number: 1 type: TYPE_STRING label: LABEL_OPTIONAL }
            field { name: "value" number: 2 type: TYPE_INT32 label: LABEL_OPTIONAL } }
        nested_type { name: "AfterMap" field { name: "one" number: 1 type: TYPE_STRING label: LABEL_OPTIONAL } }
        nested_type { name: "Last" field { name: "other" number: 1 type: TYPE_STRING label: LABEL_OPTIONAL } } }
    message_type { name: "Refund"
        nested_type { name: "Reason" field { name: "text" number: 1 type: TYPE_STRING label: LABEL_OPTIONAL } } }"""


def text() -> str:
    return "".join(dice.choices('abc "\\\n\0é😀', k=dice.randrange(40)))


def order(number: int) -> dict[str, Any]:
    moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=dice.randrange(-(10**15), 10**16))
    return {
        "id": [2**63 - 1, -(2**63), 2**53 + 1][number] if number < 3 else dice.randrange(-1000, 1000),
        "quantity": dice.randrange(-(2**31), 2**31),
        "paid": number % 2 == 0,
        "weight": dice.randrange(1000) / 4,
        "ratio": dice.randrange(10**9) / 1000,
        "note": [None, text(), number][number % 3],
        "blob": dice.randbytes(dice.randrange(9)),
        "digest": dice.randbytes(4),
        "address": {"city": text(), "country": dice.choice(["DE", "JP"])} if number % 4 else None,
        "line": {"sku": text(), "parts": [{"sku": text(), "parts": []} for _ in range(number % 3)]},
        "tags": {text(): dice.randrange(99) for _ in range(number % 4)},
        "price": Decimal(dice.randrange(-(10 ** (number % 9 + 1)), 10 ** (number % 9 + 1))).scaleb(-2),
        "wide": Decimal("-1234567890123456789012345678901234567890.12345"),
        "token": uuid.UUID(int=dice.getrandbits(128)),
        "day": moment.date(),
        "opens": moment.time(),
        "closes": moment.time(),
        "created": moment,
        "updated": moment,
        "local": datetime(2024, 2, 29, 12, 0, 0, number),
    }


def plain(value: Any, field: str = "") -> Any:
    """Gives what a deserializer has returned the shape that the manual promises."""
    precision = "milliseconds" if field in ("opens", "created") else "microseconds"
    match value:
        case dict():
            return {key: plain(member, key) for key, member in value.items()}
        case list():
            return [plain(item) for item in value]
        case bytes():
            return {"base64": base64.b64encode(value).decode()}
        case datetime() | time():
            return value.isoformat(timespec=precision).replace("+00:00", "Z")
        case date() | uuid.UUID():
            return str(value)
        case Decimal():
            return float(value)
        case _:
            return value


def plain_message(message: Any) -> dict[str, Any]:
    members: dict[str, Any] = json_format.MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )
    # Protobuf's own JSON quotes 64-bit numbers.
    for holder, name in ((members, "payment_id"), (members.get("amount", {}), "minor_units")):
        if name in holder:
            holder[name] = int(holder[name])
    return members


def number_in_header(payload: bytes, context: Any, schema_id: Any) -> bytes:
    """Confluent's header serializer writes only GUIDs, which Apicurio lacks. Its deserializers read this too."""
    context.headers.append(("__value_schema_id", schema_id.id_to_bytes()))
    return payload


def settings(subject: str, in_header: bool) -> dict[str, Any]:
    framing = number_in_header if in_header else prefix_schema_id_serializer
    return {
        "subject.name.strategy": lambda _context, _name: subject,
        "schema.id.serializer": header_schema_id_serializer if USES_GUIDS else framing,
    }


def reference(name: str, schema: Schema) -> SchemaReference:
    # The slash and the space have to be escaped in a URL.
    subject = f"shared types/{name}"
    registry.register_schema(subject, schema)
    return SchemaReference(name, subject, 1)


def write(serializer: Any, deserializer: Any, value: Any, to_plain: Any = plain) -> None:
    headers: list[Any] = []
    context = SerializationContext(TOPIC, MessageField.VALUE, headers)
    payload = serializer(value, context)
    line = {"key": None, "value": to_plain(deserializer(payload, context))}
    key = None
    if USES_GUIDS:
        guid = str(uuid.UUID(bytes=headers[0][1][1:17]))
        schema = registry.get_schema_by_guid(guid)
        line |= {"guid": guid, "reply": {"schema": schema.schema_str, "schemaType": schema.schema_type}}
    else:
        key_context = SerializationContext(TOPIC, MessageField.KEY)
        key = key_serializer(text(), key_context)
        line["key"] = key_deserializer(key, key_context)
    producer.produce(TOPIC, payload, key, partition=0, headers=headers)
    print(json.dumps(line))


def write_avro(in_header: bool) -> None:
    deserializer = AvroDeserializer(registry, conf=READING)
    write(AvroSerializer(registry, '"bytes"', conf=settings("bytes", in_header)), deserializer, b"\2raw bytes\xff")
    if not USES_GUIDS:
        country = reference("shop.Country", Schema(json.dumps(COUNTRY), "AVRO"))
        address = reference("shop.Address", Schema(json.dumps(ADDRESS), "AVRO", [country]))
        serializer = AvroSerializer(
            registry, Schema(json.dumps(ORDER), "AVRO", [address]), conf=settings("order", in_header)
        )
        for number in range(50):
            write(serializer, deserializer, order(number))
        write(serializer, deserializer, None)


def write_protobuf(in_header: bool) -> None:
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
    for source in (MONEY_PROTO, PAYMENT_PROTO):
        pool.Add(text_format.Parse(source, descriptor_pb2.FileDescriptorProto()))
    payment = {
        "payment_id": 2**64 - 1,
        "amount": {"minor_units": -(2**63)},
        "method": "CARD",
        "at": "2024-02-29T12:00:00.250Z",
        "notes": [text(), text()],
        "receipt": "/w==",
        "fees": {"bank": 3},
    }
    cases: list[tuple[str, dict[str, Any]]] = [
        ("Payment", payment),
        ("Payment", {}),
        ("Payment.AfterMap", {"one": "a"}),
        ("Refund.Reason", {"text": text()}),
    ]
    for name, members in [("Money", {"minor_units": 5})] if USES_GUIDS else cases:
        kind = message_factory.GetMessageClass(pool.FindMessageTypeByName(f"shop.{name}"))
        serializer = ProtobufSerializer(kind, registry, settings("payment", in_header))
        message = json_format.ParseDict(members, kind())
        to_plain = (lambda it: {"minor_units": it.minor_units}) if USES_GUIDS else plain_message
        write(serializer, ProtobufDeserializer(kind, dict(READING)), message, to_plain)


def write_json(in_header: bool) -> None:
    schema = json.dumps({"$schema": "http://json-schema.org/draft-07/schema#", "title": "Click", "type": "object"})
    serializer = JSONSerializer(schema, registry, conf=settings("click", in_header))
    deserializer = JSONDeserializer(schema, conf=dict(READING))
    write(serializer, deserializer, {"user": 2**63 + 1, "path": text(), "tags": [None, 1.5]})


READING: dict[str, Any] = {"subject.name.strategy": lambda _context, _name: None}
key_serializer = AvroSerializer(registry, '"string"', conf=settings("key", in_header=False))
key_deserializer = AvroDeserializer(registry, conf=READING)
for header in [True] if USES_GUIDS else [False, True]:
    write_avro(header)
    write_protobuf(header)
    write_json(header)
if producer.flush(60) > 0:
    sys.exit("not every record was stored")
