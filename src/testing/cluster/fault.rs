//! The public way to script misbehaviour. The model carries it out.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;

use super::model::{Api, Effect, FaultId, FaultRule, describe_cluster};
use super::server::SharedCluster;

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
pub struct Fault(FaultRule);

impl Fault {
    fn new(api: Api, effect: Effect) -> Self {
        Self(FaultRule::new(api, effect))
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

    /// Does what tiered storage does in Kafka 3.6 and 3.7: records take `time` to read, and a Fetch whose wait ends
    /// sooner comes back with none, although it shows that the log goes on.
    #[doc(hidden)]
    pub fn slow_reads(time: Duration) -> Self {
        Self::new(Api::Fetch, Effect::SlowReads(time))
    }

    /// Answers Metadata with the brokers, topics and leaders of the moment at which the fault is injected.
    pub fn stale_metadata() -> Self {
        // The snapshot is filled in when the fault is injected.
        Self::new(Api::Metadata, Effect::Stale(Arc::default()))
    }

    /// Offers new connections only these versions of `api`, and hangs up on a request in any other. One hit is one
    /// offer.
    pub fn versions(api: Api, versions: RangeInclusive<i16>) -> Self {
        Self::new(api, Effect::Versions(versions))
    }

    /// Applies on this broker alone.
    pub fn on(self, broker: i32) -> Self {
        Self(FaultRule { broker: Some(broker), ..self.0 })
    }

    /// Applies to the next `times` requests alone.
    pub fn times(self, times: u64) -> Self {
        Self(FaultRule { times, ..self.0 })
    }
}

/// A [`Fault`] in force. Dropping this leaves it in force.
pub struct Injected {
    shared: Arc<SharedCluster>,
    id: FaultId,
}

impl Injected {
    pub(super) fn new(shared: &Arc<SharedCluster>, fault: Fault) -> Self {
        let Fault(mut rule) = fault;
        let model = &mut shared.lock().model;
        if let Effect::Stale(snapshot) = &mut rule.effect {
            *snapshot = Arc::new(describe_cluster(&model.state));
        }
        Self { shared: Arc::clone(shared), id: model.script.add(rule) }
    }

    /// How many requests it has applied to.
    pub fn hits(&self) -> u64 {
        self.shared.lock().model.script.hits(self.id)
    }

    /// Ends the fault, and releases the replies that it holds.
    pub fn lift(&self) {
        self.shared.change(|server| server.model.script.lift(self.id));
    }
}

impl fmt::Debug for Injected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Injected").field("hits", &self.hits()).finish_non_exhaustive()
    }
}
