//! Records whose lines are far longer than a sink's buffer.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use serde_json::Value;

use crate::binary::{UNTIL_END, cluster_with, consumer, exits};
use crate::support::Brokers;
use crate::support::batch::Batch;

/// As JSON these zero bytes take 96 MiB, which with the record itself is more than the process may have.
#[test]
#[cfg(target_os = "linux")]
fn no_sink_holds_a_whole_line_in_memory() {
    const VALUE_BYTES: usize = 16 << 20;
    const DATA_LIMIT: u64 = 90 << 20;
    let (cluster, topic) = cluster_with(1, 0);
    let batch = Batch::of([vec![0; VALUE_BYTES]]).compressed(4, |plain| zstd::encode_all(plain, 1).unwrap());
    cluster.append(&topic, 0, &batch.bytes());
    let directory = tempfile::tempdir().unwrap();
    let segment = format!("files/{topic}/0/{:020}.jsonl", 0);
    // The child keeps its input in a file, and answers the one flush that follows the record.
    let script = r#"head -n 3 > calls; echo '{"id":1}'; sed -un 's/.*"flush",/{/p'"#;
    let command = format!("sink.command={}", serde_json::json!(["sh", "-c", script]));
    let sinks: [(&[&str], &str); 3] =
        [(&[], "stdout"), (&["sink.type=file", "sink.path=files"], &segment), (&["sink.type=exec", &command], "calls")];
    for (sink, output) in sinks {
        let settings = [&[UNTIL_END, "group.id=", "run.workers=1", "run.flush.ms=600000"], sink].concat();
        let mut command = consumer(&cluster, &topic, &settings);
        command.current_dir(&directory).stdout(File::create(directory.path().join("stdout")).unwrap());
        let limit = libc::rlimit { rlim_cur: DATA_LIMIT, rlim_max: DATA_LIMIT };
        // SAFETY: `setrlimit` is a bare system call, which is allowed between fork and exec.
        unsafe {
            command.pre_exec(move || {
                libc::setrlimit(libc::RLIMIT_DATA, &limit);
                Ok(())
            });
        }
        let ended = command.stderr(Stdio::piped()).output().unwrap();
        assert!(ended.status.success(), "{sink:?}: {ended:?}");
        let text = fs::read_to_string(directory.path().join(output)).unwrap();
        let value = text.split_once(r#""value":""#).unwrap().1;
        let (zeros, rest) = value.split_at(6 * VALUE_BYTES);
        assert!(zeros == r"\u0000".repeat(VALUE_BYTES) && rest.starts_with("\",\"headers\":[]}\n"), "{sink:?}");
    }
}

#[test]
fn long_lines_of_different_workers_do_not_run_into_each_other() {
    let (cluster, topic) = cluster_with(4, 0);
    let value = |partition: i64| format!("{partition}\"").repeat(150_000);
    for partition in (0..4).cycle().take(16) {
        cluster.produce(&topic, partition, None, Some(value(partition.into()).as_bytes()));
    }
    let lines = exits(0, &mut consumer(&cluster, &topic, &[UNTIL_END, "run.workers=4"])).lines;
    assert_eq!(lines.len(), 16);
    for line in lines {
        let record: Value = serde_json::from_str(&line).unwrap();
        assert!(record["value"] == value(record["partition"].as_i64().unwrap()));
    }
    assert!(cluster.has_committed_all(&topic, &topic));
}
