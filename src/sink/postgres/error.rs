//! Sorts the database's errors by their remedy.

use std::error::Error as _;
use std::io;
use std::time::Duration;

use tokio_postgres::error::DbError;

use crate::sink::remote::retry::{describe_chain, excerpt};
use crate::sink::remote::tls::certificate_advice;

#[derive(Debug)]
pub(super) enum PostgresError {
    /// A row is at fault.
    Refused(String),
    /// The server is down or busy, and a new connection may do better.
    Unavailable(String),
    /// Someone has to mend the settings or the database.
    Unusable(String),
    /// Another owner has claimed this partition.
    Fenced(String),
}

impl From<tokio_postgres::Error> for PostgresError {
    fn from(error: tokio_postgres::Error) -> Self {
        if let Some(error) = error.as_db_error() {
            return from_server(error);
        }
        let text = describe_chain(&error);
        if let Some(advice) = certificate_advice(&error) {
            return Self::Unusable(format!("{text}; {advice}"));
        }
        // The client's other errors, such as a missing password, have a cause of their own.
        let is_network = error.source().is_none_or(|cause| cause.is::<io::Error>());
        if is_network { Self::Unavailable(text) } else { Self::Unusable(text) }
    }
}

/// The error's detail is left out, because it repeats the whole row.
fn from_server(error: &DbError) -> PostgresError {
    let code = error.code().code();
    let text = format!("{} (SQLSTATE {code})", excerpt(error.message()));
    match (code.get(..2), code) {
        // These are two rows with one key, bad data, constraints, limits on size, and a trigger's RAISE.
        (Some("21" | "22" | "23" | "54" | "P0"), _) => PostgresError::Refused(text),
        // The parsers of some types, such as tsvector, report bad input as a syntax error or an internal one.
        (_, "42601" | "XX000") => PostgresError::Refused(text),
        // These are the connection, deadlocks, lack of resources, shutdowns and timeouts, and the server's disk.
        (Some("08" | "40" | "53" | "57" | "58"), _) => PostgresError::Unavailable(text),
        // These are a standby, a transaction that was idle too long, and a lock that was not granted in time.
        (_, "25006" | "25P03" | "25P04" | "55P03") => PostgresError::Unavailable(text),
        _ => PostgresError::Unusable(text),
    }
}

/// Gives one step of the work its deadline.
pub(super) async fn within<T, E: Into<PostgresError>>(
    timeout: Duration,
    step: impl Future<Output = Result<T, E>>,
) -> Result<T, PostgresError> {
    match tokio::time::timeout(timeout, step).await {
        Ok(outcome) => outcome.map_err(Into::into),
        Err(_) => Err(PostgresError::Unavailable(format!("no answer within {timeout:?} (sink.timeout.ms)"))),
    }
}
