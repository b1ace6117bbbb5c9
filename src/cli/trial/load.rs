//! Open-loop load: each record has its time, and a producer that is held up does not move the later ones.

use std::thread;
use std::time::Duration;

use super::arrivals::ValuePrefix;
use super::{Trial, TrialPlan};
use crate::config::ProducerSettings;
use crate::limits::TRIAL_PATIENCE;
use crate::net::Connector;
use crate::wire::Codec;
use crate::{Config, Error, Message, Producer};

pub(super) struct TrialLoad<'a> {
    producer: Producer,
    plan: &'a TrialPlan,
    partitions: usize,
}

impl<'a> TrialLoad<'a> {
    /// Writes an empty record to each partition, so that connecting is not measured and a refusal comes early.
    pub(super) fn connect(config: &Config, plan: &'a TrialPlan, partitions: usize) -> Result<Self, Error> {
        let net = config.settings()?.net;
        let settings = ProducerSettings {
            codec: Codec::None,
            linger: Duration::ZERO,
            delivery_timeout: TRIAL_PATIENCE,
            ..ProducerSettings::default()
        };
        let producer = Producer::start(Connector::new(&net)?, &net, settings)?;
        for partition in (0..).take(partitions) {
            producer.send(Message::to(&plan.topic).partition(partition).value(&[]))?;
        }
        producer.flush().wait()?;
        Ok(Self { producer, plan, partitions })
    }

    /// Returns how many records the brokers confirmed for each partition.
    pub(super) fn send(&self, trial: &Trial) -> Result<Vec<u64>, Error> {
        let TrialPlan { rate, duration, value_bytes, .. } = *self.plan;
        let first = trial.began.elapsed();
        let mut value = vec![b'.'; value_bytes];
        let mut sent = vec![0; self.partitions];
        for (index, partition) in (0..rate * duration.as_secs()).zip((0..self.partitions).cycle()) {
            let planned = first + Duration::from_secs(index) / rate as u32;
            let now = trial.began.elapsed();
            if now > first + duration + LATE {
                break;
            }
            thread::sleep(planned.saturating_sub(now));
            ValuePrefix { trial: trial.id, number: sent[partition], planned: planned.as_nanos() as u64 }
                .write(&mut value);
            self.producer.send(Message::to(&self.plan.topic).partition(partition as i32).value(&value))?;
            sent[partition] += 1;
        }
        self.producer.flush().wait()?;
        Ok(sent)
    }
}

/// How far past the end a producer that has fallen behind goes on.
const LATE: Duration = Duration::from_secs(1);
