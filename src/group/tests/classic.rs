use super::*;
use crate::wire::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, ConsumerProtocolTopic, JoinGroupResponseMember,
};

const STICKY: &str = "cooperative-sticky";

impl Rig {
    fn classic(keys: &[(&str, &str)]) -> Self {
        Self::new(&[&[("group.protocol", "classic")], keys].concat())
    }

    fn join(&mut self) -> JoinGroupRequest {
        match self.request() {
            Request::JoinGroup(request) => request,
            other => panic!("{other:?}"),
        }
    }

    /// Answers the join. The member leads if there are `members` to tell it of.
    fn admit(&mut self, generation_id: i32, assignor: &str, members: &[(&str, &[u8])]) {
        let member = |&(id, metadata): &(&str, &[u8])| JoinGroupResponseMember {
            member_id: id.into(),
            metadata: metadata.into(),
            ..Default::default()
        };
        self.reply(Response::JoinGroup(JoinGroupResponse {
            generation_id,
            protocol_name: Some(assignor.into()),
            leader: if members.is_empty() { "other" } else { "me" }.into(),
            member_id: "me".into(),
            members: members.iter().map(member).collect(),
            ..Default::default()
        }));
    }

    fn sync(&mut self) -> SyncGroupRequest {
        match self.request() {
            Request::SyncGroup(request) => request,
            other => panic!("{other:?}"),
        }
    }

    fn synced(&mut self, error_code: Code, assignment: Vec<u8>) {
        self.reply(Response::SyncGroup(SyncGroupResponse { error_code, assignment, ..Default::default() }));
    }

    /// Answers the join that is out and the sync after it, as to a follower.
    fn follow(&mut self, generation: i32, assignor: &str, assigned: &[i32]) {
        self.admit(generation, assignor, &[]);
        assert_eq!((self.sync().generation_id, self.generation()), (generation, None));
        self.synced(Code::NONE, assignment("t", assigned));
    }

    fn heartbeat(&mut self, error_code: Code) {
        let request = self.request();
        assert!(matches!(request, Request::Heartbeat(_)), "{request:?}");
        self.reply(Response::Heartbeat(HeartbeatResponse { error_code, ..Default::default() }));
    }
}

fn assignment(topic: &str, indexes: &[i32]) -> Vec<u8> {
    let assigned_partitions = vec![ConsumerProtocolTopic { topic: topic.into(), partitions: indexes.into() }];
    ConsumerProtocolAssignment { assigned_partitions, user_data: None }.to_bytes()
}

fn claims(join: &JoinGroupRequest) -> Vec<i32> {
    let subscription = ConsumerProtocolSubscription::from_bytes(&join.protocols[0].metadata).unwrap();
    subscription.owned_partitions.into_iter().flat_map(|topic| topic.partitions).collect()
}

/// A follower in generation 1 that holds `t-0` and `t-1`.
fn follower(assignor: &str, keys: &[(&str, &str)]) -> Rig {
    let mut rig = Rig::classic(keys);
    rig.join();
    rig.follow(1, assignor, &[0, 1]);
    assert_eq!(rig.events(), "Assign t-0 t-1");
    rig
}

#[test]
fn a_new_member_joins_again_at_once_with_the_id_that_it_is_given() {
    let mut rig = Rig::classic(&[]);
    let join = rig.join();
    let began = rig.now;
    assert_eq!(join.protocols.iter().map(|protocol| &protocol.name).collect::<Vec<_>>(), [STICKY, "range"]);
    let error_code = Code::MEMBER_ID_REQUIRED;
    rig.reply(Response::JoinGroup(JoinGroupResponse { error_code, member_id: "me".into(), ..Default::default() }));
    assert_eq!((rig.join().member_id.as_str(), rig.now), ("me", began));
}

#[test]
fn a_subscription_has_the_bytes_that_java_reads() {
    let mut rig = follower(STICKY, &[("client.rack", "r")]);
    rig.heartbeat(Code::REBALANCE_IN_PROGRESS);
    let topics = [0, 0, 0, 1, 0, 1, b't'];
    let user_data = [0, 0, 0, 4, 0, 0, 0, 1];
    let indexes = [0, 0, 0, 2, 0, 0, 0, 0, 0, 0, 0, 1];
    let generation = [0, 0, 0, 1];
    let rack = [0, 1, b'r'];
    let expected = [&[0, 3][..], &topics, &user_data, &topics, &indexes, &generation, &rack].concat();
    assert_eq!(rig.join().protocols[0].metadata, expected);
}

#[test]
fn a_cooperative_member_keeps_going_while_it_joins_and_rejoins_after_handing_over() {
    let mut rig = follower(STICKY, &[]);
    rig.heartbeat(Code::REBALANCE_IN_PROGRESS);
    assert_eq!((claims(&rig.join()), rig.events().as_str(), rig.generation()), (vec![0, 1], "", Some(1)));
    rig.follow(2, STICKY, &[0, 2]);
    assert_eq!((rig.events().as_str(), rig.generation()), ("Revoke t-1", Some(2)));
    rig.heartbeat(Code::NONE);
    rig.heartbeat(Code::REBALANCE_IN_PROGRESS);
    rig.release();
    assert_eq!((claims(&rig.join()), rig.events().as_str()), (vec![0, 2], "Assign t-2"));
    rig.follow(3, STICKY, &[0, 2]);
    rig.heartbeat(Code::NONE);
}

#[test]
fn an_eager_member_commits_and_releases_everything_before_it_rejoins() {
    let mut rig = follower("range", &[]);
    assert!(rig.member.is_settled());
    rig.heartbeat(Code::REBALANCE_IN_PROGRESS);
    assert_eq!(rig.events(), "Revoke t-0 t-1");
    (0..20).for_each(|_| rig.heartbeat(Code::REBALANCE_IN_PROGRESS));
    assert_eq!((rig.generation(), rig.member.is_settled()), (Some(1), false));
    rig.release();
    assert!(claims(&rig.join()).is_empty());
    rig.follow(2, "range", &[0]);
    assert_eq!(rig.events(), "Assign t-0");
}

#[test]
fn a_switch_to_an_eager_assignor_during_a_join_loses_what_was_held() {
    let mut rig = follower(STICKY, &[]);
    rig.heartbeat(Code::REBALANCE_IN_PROGRESS);
    rig.join();
    rig.admit(2, "range", &[]);
    assert_eq!(rig.events(), "Lose");
}

#[test]
fn a_long_parked_join_is_repeated_to_keep_the_lease() {
    let mut rig = follower(STICKY, &[]);
    rig.heartbeat(Code::REBALANCE_IN_PROGRESS);
    let join = rig.join();
    for answer in [Code::REBALANCE_IN_PROGRESS; 30].into_iter().chain([Code::ILLEGAL_GENERATION]) {
        rig.wait();
        assert_eq!(rig.events(), "Reconnect");
        rig.heartbeat(answer);
        assert_eq!(rig.join(), join);
    }
    rig.follow(2, STICKY, &[0, 1]);
    assert_eq!((rig.events().as_str(), rig.generation()), ("", Some(2)));
}

#[test]
fn a_member_cut_off_during_a_join_stops_within_its_session() {
    let mut rig = follower(STICKY, &[]);
    rig.heartbeat(Code::REBALANCE_IN_PROGRESS);
    let last_heard = rig.now;
    while !rig.events().contains("Lose") {
        rig.poll();
        rig.now = rig.member.deadline().unwrap();
    }
    assert_eq!((rig.now - last_heard, rig.generation()), (Duration::from_secs(9), None));
}

#[test]
fn a_thawed_member_has_no_identity_to_commit_with_and_joins_anew() {
    let mut rig = follower(STICKY, &[]);
    rig.pass(9000);
    assert_eq!((rig.events().as_str(), rig.generation()), ("Lose", None));
    rig.heartbeat(Code::UNKNOWN_MEMBER_ID);
    let join = rig.join();
    assert_eq!((claims(&join), join.member_id.as_str()), (vec![], ""));
}

#[test]
fn only_a_sync_revives_a_lapsed_lease_because_a_loading_coordinator_accepts_any_heartbeat() {
    for (answer, events) in [(Code::REBALANCE_IN_PROGRESS, ""), (Code::NONE, "Assign t-0 t-1")] {
        let mut rig = follower(STICKY, &[]);
        rig.pass(9000);
        assert_eq!(rig.events(), "Lose");
        rig.heartbeat(Code::NONE);
        assert_eq!((rig.events().as_str(), rig.member.lease(), rig.generation()), ("", None, None));
        assert_eq!(rig.sync().generation_id, 1);
        rig.synced(answer, assignment("t", &[0, 1]));
        assert_eq!(rig.events(), events);
    }
}

#[test]
fn losing_cancels_a_revocation() {
    let mut rig = follower("range", &[]);
    rig.heartbeat(Code::REBALANCE_IN_PROGRESS);
    assert_eq!(rig.events(), "Revoke t-0 t-1");
    rig.heartbeat(Code::ILLEGAL_GENERATION);
    assert_eq!((rig.events().as_str(), rig.join().member_id.as_str()), ("Lose", "me"));
}

#[test]
fn a_refused_commit_fences_only_if_no_rebalance_explains_it() {
    let mut rig = follower(STICKY, &[]);
    rig.heartbeat(Code::REBALANCE_IN_PROGRESS);
    rig.join();
    rig.refuse_commit(1, Code::ILLEGAL_GENERATION);
    rig.refuse_commit(1, Code::REBALANCE_IN_PROGRESS);
    rig.follow(2, STICKY, &[0, 1]);
    rig.refuse_commit(1, Code::ILLEGAL_GENERATION);
    assert_eq!(rig.events(), "");
    rig.refuse_commit(2, Code::ILLEGAL_GENERATION);
    assert_eq!(rig.events(), "Lose");
}

#[test]
fn a_second_process_with_the_instance_id_ends_the_membership() {
    let by_heartbeat: fn(&mut Rig) = |rig| rig.heartbeat(Code::FENCED_INSTANCE_ID);
    for learn in [by_heartbeat, |rig| rig.refuse_commit(1, Code::FENCED_INSTANCE_ID)] {
        let mut rig = follower(STICKY, &[("group.instance.id", "one")]);
        learn(&mut rig);
        assert_eq!(rig.events(), "Lose, Fatal");
        rig.assert_failed_with("group.instance.id");
    }
}

#[test]
fn a_moved_coordinator_costs_no_partitions() {
    let mut rig = follower(STICKY, &[]);
    rig.heartbeat(Code::NOT_COORDINATOR);
    assert_eq!(rig.events(), "FindCoordinator");
    rig.heartbeat(Code::COORDINATOR_LOAD_IN_PROGRESS);
    assert!(rig.poll().is_none());
    rig.heartbeat(Code::NONE);
    assert_eq!((rig.events().as_str(), rig.generation()), ("", Some(1)));
}

#[test]
fn a_leader_assigns_and_watches_topics_that_only_others_read() {
    let mut rig = Rig::classic(&[]);
    let mine = rig.join().protocols.remove(0).metadata;
    let oldest_form = [0, 0, 0, 0, 0, 1, 0, 1, b'u', 0xff, 0xff, 0xff, 0xff];
    rig.admit(1, STICKY, &[("me", &mine), ("old", &oldest_form), ("garbled", &[0, 3, 0x7f])]);
    assert_eq!(rig.member.wanted_topics(), Wanted::Named(vec!["t".into(), "u".into()]));
    assert!(rig.events() == "RefreshMetadata" && rig.poll().is_none());
    rig.topic("u", 2, 2);
    let assignments: Vec<_> = rig.sync().assignments.into_iter().map(|assigned| assigned.assignment).collect();
    let nothing = ConsumerProtocolAssignment::default().to_bytes();
    assert_eq!(assignments, [assignment("t", &[0, 1, 2, 3]), assignment("u", &[0, 1]), nothing]);
    rig.synced(Code::NONE, assignments[0].clone());
    assert_eq!(rig.events(), "Assign t-0 t-1 t-2 t-3");
    assert!(rig.member.is_settled() && rig.member.status().is_leader());
    rig.topic("u", 2, 2);
    rig.heartbeat(Code::NONE);
    rig.topic("u", 2, 4);
    assert_eq!(claims(&rig.join()), [0, 1, 2, 3]);
}

#[test]
fn weighted_tells_every_member_of_partitions_left_without_a_reader() {
    let mut rig = Rig::classic(&[("run.partitions.max", "3")]);
    let mine = rig.join().protocols.remove(0).metadata;
    rig.admit(1, "weighted", &[("me", &mine)]);
    assert_eq!(rig.events(), "RefreshMetadata");
    rig.topic("t", 1, 4);
    let assigned = rig.sync().assignments.remove(0).assignment;
    rig.synced(Code::NONE, assigned);
    assert_eq!(rig.events(), "Assign t-0 t-1 t-2");
    assert_eq!(rig.member.status().unassigned(), [("t".to_owned(), 3)]);
}

#[test]
fn a_new_topic_that_matches_the_pattern_makes_a_follower_rejoin() {
    let mut rig = follower(STICKY, &[("run.pattern", "t.*")]);
    rig.topic("other", 2, 1);
    rig.heartbeat(Code::NONE);
    rig.topic("t2", 3, 1);
    let subscription = ConsumerProtocolSubscription::from_bytes(&rig.join().protocols[0].metadata).unwrap();
    assert_eq!(subscription.topics, ["t".into(), "t2".into()]);
}

#[test]
fn an_assignment_of_other_topics_is_refused_and_one_that_cannot_be_read_is_fatal() {
    let mut rig = Rig::classic(&[]);
    rig.join();
    rig.admit(1, STICKY, &[]);
    rig.sync();
    rig.synced(Code::NONE, assignment("u", &[0]));
    assert!(claims(&rig.join()).is_empty());
    rig.admit(2, STICKY, &[]);
    rig.sync();
    rig.synced(Code::NONE, vec![0, 3, 0x7f]);
    assert_eq!(rig.events(), "Fatal");
    rig.assert_failed_with("cannot be read");
}

#[test]
fn a_stopping_member_stays_in_its_generation_until_it_leaves() {
    let mut rig = follower("range", &[]);
    rig.member.begin_stop();
    (0..20).for_each(|_| rig.heartbeat(Code::REBALANCE_IN_PROGRESS));
    assert_eq!(rig.generation(), Some(1));
    rig.member.leave(rig.now);
    assert!(matches!(rig.request(), Request::LeaveGroup(_)));
    rig.reply(Response::LeaveGroup(LeaveGroupResponse::default()));
    assert!(rig.member.has_left());
}

#[test]
fn leaving_abandons_a_parked_join_and_a_static_member_goes_without_a_word() {
    let mut rig = follower(STICKY, &[]);
    rig.heartbeat(Code::REBALANCE_IN_PROGRESS);
    rig.join();
    rig.member.leave(rig.now);
    assert_eq!(rig.events(), "Reconnect");
    assert!(matches!(rig.request(), Request::LeaveGroup(_)));

    let mut rig = follower(STICKY, &[("group.instance.id", "one")]);
    rig.member.leave(rig.now);
    assert!(rig.member.has_left() && rig.poll().is_none());
}

#[test]
fn a_static_leader_that_returns_rebalances_only_if_its_topic_has_grown() {
    for (partitions, rebalances) in [(2, false), (3, true)] {
        let mut rig = Rig::classic(&[("group.instance.id", "one")]);
        let metadata = rig.join().protocols.remove(0).metadata;
        rig.reply(Response::JoinGroup(JoinGroupResponse {
            generation_id: 7,
            protocol_name: Some(STICKY.into()),
            leader: "me".into(),
            member_id: "me".into(),
            members: vec![JoinGroupResponseMember { member_id: "me".into(), metadata, ..Default::default() }],
            skip_assignment: true,
            ..Default::default()
        }));
        rig.topic("t", 1, partitions);
        assert!(rig.sync().assignments.is_empty());
        rig.synced(Code::NONE, assignment("t", &[0, 1]));
        assert_eq!(rig.events(), "Assign t-0 t-1");
        assert_eq!(matches!(rig.request(), Request::JoinGroup(_)), rebalances);
    }
}
