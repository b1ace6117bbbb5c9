//! Reads and writes the commit of partition 0 with its metadata, as another client or a mirror would.

use std::io::{Read, Write};
use std::net::TcpStream;

use bytes::{Buf, BufMut, Bytes};

use crate::support::{Brokers, wait_until};

const OFFSET_COMMIT: i16 = 8;
const OFFSET_FETCH: i16 = 9;

fn put_text(out: &mut Vec<u8>, text: &str) {
    out.put_i16(text.len() as i16);
    out.put_slice(text.as_bytes());
}

fn put_partition(out: &mut Vec<u8>, topic: &str) {
    out.put_i32(1);
    put_text(out, topic);
    out.put_i32(1);
    out.put_i32(0);
}

/// Asks each broker until the coordinator answers, and returns the reply from the partition's number on. Version 3 of
/// both replies ends with an error code.
fn ask_coordinator(kafka: &dyn Brokers, api: i16, topic: &str, body: &[u8]) -> Bytes {
    let mut request = Vec::new();
    request.put_i32(10 + body.len() as i32);
    request.put_i16(api);
    request.put_i16(3);
    request.put_i32(0);
    put_text(&mut request, "");
    request.put_slice(body);
    let ask = |address: &str| {
        let mut socket = TcpStream::connect(address).unwrap();
        socket.write_all(&request).unwrap();
        let mut length = [0; 4];
        socket.read_exact(&mut length).unwrap();
        let mut reply = vec![0; u32::from_be_bytes(length) as usize];
        socket.read_exact(&mut reply).unwrap();
        Bytes::from(reply)
    };
    let mut answer = None;
    wait_until("the coordinator answers", || {
        answer = kafka.bootstrap().split(',').map(ask).find(|reply| reply.ends_with(&[0, 0]));
        answer.is_some()
    });
    answer.unwrap().slice(4 + 4 + 4 + 2 + topic.len() + 4 + 4..)
}

pub fn read(kafka: &dyn Brokers, group: &str, topic: &str) -> (i64, String) {
    let mut body = Vec::new();
    put_text(&mut body, group);
    put_partition(&mut body, topic);
    let mut reply = ask_coordinator(kafka, OFFSET_FETCH, topic, &body);
    let offset = reply.get_i64();
    let length = reply.get_i16().max(0) as usize;
    (offset, String::from_utf8(reply[..length].to_vec()).unwrap())
}

/// The group must have no members.
pub fn write(kafka: &dyn Brokers, group: &str, topic: &str, offset: i64, metadata: &str) {
    let mut body = Vec::new();
    put_text(&mut body, group);
    // No generation, no member, and the broker's own retention time.
    body.put_i32(-1);
    put_text(&mut body, "");
    body.put_i64(-1);
    put_partition(&mut body, topic);
    body.put_i64(offset);
    put_text(&mut body, metadata);
    ask_coordinator(kafka, OFFSET_COMMIT, topic, &body);
}
