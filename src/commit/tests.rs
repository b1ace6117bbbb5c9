use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Committer;
use crate::client::{Leadership, Topic, View};
use crate::config::Config;
use crate::ids::{Position, TopicId, TopicPartition};
use crate::limits::REPORTED_FAILURES;
use crate::partition::Partition;
use crate::sync::lock;
use crate::wire::{Code, OffsetCommitResponse, OffsetCommitResponsePartition, OffsetCommitResponseTopic};

fn owner() -> (Committer, Partition) {
    let config = Config::new().set("bootstrap.servers", "broker:1").set("group.id", "g").set("run.topics", "orders");
    let mut committer = Committer::new(Arc::new(config.settings().unwrap()), Arc::default(), Instant::now());
    let partition = Partition::new(TopicPartition { topic: "orders".into(), index: 0 }, 0);
    committer.add(partition.clone(), TopicId::NONE);
    (committer, partition)
}

/// Whether a commit goes out once `done` is reached. It is answered with `error_code`.
fn commits(committer: &mut Committer, partition: &Partition, done: Position, error_code: Code) -> bool {
    let mut view = View::default();
    let now = Instant::now();
    view.topics.insert("orders".into(), Topic { partitions: vec![Leadership::default()], ..Topic::default() });
    *lock(&partition.shared().worker.watermark) = Some((done, now));
    committer.collect(partition.id());
    committer.handle_time(false, now + Duration::from_secs(10));
    let is_sent = committer.poll_request(None, &view, now).is_some();
    let partitions = vec![OffsetCommitResponsePartition { partition_index: 0, error_code }];
    let topics = vec![OffsetCommitResponseTopic { name: "orders".into(), partitions, ..Default::default() }];
    committer.handle_reply(&OffsetCommitResponse { topics, ..Default::default() }, now);
    is_sent
}

#[test]
fn the_same_offset_is_committed_again_only_in_another_epoch() {
    let (mut committer, partition) = owner();
    let sent = [0, 0, 1].map(|epoch| commits(&mut committer, &partition, Position { offset: 51, epoch }, Code::NONE));
    assert_eq!(sent, [true, false, true]);
}

#[test]
fn refused_commits_are_a_problem_only_until_their_partition_is_given_up() {
    let (mut committer, partition) = owner();
    for _ in 0..=REPORTED_FAILURES {
        assert!(commits(&mut committer, &partition, Position::at(5), Code::COORDINATOR_LOAD_IN_PROGRESS));
    }
    assert!(committer.problem().is_some());
    committer.remove(partition.id());
    committer.handle_time(false, Instant::now());
    assert!(committer.problem().is_none());
}
