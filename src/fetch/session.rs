//! One lane's incremental fetch session: turns the list of partitions wanted into what has changed.

use rustc_hash::FxHashMap;

use crate::ids::{TopicId, TopicName};
use crate::limits::SESSION_PARTITIONS;
use crate::wire::{FetchPartition, FetchRequest, FetchTopic, ForgottenTopic};

/// One partition's entry in a Fetch.
#[derive(Clone, Debug)]
pub(super) struct FetchEntry {
    pub topic: TopicName,
    pub topic_id: TopicId,
    pub entry: FetchPartition,
}

const FULL_AND_OPEN: i32 = 0;
const FULL_AND_CLOSE: i32 = -1;

#[derive(Debug, Default)]
pub(super) struct FetchSession {
    /// Zero while the broker holds no session for this lane.
    id: i32,
    /// The epoch of the next request.
    epoch: i32,
    /// What the broker believes is wanted, if `epoch` is positive.
    known: FxHashMap<(TopicName, TopicId, i32), FetchPartition>,
}

impl FetchSession {
    /// Fills in the request's session and partitions.
    pub(super) fn shape(&mut self, mut entries: Vec<FetchEntry>, request: &mut FetchRequest) {
        request.session_id = self.id;
        request.by_name = entries.iter().any(|wanted| wanted.topic_id == TopicId::NONE);
        if entries.len() <= SESSION_PARTITIONS {
            request.session_epoch = FULL_AND_CLOSE;
            *self = Self::default();
        } else {
            request.session_epoch = self.epoch;
            let key = |wanted: &FetchEntry| (wanted.topic.clone(), wanted.topic_id, wanted.entry.partition);
            let now_known = entries.iter().map(|wanted| (key(wanted), wanted.entry.clone())).collect();
            let mut before = std::mem::replace(&mut self.known, now_known);
            if self.epoch != FULL_AND_OPEN {
                entries.retain(|wanted| before.remove(&key(wanted)).is_none_or(|entry| entry != wanted.entry));
                // The broker goes on serving a partition that is merely left out.
                let forgotten = before.into_keys().map(|(topic, topic_id, index)| ForgottenTopic {
                    topic,
                    topic_id,
                    partitions: vec![index],
                });
                request.forgotten_topics_data = forgotten.collect();
            }
        }
        // The order is the order of service, so only neighbours share a topic's entry.
        for FetchEntry { topic, topic_id, entry } in entries {
            match request.topics.last_mut().filter(|last| last.topic == topic) {
                Some(last) => last.partitions.push(entry),
                None => request.topics.push(FetchTopic { topic, topic_id, partitions: vec![entry] }),
            }
        }
    }

    /// A reply without an error, which named `parts` partitions.
    pub(super) fn handle_reply(&mut self, session_id: i32, parts: usize) {
        let is_incomplete = self.epoch == FULL_AND_OPEN && parts != self.known.len();
        self.id = session_id;
        self.epoch = if session_id == 0 || is_incomplete { FULL_AND_OPEN } else { self.epoch % i32::MAX + 1 };
    }

    /// The next request is a full one. It still names the session, so that the broker frees its slot.
    pub(super) fn reset(&mut self) {
        self.epoch = FULL_AND_OPEN;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(session: &mut FetchSession, partitions: impl IntoIterator<Item = (i32, i64)>) -> FetchRequest {
        let wanted = |(partition, fetch_offset)| FetchEntry {
            topic: "orders".into(),
            topic_id: TopicId([1; 16]),
            entry: FetchPartition { partition, fetch_offset, ..Default::default() },
        };
        let mut request = FetchRequest::default();
        session.shape(partitions.into_iter().map(wanted).collect(), &mut request);
        request
    }

    fn listed(request: &FetchRequest) -> Vec<i32> {
        request.topics.iter().flat_map(|topic| &topic.partitions).map(|entry| entry.partition).collect()
    }

    fn open() -> FetchSession {
        let mut session = FetchSession::default();
        let first = request(&mut session, (0..100).map(|index| (index, 0)));
        assert_eq!((first.session_id, first.session_epoch, listed(&first).len()), (0, 0, 100));
        session.handle_reply(7, 100);
        session
    }

    #[test]
    fn an_incremental_fetch_lists_what_moved_and_forgets_what_left() {
        let next = request(&mut open(), (1..101).map(|index| (index, i64::from(index == 5))));
        assert_eq!((next.session_id, next.session_epoch, listed(&next)), (7, 1, vec![5, 100]));
        assert_eq!(next.forgotten_topics_data.iter().flat_map(|topic| &topic.partitions).collect::<Vec<_>>(), [&0]);
    }

    #[test]
    fn a_reset_or_a_refusal_leads_to_a_full_fetch() {
        let mut reset = open();
        let mut refused = open();
        reset.reset();
        refused.handle_reply(0, 0);
        for (session, id) in [(&mut reset, 7), (&mut refused, 0)] {
            let next = request(session, (0..100).map(|index| (index, 0)));
            assert_eq!((next.session_id, next.session_epoch, listed(&next).len()), (id, 0, 100));
        }
    }

    #[test]
    fn a_lane_that_shrinks_closes_its_session() {
        let mut session = open();
        let closing = request(&mut session, [(0, 0)]);
        assert_eq!((closing.session_id, closing.session_epoch), (7, -1));
        session.handle_reply(0, 1);
        assert_eq!(request(&mut session, [(0, 0)]).session_id, 0);
    }
}
