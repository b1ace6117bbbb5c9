//! What one worker's handler sends, from `Context::send` until it is stored. Only that worker's thread touches it.
//!
//! A flush ends a period of output, and leaves an `Ack` that holds the input's watermarks. The `Ack` is done when the
//! period's batches are stored, or under `run.exactly.once` when its transaction has committed.

mod batches;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use self::batches::{OutputBatches, Sealing};
use super::limits::ABORT_TIME;
use super::message::{Message, cannot_write};
use super::parcels::{CourierLink, CourierReport, InputOffset, OutputClaim, Parcel, ToCourier};
use crate::channel::{AckId, Notify, Sender, channel};
use crate::config::{ProducerSettings, Settings};
use crate::error::{Error, ErrorKind};
use crate::ids::{Position, TopicName};
use crate::metrics::OutputGauges;
use crate::partition::Partition;
use crate::wire::BatchHeader;

type StartCourier = Box<dyn FnOnce() + Send + Sync>;

pub(crate) struct Output {
    batches: OutputBatches,
    worker: Arc<Notify>,
    gauges: Arc<OutputGauges>,
    is_transactional: bool,
    /// Why nothing can be sent: there is no courier, a producer's key is wrong, or some output has failed.
    refusal: Option<Error>,
    has_failed: bool,
    courier: Option<CourierEnds>,
    /// The periods whose `Ack`s are open, oldest first, and last the current one.
    periods: VecDeque<OutputPeriod>,
    /// The number of the first of them.
    first_period: u64,
    /// A flush has ended the current period, with these offsets. It closes once no message waits for metadata.
    cut: Option<Vec<(Partition, Position)>>,
    /// When the current period ends without a flush, because finished `Ack`s wait for it.
    cut_at: Option<Instant>,
    /// The log has said that output without a partition is dropped, and there has been no commit since.
    has_warned: bool,
    /// What the courier has been asked to look up.
    lookup: Option<(TopicName, Option<i32>)>,
    alarm: Option<Instant>,
    closing: Closing,
    news: VecDeque<OutputNews>,
}

struct CourierEnds {
    sender: Sender<ToCourier>,
    reports: crossbeam_channel::Receiver<CourierReport>,
    /// It is called with the first message, so that a handler which sends nothing costs no thread.
    start: Option<StartCourier>,
}

#[derive(Default)]
struct OutputPeriod {
    acks: Vec<AckId>,
    has_batches: bool,
    unconfirmed: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Closing {
    No,
    /// The courier is aborting what is open, until this time at most.
    Until(Instant),
    Done,
}

/// What the worker has to act on.
pub(crate) enum OutputNews {
    /// The output that this `Ack` of a flush waits for is stored.
    Stored(AckId),
    /// It never will be.
    Lost(AckId),
    /// The runtime must stop.
    Failed(Error, InputOffset),
    /// The transaction is aborted, so the worker must give up all that it has not committed and call `restart`.
    Aborted,
}

impl Output {
    /// An output that refuses every message, until it is connected.
    pub(crate) fn new(worker: Arc<Notify>, gauges: Arc<OutputGauges>) -> Self {
        let why = "only a handler's `Context` can send; with a `Stream`, use a `Producer`";
        Self {
            batches: OutputBatches::new(ProducerSettings::default(), 0),
            worker,
            gauges,
            is_transactional: false,
            refusal: Some(Error::new(ErrorKind::Usage, why)),
            has_failed: false,
            courier: None,
            periods: VecDeque::from([OutputPeriod::default()]),
            first_period: 0,
            cut: None,
            cut_at: None,
            has_warned: false,
            lookup: None,
            alarm: None,
            closing: Closing::No,
            news: VecDeque::new(),
        }
    }

    /// Returns the other end, for a courier or its stand-in. `workers` share `buffer.memory`.
    pub(crate) fn connect(&mut self, settings: &Settings, workers: usize) -> CourierLink {
        self.is_transactional = settings.transactions.is_some();
        self.refusal = settings.producer.clone().err();
        if let Ok(producer) = settings.producer {
            let flags = if self.is_transactional { BatchHeader::TRANSACTIONAL } else { 0 };
            let memory = producer.memory.div_ceil(workers);
            self.batches = OutputBatches::new(ProducerSettings { memory, ..producer }, flags);
        }
        let (sender, inbox) = channel();
        let (report_sender, reports) = crossbeam_channel::unbounded();
        self.courier = Some(CourierEnds { sender, reports, start: None });
        CourierLink {
            inbox,
            reports: report_sender,
            worker: Arc::clone(&self.worker),
            gauges: Arc::clone(&self.gauges),
        }
    }

    /// Has `start` called when the courier is first needed. Transactions need it at once, to fence a predecessor.
    pub(crate) fn start_courier_with(&mut self, start: impl FnOnce() + Send + Sync + 'static) {
        match &mut self.courier {
            Some(courier) if !self.is_transactional => courier.start = Some(Box::new(start)),
            _ => start(),
        }
    }

    pub(crate) fn is_transactional(&self) -> bool {
        self.is_transactional
    }

    // During a call

    #[inline(always)]
    pub(crate) fn begin_call(&mut self, input: InputOffset) {
        self.batches.begin_call(input);
    }

    /// Why no message can be sent, whatever it holds.
    #[inline]
    pub(crate) fn refusal(&self) -> Option<&Error> {
        self.refusal.as_ref()
    }

    /// Fails if no broker would store this message.
    #[inline]
    pub(crate) fn send(&mut self, message: &Message<'_>) -> Result<(), Error> {
        let needs_attention = self.batches.append(message)?;
        if needs_attention {
            self.worker.interrupt();
        }
        Ok(())
    }

    /// Takes back the messages of the call that has just failed.
    pub(crate) fn take_back(&mut self) {
        self.batches.take_back();
    }

    // Flushes

    /// Whether a flush now has output to wait for: any that is not stored, or that no transaction's commit covers yet.
    pub(crate) fn has_uncovered(&self) -> bool {
        if !self.is_transactional {
            return self.has_failed || self.batches.bytes() > 0 || self.cut_at.is_some();
        }
        self.has_failed || self.batches.has_unsealed() || self.periods.back().is_some_and(|period| period.has_batches)
    }

    /// A transaction has no deferred work, so an `Ack` that comes to it is one that was refused.
    pub(crate) fn delays_acks(&self) -> bool {
        !self.is_transactional && self.has_uncovered()
    }

    /// Makes a handler's finished `Ack` wait for all that has been sent, since some of that may be its work.
    pub(crate) fn delay_ack(&mut self, ack: AckId, now: Instant) {
        if self.has_failed {
            return self.news.push_back(OutputNews::Lost(ack));
        }
        self.current_period().acks.push(ack);
        let due = if self.batches.has_unsealed() { now + self.batches.linger() } else { now };
        self.cut_at.get_or_insert(due);
    }

    /// Drops what the flush that has just returned has sent, because its worker has no offset by which the group could
    /// fence it. Earlier output of the same period is aborted.
    pub(crate) fn drop_unfenced(&mut self) {
        if self.has_failed {
            return;
        }
        self.batches.take_back();
        if self.has_uncovered() {
            self.news.push_back(OutputNews::Aborted);
        }
        if !self.has_warned {
            self.has_warned = true;
            tracing::warn!(
                "a worker with no partition has sent messages, which run.exactly.once cannot commit; they are dropped"
            );
        }
    }

    /// Ends the current period. A transaction commits it with `offsets`.
    pub(crate) fn cut(&mut self, ack: AckId, offsets: Vec<(Partition, Position)>) {
        if self.has_failed {
            return self.news.push_back(OutputNews::Lost(ack));
        }
        self.has_warned = false;
        self.current_period().acks.push(ack);
        self.cut.get_or_insert_default().extend(offsets);
    }

    // Between calls

    /// Takes the courier's reports. Call it after each notification.
    pub(crate) fn receive(&mut self) {
        while let Some(report) = self.courier.as_ref().and_then(|courier| courier.reports.try_recv().ok()) {
            self.handle_report(report);
        }
    }

    pub(crate) fn next_news(&mut self) -> Option<OutputNews> {
        self.news.pop_front()
    }

    /// Gives the courier what is ready.
    pub(crate) fn advance(&mut self, now: Instant) {
        if self.cut_at.is_some_and(|time| time <= now || self.cut.is_some()) {
            self.cut_at = None;
            self.cut.get_or_insert_default();
        }
        if self.batches.bytes() == 0 && self.cut.is_none() {
            return self.publish();
        }
        self.ask_for_metadata();
        let cut = self.cut.take_if(|_| self.lookup.is_none());
        let period = self.first_period + self.periods.len() as u64 - 1;
        let mut parcels = Vec::new();
        self.batches.seal(if cut.is_some() { Sealing::All } else { Sealing::Lingered }, period, now, &mut parcels);
        let current = self.current_period();
        current.unconfirmed += parcels.len();
        current.has_batches |= !parcels.is_empty();
        if let Some(offsets) = cut {
            self.periods.push_back(OutputPeriod::default());
            parcels.extend(self.is_transactional.then_some(Parcel::Commit(period, offsets)));
            self.finish_stored_periods();
        }
        if !parcels.is_empty() {
            self.tell(ToCourier::Parcels(parcels));
        }
        self.publish();
    }

    /// Whether no record may be delivered now, because the output is full or waits for metadata.
    pub(crate) fn is_blocked(&self) -> bool {
        self.batches.is_full() || self.lookup.is_some()
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.batches.deadline().into_iter().chain(self.cut_at).min()
    }

    /// A worker reads no clock while it delivers records, so the courier keeps the time of a batch that lingers.
    pub(crate) fn set_alarm(&mut self) {
        if let Some(due) = self.deadline().filter(|due| Some(*due) != self.alarm) {
            self.alarm = Some(due);
            self.tell(ToCourier::Alarm(due));
        }
    }

    /// Gives up all output that is not committed. Returns the `Ack`s that waited for it.
    pub(crate) fn restart(&mut self) -> Vec<AckId> {
        self.first_period += self.periods.len() as u64;
        let acks = self.periods.drain(..).flat_map(|period| period.acks).collect();
        self.periods.push_back(OutputPeriod::default());
        self.batches.clear();
        self.cut = None;
        self.cut_at = None;
        self.lookup = None;
        self.tell(ToCourier::Restart(self.first_period));
        acks
    }

    /// Stops all output for good. No flush from now on is committed.
    pub(crate) fn fail(&mut self, error: Error, input: InputOffset) {
        if self.has_failed {
            return;
        }
        self.has_failed = true;
        self.news.push_back(OutputNews::Failed(error.clone(), input));
        let acks = self.restart();
        self.news.extend(acks.into_iter().map(OutputNews::Lost));
        self.refusal = Some(error);
    }

    /// Whether some flush still waits for its output.
    pub(crate) fn has_open_acks(&self) -> bool {
        self.periods.len() > 1 || self.cut.is_some() || self.cut_at.is_some()
    }

    /// Has an open transaction aborted before the worker ends. Returns until when to wait for that.
    pub(crate) fn close(&mut self, now: Instant) -> Option<Instant> {
        if self.is_transactional && self.closing == Closing::No {
            self.closing = Closing::Until(now + ABORT_TIME);
            self.tell(ToCourier::Close);
        }
        match self.closing {
            Closing::Until(time) if now < time => Some(time),
            _ => None,
        }
    }

    fn current_period(&mut self) -> &mut OutputPeriod {
        self.periods.back_mut().expect("there is always a current period")
    }

    fn tell(&mut self, message: ToCourier) {
        let Some(courier) = &mut self.courier else { return };
        courier.sender.send(message);
        if let Some(start) = courier.start.take() {
            start();
        }
    }

    /// An async handler's output has no courier, and its producer writes the gauges.
    fn publish(&self) {
        if self.courier.is_none() {
            return;
        }
        self.gauges.buffered_bytes.store(self.batches.bytes(), Relaxed);
        self.gauges.is_blocked.store(self.is_blocked(), Relaxed);
    }

    fn ask_for_metadata(&mut self) {
        let wanted = self.batches.oldest_held().map(|(topic, index, _)| (topic.clone(), index));
        if wanted != self.lookup {
            self.lookup.clone_from(&wanted);
            if let Some((topic, index)) = wanted {
                self.tell(ToCourier::LookUp(topic, index));
            }
        }
    }

    fn handle_report(&mut self, report: CourierReport) {
        match report {
            CourierReport::Leaders(topic, leaders) => self.batches.route(&topic, leaders),
            CourierReport::Unroutable(topic, cause) => {
                if let Some((_, _, input)) = self.batches.oldest_held().filter(|(held, ..)| **held == topic) {
                    let error = Error::new(cause.kind(), "its output was not stored");
                    self.fail(error.caused_by(cannot_write(&topic, cause)), input);
                }
            }
            CourierReport::Stored(OutputClaim { period, charge: Some(charge), .. }) if period >= self.first_period => {
                self.batches.handle_stored(&charge);
                self.periods[(period - self.first_period) as usize].unconfirmed -= 1;
                self.finish_stored_periods();
            }
            CourierReport::Committed(period) => {
                while self.first_period <= period {
                    self.finish_period();
                }
                self.batches.widen();
            }
            CourierReport::Overran => self.batches.narrow(),
            CourierReport::Aborted(period) if period >= self.first_period => self.news.push_back(OutputNews::Aborted),
            CourierReport::Stored(_) | CourierReport::Aborted(_) => {}
            CourierReport::Failed(error, input) => self.fail(error, input),
            CourierReport::Closed if self.closing == Closing::No => {
                self.closing = Closing::Done;
                self.fail(Error::new(ErrorKind::Stopped, "the thread that writes the output has ended"), None);
            }
            CourierReport::Closed => self.closing = Closing::Done,
        }
    }

    fn finish_stored_periods(&mut self) {
        while !self.is_transactional && self.periods.len() > 1 && self.periods[0].unconfirmed == 0 {
            self.finish_period();
        }
    }

    fn finish_period(&mut self) {
        self.first_period += 1;
        let acks = self.periods.pop_front().into_iter().flat_map(|period| period.acks);
        self.news.extend(acks.map(OutputNews::Stored));
    }
}

/// `Context` has been released as `RefUnwindSafe`. Nothing here changes through a shared reference but the gauges.
impl std::panic::RefUnwindSafe for Output {}

impl Drop for Output {
    fn drop(&mut self) {
        if let Some(courier) = &self.courier {
            courier.sender.send(ToCourier::Close);
        }
    }
}
