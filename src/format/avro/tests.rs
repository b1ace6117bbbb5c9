//! What Confluent's serializers cannot be made to write: the rarer types, and bytes that are wrong.

use super::AvroSchema;
use crate::format::schema::SchemaText;

fn long(number: i64) -> Vec<u8> {
    let mut bytes = Vec::new();
    crate::varint::put_signed(&mut bytes, number);
    bytes
}

fn counted(bytes: &[u8]) -> Vec<u8> {
    [&long(bytes.len() as i64), bytes].concat()
}

fn decode(schema: &str, payload: &[u8]) -> Result<String, String> {
    let mut out = Vec::new();
    AvroSchema::compile(schema, &[])?.decode(payload, &mut out)?;
    Ok(String::from_utf8(out).unwrap())
}

fn logical(base: &str, name: &str) -> String {
    format!(r#"{{"type":"{base}","logicalType":"{name}"}}"#)
}

#[test]
fn decimals_keep_every_digit() {
    let decimal = |scale: i64, unscaled: &[u8]| {
        let schema = format!(r#"{{"type":"bytes","logicalType":"decimal","precision":99,"scale":{scale}}}"#);
        decode(&schema, unscaled)
    };
    assert_eq!(decimal(2, &[0x04, 0xd2]).unwrap(), "12.34");
    assert_eq!(decimal(4, &[0xff]).unwrap(), "-0.0001");
    assert_eq!(decimal(2, &[]).unwrap(), "0.00");
    assert_eq!(decimal(0, &[&[1][..], &[0; 16]].concat()).unwrap(), "340282366920938463463374607431768211456");
    assert_eq!(decimal(1, &[0xff; 20]).unwrap(), "-0.1");
    assert_eq!(decimal(1_000_000_000, &[7]).unwrap(), "7e-1000000000");
    assert!(decimal(0, &[1; 1025]).unwrap_err().contains("limit of 1024 bytes"));
    let big = |scale| decode(&logical("bytes", "big-decimal"), &[counted(&[123]), long(scale)].concat());
    assert_eq!([big(1).unwrap(), big(-3).unwrap()], ["12.3", "123e3"]);
}

#[test]
fn times_are_rfc_3339_over_the_whole_range_of_a_long() {
    for (name, ticks, expected) in [
        ("timestamp-millis", -1, "1969-12-31T23:59:59.999Z"),
        ("timestamp-millis", 951_782_400_000, "2000-02-29T00:00:00.000Z"),
        ("timestamp-millis", i64::MAX, "+292278994-08-17T07:12:55.807Z"),
        ("timestamp-millis", i64::MIN, "-292275055-05-16T16:47:04.192Z"),
        ("timestamp-nanos", i64::MAX, "2262-04-11T23:47:16.854775807Z"),
        ("local-timestamp-micros", 1_700_000_000_000_001, "2023-11-14T22:13:20.000001"),
        ("time-micros", 86_399_999_999, "23:59:59.999999"),
    ] {
        assert_eq!(decode(&logical("long", name), &long(ticks)).unwrap(), format!("{expected:?}"));
    }
    assert_eq!(decode(&logical("long", "date"), &long(5)).unwrap(), "5", "the base type does not suit");
}

#[cfg(feature = "cli")]
#[test]
fn dates_agree_with_a_date_library() {
    const JULIAN_DAY_OF_1970: i32 = 2_440_588;
    let schema = AvroSchema::compile(&logical("int", "date"), &[]).unwrap();
    for days in (-719_000..2_900_000).step_by(97).chain(10_000..12_000) {
        let mut out = Vec::new();
        schema.decode(&long(days.into()), &mut out).unwrap();
        let date = time::Date::from_julian_day(JULIAN_DAY_OF_1970 + days).unwrap();
        assert_eq!(String::from_utf8(out).unwrap(), format!("\"{date}\""));
    }
}

#[test]
fn the_rarer_encodings_are_read() {
    let fixed = |size, name| format!(r#"{{"type":"fixed","name":"f","size":{size},"logicalType":"{name}"}}"#);
    assert_eq!(decode(&fixed(16, "uuid"), &[0xab; 16]).unwrap(), r#""abababab-abab-abab-abab-abababababab""#);
    let duration = decode(&fixed(12, "duration"), &[1, 0, 0, 0, 2, 0, 0, 0, 3, 0, 0, 0]);
    assert_eq!(duration.unwrap(), r#"{"months":1,"days":2,"milliseconds":3}"#);
    let sized_blocks = [-2, 2, 5, 6, 1, 7, 0].map(long).concat();
    assert_eq!(decode(r#"{"type":"array","items":"int"}"#, &sized_blocks).unwrap(), "[5,6,7]");
    assert_eq!(decode(r#""bytes""#, b"\xff").unwrap(), r#"{"base64":"/w=="}"#);
    assert_eq!(decode(r#""float""#, &0.1f32.to_le_bytes()).unwrap(), "0.1");
    assert_eq!(decode(r#""double""#, &f64::NAN.to_le_bytes()).unwrap(), r#""NaN""#);
}

#[test]
fn names_are_found_in_their_namespace_and_in_references() {
    let reference = r#"{"type":"enum","name":"Size","namespace":"shop","symbols":["S","M"]}"#;
    let references = [SchemaText { name: "shop.Size".into(), text: reference.into() }];
    let text = r#"{"type":"record","name":"shop.Pair","fields":[{"name":"a\"","type":"Size"},
        {"name":"b","type":{"type":"record","name":"other.Box","fields":[{"name":"c","type":"shop.Size"}]}}]}"#;
    let mut out = Vec::new();
    AvroSchema::compile(text, &references).unwrap().decode(&[2, 0], &mut out).unwrap();
    assert_eq!(String::from_utf8(out).unwrap(), r#"{"a\"":"M","b":{"c":"S"}}"#);
    assert_eq!(decode(text, &[]).unwrap_err(), r#"the type "Size" is not defined"#);
}

#[test]
fn wrong_bytes_and_bytes_past_a_limit_are_refused_with_the_reason() {
    let list = r#"{"type":"record","name":"Link","fields":[{"name":"next","type":["null","Link"]}]}"#;
    let links = |count: usize| [vec![2; count - 1], vec![0]].concat();
    assert!(decode(list, &links(100)).is_ok());
    let nulls = r#"{"type":"array","items":"null"}"#;
    let endless = r#"{"type":"record","name":"R","fields":[{"name":"r","type":"R"}]}"#;
    for (schema, payload, words) in [
        (list, links(101), "deeper than the limit of 100"),
        (endless, vec![], "deeper than the limit of 100"),
        (list, vec![2], r#"it ends early, in the field "next""#),
        (list, vec![4], "names no branch"),
        (list, vec![0, 0], "1 bytes are left over"),
        (nulls, long(i64::MIN).repeat(2), "limit of 16 MiB"),
        (nulls, long(4_000_000), "limit of 16 MiB"),
        (r#""string""#, counted(b"\xff"), "not UTF-8"),
        (r#""string""#, long(i64::MAX), "ends early"),
        (r#""string""#, long(-1), "out of range"),
        (r#""int""#, long(1 << 31), "out of range"),
        (r#""long""#, [vec![0xff; 10], vec![0]].concat(), "out of range"),
        (r#""boolean""#, vec![2], "neither 0 nor 1"),
        (&logical("int", "time-millis"), long(-1), "not within a day"),
    ] {
        let error = decode(schema, &payload).unwrap_err();
        assert!(error.contains(words), "{schema}: {error}");
    }
}
