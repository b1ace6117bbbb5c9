//! State machines for what to ask one broker for, on which connection, and when.

mod backlog;
mod planner;
mod seats;
mod session;

pub(crate) use planner::{Manifest, Planner};
pub(crate) use seats::{LaneId, SeatId};
