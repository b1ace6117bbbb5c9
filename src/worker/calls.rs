//! The calls other than `record` that are due on one worker, in the order in which they must be made.

use std::collections::VecDeque;
use std::time::Instant;

use crate::channel::Promise;
use crate::partition::{Partition, Revoke};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Callback {
    Assigned,
    Flush,
    Revoked(Revoke),
    Released,
    Idle,
}

impl Callback {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Assigned => "assigned",
            Self::Flush => "flush",
            Self::Revoked(_) => "revoked",
            Self::Released => "released",
            Self::Idle => "idle",
        }
    }
}

pub(super) struct PendingCall {
    pub callback: Callback,
    pub partitions: Vec<Partition>,
    /// These are kept once the call has succeeded.
    pub promises: Vec<Promise>,
    pub attempt: u32,
    /// A call that asked to be retried waits until this time, and all else waits behind it.
    pub not_before: Option<Instant>,
}

impl PendingCall {
    fn new(callback: Callback, partitions: Vec<Partition>) -> Self {
        Self { callback, partitions, promises: Vec::new(), attempt: 1, not_before: None }
    }

    fn assigns(&self, partition: &Partition) -> bool {
        self.callback == Callback::Assigned && self.partitions.contains(partition)
    }
}

#[derive(Default)]
pub(super) struct PendingCalls {
    waiting: VecDeque<PendingCall>,
    /// The call being made.
    current: Option<PendingCall>,
}

impl PendingCalls {
    pub(super) fn front(&self) -> Option<&PendingCall> {
        self.waiting.front()
    }

    pub(super) fn current(&self) -> Option<Callback> {
        self.current.as_ref().map(|call| call.callback)
    }

    pub(super) fn has_retry(&self) -> bool {
        self.waiting.iter().any(|call| call.attempt > 1)
    }

    pub(super) fn push(&mut self, callback: Callback, partitions: Vec<Partition>) {
        self.waiting.push_back(PendingCall::new(callback, partitions));
    }

    pub(super) fn push_assigned(&mut self, partitions: Vec<Partition>, promises: Vec<Promise>) {
        self.waiting.push_back(PendingCall { promises, ..PendingCall::new(Callback::Assigned, partitions) });
    }

    /// A handover waits for this call, so it goes before all others.
    pub(super) fn push_released(&mut self, partitions: Vec<Partition>) {
        self.waiting.push_front(PendingCall::new(Callback::Released, partitions));
    }

    /// Adds a flush, unless one is due already.
    pub(super) fn plan_flush(&mut self) {
        if !self.waiting.iter().any(|call| call.callback == Callback::Flush) {
            self.push(Callback::Flush, Vec::new());
        }
    }

    /// Plans to tell the handler of a loss before any flush, and once, even if a clean revocation was under way.
    pub(super) fn plan_loss(&mut self, mut lost: Vec<Partition>) {
        if let Some(call) = self.current.as_ref().filter(|call| call.callback != Callback::Assigned) {
            lost.retain(|partition| !call.partitions.contains(partition));
        }
        self.waiting.retain_mut(|call| {
            if call.callback != Callback::Revoked(Revoke::Clean) {
                return true;
            }
            call.partitions.retain(|partition| !lost.contains(partition));
            !call.partitions.is_empty()
        });
        // Only the partitions that `assigned` has yet to name wait for that call, which may come after a flush.
        let (unnamed, named): (Vec<_>, Vec<_>) =
            lost.into_iter().partition(|partition| self.waiting.iter().any(|call| call.assigns(partition)));
        let last_assignment = self.waiting.iter().rposition(|call| unnamed.iter().any(|lost| call.assigns(lost)));
        if let Some(place) = last_assignment {
            self.waiting.insert(place + 1, PendingCall::new(Callback::Revoked(Revoke::Lost), unnamed));
        }
        if !named.is_empty() {
            self.waiting.push_front(PendingCall::new(Callback::Revoked(Revoke::Lost), named));
        }
    }

    pub(super) fn begin(&mut self) -> &PendingCall {
        let call = self.waiting.pop_front().expect("a call is begun only when one is due");
        self.current.insert(call)
    }

    pub(super) fn end(&mut self) -> Option<PendingCall> {
        self.current.take()
    }

    /// Puts the current call back, to be made again at `time`.
    pub(super) fn retry(&mut self, time: Instant) {
        if let Some(mut call) = self.current.take() {
            call.attempt = call.attempt.saturating_add(1);
            call.not_before = Some(time);
            self.waiting.push_front(call);
        }
    }
}
