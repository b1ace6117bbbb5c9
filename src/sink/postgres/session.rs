//! One worker's connection. It makes progress only while that worker waits for it.

use std::time::Duration;

use tokio::task::JoinHandle;
use tokio_postgres::Client;

use super::error::{PostgresError, within};
use super::offsets::OffsetTable;
use super::table::TableName;
use super::target::PostgresTarget;
use super::writer::TableWriter;

pub(super) struct PostgresSession {
    pub client: Client,
    pub offsets: OffsetTable,
    pub writer: TableWriter,
    _socket: SocketTask,
}

/// Closes the socket when it is dropped, even if a request has no answer yet.
struct SocketTask(JoinHandle<Result<(), tokio_postgres::Error>>);

impl Drop for SocketTask {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl PostgresSession {
    /// Connects, reads the table's columns, and creates the table of offsets if need be.
    pub(super) async fn open(target: &PostgresTarget, group: &str) -> Result<Self, PostgresError> {
        within(target.settings.remote.timeout, async {
            let (client, socket) = connect(target).await?;
            let name = TableName::find(&client, &target.settings.table).await?;
            let writer = TableWriter::new(&client, &name, &target.settings).await?;
            let offsets = OffsetTable::open(&client, &name, group).await?;
            Ok::<_, PostgresError>(Self { client, offsets, writer, _socket: socket })
        })
        .await
    }
}

/// Connects and reads the table's columns, without changing anything. Returns what it found.
pub(super) async fn probe(target: &PostgresTarget) -> Result<String, PostgresError> {
    within(target.settings.remote.timeout, async {
        let (client, _socket) = connect(target).await?;
        let name = TableName::find(&client, &target.settings.table).await?;
        let writer = TableWriter::new(&client, &name, &target.settings).await?;
        Ok::<_, PostgresError>(writer.table().describe())
    })
    .await
}

async fn connect(target: &PostgresTarget) -> Result<(Client, SocketTask), PostgresError> {
    let (client, connection) = target.config.connect(target.tls.clone()).await?;
    let socket = SocketTask(tokio::spawn(connection));
    client.batch_execute(&session_settings(target.settings.remote.timeout)).await?;
    Ok((client, socket))
}

/// The server keeps the same deadline, so that it does not go on holding locks for a client that has given up.
/// Fencing needs each statement to see what was committed while it waited for a lock.
fn session_settings(timeout: Duration) -> String {
    let millis = timeout.as_millis();
    format!(
        "SET statement_timeout = {millis}; SET idle_in_transaction_session_timeout = {millis}; \
         SET default_transaction_isolation = 'read committed'; SET client_min_messages = error"
    )
}
