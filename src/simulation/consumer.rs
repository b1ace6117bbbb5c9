//! The coordinator's side of KIP-848. Its assignor is not sticky, so that every change moves partitions.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::cluster::TOPIC_ID;
use super::world::{HEARTBEAT, SESSION};
use crate::wire::{Code, ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, TopicPartitions};

struct Member {
    epoch: i32,
    previous_epoch: i32,
    assigned: BTreeSet<i32>,
    /// Nobody else gets these until a heartbeat leaves them out.
    revoking: BTreeSet<i32>,
    expires: Instant,
}

#[derive(Default)]
pub(super) struct ConsumerGroup {
    epoch: i32,
    partitions: usize,
    members: BTreeMap<String, Member>,
}

impl ConsumerGroup {
    pub(super) fn heartbeat(
        &mut self,
        request: &ConsumerGroupHeartbeatRequest,
        partitions: usize,
        now: Instant,
    ) -> ConsumerGroupHeartbeatResponse {
        let (id, member_epoch) = (&request.member_id, request.member_epoch);
        let bare = |error_code| ConsumerGroupHeartbeatResponse { error_code, member_epoch, ..Default::default() };
        let owned: BTreeSet<_> = request.topic_partitions.iter().flatten().flat_map(|t| t.partitions.clone()).collect();
        self.epoch += i32::from(std::mem::replace(&mut self.partitions, partitions) != partitions);
        match self.members.get(id) {
            None if member_epoch == 0 => {
                let (assigned, revoking) = Default::default();
                self.members
                    .insert(id.clone(), Member { epoch: 0, previous_epoch: 0, assigned, revoking, expires: now });
                self.epoch += 1;
            }
            None => return bare(Code::UNKNOWN_MEMBER_ID),
            Some(_) if member_epoch < 0 => {
                self.members.remove(id);
                self.epoch += 1;
                return bare(Code::NONE);
            }
            Some(member) if member_epoch == 0 || member_epoch == member.epoch => {}
            Some(member) if member_epoch == member.previous_epoch && owned.is_subset(&member.assigned) => {}
            Some(_) => return bare(Code::FENCED_MEMBER_EPOCH),
        }
        let member = self.reconcile(id, &owned);
        member.expires = now + SESSION;
        let partitions = member.assigned.iter().copied().collect();
        ConsumerGroupHeartbeatResponse {
            member_epoch: member.epoch,
            heartbeat_interval_ms: HEARTBEAT.as_millis() as i32,
            assignment: Some(vec![TopicPartitions { topic_id: TOPIC_ID, partitions }]),
            ..Default::default()
        }
    }

    fn reconcile(&mut self, id: &str, owned: &BTreeSet<i32>) -> &mut Member {
        let is_meant = |index: &i32| {
            self.members.keys().nth((index + self.epoch) as usize % self.members.len()).is_some_and(|meant| meant == id)
        };
        let others = || self.members.iter().filter(|(other, _)| *other != id).map(|(_, member)| member);
        let is_free = |index: &i32| !others().any(|it| it.assigned.contains(index) || it.revoking.contains(index));
        let target: BTreeSet<_> = (0..self.partitions as i32).filter(is_meant).filter(is_free).collect();
        let member = self.members.get_mut(id).expect("it has been admitted");
        if member.revoking.is_disjoint(owned) {
            member.revoking = &member.assigned - &target;
            if member.revoking.is_disjoint(owned) {
                member.revoking.clear();
                if (member.epoch, &member.assigned) != (self.epoch, &target) {
                    (member.previous_epoch, member.epoch, member.assigned) = (member.epoch, self.epoch, target);
                }
            } else {
                (member.previous_epoch, member.assigned) = (member.epoch, &member.assigned & &target);
            }
        }
        member
    }

    pub(super) fn check_commit(&self, id: &str, epoch: i32) -> Code {
        match self.members.get(id) {
            None => Code::UNKNOWN_MEMBER_ID,
            Some(member) if member.epoch != epoch => Code::STALE_MEMBER_EPOCH,
            Some(_) => Code::NONE,
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.members.values().map(|member| member.expires).min()
    }

    pub(super) fn handle_time(&mut self, now: Instant) {
        self.epoch += self.members.extract_if(.., |_, member| member.expires <= now).count() as i32;
    }
}
