//! The messages that open a connection: ApiVersions and SASL.

use std::fmt;

use super::*;

/// Bytes of a SASL exchange. `Debug` hides them.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct AuthBytes(pub Vec<u8>);

impl fmt::Debug for AuthBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

impl Encode for AuthBytes {
    fn encode(&self, w: &mut Writer<'_>) {
        w.put(&self.0);
    }
}

impl Decode for AuthBytes {
    fn decode(r: &mut Reader<'_>) -> Result<Self, Flaw> {
        r.get().map(Self)
    }
}

messages! {
    ApiVersionsRequest: Encode {
        client_software_name: String [3..] = env!("CARGO_PKG_NAME").into(),
        client_software_version: String [3..] = env!("CARGO_PKG_VERSION").into(),
    }
    FinalizedFeature: Decode {
        name: String,
        max_version_level: i16,
        _: i16, // The lowest level.
    }
    ApiVersion: Decode {
        api_key: i16,
        min_version: i16,
        max_version: i16,
    }

    SaslHandshakeRequest: Encode {
        mechanism: String,
    }
    SaslHandshakeResponse: Decode {
        error_code: Code,
        mechanisms: Vec<String>,
    }

    SaslAuthenticateRequest: Encode {
        auth_bytes: AuthBytes,
    }
    SaslAuthenticateResponse: Decode {
        error_code: Code,
        error_message: Option<String>,
        auth_bytes: AuthBytes,
        session_lifetime_ms: i64 [1..],
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ApiVersionsResponse {
    pub error_code: Code,
    pub api_keys: Vec<ApiVersion>,
    pub throttle_time_ms: i32,
    pub finalized_features: Vec<FinalizedFeature>,
}

impl Decode for ApiVersionsResponse {
    fn decode(r: &mut Reader<'_>) -> Result<Self, Flaw> {
        const FINALIZED_FEATURES: usize = 2;
        let error_code = r.get()?;
        let api_keys = r.get()?;
        let throttle_time_ms = if r.version >= 1 { r.get()? } else { 0 };
        let mut finalized_features = Vec::new();
        r.tags_with(|tag, field| {
            if tag == FINALIZED_FEATURES {
                finalized_features = field.get()?;
            }
            Ok(())
        })?;
        Ok(Self { error_code, api_keys, throttle_time_ms, finalized_features })
    }
}

exchange!(ApiVersions: ApiVersionsRequest => ApiVersionsResponse);

impl ApiRequest for SaslHandshakeRequest {
    const API: Api = Api::SaslHandshake;
    type Response = SaslHandshakeResponse;
}

impl ApiResponse for SaslHandshakeResponse {
    fn throttle_ms(&self) -> i32 {
        0
    }
}

impl ApiRequest for SaslAuthenticateRequest {
    const API: Api = Api::SaslAuthenticate;
    type Response = SaslAuthenticateResponse;
}

impl ApiResponse for SaslAuthenticateResponse {
    fn throttle_ms(&self) -> i32 {
        0
    }
}
