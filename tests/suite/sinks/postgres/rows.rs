//! What becomes of each record.

use pinlane::Message;
use pinlane::testing::Cluster;
use serde_json::{Value, json};

use super::loader;
use super::server::{PASSWORD, Postgres};
use crate::binary::{UNTIL_END, assert_logged, cluster_with, ends_with, exits};
use crate::sinks::fixtures::{dead_letters, dead_offsets, how_to_blocks, run_how_to, write_messages, write_values};
use crate::support::Brokers;
use crate::support::binary::Process;

const MODES: [&str; 2] = ["sink.mode=insert", "sink.mode=upsert"];

#[test]
#[ignore = "needs PostgreSQL"]
fn each_type_gets_its_value_and_no_text_becomes_sql() {
    let postgres = Postgres::start(
        r#"CREATE TYPE mood AS ENUM ('good', 'bad');
        CREATE DOMAIN moment AS timestamptz;
        CREATE SCHEMA "odd; schema";
        CREATE TABLE "odd; schema"."t""able" (
            id bigint PRIMARY KEY, note text, price numeric, paid boolean, at moment, day date, doc jsonb, raw bytea,
            tags text[], grid integer[], mood mood, orderId integer, "select"" (x)" text,
            made text DEFAULT 'by default', twice bigint GENERATED ALWAYS AS (id % 10 * 2) STORED)"#,
    );
    let table = r#""odd; schema"."t""able""#;
    let note = "'); DROP TABLE t; --\t\\N\r\n\\.\n\"é😀\" $1";
    let full = format!(
        r#"{{"id": 9007199254740993, "note": {}, "price": 0.10000000000000000001, "paid": true, "at": 1700000000123,
        "day": "2024-02-29", "doc": {{"a": [1, "\n"]}}, "raw": {{"base64": "/wA="}}, "tags": ["a,b", "\"\\", null, "NULL"],
        "grid": [[1, 2], [3, 4]], "mood": "good", "orderId": 7, "select\" (x)": "\\N", "made": null, "twice": 1,
        "x text); DROP TABLE t; --": 1}}"#,
        Value::from(note)
    );
    let (cluster, topic) = cluster_with(1, 0);
    write_values(&cluster, &topic, 0, [&full, r#"{"id":"2","at":"2024-01-01T01:00:00+01:00","raw":"\\x","doc":"s"}"#]);
    for mode in MODES {
        let settings = [UNTIL_END, mode, &format!("sink.table={table}"), &format!("group.id={mode}")];
        assert_logged(&exits(0, &mut loader(&cluster, &topic, &postgres, &settings)), "has no column for the field");
        assert_eq!(postgres.sql(&format!("SELECT price FROM {table} WHERE id > 2")), "0.10000000000000000001");
        let rows = postgres.sql(&format!("SELECT jsonb_strip_nulls(to_jsonb(r) - 'price') FROM {table} r ORDER BY id"));
        let rows: Vec<Value> = rows.lines().map(|row| serde_json::from_str(row).unwrap()).collect();
        let sparse = json!({
            "id": 2, "at": "2024-01-01T00:00:00+00:00", "raw": "\\x5c78", "doc": "s", "made": "by default", "twice": 4
        });
        let full = json!({
            "id": 9007199254740993i64, "note": note, "paid": true, "at": "2023-11-14T22:13:20.123+00:00",
            "day": "2024-02-29", "doc": {"a": [1, "\n"]}, "raw": "\\xff00", "tags": ["a,b", "\"\\", null, "NULL"],
            "grid": [[1, 2], [3, 4]], "mood": "good", "orderid": 7, "select\" (x)": "\\N", "twice": 6
        });
        assert_eq!(rows, [sparse, full], "{mode}");
        postgres.sql(&format!("TRUNCATE {table}"));
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn bad_rows_become_dead_letters_and_the_rest_of_their_batch_lands() {
    let postgres = Postgres::start(
        "CREATE TABLE parents (id integer PRIMARY KEY);
        CREATE TABLE t (id integer PRIMARY KEY, n integer CHECK (n > 0), code varchar(3), doc jsonb, pad text,
            parent integer REFERENCES parents DEFERRABLE INITIALLY DEFERRED)",
    );
    let deep = format!(r#"{{"id":-1,"doc":{}{}}}"#, "[".repeat(200_000), "]".repeat(200_000));
    let bad: [(i64, &[u8], &str); 12] = [
        (0, br#"{"id":-1,"n":"many"}"#, "22P02"),
        (1, br#"{"id":-1,"n":0}"#, "23514"),
        (700, br#"{"id":-1,"code":"long"}"#, "22001"),
        (701, br#"{"id":-1,"parent":5}"#, "23503"),
        (900, br#"{"id":-1,"doc":"\u0000"}"#, "22P05"),
        (901, br#"{"id":-1,"code":"\u0000"}"#, "NUL character"),
        (1500, br#"{"id":-1,"#, "not valid JSON"),
        (1501, b"[1]", "not a JSON object"),
        (1502, br#"{"other":1}"#, "no field"),
        (1503, b"\xff", "not UTF-8"),
        (2000, deep.as_bytes(), "54001"),
        (2999, br#"{"n":1}"#, "id"),
    ];
    let (cluster, topic) = cluster_with(1, 0);
    let value = |offset| match bad.iter().find(|(at, ..)| *at == offset) {
        Some((_, value, _)) => value.to_vec(),
        None => format!(r#"{{"id":{offset},"pad":"{:100}"}}"#, "").into_bytes(),
    };
    write_values(&cluster, &topic, 0, (0..3000).map(value));
    for mode in MODES {
        let dead = cluster.topic(1);
        let dead_letter_topic = format!("run.dead.letter.topic={dead}");
        let settings = [UNTIL_END, mode, "run.flush.ms=60000", &dead_letter_topic, &format!("group.id={mode}")];
        // The second run finds nothing to repeat.
        for _ in 0..2 {
            exits(0, &mut loader(&cluster, &topic, &postgres, &settings));
        }
        assert_eq!(postgres.sql("SELECT count(*), min(id) FROM t"), "2988|2");
        let letters = dead_letters(&cluster, &dead);
        assert_eq!(letters.len(), bad.len(), "{letters:?}");
        for ((offset, error), (expected_offset, _, words)) in letters.iter().zip(bad) {
            assert!(*offset == expected_offset && error.contains(words), "{mode}: {offset}: {error}");
        }
        postgres.sql("TRUNCATE t");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_bad_row_that_cannot_become_a_dead_letter_stops_the_run_and_lands_once_the_table_is_mended() {
    let postgres = Postgres::start("CREATE TABLE t (id integer, CONSTRAINT small CHECK (id NOT BETWEEN 40 AND 59))");
    let (cluster, topic) = cluster_with(1, 0);
    cluster.create_topic("dead", 1);
    write_values(&cluster, &topic, 0, (0..100).map(|id| format!(r#"{{"id":{id}}}"#)));
    let run = |code, settings: &[&str]| {
        exits(code, &mut loader(&cluster, &topic, &postgres, &[&[UNTIL_END, "run.flush.ms=60000"], settings].concat()))
    };
    assert_logged(&run(1, &[]), &format!("add {topic}:0@40 to run.skip"));
    assert_eq!(postgres.sql("SELECT count(*), max(id) FROM t"), "40|39");
    assert_logged(&run(1, &["run.dead.letter.topic=dead", "run.dead.letter.max=5"]), "at offset 45");
    assert_eq!(postgres.sql("SELECT count(*), max(id) FROM t"), "40|39");

    postgres.sql("ALTER TABLE t DROP CONSTRAINT small");
    run(0, &[]);
    assert_eq!(postgres.sql("SELECT count(*), count(DISTINCT id) FROM t"), "100|100");
    assert_eq!(cluster.end_offsets("dead"), [0]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn upserts_and_deletes_leave_what_applying_the_records_one_by_one_would() {
    let postgres = Postgres::start("CREATE TABLE t (row serial PRIMARY KEY, id text UNIQUE, a integer, b integer)");
    let (cluster, topic) = cluster_with(1, 0);
    let mut random = fastrand::Rng::with_seed(17);
    let mut expected = std::collections::BTreeMap::<String, [String; 2]>::new();
    let mut records = Vec::new();
    for step in 0..4000 {
        let id = format!("k{:03}", random.u32(..400));
        // The first half has long runs of like rows, and the second has hardly any.
        let value = match if step < 2000 { 0 } else { random.u8(..4) } {
            0 => Some(json!({"id": id, "a": step, "b": step})),
            1 => Some(json!({"id": id, "a": step})),
            2 => Some(json!({"id": id, "b": null})),
            _ => None,
        };
        if let Some(value) = &value {
            for (cell, column) in expected.entry(id.clone()).or_default().iter_mut().zip(["a", "b"]) {
                if let Some(field) = value.get(column) {
                    *cell = field.as_i64().map(|number| number.to_string()).unwrap_or_default();
                }
            }
        } else {
            expected.remove(&id);
        }
        let key = if random.bool() { json!({"id": id}).to_string() } else { id };
        records.push((key, value.map(|value| value.to_string())));
    }
    let messages = records.iter().map(|(key, value)| {
        let tombstone = Message::to(&topic).key(key.as_bytes());
        value.iter().fold(tombstone, |message, value| message.value(value.as_bytes()))
    });
    write_messages(&cluster, messages);

    let upsert = [UNTIL_END, "sink.mode=upsert", "sink.key.columns=id"];
    assert_logged(&exits(1, &mut loader(&cluster, &topic, &postgres, &upsert)), "sink.tombstones");
    exits(0, loader(&cluster, &topic, &postgres, &upsert).arg("--set=sink.tombstones=delete"));
    let expected: Vec<_> = expected.iter().map(|(id, [a, b])| format!("{id}|{a}|{b}")).collect();
    assert_eq!(postgres.sql("SELECT id, a, b FROM t ORDER BY id"), expected.join("\n"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_column_that_is_added_meanwhile_is_filled() {
    let postgres = Postgres::start("CREATE TABLE t (id integer)");
    let (cluster, topic) = cluster_with(1, 0);
    let mut process = Process::spawn(&mut loader(&cluster, &topic, &postgres, &["sink.tombstones=skip"]));
    cluster.produce(&topic, 0, None, None);
    write_values(&cluster, &topic, 0, [r#"{"id":1,"note":"early"}"#]);
    postgres.wait_for("count(*) = 1 FROM t");
    postgres.sql("ALTER TABLE t ADD note text");
    write_values(&cluster, &topic, 0, [r#"{"id":2,"note":"late"}"#]);
    postgres.wait_for("count(*) = 2 FROM t");
    process.signal(libc::SIGTERM);
    ends_with(0, process);
    assert_eq!(postgres.sql("SELECT * FROM t ORDER BY id"), "1|\n2|late");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_how_to_loads_its_orders() {
    const PAGE: &str = "load-postgres.md";
    let sql = how_to_blocks(PAGE, "sql");
    let postgres = Postgres::start(&sql[0]);
    let cluster = Cluster::start(1).unwrap();
    cluster.create_topic("orders", 1);
    cluster.create_topic("orders-dead", 1);
    write_values(&cluster, "orders", 0, how_to_blocks(PAGE, "json")[0].lines());
    let directory = tempfile::tempdir().unwrap();
    let mut command = run_how_to(PAGE, &cluster, directory.path());
    command.arg(format!("--set=sink.url=postgres://app@127.0.0.1:{}/shop", postgres.port));
    exits(0, command.env("DB_PASSWORD", PASSWORD));
    assert_eq!(postgres.sql(&sql[1]), how_to_blocks(PAGE, "text")[0].trim_end());
    assert_eq!(dead_offsets(&cluster, "orders-dead"), [1]);
}

#[test]
#[cfg(feature = "jq")]
#[ignore = "needs PostgreSQL"]
fn the_results_of_one_record_land_together_or_not_at_all() {
    let postgres = Postgres::start("CREATE TABLE t (id integer PRIMARY KEY, at timestamptz)");
    let (cluster, topic) = cluster_with(1, 0);
    let values =
        [r#"[{"id":1},{"id":2}]"#, "[]", r#"[{"id":3},{"id":"x"}]"#, r#"[{"id":4},{"id":5,"at":0.5}]"#, r#"{"id":6}"#];
    write_values(&cluster, &topic, 0, values);
    for mode in MODES {
        let dead = cluster.topic(1);
        // The last record passes through whole, and so stands for its value.
        let program = r#"sink.jq=if .value | type == "array" then .value[] else . end"#;
        let settings = [UNTIL_END, mode, "format.value=json", program, &format!("run.dead.letter.topic={dead}")];
        exits(0, loader(&cluster, &topic, &postgres, &settings).arg(format!("--set=group.id={mode}")));
        assert_eq!(postgres.sql("SELECT id FROM t ORDER BY id"), "1\n2\n6");
        assert_eq!(dead_offsets(&cluster, &dead), [2, 3]);
        postgres.sql("TRUNCATE t");
    }
}

#[test]
#[cfg(feature = "jq")]
#[ignore = "needs PostgreSQL"]
fn a_delete_uses_the_results_key_and_never_misses_in_silence() {
    let postgres =
        Postgres::start("CREATE TABLE t (id text PRIMARY KEY, words tsvector); INSERT INTO t VALUES ('a'), ('b')");
    let (cluster, topic) = cluster_with(1, 0);
    cluster.create_topic("dead", 1);
    cluster.produce(&topic, 0, Some(b"user:a"), None);
    cluster.produce(&topic, 0, Some(br#"{"user":"b"}"#), None);
    cluster.produce(&topic, 0, Some(b"b"), Some(b"{}"));
    // This type reports bad input as a syntax error.
    cluster.produce(&topic, 0, Some(b"c"), Some(br#"{"id":"c","words":"'open"}"#));
    let program = r#"sink.jq=if .offset == 2 then .mistyped else .key |= ltrimstr("user:") end"#;
    let settings = [UNTIL_END, "sink.mode=upsert", "sink.tombstones=delete", "run.dead.letter.topic=dead", program];
    exits(0, &mut loader(&cluster, &topic, &postgres, &settings));
    assert_eq!(postgres.sql("SELECT id FROM t"), "b");
    assert_eq!(dead_offsets(&cluster, "dead"), [1, 2, 3]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn avro_that_is_not_decoded_is_refused_with_the_setting_that_decodes_it() {
    let postgres = Postgres::start("CREATE TABLE t (id integer)");
    let (cluster, topic) = cluster_with(1, 0);
    cluster.produce(&topic, 0, None, Some(b"\0\0\0\0\x01\x02"));
    assert_logged(&exits(1, &mut loader(&cluster, &topic, &postgres, &[UNTIL_END])), "format.value=registry");
}

#[test]
#[cfg(feature = "jq")]
#[ignore = "needs PostgreSQL"]
fn a_tombstone_stays_one_through_a_program_that_builds_an_object() {
    let postgres = Postgres::start("CREATE TABLE t (id text PRIMARY KEY, city text)");
    let (cluster, topic) = cluster_with(1, 0);
    cluster.produce(&topic, 0, Some(b"a"), Some(br#"{"address":{"city":"Oslo"}}"#));
    cluster.produce(&topic, 0, Some(b"a"), None);
    let programs = ["{id: .key, city: .value.address.city}", ".value = {id: .key, city: .value.address.city}"];
    for (rule, code, rows) in [("reject", 1, "a|Oslo"), ("skip", 0, "a|Oslo"), ("delete", 0, ""), ("jq", 0, "a|")] {
        for program in programs {
            let settings = [
                format!("sink.tombstones={rule}"),
                format!("sink.jq={program}"),
                format!("group.id={}", crate::support::unique(rule)),
            ];
            let settings =
                [UNTIL_END, "sink.mode=upsert", "format.value=json", &settings[0], &settings[1], &settings[2]];
            exits(code, &mut loader(&cluster, &topic, &postgres, &settings));
            assert_eq!(postgres.sql("SELECT id, city FROM t"), rows, "{rule}: {program}");
            postgres.sql("TRUNCATE t");
        }
    }
    let mistyped = [UNTIL_END, "sink.tombstones=skip", "sink.jq=.mistyped"];
    assert_logged(&exits(1, &mut loader(&cluster, &topic, &postgres, &mistyped)), "no tombstone");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_batch_that_outlasts_the_timeout_lands_in_shorter_stretches() {
    let postgres = Postgres::start("CREATE TABLE t (id integer CHECK (pg_sleep(0.01 + id * 0)::text = ''))");
    let (cluster, topic) = cluster_with(1, 0);
    write_values(&cluster, &topic, 0, (0..120).map(|id| format!(r#"{{"id":{id}}}"#)));
    let settings = [UNTIL_END, "run.flush.ms=60000", "sink.timeout.ms=1000"];
    assert_logged(&exits(0, &mut loader(&cluster, &topic, &postgres, &settings)), "timeout");
    assert_eq!(postgres.sql("SELECT count(*), count(DISTINCT id) FROM t"), "120|120");
}
