//! Requests and responses, under Kafka's names, with the fields that pinlane needs.
//!
//! A topic in a request carries both its name and its id. In a response, whichever the version lacks is empty.

mod connection;
mod consumer_protocol;
mod describe;
mod group;
mod log;
mod metadata;
mod offsets;
mod produce;
mod transaction;

pub(crate) use connection::*;
pub(crate) use consumer_protocol::*;
pub(crate) use describe::*;
pub(crate) use group::*;
pub(crate) use log::*;
pub(crate) use metadata::*;
pub(crate) use offsets::*;
pub(crate) use produce::*;
pub(crate) use transaction::*;

use super::codec::{Decode, Encode, Flaw, Reader, Writer, messages};
use super::{Api, ApiRequest, ApiResponse, Code};
use crate::ids::{Address, BrokerId, NO_EPOCH, TopicId, TopicName};

const NO_BROKER: BrokerId = BrokerId(-1);

/// Ties a request to its response, which has a `throttle_time_ms`.
macro_rules! exchange {
    ($api:ident: $request:ty => $response:ty $(, $max_version:item)?) => {
        impl ApiRequest for $request {
            const API: Api = Api::$api;
            type Response = $response;
            $($max_version)?
        }

        impl ApiResponse for $response {
            fn throttle_ms(&self) -> i32 {
                self.throttle_time_ms
            }
        }
    };
}

use exchange;

/// Returns the newest version of `api` if every topic has an id, and otherwise the last version that has names.
fn newest_for(api: Api, last_by_name: i16, mut ids: impl Iterator<Item = TopicId>) -> i16 {
    if ids.any(|id| id == TopicId::NONE) { last_by_name } else { *api.versions().end() }
}

/// Reads an array that answers a request for one group.
fn only_group<T: Decode>(r: &mut Reader<'_>) -> Result<T, Flaw> {
    if r.length()? == Some(1) { r.get() } else { Err(Flaw::Groups) }
}

impl Decode for Address {
    fn decode(r: &mut Reader<'_>) -> Result<Self, Flaw> {
        Ok(Self { host: r.get()?, port: r.get()? })
    }
}
