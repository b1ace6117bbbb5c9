//! The two ends of the SPSC ring from one fetcher to one worker.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use rtrb::{Consumer, Producer, PushError, RingBuffer};

use super::{Account, Bell, Chunk};
use crate::fetch::Room;
use crate::limits::RING_CHUNKS;

/// The fetcher's end. It never blocks: what a full ring refuses waits here, and that worker's partitions are not
/// fetched until it has gone in.
pub(crate) struct Feed {
    ring: Producer<Chunk>,
    overflow: VecDeque<Chunk>,
    unannounced: bool,
    worker: Arc<Bell>,
    pub account: Arc<Account>,
}

/// The worker's end.
pub(crate) struct Intake(Consumer<Chunk>);

impl Feed {
    pub(crate) fn new(account: &Arc<Account>, worker: &Arc<Bell>) -> (Self, Intake) {
        let (ring, consumer) = RingBuffer::new(RING_CHUNKS);
        account.feeders.fetch_add(1, Relaxed);
        let (account, worker) = (Arc::clone(account), Arc::clone(worker));
        (Self { ring, overflow: VecDeque::new(), unannounced: false, worker, account }, Intake(consumer))
    }

    pub(crate) fn push(&mut self, chunk: Chunk) {
        self.unannounced = true;
        if !self.overflow.is_empty() {
            self.overflow.push_back(chunk);
        } else if let Err(PushError::Full(chunk)) = self.ring.push(chunk) {
            self.overflow.push_back(chunk);
        }
    }

    /// Wakes the worker once for all that was pushed.
    pub(crate) fn announce(&mut self) {
        if std::mem::take(&mut self.unannounced) {
            self.worker.ring();
        }
    }

    /// Moves in what now fits, and says what the worker can take. The room is read first, so that a drain which
    /// this misses shows as a later change.
    pub(crate) fn room(&mut self) -> Room {
        let room = self.account.room();
        while let Some(chunk) = self.overflow.pop_front() {
            if self.ring.is_abandoned() {
                continue;
            }
            if let Err(PushError::Full(chunk)) = self.ring.push(chunk) {
                self.overflow.push_front(chunk);
                break;
            }
            self.unannounced = true;
        }
        self.announce();
        Room { ring_is_full: !self.overflow.is_empty(), ..room }
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.account.feeders.fetch_sub(1, Relaxed);
    }
}

impl Intake {
    /// Takes all that is in the ring. False once the fetcher has gone and nothing more can come.
    pub(crate) fn drain(&mut self, account: &Account, mut take: impl FnMut(Chunk)) -> bool {
        let abandoned = self.0.is_abandoned();
        std::sync::atomic::fence(Acquire); // Pairs with the drop of the other end: its last push is seen below.
        let mut taken = 0;
        while let Ok(chunk) = self.0.pop() {
            take(chunk);
            taken += 1;
        }
        if taken >= RING_CHUNKS {
            account.nudge();
        }
        !abandoned
    }
}
