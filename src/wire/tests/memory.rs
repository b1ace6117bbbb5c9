//! How much memory a reply may take once it is decoded.

use super::super::codec::{Flaw, Writer};
use super::*;
use crate::limits::MAX_REPLY_BYTES;

/// A Metadata reply of version 4 with no brokers, in which `topic` stands `count` times.
fn metadata(count: usize, topic: &[u8]) -> Vec<u8> {
    let head = [CORRELATION.to_be_bytes(), [0; 4], [0; 4]].concat();
    let no_cluster_id_or_controller = [0xff; 6];
    [&head[..], &no_cluster_id_or_controller, &(count as i32).to_be_bytes(), &topic.repeat(count)].concat()
}

/// A topic whose partitions each have three replicas, all in sync.
fn topic(name: &str, partitions: usize) -> Vec<u8> {
    let mut partition = vec![0; 10];
    let mut w = Writer { out: &mut partition, version: 4, flexible: false };
    w.put(&vec![1, 2, 3]);
    w.put(&vec![1, 2, 3]);
    let head = [&[0; 2], &(name.len() as i16).to_be_bytes(), name.as_bytes(), &[0]].concat();
    [&head[..], &(partitions as i32).to_be_bytes(), &partition.repeat(partitions)].concat()
}

fn decode(frame: &[u8]) -> Result<MetadataResponse, WireError> {
    assert!(frame.len() <= MAX_REPLY_BYTES);
    decode_response::<MetadataRequest>(frame, 4, CORRELATION)
}

#[test]
fn the_metadata_of_a_million_partitions_is_read() {
    let reply = decode(&metadata(1000, &topic("", 1000))).unwrap();
    assert_eq!(reply.topics.iter().map(|topic| topic.partitions.len()).sum::<usize>(), 1_000_000);
}

#[test]
fn a_reply_that_would_outgrow_the_limit_is_refused_whether_in_one_array_or_in_many() {
    let too_large = Err(WireError::Malformed { api: Api::Metadata, version: 4, flaw: Flaw::Memory });
    assert_eq!(decode(&metadata(2400, &topic("", 1000))), too_large);

    // The first topic's name is not UTF-8, which goes unnoticed because the count alone is enough for a refusal.
    let mut empty_topics = metadata(11_000_000, &topic("", 0));
    empty_topics[25] = 1;
    empty_topics[26] = 0xff;
    assert_eq!(decode(&empty_topics), too_large);
}

#[test]
fn the_tables_that_metadata_would_fill_count_towards_the_limit() {
    let small = topic("billing.orders.europe.archived", 1);
    assert_eq!(decode(&metadata(200_000, &small)).unwrap().topics.len(), 200_000);
    let too_large = WireError::Malformed { api: Api::Metadata, version: 4, flaw: Flaw::Memory };
    assert_eq!(decode(&metadata(1_000_000, &topic("", 0))).err(), Some(too_large));
}

#[test]
fn the_sets_that_a_members_partitions_would_fill_count_towards_the_limit() {
    let listing = |count| vec![ConsumerProtocolTopic { topic: "orders".into(), partitions: (0..count).collect() }];
    let assignment = |count| ConsumerProtocolAssignment { assigned_partitions: listing(count), user_data: None };
    let read = |count| ConsumerProtocolAssignment::from_bytes(&assignment(count).to_bytes());
    assert!(read(1_000_000) == Ok(assignment(1_000_000)));
    assert_eq!(read(3_000_000).err(), Some(WireError::MemberPayload { what: "assignment", flaw: Flaw::Memory }));

    let subscription = ConsumerProtocolSubscription { owned_partitions: listing(3_000_000), ..Default::default() };
    let refusal = ConsumerProtocolSubscription::from_bytes(&subscription.to_bytes()).err();
    assert_eq!(refusal, Some(WireError::MemberPayload { what: "subscription", flaw: Flaw::Memory }));
}
