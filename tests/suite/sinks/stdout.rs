use std::fs::File;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::binary::{UNTIL_END, assert_each_once, cluster_with, consumer, exits};
use crate::support::binary::Process;
use crate::support::shared::shared;
use crate::support::{Brokers, kcat, wait_until};

#[test]
fn null_empty_text_and_binary_all_differ() {
    let (cluster, topic) = cluster_with(1, 0);
    cluster.produce(&topic, 0, None, Some(b""));
    cluster.produce(&topic, 0, Some("é\"\n".as_bytes()), None);
    cluster.produce(&topic, 0, Some(b"\xff"), Some(b"plain"));
    let lines = exits(0, &mut consumer(&cluster, &topic, &[UNTIL_END, "group.id="])).lines;
    let tails = [r#"null,"value":"""#, r#""é\"\n","value":null"#, r#"{"base64":"/w=="},"value":"plain""#];
    assert_eq!(lines.len(), tails.len());
    for (offset, (line, tail)) in lines.iter().zip(tails).enumerate() {
        assert!(
            line.starts_with(&format!(r#"{{"topic":"{topic}","partition":0,"offset":{offset},"timestamp":1"#)),
            "{line}"
        );
        assert!(line.ends_with(&format!(r#","key":{tail},"headers":[]}}"#)), "{line}");
    }
    assert_eq!(exits(0, &mut consumer(&cluster, &topic, &[UNTIL_END, "sink.format=value"])).lines, ["", "", "plain"]);
}

#[test]
#[ignore = "needs Java, Maven and kcat"]
fn headers_keep_their_order_repeats_and_nulls() {
    let kafka = shared();
    let topic = kafka.topic(1);
    kcat::kcat(&kafka.bootstrap(), &["-P", "-t", &topic, "-H", "h=x", "-H", "null", "-H", "h="], "v\n");
    let lines = exits(0, &mut consumer(&kafka, &topic, &[UNTIL_END])).lines;
    assert!(lines[0].ends_with(r#""value":"v","headers":[["h","x"],["null",null],["h",""]]}"#), "{lines:?}");
}

#[test]
fn workers_never_mix_their_lines() {
    let (cluster, topic) = cluster_with(8, 3000);
    assert_each_once(&exits(0, &mut consumer(&cluster, &topic, &[UNTIL_END, "run.workers=4"])).lines, &[3000; 8]);
}

#[test]
fn a_live_record_does_not_wait_for_a_flush() {
    let (cluster, topic) = cluster_with(1, 0);
    let process = Process::spawn(&mut consumer(&cluster, &topic, &["run.flush.ms=600000", "sink.format=value"]));
    for value in ["one", "two"] {
        cluster.produce(&topic, 0, None, Some(value.as_bytes()));
        assert_eq!(process.lines(1), [value]);
    }
}

#[test]
fn a_closed_pipe_ends_it_quietly_and_commits_nothing_unwritten() {
    // Idle when the reader leaves, and blocked on a full pipe.
    for records in [1, 20_000] {
        let (cluster, topic) = cluster_with(1, records);
        cluster.create_topic("dead", 1);
        let mut command = consumer(&cluster, &topic, &["log.level=warn", "run.dead.letter.topic=dead"]);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        wait_until("it exits", || child.try_wait().unwrap().is_some());
        let output = child.wait_with_output().unwrap();
        assert_eq!((output.status.code(), &*String::from_utf8_lossy(&output.stderr)), (Some(0), ""));
        // The pipe and the reader's buffer hold fewer lines than this.
        assert!(cluster.committed(&topic, &topic, 0) < Some(1000));
        assert_eq!(cluster.end_offsets("dead"), [0]);
    }
}

#[test]
fn an_output_that_cannot_be_written_fails_and_commits_nothing() {
    let (cluster, topic) = cluster_with(1, 5);
    let file = tempfile::NamedTempFile::new().unwrap();
    let read_only = File::open(&file).unwrap();
    let output = consumer(&cluster, &topic, &[UNTIL_END]).stdout(read_only).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("cannot write to standard output"), "{output:?}");
    assert!(cluster.committed(&topic, &topic, 0) <= Some(0));
}

#[test]
fn discard_commits_and_prints_nothing() {
    let (cluster, topic) = cluster_with(3, 10);
    assert!(exits(0, &mut consumer(&cluster, &topic, &[UNTIL_END, "sink.type=discard"])).lines.is_empty());
    assert!(cluster.has_committed_all(&topic, &topic));
}
