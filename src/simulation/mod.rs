//! Runs the real state machines on one thread and on virtual time, against the model of a cluster.
//!
//! The conductor, the fetchers, the connection pools, the rings and the workers are the product's own, and they speak
//! Kafka's bytes to the same brokers as the embedded cluster has. Only threads and sockets are stand-ins.
//!
//! A seed fixes a [`scenario`], its [`incidents`] and the order in which threads run. The [`ledger`] checks the
//! promises as things happen. Then the faults end, and every record must be handled and committed, and all memory
//! returned.
//!
//! `PINLANE_SEEDS=0..100000` picks the seeds. With a single one, as in `PINLANE_SEEDS=17`, each event is printed.
//! `tests/mutations.py` breaks the engine on purpose, to show that these checks can fail.

mod cluster;
mod deployment;
mod handler;
mod history;
mod incidents;
#[cfg(feature = "tokio")]
mod keyed;
mod ledger;
mod network;
mod observer;
mod process;
mod recovery;
mod run;
mod scenario;
mod socket;
mod tests;
mod threads;
mod traffic;
mod transactions;
mod warnings;
mod world;
