//! What members of a classic group tell each other inside JoinGroup and SyncGroup.

use super::*;
use crate::wire::WireError;

/// Later versions only add fields at the end, so they read as this one.
const VERSION: i16 = 3;

messages! {
    ConsumerProtocolSubscription: Encode & Decode {
        topics: Vec<TopicName>,
        user_data: Option<Vec<u8>>,
        owned_partitions: Vec<ConsumerProtocolTopic> [1..],
        generation_id: i32 [2..] = -1,
        rack_id: Option<String> [3..],
    }
    ConsumerProtocolAssignment: Encode & Decode {
        assigned_partitions: Vec<ConsumerProtocolTopic>,
        user_data: Option<Vec<u8>>,
    }
    ConsumerProtocolTopic: Encode & Decode {
        topic: TopicName,
        partitions: Vec<i32>,
    }
}

impl ConsumerProtocolSubscription {
    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        to_bytes(self)
    }

    /// A subscription may end where an earlier version does. kafka-go writes the fields of version 0 under version 1.
    pub(crate) fn from_bytes(bytes: &[u8]) -> Result<Self, WireError> {
        let as_version = |version| {
            let [0..0x80, _, fields @ ..] = bytes else { return None };
            let mut r = Reader::new(fields, version, false);
            r.get().ok().filter(|_| r.remaining() == 0)
        };
        from_bytes(bytes)
            .or_else(|flaw| (0..VERSION).find_map(as_version).ok_or(flaw))
            .map_err(|flaw| WireError::MemberPayload { what: "subscription", flaw })
    }
}

impl ConsumerProtocolAssignment {
    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        to_bytes(self)
    }

    /// No bytes at all, which a member gets when the leader leaves it out, are an empty assignment.
    pub(crate) fn from_bytes(bytes: &[u8]) -> Result<Self, WireError> {
        if bytes.is_empty() {
            return Ok(Self::default());
        }
        from_bytes(bytes).map_err(|flaw| WireError::MemberPayload { what: "assignment", flaw })
    }
}

fn to_bytes(payload: &impl Encode) -> Vec<u8> {
    let mut out = VERSION.to_be_bytes().to_vec();
    payload.encode(&mut Writer { out: &mut out, version: VERSION, flexible: false });
    out
}

fn from_bytes<T: Decode>(bytes: &[u8]) -> Result<T, Flaw> {
    let mut r = Reader::new(bytes, 0, false);
    r.version = r.get()?;
    if r.version < 0 { Err(Flaw::Length) } else { r.get() }
}
