//! Incremental fetch sessions (KIP-227).

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::FetchPartition;
use kafka_protocol::messages::{FetchRequest, TopicName};
use uuid::Uuid;

/// As many as Kafka keeps. The oldest gives way.
const SLOTS: usize = 1000;

/// One partition of a Fetch.
#[derive(Clone)]
pub(super) struct Wanted {
    pub name: TopicName,
    pub id: Uuid,
    pub ask: FetchPartition,
    /// The start and end of the log, as this session last heard them.
    pub told: Option<(i64, i64)>,
}

impl Wanted {
    fn is(&self, name: &TopicName, id: Uuid, partition: i32) -> bool {
        self.ask.partition == partition && self.id == id && self.name == *name
    }
}

struct Session {
    epoch: i32,
    has_ids: bool,
    wanted: Vec<Wanted>,
}

#[derive(Default)]
pub(in crate::testing::cluster) struct Sessions {
    last_id: i32,
    open: BTreeMap<i32, Session>,
}

impl Sessions {
    pub(in crate::testing::cluster) fn clear(&mut self) {
        self.open.clear();
    }

    /// Returns the session's id, which is 0 for none, and all that the Fetch covers.
    pub(super) fn begin(&mut self, request: &FetchRequest, version: i16) -> Result<(i32, Vec<Wanted>), ResponseError> {
        let has_ids = version >= 13;
        let listed = request.topics.iter().flat_map(|topic| {
            let wanted = |ask: &FetchPartition| Wanted {
                name: topic.topic.clone(),
                id: topic.topic_id,
                ask: ask.clone(),
                told: None,
            };
            topic.partitions.iter().map(wanted)
        });
        if request.session_epoch <= 0 {
            self.open.remove(&request.session_id);
            let wanted: Vec<_> = listed.collect();
            if request.session_epoch < 0 || wanted.is_empty() {
                return Ok((0, wanted));
            }
            if self.open.len() == SLOTS {
                self.open.pop_first();
            }
            self.last_id = self.last_id % i32::MAX + 1;
            self.open.insert(self.last_id, Session { epoch: 1, has_ids, wanted: wanted.clone() });
            return Ok((self.last_id, wanted));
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
            match session.wanted.iter_mut().find(|old| old.is(&new.name, new.id, new.ask.partition)) {
                Some(old) => old.ask = new.ask,
                None => session.wanted.push(new),
            }
        }
        for topic in &request.forgotten_topics_data {
            session
                .wanted
                .retain(|old| !topic.partitions.iter().any(|&index| old.is(&topic.topic, topic.topic_id, index)));
        }
        if session.wanted.is_empty() {
            self.open.remove(&request.session_id);
            return Ok((0, Vec::new()));
        }
        Ok((request.session_id, session.wanted.clone()))
    }

    /// Keeps what a reply told, and the order in which the next one serves the partitions.
    pub(super) fn finish(&mut self, id: i32, wanted: Vec<Wanted>) {
        if let Some(session) = self.open.get_mut(&id) {
            session.wanted = wanted;
        }
    }
}
