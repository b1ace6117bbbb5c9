//! Avro, the registry's framing, and the input of `write`.

use std::sync::LazyLock;

use crate::cli::write::parse::{LineParser, LineSyntax};
use crate::format::framing::Framed;
use crate::format::json;
use crate::format::schema::CompiledSchema;
use crate::record::{Fields, Record};
use crate::sink::format::FieldFormat;
use crate::sink::line::LineEncoder;

/// A schema with every kind of type, so that inputs need not find one first.
const AVRO: &str = r#"{"type":"record","name":"All","fields":[{"name":"one","type":["null","boolean","int","long","float",
    "double","bytes","string","All",{"type":"enum","name":"E","symbols":["a","b"]},{"type":"fixed","name":"F","size":3},
    {"type":"array","items":"All"},{"type":"map","values":"All"},{"type":"array","items":"null"},
    {"type":"bytes","logicalType":"decimal","scale":3},{"type":"bytes","logicalType":"big-decimal"},
    {"type":"int","logicalType":"date"},{"type":"long","logicalType":"time-micros"},
    {"type":"long","logicalType":"timestamp-millis"},{"type":"long","logicalType":"local-timestamp-nanos"},
    {"type":"fixed","name":"D","size":12,"logicalType":"duration"},
    {"type":"fixed","name":"U","size":16,"logicalType":"uuid"}]}]}"#;

const PROTOBUF: &str = r#"syntax = "proto3"; import "google/protobuf/any.proto"; import "google/protobuf/struct.proto";
    import "google/protobuf/timestamp.proto"; import "google/protobuf/duration.proto";
    message A { repeated A a = 1; string s = 2; map<int32, double> m = 3; google.protobuf.Any any = 4;
        google.protobuf.Value v = 5; google.protobuf.Timestamp t = 6; google.protobuf.Duration d = 7;
        message B { bytes b = 1; } }"#;

static SCHEMAS: LazyLock<[CompiledSchema; 3]> = LazyLock::new(|| {
    [("AVRO", AVRO), ("PROTOBUF", PROTOBUF), ("JSON", "")]
        .map(|(kind, text)| CompiledSchema::compile(kind, text, &[]).unwrap())
});

/// A decoder gives JSON on one line, or an error and nothing.
fn decode(schema: &CompiledSchema, framed: Framed<'_>) {
    let mut out = Vec::new();
    match schema.decode(framed, &mut out) {
        Ok(()) => assert!(json::validate(&out).is_ok() && !out.contains(&b'\n')),
        Err(_) => assert!(out.is_empty()),
    }
}

/// The input is a value for the schema above, and also a schema and a value with a NUL between them.
pub(super) fn avro(input: &[u8]) {
    let bare = |payload| Framed::split(Some(&[0; 5]), payload).unwrap();
    decode(&SCHEMAS[0], bare(input));
    let (text, payload) = input.split_at(input.iter().position(|&byte| byte == 0).unwrap_or(input.len()));
    if let Ok(schema) = CompiledSchema::compile("AVRO", &String::from_utf8_lossy(text), &[]) {
        decode(&schema, bare(payload.get(1..).unwrap_or_default()));
    }
}

/// The first byte gives the length of a header, if there is one, and the rest is the value.
pub(super) fn framing(input: &[u8]) {
    let Some((&length, rest)) = input.split_first() else { return };
    let (header, value) = match rest.split_at_checked(length.into()).filter(|_| length > 0) {
        Some((header, value)) => (Some(header), value),
        None => (None, rest),
    };
    let Ok(framed) = Framed::split(header, value) else { return };
    assert!(value.ends_with(framed.payload) && (header.is_none() || framed.payload == value));
    for schema in &SCHEMAS[1..] {
        decode(schema, framed);
    }
}

/// Reads the input as a line. Then it prints the input as a record's key and value, which must come back unchanged.
pub(super) fn write(input: &[u8]) {
    let parser = LineParser {
        syntax: LineSyntax::Object,
        jq: None,
        destination: None,
        keeps_partitions: false,
        key_format: FieldFormat::Auto,
        value_format: FieldFormat::Auto,
    };
    let mut results = Vec::new();
    if let Err(why) = parser.parse(input, &mut results) {
        assert!(!why.contains(char::is_control), "an error can drive a terminal");
    }

    let (key, value) = input.split_at(input.len() / 3);
    let fields =
        Fields { offset: 0, timestamp: 7, append_time: false, key: Some(key), value: Some(value), headers: &[] };
    let record = Record { partition: &super::batches::partition(), fields };
    let mut line = Vec::new();
    LineEncoder::default().push_record(&mut line, &record, &mut |_| Ok(())).unwrap();
    let read = parser.parse(&line, &mut results).unwrap().remove(0);
    assert_eq!((read.key.as_deref(), read.value.as_deref(), read.timestamp_ms), (Some(key), Some(value), Some(7)));
}
