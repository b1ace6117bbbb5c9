//! Connections to brokers: sockets, TLS, SASL and framing.
//!
//! A [`Connection`] belongs to one event loop and never blocks it. Whatever may block runs as a `Task` on a helper
//! thread. [`Client`] is a connection with a loop of its own.

mod certificates;
mod client;
mod connection;
mod connector;
mod dial;
mod error;
mod link;
mod login;
mod probe;
mod rotation;
mod sasl;
mod scram;
mod secret;
mod socket;
mod stores;
mod task;
#[cfg(test)]
mod tests;
mod tls;

pub(crate) use client::Client;
pub(crate) use connection::Connection;
pub(crate) use connector::Connector;
pub(crate) use error::{NetError, Step};
pub(crate) use link::Sent;
