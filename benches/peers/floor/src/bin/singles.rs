//! Fills a topic with batches of one record, and prints its checksum. It takes a client's command line and
//! `size=BYTES`. librdkafka would spend a request on each batch; this carries one for every partition.

use bytes::{Bytes, BytesMut};
use floor::Broker;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{ProduceRequest, TopicName};
use kafka_protocol::protocol::StrBytes;
use kafka_protocol::records::{Compression, Record, RecordBatchEncoder, RecordEncodeOptions, TimestampType};
use tally::{Event, Job};

const VERSION: i16 = 9;

fn batch(event: &Event) -> Bytes {
    let record = Record {
        transactional: false,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: -1,
        producer_id: -1,
        producer_epoch: -1,
        timestamp_type: TimestampType::Creation,
        offset: 0,
        sequence: -1,
        timestamp: (tally::now_ns() / 1_000_000) as i64,
        key: Some(Bytes::copy_from_slice(&event.key())),
        value: Some(Bytes::copy_from_slice(&event.value)),
        headers: Default::default(),
    };
    let mut out = BytesMut::new();
    let options = RecordEncodeOptions { version: 2, compression: Compression::None };
    RecordBatchEncoder::encode(&mut out, [&record], &options).unwrap();
    out.freeze()
}

fn main() {
    let job = Job::from_args();
    let mut broker = Broker::connect(&job.boot);
    let size = job.get("size").unwrap();
    let topic = TopicProduceData::default().with_name(TopicName(StrBytes::from_string(job.topic.clone())));
    let mut event = Event::default();
    let mut sum = 0;
    for _ in 0..job.records / job.partitions as u64 {
        let batches = (0..job.partitions).map(|partition| {
            event.invent(size);
            sum += tally::checksum(&event.key(), &event.value);
            PartitionProduceData::default().with_index(partition).with_records(Some(batch(&event)))
        });
        let topics = vec![topic.clone().with_partition_data(batches.collect())];
        broker.send(&ProduceRequest::default().with_acks(1).with_timeout_ms(30_000).with_topic_data(topics), VERSION);
        for partition in &broker.receive::<ProduceRequest>(VERSION).responses[0].partition_responses {
            assert_eq!(partition.error_code, 0, "partition {} refused a record", partition.index);
        }
    }
    println!("{sum}");
}
