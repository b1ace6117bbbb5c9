//! The conductor without its sockets, thread and clock. It steps the state machines and carries values between them.
//!
//! | Part | Owns |
//! | --- | --- |
//! | [`ClusterCache`] | The metadata, the coordinator and the brokers within reach |
//! | [`Sources`], [`Membership`] | What this process should read: by its configuration, or as its group says |
//! | [`Assignments`] | What it owns, on which worker, and how far each handover has come |
//! | [`SteeringCalls`], [`Balancer`] | Pauses, waits and moves between workers, as a `Handle` or the load asks |
//! | [`Router`] | Which fetcher has each partition's cursor |
//! | [`Committer`] | What is finished and what is committed |
//! | [`EndWatcher`] | Where each partition ends, for its lag |
//! | [`Watchdog`], [`StallDetector`] | Workers and partitions that make no progress |
//! | [`Shutdown`], [`Reporter`] | The way to the end, and the status |

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use super::assignments::{Action, Assignments};
use super::balance::Balancer;
use super::ends::EndWatcher;
use super::membership::Membership;
use super::reporter::{Observed, Reporter};
use super::router::{Dispatch, Router};
use super::shutdown::Shutdown;
use super::sources::Sources;
use super::stalls::StallDetector;
use super::steering::SteeringCalls;
use super::watchdog::Watchdog;
use super::{Ending, Wiring};
use crate::channel::{Body, Chunk, Promise, Return, ToConductor, ToFetcher, ToWorker};
use crate::client::{Caller, CloseReason, ClusterCache, Peer, Request, Response, View, Wanted};
use crate::commit::{Committer, Setback};
use crate::error::{Error, ErrorKind};
use crate::ids::BrokerId;
use crate::limits::{FIRST_CONTACT, SECOND_OPINION};
use crate::partition::Partition;
use crate::sync::lock;
use crate::wire::{OffsetCommitResponse, Versions};

/// A message for the fetcher of a broker, which is started if need be.
pub(crate) struct FetcherCommand {
    pub broker: BrokerId,
    pub message: ToFetcher,
}

pub(crate) struct Conductor {
    wiring: Wiring,
    cluster: ClusterCache,
    sources: Sources,
    /// Present if a group divides the partitions among its members.
    membership: Option<Membership>,
    assignments: Assignments,
    steering: SteeringCalls,
    balancer: Balancer,
    router: Router,
    committer: Committer,
    ends: EndWatcher,
    watchdog: Watchdog,
    stalls: StallDetector,
    shutdown: Shutdown,
    reporter: Reporter,
    commands: Vec<FetcherCommand>,
    /// The leaders of new partitions, until their fetchers have been started.
    leaders_to_start: BTreeSet<BrokerId>,
    /// The same leaders, until the conductor has dialled them for its lookups.
    leaders_to_dial: BTreeSet<BrokerId>,
    /// Leaders or addresses may have changed since the last step.
    is_view_new: bool,
    /// When the commit or lookup that the coordinator has yet to answer was sent.
    coordinator_busy_since: Option<Instant>,
}

impl Conductor {
    /// `seed` must differ between processes.
    pub(crate) fn new(wiring: Wiring, seed: u64, now: Instant) -> Self {
        let settings = Arc::clone(&wiring.settings);
        Self {
            cluster: ClusterCache::new(&settings.net, settings.group.id.clone(), seed, now),
            sources: Sources::new(&wiring, now),
            membership: Membership::new(&wiring, seed),
            assignments: Assignments::new(wiring.clone()),
            steering: SteeringCalls::new(wiring.clone()),
            balancer: Balancer::new(wiring.clone(), now),
            router: Router::new(Arc::clone(&settings)),
            committer: Committer::new(Arc::clone(&settings), Arc::clone(&wiring.status), now),
            ends: EndWatcher::new(Arc::clone(&settings), now),
            watchdog: Watchdog::new(wiring.clone(), now),
            stalls: StallDetector::new(wiring.clone(), now),
            shutdown: Shutdown::new(wiring.clone()),
            reporter: Reporter::new(wiring.clone()),
            commands: Vec::new(),
            leaders_to_start: BTreeSet::new(),
            leaders_to_dial: BTreeSet::new(),
            is_view_new: false,
            coordinator_busy_since: None,
            wiring,
        }
    }

    /// Takes a message from a handle, a worker or a fetcher.
    pub(crate) fn handle_message(&mut self, message: ToConductor, now: Instant) {
        match message {
            ToConductor::Assign { .. } | ToConductor::Steer(..) if self.shutdown.has_begun() => {}
            ToConductor::Assign { topic, indexes, from, promise } => {
                self.sources.handle_call(topic, indexes, Some(from), promise, now);
            }
            ToConductor::Unassign { topic, indexes, promise } => {
                self.sources.handle_call(topic, indexes, None, promise, now);
            }
            ToConductor::Steer(topic, steering, promise) => {
                self.steering.handle_call(topic, steering, promise, &mut self.assignments, self.cluster.view(), now);
            }
            ToConductor::Stop => self.begin_stop(now),

            ToConductor::Read(ownership, generation, origin) => {
                self.assignments.handle_read(ownership);
                self.router.handle_read(ownership, generation, origin);
            }
            ToConductor::Done(partitions) => {
                for partition in partitions {
                    self.committer.collect(partition.id());
                }
            }
            ToConductor::Commit(worker, promise) => self.handle_stream_commit(worker, promise, now),
            ToConductor::Ended(ownership) => self.assignments.handle_end(ownership, None),
            ToConductor::Broken(ownership, error) => {
                self.assignments.handle_end(ownership, Some(error));
                self.reporter.hurry();
            }
            ToConductor::Released(ownership, done) => {
                self.committer.collect(ownership);
                self.assignments.handle_released(ownership, done);
            }
            ToConductor::Rewind(ownerships) => self.assignments.rewind(ownerships),
            ToConductor::StartThread(start) => {
                if let Err(error) = start() {
                    self.fail(error, now);
                }
            }
            ToConductor::Close(worker) if self.assignments.is_closed(worker) => {}
            ToConductor::Close(_) if self.assignments.open_workers() == 1 => self.begin_stop(now),
            ToConductor::Close(worker) => self.assignments.close(worker, true, now),
            ToConductor::Exited(worker) => self.shutdown.handle_exit(worker),

            ToConductor::Returned(cursor, why) => {
                if let Return::Refused(_, Some((leader, epoch))) = why {
                    self.cluster.metadata.handle_hint(cursor.partition.name(), leader, epoch);
                }
                self.router.handle_return(cursor, why, now);
            }
            ToConductor::Endpoints(endpoints) => {
                self.cluster.metadata.handle_endpoints(endpoints);
                self.is_view_new = true;
            }
            ToConductor::Unreachable(broker, error) => self.reporter.handle_unreachable(broker, error, now),
            ToConductor::Listed(specs) => self.sources.listing.handle_file(specs),
            ToConductor::Failed(error) => self.fail(error, now),
        }
    }

    /// Call it after every round of messages and responses, and at the deadline.
    pub(crate) fn step(&mut self, now: Instant) {
        let is_view_new = std::mem::take(&mut self.is_view_new);
        if is_view_new {
            self.assignments.handle_view(&self.cluster.metadata, self.membership.as_ref().map(|group| &group.member));
            self.router.handle_view(self.cluster.view(), now);
        }
        self.run_timers(now);
        self.decide_ownership(now);
        self.steer(now);
        self.check_end(now);
        // The status is published first, so that whoever hears of a change finds it there.
        self.publish(now);
        self.run_actions(now);
        // The lease changes after the news of a loss is sent, which a worker must not miss when it finds no lease.
        self.wiring.lease.store(self.membership.as_ref().and_then(|group| group.member.lease()));
        self.share_identity();
        self.router.advance(self.cluster.view(), &self.cluster.contacts, now);
        self.run_dispatches(now);
        let is_router_idle = self.router.peers().next().is_none();
        let doubts_leaders = self.ends.advance(self.cluster.view(), is_router_idle, now);
        if doubts_leaders {
            self.cluster.metadata.hurry(now);
        }
        self.want_metadata(is_view_new, now);
        if self.shutdown.has_begun()
            && self.assignments.is_empty()
            && let Some(group) = &mut self.membership
        {
            group.member.leave(now);
        }
        self.shutdown.finish_closed_streams(&self.assignments);
    }

    /// The messages for fetchers since the last call, in the order in which they must be sent.
    pub(crate) fn take_commands(&mut self) -> Vec<FetcherCommand> {
        std::mem::take(&mut self.commands)
    }

    /// The brokers that lead the partitions assigned since the last call. Their fetchers will soon be needed.
    pub(super) fn take_new_leaders(&mut self) -> BTreeSet<BrokerId> {
        std::mem::take(&mut self.leaders_to_start)
    }

    /// How the runtime has ended, once it has.
    pub(crate) fn ending(&mut self, now: Instant) -> Option<Ending> {
        let has_left = self.membership.as_ref().is_none_or(|group| group.member.has_left());
        if !has_left || !self.assignments.is_empty() {
            return None;
        }
        let ending = self.shutdown.finish(now)?;
        self.reporter.hurry();
        self.publish(now);
        Some(ending)
    }

    pub(crate) fn deadline(&self, now: Instant) -> Instant {
        let deadlines = [
            self.cluster.deadline(now),
            self.router.deadline(),
            self.committer.deadline(),
            self.assignments.deadline(),
            self.membership.as_ref().and_then(|group| group.member.deadline()),
        ];
        deadlines.into_iter().flatten().fold(self.watchdog.deadline(), Instant::min)
    }

    pub(crate) fn view(&self) -> &View {
        self.cluster.view()
    }

    /// Whether the broker's fetcher holds any cursor.
    pub(crate) fn serves(&self, broker: BrokerId) -> bool {
        self.router.serves(broker)
    }

    /// The last identity stands while the member rejoins, because the group takes it until the next generation begins.
    fn share_identity(&self) {
        if self.wiring.settings.transactions.is_some()
            && let Some(identity) = self.membership.as_ref().and_then(|group| group.member.identity())
        {
            *lock(&self.wiring.identity) = Some(identity);
        }
    }

    fn run_timers(&mut self, now: Instant) {
        let is_rejoining = self.membership.as_ref().is_some_and(|group| group.member.identity().is_none());
        self.committer.handle_time(is_rejoining && self.cluster.contacts.is_up(Peer::Membership), now);
        if now >= self.watchdog.deadline()
            && let Some(stuck) = self.watchdog.tick(|worker| self.shutdown.has_exited(worker), now)
        {
            self.fail(stuck, now);
        }
        self.stalls.advance(now);
        let is_needed = self.committer.has_work() || self.router.waits_for(Peer::Offsets);
        let is_slow = self.coordinator_busy_since.is_some_and(|since| now >= since + SECOND_OPINION);
        if is_needed
            && (is_slow || !self.cluster.contacts.is_up(Peer::Offsets))
            && let Some(coordinator) = &mut self.cluster.coordinator
        {
            coordinator.check_later(now);
        }
    }

    /// Brings the assignments into line with the group, the configuration and the calls made on a `Handle`.
    fn decide_ownership(&mut self, now: Instant) {
        self.assignments.advance(&self.committer, &self.cluster.metadata, now);
        while let Some(group) = &mut self.membership
            && let Err(error) = group.follow(&mut self.assignments, &mut self.cluster, now)
        {
            self.fail(error, now);
        }
        if !self.shutdown.has_begun() {
            match self.sources.listing.resolve(&self.cluster.metadata, now) {
                Ok(Some(changes)) if self.membership.is_none() => changes.apply(&mut self.assignments, now),
                Ok(_) => {}
                Err(error) => self.fail(error, now),
            }
        }
        self.sources.calls.carry_out(&mut self.assignments, &self.cluster.metadata, now);
        self.assignments.place_pending(&self.cluster.metadata);
    }

    fn steer(&mut self, now: Instant) {
        if self.shutdown.has_begun() {
            return self.steering.clear();
        }
        let is_settled = self.is_settled();
        self.steering.advance(&mut self.assignments, &mut self.ends, self.cluster.view(), is_settled, now);
        self.balancer.advance(&mut self.assignments, is_settled, now);
    }

    /// Whether this process has all that it is meant to read.
    fn is_settled(&self) -> bool {
        self.sources.is_complete()
            && self.assignments.is_steady()
            && self.membership.as_ref().is_none_or(|group| group.member.is_settled())
    }

    /// Stops under `run.until=end`, at the end or when the end cannot be reached.
    fn check_end(&mut self, now: Instant) {
        if !self.wiring.settings.run.until_end || self.shutdown.has_begun() {
            return;
        }
        let are_topics_intact = match self.assignments.unread.check(&self.cluster.metadata, now) {
            Ok(is_certain) => is_certain,
            Err(error) => return self.fail(error, now),
        };
        if !are_topics_intact {
            self.cluster.metadata.hurry(now);
        }
        if are_topics_intact && self.is_settled() && self.assignments.is_at_end() && self.ends.has_checked_all() {
            self.begin_stop(now);
        } else if let Some(obstacle) = self.sources.listing.obstacle(now) {
            self.fail(obstacle.clone(), now);
        } else if self.cluster.contacts.cut_off_since().is_some_and(|since| now >= since + FIRST_CONTACT) {
            self.fail(self.cluster.contacts.unreachable(), now);
        }
    }

    fn fail(&mut self, error: Error, now: Instant) {
        self.shutdown.record_failure(error);
        self.begin_stop(now);
    }

    fn begin_stop(&mut self, now: Instant) {
        if self.shutdown.has_begun() {
            return;
        }
        self.shutdown.begin(now);
        if let Some(error) = self.assignments.broken().next() {
            self.shutdown.record_failure(error.clone());
        }
        if let Some(group) = &mut self.membership {
            group.member.begin_stop();
        }
        self.sources.calls.drop_assigns();
        for worker in 0..self.wiring.workers.len() {
            self.assignments.close(worker, false, now);
        }
    }

    fn publish(&mut self, now: Instant) {
        let observed = Observed {
            has_new_partitions: self.assignments.take_changed(),
            has_begun_move: self.assignments.take_begun_move(),
            is_settled: self.is_settled(),
            is_stopping: self.shutdown.has_begun(),
            cluster: &self.cluster,
            sources: &self.sources,
            member: self.membership.as_ref().map(|group| &group.member),
            assignments: &self.assignments,
            router: &self.router,
            committer: &self.committer,
            watchdog: &self.watchdog,
            stalls: &self.stalls,
        };
        self.reporter.publish(&observed, now);
    }

    fn run_actions(&mut self, now: Instant) {
        while let Some(action) = self.assignments.next_action() {
            match action {
                Action::Own(partition, topic_id, fallback) => {
                    let leader = self.view().leadership(partition.name(), topic_id).and_then(|known| known.leader);
                    self.leaders_to_start.extend(leader);
                    self.leaders_to_dial.extend(leader);
                    self.router.add(partition.clone(), topic_id, fallback);
                    self.ends.add(partition.clone(), topic_id);
                    self.stalls.add(partition.clone(), now);
                    // A worker's transactions commit its offsets, and its handovers wait for them.
                    if self.wiring.settings.transactions.is_none() {
                        self.committer.add(partition, topic_id);
                    }
                }
                Action::StopReading(ownership) => {
                    self.router.remove(ownership);
                    self.ends.remove(ownership);
                    self.stalls.remove(ownership);
                }
                Action::StopCommitting(ownership) => self.committer.remove(ownership),
                Action::Tell(worker, message) => self.wiring.workers[worker].sender.send_urgent(message),
                Action::Settle(promise, outcome) => promise.settle(outcome),
                Action::ReportUncommitted(error, mut workers) => {
                    workers.retain(|worker| self.assignments.is_closed(*worker));
                    self.shutdown.handle_uncommitted(error, &workers);
                }
                Action::Fail(error) => self.fail(error, now),
            }
        }
    }

    fn run_dispatches(&mut self, now: Instant) {
        for dispatch in self.router.take_dispatches() {
            match dispatch {
                Dispatch::Lend(broker, cursor) => {
                    self.commands.push(FetcherCommand { broker, message: ToFetcher::Adopt(cursor) });
                }
                Dispatch::Recall(broker, ownership) => {
                    self.commands.push(FetcherCommand { broker, message: ToFetcher::Surrender(ownership) });
                }
                Dispatch::Marker(partition, stamp, next) => {
                    let body = next.map_or_else(Body::Fatal, Body::Jump);
                    let chunk = Chunk { ownership: partition.id(), stamp, body };
                    self.wiring.workers[partition.worker()].sender.send(ToWorker::Chunk(chunk));
                }
                Dispatch::RefreshMetadata => self.cluster.metadata.hurry(now),
                Dispatch::DoubtCoordinator => self.cluster.doubt_coordinator(Peer::Offsets, now),
            }
        }
    }

    fn want_metadata(&mut self, is_view_new: bool, now: Instant) {
        let for_group =
            self.membership.as_ref().map_or(Wanted::Named(Vec::new()), |group| group.member.wanted_topics());
        let wanted = self.sources.wanted_topics(for_group, &self.assignments);
        let awaits_metadata = self.sources.awaits_metadata(&self.cluster.metadata);
        if wanted == Wanted::All && (is_view_new || awaits_metadata) {
            self.cluster
                .metadata
                .set_topics_in_use(self.sources.topics_in_use(&self.assignments).into_iter().collect());
        }
        self.cluster.metadata.want(wanted, now);
        if awaits_metadata {
            self.cluster.metadata.hurry(now);
        }
    }

    /// A stream may have made this commit before it heard that a partition was lost.
    fn handle_stream_commit(&mut self, worker: usize, promise: Promise, now: Instant) {
        let has_unstored_work = |partition: &&Partition| {
            let shared = partition.shared();
            let done = lock(&shared.worker.watermark).map(|(done, _)| done.offset);
            let is_committed_topic = self.wiring.settings.run.commit.covers(partition.topic());
            is_committed_topic && done.is_some() && done != shared.conductor.committed.get()
        };
        let lost = self.assignments.lost().filter(|partition| partition.worker() == worker).find(has_unstored_work);
        match lost {
            Some(partition) => {
                let error = Error::new(ErrorKind::Uncommitted, "the partition was lost before this commit");
                promise.settle(Err(error.in_partition(partition.name())));
            }
            None => self.committer.watch(worker, promise, now),
        }
    }

    fn poll_commit(&mut self, now: Instant) -> Option<Request> {
        let identity = match &self.membership {
            // A member cannot commit while it rejoins.
            Some(group) => Some(group.member.identity()?),
            None => None,
        };
        let commit = self.committer.poll_request(identity, self.cluster.view(), now).map(Request::OffsetCommit);
        commit.or_else(|| self.committer.poll_check().map(Request::OffsetFetch))
    }

    fn handle_commit_response(&mut self, response: &OffsetCommitResponse, now: Instant) {
        let setbacks = self.committer.handle_reply(response, now);
        if setbacks.is_empty()
            && let Some(coordinator) = &mut self.cluster.coordinator
        {
            coordinator.confirm();
        }
        for setback in setbacks {
            match (setback, &mut self.membership) {
                (Setback::DoubtCoordinator, _) => self.cluster.doubt_coordinator(Peer::Offsets, now),
                (Setback::Refused(sent, code), Some(group)) => group.member.handle_commit_refused(now, &sent, code),
                (Setback::Refused(..), None) => {}
                (Setback::Fatal(error), _) => self.fail(error, now),
            }
        }
    }
}

impl Caller for Conductor {
    fn cluster(&mut self) -> &mut ClusterCache {
        &mut self.cluster
    }

    fn peers_wanted(&mut self, now: Instant) -> Vec<Peer> {
        let mut peers = self.cluster.peers_wanted(false, now);
        if self.membership.as_ref().is_some_and(|group| !group.member.has_left()) {
            peers.push(Peer::Membership);
        }
        // The connection for commits is opened ahead of the first assignment, which will need it at once.
        let awaits_partitions = self.assignments.is_empty() && !self.shutdown.has_begun();
        if self.committer.has_work() || awaits_partitions {
            peers.push(Peer::Offsets);
        }
        peers.extend(self.router.peers().chain(self.ends.peers()));
        peers.extend(std::mem::take(&mut self.leaders_to_dial).into_iter().map(Peer::Broker));
        peers
    }

    fn poll_request(&mut self, peer: Peer, versions: &Versions, now: Instant) -> Option<Request> {
        match peer {
            Peer::Seed(_) | Peer::Extra(..) => self.cluster.poll_request(peer, now),
            Peer::Broker(broker) => {
                let request = self.router.poll_request(peer, versions, now);
                // A survey goes before metadata, or one that is late would be held up by the refreshes that it causes.
                request.or_else(|| self.ends.poll_request(broker)).or_else(|| self.cluster.poll_request(peer, now))
            }
            Peer::Membership => self.membership.as_mut()?.member.poll_request(now, self.cluster.view(), versions),
            Peer::Offsets => {
                let request = self.router.poll_request(peer, versions, now).or_else(|| self.poll_commit(now));
                self.coordinator_busy_since = request.is_some().then_some(now);
                request
            }
        }
    }

    fn handle_response(&mut self, peer: Peer, response: Response, now: Instant) {
        match response {
            Response::Metadata(response) => {
                self.is_view_new = true;
                self.reporter.hurry();
                if let Err(error) = self.cluster.metadata.handle_response(peer, response, now) {
                    self.fail(error, now);
                }
            }
            Response::FindCoordinator(response) => {
                if let Some(coordinator) = &mut self.cluster.coordinator
                    && let Err(error) = coordinator.handle_response(response, now)
                {
                    self.fail(error, now);
                }
            }
            Response::ListOffsets(response) => match peer {
                Peer::Broker(broker) if self.ends.is_asking(broker) => {
                    self.ends.handle_response(broker, &response, now)
                }
                _ => self.router.handle_offsets(peer, response, now),
            },
            Response::OffsetForLeaderEpoch(response) => self.router.handle_epochs(peer, response, now),
            Response::OffsetFetch(response) if self.committer.is_checking() => {
                if let Some(Setback::DoubtCoordinator) = self.committer.handle_check(&response, now) {
                    self.cluster.doubt_coordinator(peer, now);
                }
            }
            Response::OffsetFetch(response) => self.router.handle_commits(response, self.cluster.view(), now),
            Response::OffsetCommit(response) => self.handle_commit_response(&response, now),
            // Every other request is the member's. It has given up the one on a connection that is about to close.
            _ if self.cluster.is_hanging_up(peer) => {}
            response => {
                if let Some(group) = &mut self.membership {
                    group.member.handle_reply(now, response);
                }
            }
        }
    }

    fn handle_closed(&mut self, peer: Peer, reason: &CloseReason, now: Instant) {
        self.router.handle_closed(peer, now);
        match (peer, &mut self.membership) {
            (Peer::Offsets, _) => {
                self.committer.handle_closed(now);
                self.coordinator_busy_since = None;
            }
            (Peer::Broker(broker), _) => self.ends.handle_closed(broker),
            (Peer::Membership, Some(group)) => group.member.handle_disconnect(now),
            _ => {}
        }
        match (reason, self.cluster.broker_id(peer)) {
            (CloseReason::Refused(_), Some(broker)) => {
                self.commands.push(FetcherCommand { broker, message: ToFetcher::CloseSpareLanes });
            }
            (CloseReason::Fatal(error), _) => self.fail(error.clone(), now),
            _ => {}
        }
    }
}
