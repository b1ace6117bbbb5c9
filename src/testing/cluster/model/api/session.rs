//! Incremental fetch sessions (KIP-227).

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::FetchPartition;
use kafka_protocol::messages::{FetchRequest, TopicName};
use uuid::Uuid;

/// Kafka keeps this many sessions too. The oldest gives way to a new one.
const MAX_SESSIONS: usize = 1000;

/// One partition of a Fetch.
#[derive(Clone)]
pub(super) struct SessionPartition {
    pub name: TopicName,
    pub id: Uuid,
    pub request: FetchPartition,
    /// The start and end of the log, as this session last heard them.
    pub reported_bounds: Option<(i64, i64)>,
}

impl SessionPartition {
    fn is(&self, name: &TopicName, id: Uuid, partition: i32) -> bool {
        self.request.partition == partition && self.id == id && self.name == *name
    }
}

struct CachedSession {
    epoch: i32,
    has_ids: bool,
    partitions: Vec<SessionPartition>,
}

#[derive(Default)]
pub(in crate::testing::cluster::model) struct SessionCache {
    last_id: i32,
    open: BTreeMap<i32, CachedSession>,
}

impl SessionCache {
    pub(crate) fn clear(&mut self) {
        self.open.clear();
    }

    /// Returns the session's id, which is 0 for none, and all that the Fetch covers.
    pub(super) fn begin(
        &mut self,
        request: &FetchRequest,
        version: i16,
    ) -> Result<(i32, Vec<SessionPartition>), ResponseError> {
        let has_ids = version >= 13;
        let listed = request.topics.iter().flat_map(|topic| {
            let describe = |partition: &FetchPartition| SessionPartition {
                name: topic.topic.clone(),
                id: topic.topic_id,
                request: partition.clone(),
                reported_bounds: None,
            };
            topic.partitions.iter().map(describe)
        });
        if request.session_epoch <= 0 {
            self.open.remove(&request.session_id);
            let partitions: Vec<_> = listed.collect();
            if request.session_epoch < 0 || partitions.is_empty() {
                return Ok((0, partitions));
            }
            if self.open.len() == MAX_SESSIONS {
                self.open.pop_first();
            }
            self.last_id = self.last_id % i32::MAX + 1;
            self.open.insert(self.last_id, CachedSession { epoch: 1, has_ids, partitions: partitions.clone() });
            return Ok((self.last_id, partitions));
        }

        let session = self.open.get_mut(&request.session_id).ok_or(ResponseError::FetchSessionIdNotFound)?;
        if session.epoch != request.session_epoch {
            return Err(ResponseError::InvalidFetchSessionEpoch);
        }
        if session.has_ids != has_ids {
            return Err(ResponseError::FetchSessionTopicIdError);
        }
        session.epoch = session.epoch % i32::MAX + 1;
        for new in listed {
            match session.partitions.iter_mut().find(|old| old.is(&new.name, new.id, new.request.partition)) {
                Some(old) => old.request = new.request,
                None => session.partitions.push(new),
            }
        }
        for topic in &request.forgotten_topics_data {
            session
                .partitions
                .retain(|old| !topic.partitions.iter().any(|&index| old.is(&topic.topic, topic.topic_id, index)));
        }
        if session.partitions.is_empty() {
            self.open.remove(&request.session_id);
            return Ok((0, Vec::new()));
        }
        Ok((request.session_id, session.partitions.clone()))
    }

    /// Keeps what a reply told, and the order in which the next one serves the partitions.
    pub(super) fn finish(&mut self, id: i32, partitions: Vec<SessionPartition>) {
        if let Some(session) = self.open.get_mut(&id) {
            session.partitions = partitions;
        }
    }
}
