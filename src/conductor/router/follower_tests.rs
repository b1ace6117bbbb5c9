//! The router's way between a leader and the follower that it prefers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Dispatch, Router};
use crate::channel::{Cursor, Generation, Origin, Return};
use crate::client::{Broker, Contacts, Leadership, Peer, Request, Topic, View};
use crate::config::Config;
use crate::ids::{Address, BrokerId, Position, TopicId, TopicPartition};
use crate::partition::Partition;
use crate::wire::{Api, ApiVersion, ApiVersionsResponse, Code, Versions};

const LEADER: BrokerId = BrokerId(1);
const FOLLOWER: BrokerId = BrokerId(2);

struct Rig {
    router: Router,
    view: View,
    contacts: Contacts,
    now: Instant,
}

fn versions() -> Versions {
    let offer = ApiVersion { api_key: Api::OffsetForLeaderEpoch.key(), min_version: 0, max_version: 4 };
    Versions::from(&ApiVersionsResponse { api_keys: vec![offer], ..Default::default() })
}

impl Rig {
    /// A partition at offset 100 that its leader has redirected, and the cursor that the follower's fetcher holds.
    fn following() -> (Self, Cursor) {
        let config = Config::new().set("bootstrap.servers", "localhost:9092").set("run.partitions", "t");
        let settings = config.set("auto.offset.reset", "latest").set("metadata.max.age.ms", 60_000).settings().unwrap();
        let now = Instant::now();
        let router = Router::new(Arc::new(settings));
        let contacts = Contacts::new(Vec::new(), 0, now);
        let mut rig = Self { router, view: View::default(), contacts, now };
        for id in [LEADER, FOLLOWER] {
            let address = Address { host: "localhost".into(), port: 9092 };
            rig.view.brokers.insert(id, Broker { address, rack: None });
            rig.contacts.handle_connected(Peer::Broker(id));
        }
        let partitions = vec![Leadership { leader: Some(LEADER), epoch: 0, replicas: vec![LEADER, FOLLOWER] }];
        rig.view.topics.insert("t".into(), Topic { partitions, ..Topic::default() });
        let partition = Partition::new(TopicPartition { topic: "t".into(), index: 0 }, 0);
        rig.router.add(partition.clone(), TopicId::NONE, None);
        rig.router.handle_read(partition.id(), Generation::default(), Origin::Resume(Position::at(100)));
        let cursor = rig.expect_at(LEADER);
        rig.router.handle_return(cursor, Return::Redirected(FOLLOWER), now);
        let cursor = rig.expect_at(FOLLOWER);
        (rig, cursor)
    }

    fn pass_backoff(&mut self) {
        self.router.advance(&self.view, &self.contacts, self.now);
        if let Some(time) = self.router.deadline() {
            self.now = time;
            self.router.advance(&self.view, &self.contacts, time);
        }
    }

    /// Checks that the cursor is lent to `broker` next, with its position unmoved.
    #[track_caller]
    fn expect_at(&mut self, broker: BrokerId) -> Cursor {
        self.router.dispatches.clear();
        self.pass_backoff();
        self.router.dispatches.retain(|dispatch| !matches!(dispatch, Dispatch::RefreshMetadata));
        let Some(Dispatch::Lend(to, cursor)) = self.router.dispatches.pop() else { panic!("it was not lent") };
        assert_eq!((to, cursor.position.offset, self.router.dispatches.len()), (broker, 100, 0));
        cursor
    }

    fn is_recalled_after(&mut self, seconds: u64) -> bool {
        self.now += Duration::from_secs(seconds);
        self.router.handle_view(&self.view, self.now);
        matches!(self.router.dispatches[..], [Dispatch::Recall(FOLLOWER, _)])
    }
}

#[test]
fn only_the_leader_can_say_that_an_offset_is_out_of_range() {
    let (mut rig, cursor) = Rig::following();
    let out_of_range = Return::Refused(Code::OFFSET_OUT_OF_RANGE, None);
    rig.router.handle_return(cursor, out_of_range, rig.now);
    let cursor = rig.expect_at(LEADER);
    rig.router.handle_return(cursor, out_of_range, rig.now);
    rig.pass_backoff();
    let mut request_to = |broker| rig.router.poll_request(Peer::Broker(broker), &versions(), rig.now);
    assert!(request_to(FOLLOWER).is_none());
    assert!(matches!(request_to(LEADER), Some(Request::ListOffsets(_))));
}

#[test]
fn whatever_else_a_follower_answers_leads_back_to_the_leader() {
    let refusal = Return::Refused(Code::NOT_LEADER_OR_FOLLOWER, None);
    for why in [Return::Unreachable, Return::Redirected(BrokerId(3)), refusal] {
        let (mut rig, cursor) = Rig::following();
        rig.router.handle_return(cursor, why, rig.now);
        rig.expect_at(LEADER);
    }
}

#[test]
fn the_leader_is_asked_again_once_its_preference_is_as_old_as_metadata_may_be() {
    let (mut rig, cursor) = Rig::following();
    assert!(!rig.is_recalled_after(59));
    assert!(rig.is_recalled_after(1));
    rig.router.handle_return(cursor, Return::Surrendered, rig.now);
    rig.expect_at(LEADER);
}

#[test]
fn a_follower_that_goes_offline_is_left_and_not_returned_to_whatever_the_leader_says() {
    let (mut rig, cursor) = Rig::following();
    rig.view.topics.get_mut("t").unwrap().partitions[0].replicas = vec![LEADER];
    assert!(rig.is_recalled_after(0));
    rig.router.handle_return(cursor, Return::Surrendered, rig.now);
    let cursor = rig.expect_at(LEADER);
    rig.router.handle_return(cursor, Return::Redirected(FOLLOWER), rig.now);
    rig.expect_at(LEADER);
}

#[test]
fn a_position_from_a_newer_epoch_waits_for_the_metadata_to_catch_up() {
    for does_catch_up in [true, false] {
        let (mut rig, cursor) = Rig::following();
        let position = Position { offset: 100, epoch: 3 };
        rig.router.handle_read(cursor.partition.id(), Generation::default().next(), Origin::Resume(position));
        rig.router.dispatches.clear();
        rig.pass_backoff();
        assert!(rig.router.poll_request(Peer::Broker(LEADER), &versions(), rig.now).is_none());
        assert!(matches!(rig.router.dispatches[..], [Dispatch::RefreshMetadata]));

        if does_catch_up {
            rig.view.topics.get_mut("t").unwrap().partitions[0].epoch = 3;
            rig.expect_at(LEADER);
        } else {
            rig.now += crate::limits::NEWER_EPOCH_WAIT;
            rig.pass_backoff();
            assert!(matches!(
                rig.router.poll_request(Peer::Broker(LEADER), &versions(), rig.now),
                Some(Request::OffsetForLeaderEpoch(_))
            ));
        }
    }
}
