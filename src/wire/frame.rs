//! Writes and checks the size and the header around a message.

use super::codec::{Flaw, Reader, Writer};
use super::{Api, ApiRequest, Code};
use crate::error::{Error, ErrorKind};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum WireError {
    #[error(
        "the broker speaks {api} versions {} to {} and pinlane {} to {}; it is tested on Kafka 2.8 and later",
        theirs.0, theirs.1, ours.0, ours.1
    )]
    NoSharedVersion { api: Api, ours: (i16, i16), theirs: (i16, i16) },
    #[error("the broker offers no version of {api} and pinlane needs one from {} to {}", ours.0, ours.1)]
    NotOffered { api: Api, ours: (i16, i16) },
    #[error("the reply to {api} v{version} is malformed: {flaw}")]
    Malformed { api: Api, version: i16, flaw: Flaw },
    #[error("the reply to {api} has correlation id {found} and not {expected}")]
    Correlation { api: Api, expected: i32, found: i32 },
    #[error("the reply to {api} claims an impossible size of {size} bytes")]
    Size { api: Api, size: i32 },
    #[error("a group member's {what} is malformed: {flaw}")]
    MemberPayload { what: &'static str, flaw: Flaw },
}

impl From<WireError> for Error {
    fn from(error: WireError) -> Self {
        Self::new(ErrorKind::Broker, error.to_string())
    }
}

/// Appends a whole frame, size included.
pub(crate) fn encode_request<R: ApiRequest>(
    out: &mut Vec<u8>,
    request: &R,
    version: i16,
    correlation: i32,
    client_id: &str,
) {
    debug_assert!(R::API.versions().contains(&version), "{} has no version {version}", R::API);
    let start = out.len();
    // The client id keeps its two-byte length even in a flexible header.
    let mut w = Writer { out, version, flexible: false };
    w.put(&0_i32);
    w.put(&R::API.key());
    w.put(&version);
    w.put(&correlation);
    w.text(Some(client_id));
    w.flexible = R::API.is_flexible(version);
    w.tags();
    w.put(request);
    let size = (out.len() - start - 4) as i32;
    out[start..start + 4].copy_from_slice(&size.to_be_bytes());
}

/// Decodes a frame without its size. Bytes after the last field are ignored, as Kafka's own client ignores them.
///
/// A broker that finds an ApiVersions request too new answers `UNSUPPORTED_VERSION` in version 0, with the versions
/// of ApiVersions that it does speak. That decodes like any other reply.
pub(crate) fn decode_response<R: ApiRequest>(
    frame: &[u8],
    version: i16,
    correlation: i32,
) -> Result<R::Response, WireError> {
    let api = R::API;
    let malformed = |flaw| WireError::Malformed { api, version, flaw };
    let mut r = Reader::new(frame, version, api.is_flexible(version));
    let found = r.get().map_err(malformed)?;
    if found != correlation {
        return Err(WireError::Correlation { api, expected: correlation, found });
    }
    if api != Api::ApiVersions {
        r.tags().map_err(malformed)?;
    } else if r.bytes.starts_with(&Code::UNSUPPORTED_VERSION.0.to_be_bytes())
        && let Ok(refusal) = Reader::new(r.bytes, 0, false).get()
    {
        return Ok(refusal);
    }
    r.get().map_err(malformed)
}
