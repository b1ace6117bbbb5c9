//! Steps the state machines and carries values between them. It has no socket, thread or clock.

mod ending;
mod mail;
mod report;
mod wires;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use self::ending::{Exit, Stop};
pub(crate) use self::wires::Closure;
use super::Wiring;
use super::assignments::{Action, Assignments};
use super::calls::Calls;
use super::listing::Listing;
use super::watchdog::Watchdog;
use crate::channel::{Body, Chunk, ToFetcher, ToWorker};
use crate::client::{Contacts, Locator, Metadata, Peer, View, Wanted};
use crate::commit::Committer;
use crate::conductor::router::{Dispatch, Router};
use crate::config::Source;
use crate::error::Error;
use crate::group::{GroupEvent, Member};
use crate::ids::{BrokerId, TopicPartition};
use crate::partition::Start;

/// A message for the fetcher of a broker, which is started if need be.
pub(crate) struct FetcherCommand {
    pub broker: BrokerId,
    pub message: ToFetcher,
}

pub(crate) struct Hub {
    wiring: Wiring,
    contacts: Contacts,
    metadata: Metadata,
    /// Only with a `group.id`.
    locator: Option<Locator>,
    /// Only where the group shares the partitions out.
    member: Option<Member>,
    listing: Listing,
    calls: Calls,
    assignments: Assignments,
    router: Router,
    committer: Committer,
    watchdog: Watchdog,

    pub commands: Vec<FetcherCommand>,
    hangups: BTreeSet<Peer>,
    /// Leaders or addresses may have changed.
    is_view_new: bool,
    /// What the group has asked back and has not yet been given.
    owed: Option<Vec<TopicPartition>>,
    /// Nothing says what to read until `Handle::assign` does.
    awaits_assign: bool,
    /// Since when the coordinator has kept a commit or a lookup waiting.
    coordinator_busy: Option<Instant>,

    stop: Option<Stop>,
    failure: Option<Error>,
    exits: Vec<Exit>,
    report: report::Report,
}

impl Hub {
    /// `seed` must differ between processes.
    pub(crate) fn new(wiring: Wiring, seed: u64, now: Instant) -> Self {
        let settings = Arc::clone(&wiring.settings);
        let member = match (&settings.run.source, &settings.group.id) {
            (Source::Subscription(topics), Some(_)) => {
                Some(Member::new(&settings, topics.clone(), wiring.workers.len(), seed))
            }
            _ => None,
        };
        Self {
            contacts: Contacts::new(settings.net.bootstrap.clone(), seed, now),
            metadata: Metadata::new(&settings.net, now),
            locator: settings.group.id.clone().map(|group| Locator::new(group, settings.net.retry_backoff, now)),
            member,
            listing: Listing::new(&settings.run.source),
            calls: Calls::default(),
            assignments: Assignments::new(wiring.clone()),
            router: Router::new(Arc::clone(&settings)),
            committer: Committer::new(Arc::clone(&settings), Arc::clone(&wiring.status), now),
            watchdog: Watchdog::new(&wiring, now),
            commands: Vec::new(),
            hangups: BTreeSet::new(),
            is_view_new: false,
            owed: None,
            awaits_assign: matches!(&settings.run.source, Source::Partitions(specs) if specs.is_empty()),
            coordinator_busy: None,
            stop: None,
            failure: None,
            exits: wiring.workers.iter().map(|_| Exit::default()).collect(),
            report: report::Report::new(now),
            wiring,
        }
    }

    /// Call after every round of messages and answers, and at the deadline.
    pub(crate) fn step(&mut self, now: Instant) {
        if std::mem::take(&mut self.is_view_new) {
            self.assignments.handle_view(&self.metadata, self.member.as_ref().is_some_and(Member::is_assigned_by_id));
            self.router.handle_view(&self.metadata.view, now);
        }
        self.keep_time(now);
        self.assignments.advance(&self.committer, &self.metadata, now);
        self.follow_group(now);
        self.follow_listing(now);
        self.calls.carry_out(&mut self.assignments, &self.metadata, now);
        self.assignments.grant(&self.metadata);
        self.check_end(now);
        self.carry_orders(now);
        // After the news of a loss, which a worker must not miss on finding no lease.
        self.wiring.lease.store(self.member.as_ref().and_then(Member::lease));
        self.router.advance(&self.metadata.view, &self.contacts, now);
        self.carry_dispatches(now);
        self.want_metadata(now);
        self.wind_down(now);
    }

    pub(crate) fn deadline(&self, now: Instant) -> Instant {
        // A question that is overdue waits for a connection, which wakes this thread when it is free.
        let questions = [Some(self.metadata.deadline()), self.locator.as_ref().and_then(Locator::deadline)];
        let timers = [self.router.deadline(), self.committer.deadline(), self.assignments.deadline()];
        let member = self.member.as_ref().and_then(Member::deadline);
        let deadlines = questions.into_iter().flatten().filter(|time| *time > now).chain(timers.into_iter().flatten());
        deadlines.chain(member).fold(self.watchdog.deadline(), Instant::min)
    }

    pub(crate) fn view(&self) -> &View {
        &self.metadata.view
    }

    pub(crate) fn serves(&self, broker: BrokerId) -> bool {
        self.router.serves(broker)
    }

    fn keep_time(&mut self, now: Instant) {
        let is_rejoining = self.member.as_ref().is_some_and(|member| member.identity().is_none());
        self.committer.handle_time(is_rejoining && self.contacts.is_up(Peer::Membership), now);
        if now >= self.watchdog.deadline()
            && let Some(stuck) = self.watchdog.tick(&self.wiring, |worker| self.exits[worker].has_exited, now)
        {
            self.fail(stuck, now);
        }
        self.check_coordinator(now);
    }

    fn follow_group(&mut self, now: Instant) {
        loop {
            let Some(member) = &mut self.member else { return };
            if self.owed.take_if(|owed| !owed.iter().any(|name| self.assignments.holds(name))).is_some() {
                member.handle_released(now);
            }
            match member.poll_event(now, &self.metadata.view) {
                None => return,
                Some(GroupEvent::Assign(names)) => {
                    names.into_iter().for_each(|name| self.assignments.want(name, Start::Committed, None, None));
                    self.assignments.grant(&self.metadata);
                }
                Some(GroupEvent::Revoke(names)) => {
                    self.assignments.revoke(names.iter().cloned(), None, now);
                    self.owed = Some(names);
                }
                Some(GroupEvent::Lose) => {
                    self.owed = None;
                    self.assignments.lose_all();
                }
                Some(event @ (GroupEvent::FindCoordinator | GroupEvent::Reconnect)) => {
                    member.handle_disconnect(now);
                    self.hangups.insert(Peer::Membership);
                    if let GroupEvent::FindCoordinator = event {
                        self.doubt_coordinator(Peer::Membership, now);
                    }
                }
                Some(GroupEvent::RefreshMetadata) => self.metadata.refresh(now),
                Some(GroupEvent::Rebalanced) => self.wiring.status.lock().counters.rebalances += 1,
                Some(GroupEvent::Fatal(error)) => self.fail(error, now),
            }
        }
    }

    fn follow_listing(&mut self, now: Instant) {
        if self.stop.is_some() {
            return;
        }
        match self.listing.resolve(&self.metadata, now) {
            Ok(Some(changes)) if self.member.is_none() => {
                self.assignments.revoke(changes.removed, None, now);
                changes
                    .added
                    .into_iter()
                    .for_each(|(name, fallback)| self.assignments.want(name, Start::Committed, fallback, None));
            }
            Ok(_) => {}
            Err(error) => self.fail(error, now),
        }
    }

    fn want_metadata(&mut self, now: Instant) {
        let wanted = match self.member.as_ref().map_or(Wanted::Named(Vec::new()), Member::wanted_topics) {
            Wanted::Named(group) if !self.listing.has_pattern() => {
                let named = self.listing.topics().chain(self.calls.topics()).chain(self.assignments.topics());
                Wanted::Named(named.cloned().chain(group).collect::<BTreeSet<_>>().into_iter().collect())
            }
            _ => Wanted::All,
        };
        self.metadata.want(wanted, now);
        if self.listing.lacks_topics() || !self.calls.0.is_empty() {
            self.metadata.hurry(now);
        }
    }

    /// The board is brought up to date first, so whoever hears of a change finds it in the status.
    fn carry_orders(&mut self, now: Instant) {
        self.publish(now);
        while !self.assignments.actions.is_empty() {
            for action in std::mem::take(&mut self.assignments.actions) {
                match action {
                    Action::Own(partition, topic_id, fallback) => {
                        self.router.add(partition.clone(), topic_id, fallback);
                        self.committer.add(partition, topic_id);
                    }
                    Action::StopReading(ownership) => self.router.remove(ownership),
                    Action::StopCommitting(ownership) => self.committer.remove(ownership),
                    Action::Tell(worker, message) => self.wiring.workers[worker].sender.send_urgent(message),
                    Action::Settle(promise, outcome) => promise.settle(outcome),
                    Action::Report(error, workers) => self.report_uncommitted(error, &workers),
                    Action::Fail(error) => self.fail(error, now),
                }
            }
        }
    }

    fn carry_dispatches(&mut self, now: Instant) {
        for dispatch in std::mem::take(&mut self.router.dispatches) {
            match dispatch {
                Dispatch::Lend(broker, cursor) => {
                    self.commands.push(FetcherCommand { broker, message: ToFetcher::Adopt(cursor) })
                }
                Dispatch::Recall(broker, ownership) => {
                    self.commands.push(FetcherCommand { broker, message: ToFetcher::Surrender(ownership) })
                }
                Dispatch::Marker(partition, stamp, sign) => {
                    let chunk =
                        Chunk { ownership: partition.id(), stamp, body: sign.map_or_else(Body::Fatal, Body::Jump) };
                    self.wiring.workers[partition.worker()].sender.send(ToWorker::Chunk(chunk));
                }
                Dispatch::RefreshMetadata => self.metadata.hurry(now),
                Dispatch::DoubtCoordinator => self.doubt_coordinator(Peer::Offsets, now),
            }
        }
    }

    /// Whether this process has all that it is meant to read.
    fn is_settled(&self) -> bool {
        let is_known = self.listing.is_complete() && self.calls.0.is_empty() && !self.awaits_assign;
        is_known && self.assignments.is_steady() && self.member.as_ref().is_none_or(Member::is_settled)
    }
}
