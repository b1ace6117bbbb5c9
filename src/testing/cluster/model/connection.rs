//! One connection, as its broker sees it. Like Kafka, a broker reads no request until it has answered the last one.

use std::collections::VecDeque;
use std::time::Instant;

use super::api::{self, Handled, ParkedRequest, Readiness, RequestContext, VersionOffer};
use super::message::{Api, ClientRequest, Portion, ReplyFrame, ResponseBody};
use super::script::{Effect, FaultId, FaultScript};
use super::state::ClusterState;

/// What a front is to do next on one connection.
pub(crate) enum NextStep {
    /// Read a request and hand it over.
    Read,
    /// Write this, and poll again.
    Write(Box<ReplyFrame>),
    /// Poll again at this time, or sooner if the cluster changes.
    Wait(Option<Instant>),
    /// Hang up, for this reason.
    Close(String),
}

/// A piece of work that stands between a request and the reading of the next one.
enum Stage {
    /// A long poll, a JoinGroup or a SyncGroup has no answer yet.
    Parked(Box<ParkedRequest>, RequestContext),
    Write(Box<ReplyFrame>),
    /// A fault holds the rest of the reply back until it is lifted.
    Held(FaultId),
    /// A quota keeps the connection unread. `None` is further off than the clock can count.
    Throttled(Option<Instant>),
    Close(String),
}

pub(super) struct ServedConnection {
    broker: i32,
    offer: VersionOffer,
    /// The scripted fault that applies to the present request.
    fault: Option<FaultId>,
    stages: VecDeque<Stage>,
}

impl ServedConnection {
    pub(super) fn new(broker: i32) -> Self {
        Self { broker, offer: VersionOffer::default(), fault: None, stages: VecDeque::new() }
    }

    pub(super) fn broker(&self) -> i32 {
        self.broker
    }

    pub(super) fn handle_request(
        &mut self,
        now: Instant,
        request: ClientRequest,
        drawn_effect: Option<Effect>,
        state: &mut ClusterState,
        script: &mut FaultScript,
    ) {
        debug_assert!(self.stages.is_empty(), "a request was read before the last one was answered");
        let ClientRequest { api, version, correlation_id, body } = request;
        if api == Api::ApiVersions {
            self.offer = VersionOffer::narrowed_by(script, self.broker);
        }
        let scripted = if drawn_effect.is_none() { script.apply(api, self.broker) } else { None };
        self.fault = scripted.as_ref().map(|(id, _)| *id);
        let effect = drawn_effect.or(scripted.map(|(_, effect)| effect));
        let mut context = RequestContext { now, broker: self.broker, version, correlation_id, effect };

        let is_offered = self.offer.range(api).contains(&version);
        if !is_offered && api != Api::ApiVersions {
            self.stages.push_back(Stage::Close(format!("{api:?} version {version} was not offered")));
            return;
        }
        if let Some(Effect::Disconnect) = context.effect {
            self.stages.push_back(Stage::Close("a scripted disconnect".into()));
            return;
        }
        if !is_offered {
            // Every client can read version 0, so Kafka refuses an ApiVersions request in that version.
            context.version = 0;
            self.queue_reply(&context, ResponseBody::ApiVersions(self.offer.refuse(&context)));
            return;
        }
        match api::handle(&context, state, &self.offer, body) {
            Handled::Answered(response) => self.queue_reply(&context, response),
            Handled::Parked(request) => self.stages.push_back(Stage::Parked(Box::new(request), context)),
            Handled::WantsNoReply => {}
        }
    }

    pub(super) fn poll(&mut self, now: Instant, state: &mut ClusterState, script: &FaultScript) -> NextStep {
        while let Some(stage) = self.stages.pop_front() {
            match stage {
                Stage::Write(frame) => return NextStep::Write(frame),
                Stage::Close(reason) => return NextStep::Close(reason),
                Stage::Held(fault) if !script.is_lifted(fault) => return self.wait(stage, None),
                Stage::Throttled(until) if until.is_none_or(|until| now < until) => return self.wait(stage, until),
                Stage::Held(_) | Stage::Throttled(_) => {}
                Stage::Parked(mut request, mut context) => {
                    context.now = now;
                    match request.poll(&context, state) {
                        Readiness::Ready(response) => self.queue_reply(&context, response),
                        Readiness::Pending(deadline) => return self.wait(Stage::Parked(request, context), deadline),
                    }
                }
            }
        }
        NextStep::Read
    }

    fn wait(&mut self, unfinished: Stage, deadline: Option<Instant>) -> NextStep {
        self.stages.push_front(unfinished);
        NextStep::Wait(deadline)
    }

    /// Plans how a reply leaves, which is where most faults act.
    fn queue_reply(&mut self, context: &RequestContext, response: ResponseBody) {
        let write = |body, portion| {
            let RequestContext { version, correlation_id, .. } = *context;
            Stage::Write(Box::new(ReplyFrame { version, correlation_id, body, portion }))
        };
        match (&context.effect, self.fault) {
            (Some(Effect::Cut), _) => {
                self.stages.push_back(write(response, Portion::FirstHalf));
                self.stages.push_back(Stage::Close("a scripted cut".into()));
            }
            (Some(Effect::Stall), Some(fault)) => {
                self.stages.push_back(write(response.clone(), Portion::FirstHalf));
                self.stages.push_back(Stage::Held(fault));
                self.stages.push_back(write(response, Portion::SecondHalf));
            }
            (Some(Effect::Hold), Some(fault)) => {
                self.stages.push_back(Stage::Held(fault));
                self.stages.push_back(write(response, Portion::Whole));
            }
            (Some(Effect::Throttle(time)), _) => {
                self.stages.push_back(write(response, Portion::Whole));
                self.stages.push_back(Stage::Throttled(context.now.checked_add(*time)));
            }
            _ => self.stages.push_back(write(response, Portion::Whole)),
        }
    }
}
