//! Fetching from one broker: what to ask for, on which connection and when, and what to do with the replies.
//!
//! [`Fetcher`] is the state machine. It has no socket, thread or clock, so the simulation runs the same code as
//! [`run`], which gives it real connections on the thread `pl-fetch-N`.

mod backlog;
mod batches;
mod depth;
mod driver;
mod fetcher;
#[cfg(pinlane_fuzz)]
#[path = "../../fuzz/targets/stripes.rs"]
pub(crate) mod fuzz;
mod lanes;
mod limits;
mod link;
mod pacing;
mod planner;
mod polls;
mod quota;
mod reply;
mod request;
mod session;
mod sizes;
mod staging;
mod state;
mod steady;
mod stripes;
mod table;

pub(crate) use driver::run;
pub(crate) use fetcher::{Fetcher, FetcherWiring};
#[cfg(all(test, feature = "testing"))]
pub(crate) use {fetcher::Next, table::LaneId};
