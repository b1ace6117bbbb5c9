//! `weighted`, and `cooperative-sticky`, which is the same with equal weights and no caps.
//!
//! Balance comes first, then racks, then leaving partitions where they are. So the work has two steps: how many
//! partitions of each topic a member gets, and then which.

use std::cmp::Ordering;

use super::{Candidate, Plan, partitions};
use crate::client::{Topic, View};
use crate::ids::TopicName;

/// Who says that it holds a partition.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Claim {
    Free,
    Held {
        member: usize,
        generation: i32,
    },
    /// By several members of one generation. None of them keeps it.
    Disputed {
        generation: i32,
    },
}

impl Claim {
    fn holder(self) -> Option<usize> {
        if let Self::Held { member, .. } = self { Some(member) } else { None }
    }
}

pub(super) fn assign(members: &[&Candidate], topics: &[(&TopicName, &Topic)], view: &View) -> Plan {
    let claims = claims(members, topics);
    let mut quotas = Quotas::new(members, topics, &claims);
    quotas.fill();
    quotas.balance();

    let mut plan = Plan { shares: vec![Vec::new(); members.len()], ..Plan::default() };
    for ((&(name, topic), claims), row) in topics.iter().zip(&claims).zip(quotas.rows) {
        let owners = choose(members, topic, view, claims, row.given);
        for ((partition, owner), claim) in partitions(name, claims.len()).zip(owners).zip(claims) {
            match owner {
                None => plan.unassigned.push(partition),
                Some(owner) if *claim == Claim::Free || claim.holder() == Some(owner) => {
                    plan.shares[owner].push(partition);
                }
                // Its holder finds it missing, commits and rejoins. The next round hands it over.
                Some(_) => plan.is_partial = true,
            }
        }
    }
    plan
}

/// By topic and partition. Of two claims, the one from the later generation stands.
fn claims(members: &[&Candidate], topics: &[(&TopicName, &Topic)]) -> Vec<Vec<Claim>> {
    let mut claims: Vec<_> = topics.iter().map(|(_, topic)| vec![Claim::Free; topic.partitions.len()]).collect();
    for (member, candidate) in members.iter().enumerate() {
        for partition in &candidate.owned {
            let row = topics.binary_search_by_key(&&partition.topic, |(name, _)| name).ok();
            let place = row.zip(usize::try_from(partition.index).ok());
            let Some(claim) = place.and_then(|(row, index)| claims[row].get_mut(index)) else { continue };
            let generation = candidate.generation;
            *claim = match *claim {
                Claim::Held { generation: other, .. } | Claim::Disputed { generation: other }
                    if other >= generation =>
                {
                    if other == generation {
                        Claim::Disputed { generation }
                    } else {
                        *claim
                    }
                }
                _ => Claim::Held { member, generation },
            };
        }
    }
    claims
}

/// How many partitions of each topic each member gets.
struct Quotas {
    rows: Vec<Row>,
    loads: Vec<Load>,
}

/// One topic, by member.
struct Row {
    partitions: usize,
    /// Zero for a member that does not read the topic.
    limit: Vec<usize>,
    held: Vec<usize>,
    given: Vec<usize>,
}

impl Row {
    fn has_room(&self, member: usize) -> bool {
        self.given[member] < self.limit[member]
    }
}

#[derive(Clone, Copy)]
struct Load {
    partitions: usize,
    workers: u32,
}

impl Load {
    /// Orders members by what their last partition adds to the sum of `partitions² / workers`. Keeping that sum low
    /// is the Sainte-Laguë method, which favours neither large nor small members.
    fn compare(self, other: Self) -> Ordering {
        let cost = |load: Self, scale: u32| (2 * load.partitions as i128 - 1) * i128::from(scale);
        cost(self, other.workers).cmp(&cost(other, self.workers))
    }

    fn plus_one(self) -> Self {
        Self { partitions: self.partitions + 1, ..self }
    }
}

impl Quotas {
    /// Starts from what each member holds and may keep.
    fn new(members: &[&Candidate], topics: &[(&TopicName, &Topic)], claims: &[Vec<Claim>]) -> Self {
        let mut loads: Vec<_> =
            members.iter().map(|member| Load { partitions: 0, workers: member.capacity.workers }).collect();
        let mut rows = Vec::new();
        for (&(name, _), claims) in topics.iter().zip(claims) {
            let cap = |member: &Candidate| member.capacity.per_topic.map_or(usize::MAX, |cap| cap as usize);
            let limit: Vec<_> =
                members.iter().map(|member| if member.topics.contains(name) { cap(member) } else { 0 }).collect();
            let mut held = vec![0; members.len()];
            for member in claims.iter().filter_map(|claim| claim.holder()) {
                if held[member] < limit[member] {
                    held[member] += 1;
                    loads[member].partitions += 1;
                }
            }
            rows.push(Row { partitions: claims.len(), limit, given: held.clone(), held });
        }
        Self { rows, loads }
    }

    /// Gives out what nobody holds, beginning with the topics that the fewest members read.
    fn fill(&mut self) {
        let loads = &mut self.loads;
        let mut rows: Vec<_> = self.rows.iter_mut().collect();
        rows.sort_by_cached_key(|row| row.limit.iter().filter(|&&limit| limit > 0).count());
        for row in rows {
            for _ in row.given.iter().sum()..row.partitions {
                let takers = (0..loads.len()).filter(|&member| row.has_room(member));
                let Some(taker) = takers.min_by(|&a, &b| loads[a].plus_one().compare(loads[b].plus_one())) else {
                    break;
                };
                row.given[taker] += 1;
                loads[taker].partitions += 1;
            }
        }
    }

    /// Moves partitions off the busiest members for as long as a move makes the shares fairer.
    fn balance(&mut self) {
        let mut moved = true;
        while std::mem::take(&mut moved) {
            let mut givers: Vec<usize> = (0..self.loads.len()).collect();
            while let Some(&giver) = givers.iter().max_by(|&&a, &&b| self.loads[a].compare(self.loads[b])) {
                if self.relieve(giver) {
                    moved = true;
                } else {
                    givers.retain(|&member| member != giver);
                }
            }
        }
    }

    /// Moves one partition to the least busy member that can take one, if that is fairer.
    fn relieve(&mut self, giver: usize) -> bool {
        let loads = &mut self.loads;
        let mut takers: Vec<usize> =
            (0..loads.len()).filter(|&taker| loads[taker].plus_one().compare(loads[giver]).is_lt()).collect();
        takers.sort_by(|&a, &b| loads[a].plus_one().compare(loads[b].plus_one()));
        for taker in takers {
            // Rather one that the giver does not hold yet; then one of the topic that is spread least evenly.
            let rows = self.rows.iter_mut().filter(|row| row.given[giver] > 0 && row.has_room(taker));
            let scaled = |count: usize, by: usize| count as i128 * i128::from(loads[by].workers);
            let best = rows.max_by_key(|row| {
                let lead = scaled(row.given[giver], taker) - scaled(row.given[taker], giver);
                (row.given[giver] > row.held[giver], row.given[taker] < row.held[taker], lead)
            });
            if let Some(row) = best {
                row.given[giver] -= 1;
                row.given[taker] += 1;
                loads[giver].partitions -= 1;
                loads[taker].partitions += 1;
                return true;
            }
        }
        false
    }
}

/// Picks each partition's owner, given how many of the topic's each member has `room` for.
fn choose(
    members: &[&Candidate],
    topic: &Topic,
    view: &View,
    claims: &[Claim],
    mut room: Vec<usize>,
) -> Vec<Option<usize>> {
    let is_near = |member: usize, index: usize| {
        let mut racks = topic.partitions[index].replicas.iter().filter_map(|id| view.brokers.get(id)?.rack.as_ref());
        members[member].rack.as_ref().is_some_and(|rack| racks.any(|other| other == rack))
    };
    // Those with the fewest members nearby choose first, and free ones before those that would have to move.
    let mut order: Vec<usize> = (0..claims.len()).collect();
    order.sort_by_cached_key(|&index| {
        let nearby: usize = (0..members.len()).filter(|&member| is_near(member, index)).map(|at| room[at]).sum();
        (nearby, claims[index] != Claim::Free)
    });

    let mut owners = vec![None; claims.len()];
    for (must_be_near, must_hold) in [(true, true), (true, false), (false, true), (false, false)] {
        for &index in &order {
            if owners[index].is_some() {
                continue;
            }
            let fits = |member: &usize| room[*member] > 0 && (!must_be_near || is_near(*member, index));
            let owner = if must_hold {
                claims[index].holder().filter(fits)
            } else {
                (0..members.len()).filter(fits).max_by_key(|&member| room[member])
            };
            if let Some(owner) = owner {
                room[owner] -= 1;
                owners[index] = Some(owner);
            }
        }
    }
    owners
}
