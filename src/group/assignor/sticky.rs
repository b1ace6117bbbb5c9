//! The assignors `weighted` and `cooperative-sticky`. The second is the first with equal weights and no caps.
//!
//! Balance comes first, then racks, then leaving partitions where they are. So the work has two steps: how many
//! partitions of each topic a member gets, and then which.

use std::cmp::Ordering;

use super::{Candidate, Plan, partitions};
use crate::client::{Topic, View};
use crate::ids::TopicName;

/// Who says that it owns a partition.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Claim {
    Free,
    Owned {
        member: usize,
        generation: i32,
    },
    /// Several members of one generation claim the partition, and none of them keeps it.
    Disputed {
        generation: i32,
    },
}

impl Claim {
    fn generation(self) -> Option<i32> {
        match self {
            Self::Free => None,
            Self::Owned { generation, .. } | Self::Disputed { generation } => Some(generation),
        }
    }

    fn owner(self) -> Option<usize> {
        if let Self::Owned { member, .. } = self { Some(member) } else { None }
    }
}

pub(super) fn assign(members: &[&Candidate], topics: &[(&TopicName, &Topic)], view: &View) -> Plan {
    let claims = claims(members, topics);
    let mut quotas = Quotas::new(members, topics, &claims);
    quotas.fill();
    quotas.balance();

    let mut plan = Plan { assignments: vec![Vec::new(); members.len()], ..Plan::default() };
    for ((&(name, topic), claims), quota) in topics.iter().zip(&claims).zip(quotas.topics) {
        let owners = choose(members, topic, view, claims, quota.given);
        for ((partition, owner), claim) in partitions(name, claims.len()).zip(owners).zip(claims) {
            match owner {
                None => plan.unassigned.push(partition),
                Some(owner) if *claim == Claim::Free || claim.owner() == Some(owner) => {
                    plan.assignments[owner].push(partition);
                }
                // Its owner finds it missing, commits and rejoins. The next round hands it over.
                Some(_) => plan.is_partial = true,
            }
        }
    }
    plan
}

/// Lists the claims by topic and partition. Of two claims, the one from the later generation stands.
fn claims(members: &[&Candidate], topics: &[(&TopicName, &Topic)]) -> Vec<Vec<Claim>> {
    let mut claims: Vec<_> = topics.iter().map(|(_, topic)| vec![Claim::Free; topic.partitions.len()]).collect();
    for (member, candidate) in members.iter().enumerate() {
        for partition in &candidate.owned {
            let Ok(topic) = topics.binary_search_by_key(&&partition.topic, |(name, _)| name) else { continue };
            let Ok(index) = usize::try_from(partition.index) else { continue };
            let Some(claim) = claims[topic].get_mut(index) else { continue };
            let generation = candidate.generation;
            match claim.generation().map(|earlier| generation.cmp(&earlier)) {
                None | Some(Ordering::Greater) => *claim = Claim::Owned { member, generation },
                Some(Ordering::Equal) => *claim = Claim::Disputed { generation },
                Some(Ordering::Less) => {}
            }
        }
    }
    claims
}

/// How many partitions of each topic each member gets.
struct Quotas {
    topics: Vec<TopicQuota>,
    loads: Vec<MemberLoad>,
}

/// One topic's quotas. Each vector has an entry for each member.
struct TopicQuota {
    partitions: usize,
    /// The most that each member may get, which is zero for one that does not read the topic.
    limit: Vec<usize>,
    owned: Vec<usize>,
    given: Vec<usize>,
}

impl TopicQuota {
    fn can_take(&self, member: usize) -> bool {
        self.given[member] < self.limit[member]
    }
}

#[derive(Clone, Copy)]
struct MemberLoad {
    partitions: usize,
    workers: u32,
}

impl MemberLoad {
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
    /// Starts from what each member owns and may keep.
    fn new(members: &[&Candidate], topics: &[(&TopicName, &Topic)], claims: &[Vec<Claim>]) -> Self {
        let mut loads: Vec<_> =
            members.iter().map(|member| MemberLoad { partitions: 0, workers: member.capacity.workers }).collect();
        let mut quotas = Vec::new();
        for (&(name, _), claims) in topics.iter().zip(claims) {
            let cap = |member: &Candidate| member.capacity.per_topic.map_or(usize::MAX, |cap| cap as usize);
            let limit: Vec<_> =
                members.iter().map(|member| if member.topics.contains(name) { cap(member) } else { 0 }).collect();
            let mut owned = vec![0; members.len()];
            for member in claims.iter().filter_map(|claim| claim.owner()) {
                if owned[member] < limit[member] {
                    owned[member] += 1;
                    loads[member].partitions += 1;
                }
            }
            quotas.push(TopicQuota { partitions: claims.len(), limit, given: owned.clone(), owned });
        }
        Self { topics: quotas, loads }
    }

    /// Gives out what nobody owns, beginning with the topics that the fewest members read.
    fn fill(&mut self) {
        let loads = &mut self.loads;
        let mut quotas: Vec<_> = self.topics.iter_mut().collect();
        quotas.sort_by_cached_key(|quota| quota.limit.iter().filter(|&&limit| limit > 0).count());
        for quota in quotas {
            for _ in quota.given.iter().sum()..quota.partitions {
                let takers = (0..loads.len()).filter(|&member| quota.can_take(member));
                let Some(taker) = takers.min_by(|&a, &b| loads[a].plus_one().compare(loads[b].plus_one())) else {
                    break;
                };
                quota.given[taker] += 1;
                loads[taker].partitions += 1;
            }
        }
    }

    /// Moves partitions off the busiest members for as long as a move makes the assignments fairer.
    fn balance(&mut self) {
        let mut moved = true;
        while moved {
            moved = false;
            let mut givers: Vec<usize> = (0..self.loads.len()).collect();
            while let Some(&giver) = givers.iter().max_by(|&&a, &&b| self.loads[a].compare(self.loads[b])) {
                let gave_one = self.move_one_from(giver);
                if gave_one {
                    moved = true;
                } else {
                    givers.retain(|&member| member != giver);
                }
            }
        }
    }

    /// Moves one partition to the least busy member that can take one, if that is fairer.
    fn move_one_from(&mut self, giver: usize) -> bool {
        let loads = &mut self.loads;
        let mut takers: Vec<usize> =
            (0..loads.len()).filter(|&taker| loads[taker].plus_one().compare(loads[giver]).is_lt()).collect();
        takers.sort_by(|&a, &b| loads[a].plus_one().compare(loads[b].plus_one()));
        for taker in takers {
            // The best partition to move is one that the giver does not own yet, and after that one of the topic that
            // is spread least evenly.
            let quotas = self.topics.iter_mut().filter(|quota| quota.given[giver] > 0 && quota.can_take(taker));
            let scaled = |count: usize, by: usize| count as i128 * i128::from(loads[by].workers);
            let best = quotas.max_by_key(|quota| {
                let lead = scaled(quota.given[giver], taker) - scaled(quota.given[taker], giver);
                (quota.given[giver] > quota.owned[giver], quota.given[taker] < quota.owned[taker], lead)
            });
            if let Some(quota) = best {
                quota.given[giver] -= 1;
                quota.given[taker] += 1;
                loads[giver].partitions -= 1;
                loads[taker].partitions += 1;
                return true;
            }
        }
        false
    }
}

/// Picks each partition's owner, given how many of the topic's each member may still take.
fn choose(
    members: &[&Candidate],
    topic: &Topic,
    view: &View,
    claims: &[Claim],
    mut remaining: Vec<usize>,
) -> Vec<Option<usize>> {
    let is_near = |member: usize, index: usize| {
        let mut racks = topic.partitions[index].replicas.iter().filter_map(|id| view.brokers.get(id)?.rack.as_ref());
        members[member].rack.as_ref().is_some_and(|rack| racks.any(|other| other == rack))
    };
    // Partitions with the fewest members in their racks come first, and free ones before those that would move.
    let mut order: Vec<usize> = (0..claims.len()).collect();
    order.sort_by_cached_key(|&index| {
        let nearby: usize = (0..members.len()).filter(|&member| is_near(member, index)).map(|at| remaining[at]).sum();
        (nearby, claims[index] != Claim::Free)
    });

    let mut owners = vec![None; claims.len()];
    for (must_be_near, must_own) in [(true, true), (true, false), (false, true), (false, false)] {
        for &index in &order {
            if owners[index].is_some() {
                continue;
            }
            let fits = |member: &usize| remaining[*member] > 0 && (!must_be_near || is_near(*member, index));
            let owner = if must_own {
                claims[index].owner().filter(fits)
            } else {
                (0..members.len()).filter(fits).max_by_key(|&member| remaining[member])
            };
            if let Some(owner) = owner {
                remaining[owner] -= 1;
                owners[index] = Some(owner);
            }
        }
    }
    owners
}
