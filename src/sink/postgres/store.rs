//! One worker's side of the database: the partitions that it has claimed, and the transaction of each flush.
#![allow(clippy::mutable_key_type, reason = "a partition is hashed and compared by its identity alone")]

use std::sync::Arc;
use std::time::Instant;

use rustc_hash::{FxHashMap, FxHashSet};

use super::batch::{RefusedRecords, RowBatch};
use super::error::{PostgresError, within};
use super::keys::TableMode;
use super::session::PostgresSession;
use super::streaks::RefusalStreaks;
use super::target::PostgresTarget;
use crate::sink::progress::{Bookmark, StoreProgress};
use crate::{OwnedRecord, Partition};

struct ClaimedPartition {
    /// This includes the rows that wait in the batch.
    progress: StoreProgress,
    /// What the partition's row holds.
    stored: Bookmark,
    fence: i64,
}

/// What became of a batch.
#[derive(Default)]
pub(super) struct BatchOutcome {
    pub refused: Vec<(OwnedRecord, String)>,
    /// A refused record that may not become a dead letter. Only the records before it were written.
    pub stopped_at: Option<(OwnedRecord, String)>,
}

/// A transaction that has got as far as its `COMMIT`.
struct SentTransaction {
    fence: i64,
    bookmarks: Vec<(Partition, Bookmark)>,
    streaks: RefusalStreaks,
    outcome: BatchOutcome,
}

pub(super) struct PostgresStore {
    target: Arc<PostgresTarget>,
    group: String,
    /// It is zero without a dead-letter topic.
    most_refused_in_a_row: u32,
    /// An error drops the session, and the server then rolls back.
    session: Option<PostgresSession>,
    claims: FxHashMap<Partition, ClaimedPartition>,
    streaks: RefusalStreaks,
    /// The most records that are written within one `sink.timeout.ms`.
    longest_stretch: usize,
    /// A commit that got no answer, and so may have taken place.
    unconfirmed: Option<SentTransaction>,
}

impl PostgresStore {
    pub(super) fn new(target: Arc<PostgresTarget>, group: &str, most_refused_in_a_row: u32) -> Self {
        Self {
            target,
            group: group.to_owned(),
            most_refused_in_a_row,
            session: None,
            claims: FxHashMap::default(),
            streaks: RefusalStreaks::default(),
            longest_stretch: usize::MAX,
            unconfirmed: None,
        }
    }

    pub(super) fn progress(&mut self, partition: &Partition) -> Option<&mut StoreProgress> {
        self.claims.get_mut(partition).map(|claim| &mut claim.progress)
    }

    /// Fences the partitions' earlier owners. Returns where each resumes, if the database knows.
    pub(super) async fn claim(&mut self, partitions: &[Partition]) -> Result<Vec<Option<i64>>, PostgresError> {
        let session = self.take_session().await?;
        let fence = fastrand::i64(..);
        let claim = session.offsets.claim(&session.client, partitions, fence);
        let bookmarks = within(self.target.settings.remote.timeout, claim).await?;
        self.session = Some(session);
        let starts = bookmarks.iter().map(Bookmark::start).collect();
        for (partition, stored) in partitions.iter().zip(bookmarks) {
            let progress = StoreProgress::resume(&match self.target.settings.mode {
                TableMode::Insert => stored.clone(),
                // A rejected record may succeed this time. The later records of its key must then overwrite it again.
                TableMode::Upsert => Bookmark { next: stored.start(), rejected: Vec::new() },
            });
            self.claims.insert(partition.clone(), ClaimedPartition { progress, stored, fence });
        }
        Ok(starts)
    }

    pub(super) fn forget(&mut self, partitions: &[Partition]) {
        for partition in partitions {
            self.claims.remove(partition);
        }
    }

    /// Writes the batch and the offsets in one transaction.
    pub(super) async fn flush(&mut self, batch: &RowBatch) -> Result<BatchOutcome, PostgresError> {
        let owned: Vec<_> = self.claims.keys().cloned().collect();
        let mut changed = self.changed_among(&owned);
        changed.extend(batch.records().map(OwnedRecord::partition).collect::<FxHashSet<_>>().into_iter().cloned());
        self.transact(changed, batch).await
    }

    /// Notes which dead letters of these flushed partitions are stored, so that their next owner does not repeat them.
    pub(super) async fn settle(&mut self, partitions: &[Partition]) -> Result<(), PostgresError> {
        if self.unconfirmed.is_some() {
            return Ok(());
        }
        let changed = self.changed_among(partitions);
        let outcome = self.transact(changed, &RowBatch::default()).await;
        // No later flush is a retry of this transaction.
        self.unconfirmed = None;
        outcome.map(drop)
    }

    fn changed_among(&mut self, partitions: &[Partition]) -> FxHashSet<Partition> {
        let mut changed = FxHashSet::default();
        for partition in partitions {
            let Some(claim) = self.claims.get_mut(partition) else { continue };
            claim.progress.settle(partition);
            if claim.progress.bookmark() != claim.stored {
                changed.insert(partition.clone());
            }
        }
        changed
    }

    async fn transact(
        &mut self,
        changed: FxHashSet<Partition>,
        batch: &RowBatch,
    ) -> Result<BatchOutcome, PostgresError> {
        let partitions: Vec<_> = changed.into_iter().collect();
        if partitions.is_empty() {
            self.unconfirmed = None;
            return Ok(BatchOutcome::default());
        }
        let timeout = self.target.settings.remote.timeout;
        let mut session = self.take_session().await?;
        let fences = within(timeout, async {
            // A deferred constraint would fail only at the commit, where its row could not be found.
            session.client.batch_execute("BEGIN; SET CONSTRAINTS ALL IMMEDIATE").await?;
            let fences = session.offsets.lock(&session.client, &partitions).await?;
            session.writer.refresh(&session.client).await?;
            session.client.batch_execute("SAVEPOINT batch").await?;
            Ok::<_, PostgresError>(fences)
        })
        .await?;

        let has_committed = self.unconfirmed.as_ref().is_some_and(|commit| fences.contains(&Some(commit.fence)));
        if has_committed {
            within(timeout, session.client.batch_execute("ROLLBACK")).await?;
        } else {
            for (partition, fence) in partitions.iter().zip(fences) {
                if fence != Some(self.claims[partition].fence) {
                    return Err(PostgresError::Fenced(partition.to_string()));
                }
            }
            let began = Instant::now();
            let written = self.write(&mut session, &partitions, batch).await;
            // A table that is slow would otherwise time out on the same batch for ever.
            if written.is_err() && began.elapsed() >= timeout {
                self.longest_stretch = self.longest_stretch.min(batch.len()).div_ceil(4).max(1);
            } else if began.elapsed() < timeout / 4 && batch.len() > self.longest_stretch {
                self.longest_stretch *= 2;
            }
            self.unconfirmed = Some(written?);
            within(timeout, session.client.batch_execute("COMMIT")).await?;
        }
        self.session = Some(session);
        Ok(self.confirm())
    }

    /// Does all of the transaction's writing.
    async fn write(
        &self,
        session: &mut PostgresSession,
        partitions: &[Partition],
        batch: &RowBatch,
    ) -> Result<SentTransaction, PostgresError> {
        let PostgresSession { client, offsets, writer, .. } = session;
        let timeout = self.target.settings.remote.timeout;
        let most = self.most_refused_in_a_row;
        let mut refused = writer.write(client, batch, batch.len(), self.longest_stretch, most).await?;
        let mut streaks = self.streaks.clone();
        let mut outcome = BatchOutcome::default();
        let mut written = batch.len();
        if let Some(excess) = streaks.count(batch, &refused, most) {
            outcome.stopped_at = Some((batch.record(excess).clone(), refused[&excess].clone()));
            written = excess;
            within(timeout, client.batch_execute("ROLLBACK TO batch")).await?;
            // This pass must not end early, because the offsets will pass all of its records.
            refused = writer.write(client, batch, written, self.longest_stretch, u32::MAX).await?;
        }
        let bookmarks = self.bookmarks(partitions, batch, written, &refused);
        // An update within a savepoint would hide from `evict` which transaction holds the rows.
        within(timeout, client.batch_execute("RELEASE batch")).await?;
        let fence = fastrand::i64(..);
        within(timeout, offsets.update(client, partitions, &bookmarks, fence)).await?;
        outcome.refused = refused.into_iter().map(|(index, why)| (batch.record(index).clone(), why)).collect();
        Ok(SentTransaction { fence, bookmarks: partitions.iter().cloned().zip(bookmarks).collect(), streaks, outcome })
    }

    /// Says where each partition stands once the first `written` records of the batch have landed or been refused.
    fn bookmarks(
        &self,
        partitions: &[Partition],
        batch: &RowBatch,
        written: usize,
        refused: &RefusedRecords,
    ) -> Vec<Bookmark> {
        let mut progress: FxHashMap<_, _> =
            partitions.iter().map(|it| (it, self.claims[it].progress.clone())).collect();
        for record in refused.keys().map(|&index| batch.record(index)) {
            progress.get_mut(record.partition()).expect("a row's partition is written").reject(record.offset());
        }
        for record in (written..batch.len()).rev().map(|index| batch.record(index)) {
            let progress = progress.get_mut(record.partition()).expect("a row's partition is written");
            progress.take_back(record.offset(), self.claims[record.partition()].stored.next);
        }
        partitions.iter().map(|partition| progress[partition].bookmark()).collect()
    }

    fn confirm(&mut self) -> BatchOutcome {
        let commit = self.unconfirmed.take().expect("a commit has been sent");
        self.streaks = commit.streaks;
        for (partition, bookmark) in commit.bookmarks {
            if let Some(claim) = self.claims.get_mut(&partition) {
                claim.stored = bookmark;
                claim.fence = commit.fence;
            }
        }
        for (record, _) in &commit.outcome.refused {
            if let Some(progress) = self.progress(record.partition()) {
                progress.reject(record.offset());
            }
        }
        commit.outcome
    }

    async fn take_session(&mut self) -> Result<PostgresSession, PostgresError> {
        if let Some(session) = self.session.take() {
            return Ok(session);
        }
        let session = PostgresSession::open(&self.target, &self.group).await?;
        // The server may not have noticed yet that this worker's last connection is gone.
        let owned: Vec<_> = self.claims.keys().cloned().collect();
        let mut fences: Vec<_> = self.claims.values().map(|claim| claim.fence).collect();
        fences.extend(self.unconfirmed.as_ref().map(|commit| commit.fence));
        let evict = session.offsets.evict(&session.client, &owned, Some(&fences));
        within(self.target.settings.remote.timeout, evict).await?;
        Ok(session)
    }
}
