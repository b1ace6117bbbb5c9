//! The codec against another's: the kafka-protocol crate reads our requests and writes our responses.

mod codes;
mod fetch;
mod groups;
mod memory;
mod requests;
mod responses;
mod transactions;

use std::fmt::Debug;

use bytes::Bytes;
use kafka_protocol::messages::{self as theirs, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, StrBytes};
use uuid::Uuid;

use super::*;
use crate::ids::{Address, BrokerId, TopicId};

const CORRELATION: i32 = 77;
const ID: TopicId = TopicId([7; 16]);
const UUID: Uuid = Uuid::from_bytes(ID.0);

fn text<T: From<StrBytes>>(text: &'static str) -> T {
    StrBytes::from_static_str(text).into()
}

/// `value` from version `first` on, and before that the default.
fn since<T: Default>(version: i16, first: i16, value: T) -> T {
    if version >= first { value } else { T::default() }
}

/// `value` from version `first` on, and before that -1, which Kafka has for an unknown epoch or offset.
fn known_since<T: From<i8>>(version: i16, first: i16, value: T) -> T {
    if version >= first { value } else { T::from(-1) }
}

fn address() -> Address {
    Address { host: "host".into(), port: 9092 }
}

fn unhex(hex: &str) -> Vec<u8> {
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
}

/// A few of `bytes` overwritten, often with what makes a count huge or negative, and sometimes cut short.
pub(super) fn damaged(bytes: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..random.usize(1..4) {
        let at = random.usize(..bytes.len());
        let any = [random.u8(..)];
        let patches: [&[u8]; 6] =
            [&any, &any, &[0], &[0xff; 4], &[0x7f, 0xff, 0xff, 0xff], &[0xff, 0xff, 0xff, 0xff, 7]];
        bytes[at..].iter_mut().zip(patches[random.usize(..6)]).for_each(|(byte, new)| *byte = *new);
    }
    bytes.truncate(random.usize(..bytes.len() * 8));
    bytes
}

/// Checks that at each of `versions` they read `request` as `expected`, and use up the frame.
fn reads_as<R: ApiRequest, T: Decodable + HeaderVersion + PartialEq + Debug>(
    request: &R,
    versions: impl IntoIterator<Item = i16>,
    expected: impl Fn(i16) -> T,
) {
    for version in versions {
        let mut out = vec![0xaa];
        encode_request(&mut out, request, version, CORRELATION, "client");
        assert_eq!(out[1..5], (out.len() as u32 - 5).to_be_bytes());
        let mut frame = Bytes::from(out).split_off(5);
        let header = RequestHeader::decode(&mut frame, T::header_version(version)).unwrap();
        let key = theirs::ApiKey::try_from(header.request_api_key).unwrap();
        assert_eq!(format!("{key:?}"), R::API.to_string());
        assert_eq!((header.request_api_version, header.correlation_id), (version, CORRELATION));
        assert_eq!(header.client_id, Some(text("client")));
        assert_eq!(T::decode(&mut frame, version).unwrap(), expected(version), "version {version}");
        assert!(frame.is_empty(), "{} version {version} has bytes to spare", R::API);
    }
}

/// Their frame for a response, without its size. A flexible header gets a tag that no one knows.
fn frame<T: Encodable + HeaderVersion>(response: &T, version: i16) -> Vec<u8> {
    let mut frame = Vec::new();
    let header = ResponseHeader::default().with_correlation_id(CORRELATION);
    header
        .with_unknown_tagged_field(9, Bytes::from_static(b"new"))
        .encode(&mut frame, T::header_version(version))
        .unwrap();
    response.encode(&mut frame, version).unwrap();
    frame
}

/// Checks that at each of `versions` we read their response as ours, refuse it cut short, and survive it damaged.
fn decodes<R: ApiRequest<Response: PartialEq + Debug>, T: Encodable + HeaderVersion>(
    versions: impl IntoIterator<Item = i16>,
    pair: impl Fn(i16) -> (T, R::Response),
) {
    let mut random = fastrand::Rng::with_seed(1);
    for version in versions {
        let (response, expected) = pair(version);
        let frame = frame(&response, version);
        let decode = |frame: &[u8]| decode_response::<R>(frame, version, CORRELATION);
        assert_eq!(decode(&frame), Ok(expected), "version {version}");
        for end in 0..frame.len() {
            assert!(decode(&frame[..end]).is_err(), "{} version {version} cut at {end}", R::API);
        }
        let refused = (0..300).filter(|_| decode(&damaged(&frame, &mut random)).is_err()).count();
        assert!(refused > 0);
    }
}
