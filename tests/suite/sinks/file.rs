use std::fs;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::binary::{UNTIL_END, assert_each_once, assert_logged, cluster_with, consumer, ends_with, exits};
use crate::support::binary::Process;
use crate::support::{Brokers, wait_until};

pub struct Archive<'a> {
    kafka: &'a dyn Brokers,
    topic: &'a str,
    pub root: TempDir,
}

impl<'a> Archive<'a> {
    pub fn new(kafka: &'a dyn Brokers, topic: &'a str) -> Self {
        Self { kafka, topic, root: tempfile::tempdir().unwrap() }
    }

    pub fn writer(&self, settings: &[&str]) -> Command {
        let path = format!("sink.path={}", self.root.path().display());
        consumer(self.kafka, self.topic, &[&["sink.type=file", &path], settings].concat())
    }

    pub fn files(&self, partition: usize) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.root.path().join(self.topic).join(partition.to_string()));
        let mut files: Vec<_> = entries.into_iter().flatten().map(|entry| entry.unwrap().path()).collect();
        files.retain(|file| !file.file_name().unwrap().as_encoded_bytes().starts_with(b"."));
        files.sort();
        files
    }

    pub fn text(&self, partition: usize) -> String {
        self.files(partition).iter().map(|file| fs::read_to_string(file).unwrap()).collect()
    }

    #[track_caller]
    fn assert_complete(&self) {
        let ends = self.kafka.end_offsets(self.topic);
        let text: String = (0..ends.len()).map(|partition| self.text(partition)).collect();
        assert_each_once(&text.lines().map(str::to_owned).collect::<Vec<_>>(), &ends);
    }
}

enum Limit {
    OpenFiles,
    FileBytes,
}

fn limited(command: &mut Command, limit: Limit, value: libc::rlim_t) -> &mut Command {
    let resource = match limit {
        Limit::OpenFiles => libc::RLIMIT_NOFILE,
        Limit::FileBytes => libc::RLIMIT_FSIZE,
    };
    // SAFETY: both are bare system calls, which are allowed between fork and exec.
    unsafe {
        command.pre_exec(move || {
            libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
            let refused = libc::setrlimit(resource, &libc::rlimit { rlim_cur: value, rlim_max: value }) != 0;
            if refused { Err(std::io::Error::last_os_error()) } else { Ok(()) }
        })
    }
}

on_both!(each_record_is_stored_once_through_repeated_kills);
fn each_record_is_stored_once_through_repeated_kills(kafka: &dyn Brokers) {
    let topic = kafka.topic(4);
    let archive = Archive::new(kafka, &topic);
    // With the long interval the files are ahead of the commit at the kill.
    for flush in ["run.flush.ms=10", "run.flush.ms=600000"].repeat(3) {
        kafka.fill(&topic, 2000);
        let before = archive.text(0).len();
        let mut process = Process::spawn(&mut archive.writer(&[flush, "sink.roll.bytes=100KiB"]));
        wait_until("the files grow", || archive.text(0).len() > before + 1000);
        process.signal(libc::SIGKILL);
        process.finish();
    }
    exits(0, &mut archive.writer(&[UNTIL_END]));
    archive.assert_complete();
    assert!(kafka.has_committed_all(&topic, &topic));
}

#[test]
fn files_roll_by_size_and_are_named_for_their_first_offset() {
    let (cluster, topic) = cluster_with(1, 100);
    let archive = Archive::new(&cluster, &topic);
    exits(0, &mut archive.writer(&[UNTIL_END, "sink.roll.bytes=1000"]));
    archive.assert_complete();
    let mut first = 0;
    for file in archive.files(0) {
        assert!(file.ends_with(format!("{first:020}.jsonl")), "{file:?}");
        let text = fs::read_to_string(file).unwrap();
        first += text.lines().count();
        assert!(text.trim_end().rfind('\n') < Some(1000) && (text.len() >= 1000 || first == 100), "{text}");
    }
}

#[test]
fn a_torn_tail_is_trimmed_and_fetched_again_whatever_the_commit_says() {
    let (cluster, topic) = cluster_with(1, 500);
    let archive = Archive::new(&cluster, &topic);
    let write = |group: &str| exits(0, &mut archive.writer(&[UNTIL_END, "sink.roll.bytes=32KiB", group]));
    write("group.id=g");
    let newest = archive.files(0).pop().unwrap();
    let whole = fs::read(&newest).unwrap();
    let zeros = [&whole[..300], &[0; 20_000]].concat();
    for torn in [&whole[..whole.len() - 1], &whole[..whole.len() / 2], &whole[..5], &[], &zeros, &whole] {
        for group in ["group.id=g", "group.id="] {
            fs::write(&newest, torn).unwrap();
            write(group);
            archive.assert_complete();
        }
    }
}

#[test]
fn an_empty_directory_starts_at_the_commit() {
    let (cluster, topic) = cluster_with(1, 10);
    exits(0, &mut consumer(&cluster, &topic, &[UNTIL_END]));
    cluster.fill(&topic, 5);
    let archive = Archive::new(&cluster, &topic);
    exits(0, &mut archive.writer(&[UNTIL_END]));
    assert!(archive.files(0)[0].ends_with("00000000000000000010.jsonl"));
    assert_eq!(archive.text(0).lines().count(), 5);
}

#[test]
fn a_file_that_is_not_this_partitions_is_refused_and_left_as_it_is() {
    let (cluster, topic) = cluster_with(2, 3);
    let archive = Archive::new(&cluster, &topic);
    exits(0, &mut archive.writer(&[UNTIL_END]));
    for foreign in [archive.text(1), "notes\nand more".into()] {
        fs::write(&archive.files(0)[0], &foreign).unwrap();
        assert_logged(&exits(1, &mut archive.writer(&[UNTIL_END])), "0/00000000000000000000.jsonl");
        assert_eq!(archive.text(0), foreign);
    }
}

#[test]
fn offsets_that_go_back_are_refused() {
    let (cluster, topic) = cluster_with(1, 10);
    let archive = Archive::new(&cluster, &topic);
    exits(0, &mut archive.writer(&[UNTIL_END]));
    cluster.delete_topic(&topic);
    cluster.create_topic(&topic, 1);
    cluster.fill(&topic, 3);
    assert_logged(&exits(1, &mut archive.writer(&["auto.offset.reset=earliest"])), "Move that directory aside");
    assert_eq!(archive.text(0).lines().count(), 10);
}

#[test]
fn a_second_writer_is_refused() {
    let (cluster, topic) = cluster_with(1, 10);
    let archive = Archive::new(&cluster, &topic);
    let mut first = Process::spawn(&mut archive.writer(&[]));
    wait_until("it commits", || cluster.has_committed_all(&topic, &topic));
    assert_logged(&exits(1, &mut archive.writer(&[UNTIL_END])), "another process is writing");
    first.signal(libc::SIGTERM);
    ends_with(0, first);
    archive.assert_complete();
}

#[test]
fn a_write_that_runs_out_of_room_stops_it_and_loses_nothing() {
    let (cluster, topic) = cluster_with(1, 3000);
    cluster.create_topic("dead", 1);
    let archive = Archive::new(&cluster, &topic);
    let mut writer = archive.writer(&[UNTIL_END, "run.dead.letter.topic=dead"]);
    assert_logged(&exits(1, limited(&mut writer, Limit::FileBytes, 100_000)), "cannot write to");
    assert!(cluster.committed(&topic, &topic, 0) <= Some(archive.text(0).matches('\n').count() as i64));
    assert_eq!(cluster.end_offsets("dead"), [0]);
    exits(0, &mut archive.writer(&[UNTIL_END]));
    archive.assert_complete();
}

#[test]
fn a_thousand_partitions_need_few_descriptors() {
    let (cluster, topic) = cluster_with(1024, 2);
    let archive = Archive::new(&cluster, &topic);
    let mut writer = archive.writer(&[UNTIL_END, "run.lanes=2", "run.drain.ms=100000"]);
    exits(0, limited(&mut writer, Limit::OpenFiles, 64));
    archive.assert_complete();
}

#[test]
fn a_member_of_a_group_is_warned_that_other_members_may_store_the_same_records() {
    let (cluster, topic) = cluster_with(1, 1);
    let directory = tempfile::tempdir().unwrap();
    let path = format!("sink.path={}", directory.path().display());
    let warns = |source: &[&str]| {
        let settings = [&[UNTIL_END, "sink.type=file", &path], source].concat();
        exits(0, &mut consumer(&cluster, &topic, &settings)).log.contains("under both members' sink.path")
    };
    assert!(warns(&["run.partitions=", &format!("run.topics={topic}")]));
    assert!(!warns(&[]));
}
