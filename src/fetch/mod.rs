//! State machines for what to ask one broker for, on which connection, and when.

mod backlog;
mod cursor;
mod planner;
mod room;
mod seats;
mod session;

pub(crate) use cursor::{Cursor, Generation, Origin, Return, Stamp};
pub(crate) use planner::{Manifest, Planner};
pub(crate) use room::Room;
pub(crate) use seats::{LaneId, SeatId};
