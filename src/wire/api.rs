//! The APIs that pinlane speaks, and the choice of a version for each.

use std::fmt;
use std::ops::RangeInclusive;

use super::codec::{Decode, Encode};
use super::{ApiVersionsResponse, TransactionVersion, WireError};

macro_rules! apis {
    ($($name:ident = $key:literal, $versions:expr, flexible from $flexible:expr;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[allow(clippy::enum_variant_names, reason = "these are Kafka's names")]
        pub(crate) enum Api {
            $($name,)*
        }

        impl Api {
            pub(super) const ALL: &[Self] = &[$(Self::$name,)*];

            pub(crate) fn key(self) -> i16 {
                match self {
                    $(Self::$name => $key,)*
                }
            }

            /// The versions that pinlane speaks.
            pub(crate) fn versions(self) -> RangeInclusive<i16> {
                match self {
                    $(Self::$name => $versions,)*
                }
            }

            pub(super) fn is_flexible(self, version: i16) -> bool {
                version >= match self {
                    $(Self::$name => $flexible,)*
                }
            }
        }
    };
}

// The oldest versions are those of Kafka 0.11, which brought the record format and `read_committed`. Services that
// imitate Kafka still offer little more. OffsetForLeaderEpoch is optional, as in Java.
// TxnOffsetCommit names the member, which is what makes it safe, from version 3 (Kafka 2.5).
// ApiVersions stops at 3, which every supported broker answers at the first try.
apis! {
    Produce = 0, 3..=12, flexible from 9;
    Fetch = 1, 4..=18, flexible from 12;
    ListOffsets = 2, 2..=10, flexible from 6;
    Metadata = 3, 4..=13, flexible from 9;
    OffsetCommit = 8, 3..=10, flexible from 8;
    OffsetFetch = 9, 3..=10, flexible from 6;
    FindCoordinator = 10, 1..=6, flexible from 3;
    JoinGroup = 11, 2..=9, flexible from 6;
    Heartbeat = 12, 1..=4, flexible from 4;
    LeaveGroup = 13, 1..=5, flexible from 4;
    SyncGroup = 14, 1..=5, flexible from 4;
    DescribeGroups = 15, 1..=5, flexible from 5;
    ListGroups = 16, 2..=4, flexible from 3;
    SaslHandshake = 17, 1..=1, flexible from 2;
    ApiVersions = 18, 0..=3, flexible from 3;
    InitProducerId = 22, 0..=5, flexible from 2;
    OffsetForLeaderEpoch = 23, 3..=4, flexible from 4;
    AddPartitionsToTxn = 24, 0..=3, flexible from 3;
    AddOffsetsToTxn = 25, 0..=4, flexible from 3;
    EndTxn = 26, 0..=5, flexible from 3;
    TxnOffsetCommit = 28, 3..=5, flexible from 3;
    SaslAuthenticate = 36, 0..=2, flexible from 2;
    ConsumerGroupHeartbeat = 68, 0..=1, flexible from 0;
    ConsumerGroupDescribe = 69, 0..=0, flexible from 0;
}

impl fmt::Display for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

pub(crate) trait ApiRequest: Encode {
    const API: Api;
    type Response: ApiResponse;

    /// Returns the newest version that can carry this request. If a topic lacks an id, that is one that has names.
    fn max_version(&self) -> i16 {
        *Self::API.versions().end()
    }
}

pub(crate) trait ApiResponse: Decode {
    /// Returns for how long the broker asks the client to send nothing more.
    fn throttle_ms(&self) -> i32;
}

/// The versions that one broker speaks. The default value lists no API.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Versions {
    offers: [Option<(i16, i16)>; Api::ALL.len()],
    /// The level of the cluster's feature `transaction.version`.
    transaction_level: i16,
}

impl From<&ApiVersionsResponse> for Versions {
    fn from(reply: &ApiVersionsResponse) -> Self {
        let offers = std::array::from_fn(|index| {
            let offer = reply.api_keys.iter().find(|offer| offer.api_key == Api::ALL[index].key())?;
            Some((offer.min_version, offer.max_version))
        });
        let feature = reply.finalized_features.iter().find(|feature| feature.name == "transaction.version");
        Self { offers, transaction_level: feature.map_or(0, |feature| feature.max_version_level) }
    }
}

impl Versions {
    /// Returns the newest version that both sides speak.
    pub(crate) fn best(&self, api: Api) -> Option<i16> {
        self.newest_in_common(api, *api.versions().end())
    }

    /// An upgraded cluster offers the second protocol's versions before it accepts them, so the feature decides.
    pub(crate) fn transaction_version(&self) -> TransactionVersion {
        let is_offered = |api: Api| self.best(api) > Some(TransactionVersion::V1.newest(api));
        let are_offered = [Api::Produce, Api::TxnOffsetCommit, Api::EndTxn].into_iter().all(is_offered);
        if self.transaction_level >= 2 && are_offered { TransactionVersion::V2 } else { TransactionVersion::V1 }
    }

    /// Returns the newest version that both sides speak and that can carry `request`.
    pub(crate) fn pick<R: ApiRequest>(&self, request: &R) -> Result<i16, WireError> {
        let api = R::API;
        let newest = request.max_version();
        self.newest_in_common(api, newest).ok_or_else(|| {
            let ours = (*api.versions().start(), newest);
            match self.offers[api as usize] {
                Some(theirs) => WireError::NoSharedVersion { api, ours, theirs },
                None => WireError::NotOffered { api, ours },
            }
        })
    }

    fn newest_in_common(&self, api: Api, newest: i16) -> Option<i16> {
        let (min, max) = self.offers[api as usize]?;
        Some(max.min(newest)).filter(|version| *version >= min.max(*api.versions().start()))
    }
}
