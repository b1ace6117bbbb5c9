//! Ties the group's member to the assignments: it passes on what the group gives and takes, and tells the member when
//! a revocation is complete.

use std::sync::Arc;
use std::time::Instant;

use super::Wiring;
use super::assignments::Assignments;
use crate::client::{ClusterCache, Peer};
use crate::config::Source;
use crate::error::Error;
use crate::group::{GroupEvent, Member};
use crate::ids::TopicPartition;
use crate::metrics::StatusCell;
use crate::partition::Start;

pub(super) struct Membership {
    pub member: Member,
    /// The partitions of the revocation that is under way.
    revoking: Option<Vec<TopicPartition>>,
    status: Arc<StatusCell>,
}

impl Membership {
    /// A process joins a group only if it has both a `group.id` and a subscription.
    pub(super) fn new(wiring: &Wiring, seed: u64) -> Option<Self> {
        let settings = &wiring.settings;
        let (Source::Subscription(topics), Some(_)) = (&settings.run.source, &settings.group.id) else { return None };
        Some(Self {
            member: Member::new(settings, topics.clone(), wiring.workers.len(), seed),
            revoking: None,
            status: Arc::clone(&wiring.status),
        })
    }

    /// Acts on the member's events, up to one that ends the membership.
    pub(super) fn follow(
        &mut self,
        assignments: &mut Assignments,
        cluster: &mut ClusterCache,
        now: Instant,
    ) -> Result<(), Error> {
        loop {
            if self.revoking.as_ref().is_some_and(|names| !names.iter().any(|name| assignments.holds(name))) {
                self.revoking = None;
                self.member.handle_released(now);
            }
            let Some(event) = self.member.poll_event(now, cluster.view()) else { return Ok(()) };
            match event {
                GroupEvent::Assign(names) => {
                    for name in names {
                        tracing::debug!(topic = &*name.topic, partition = name.index, "the group assigned a partition");
                        assignments.want(name, Start::Committed, None, None);
                    }
                    assignments.place_pending(&cluster.metadata);
                }
                GroupEvent::Revoke(names) => {
                    for name in &names {
                        tracing::debug!(topic = &*name.topic, partition = name.index, "the group revoked a partition");
                    }
                    assignments.revoke(names.iter().cloned(), None, now);
                    self.revoking = Some(names);
                }
                GroupEvent::Lose => {
                    self.revoking = None;
                    assignments.lose_all();
                }
                GroupEvent::Reconnect => self.reconnect(cluster, now),
                GroupEvent::FindCoordinator => {
                    self.reconnect(cluster, now);
                    cluster.doubt_coordinator(Peer::Membership, now);
                }
                GroupEvent::RefreshMetadata => cluster.metadata.refresh(now),
                GroupEvent::Rebalanced => {
                    let group = self.member.status();
                    tracing::debug!(
                        group = group.id(),
                        protocol = group.protocol(),
                        member = group.member_id(),
                        generation = group.generation(),
                        "joined the group with a new assignment"
                    );
                    self.status.lock().counters.rebalances += 1;
                }
                GroupEvent::Fatal(error) => return Err(error),
            }
        }
    }

    fn reconnect(&mut self, cluster: &mut ClusterCache, now: Instant) {
        self.member.handle_disconnect(now);
        cluster.hang_up(Peer::Membership);
    }
}
