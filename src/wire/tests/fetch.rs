use theirs::fetch_response as their;

use super::*;
use crate::wire::codec::Flaw;

type Items = Vec<(FetchItem, Vec<u8>)>;

/// A frame with its size, and the items and records in it. Topics without partitions lie around the others.
fn reply(v: i16) -> (Vec<u8>, Items) {
    let mut items =
        vec![(FetchItem::Head { throttle_ms: 9, code: since(v, 7, Code(70)), session_id: since(v, 7, 5) }, vec![])];
    let mut topics = Vec::new();
    for (number, (name, count)) in [("none", 0), ("a", 3), ("none", 0), ("b", 1), ("none", 0)].into_iter().enumerate() {
        let topic_id = since(v, 13, TopicId([number as u8; 16]));
        let partitions = (0..count).map(|index| {
            let records = vec![0xf0; [200, 0, 1][index as usize]];
            let moved = index == 1 && v >= 12;
            let aborted = vec![Aborted { producer_id: 8, first_offset: 30 }; 2 * usize::from(index == 0)];
            let transaction = their::AbortedTransaction::default().with_producer_id(8.into()).with_first_offset(30);
            let leader = their::LeaderIdAndEpoch::default();
            let partition = their::PartitionData::default()
                .with_partition_index(index)
                .with_error_code(index as i16)
                .with_high_watermark(50)
                .with_last_stable_offset(45)
                .with_log_start_offset(known_since(v, 5, 10))
                .with_current_leader(if moved { leader.with_leader_id(2.into()).with_leader_epoch(3) } else { leader })
                .with_aborted_transactions((index != 1).then(|| vec![transaction; aborted.len()]))
                .with_preferred_read_replica(known_since(v, 11, index - 1).into())
                .with_records((index != 1).then(|| records.clone().into()))
                .with_unknown_tagged_field(7, "new".into());
            let expected = FetchedPartition {
                topic_id,
                topic_name: (v < 13).then(|| name.into()),
                index,
                code: Code(index as i16),
                high_watermark: 50,
                last_stable_offset: 45,
                log_start_offset: known_since(v, 5, 10),
                aborted,
                preferred_replica: (index > 0 && v >= 11).then_some(BrokerId(index - 1)),
                records_len: records.len(),
            };
            items.push((FetchItem::Partition(expected), records));
            items.push((FetchItem::PartitionEnd { leader: moved.then_some((BrokerId(2), 3)) }, vec![]));
            partition
        });
        let topic = their::FetchableTopicResponse::default().with_partitions(partitions.collect());
        let topic = topic.with_unknown_tagged_field(1, "new".into());
        topics.push(if v < 13 {
            topic.with_topic(text(name))
        } else {
            topic.with_topic_id(Uuid::from_bytes(topic_id.0))
        });
    }
    items.push((FetchItem::End { endpoints: since(v, 16, vec![(BrokerId(2), address(), None)]) }, vec![]));
    let endpoint = their::NodeEndpoint::default().with_node_id(2.into()).with_host(text("host")).with_port(9092);
    let response = theirs::FetchResponse::default()
        .with_throttle_time_ms(9)
        .with_error_code(since(v, 7, 70))
        .with_session_id(since(v, 7, 5));
    (sized(&frame(&response.with_responses(topics).with_node_endpoints(since(v, 16, vec![endpoint])), v)), items)
}

fn sized(frame: &[u8]) -> Vec<u8> {
    [&(frame.len() as u32).to_be_bytes(), frame].concat()
}

/// Decodes as a fetcher does, from a stream that has arrived up to each of `cuts` in turn and then whole. Returns the
/// items and the bytes that they took.
fn decode(version: i16, stream: &[u8], cuts: impl IntoIterator<Item = usize>) -> Result<(Items, usize), WireError> {
    let mut decoder = FetchDecoder::new(version, CORRELATION);
    let mut items = Items::new();
    let mut at = 0;
    for cut in cuts.into_iter().chain([stream.len()]) {
        while let Some(input) = stream.get(at..cut)
            && let Some((used, item)) = decoder.next(input)?
        {
            let mut length = 0;
            if let FetchItem::Partition(partition) = &item {
                assert!(partition.aborted.capacity() * size_of::<Aborted>() <= input.len());
                length = partition.records_len;
            }
            items.push((item, stream[at + used..].iter().copied().take(length).collect()));
            at += used + length;
        }
    }
    Ok((items, at))
}

#[test]
fn a_reply_decodes_alike_wherever_it_is_cut_and_leaves_what_follows() {
    for version in Api::Fetch.versions() {
        let (frame, items) = reply(version);
        let stream = [&frame[..], b"the next reply"].concat();
        let expected = Ok((items, frame.len()));
        for cut in 0..=frame.len() {
            assert_eq!(decode(version, &stream, [cut]), expected, "version {version} cut at {cut}");
        }
        assert_eq!(decode(version, &stream, 0..stream.len()), expected, "version {version} byte by byte");
    }
}

#[test]
fn a_frame_of_the_wrong_size_is_refused_even_when_more_bytes_follow() {
    for version in Api::Fetch.versions() {
        let (mut stream, _) = reply(version);
        let right = stream.len() - 4;
        stream.extend([0; 8]);
        for size in (4..right + 8).filter(|size| *size != right) {
            stream[..4].copy_from_slice(&(size as u32).to_be_bytes());
            let flaw = if size < right { Flaw::Truncated } else { Flaw::Leftover };
            assert_eq!(decode(version, &stream, []), Err(WireError::Malformed { api: Api::Fetch, version, flaw }));
        }
    }
}

#[test]
fn what_is_not_our_reply_is_refused_from_its_first_bytes() {
    for start in [*b"HTTP", [0xff; 4], [0; 4]] {
        assert_eq!(decode(12, &start, []), Err(WireError::Size { api: Api::Fetch, size: i32::from_be_bytes(start) }));
    }
    let other = WireError::Correlation { api: Api::Fetch, expected: CORRELATION, found: 1 };
    assert_eq!(decode(12, &unhex("0000100000000001"), []), Err(other));
}

#[test]
fn a_damaged_reply_ends_or_fails_within_its_frame() {
    let mut random = fastrand::Rng::with_seed(2);
    for version in Api::Fetch.versions() {
        let (frame, _) = reply(version);
        for _ in 0..1000 {
            let stream = sized(&damaged(&frame[4..], &mut random));
            if let Ok((items, used)) = decode(version, &stream, [random.usize(..stream.len())]) {
                assert!(matches!(items.last(), Some((FetchItem::End { .. }, _))) && used == stream.len());
            }
        }
    }
}
