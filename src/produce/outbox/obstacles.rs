//! Decides when output that waits has to fail, and with which error.

use std::time::{Duration, Instant};

use super::writers::leader;
use crate::client::Metadata;
use crate::error::{Error, ErrorKind};
use crate::ids::{BrokerId, TopicName, TopicPartition};
use crate::limits::MISSING_TOPIC_TIME;
use crate::wire::{Api, Code, refusal};

pub(super) struct Obstacles {
    delivery_timeout: Duration,
    /// The latest thing that went wrong since the last write.
    pub trouble: Option<Error>,
    last_refusal: Option<FinalRefusal>,
}

/// Something that trying again cannot mend. It fails what was waiting then, and later output gets its own try.
struct FinalRefusal {
    error: Error,
    time: Instant,
    /// It concerns only the partitions that this broker leads.
    broker: Option<BrokerId>,
}

impl Obstacles {
    pub(super) fn new(delivery_timeout: Duration) -> Self {
        Self { delivery_timeout, trouble: None, last_refusal: None }
    }

    pub(super) fn refuse(&mut self, error: Error, broker: Option<BrokerId>, now: Instant) {
        self.trouble = Some(error.clone());
        self.last_refusal = Some(FinalRefusal { error, time: now, broker });
    }

    /// Why output that has waited since `since` can never be written.
    pub(super) fn lasting(
        &self,
        metadata: &Metadata,
        topic: &TopicName,
        index: Option<i32>,
        since: Instant,
        now: Instant,
    ) -> Option<Error> {
        if let Some(refused) = self.last_refusal.as_ref().filter(|refused| since <= refused.time) {
            let led_by =
                index.and_then(|index| leader(&metadata.view, &TopicPartition { topic: topic.clone(), index }));
            if refused.broker.is_none() || refused.broker == led_by {
                return Some(refused.error.clone());
            }
        }
        // Older metadata may be from before the topic was created or the ACL was granted.
        let as_of = metadata.as_of().filter(|as_of| *as_of >= since)?;
        if let Some(error) = metadata.refusal(topic) {
            return Some(error.clone());
        }
        // A new topic or partition takes a moment to reach every broker, and a broker that restarts may forget one.
        if as_of < since + MISSING_TOPIC_TIME {
            return None;
        }
        if metadata.missing_for(topic, now).is_some_and(|time| time >= MISSING_TOPIC_TIME) {
            return Some(refusal(Api::Metadata, Code::UNKNOWN_TOPIC_OR_PARTITION));
        }
        let count = metadata.view.partition_count(topic)?;
        let index = index.filter(|index| *index as usize >= count)?;
        let why = format!("there is no such partition; the topic has {count}");
        Some(Error::new(ErrorKind::UnknownTopic, why).in_partition(&TopicPartition { topic: topic.clone(), index }))
    }

    pub(super) fn expiry(&self, since: Instant) -> Instant {
        since + self.delivery_timeout
    }

    pub(super) fn timeout(&self, since: Instant, now: Instant) -> Option<Error> {
        if now < self.expiry(since) {
            return None;
        }
        let why = format!("no broker confirmed the write within {:?} (delivery.timeout.ms)", self.delivery_timeout);
        Some(match &self.trouble {
            Some(trouble) => Error::new(trouble.kind(), why).caused_by(trouble.clone()),
            None => Error::new(ErrorKind::Unreachable, why),
        })
    }
}
