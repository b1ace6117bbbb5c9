//! Connections to brokers: sockets, TLS, SASL and framing.
//!
//! A [`Connection`] belongs to one event loop and never blocks it. Whatever may block runs as a `Task` on a helper
//! thread. [`BlockingConnection`] is a connection with a loop of its own.

mod auth;
mod blocking;
mod connection;
mod connector;
mod dial;
mod error;
#[cfg(feature = "oauth")]
mod http;
mod link;
mod probe;
#[cfg(feature = "registry")]
mod registry;
mod secret;
mod socket;
mod task;
#[cfg(test)]
mod tests;
mod tls;

pub(crate) use blocking::BlockingConnection;
pub(crate) use connection::Connection;
pub(crate) use connector::Connector;
pub(crate) use error::{NetError, Step};
pub(crate) use link::Sent;
#[cfg(feature = "registry")]
pub(crate) use registry::{RegistryClient, RegistryError};
