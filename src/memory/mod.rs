//! The memory that holds fetched bytes: `run.memory`, divided into one budget and one buffer pool for each worker.

mod budget;
mod pool;
mod reservation;
mod storage;

pub(crate) use budget::{BudgetSnapshot, Purpose};
pub(crate) use pool::{Block, BufferPool};
pub(crate) use reservation::{Arrival, Reservation, Reservations};
