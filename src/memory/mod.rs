//! The memory that holds fetched bytes: `run.memory`, divided into one budget and one buffer pool for each worker.

mod budget;
mod pool;

pub(crate) use budget::BudgetSnapshot;
pub(crate) use pool::{Block, BufferPool};
