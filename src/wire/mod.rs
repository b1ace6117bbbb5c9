//! Kafka's bytes: messages, record batches, compression, and what each error code calls for. Nothing here does I/O.

mod api;
mod batch;
mod code;
mod codec;
mod fetch_reply;
mod frame;
mod messages;
#[cfg(test)]
mod tests;

pub(crate) use api::{Api, ApiRequest, ApiResponse, Versions};
pub(crate) use batch::*;
pub(crate) use code::{Code, Remedy, refusal, remedy};
pub(crate) use codec::millis;
pub(crate) use fetch_reply::{Aborted, FetchDecoder, FetchItem, FetchedPartition};
pub(crate) use frame::{WireError, decode_response, encode_request};
pub(crate) use messages::*;
