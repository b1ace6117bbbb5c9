//! Signs JSON Web Tokens, and reads the claims of others without verifying them.

use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use der::Decode;
use der::asn1::UintRef;
use rustls::SignatureScheme;
use serde_json::Value;

use crate::config::{JwtAlgorithm, Secret};
use crate::net::error::Cause;
use crate::net::tls;

/// The length of each of the two numbers in an ES256 signature.
const P256_BYTES: usize = 32;

pub(super) fn unix_seconds() -> u64 {
    SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
}

pub(super) fn encode_part(part: impl AsRef<[u8]>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(part)
}

/// Returns the claims, or `null` for a token that is not a JWT.
pub(super) fn claims(token: &str) -> Value {
    let payload = token.split('.').nth(1).unwrap_or_default().trim_end_matches('=');
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(payload).unwrap_or_default()).unwrap_or_default()
}

/// Returns the time until a token's `exp`. There is none if that has passed, which says more about this clock.
pub(super) fn time_left(token: &str) -> Option<Duration> {
    let expiry = Duration::try_from_secs_f64(claims(token)["exp"].as_f64()?).ok()?;
    expiry.checked_sub(SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).ok()?)
}

pub(super) struct JwtKey<'a> {
    pub key: &'a Secret,
    pub passphrase: Option<&'a Secret>,
    pub algorithm: JwtAlgorithm,
}

impl JwtKey<'_> {
    /// Signs a JWT. `header` is an object, to which this adds `alg` and `typ`.
    pub(super) fn sign(&self, mut header: Value, claims: &Value) -> Result<String, Cause> {
        let (name, scheme, kind) = match self.algorithm {
            JwtAlgorithm::Rs256 => ("RS256", SignatureScheme::RSA_PKCS1_SHA256, "an RSA key of 2048 bits or more"),
            JwtAlgorithm::Es256 => {
                ("ES256", SignatureScheme::ECDSA_NISTP256_SHA256, "a P-256 key with its public half")
            }
        };
        let unsuitable = || Cause::Credentials(format!("the assertion is signed with {name}, which needs {kind}"));
        let passphrase = ("sasl.oauthbearer.assertion.private.key.passphrase", self.passphrase);
        let key = tls::signing_key(self.key, "assertion key", passphrase).map_err(Cause::Credentials)?;
        let signer = key.and_then(|key| key.choose_scheme(&[scheme])).ok_or_else(unsuitable)?;

        header["alg"] = name.into();
        if header["typ"].is_null() {
            header["typ"] = "JWT".into();
        }
        let signed = format!("{}.{}", encode_part(header.to_string()), encode_part(claims.to_string()));
        let mut signature = signer.sign(signed.as_bytes()).map_err(|_| unsuitable())?;
        if self.algorithm == JwtAlgorithm::Es256 {
            signature = fixed_width(&signature).ok_or_else(unsuitable)?;
        }
        Ok(format!("{signed}.{}", encode_part(signature)))
    }
}

/// TLS writes an ECDSA signature as a DER sequence, and a JWT as two numbers of a fixed width.
fn fixed_width(signature: &[u8]) -> Option<Vec<u8>> {
    let mut fixed = Vec::new();
    for number in Vec::<UintRef<'_>>::from_der(signature).ok()? {
        fixed.extend(vec![0; P256_BYTES.checked_sub(number.as_bytes().len())?]);
        fixed.extend(number.as_bytes());
    }
    Some(fixed)
}
