//! What Kafka's own consumer and librdkafka read back.

use std::collections::BTreeMap;

use pinlane::{Config, Message, Producer};

use super::{Pipe, sending};
use crate::support::kafka::Kafka;
use crate::support::run::Run;
use crate::support::shared::shared;
use crate::support::{Brokers, tool};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Contents {
    pub timestamp_ms: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
}

fn unhex(word: &str) -> Option<Vec<u8>> {
    let digits = word.strip_prefix('x')?;
    Some((0..digits.len()).step_by(2).map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap()).collect())
}

/// Each topic's committed records, in their order within each partition. Every key must lie where Java would put it.
pub(super) fn read_with_java(kafka: &Kafka, topics: &[String]) -> BTreeMap<String, Vec<Contents>> {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/output/ReadBack.java");
    let output = kafka.java().arg(source).arg(kafka.bootstrap()).args(topics).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let mut found: BTreeMap<_, _> = topics.iter().map(|topic| (topic.clone(), Vec::new())).collect();
    for line in String::from_utf8(output.stdout).unwrap().lines() {
        let [topic, partition, chosen, time, key, value, headers @ ..] = &line.split(' ').collect::<Vec<_>>()[..]
        else {
            panic!("{line}")
        };
        assert!(partition == chosen || *key == "null", "{line}");
        let headers = headers.iter().map(|header| header.split_once('=').unwrap());
        found.get_mut(*topic).unwrap().push(Contents {
            timestamp_ms: time.parse().unwrap(),
            key: unhex(key),
            value: unhex(value),
            headers: headers.map(|(name, value)| (name.to_owned(), unhex(value))).collect(),
        });
    }
    found
}

/// Null, empty and long fields, with bytes that do and do not compress, and times that go back and forth.
fn samples() -> Vec<Contents> {
    let mut random = fastrand::Rng::with_seed(1);
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    let mut field = |most: usize| match random.u8(..10) {
        0 => None,
        1 => Some(Vec::new()),
        2..6 => Some((0..random.usize(..most)).map(|_| random.u8(..)).collect()),
        _ => Some(vec![random.u8(..); random.usize(..most)]),
    };
    let sample = |number: i64| Contents {
        timestamp_ms: now - number * 7919 % 100_000,
        key: field(20),
        value: field(if number % 100 == 0 { 150_000 } else { 300 }),
        headers: (0..number % 7).map(|index| (format!("h{}", index % 3), field(20))).collect(),
    };
    let mut samples: Vec<_> = (0..1000).map(sample).collect();
    samples.sort();
    samples
}

fn message<'a>(topic: &'a str, contents: &'a Contents) -> Message<'a> {
    let mut message = Message::to(topic).timestamp_ms(contents.timestamp_ms);
    if let Some(key) = &contents.key {
        message = message.key(key);
    }
    if let Some(value) = &contents.value {
        message = message.value(value);
    }
    contents
        .headers
        .iter()
        .fold(message, |message, (name, value)| message.raw_header(name.as_bytes(), value.as_deref()))
}

type TimeKeyValue = (i64, Option<Vec<u8>>, Option<Vec<u8>>);

/// The timestamps, keys and values as librdkafka reads them, each with its length.
fn read_with_kcat(kafka: &Kafka, topic: &str) -> Vec<TimeKeyValue> {
    let arguments = ["-q", "-C", "-e", "-X", "check.crcs=true", "-f", "%T %K %S %k%s", "-t", topic];
    let output = tool("kcat").args(["-b", &kafka.bootstrap()]).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let mut rest = &output.stdout[..];
    let mut found = Vec::new();
    while let [time, key, value, fields] = rest.splitn(4, |byte| *byte == b' ').collect::<Vec<_>>()[..] {
        let number = |digits| str::from_utf8(digits).unwrap().parse::<i64>().unwrap();
        rest = fields;
        let mut take = |length| usize::try_from(length).ok().map(|length| rest.split_off(..length).unwrap().to_vec());
        found.push((number(time), take(number(key)), take(number(value))));
    }
    found.sort();
    found
}

#[test]
#[ignore = "needs Java, Maven and kcat"]
fn java_and_librdkafka_read_back_what_a_producer_and_a_handler_sent_in_every_codec() {
    let kafka = shared();
    let samples = samples();
    let mut topics = Vec::new();
    for (codec, exactly_once) in [("none", false), ("gzip", true), ("snappy", false), ("lz4", true), ("zstd", false)] {
        let pipe = Pipe::new(&kafka, 7);
        let config = Config::new().set("bootstrap.servers", kafka.bootstrap()).set("compression.type", codec);
        let producer = Producer::new(config).unwrap();
        for contents in &samples {
            producer.send(message(&pipe.input, contents)).unwrap();
        }
        producer.flush().wait().unwrap();

        let output = pipe.output.clone();
        let config = pipe.config().set("compression.type", codec).set("run.exactly.once", exactly_once);
        let run = Run::with(config.set("run.until", "end"), move |_| {
            let output = output.clone();
            Ok(sending(move |record, cx| cx.send(Message::copy(&output, &record))))
        });
        run.join().unwrap();
        topics.extend([pipe.input, pipe.output]);
    }
    let mut without_headers: Vec<_> =
        samples.iter().map(|it| (it.timestamp_ms, it.key.clone(), it.value.clone())).collect();
    without_headers.sort();
    for (topic, mut found) in read_with_java(&kafka, &topics) {
        found.sort();
        assert!(found == samples, "Java reads other records from {topic}");
        assert!(read_with_kcat(&kafka, &topic) == without_headers, "librdkafka reads other records from {topic}");
    }
}
