//! Runs both protocols against scripted replies and a clock that the test advances.

mod classic;
mod consumer;

use std::time::{Duration, Instant};

use super::*;
use crate::client::{Leadership, Topic, View};
use crate::config::{Config, Source};
use crate::ids::TopicId;
use crate::wire::{
    Api, ApiVersion, ApiVersionsResponse, Code, ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse,
    HeartbeatResponse, JoinGroupRequest, JoinGroupResponse, LeaveGroupResponse, SyncGroupRequest, SyncGroupResponse,
    Versions,
};

/// A member of `g` that reads `t`, which has four partitions. Its session is 9 s and its heartbeat 1 s.
struct Rig {
    member: Member,
    view: View,
    versions: Versions,
    now: Instant,
    error: Option<Error>,
}

impl Rig {
    fn new(keys: &[(&str, &str)]) -> Self {
        let mut config = Config::new().set("bootstrap.servers", "localhost:9092").set("group.id", "g");
        config = config.set("session.timeout.ms", 9000).set("heartbeat.interval.ms", 1000);
        if keys.iter().all(|(key, _)| !matches!(*key, "run.topics" | "run.pattern")) {
            config = config.set("run.topics", "t");
        }
        let settings = keys.iter().fold(config, |config, (key, value)| config.set(key, value)).settings().unwrap();
        let Source::Subscription(subscription) = settings.run.source.clone() else { unreachable!() };
        let offer = ApiVersion { api_key: Api::ConsumerGroupHeartbeat.key(), min_version: 0, max_version: 1 };
        let mut rig = Self {
            member: Member::new(&settings, subscription, 2, 1),
            view: View::default(),
            versions: Versions::from(&ApiVersionsResponse { api_keys: vec![offer], ..Default::default() }),
            now: Instant::now(),
            error: None,
        };
        rig.topic("t", 1, 4);
        rig
    }

    /// Makes the coordinator offer these APIs, each up to its version.
    fn offer(&mut self, apis: &[(Api, i16)]) {
        let offer = |&(api, max_version): &(Api, i16)| ApiVersion { api_key: api.key(), min_version: 0, max_version };
        let api_keys = apis.iter().map(offer).collect();
        self.versions = Versions::from(&ApiVersionsResponse { api_keys, ..Default::default() });
    }

    /// Lets a metadata reply bring this topic.
    fn topic(&mut self, name: &str, id: u8, partitions: usize) {
        let partitions = vec![Leadership::default(); partitions];
        self.view.topics.insert(name.into(), Topic { id: TopicId([id; 16]), partitions, ..Topic::default() });
        self.view.revision += 1;
    }

    fn pass(&mut self, millis: u64) {
        self.now += Duration::from_millis(millis);
    }

    /// Runs the clock to the member's deadline.
    fn wait(&mut self) {
        assert_eq!(self.events(), "");
        self.now = self.member.deadline().expect("nothing would wake the member");
    }

    fn poll(&mut self) -> Option<Request> {
        self.member.poll_request(self.now, &self.view, &self.versions)
    }

    /// The next request, after as long as the member wants to wait for it.
    fn request(&mut self) -> Request {
        self.poll().unwrap_or_else(|| {
            self.wait();
            self.poll().expect("the deadline brought no request")
        })
    }

    fn reply(&mut self, reply: Response) {
        self.member.handle_reply(self.now, reply);
    }

    /// Drains the events, less `Rebalanced`, and checks that the member would then let the conductor sleep.
    fn events(&mut self) -> String {
        let list = |verb: &str, partitions: Vec<TopicPartition>| {
            partitions.iter().fold(verb.to_owned(), |text, partition| format!("{text} {partition}"))
        };
        let mut events = Vec::new();
        while let Some(event) = self.member.poll_event(self.now, &self.view) {
            match event {
                GroupEvent::Assign(partitions) => events.push(list("Assign", partitions)),
                GroupEvent::Revoke(partitions) => events.push(list("Revoke", partitions)),
                GroupEvent::Rebalanced => {}
                GroupEvent::Fatal(error) => {
                    events.push("Fatal".into());
                    self.error = Some(error);
                }
                GroupEvent::FindCoordinator | GroupEvent::Reconnect => {
                    events.push(format!("{event:?}"));
                    self.member.handle_disconnect(self.now);
                }
                GroupEvent::Lose | GroupEvent::RefreshMetadata => events.push(format!("{event:?}")),
            }
        }
        assert!(self.member.deadline().is_none_or(|deadline| deadline > self.now), "the conductor would spin");
        events.join(", ")
    }

    fn release(&mut self) {
        self.member.handle_released(self.now);
    }

    fn generation(&self) -> Option<i32> {
        self.member.identity().map(|identity| identity.generation)
    }

    fn refuse_commit(&mut self, generation: i32, code: Code) {
        let sent = Identity { generation, ..self.member.identity().unwrap() };
        self.member.handle_commit_refused(self.now, &sent, code);
    }

    #[track_caller]
    fn assert_failed_with(&self, words: &str) {
        let error = self.error.as_ref().expect("no error").to_string();
        assert!(error.contains(words), "{error}");
        assert!(self.member.has_left() && self.member.identity().is_none());
    }
}

#[test]
fn auto_is_classic_where_the_coordinator_has_nothing_newer() {
    let mut rig = Rig::new(&[]);
    rig.versions = Versions::default();
    assert!(matches!(rig.request(), Request::JoinGroup(_)));
    assert_eq!(rig.member.status().protocol(), Some("classic"));
}

#[test]
fn insisting_on_a_protocol_that_the_coordinator_lacks_is_an_error() {
    let mut rig = Rig::new(&[("group.protocol", "consumer")]);
    rig.versions = Versions::default();
    assert!(rig.poll().is_none());
    assert_eq!(rig.events(), "Fatal");
    rig.assert_failed_with("group.protocol=classic");
}

#[test]
fn a_pattern_that_matches_nothing_waits_outside_the_group() {
    let mut rig = Rig::new(&[("run.pattern", "u.*")]);
    assert_eq!(rig.member.wanted_topics(), Wanted::All);
    assert!(rig.poll().is_none() && rig.member.is_settled());
    rig.topic("u1", 2, 1);
    let Request::ConsumerGroupHeartbeat(join) = rig.request() else { panic!() };
    assert_eq!(join.subscribed_topic_names, Some(vec!["u1".into()]));
    assert!(!rig.member.is_settled());
}

#[test]
fn a_member_that_never_joined_has_nothing_to_leave() {
    let mut rig = Rig::new(&[]);
    rig.member.leave(rig.now);
    assert!(rig.member.has_left() && rig.poll().is_none());
}

#[test]
fn an_instance_id_that_the_coordinator_cannot_take_is_an_error() {
    let mut rig = Rig::new(&[("group.instance.id", "a")]);
    rig.offer(&[(Api::JoinGroup, 4)]);
    assert!(rig.poll().is_none());
    assert_eq!(rig.events(), "Fatal");
    rig.assert_failed_with("Remove group.instance.id");
}

#[test]
fn a_first_join_may_be_held_where_the_coordinator_gives_no_id_at_once() {
    let mut rig = Rig::new(&[]);
    rig.offer(&[(Api::JoinGroup, 3)]);
    assert!(matches!(rig.request(), Request::JoinGroup(_)));
    rig.pass(60_000);
    assert_eq!(rig.events(), "");
}
