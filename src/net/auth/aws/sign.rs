//! Presigns MSK's `Connect` action with Signature Version 4.
//!
//! reqsign cannot do it: it presigns `UNSIGNED-PAYLOAD`, where MSK expects the hash of an empty body.

use std::time::SystemTime;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use reqsign_aws_v4::Credential;
use ring::{digest, hmac};
use serde_json::json;

use crate::net::error::Cause;
use crate::net::http::{USER_AGENT, encode_pairs, escape};

const ALGORITHM: &str = "AWS4-HMAC-SHA256";
const SERVICE: &str = "kafka-cluster";
/// This is how long AWS's own signers make a signature last.
const EXPIRES_SECONDS: &str = "900";
const PAYLOAD_VERSION: &str = "2020_10_22";

pub(super) struct SignedConnect {
    host: String,
    /// The query's parameters, with the signature last.
    parameters: Vec<(&'static str, String)>,
}

impl SignedConnect {
    pub(super) fn new(credential: &Credential, host: String, region: &str, now: SystemTime) -> Result<Self, Cause> {
        let now = der::DateTime::from_system_time(now).map_err(|_| Cause::Credentials("the clock is wrong".into()))?;
        let timestamp = now.to_string().replace(['-', ':'], "");
        let scope = [&timestamp[.."YYYYMMDD".len()], region, SERVICE, "aws4_request"];

        // The signature covers the parameters in the order of their names.
        let mut parameters = vec![
            ("Action", format!("{SERVICE}:Connect")),
            ("X-Amz-Algorithm", ALGORITHM.into()),
            ("X-Amz-Credential", format!("{}/{}", credential.access_key_id, scope.join("/"))),
            ("X-Amz-Date", timestamp.clone()),
            ("X-Amz-Expires", EXPIRES_SECONDS.into()),
        ];
        parameters.extend(credential.session_token.clone().map(|token| ("X-Amz-Security-Token", token)));
        parameters.push(("X-Amz-SignedHeaders", "host".into()));

        let request = format!("GET\n/\n{}\nhost:{host}\n\nhost\n{}", encode_pairs(&parameters), sha256(""));
        let to_sign = format!("{ALGORITHM}\n{timestamp}\n{}\n{}", scope.join("/"), sha256(&request));
        let secret = format!("AWS4{}", credential.secret_access_key).into_bytes();
        let key = scope.iter().fold(secret, |key, part| hmac_sha256(&key, part));
        parameters.push(("X-Amz-Signature", hex(&hmac_sha256(&key, &to_sign))));
        Ok(Self { host, parameters })
    }

    /// Makes the message of the mechanism `AWS_MSK_IAM`.
    pub(super) fn to_json(&self) -> String {
        let mut payload = json!({"version": PAYLOAD_VERSION, "host": self.host, "user-agent": USER_AGENT});
        for (name, value) in &self.parameters {
            payload[name.to_ascii_lowercase()] = value.as_str().into();
        }
        payload.to_string()
    }

    /// Lists what would let a reader log in, as it is sent and as AWS quotes it in a request that it could not verify.
    pub(super) fn secrets(&self) -> impl Iterator<Item = String> {
        let is_secret = |name: &str| matches!(name, "X-Amz-Security-Token" | "X-Amz-Signature");
        let secrets = self.parameters.iter().filter(move |(name, _)| is_secret(name));
        secrets.flat_map(|(_, value)| [value.clone(), escape(value)])
    }

    /// Makes the token for `OAUTHBEARER`.
    pub(super) fn to_token(&self) -> String {
        let agent = encode_pairs(&[("User-Agent", USER_AGENT.into())]);
        BASE64_URL_SAFE_NO_PAD.encode(format!("https://{}/?{}&{agent}", self.host, encode_pairs(&self.parameters)))
    }
}

fn sha256(text: &str) -> String {
    hex(digest::digest(&digest::SHA256, text.as_bytes()).as_ref())
}

fn hmac_sha256(key: &[u8], text: &str) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), text.as_bytes()).as_ref().to_vec()
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    const SESSION_TOKEN: &str = "made/up+token==";

    fn sign(host: &str, time: &str, session_token: Option<&str>) -> SignedConnect {
        let credential = Credential {
            access_key_id: "AKIDEXAMPLE".into(),
            secret_access_key: "made/up+secret".into(),
            session_token: session_token.map(String::from),
            expires_in: None,
        };
        let now = time.parse::<der::DateTime>().unwrap().to_system_time();
        SignedConnect::new(&credential, host.into(), "eu-west-1", now).unwrap()
    }

    /// The URLs are from `generate_auth_token` of aws-msk-iam-sasl-signer-python 1.0.2, up to its user agent.
    #[test]
    fn the_token_equals_that_of_awss_python_signer() {
        const START: &str = "https://kafka.eu-west-1.amazonaws.com/?Action=kafka-cluster%3AConnect\
            &X-Amz-Algorithm=AWS4-HMAC-SHA256\
            &X-Amz-Credential=AKIDEXAMPLE%2F20261225%2Feu-west-1%2Fkafka-cluster%2Faws4_request";
        const WITHOUT_SESSION: &str = "&X-Amz-Date=20261225T213254Z&X-Amz-Expires=900&X-Amz-SignedHeaders=host\
            &X-Amz-Signature=d5eb9c5337e4fbbb3582622b88b1a2052ad815137fb3c747376bff890440df7f";
        const WITH_SESSION: &str = "&X-Amz-Date=20261225T213255Z&X-Amz-Expires=900&X-Amz-SignedHeaders=host\
            &X-Amz-Security-Token=made%2Fup%2Btoken%3D%3D\
            &X-Amz-Signature=e13febd644edab451a9fe4e11b283c3dd904afa4bb376f609e69c8e66a6f8655";
        let sorted_parts = |url: &str| {
            let mut parts: Vec<_> = url.split('&').map(String::from).collect();
            parts.sort();
            parts
        };
        for (time, session_token, expected) in [
            ("2026-12-25T21:32:54Z", None, WITHOUT_SESSION),
            ("2026-12-25T21:32:55Z", Some(SESSION_TOKEN), WITH_SESSION),
        ] {
            let token = sign("kafka.eu-west-1.amazonaws.com", time, session_token).to_token();
            let url = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(token).unwrap()).unwrap();
            let (url, _) = url.split_once("&User-Agent=pinlane%2F").unwrap();
            assert_eq!(sorted_parts(url), sorted_parts(&format!("{START}{expected}")));
        }
    }

    /// The payload is from `AWS4SignedPayloadGenerator` of aws-msk-iam-auth 2.4.0, but for its user agent.
    #[test]
    fn the_payload_equals_that_of_awss_java_library() {
        let host = "b-1.orders.x1y2z3.c2.kafka.eu-west-1.amazonaws.com";
        let expected = json!({
            "action": "kafka-cluster:Connect",
            "host": host,
            "user-agent": USER_AGENT,
            "version": "2020_10_22",
            "x-amz-algorithm": "AWS4-HMAC-SHA256",
            "x-amz-credential": "AKIDEXAMPLE/20261225/eu-west-1/kafka-cluster/aws4_request",
            "x-amz-date": "20261225T213307Z",
            "x-amz-expires": "900",
            "x-amz-security-token": SESSION_TOKEN,
            "x-amz-signature": "77e8c97e1b609943110a27d4f4b77d3d2c2d47d0636ef5e3044257855313d00d",
            "x-amz-signedheaders": "host",
        });
        let payload = sign(host, "2026-12-25T21:33:07Z", Some(SESSION_TOKEN)).to_json();
        assert_eq!(serde_json::from_str::<Value>(&payload).unwrap(), expected);
    }
}
