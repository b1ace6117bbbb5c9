//! AWS MSK IAM, as a mechanism of its own and as a source of OAUTHBEARER tokens.
//!
//! Both forms send a request that is signed for the action `kafka-cluster:Connect`. The credentials are cached, and
//! each login is signed afresh.

mod credentials;
mod sign;

use std::time::{Duration, SystemTime};

use self::credentials::CredentialChain;
use self::sign::SignedConnect;
use super::bearer::TokenSource;
use super::cache::CredentialCache;
use super::{Mechanism, SaslMessage, variable};
use crate::config::AwsSettings;
use crate::ids::Address;
use crate::net::error::Cause;

pub(super) struct MskIam {
    chain: CredentialChain,
    cache: CredentialCache<reqsign_aws_v4::Credential>,
}

impl MskIam {
    pub(super) fn new(settings: AwsSettings, timeout: Duration) -> Self {
        Self { chain: CredentialChain::new(settings, timeout), cache: CredentialCache::default() }
    }

    /// Signs for the host that `host` makes of the broker's region.
    fn sign(&self, broker: &Address, host: impl FnOnce(&str) -> String) -> Result<SignedConnect, Cause> {
        let region = region_of(&broker.host).map(String::from);
        let region = region.or(variable("AWS_REGION")).or(variable("AWS_DEFAULT_REGION"));
        let Some(region) = region.or_else(|| self.chain.profile_region()) else {
            return Err(Cause::CredentialsDenied("the broker's name holds no AWS region; set AWS_REGION".into()));
        };
        let credential = self.cache.get(|| self.chain.fetch(&region))?;
        SignedConnect::new(&credential, host(&region), &region, SystemTime::now())
    }
}

impl Mechanism for MskIam {
    fn check(&self) -> Result<(), Cause> {
        Ok(())
    }

    fn start(&self, broker: &Address) -> Result<SaslMessage, Cause> {
        let signed = self.sign(broker, |_| broker.host.clone())?;
        // The broker refuses with an error code. Its reply to a success holds only a request id.
        Ok(SaslMessage::last_with_check(signed.to_json().into_bytes(), |_| Ok(())).hiding(signed.secrets()))
    }

    fn can_rotate(&self) -> bool {
        true
    }

    fn discard_credentials(&self) {
        self.cache.discard();
    }
}

impl TokenSource for MskIam {
    fn token(&self, broker: &Address) -> Result<String, Cause> {
        Ok(self.sign(broker, |region| format!("kafka.{region}.amazonaws.com"))?.to_token())
    }

    fn discard_credentials(&self) {
        self.cache.discard();
    }
}

/// Finds the region in a name such as `b-1.orders.x1y2z3.c2.kafka.eu-west-1.amazonaws.com`.
fn region_of(host: &str) -> Option<&str> {
    let host = host.trim_end_matches('.');
    let suffixes = [".amazonaws.com", ".amazonaws.com.cn", ".api.aws", ".on.aws"];
    let region = suffixes.iter().find_map(|suffix| host.strip_suffix(suffix))?.rsplit('.').next()?;
    (region.contains('-') && region.ends_with(|c: char| c.is_ascii_digit())).then_some(region)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_region_comes_from_the_name_of_an_msk_broker() {
        for (host, region) in [
            ("b-1.orders.x1y2z3.c2.kafka.eu-west-1.amazonaws.com", Some("eu-west-1")),
            ("boot-x1.c3.kafka-serverless.us-gov-east-1.amazonaws.com.", Some("us-gov-east-1")),
            ("b-1.orders.x1.c2.kafka.cn-north-1.amazonaws.com.cn", Some("cn-north-1")),
            ("balancer-1.eu-west-1.elb.amazonaws.com", None),
            ("kafka-1.example.com", None),
        ] {
            assert_eq!(super::region_of(host), region);
        }
    }
}
