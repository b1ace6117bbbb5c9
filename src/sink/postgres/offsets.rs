//! The table `pinlane_offsets`, which says where each partition resumes and who may write for it.
//!
//! A row's `fence` is a random number that changes with each claim and each write. An owner writes only while the row
//! holds the number that it put there. The same number tells it whether a commit that got no answer took place.

use rustc_hash::FxHashMap;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Row, Statement};

use super::error::PostgresError;
use super::table::TableName;
use crate::Partition;
use crate::sink::progress::Bookmark;

const COLUMNS: &str = "table_name text, group_id text, topic text, partition integer, next_offset bigint, \
    rejected_offsets bigint[] NOT NULL DEFAULT '{}', fence bigint NOT NULL, \
    PRIMARY KEY (table_name, group_id, topic, partition)";

/// The advisory lock under which the table is created. `IF NOT EXISTS` alone fails when two sessions race.
const CREATION_LOCK: i64 = i64::from_be_bytes(*b"pinlane0");

/// Every statement's first four parameters choose its rows.
const CHOSEN: &str = "o.table_name = $1 AND o.group_id = $2 \
    AND (o.topic, o.partition) IN (SELECT * FROM unnest($3::text[], $4::integer[]))";

pub(super) struct OffsetTable {
    table_name: String,
    group: String,
    evict: Statement,
    claim: Statement,
    lock: Statement,
    update: Statement,
}

impl OffsetTable {
    pub(super) async fn open(client: &Client, target: &TableName, group: &str) -> Result<Self, PostgresError> {
        let name = format!("{}.pinlane_offsets", target.schema);
        // A role that may not create tables can use one that was made for it.
        let exists: bool = client.query_one("SELECT to_regclass($1) IS NOT NULL", &[&name]).await?.get(0);
        if !exists {
            let create =
                format!("SELECT pg_advisory_xact_lock({CREATION_LOCK}); CREATE TABLE IF NOT EXISTS {name} ({COLUMNS})");
            client.batch_execute(&create).await.map_err(|error| match error.into() {
                PostgresError::Unusable(why) => PostgresError::Unusable(format!("cannot create {name}: {why}")),
                // A session that waited for the lock may not see the new table yet.
                PostgresError::Refused(why) => PostgresError::Unavailable(why),
                other => other,
            })?;
        }
        // A row's `xmax` is the transaction that has locked it.
        let evict = format!(
            "SELECT pg_terminate_backend(a.pid) FROM pg_stat_activity a \
             WHERE a.usename = session_user AND a.application_name = current_setting('application_name') \
             AND EXISTS (SELECT FROM {name} o WHERE {CHOSEN} AND o.xmax = a.backend_xid \
             AND ($5::bigint[] IS NULL OR o.fence = ANY ($5)))"
        );
        let claim = format!(
            "INSERT INTO {name} (table_name, group_id, topic, partition, fence) \
             SELECT $1, $2, topic, partition, $5 FROM unnest($3::text[], $4::integer[]) AS c (topic, partition) \
             ON CONFLICT (table_name, group_id, topic, partition) DO UPDATE SET fence = excluded.fence \
             RETURNING topic, partition, next_offset, rejected_offsets"
        );
        let lock = format!("SELECT topic, partition, fence FROM {name} o WHERE {CHOSEN} FOR UPDATE");
        let update = format!(
            "UPDATE {name} o SET next_offset = n.next_offset, rejected_offsets = n.rejected::bigint[], fence = $7 \
             FROM unnest($3::text[], $4::integer[], $5::bigint[], $6::text[]) AS n (topic, partition, next_offset, rejected) \
             WHERE o.table_name = $1 AND o.group_id = $2 AND o.topic = n.topic AND o.partition = n.partition"
        );
        Ok(Self {
            table_name: target.qualified.clone(),
            group: group.to_owned(),
            evict: client.prepare(&evict).await?,
            claim: client.prepare(&claim).await?,
            lock: client.prepare(&lock).await?,
            update: client.prepare(&update).await?,
        })
    }

    /// Ends any other session of pinlane that is in the middle of a write for these partitions. A process that froze
    /// there would hold its locks for ever, because no timeout of the server interrupts a `COPY` that waits for data.
    /// With `fences`, only rows that hold one of them count, so that a fenced process leaves its successor alone.
    pub(super) async fn evict(
        &self,
        client: &Client,
        partitions: &[Partition],
        fences: Option<&[i64]>,
    ) -> Result<(), PostgresError> {
        self.query(client, &self.evict, partitions, &[&fences]).await.map(drop)
    }

    /// Fences the earlier owners of these partitions, and returns the bookmark of each.
    pub(super) async fn claim(
        &self,
        client: &Client,
        partitions: &[Partition],
        fence: i64,
    ) -> Result<Vec<Bookmark>, PostgresError> {
        self.evict(client, partitions, None).await?;
        let rows = self.query(client, &self.claim, partitions, &[&fence]).await?;
        let bookmark = |row: Option<&Row>| {
            let Some(row) = row else { return Ok(Bookmark::default()) };
            Ok(Bookmark { next: row.try_get("next_offset")?, rejected: row.try_get("rejected_offsets")? })
        };
        in_order(partitions, &rows)?.into_iter().map(bookmark).collect()
    }

    /// Locks the rows until the transaction ends, and returns the fence of each. A row that was deleted has none.
    pub(super) async fn lock(
        &self,
        client: &Client,
        partitions: &[Partition],
    ) -> Result<Vec<Option<i64>>, PostgresError> {
        let rows = self.query(client, &self.lock, partitions, &[]).await?;
        let fences =
            in_order(partitions, &rows)?.into_iter().map(|row| row.map(|row| row.try_get("fence")).transpose());
        Ok(fences.collect::<Result<_, _>>()?)
    }

    /// Stores a bookmark for each of these partitions, whose rows are locked.
    pub(super) async fn update(
        &self,
        client: &Client,
        partitions: &[Partition],
        bookmarks: &[Bookmark],
        fence: i64,
    ) -> Result<(), PostgresError> {
        let next: Vec<_> = bookmarks.iter().map(|bookmark| bookmark.next).collect();
        // An array cannot hold arrays of different lengths, so each travels as text.
        let literal = |bookmark: &Bookmark| {
            format!("{{{}}}", bookmark.rejected.iter().map(i64::to_string).collect::<Vec<_>>().join(","))
        };
        let rejected: Vec<_> = bookmarks.iter().map(literal).collect();
        self.query(client, &self.update, partitions, &[&next, &rejected, &fence]).await.map(drop)
    }

    async fn query(
        &self,
        client: &Client,
        statement: &Statement,
        partitions: &[Partition],
        further: &[&(dyn ToSql + Sync)],
    ) -> Result<Vec<Row>, PostgresError> {
        let topics: Vec<_> = partitions.iter().map(Partition::topic).collect();
        let indexes: Vec<_> = partitions.iter().map(Partition::index).collect();
        let chosen: [&(dyn ToSql + Sync); 4] = [&self.table_name, &self.group, &topics, &indexes];
        Ok(client.query(statement, &[&chosen, further].concat()).await?)
    }
}

/// Finds each partition's row.
fn in_order<'a>(partitions: &[Partition], rows: &'a [Row]) -> Result<Vec<Option<&'a Row>>, PostgresError> {
    let mut by_place = FxHashMap::<(&str, i32), &Row>::default();
    for row in rows {
        by_place.insert((row.try_get("topic")?, row.try_get("partition")?), row);
    }
    Ok(partitions.iter().map(|partition| by_place.get(&(partition.topic(), partition.index())).copied()).collect())
}
