//! The group member as the conductor sees it: one interface over both protocols.
//!
//! The member starts with no protocol, and chooses one when it learns the coordinator's versions. With
//! `group.protocol=auto` it falls back from KIP-848 to the classic protocol if the group has classic members,
//! or the coordinator refuses the join. Apart from that, it moves through the states of [`MemberLifecycle`].

use std::time::{Duration, Instant};

use super::assignor::partitions;
use super::classic::{ClassicMember, JOIN_WITH_INSTANCE_ID};
use super::consumer::{ConsumerMember, ProtocolChoice};
use super::session::{MemberLifecycle, Session};
use super::{GroupEvent, Identity, Request, Response, Wanted};
use crate::client::View;
use crate::config::{GroupProtocol, Settings, Subscription};
use crate::error::{Error, ErrorKind};
use crate::limits::{LEAVE_PATIENCE, METADATA_RETRY, OVERDUE_RETRY};
use crate::status::GroupStatus;
use crate::wire::{Api, Code, Versions};

#[derive(Clone, Copy, PartialEq, Eq)]
enum GroupProtocolKind {
    Classic,
    Consumer,
}

pub(crate) struct Member {
    subscription: Subscription,
    copartition: bool,
    session: Session,
    /// This is `None` until the coordinator's versions are known. Only the chosen protocol is ever stepped.
    protocol: Option<GroupProtocolKind>,
    classic: ClassicMember,
    consumer: ConsumerMember,
    /// The revision of the view that the subscription was resolved against.
    revision: u64,
    /// When to ask for metadata again, while the member waits for some.
    refresh_at: Option<Instant>,
    is_connected: bool,
    /// When `poll_event` last ran.
    last_polled: Option<Instant>,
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
            classic: ClassicMember::new(settings, workers),
            consumer: ConsumerMember::new(settings, seed),
            revision: 0,
            refresh_at: None,
            is_connected: false,
            last_polled: None,
        }
    }

    /// Returns the request that is due, if any. Call it whenever the connection to the coordinator is idle.
    pub(crate) fn poll_request(&mut self, now: Instant, view: &View, versions: &Versions) -> Option<Request> {
        self.is_connected = true;
        self.observe(now, view);
        if self.protocol.is_none() && self.session.lifecycle == MemberLifecycle::Running {
            self.choose_protocol(versions);
        }
        if self.request_due(now)? > now {
            return None;
        }
        let (request, timeout) = match self.protocol? {
            GroupProtocolKind::Classic => self.classic.request(&self.session, versions),
            GroupProtocolKind::Consumer => self.consumer.request(&self.session, versions),
        };
        self.session.timer.start_request(now, timeout);
        Some(request)
    }

    pub(crate) fn handle_reply(&mut self, now: Instant, reply: Response) {
        let session = &mut self.session;
        // A reply that waited in the socket while the process was frozen must not hide that the lease ran out.
        session.check_lease(now);
        let Some(sent) = session.timer.end_request() else { return };
        if session.lifecycle == MemberLifecycle::Left {
            return;
        }
        match reply {
            Response::JoinGroup(reply) => self.classic.handle_join(session, now, sent, reply, self.revision),
            Response::SyncGroup(reply) => self.classic.handle_sync(session, now, sent, &reply),
            Response::Heartbeat(reply) => self.classic.handle_heartbeat(session, now, sent, reply.error_code),
            Response::LeaveGroup(reply) => ClassicMember::handle_leave(session, now, reply.error_code),
            Response::DescribeGroups(reply) => {
                let outcome = self.consumer.handle_description(session, now, &reply);
                if outcome == ProtocolChoice::FallBackToClassic {
                    self.protocol = Some(GroupProtocolKind::Classic);
                }
            }
            Response::ConsumerGroupHeartbeat(reply) => {
                let outcome = self.consumer.handle_reply(session, now, sent, reply);
                if outcome == ProtocolChoice::FallBackToClassic {
                    self.protocol = Some(GroupProtocolKind::Classic);
                }
            }
            _ => unreachable!("a member makes no other request"),
        }
    }

    /// Notes that the connection has closed, which loses the request in flight.
    pub(crate) fn handle_disconnect(&mut self, now: Instant) {
        self.is_connected = false;
        let lost_request = self.session.timer.end_request();
        if lost_request.is_some() {
            self.session.timer.back_off(now);
            self.classic.handle_lost_request(&self.session);
        }
        self.session.timer.heartbeat_now();
    }

    /// Returns the next event. Call it until it returns `None` after every wake-up, and before the committer asks for
    /// the `identity`.
    pub(crate) fn poll_event(&mut self, now: Instant, view: &View) -> Option<GroupEvent> {
        self.last_polled = Some(now);
        self.observe(now, view);
        if let Some(event) = self.session.events.pop_front() {
            return Some(event);
        }
        if self.session.lifecycle == MemberLifecycle::Left {
            return None;
        }
        if let Some(event) = self.session.timer.poll_timeout(now) {
            return Some(event);
        }
        // Copartitioned topics come in one call, so none may be added while another is unknown.
        let may_add = !(self.copartition && self.has_unknown_partitions(view));
        // A stopping runtime is already draining everything, and leaving releases it.
        let is_running = self.session.lifecycle == MemberLifecycle::Running;
        let change = if is_running { self.session.partitions.reconcile(view, may_add) } else { None };
        if change.is_none() {
            return self.poll_refresh(now, view);
        }
        if !self.session.is_assignment_complete() && self.owns_every_partition(view) {
            self.session.mark_assignment_complete();
        }
        change
    }

    /// Notes that the partitions of the last `Revoke` are drained and committed.
    pub(crate) fn handle_released(&mut self, _now: Instant) {
        self.session.partitions.release();
        if self.protocol == Some(GroupProtocolKind::Consumer) {
            self.session.timer.heartbeat_now();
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

    /// Returns what a commit must carry, or `None` while a commit cannot succeed, or must not be tried.
    pub(crate) fn identity(&self) -> Option<Identity> {
        if !self.session.partitions.is_leased()
            || !matches!(self.session.lifecycle, MemberLifecycle::Running | MemberLifecycle::Stopping)
        {
            return None;
        }
        match self.protocol? {
            GroupProtocolKind::Classic => self.classic.identity(&self.session),
            GroupProtocolKind::Consumer => self.consumer.identity(&self.session),
        }
    }

    /// Handles a commit that carried `sent` and was refused because of who sent it, or when.
    pub(crate) fn handle_commit_refused(&mut self, now: Instant, sent: &Identity, code: Code) {
        self.session.check_lease(now);
        if self.identity().as_ref() != Some(sent) {
            return;
        }
        match (code, self.protocol) {
            (Code::FENCED_INSTANCE_ID, _) => self.session.handle_error(now, Api::OffsetCommit, code, None),
            (Code::UNKNOWN_MEMBER_ID, Some(GroupProtocolKind::Consumer)) => {
                self.consumer.fence(&mut self.session, code)
            }
            (_, Some(GroupProtocolKind::Classic)) => self.classic.handle_commit_refused(&mut self.session, code),
            _ => {}
        }
        // Whatever else the refusal meant, the next heartbeat will say.
        self.session.timer.heartbeat_now();
    }

    /// Returns until when no other member can have been given the owned partitions, or `None` while none is owned.
    pub(crate) fn lease(&self) -> Option<Instant> {
        self.session.partitions.lease()
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        let last_polled = self.last_polled?;
        let leave_by = match self.session.lifecycle {
            MemberLifecycle::Left => return None,
            MemberLifecycle::Leaving { until } => Some(until),
            MemberLifecycle::Running | MemberLifecycle::Stopping => None,
        };
        // A request that is overdue waits for the connection, which may be throttled or authenticating.
        let request_at = match self.request_due(last_polled) {
            Some(due) if self.is_connected && due > last_polled => Some(due),
            Some(_) if self.is_connected => Some(last_polled + OVERDUE_RETRY),
            _ => None,
        };
        let reply_by = self.session.timer.reply_deadline();
        let deadlines = [request_at, reply_by, self.lease(), self.refresh_at, self.classic.deadline(), leave_by];
        deadlines.into_iter().flatten().min()
    }

    /// Whether the member owns its whole assignment, as far as it can tell.
    pub(crate) fn is_settled(&self) -> bool {
        let session = &self.session;
        let is_stable = match self.protocol {
            Some(GroupProtocolKind::Classic) => self.classic.is_stable(),
            Some(GroupProtocolKind::Consumer) => self.consumer.is_stable(),
            None => false,
        };
        let is_complete = is_stable && session.is_assignment_complete();
        let has_nothing_to_read = self.revision > 0 && session.topics.is_empty();
        session.partitions.is_reconciled() && (has_nothing_to_read || is_complete)
    }

    /// Notes that the runtime is draining. The member stays for its commits, and no `Assign` or `Revoke` follows.
    pub(crate) fn begin_stop(&mut self) {
        if self.session.lifecycle == MemberLifecycle::Running {
            self.session.lifecycle = MemberLifecycle::Stopping;
        }
    }

    /// Starts to leave the group. Call it after the last commit.
    pub(crate) fn leave(&mut self, now: Instant) {
        let session = &mut self.session;
        if !matches!(session.lifecycle, MemberLifecycle::Running | MemberLifecycle::Stopping) {
            return;
        }
        session.partitions.clear();
        let must_tell_coordinator = match self.protocol {
            Some(GroupProtocolKind::Classic) => self.classic.prepare_to_leave(session),
            Some(GroupProtocolKind::Consumer) => self.consumer.may_be_known(),
            None => false,
        };
        session.lifecycle = if must_tell_coordinator {
            MemberLifecycle::Leaving { until: now + LEAVE_PATIENCE }
        } else {
            MemberLifecycle::Left
        };
    }

    /// Whether the coordinator tells a topic from an earlier one of the same name.
    pub(crate) fn is_assigned_by_id(&self) -> bool {
        self.protocol == Some(GroupProtocolKind::Consumer)
    }

    pub(crate) fn has_left(&self) -> bool {
        self.session.lifecycle == MemberLifecycle::Left
    }

    pub(crate) fn status(&self) -> GroupStatus {
        let status = match self.protocol {
            Some(GroupProtocolKind::Classic) => self.classic.status(),
            Some(GroupProtocolKind::Consumer) => self.consumer.status(),
            None => GroupStatus::default(),
        };
        GroupStatus { id: self.session.group_id.clone(), ..status }
    }

    fn choose_protocol(&mut self, versions: &Versions) {
        let lacks_static_members = versions.best(Api::JoinGroup).is_some_and(|version| version < JOIN_WITH_INSTANCE_ID);
        if self.session.settings.instance_id.is_some() && lacks_static_members {
            let message = "the coordinator does not offer static membership, which needs Kafka 2.3 or later. \
                           Remove group.instance.id";
            return self.session.fail(Error::new(ErrorKind::Broker, message));
        }
        let is_offered = versions.best(Api::ConsumerGroupHeartbeat).is_some();
        self.protocol = match self.session.settings.protocol {
            GroupProtocol::Auto | GroupProtocol::Consumer if is_offered => Some(GroupProtocolKind::Consumer),
            GroupProtocol::Auto | GroupProtocol::Classic => Some(GroupProtocolKind::Classic),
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
        if matches!(session.lifecycle, MemberLifecycle::Leaving { until } if now >= until) {
            tracing::warn!("could not leave the group, which will wait for this member's session to expire");
            session.lifecycle = MemberLifecycle::Left;
        }
        if self.revision != view.revision {
            self.revision = view.revision;
            let matches = view.topics.iter().filter(|(name, topic)| self.subscription.covers(name, topic.internal));
            let topics = matches.map(|(name, _)| name).chain(&self.subscription.topics).cloned().collect();
            if session.topics != topics {
                session.topics = topics;
                session.timer.heartbeat_now();
            }
        }
        match self.protocol {
            Some(GroupProtocolKind::Classic) => self.classic.observe(session, now, view),
            Some(GroupProtocolKind::Consumer) => self.consumer.observe(session, view),
            None => {}
        }
    }

    fn request_due(&self, now: Instant) -> Option<Instant> {
        let session = &self.session;
        // Joining with half a subscription would only cause a second rebalance.
        let is_resolved = self.revision > 0 || self.subscription.pattern.is_none();
        let may_join = session.lifecycle == MemberLifecycle::Running && is_resolved && !session.topics.is_empty();
        let interval = match (session.lifecycle, self.protocol?) {
            (MemberLifecycle::Left, _) => None,
            (MemberLifecycle::Leaving { .. }, _) => Some(Duration::ZERO),
            (_, GroupProtocolKind::Classic) => self.classic.request_interval(session, may_join),
            (_, GroupProtocolKind::Consumer) => self.consumer.request_interval(session, may_join),
        };
        session.timer.next_request_at(now, interval?)
    }

    fn owns_every_partition(&self, view: &View) -> bool {
        self.session.topics.iter().all(|name| {
            let count = view.topics.get(name).map_or(0, |topic| topic.partitions.len());
            partitions(name, count).all(|partition| self.session.partitions.owned().contains(&partition))
        })
    }

    fn has_unknown_partitions(&self, view: &View) -> bool {
        self.session.partitions.lacks_metadata(view) || self.consumer.lacks_metadata()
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
