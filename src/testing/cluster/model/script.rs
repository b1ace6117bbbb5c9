//! The faults that are in force, and how often each has applied.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::MetadataResponse;

use super::message::Api;

/// What a fault does to a request. The constructors of [`Fault`](crate::testing::Fault) describe most of them.
#[derive(Clone, Debug)]
pub(crate) enum Effect {
    Error(ResponseError),
    Empty,
    Disconnect,
    Cut,
    Stall,
    Hold,
    Throttle(Duration),
    Redirect(i32),
    SlowReads(Duration),
    /// Metadata is answered from this snapshot.
    Stale(Arc<MetadataResponse>),
    Versions(RangeInclusive<i16>),
    /// A Fetch begins this many batches before the offset that it asked for.
    #[cfg_attr(not(test), expect(dead_code, reason = "only the simulation stages this"))]
    RepeatBatches(usize),
}

/// An effect, and the requests that it applies to.
#[derive(Clone, Debug)]
pub(crate) struct FaultRule {
    pub api: Api,
    pub effect: Effect,
    /// `None` means every broker.
    pub broker: Option<i32>,
    pub times: u64,
}

impl FaultRule {
    /// Makes a rule for every such request on every broker.
    pub(crate) fn new(api: Api, effect: Effect) -> Self {
        Self { api, effect, broker: None, times: u64::MAX }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct FaultId(usize);

#[derive(Default)]
pub(crate) struct FaultScript(Vec<ScriptedFault>);

struct ScriptedFault {
    rule: FaultRule,
    hits: u64,
    is_lifted: bool,
}

impl ScriptedFault {
    fn applies_to(&self, api: Api, broker: i32) -> bool {
        let is_in_force = !self.is_lifted && self.hits < self.rule.times;
        is_in_force && self.rule.api == api && self.rule.broker.is_none_or(|only| only == broker)
    }
}

impl FaultScript {
    pub(crate) fn add(&mut self, rule: FaultRule) -> FaultId {
        self.0.push(ScriptedFault { rule, hits: 0, is_lifted: false });
        FaultId(self.0.len() - 1)
    }

    pub(crate) fn hits(&self, id: FaultId) -> u64 {
        self.0[id.0].hits
    }

    pub(crate) fn lift(&mut self, id: FaultId) {
        self.0[id.0].is_lifted = true;
    }

    pub(super) fn is_lifted(&self, id: FaultId) -> bool {
        self.0[id.0].is_lifted
    }

    /// Finds the oldest fault that applies to a request, and counts the hit.
    pub(super) fn apply(&mut self, api: Api, broker: i32) -> Option<(FaultId, Effect)> {
        let is_about_requests = |fault: &ScriptedFault| !matches!(fault.rule.effect, Effect::Versions(_));
        let index = self.0.iter().position(|fault| fault.applies_to(api, broker) && is_about_requests(fault))?;
        self.0[index].hits += 1;
        Some((FaultId(index), self.0[index].rule.effect.clone()))
    }

    /// Finds the oldest fault that narrows a broker's offer of `api`, and counts the hit.
    pub(super) fn narrow_offer(&mut self, api: Api, broker: i32) -> Option<RangeInclusive<i16>> {
        for fault in self.0.iter_mut().filter(|fault| fault.applies_to(api, broker)) {
            if let Effect::Versions(range) = &fault.rule.effect {
                fault.hits += 1;
                return Some(range.clone());
            }
        }
        None
    }
}
