//! A configuration after checking, in which every value has a type and every default is filled in.
//!
//! Each subject has a file with its keys, its settings and a `read` function. A new subject is listed here.

mod address;
mod backoff;
mod connection;
mod fetch;
mod group;
mod partitions;
mod pattern;
mod process;
mod produce;
mod run;
mod security;
mod skip;
mod source;
mod topics;
mod transactions;

pub(crate) use self::backoff::Backoff;
pub(crate) use self::connection::{BOOTSTRAP, NetSettings};
pub(crate) use self::fetch::FetchSettings;
pub(crate) use self::group::{Assignor, GroupProtocol, GroupSettings};
pub(crate) use self::partitions::{PartitionSpec, read_partitions_file};
pub(crate) use self::process::{LogFormat, LogSettings};
pub(crate) use self::produce::{Partitioner, ProducerSettings};
pub(crate) use self::run::{Pin, RunSettings};
pub(crate) use self::security::*;
pub(crate) use self::skip::SkipList;
#[cfg(test)]
pub(crate) use self::source::CommitTopics;
pub(crate) use self::source::{Reset, Source, Subscription};
pub(crate) use self::topics::topic_name;
pub(crate) use self::transactions::{EXACTLY_ONCE, TransactionSettings};
use super::key::Section;
use super::reader::KeyReader;
use crate::error::Error;
use crate::ids::Address;

/// The sections, in the manual's order.
pub(super) const SECTIONS: &[Section] = &[
    source::SOURCE_KEYS,
    run::WORKER_KEYS,
    run::FAILURE_KEYS,
    group::GROUP_KEYS,
    connection::CONNECTION_KEYS,
    fetch::FETCH_KEYS,
    produce::PRODUCER_KEYS,
    transactions::TRANSACTION_KEYS,
    security::PROTOCOL_KEYS,
    security::TLS_KEYS,
    security::SASL_KEYS,
    security::OIDC_KEYS,
    security::KERBEROS_KEYS,
    security::REGISTRY_KEYS,
    process::PROCESS_KEYS,
];

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub net: NetSettings,
    pub fetch: FetchSettings,
    pub group: GroupSettings,
    pub run: RunSettings,
    /// A mistake in these keys matters only once something is sent.
    pub producer: Result<ProducerSettings, Error>,
    /// Present under `run.exactly.once`.
    pub transactions: Option<TransactionSettings>,
    pub admin_listen: Option<Address>,
    pub log: LogSettings,
    /// Settings that were accepted but do nothing. The runtime logs each once.
    pub notes: Vec<String>,
}

impl Settings {
    /// Reads every subject. The mistakes and the notes stay in `reader`.
    pub(super) fn read(reader: &mut KeyReader<'_>, provider: Option<&TokenProvider>) -> Self {
        let net = connection::read(reader, provider);
        let fetch = fetch::read(reader);
        let mut run = run::read(reader, reader.is_set(group::GROUP_ID));
        let group = group::read(reader, &run);
        let producer = produce::read(reader);
        let transactions = transactions::read(reader, &mut run, &group, fetch.read_committed);
        let admin_listen = reader.value(process::ADMIN_LISTEN);
        let log = process::read_log(reader);
        Self { net, fetch, group, run, producer, transactions, admin_listen, log, notes: Vec::new() }
    }
}
