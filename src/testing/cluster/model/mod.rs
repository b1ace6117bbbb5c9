//! The one model of a Kafka cluster. It has no socket, thread or clock, and its seed fixes all that it does.
//!
//! Two fronts drive it: the embedded cluster's sockets, and the simulation's network. A front calls
//! [`ClusterModel::connect`] for each connection, and then does whatever [`ClusterModel::poll`] tells it to: read a
//! request, write a reply, wait, or hang up.
//!
//! The model speaks through the kafka-protocol crate and never through `wire`, so each test against it also checks
//! pinlane's codec against another's.

mod api;
mod batch;
mod connection;
mod group;
mod guard;
mod log;
mod message;
mod producers;
mod script;
mod state;
mod transactions;

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

pub(crate) use self::api::describe_cluster;
pub(crate) use self::batch::{StoredBatch, single_record_batch};
pub(crate) use self::connection::NextStep;
use self::connection::ServedConnection;
pub(crate) use self::log::PartitionLog;
pub use self::message::Api;
pub(crate) use self::message::ClientRequest;
#[cfg(test)]
pub(crate) use self::message::{RequestBody, ResponseBody};
pub(crate) use self::script::{Effect, FaultId, FaultRule, FaultScript};
pub(crate) use self::state::{BrokerConfig, ClusterState, check_partition_count};

/// Names one connection to one broker. No id is used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ConnectionId(u64);

pub(crate) struct ClusterModel {
    /// After a change to the state or the script, the front must poll every connection that waits.
    pub state: ClusterState,
    pub script: FaultScript,
    connections: BTreeMap<ConnectionId, ServedConnection>,
    connections_accepted: u64,
    request_counts: HashMap<Api, u64>,
}

impl ClusterModel {
    /// Makes a cluster with no brokers and no topics.
    pub(crate) fn new(config: BrokerConfig, seed: u64) -> Self {
        Self {
            state: ClusterState::new(config, seed),
            script: FaultScript::default(),
            connections: BTreeMap::new(),
            connections_accepted: 0,
            request_counts: HashMap::new(),
        }
    }

    /// Accepts a connection to `broker`, unless that broker is stopped.
    pub(crate) fn connect(&mut self, broker: i32) -> Option<ConnectionId> {
        if !self.state.broker(broker).is_up {
            return None;
        }
        self.connections_accepted += 1;
        let id = ConnectionId(self.connections_accepted);
        self.connections.insert(id, ServedConnection::new(broker));
        Some(id)
    }

    /// Forgets a connection, and the request that is parked on it.
    pub(crate) fn disconnect(&mut self, id: ConnectionId) {
        self.connections.remove(&id);
    }

    pub(crate) fn is_connected(&self, id: ConnectionId) -> bool {
        self.connections.contains_key(&id)
    }

    /// Stops a broker and closes its connections. It stays the leader of its partitions until the caller elects another.
    pub(crate) fn stop_broker(&mut self, broker: i32) {
        self.state.broker_mut(broker).stop();
        self.connections.retain(|_, connection| connection.broker() != broker);
    }

    #[cfg(test)]
    pub(crate) fn set_first_producer_epoch(&mut self, epoch: i16) {
        self.state.transactions.first_epoch = epoch;
    }

    /// Takes the next request of a connection whose last step was [`NextStep::Read`].
    ///
    /// An `effect` that the front has drawn for this one request takes the place of the script's. The front polls this
    /// connection next. If [`Api::may_end_waits`] holds for the request, it then polls every connection that waits.
    pub(crate) fn handle_request(
        &mut self,
        now: Instant,
        id: ConnectionId,
        request: ClientRequest,
        effect: Option<Effect>,
    ) {
        self.state.abort_timed_out_transactions(now);
        if let Some(connection) = self.connections.get_mut(&id) {
            *self.request_counts.entry(request.api).or_default() += 1;
            connection.handle_request(now, request, effect, &mut self.state, &mut self.script);
        }
    }

    /// Says what the front is to do next on a connection.
    pub(crate) fn poll(&mut self, now: Instant, id: ConnectionId) -> NextStep {
        self.state.abort_timed_out_transactions(now);
        match self.connections.get_mut(&id) {
            Some(connection) => connection.poll(now, &mut self.state, &self.script),
            None => NextStep::Close("the broker has stopped".into()),
        }
    }

    /// How many such requests have arrived, on all brokers together.
    pub(crate) fn request_count(&self, api: Api) -> u64 {
        self.request_counts.get(&api).copied().unwrap_or(0)
    }
}
