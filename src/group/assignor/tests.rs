use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::client::{Broker, Leadership, Topic};
use crate::ids::{Address, BrokerId};

const RACKS: [&str; 3] = ["a", "b", "c"];

/// Topics `t0`, `t1`... of these sizes. Partition `n` has one replica, in rack `n % 3`.
fn view(sizes: &[usize]) -> View {
    let mut view = View::default();
    for (id, rack) in (0..).zip(RACKS) {
        view.brokers.insert(BrokerId(id), Broker { address: Address::default(), rack: Some(rack.into()) });
    }
    for (number, &size) in sizes.iter().enumerate() {
        let partition = |index| Leadership { replicas: vec![BrokerId(index % 3)], ..Leadership::default() };
        let partitions = (0..).take(size).map(partition).collect();
        view.topics.insert(format!("t{number}").into(), Topic { partitions, ..Topic::default() });
    }
    view
}

fn member(id: &str, topics: impl IntoIterator<Item = usize>) -> Candidate {
    Candidate {
        id: id.into(),
        instance_id: None,
        topics: topics.into_iter().map(|number| format!("t{number}").into()).collect(),
        owned: BTreeSet::new(),
        generation: 1,
        rack: None,
        capacity: Capacity::EQUAL,
    }
}

fn owning(id: &str, generation: i32, indexes: &[i32]) -> Candidate {
    let owned = indexes.iter().map(|&index| TopicPartition { topic: "t0".into(), index }).collect();
    Candidate { owned, generation, ..member(id, [0]) }
}

fn sized(id: &str, workers: u32, per_topic: Option<u32>) -> Candidate {
    Candidate { capacity: Capacity { workers, per_topic }, ..member(id, [0]) }
}

fn text(plan: &Plan) -> Vec<String> {
    plan.assignments
        .iter()
        .map(|assigned| assigned.iter().map(ToString::to_string).collect::<Vec<_>>().join(" "))
        .collect()
}

/// Runs cooperative rounds until one is complete, and checks in each that nothing has two owners. Returns the last
/// plan and the number of rounds.
fn settle(members: &mut [Candidate], view: &View) -> (Plan, usize) {
    for round in 1..=8 {
        let plan = assign(Assignor::Weighted, members, view);
        for (at, assigned) in plan.assignments.iter().enumerate() {
            for (other, member) in members.iter().enumerate().filter(|(other, _)| *other != at) {
                assert!(
                    assigned.iter().all(|one| !member.owned.contains(one) && !plan.assignments[other].contains(one))
                );
            }
        }
        for (member, assigned) in members.iter_mut().zip(&plan.assignments) {
            member.owned = assigned.iter().cloned().collect();
        }
        if !plan.is_partial {
            return (plan, round);
        }
    }
    panic!("the group never settles");
}

#[test]
fn range_gives_the_first_members_the_remainder_of_each_topic() {
    let plan = assign(Assignor::Range, &[member("b", [0, 1]), member("a", [0, 1])], &view(&[3, 3]));
    assert_eq!(text(&plan), ["t0-2 t1-2", "t0-0 t0-1 t1-0 t1-1"]);
}

#[test]
fn static_members_are_ranked_by_instance_id_before_the_rest() {
    let named = |id, instance: &str| Candidate { instance_id: Some(instance.into()), ..member(id, [0]) };
    let plan = assign(Assignor::Range, &[member("a", [0]), named("b", "y"), named("c", "x")], &view(&[3]));
    assert_eq!(text(&plan), ["t0-2", "t0-1", "t0-0"]);
}

#[test]
fn round_robin_passes_over_members_that_do_not_read_a_topic() {
    let even = assign(Assignor::RoundRobin, &[member("a", [0, 1]), member("b", [0, 1])], &view(&[3, 3]));
    assert_eq!(text(&even), ["t0-0 t0-2 t1-1", "t0-1 t1-0 t1-2"]);
    let members = [member("a", [0]), member("b", [0, 1]), member("c", [0, 1, 2, 9])];
    let uneven = assign(Assignor::RoundRobin, &members, &view(&[1, 2, 3]));
    assert_eq!(text(&uneven), ["t0-0", "t1-0", "t1-1 t2-0 t2-1 t2-2"]);
}

#[test]
fn the_later_of_two_claims_stands_and_a_tie_is_given_to_nobody() {
    let later = assign(Assignor::CooperativeSticky, &[owning("a", 4, &[0]), owning("b", 5, &[0])], &view(&[2]));
    assert_eq!(text(&later), ["t0-1", "t0-0"]);
    let tie = assign(Assignor::CooperativeSticky, &[owning("a", 5, &[0]), owning("b", 5, &[0])], &view(&[1]));
    assert_eq!(text(&tie), ["", ""]);
    assert!(tie.is_partial);
}

#[test]
fn claims_on_partitions_that_do_not_exist_are_ignored() {
    let plan = assign(Assignor::CooperativeSticky, &[owning("a", 1, &[-1, 1, i32::MAX])], &view(&[2]));
    assert_eq!(text(&plan), ["t0-0 t0-1"]);
}

#[test]
fn eight_workers_get_four_times_the_partitions_of_two() {
    let (plan, _) = settle(&mut [sized("a", 8, None), sized("b", 2, None)], &view(&[20]));
    assert_eq!(plan.assignments.iter().map(Vec::len).collect::<Vec<_>>(), [16, 4]);
}

#[test]
fn partitions_beyond_every_cap_are_reported() {
    let (plan, _) = settle(&mut [sized("a", 8, Some(2)), sized("b", 2, Some(1))], &view(&[5]));
    assert_eq!(plan.assignments.iter().map(Vec::len).collect::<Vec<_>>(), [2, 1]);
    assert_eq!(plan.unassigned.len(), 2);
}

#[test]
fn members_that_join_one_by_one_end_up_with_their_own_racks() {
    let view = view(&[12]);
    let mut members = Vec::new();
    for rack in RACKS {
        members.push(Candidate { rack: Some(rack.into()), ..member(rack, [0]) });
        settle(&mut members, &view);
    }
    for (rack, member) in (0..).zip(&members) {
        assert_eq!(member.owned.iter().map(|partition| partition.index % 3).collect::<Vec<_>>(), [rack; 4]);
    }
}

#[test]
fn a_newcomer_takes_its_part_of_every_topic() {
    let view = view(&[4, 4]);
    let mut members = vec![member("a", [0, 1])];
    settle(&mut members, &view);
    members.push(member("b", [0, 1]));
    settle(&mut members, &view);
    assert_eq!(members[1].owned.iter().filter(|partition| &*partition.topic == "t0").count(), 2);
}

fn any_members() -> impl Strategy<Value = Vec<Candidate>> {
    let topics = prop::collection::btree_set(0..4usize, 0..=4);
    let one = (topics, 1..9u32, prop::option::weighted(0.3, 0..5u32), prop::option::of(0..3usize));
    prop::collection::vec(one, 1..7).prop_map(|members| {
        let build = |(at, (topics, workers, per_topic, rack)): (usize, (_, _, _, Option<usize>))| Candidate {
            capacity: Capacity { workers, per_topic },
            rack: rack.map(|rack| RACKS[rack].into()),
            ..member(&format!("m{at}"), topics)
        };
        members.into_iter().enumerate().map(build).collect()
    })
}

fn any_sizes() -> impl Strategy<Value = Vec<usize>> {
    prop::collection::vec(1..14usize, 1..=4)
}

fn can_take(member: &Candidate, topic: &TopicName) -> bool {
    let held = member.owned.iter().filter(|partition| partition.topic == *topic).count();
    member.topics.contains(topic) && member.capacity.per_topic.is_none_or(|cap| held < cap as usize)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_assignor_gives_each_partition_to_one_reader(members in any_members(), sizes in any_sizes()) {
        let view = view(&sizes);
        let members: Vec<_> = members.into_iter().map(|one| Candidate { capacity: Capacity::EQUAL, ..one }).collect();
        let read = view.topics.iter().filter(|(name, _)| members.iter().any(|member| member.topics.contains(*name)));
        let expected: Vec<_> = read.flat_map(|(name, topic)| partitions(name, topic.partitions.len())).collect();
        for assignor in [Assignor::Range, Assignor::RoundRobin, Assignor::CooperativeSticky] {
            let plan = assign(assignor, &members, &view);
            let mut given = plan.assignments.concat();
            given.sort();
            prop_assert_eq!(&given, &expected);
            for (member, assigned) in members.iter().zip(&plan.assignments) {
                prop_assert!(assigned.iter().all(|partition| member.topics.contains(&partition.topic)));
            }
            let reversed: Vec<_> = members.iter().rev().cloned().collect();
            prop_assert!(assign(assignor, &reversed, &view).assignments.iter().rev().eq(&plan.assignments));
        }
    }

    #[test]
    fn weighted_settles_fairly_and_within_caps_as_members_come_and_go(all in any_members(), sizes in any_sizes()) {
        let view = view(&sizes);
        let mut members = Vec::new();
        for change in all.into_iter().map(Some).chain([None]) {
            match change {
                Some(newcomer) => members.push(newcomer),
                None => drop(members.remove(0)),
            }
            let (plan, _) = settle(&mut members, &view);
            let read = view.topics.iter().filter(|(name, _)| members.iter().any(|one| one.topics.contains(*name)));
            let total: usize = read.map(|(_, topic)| topic.partitions.len()).sum();
            prop_assert_eq!(plan.assignments.concat().len() + plan.unassigned.len(), total);
            prop_assert!(plan.unassigned.iter().all(|left| members.iter().all(|one| !can_take(one, &left.topic))));
            for giver in &members {
                let mut counts = BTreeMap::new();
                giver.owned.iter().for_each(|partition| *counts.entry(&partition.topic).or_insert(0) += 1);
                for (topic, count) in counts {
                    prop_assert!(giver.topics.contains(topic) && count <= giver.capacity.per_topic.unwrap_or(count));
                    let per_worker = |member: &Candidate, extra: f64| {
                        (member.owned.len() as f64 + extra) / f64::from(member.capacity.workers)
                    };
                    let mut takers = members.iter().filter(|taker| can_take(taker, topic));
                    prop_assert!(takers.all(|taker| per_worker(taker, 0.5) >= per_worker(giver, -0.5)));
                }
            }
        }
    }

    #[test]
    fn only_what_must_move_does(workers in prop::collection::vec(1..9u32, 2..7), sizes in any_sizes()) {
        let view = view(&sizes);
        let mut members = Vec::<Candidate>::new();
        for (at, workers) in workers.into_iter().enumerate() {
            let before = members.clone();
            let capacity = Capacity { workers, per_topic: None };
            members.push(Candidate { capacity, ..member(&format!("m{at}"), 0..4) });
            prop_assert!(settle(&mut members, &view).1 <= 2);
            prop_assert!(before.iter().zip(&members).all(|(before, after)| after.owned.is_subset(&before.owned)));
        }
        members.remove(0);
        let before = members.clone();
        prop_assert_eq!(settle(&mut members, &view).1, 1);
        prop_assert!(before.iter().zip(&members).all(|(before, after)| after.owned.is_superset(&before.owned)));
    }
}
