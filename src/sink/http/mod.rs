//! The `http` sink: an async handler that posts each output. The runtime keeps the records of one key in order.

pub(super) mod keys;

#[cfg(feature = "http")]
mod batcher;
#[cfg(feature = "http")]
mod endpoint;
#[cfg(feature = "http")]
pub(super) mod handler;
#[cfg(feature = "http")]
mod limits;
