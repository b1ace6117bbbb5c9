//! The `postgres` sink: JSON fields go to a table's columns, and the offsets go into the same transaction.
//!
//! | File | Job |
//! | --- | --- |
//! | `handler`, `batch` | Gather a worker's rows, and decide what each outcome of a flush leads to |
//! | `target`, `session`, `error` | The URL, one connection, and what its errors mean |
//! | `store`, `streaks` | The transaction of one flush, and how many records in a row it may pass over |
//! | `offsets` | The table of offsets, which also fences a partition's earlier owners |
//! | `writer` | Writes a batch, and finds the records in it that the database refuses |
//! | `copy`, `upsert` | The two ways to write rows |
//! | `table`, `value` | The columns, and JSON as the text that each type reads |
//!
//! SQL is made only of names from the database's own catalog. What a record holds travels as data.

pub(super) mod keys;

#[cfg(feature = "postgres")]
mod batch;
#[cfg(feature = "postgres")]
mod copy;
#[cfg(feature = "postgres")]
mod error;
#[cfg(feature = "postgres")]
pub(super) mod handler;
#[cfg(feature = "postgres")]
mod limits;
#[cfg(feature = "postgres")]
mod offsets;
#[cfg(feature = "postgres")]
mod session;
#[cfg(feature = "postgres")]
mod store;
#[cfg(feature = "postgres")]
mod streaks;
#[cfg(feature = "postgres")]
mod table;
#[cfg(feature = "postgres")]
pub(super) mod target;
#[cfg(feature = "postgres")]
mod upsert;
#[cfg(feature = "postgres")]
mod value;
#[cfg(feature = "postgres")]
mod writer;
