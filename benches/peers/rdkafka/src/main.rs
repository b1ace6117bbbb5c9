//! librdkafka as a peer. Settings are librdkafka's own. A drain uses its batch call, which is the faster.

use std::slice::from_raw_parts;
use std::time::Duration;

use rdkafka::bindings as c;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Message, Offset, TopicPartitionList};
use tally::{Job, Tally};

fn drain(consumer: &BaseConsumer, tally: &mut Tally) {
    let mut messages = vec![std::ptr::null_mut(); 1000];
    // SAFETY: the consumer outlives its queue, and each message is read only before it is destroyed.
    unsafe {
        let queue = c::rd_kafka_queue_get_consumer(consumer.client().native_ptr());
        loop {
            let got = c::rd_kafka_consume_batch_queue(queue, 10, messages.as_mut_ptr(), messages.len());
            for &pointer in &messages[..got.max(0) as usize] {
                let message = &*pointer;
                if message.err as i32 == 0 {
                    let key = from_raw_parts(message.key.cast(), message.key_len);
                    tally.record_or_exit(message.partition, key, from_raw_parts(message.payload.cast(), message.len));
                }
                c::rd_kafka_message_destroy(pointer);
            }
        }
    }
}

fn main() {
    let job = Job::from_args();
    let mut config = peer_rdkafka::config(&job);
    config.set("group.id", "peer").set("enable.auto.commit", "false").set("enable.auto.offset.store", "false");
    config.set("check.crcs", "true").set("isolation.level", job.isolation());
    config.extend(job.settings.iter().cloned());
    let consumer: BaseConsumer = config.create().unwrap();
    let mut list = TopicPartitionList::new();
    for partition in 0..job.partitions {
        let from = if job.is_live() { Offset::End } else { Offset::Beginning };
        list.add_partition_offset(&job.topic, partition, from).unwrap();
    }
    consumer.assign(&list).unwrap();

    let mut tally = Tally::new(&job);
    if !job.is_live() {
        return drain(&consumer, &mut tally);
    }
    loop {
        if let Some(Ok(message)) = consumer.poll(Duration::from_millis(100)) {
            tally.record_or_exit(message.partition(), message.key().unwrap(), message.payload().unwrap());
        }
    }
}
