//! Carries one worker's output to the brokers. It has a thread of its own, which starts with the first message, or
//! at once under `run.exactly.once`.
//!
//! Under `run.exactly.once` it also keeps the transactions apart: while one is being committed, the batches of the next
//! wait here, unstamped, and the worker goes on.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::driver::Supplier;
use super::limits::ABORT_TIME;
use super::outbox::{Outbox, SharedIdentity, Transaction, TransactionOutcome};
use super::parcels::{CourierLink, CourierReport, OutputClaim, Parcel, ToCourier};
use crate::channel::Notify;
use crate::config::{Settings, TransactionSettings};
use crate::error::{Error, ErrorKind};
use crate::ids::TopicName;

pub(crate) struct Courier {
    link: CourierLink,
    outbox: Outbox<OutputClaim>,
    /// The topics that the worker knows, and the revision of the metadata that it has of them.
    topics: BTreeSet<TopicName>,
    revision: u64,
    lookup: Option<(TopicName, Option<i32>, Instant)>,
    /// What the transaction has not taken yet.
    waiting: VecDeque<Parcel>,
    /// The newest period that it has taken something of.
    period: u64,
    /// The worker has given up every period before this one.
    first_period: u64,
    /// The worker has yet to hear of an abort, and what it sends until then builds on the aborted work.
    is_discarding: bool,
    alarm: Option<Instant>,
    close_by: Option<Instant>,
}

/// A static member's ids stay the same, so that a restart aborts what its predecessor left open. Any other member's
/// are random, because two live processes must never share one.
fn transactional_id(settings: &Settings, transactions: &TransactionSettings, worker: usize, seed: u64) -> String {
    let instance = settings.group.instance_id.clone().unwrap_or_else(|| format!("{seed:016x}"));
    format!("{}-{instance}-{worker}", transactions.id_prefix)
}

impl Courier {
    /// `seed` must differ between processes.
    pub(crate) fn new(
        link: CourierLink,
        settings: &Settings,
        worker: usize,
        identity: &SharedIdentity,
        seed: u64,
        now: Instant,
    ) -> Result<Self, Error> {
        let delivery_timeout = settings.producer.clone()?.delivery_timeout;
        let mut outbox = Outbox::new(&settings.net, delivery_timeout, Arc::clone(&link.gauges), seed, now);
        outbox.transaction = settings.transactions.as_ref().map(|transactions| {
            let id = transactional_id(settings, transactions, worker, seed);
            Transaction::new(id, transactions.clone(), Arc::clone(identity), settings.net.retry_backoff, now)
        });
        Ok(Self {
            link,
            outbox,
            topics: BTreeSet::new(),
            revision: 0,
            lookup: None,
            waiting: VecDeque::new(),
            period: 0,
            first_period: 0,
            is_discarding: false,
            alarm: None,
            close_by: None,
        })
    }

    fn handle_message(&mut self, message: ToCourier, now: Instant) {
        match message {
            ToCourier::LookUp(topic, index) => self.lookup = Some((topic, index, now)),
            ToCourier::Parcels(_) if self.is_discarding => {}
            ToCourier::Parcels(parcels) => self.waiting.extend(parcels),
            ToCourier::Restart(period) => {
                self.first_period = period;
                self.is_discarding = false;
                self.give_up("the worker has given its work up", now);
            }
            ToCourier::Alarm(time) => self.alarm = Some(time),
            ToCourier::Close => {
                self.first_period = u64::MAX;
                self.close_by.get_or_insert(now + ABORT_TIME);
                self.give_up("the worker has ended", now);
            }
        }
    }

    fn give_up(&mut self, why: &str, now: Instant) {
        self.waiting.clear();
        self.lookup = None;
        if let Some(transaction) = &mut self.outbox.transaction {
            transaction.abort(Error::new(ErrorKind::Uncommitted, why), now);
        }
    }

    fn report_batches(&mut self, now: Instant) {
        for (claim, outcome) in self.outbox.take_settled() {
            let Err(cause) = outcome else {
                self.link.report(CourierReport::Stored(claim));
                continue;
            };
            let error = Error::new(cause.kind(), "its output was not stored").caused_by(cause);
            // The input is the first of its batch. A record that is itself to blame is alone in its batch by now.
            self.link.report(CourierReport::Failed(error.clone(), claim.inputs.first().copied().flatten()));
            if let Some(transaction) = &mut self.outbox.transaction {
                transaction.abort(error, now);
            }
        }
    }

    fn report_transactions(&mut self) {
        let Some(transaction) = &mut self.outbox.transaction else { return };
        for outcome in transaction.take_outcomes() {
            match outcome {
                TransactionOutcome::Committed(offsets) => {
                    for (partition, position) in offsets {
                        partition.shared().conductor.committed.set(position.offset);
                    }
                    self.link.gauges.commits.fetch_add(1, Relaxed);
                    self.link.report(CourierReport::Committed(self.period));
                }
                TransactionOutcome::Overran => self.link.report(CourierReport::Overran),
                TransactionOutcome::Aborted(why) => {
                    self.link.gauges.aborts.fetch_add(1, Relaxed);
                    if self.period < self.first_period {
                        tracing::info!("a transaction is aborted: {why}");
                        continue;
                    }
                    tracing::warn!("a transaction is aborted, and its records will be read again: {why}");
                    self.is_discarding = true;
                    self.waiting.clear();
                    self.link.report(CourierReport::Aborted(self.period));
                }
                TransactionOutcome::Failed(cause) => {
                    let error = Error::new(cause.kind(), "transactions cannot be committed").caused_by(cause);
                    self.link.report(CourierReport::Failed(error, None));
                }
            }
        }
    }

    fn report_metadata(&mut self, now: Instant) {
        if self.revision != self.outbox.revision() {
            self.revision = self.outbox.revision();
            for topic in &self.topics {
                if let Some(leaders) = self.outbox.leaders(topic) {
                    self.link.report(CourierReport::Leaders(topic.clone(), leaders));
                }
            }
        }
        let Some((topic, index, since)) = self.lookup.clone() else { return };
        let Some(answer) = self.outbox.look_up(&topic, index, since, now) else { return };
        self.lookup = None;
        match answer {
            Ok(leaders) => {
                self.topics.insert(topic.clone());
                self.link.report(CourierReport::Leaders(topic, leaders));
            }
            Err(error) => self.link.report(CourierReport::Unroutable(topic, error)),
        }
    }

    /// Passes on what waits. Periods that have piled up behind a slow commit go into one transaction.
    fn admit(&mut self, now: Instant) {
        if self.waiting.is_empty() || self.outbox.transaction.as_mut().is_some_and(|it| !it.offer_work(now)) {
            return;
        }
        let last_commit = self.waiting.iter().rposition(|parcel| matches!(parcel, Parcel::Commit(..)));
        let count = last_commit.map_or(self.waiting.len(), |index| index + 1);
        let mut offsets = BTreeMap::new();
        for parcel in self.waiting.drain(..count) {
            match parcel {
                Parcel::Batch(partition, batch) => {
                    self.period = batch.claim.period;
                    self.outbox.push(&partition, batch, now);
                }
                Parcel::Commit(period, positions) => {
                    self.period = period;
                    offsets.extend(positions.into_iter().map(|offset| (offset.0.id(), offset)));
                }
            }
        }
        if let (Some(transaction), Some(_)) = (&mut self.outbox.transaction, last_commit) {
            transaction.commit(offsets.into_values().collect(), now);
        }
    }
}

impl Supplier for Courier {
    type BatchClaim = OutputClaim;

    fn outbox(&mut self) -> &mut Outbox<OutputClaim> {
        &mut self.outbox
    }

    fn notify(&self) -> &Notify {
        &self.link.inbox.notify
    }

    fn supply(&mut self, now: Instant) -> Option<Instant> {
        while let Some(message) = self.link.inbox.try_receive() {
            self.handle_message(message, now);
        }
        self.report_batches(now);
        // The outcomes concern `period`, so they are reported before that moves on.
        self.report_transactions();
        self.report_metadata(now);
        self.admit(now);
        if self.alarm.is_some_and(|time| time <= now) {
            self.alarm = None;
            self.link.worker.interrupt();
        }
        self.alarm.into_iter().chain(self.close_by).min()
    }

    fn has_finished(&self, now: Instant) -> bool {
        let is_aborting = self.outbox.transaction.as_ref().is_some_and(Transaction::is_unfinished);
        self.close_by.is_some_and(|time| !is_aborting || now >= time)
    }
}

impl Drop for Courier {
    fn drop(&mut self) {
        self.link.report(CourierReport::Closed);
    }
}
