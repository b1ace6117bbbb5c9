//! How a producer without transactions gets an id. Any broker gives one.

use std::time::Instant;

use crate::client::Peer;
use crate::config::Backoff;
use crate::wire::{Code, InitProducerIdRequest, InitProducerIdResponse, ProducerStamp};

#[derive(Default)]
pub(super) struct ProducerIdLookup {
    /// The peer that has the InitProducerId in flight.
    asked: Option<Peer>,
    failures: u32,
    retry_at: Option<Instant>,
}

impl ProducerIdLookup {
    pub(super) fn may_ask(&self, now: Instant) -> bool {
        self.asked.is_none() && self.retry_at.is_none_or(|time| time <= now)
    }

    pub(super) fn ask(&mut self, peer: Peer) -> InitProducerIdRequest {
        self.asked = Some(peer);
        InitProducerIdRequest::default()
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.retry_at
    }

    pub(super) fn handle_response(
        &mut self,
        response: &InitProducerIdResponse,
        backoff: Backoff,
        now: Instant,
    ) -> Result<ProducerStamp, Code> {
        if !response.error_code.is_error() && response.producer_id >= 0 {
            *self = Self::default();
            return Ok(ProducerStamp { id: response.producer_id, epoch: response.producer_epoch, sequence: 0 });
        }
        self.asked = None;
        self.failures = self.failures.saturating_add(1);
        self.retry_at = Some(now + backoff.after(self.failures));
        Err(if response.error_code.is_error() { response.error_code } else { Code::UNKNOWN_SERVER_ERROR })
    }

    pub(super) fn handle_closed(&mut self, peer: Peer) {
        self.asked.take_if(|asked| *asked == peer);
    }
}
