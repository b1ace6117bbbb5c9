//! Scripted misbehaviour.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, MetadataResponse};

use super::api;
use super::state::Shared;

macro_rules! apis {
    ($($name:ident)*) => {
        /// A kind of request, by its name in Kafka's protocol.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Api {
            $(#[doc = concat!("`", stringify!($name), "`")] $name,)*
        }

        impl Api {
            pub(super) const ALL: &[Self] = &[$(Self::$name),*];

            pub(super) fn key(self) -> ApiKey {
                match self {
                    $(Self::$name => ApiKey::$name,)*
                }
            }
        }
    };
}

apis! {
    ApiVersions Metadata CreateTopics
    Produce InitProducerId
    Fetch ListOffsets OffsetForLeaderEpoch
    FindCoordinator OffsetCommit OffsetFetch
    JoinGroup SyncGroup Heartbeat LeaveGroup ConsumerGroupHeartbeat
}

/// A way for brokers to misbehave, for [`Cluster::inject`](super::Cluster::inject). It applies to every such request
/// on every broker until it is lifted, unless [`on`](Self::on) or [`times`](Self::times) narrows it.
///
/// ```
/// use pinlane::testing::{Api, Cluster, Fault};
///
/// let cluster = Cluster::start(3)?;
/// let not_leader = cluster.inject(Fault::error(Api::Fetch, 6).on(2).times(3));
/// assert_eq!(not_leader.hits(), 0);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "a fault does nothing until it is injected"]
pub struct Fault {
    api: Api,
    effect: Effect,
    broker: Option<i32>,
    times: u64,
}

#[derive(Clone, Debug)]
pub(super) enum Effect {
    Error(ResponseError),
    Empty,
    Disconnect,
    Cut,
    Stall,
    Hold,
    Throttle(Duration),
    Redirect(i32),
    /// Filled in when the fault is injected.
    Stale(Arc<MetadataResponse>),
    Versions(RangeInclusive<i16>),
}

impl Fault {
    fn new(api: Api, effect: Effect) -> Self {
        Self { api, effect, broker: None, times: u64::MAX }
    }

    /// Refuses the request with one of Kafka's error codes, placed where a broker places it: on the whole reply or on
    /// each of its partitions. Panics if `code` is 0.
    #[track_caller]
    pub fn error(api: Api, code: i16) -> Self {
        Self::new(api, Effect::Error(ResponseError::try_from_code(code).expect("0 is not an error code")))
    }

    /// Ignores the request, and sends a reply that has no error and mentions nothing.
    pub fn empty(api: Api) -> Self {
        Self::new(api, Effect::Empty)
    }

    /// Ignores the request and hangs up.
    pub fn disconnect(api: Api) -> Self {
        Self::new(api, Effect::Disconnect)
    }

    /// Carries the request out, sends half of the reply and hangs up.
    pub fn cut(api: Api) -> Self {
        Self::new(api, Effect::Cut)
    }

    /// Carries the request out, and sends half of the reply at once and the rest when the fault is lifted.
    pub fn stall(api: Api) -> Self {
        Self::new(api, Effect::Stall)
    }

    /// Carries the request out, and sends the reply when the fault is lifted.
    pub fn hold(api: Api) -> Self {
        Self::new(api, Effect::Hold)
    }

    /// Does what a quota does: the reply states `time`, and the connection is not read for that long. A Fetch also
    /// comes back empty.
    pub fn throttle(api: Api, time: Duration) -> Self {
        Self::new(api, Effect::Throttle(time))
    }

    /// Answers Fetch with no records, and names `broker` as the replica to read from. That broker refuses, because only
    /// leaders serve here.
    pub fn redirect(broker: i32) -> Self {
        Self::new(Api::Fetch, Effect::Redirect(broker))
    }

    /// Answers Metadata with the brokers, topics and leaders of the moment at which the fault is injected.
    pub fn stale_metadata() -> Self {
        Self::new(Api::Metadata, Effect::Stale(Arc::default()))
    }

    /// Offers new connections only these versions of `api`, and hangs up on a request in any other. One hit is one
    /// offer.
    pub fn versions(api: Api, versions: RangeInclusive<i16>) -> Self {
        Self::new(api, Effect::Versions(versions))
    }

    /// Applies on this broker alone.
    pub fn on(self, broker: i32) -> Self {
        Self { broker: Some(broker), ..self }
    }

    /// Applies to the next `times` requests alone.
    pub fn times(self, times: u64) -> Self {
        Self { times, ..self }
    }
}

/// A [`Fault`] in force. Dropping this leaves it in force.
pub struct Injected {
    shared: Arc<Shared>,
    id: FaultId,
}

impl Injected {
    pub(super) fn new(shared: &Arc<Shared>, mut fault: Fault) -> Self {
        let mut state = shared.lock();
        if let Effect::Stale(snapshot) = &mut fault.effect {
            *snapshot = Arc::new(api::snapshot(&state));
        }
        let id = FaultId(state.script.0.len());
        state.script.0.push(Line { fault, hits: 0, is_lifted: false });
        Self { shared: Arc::clone(shared), id }
    }

    /// How many requests it has applied to.
    pub fn hits(&self) -> u64 {
        self.shared.lock().script.0[self.id.0].hits
    }

    /// Ends the fault, and releases the replies that it holds.
    pub fn lift(&self) {
        self.shared.change(|state| state.script.0[self.id.0].is_lifted = true);
    }
}

impl fmt::Debug for Injected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Injected").field("hits", &self.hits()).finish_non_exhaustive()
    }
}

#[derive(Clone, Copy)]
pub(super) struct FaultId(usize);

#[derive(Default)]
pub(super) struct Script(Vec<Line>);

struct Line {
    fault: Fault,
    hits: u64,
    is_lifted: bool,
}

impl Script {
    /// The fault that applies to a request, if any.
    pub(super) fn strike(&mut self, api: Api, broker: i32) -> Option<(FaultId, Effect)> {
        self.hit(api, broker, |effect| (!matches!(effect, Effect::Versions(_))).then(|| effect.clone()))
    }

    /// The versions to which a fault narrows an offer, if any.
    pub(super) fn narrow(&mut self, api: Api, broker: i32) -> Option<RangeInclusive<i16>> {
        let versions = |effect: &Effect| if let Effect::Versions(range) = effect { Some(range.clone()) } else { None };
        Some(self.hit(api, broker, versions)?.1)
    }

    pub(super) fn is_lifted(&self, id: FaultId) -> bool {
        self.0[id.0].is_lifted
    }

    fn hit<T>(&mut self, api: Api, broker: i32, select: impl Fn(&Effect) -> Option<T>) -> Option<(FaultId, T)> {
        self.0.iter_mut().enumerate().find_map(|(index, Line { fault, hits, is_lifted })| {
            let applies = fault.api == api && fault.broker.is_none_or(|only| only == broker);
            let selected = select(&fault.effect).filter(|_| applies && !*is_lifted && *hits < fault.times)?;
            *hits += 1;
            Some((FaultId(index), selected))
        })
    }
}
