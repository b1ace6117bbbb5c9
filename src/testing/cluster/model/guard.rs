//! Decoding that an absurd count cannot turn into an abort.
//!
//! kafka-protocol reserves space for as many elements as a count claims. So each message is first decoded through a
//! buffer that caps whatever might be a count at what the remaining bytes could hold. A real count that was capped then
//! fails for lack of bytes; any other number comes out wrong, but that first result is thrown away.

use std::ops::Range;

use bytes::{Buf, Bytes, TryGetError};
use kafka_protocol::protocol::Decodable;
use kafka_protocol::protocol::buf::ByteBuf;

use crate::error::BoxError;

pub(super) fn decode<T: Decodable>(bytes: &mut Bytes, version: i16) -> Result<T, BoxError> {
    T::decode(&mut CappedBuffer(bytes.clone()), version)?;
    Ok(T::decode(bytes, version)?)
}

struct CappedBuffer(Bytes);

impl Buf for CappedBuffer {
    fn remaining(&self) -> usize {
        self.0.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.0
    }

    fn advance(&mut self, count: usize) {
        self.0.advance(count);
    }

    fn try_get_i32(&mut self) -> Result<i32, TryGetError> {
        Ok(self.0.try_get_i32()?.min(i32::try_from(self.0.len() + 1).unwrap_or(i32::MAX)))
    }

    /// Varints are read through this, a byte at a time. Those of up to two bytes are too small to do harm.
    fn try_get_u8(&mut self) -> Result<u8, TryGetError> {
        if let [0x80..=0xff, 0x80..=0xff, ..] = *self.0 {
            let claimed = crate::varint::take_unsigned(&mut &*self.0).and_then(|value| usize::try_from(value).ok());
            let requested = claimed.unwrap_or(usize::MAX);
            if requested > self.0.len() {
                return Err(TryGetError { requested, available: self.0.len() });
            }
        }
        self.0.try_get_u8()
    }
}

impl ByteBuf for CappedBuffer {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.0.slice(range)
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        self.0.split_to(size)
    }
}
