//! Replies from a broker. The first bytes of an input choose the request and its version.

use crate::wire::*;

const CORRELATION: i32 = 0;

fn version(api: Api, choice: u8) -> i16 {
    let versions = api.versions();
    versions.start() + i16::from(choice) % (versions.end() - versions.start() + 1)
}

pub(super) fn whole(input: &[u8]) {
    fn decode<R: ApiRequest>(choice: u8, frame: &[u8]) {
        match decode_response::<R>(frame, version(R::API, choice), CORRELATION) {
            Ok(reply) => drop(std::hint::black_box(reply)),
            Err(error) => assert!(error.to_string().contains(&R::API.to_string())),
        }
    }
    const DECODERS: &[fn(u8, &[u8])] = &[
        decode::<AddOffsetsToTxnRequest>,
        decode::<AddPartitionsToTxnRequest>,
        decode::<ApiVersionsRequest>,
        decode::<ConsumerGroupDescribeRequest>,
        decode::<ConsumerGroupHeartbeatRequest>,
        decode::<DescribeGroupsRequest>,
        decode::<EndTxnRequest>,
        decode::<FindCoordinatorRequest>,
        decode::<HeartbeatRequest>,
        decode::<InitProducerIdRequest>,
        decode::<JoinGroupRequest>,
        decode::<LeaveGroupRequest>,
        decode::<ListGroupsRequest>,
        decode::<ListOffsetsRequest>,
        decode::<MetadataRequest>,
        decode::<OffsetCommitRequest>,
        decode::<OffsetFetchRequest>,
        decode::<OffsetForLeaderEpochRequest>,
        decode::<ProduceRequest>,
        decode::<SaslAuthenticateRequest>,
        decode::<SaslHandshakeRequest>,
        decode::<SyncGroupRequest>,
        decode::<TxnOffsetCommitRequest>,
    ];
    if let [api, choice, frame @ ..] = input {
        DECODERS[usize::from(*api) % DECODERS.len()](*choice, frame);
    }
}

/// A reply must read the same in small pieces as in one, and never wait for bytes past its own end.
pub(super) fn fetch(input: &[u8]) {
    let [choice, piece, rest @ ..] = input else { return };
    let version = version(Api::Fetch, *choice);
    // Few inputs would state their own size correctly, so half of them are given it.
    let sized = [&(rest.len() as i32).to_be_bytes(), rest].concat();
    let frame = if piece % 2 == 0 { &sized } else { rest };
    let at_once = stream(version, frame, frame.len());
    assert_eq!(stream(version, frame, usize::from(piece / 2) + 1), at_once);
    if let (items, None) = at_once
        && let Some(size) = frame.first_chunk().map(|size| i32::from_be_bytes(*size))
        && size as usize + 4 <= frame.len()
    {
        assert!(matches!(items.last(), Some(FetchItem::End { .. })), "it waits although the whole reply is there");
    }
}

fn stream(version: i16, frame: &[u8], piece: usize) -> (Vec<FetchItem>, Option<WireError>) {
    let (mut decoder, mut items) = (FetchDecoder::new(version, CORRELATION), Vec::new());
    let (mut taken, mut arrived) = (0, 0);
    while taken <= frame.len() {
        arrived = arrived.clamp(taken, frame.len());
        match decoder.next(&frame[taken..arrived]) {
            Ok(Some((used, item))) => {
                taken += used + if let FetchItem::Partition(partition) = &item { partition.records_len } else { 0 };
                items.push(item);
            }
            Ok(None) if arrived == frame.len() => break,
            Ok(None) => arrived += piece,
            Err(error) => return (items, Some(error)),
        }
    }
    (items, None)
}
