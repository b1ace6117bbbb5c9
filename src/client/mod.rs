//! What every job needs of a cluster: connections, metadata and the way to a coordinator.
//!
//! | Part | Job |
//! | --- | --- |
//! | [`Request`], [`Response`] | The one list of request types |
//! | [`ConnectionPool`] | One thread's connections. It dials, drives and waits |
//! | [`ClusterCache`] | The metadata, the coordinator and the brokers within reach |
//! | [`Dispatcher`] | Carries the requests of a [`Caller`] over a pool, to the addresses in its cache |

mod cluster;
mod contacts;
mod coordinator;
mod dispatcher;
mod metadata;
pub(crate) mod network;
mod pool;
mod rpc;
mod view;

pub(crate) use cluster::ClusterCache;
pub(crate) use contacts::{Contacts, Peer};
pub(crate) use coordinator::CoordinatorLookup;
pub(crate) use dispatcher::{Caller, Dispatcher};
pub(crate) use metadata::Metadata;
pub(crate) use network::Sockets;
pub(crate) use pool::{CloseReason, ConnectionPool, PoolEvent};
pub(crate) use rpc::{Request, Response};
pub(crate) use view::*;
