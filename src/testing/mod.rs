//! What tests of a handler need, with nothing installed: a [`Driver`] for the handler alone, and a [`Cluster`] for a
//! whole program.

pub(crate) mod cluster;
mod driver;

pub use cluster::{Api, Cluster, Fault, Injected};
#[cfg(feature = "tokio")]
pub use driver::AsyncDriver;
pub use driver::Driver;
