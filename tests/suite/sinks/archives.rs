//! The `file` sink's compression, rolling by time, and checkpoints.

use std::fs;
use std::io::Write;
use std::path::Path;

use pinlane::testing::Cluster;
use serde_json::Value;

use super::file::Archive;
use super::fixtures::{dead_offsets, how_to_blocks, run_how_to, write_values};
use crate::binary::{UNTIL_END, assert_logged, cluster_with, ends_with, exits};
use crate::support::binary::Process;
use crate::support::{Brokers, tool, wait_until};

/// Returns DuckDB's rows as lines, with `|` between the columns.
#[track_caller]
fn duckdb(directory: &Path, query: &str) -> String {
    let script = "import duckdb, sys\n\
        database = duckdb.connect(config={'autoinstall_known_extensions': False})\n\
        for row in database.sql(sys.argv[1]).fetchall(): print(*row, sep='|')";
    exits(0, tool("python3").args(["-c", script, query]).current_dir(directory)).lines.join("\n")
}

#[track_caller]
fn assert_duckdb_reads_each_once(archive: &Archive<'_>, ends: &[i64]) {
    let query = "SELECT count(*), count(DISTINCT \"offset\"), bool_and(value = partition || ':' || \"offset\" || ';') \
        FROM read_json('*/*/*.jsonl*') GROUP BY partition ORDER BY partition";
    let expected: Vec<_> = ends.iter().map(|end| format!("{end}|{end}|True")).collect();
    assert_eq!(duckdb(archive.root.path(), query), expected.join("\n"));
}

fn stored_bytes(archive: &Archive<'_>) -> u64 {
    archive.files(0).iter().filter_map(|file| fs::metadata(file).ok()).map(|metadata| metadata.len()).sum()
}

#[test]
#[ignore = "needs DuckDB, Java and Maven"]
fn compressed_files_hold_each_record_once_through_kills_and_duckdb_reads_them_as_they_are() {
    let kafka = &crate::support::shared::shared();
    for compression in ["sink.compression=gzip", "sink.compression=zstd"] {
        let topic = kafka.topic(2);
        let archive = Archive::new(kafka, &topic);
        // With the long interval the files are ahead of their checkpoints at the kill.
        for flush in ["run.flush.ms=10", "run.flush.ms=600000", "run.flush.ms=10"] {
            kafka.fill(&topic, 15_000);
            let before = stored_bytes(&archive);
            let mut process = Process::spawn(&mut archive.writer(&[compression, flush, "sink.roll.bytes=20KiB"]));
            wait_until("the files grow", || stored_bytes(&archive) > before + 1000);
            process.signal(libc::SIGKILL);
            process.finish();
        }
        // This is what a crash in the middle of a write leaves. The kill may have come before the file was created.
        let directory = archive.root.path().join(&topic).join("0");
        let checkpoint: Value = serde_json::from_slice(&fs::read(directory.join(".checkpoint")).unwrap()).unwrap();
        let newest = directory.join(checkpoint["file"].as_str().unwrap());
        let mut newest = fs::File::options().append(true).create(true).open(newest).unwrap();
        newest.write_all(b"\x1f\x8b\x08 torn").unwrap();
        exits(0, &mut archive.writer(&[compression, UNTIL_END, "sink.roll.bytes=20KiB"]));
        assert_duckdb_reads_each_once(&archive, &[45_000, 45_000]);
        assert!(archive.files(0).len() > 1, "no file was rolled with {compression}");
        // A line has over 100 bytes. How far they shrink depends on where the flushes fall.
        let bytes_per_line = stored_bytes(&archive) / 90_000;
        assert!(bytes_per_line < 25, "a line takes {bytes_per_line} bytes with {compression}");
    }
}

#[test]
#[ignore = "needs DuckDB"]
fn a_directory_goes_on_when_its_compression_changes() {
    let (cluster, topic) = cluster_with(1, 0);
    let archive = Archive::new(&cluster, &topic);
    for compression in ["none", "gzip", "zstd", "none", "none"] {
        cluster.fill(&topic, 10);
        exits(0, &mut archive.writer(&[UNTIL_END, "group.id=", &format!("sink.compression={compression}")]));
    }
    let files = archive.files(0);
    let names: Vec<_> = files.iter().map(|file| &file.file_name().unwrap().to_str().unwrap()[18..]).collect();
    assert_eq!(names, ["00.jsonl", "10.jsonl.gz", "20.jsonl.zst", "30.jsonl"]);
    assert_duckdb_reads_each_once(&archive, &[50]);
}

#[test]
#[ignore = "needs DuckDB"]
fn a_file_is_finished_once_it_is_old_though_no_record_follows() {
    for compression in ["sink.compression=none", "sink.compression=gzip", "sink.compression=zstd"] {
        let (cluster, topic) = cluster_with(1, 1);
        let archive = Archive::new(&cluster, &topic);
        let mut process = Process::spawn(&mut archive.writer(&[compression, "sink.roll.ms=100"]));
        wait_until("a second file begins", || archive.files(0).len() == 2);
        cluster.fill(&topic, 1);
        wait_until("a third file begins", || archive.files(0).len() == 3);
        process.signal(libc::SIGTERM);
        ends_with(0, process);
        // An empty file never grows old, and says where to resume.
        exits(0, &mut archive.writer(&[compression, UNTIL_END, "sink.roll.ms=1", "group.id="]));
        assert_eq!(archive.files(0).len(), 3);
        assert_duckdb_reads_each_once(&archive, &[2]);
    }
}

#[test]
fn a_dead_letter_that_a_kill_kept_from_being_stored_is_written_by_the_next_run() {
    let (cluster, topic) = cluster_with(1, 0);
    let archive = Archive::new(&cluster, &topic);
    write_values(&cluster, &topic, 0, ["0", "not json", "2"]);
    // Dead letters wait while their topic is missing.
    let settings = ["format.value=json", "run.dead.letter.topic=dead"];
    let mut process = Process::spawn(&mut archive.writer(&settings));
    let checkpoint = archive.root.path().join(&topic).join("0/.checkpoint");
    wait_until("the files pass it", || fs::read_to_string(&checkpoint).is_ok_and(|json| json.contains(r#""next":3"#)));
    process.signal(libc::SIGKILL);
    process.finish();
    cluster.create_topic("dead", 1);
    for _ in 0..2 {
        exits(0, archive.writer(&settings).args(["--set", UNTIL_END]));
    }
    assert_eq!(dead_offsets(&cluster, "dead"), [1]);
    assert_eq!(archive.text(0).lines().count(), 2);
}

#[test]
fn a_checkpoint_that_does_not_fit_its_files_is_refused_and_nothing_is_changed() {
    let (cluster, topic) = cluster_with(1, 100);
    let archive = Archive::new(&cluster, &topic);
    let write = |code| exits(code, &mut archive.writer(&[UNTIL_END, "sink.compression=zstd"]));
    write(0);
    let file = archive.files(0).remove(0);
    let whole = fs::read(&file).unwrap();

    fs::write(&file, &whole[..20]).unwrap();
    assert_logged(&write(1), "counts more bytes than");
    fs::write(&file, &whole).unwrap();
    fs::write(file.with_file_name("00000000000000000100.jsonl"), "").unwrap();
    assert_logged(&write(1), "is older than 00000000000000000100.jsonl");
    fs::write(file.with_file_name(".checkpoint"), r#"{"version":1,"file":"../x","bytes":0,"rejected":[]}"#).unwrap();
    assert_logged(&write(1), "is damaged");
    fs::remove_file(file.with_file_name("00000000000000000100.jsonl")).unwrap();
    fs::remove_file(file.with_file_name(".checkpoint")).unwrap();
    assert_logged(&write(1), "is missing");
    assert_eq!(fs::read(&file).unwrap(), whole);
}

#[test]
#[ignore = "needs DuckDB"]
fn the_how_to_archives_orders_that_duckdb_adds_up() {
    const PAGE: &str = "archive-files.md";
    let cluster = Cluster::start(1).unwrap();
    cluster.create_topic("orders", 1);
    write_values(&cluster, "orders", 0, how_to_blocks(PAGE, "json")[0].lines());
    let directory = tempfile::tempdir().unwrap();
    exits(0, &mut run_how_to(PAGE, &cluster, directory.path()));
    assert_eq!(duckdb(directory.path(), &how_to_blocks(PAGE, "sql")[0]), how_to_blocks(PAGE, "text")[0].trim_end());
}

#[test]
#[cfg(feature = "jq")]
fn results_of_jq_are_stored_once_though_no_line_says_where_to_resume() {
    let (cluster, topic) = cluster_with(1, 0);
    let archive = Archive::new(&cluster, &topic);
    let settings = ["sink.jq=select(.offset % 2 == 0) | .value, .offset", "group.id=", "sink.roll.bytes=100KiB"];
    for _ in 0..2 {
        cluster.fill(&topic, 10_000);
        let before = stored_bytes(&archive);
        // No flush comes, so the kill finds lines that no checkpoint covers.
        let mut process = Process::spawn(archive.writer(&settings).arg("--set=run.flush.ms=600000"));
        wait_until("the files grow", || stored_bytes(&archive) > before + 1000);
        process.signal(libc::SIGKILL);
        process.finish();
        exits(0, archive.writer(&settings).args(["--set", UNTIL_END]));
    }
    let expected: String = (0..20_000).step_by(2).map(|offset| format!("\"0:{offset};\"\n{offset}\n")).collect();
    assert!(archive.text(0) == expected && archive.files(0).len() == 2);
}
