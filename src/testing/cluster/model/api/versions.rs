//! ApiVersions, and the versions that one connection was offered.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::{ApiVersion, FinalizedFeatureKey, SupportedFeatureKey};
use kafka_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse};
use kafka_protocol::protocol::StrBytes;

use super::transaction::protocol_of;
use super::{RequestContext, code};
use crate::testing::cluster::model::transactions::TransactionProtocol;
use crate::testing::cluster::model::{Api, FaultScript};

/// A connection is offered all that the model speaks, except where a fault has narrowed that.
#[derive(Default)]
pub(in crate::testing::cluster::model) struct VersionOffer {
    narrowed: HashMap<Api, RangeInclusive<i16>>,
}

impl VersionOffer {
    pub(crate) fn narrowed_by(script: &mut FaultScript, broker: i32) -> Self {
        let narrowed = Api::ALL.iter().filter_map(|&api| Some((api, script.narrow_offer(api, broker)?)));
        Self { narrowed: narrowed.collect() }
    }

    pub(crate) fn range(&self, api: Api) -> RangeInclusive<i16> {
        let known = api.versions();
        let narrowed = self.narrowed.get(&api).unwrap_or(&known);
        *known.start().max(narrowed.start())..=*known.end().min(narrowed.end())
    }

    pub(super) fn answer(&self, context: &RequestContext, _: &ApiVersionsRequest) -> ApiVersionsResponse {
        let response = self.describe(context).with_error_code(code(&context.scripted_error()));
        // A fault that takes away the last version of EndTxn makes this a cluster with the first protocol alone.
        if context.version < 3 || protocol_of(Api::EndTxn, *self.range(Api::EndTxn).end()) == TransactionProtocol::V1 {
            return response;
        }
        let name = StrBytes::from("transaction.version");
        let supported = SupportedFeatureKey::default().with_name(name.clone()).with_min_version(1).with_max_version(2);
        let finalized =
            FinalizedFeatureKey::default().with_name(name).with_min_version_level(2).with_max_version_level(2);
        response
            .with_supported_features(vec![supported])
            .with_finalized_features(vec![finalized])
            .with_finalized_features_epoch(1)
    }

    /// Answers a request in a version that is not on offer.
    pub(crate) fn refuse(&self, context: &RequestContext) -> ApiVersionsResponse {
        self.describe(context).with_error_code(ResponseError::UnsupportedVersion.code())
    }

    fn describe(&self, context: &RequestContext) -> ApiVersionsResponse {
        let offered = Api::ALL.iter().map(|&api| (api, self.range(api)));
        let apis = offered.filter(|(_, versions)| !versions.is_empty()).map(|(api, versions)| {
            // Kafka claims Produce from 0 too, because librdkafka compresses only if it does.
            let min = if api == Api::Produce && *versions.start() == 3 { 0 } else { *versions.start() };
            ApiVersion::default().with_api_key(api.key() as i16).with_min_version(min).with_max_version(*versions.end())
        });
        ApiVersionsResponse::default().with_api_keys(apis.collect()).with_throttle_time_ms(context.throttle_ms())
    }
}
