//! The member as the conductor sees it: one interface over both protocols.

use std::time::{Duration, Instant};

use super::assignor::partitions;
use super::classic::Classic;
use super::consumer::{Consumer, Offer};
use super::session::{Session, Stage};
use super::{GroupEvent, GroupReply, GroupRequest, Identity, Wanted};
use crate::client::View;
use crate::config::{GroupProtocol, Settings, Subscription};
use crate::error::{Error, ErrorKind};
use crate::limits::{LEAVE_PATIENCE, METADATA_RETRY, OVERDUE_RETRY};
use crate::status::GroupStatus;
use crate::wire::{Api, Code, Versions};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Protocol {
    Classic,
    Consumer,
}

pub(crate) struct Member {
    subscription: Subscription,
    copartition: bool,
    session: Session,
    /// `None` until the coordinator's versions are known. Only the machine chosen is ever stepped.
    protocol: Option<Protocol>,
    classic: Classic,
    consumer: Consumer,
    /// The revision of the view that the subscription was resolved against.
    revision: u64,
    refresh_at: Option<Instant>,
    is_connected: bool,
    /// When `poll_event` last ran.
    polled: Option<Instant>,
}

impl Member {
    /// `seed` must differ between processes: the member id is drawn from it.
    pub(crate) fn new(settings: &Settings, subscription: Subscription, workers: usize, seed: u64) -> Self {
        let mut session = Session::new(settings);
        session.topics = subscription.topics.iter().cloned().collect();
        Self {
            subscription,
            copartition: settings.run.copartition,
            session,
            protocol: None,
            classic: Classic::new(settings, workers),
            consumer: Consumer::new(settings, seed),
            revision: 0,
            refresh_at: None,
            is_connected: false,
            polled: None,
        }
    }

    /// Call whenever the connection to the coordinator is idle.
    pub(crate) fn poll_request(&mut self, now: Instant, view: &View, versions: &Versions) -> Option<GroupRequest> {
        self.is_connected = true;
        self.observe(now, view);
        if self.protocol.is_none() && self.session.stage == Stage::Running {
            self.choose_protocol(versions);
        }
        if self.request_due(now)? > now {
            return None;
        }
        let (request, patience) = match self.protocol? {
            Protocol::Classic => self.classic.request(&self.session),
            Protocol::Consumer => self.consumer.request(&self.session),
        };
        self.session.pacer.send(now, patience);
        Some(request)
    }

    pub(crate) fn handle_reply(&mut self, now: Instant, reply: GroupReply) {
        let session = &mut self.session;
        // A reply that waited in the socket while the process was frozen must not hide the lapse.
        session.check_lease(now);
        let Some(sent) = session.pacer.land().filter(|_| session.stage != Stage::Gone) else { return };
        match reply {
            GroupReply::Join(reply) => self.classic.handle_join(session, now, sent, reply, self.revision),
            GroupReply::Sync(reply) => self.classic.handle_sync(session, now, sent, &reply),
            GroupReply::Heartbeat(reply) => self.classic.handle_heartbeat(session, now, sent, reply.error_code),
            GroupReply::Leave(reply) => Classic::handle_leave(session, now, reply.error_code),
            GroupReply::Consumer(reply) => {
                if self.consumer.handle_reply(session, now, sent, reply) == Offer::Withdrawn {
                    self.protocol = Some(Protocol::Classic);
                }
            }
        }
    }

    /// The request in flight, if any, is lost.
    pub(crate) fn handle_disconnect(&mut self, now: Instant) {
        self.is_connected = false;
        if self.session.pacer.land().is_some() {
            self.session.pacer.fail(now);
            self.classic.handle_lost_request(&self.session);
        }
        self.session.pacer.hurry();
    }

    /// Call until `None` after every wake-up, and before the committer asks for the `identity`.
    pub(crate) fn poll_event(&mut self, now: Instant, view: &View) -> Option<GroupEvent> {
        self.polled = Some(now);
        self.observe(now, view);
        if let Some(event) = self.session.events.pop_front() {
            return Some(event);
        }
        if self.session.stage == Stage::Gone {
            return None;
        }
        if let Some(escape) = self.session.pacer.poll_escape(now) {
            return Some(escape);
        }
        // Copartitioned topics come in one call, so none may be added while another is unknown.
        let may_add = !(self.copartition && self.has_unknown_partitions(view));
        // A stopping runtime is already draining everything, and leaving releases it.
        if self.session.stage == Stage::Running
            && let Some(step) = self.session.holding.step(view, may_add)
        {
            if !self.session.is_complete() && self.holds_everything(view) {
                self.session.set_complete();
            }
            return Some(step);
        }
        self.poll_refresh(now, view)
    }

    /// The partitions of the last `Revoke` are drained and committed.
    pub(crate) fn handle_released(&mut self, _now: Instant) {
        self.session.holding.release();
        if self.protocol == Some(Protocol::Consumer) {
            self.session.pacer.hurry();
        }
    }

    pub(crate) fn wanted_topics(&self) -> Wanted {
        if self.subscription.pattern.is_some() {
            return Wanted::All;
        }
        let mut topics = self.session.topics.clone();
        topics.extend(self.classic.watched_topics().cloned());
        Wanted::Named(topics.into_iter().collect())
    }

    /// `None` while a commit cannot succeed, or must not be tried.
    pub(crate) fn identity(&self) -> Option<Identity> {
        if !self.session.holding.is_leased() || !matches!(self.session.stage, Stage::Running | Stage::Stopping) {
            return None;
        }
        match self.protocol? {
            Protocol::Classic => self.classic.identity(&self.session),
            Protocol::Consumer => self.consumer.identity(&self.session),
        }
    }

    /// A commit that carried `sent` was refused because of who sent it, or when.
    pub(crate) fn handle_commit_refused(&mut self, now: Instant, sent: &Identity, code: Code) {
        self.session.check_lease(now);
        if self.identity().as_ref() != Some(sent) {
            return;
        }
        match (code, self.protocol) {
            (Code::FENCED_INSTANCE_ID, _) => self.session.refused(now, Api::OffsetCommit, code, None),
            (Code::UNKNOWN_MEMBER_ID, Some(Protocol::Consumer)) => self.consumer.fence(&mut self.session, code),
            (_, Some(Protocol::Classic)) => self.classic.handle_commit_refused(&mut self.session, code),
            _ => {}
        }
        // Whatever else it meant, the next heartbeat will say.
        self.session.pacer.hurry();
    }

    /// Until when no other member can have been given these partitions. `None` while nothing is owned.
    pub(crate) fn lease(&self) -> Option<Instant> {
        self.session.holding.lease()
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        let polled = self.polled?;
        let leave_by = match self.session.stage {
            Stage::Gone => return None,
            Stage::Leaving { until } => Some(until),
            Stage::Running | Stage::Stopping => None,
        };
        // A request that is overdue waits for the connection, which may be throttled or authenticating.
        let request = self.request_due(polled).filter(|_| self.is_connected);
        let request = request.map(|due| if due > polled { due } else { polled + OVERDUE_RETRY });
        let others = [self.lease(), self.session.pacer.patience(), self.refresh_at, self.classic.deadline(), leave_by];
        others.into_iter().flatten().chain(request).min()
    }

    /// Whether the member holds its whole share, as far as it can tell.
    pub(crate) fn is_settled(&self) -> bool {
        let session = &self.session;
        let is_steady = match self.protocol {
            Some(Protocol::Classic) => self.classic.is_steady(),
            Some(Protocol::Consumer) => self.consumer.is_steady(),
            None => false,
        };
        let has_nothing_to_read = self.revision > 0 && session.topics.is_empty();
        session.holding.is_reconciled() && (has_nothing_to_read || is_steady && session.is_complete())
    }

    /// The runtime is draining. The membership stays alive for its commits, and no `Assign` or `Revoke` follows.
    pub(crate) fn begin_stop(&mut self) {
        if self.session.stage == Stage::Running {
            self.session.stage = Stage::Stopping;
        }
    }

    /// Call after the last commit.
    pub(crate) fn leave(&mut self, now: Instant) {
        let session = &mut self.session;
        if !matches!(session.stage, Stage::Running | Stage::Stopping) {
            return;
        }
        session.holding.clear();
        let must_say_so = match self.protocol {
            Some(Protocol::Classic) => self.classic.prepare_to_leave(session),
            Some(Protocol::Consumer) => self.consumer.may_be_known(),
            None => false,
        };
        session.stage = if must_say_so { Stage::Leaving { until: now + LEAVE_PATIENCE } } else { Stage::Gone };
    }

    /// Whether the coordinator tells a topic from an earlier one of the same name.
    pub(crate) fn is_assigned_by_id(&self) -> bool {
        self.protocol == Some(Protocol::Consumer)
    }

    pub(crate) fn has_left(&self) -> bool {
        self.session.stage == Stage::Gone
    }

    pub(crate) fn status(&self) -> GroupStatus {
        let status = match self.protocol {
            Some(Protocol::Classic) => self.classic.status(),
            Some(Protocol::Consumer) => self.consumer.status(),
            None => GroupStatus::default(),
        };
        GroupStatus { id: self.session.group_id.clone(), ..status }
    }

    fn choose_protocol(&mut self, versions: &Versions) {
        let is_offered = versions.best(Api::ConsumerGroupHeartbeat).is_some();
        self.protocol = match self.session.settings.protocol {
            GroupProtocol::Auto | GroupProtocol::Consumer if is_offered => Some(Protocol::Consumer),
            GroupProtocol::Auto | GroupProtocol::Classic => Some(Protocol::Classic),
            GroupProtocol::Consumer => {
                let message = "the coordinator does not offer group.protocol=consumer, which needs Kafka 4.0 or later. \
                               Set group.protocol=classic, or leave it unset";
                self.session.fail(Error::new(ErrorKind::Broker, message));
                None
            }
        };
    }

    /// Catches up with the clock and the metadata.
    fn observe(&mut self, now: Instant, view: &View) {
        let session = &mut self.session;
        session.check_lease(now);
        if matches!(session.stage, Stage::Leaving { until } if now >= until) {
            tracing::warn!("could not leave the group, which will wait for this member's session to expire");
            session.stage = Stage::Gone;
        }
        if std::mem::replace(&mut self.revision, view.revision) != view.revision {
            let matches = view.topics.iter().filter(|(name, topic)| self.subscription.covers(name, topic.internal));
            let topics = matches.map(|(name, _)| name).chain(&self.subscription.topics).cloned().collect();
            if session.topics != topics {
                session.topics = topics;
                session.pacer.hurry();
            }
        }
        match self.protocol {
            Some(Protocol::Classic) => self.classic.observe(session, now, view),
            Some(Protocol::Consumer) => self.consumer.observe(session, view),
            None => {}
        }
    }

    fn request_due(&self, now: Instant) -> Option<Instant> {
        let session = &self.session;
        // Joining with half a subscription would only cause a second rebalance.
        let is_resolved = self.revision > 0 || self.subscription.pattern.is_none();
        let may_join = session.stage == Stage::Running && is_resolved && !session.topics.is_empty();
        let gap = match (session.stage, self.protocol?) {
            (Stage::Gone, _) => None,
            (Stage::Leaving { .. }, _) => Some(Duration::ZERO),
            (_, Protocol::Classic) => self.classic.gap(session, may_join),
            (_, Protocol::Consumer) => self.consumer.gap(session, may_join),
        };
        session.pacer.due(now, gap?)
    }

    fn holds_everything(&self, view: &View) -> bool {
        self.session.topics.iter().all(|name| {
            let count = view.topics.get(name).map_or(0, |topic| topic.partitions.len());
            partitions(name, count).all(|partition| self.session.holding.held().contains(&partition))
        })
    }

    fn has_unknown_partitions(&self, view: &View) -> bool {
        self.session.holding.lacks_metadata(view) || self.consumer.lacks_metadata()
    }

    fn poll_refresh(&mut self, now: Instant, view: &View) -> Option<GroupEvent> {
        let is_waiting = self.has_unknown_partitions(view) || self.classic.lacks_metadata();
        if !is_waiting {
            self.refresh_at = None;
        }
        if !is_waiting || self.refresh_at.is_some_and(|at| now < at) {
            return None;
        }
        self.refresh_at = Some(now + METADATA_RETRY);
        Some(GroupEvent::RefreshMetadata)
    }
}
