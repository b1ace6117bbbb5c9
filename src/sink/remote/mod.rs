//! What the sinks that talk to a server have in common.

pub(super) mod keys;
#[cfg(any(feature = "http", feature = "postgres"))]
mod limits;
#[cfg(any(feature = "http", feature = "postgres"))]
pub(super) mod retry;
#[cfg(any(feature = "http", feature = "postgres"))]
pub(super) mod tls;
