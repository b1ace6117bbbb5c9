//! The two ends of the SPSC ring that carries chunks from one fetcher to one worker.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use rtrb::{Consumer, Producer, PushError, RingBuffer};

use super::{Chunk, Notify};
use crate::limits::RING_CHUNKS;
use crate::memory::{BudgetSnapshot, BufferPool};

/// The fetcher's end. It never blocks: a chunk that a full ring refuses waits here, and that worker's partitions are
/// not fetched until it has gone in.
pub(crate) struct ChunkSender {
    ring: Producer<Chunk>,
    overflow: VecDeque<Chunk>,
    /// Chunks have been pushed since the worker was last woken.
    has_news: bool,
    worker: Arc<Notify>,
    pub pool: Arc<BufferPool>,
}

/// The worker's end.
pub(crate) struct ChunkReceiver(Consumer<Chunk>);

impl ChunkSender {
    pub(crate) fn new(pool: &Arc<BufferPool>, worker: &Arc<Notify>) -> (Self, ChunkReceiver) {
        let (ring, consumer) = RingBuffer::new(RING_CHUNKS);
        pool.senders.fetch_add(1, Relaxed);
        let sender = Self {
            ring,
            overflow: VecDeque::new(),
            has_news: false,
            worker: Arc::clone(worker),
            pool: Arc::clone(pool),
        };
        (sender, ChunkReceiver(consumer))
    }

    pub(crate) fn push(&mut self, chunk: Chunk) {
        self.has_news = true;
        if !self.overflow.is_empty() {
            return self.overflow.push_back(chunk);
        }
        let pushed = self.ring.push(chunk);
        if let Err(PushError::Full(chunk)) = pushed {
            self.overflow.push_back(chunk);
        }
    }

    /// Wakes the worker once for all that was pushed.
    pub(crate) fn wake_worker(&mut self) {
        if self.has_news {
            self.has_news = false;
            self.worker.notify_owner();
        }
    }

    /// Moves waiting chunks into the ring as far as they fit, and says what the worker can take.
    pub(crate) fn snapshot(&mut self) -> BudgetSnapshot {
        // The pool is read first, so that a drain which this call misses shows as a later change.
        let snapshot = self.pool.snapshot();
        while let Some(chunk) = self.overflow.pop_front() {
            if self.ring.is_abandoned() {
                continue;
            }
            let pushed = self.ring.push(chunk);
            if let Err(PushError::Full(chunk)) = pushed {
                self.overflow.push_front(chunk);
                break;
            }
            self.has_news = true;
        }
        self.wake_worker();
        BudgetSnapshot { ring_is_full: !self.overflow.is_empty(), ..snapshot }
    }
}

impl Drop for ChunkSender {
    fn drop(&mut self) {
        self.pool.senders.fetch_sub(1, Relaxed);
    }
}

impl ChunkReceiver {
    /// Takes all that is in the ring. It returns false once the fetcher has gone and nothing more can come.
    pub(crate) fn drain(&mut self, pool: &BufferPool, mut take: impl FnMut(Chunk)) -> bool {
        let is_abandoned = self.0.is_abandoned();
        // This pairs with the drop of the other end, so its last push is seen below.
        std::sync::atomic::fence(Acquire);
        let mut taken = 0;
        while let Ok(chunk) = self.0.pop() {
            take(chunk);
            taken += 1;
        }
        if taken >= RING_CHUNKS {
            pool.wake_waiters();
        }
        !is_abandoned
    }
}
