use super::*;
use crate::wire::{DescribeGroupsResponse, DescribedGroup, DescribedGroupMember, TopicPartitions};

impl Rig {
    fn beat(&mut self) -> ConsumerGroupHeartbeatRequest {
        match self.request() {
            Request::ConsumerGroupHeartbeat(request) => request,
            other => panic!("{other:?}"),
        }
    }

    /// Answers with an assignment, as topic ids and their partitions.
    fn grant(&mut self, member_epoch: i32, topics: &[(u8, &[i32])]) {
        let topic =
            |&(id, indexes): &(u8, &[i32])| TopicPartitions { topic_id: TopicId([id; 16]), partitions: indexes.into() };
        let assignment = Some(topics.iter().map(topic).collect());
        let reply = ConsumerGroupHeartbeatResponse::default();
        self.reply(Response::ConsumerGroupHeartbeat(ConsumerGroupHeartbeatResponse {
            member_epoch,
            assignment,
            heartbeat_interval_ms: 1000,
            ..reply
        }));
    }

    fn describe(&mut self, error_code: Code, classic_members: usize) {
        assert!(matches!(self.request(), Request::DescribeGroups(_)));
        let members = vec![DescribedGroupMember::default(); classic_members];
        let groups = vec![DescribedGroup { error_code, members, ..Default::default() }];
        self.reply(Response::DescribeGroups(DescribeGroupsResponse { groups, ..Default::default() }));
    }

    fn deny(&mut self, error_code: Code) {
        self.reply(Response::ConsumerGroupHeartbeat(ConsumerGroupHeartbeatResponse {
            error_code,
            ..Default::default()
        }));
    }
}

/// A member in epoch 1 that holds the whole of `t`, and has said so.
fn owner(keys: &[(&str, &str)]) -> Rig {
    let mut rig = Rig::new(keys);
    let join = rig.beat();
    assert_eq!((join.member_epoch, join.topic_partitions), (0, Some(Vec::new())));
    rig.grant(1, &[(1, &[0, 1, 2, 3])]);
    assert_eq!(rig.events(), "Assign t-0 t-1 t-2 t-3");
    assert_eq!(claims(&rig.beat()), [0, 1, 2, 3]);
    rig.grant(1, &[(1, &[0, 1, 2, 3])]);
    assert!(rig.member.is_settled());
    rig
}

fn claims(request: &ConsumerGroupHeartbeatRequest) -> Vec<i32> {
    request.topic_partitions.iter().flatten().flat_map(|topic| topic.partitions.clone()).collect()
}

#[test]
fn a_partition_is_claimed_until_it_is_released_and_then_given_up_at_once() {
    let mut rig = owner(&[]);
    rig.beat();
    rig.grant(1, &[(1, &[0, 1])]);
    assert_eq!(rig.events(), "Revoke t-2 t-3");
    for _ in 0..20 {
        assert_eq!(claims(&rig.beat()), [0, 1, 2, 3]);
        rig.grant(1, &[(1, &[0, 1])]);
    }
    assert_eq!((rig.generation(), rig.member.is_settled()), (Some(1), false));
    let released_at = rig.now;
    rig.release();
    assert_eq!((claims(&rig.beat()), rig.now), (vec![0, 1], released_at));
}

#[test]
fn a_newer_assignment_waits_for_the_revocation_under_way() {
    let mut rig = owner(&[]);
    rig.beat();
    rig.grant(1, &[(1, &[0, 1, 2])]);
    assert_eq!(rig.events(), "Revoke t-3");
    rig.beat();
    rig.grant(1, &[(1, &[0, 3])]);
    assert_eq!(rig.events(), "");
    rig.release();
    assert_eq!(rig.events(), "Revoke t-1 t-2");
    rig.release();
    assert_eq!(rig.events(), "Assign t-3");
}

#[test]
fn an_assignment_ahead_of_its_metadata_is_kept_while_the_rest_starts() {
    let mut rig = Rig::new(&[("run.topics", "t,u")]);
    rig.beat();
    rig.grant(1, &[(1, &[0, 4]), (2, &[0])]);
    assert_eq!(rig.events(), "Assign t-0, RefreshMetadata");
    assert_eq!(claims(&rig.beat()), [0, 4, 0]);
    rig.topic("u", 2, 1);
    assert_eq!(rig.events(), "Assign u-0");
    rig.wait();
    assert_eq!(rig.events(), "RefreshMetadata");
    rig.topic("t", 1, 5);
    assert_eq!(rig.events(), "Assign t-4");
}

#[test]
fn copartitioned_topics_arrive_in_one_call() {
    let mut rig = Rig::new(&[("run.topics", "t,u"), ("run.copartition", "true")]);
    assert_eq!(rig.beat().server_assignor.as_deref(), Some("range"));
    rig.grant(1, &[(1, &[0]), (2, &[0])]);
    assert_eq!(rig.events(), "RefreshMetadata");
    rig.topic("u", 2, 4);
    assert_eq!(rig.events(), "Assign t-0 u-0");
}

#[test]
fn a_topic_created_again_is_a_new_ownership() {
    let mut rig = owner(&[]);
    rig.topic("t", 9, 1);
    rig.beat();
    rig.grant(2, &[(9, &[0])]);
    assert_eq!(rig.events(), "Revoke t-0 t-1 t-2 t-3, RefreshMetadata");
    rig.release();
    assert_eq!(rig.events(), "Assign t-0");
    assert_eq!(rig.beat().topic_partitions.unwrap()[0].topic_id, TopicId([9; 16]));
}

#[test]
fn a_fenced_member_loses_everything_and_rejoins_under_the_same_id() {
    for code in [Code::FENCED_MEMBER_EPOCH, Code::UNKNOWN_MEMBER_ID, Code::GROUP_ID_NOT_FOUND] {
        let mut rig = owner(&[]);
        let id = rig.beat().member_id;
        rig.deny(code);
        assert_eq!((rig.events().as_str(), rig.generation()), ("Lose", None));
        let join = rig.beat();
        assert_eq!((claims(&join), join.member_epoch, join.member_id), (vec![], 0, id));
    }
}

#[test]
fn a_reply_read_after_a_freeze_neither_renews_the_lease_nor_assigns() {
    let mut rig = owner(&[]);
    rig.beat();
    rig.pass(9000);
    rig.grant(1, &[(1, &[0, 1, 2, 3])]);
    assert_eq!((rig.generation(), rig.member.lease()), (None, None));
    assert_eq!(rig.events(), "Lose");
    // The coordinator turns out to have been more patient.
    rig.beat();
    rig.grant(1, &[(1, &[0, 1])]);
    assert_eq!(rig.events(), "Assign t-0 t-1");
}

#[test]
fn the_lease_runs_from_the_send_and_for_nine_heartbeats_at_most() {
    let mut rig = owner(&[("session.timeout.ms", "45000")]);
    rig.beat();
    let sent = rig.now;
    rig.pass(700);
    rig.grant(1, &[(1, &[0, 1, 2, 3])]);
    assert_eq!(rig.member.lease(), Some(sent + Duration::from_secs(9)));
}

#[test]
fn a_silent_coordinator_is_left_in_time_and_the_next_is_told_everything() {
    let mut rig = owner(&[]);
    let lost = rig.beat();
    rig.wait();
    assert_eq!(rig.events(), "FindCoordinator");
    assert_eq!(rig.member.deadline(), rig.member.lease());
    assert_eq!(rig.beat(), lost);
    rig.deny(Code::COORDINATOR_LOAD_IN_PROGRESS);
    assert!(rig.poll().is_none());
    assert_eq!(rig.beat(), lost);
    rig.deny(Code::NOT_COORDINATOR);
    assert_eq!((rig.events().as_str(), rig.generation()), ("FindCoordinator", Some(1)));
    rig.wait();
    assert_eq!(rig.events(), "Lose");
}

#[test]
fn a_stale_commit_brings_the_heartbeat_forward_and_an_unknown_member_loses() {
    let mut rig = owner(&[]);
    rig.refuse_commit(1, Code::STALE_MEMBER_EPOCH);
    assert!(rig.poll().is_some());
    rig.grant(2, &[(1, &[0, 1, 2, 3])]);
    rig.refuse_commit(1, Code::UNKNOWN_MEMBER_ID);
    assert_eq!((rig.events().as_str(), rig.generation()), ("", Some(2)));
    rig.refuse_commit(2, Code::UNKNOWN_MEMBER_ID);
    assert_eq!(rig.events(), "Lose");
}

#[test]
fn an_unreleased_instance_id_is_tried_for_two_sessions() {
    let mut rig = Rig::new(&[("group.instance.id", "one")]);
    let began = rig.now;
    while rig.events().is_empty() {
        rig.beat();
        rig.deny(Code::UNRELEASED_INSTANCE_ID);
    }
    assert!((18..20).contains(&(rig.now - began).as_secs()));
    rig.assert_failed_with("group.instance.id");
}

#[test]
fn auto_falls_back_when_the_protocol_is_listed_but_refused() {
    for code in [Code::UNSUPPORTED_VERSION, Code::GROUP_ID_NOT_FOUND] {
        let mut rig = Rig::new(&[]);
        rig.beat();
        rig.deny(code);
        assert!(matches!(rig.request(), Request::JoinGroup(_)));
        let mut rig = Rig::new(&[("group.protocol", "consumer")]);
        rig.beat();
        rig.deny(code);
        assert_eq!(rig.events(), "Fatal");
    }
}

#[test]
fn a_part_is_settled_only_once_it_has_stood_and_nothing_only_after_a_crashed_member_would_have_expired() {
    for (assigned, least) in [(&[0, 1][..], 3), (&[], 21)] {
        let mut rig = Rig::new(&[("run.until", "end")]);
        let began = rig.now;
        while !rig.member.is_settled() {
            rig.beat();
            rig.grant(1, &[(1, assigned)]);
            rig.events();
        }
        assert_eq!((rig.now - began).as_secs(), least);
    }
}

#[test]
fn a_stopping_member_takes_nothing_new_and_a_static_one_leaves_for_a_while() {
    for (keys, farewell) in [(&[][..], -1), (&[("group.instance.id", "one")], -2)] {
        let mut rig = owner(keys);
        rig.member.begin_stop();
        rig.topic("t", 1, 5);
        rig.beat();
        rig.grant(2, &[(1, &[0, 1, 2, 3, 4])]);
        assert_eq!((rig.events().as_str(), rig.generation()), ("", Some(2)));
        rig.member.leave(rig.now);
        assert_eq!((rig.beat().member_epoch, rig.member.has_left()), (farewell, false));
        rig.grant(farewell, &[]);
        assert!(rig.member.has_left());
    }
}

#[test]
fn leaving_does_not_wait_for_ever_for_a_coordinator() {
    let mut rig = owner(&[]);
    rig.member.handle_disconnect(rig.now);
    rig.member.leave(rig.now);
    rig.wait();
    assert_eq!((rig.events().as_str(), rig.member.has_left()), ("", true));
}

#[test]
fn auto_looks_for_classic_members_before_every_attempt_to_join() {
    let mut rig = Rig::new(&[]);
    rig.offer(&[(Api::ConsumerGroupHeartbeat, 1), (Api::DescribeGroups, 5)]);
    rig.describe(Code::COORDINATOR_LOAD_IN_PROGRESS, 0);
    rig.describe(Code::NONE, 0);
    assert_eq!(rig.beat().subscribed_topic_regex.as_deref(), Some(""));
    rig.grant(1, &[(1, &[0])]);
    assert_eq!(rig.events(), "Assign t-0");

    // Kafka turns a group back into a classic one when its last newer member is evicted.
    rig.beat();
    rig.deny(Code::UNKNOWN_MEMBER_ID);
    assert_eq!(rig.events(), "Lose");
    rig.describe(Code::NONE, 2);
    assert!(matches!(rig.request(), Request::JoinGroup(_)));
}
