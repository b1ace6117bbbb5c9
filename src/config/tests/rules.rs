//! Rules that span keys.

use std::time::Duration;

use super::{assert_refused, config, settings, sink};
use crate::config::Assignor::{CooperativeSticky, Range, RoundRobin, Weighted};
use crate::config::GroupProtocol::{Auto, Classic, Consumer};
use crate::config::{CommitTopics, Config, Source};
use crate::sink::SinkSettings;

fn member<'a>(pairs: &[&'a str]) -> Vec<&'a str> {
    [&["group.id=g", "run.topics=orders,refunds"], pairs].concat()
}

#[test]
fn assignors_choose_the_protocol_that_can_run_them() {
    let chosen = |pair| {
        let group = settings(&member(&[pair])).group;
        (group.protocol, group.assignors, group.remote_assignor)
    };
    let java = "partition.assignment.strategy=org.apache.kafka.clients.consumer.RoundRobinAssignor, Range";
    assert_eq!(chosen(java), (Classic, vec![RoundRobin, Range], None));
    assert_eq!(chosen("partition.assignment.strategy=weighted"), (Classic, vec![Weighted], None));
    assert_eq!(chosen("run.partitions.max=2"), (Classic, vec![Weighted], None));
    assert_eq!(chosen("run.copartition=true"), (Auto, vec![Range], Some("range".into())));
    assert_eq!(
        chosen("group.remote.assignor=Uniform"),
        (Consumer, vec![CooperativeSticky, Range], Some("uniform".into()))
    );
}

#[test]
fn keys_that_cannot_both_hold_are_refused() {
    for pair in [
        ["group.protocol=consumer", "partition.assignment.strategy=weighted"],
        ["group.protocol=consumer", "run.partitions.max=2"],
        ["group.protocol=classic", "group.remote.assignor=range"],
        ["group.remote.assignor=range", "partition.assignment.strategy=range"],
        ["group.remote.assignor=uniform", "run.copartition=true"],
        ["partition.assignment.strategy=range,roundrobin", "run.copartition=true"],
        ["partition.assignment.strategy=weighted,range", "run.partitions.max=2"],
        ["run.partitions.max=2", "run.copartition=true"],
        ["run.topics=orders", "run.partitions=orders:0"],
        ["run.topics=orders", "run.partitions.file=owned"],
    ] {
        assert_refused(&member(&pair), &format!("conflicts with `{}`", pair[0].split_once('=').unwrap().0));
    }
    assert_refused(&["run.partitions=a", "run.partitions.file=owned"], "conflicts with `run.partitions`");
    assert_refused(&["run.topics=a", "run.partitions.max=2"], "only with `group.id`");
    assert_refused(&member(&["partition.assignment.strategy=StickyAssignor"]), "expected `cooperative-sticky`");
}

#[test]
fn a_dead_letter_topic_cannot_be_one_that_is_read() {
    for source in ["run.topics=dead", "run.pattern=d.*", "run.partitions=dead:0"] {
        assert_refused(&[source, "run.dead.letter.topic=dead"], "is also read");
    }
    assert_eq!(settings(&member(&["run.dead.letter.topic=dead"])).run.dead_letter_topic.as_deref(), Some("dead"));
}

#[test]
fn commits_need_a_group_and_topics_that_are_read() {
    let commit = |pair| settings(&member(&[pair])).run.commit;
    assert_eq!(commit("run.commit=refunds"), CommitTopics::Only(vec!["refunds".into()]));
    assert_eq!([commit("run.commit=False"), commit("run.commit=[]")], [CommitTopics::None, CommitTopics::None]);
    assert_refused(&member(&["run.commit=ture"]), "not `ture`");
    let alone = settings(&["run.topics=orders", "run.commit=true"]);
    assert_eq!(alone.run.commit, CommitTopics::None);
    assert_eq!(alone.notes, ["run.commit: has no effect: nothing is committed without a `group.id`"]);
}

#[test]
fn a_source_can_be_replaced_or_left_to_the_handle() {
    let run = settings(&["run.topics=a", "run.topics=", "run.partitions.file=owned"]).run;
    assert!(matches!(run.source, Source::File(path) if path.as_os_str() == "owned") && run.source_given);
    for pair in ["run.partitions=", "run.partitions=none", "run.partitions=[]"] {
        let run = settings(&[pair]).run;
        assert!(matches!(run.source, Source::Partitions(specs) if specs.is_empty()) && run.source_given);
    }
}

#[test]
fn defaults_give_way_to_the_keys_that_bound_them() {
    assert_eq!(settings(&["session.timeout.ms=3000"]).group.heartbeat_interval, Duration::from_secs(1));
    assert_refused(&["session.timeout.ms=3000", "heartbeat.interval.ms=3000"], "must be less than");
    assert_eq!(settings(&["retry.backoff.max.ms=20"]).net.retry_backoff.after(1), Duration::from_millis(20));
}

#[test]
fn a_sink_needs_its_own_keys_and_they_need_it() {
    let SinkSettings::File(file) = sink(&config(&["sink.type=file", "sink.path=out"])) else { panic!("no file sink") };
    assert_eq!((file.path, file.roll_bytes), ("out".into(), 128 << 20));
    assert_refused(&["sink.type=file"], "needs `sink.path`");
    assert_refused(&["sink.type=exec"], "needs `sink.command`");
    assert_refused(&["sink.path=out"], "needs `sink.type=file`");
    assert_refused(&["sink.type=fiel", "sink.path=out"], "did you mean `file`?");
    assert_eq!(settings(&["sink.type=discard", "sink.path=out"]).notes.len(), 1);
}

#[test]
fn a_program_without_sinks_accepts_a_file_that_is_shared_with_the_binary() {
    let config = Config::new().set("bootstrap.servers", "localhost").set("sink.type", "file").set("sink.path", "out");
    assert!(config.settings().unwrap().notes.is_empty());
    assert_eq!(config.get("sink.path"), Some("out"));
    assert_refused(&["sink.pth=out"], "did you mean `sink.path`?");
}
