//! A blocking connection to one broker.

use std::io::{Read, Write};
use std::net::TcpStream;

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::{RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};

pub struct Broker {
    socket: TcpStream,
    pool: Vec<Bytes>,
}

impl Broker {
    pub fn connect(address: &str) -> Self {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_nodelay(true).unwrap();
        Broker { socket, pool: Vec::new() }
    }

    pub fn send<R: Request>(&mut self, request: &R, version: i16) {
        let mut out = BytesMut::new();
        out.put_i32(0);
        let header = RequestHeader::default().with_request_api_key(R::KEY).with_request_api_version(version);
        header
            .with_client_id(Some(StrBytes::from_static_str("floor")))
            .encode(&mut out, R::header_version(version))
            .unwrap();
        request.encode(&mut out, version).unwrap();
        let size = out.len() as i32 - 4;
        out[..4].copy_from_slice(&size.to_be_bytes());
        self.socket.write_all(&out).unwrap();
    }

    pub fn receive<R: Request>(&mut self, version: i16) -> R::Response {
        let mut size = [0; 4];
        self.socket.read_exact(&mut size).unwrap();
        let size = i32::from_be_bytes(size) as usize;
        let free = self.pool.iter().position(Bytes::is_unique);
        let mut buffer = free.map_or_else(BytesMut::new, |i| self.pool.swap_remove(i).try_into_mut().unwrap());
        if buffer.len() < size {
            buffer.resize(size, 0);
        }
        self.socket.read_exact(&mut buffer[..size]).unwrap();
        let buffer = buffer.freeze();
        let mut frame = buffer.slice(..size);
        self.pool.push(buffer);
        ResponseHeader::decode(&mut frame, R::Response::header_version(version)).unwrap();
        R::Response::decode(&mut frame, version).unwrap()
    }
}
