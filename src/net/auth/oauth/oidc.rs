//! Gets tokens with a client secret, a client assertion, a jwt-bearer grant or an Azure managed identity.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::endpoint::TokenRequest;
use super::jwt::{self, JwtKey};
use crate::config::{Assertion, AssertionSettings, Grant, OidcSettings, Secret};
use crate::ids::Address;
use crate::net::auth::bearer::TokenSource;
use crate::net::auth::cache::{CredentialCache, Expiring};
use crate::net::auth::{random_text, read_secret};
use crate::net::error::Cause;
use crate::net::http::{self, HttpClient};

pub(super) const JWT_BEARER_GRANT: &str = "urn:ietf:params:oauth:grant-type:jwt-bearer";
const JWT_CLIENT_ASSERTION: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";

pub(in crate::net::auth) struct OidcTokens {
    settings: OidcSettings,
    client: HttpClient,
    cache: CredentialCache<String>,
}

impl OidcTokens {
    pub(in crate::net::auth) fn new(settings: OidcSettings, timeout: Duration) -> Self {
        let client = HttpClient::trusting(settings.roots.clone(), settings.trust_store_password.clone(), timeout);
        Self { settings, client, cache: CredentialCache::default() }
    }

    /// Makes the request from the secrets as they are now.
    fn request(&self) -> Result<TokenRequest<'_>, Cause> {
        let request = TokenRequest::to(&self.settings.endpoint);
        let request = match &self.settings.grant {
            Grant::AzureManagedIdentity => return Ok(request.header("Metadata", "true")),
            Grant::ClientSecret { id, secret, url_encode } => {
                let id = read_secret(id, "OAuth client id")?;
                let secret = read_secret(secret, "OAuth client secret")?;
                let encode = |text: &str| if *url_encode { http::escape(text) } else { text.to_owned() };
                let basic = BASE64_STANDARD.encode(format!("{}:{}", encode(id.trim()), encode(&secret)));
                let request = request.hiding(&basic).hiding(&secret).header("Authorization", format!("Basic {basic}"));
                request.field("grant_type", "client_credentials")
            }
            Grant::ClientAssertion { id, assertion } => {
                let mut request = request.field("grant_type", "client_credentials");
                if let Some(id) = id {
                    request = request.field("client_id", read_secret(id, "OAuth client id")?.trim());
                }
                request.field("client_assertion_type", JWT_CLIENT_ASSERTION).field("client_assertion", make(assertion)?)
            }
            Grant::JwtBearer(assertion) => {
                request.field("grant_type", JWT_BEARER_GRANT).field("assertion", make(assertion)?)
            }
        };
        Ok(match &self.settings.scope {
            Some(scope) => request.field("scope", scope),
            None => request,
        })
    }
}

impl TokenSource for OidcTokens {
    fn check(&self) -> Result<(), Cause> {
        self.client.check().map_err(Cause::Credentials)?;
        self.request().map(drop)
    }

    fn token(&self, _broker: &Address) -> Result<String, Cause> {
        self.cache.get(|| {
            let issued = self.request()?.fetch(&self.client)?;
            Ok(Expiring { value: issued.token, lifetime: issued.lifetime })
        })
    }

    fn discard_credentials(&self) {
        self.cache.discard();
    }
}

fn make(assertion: &Assertion) -> Result<String, Cause> {
    match assertion {
        Assertion::File(path) => Ok(read_secret(&Secret::File(path.clone()), "assertion")?.trim().into()),
        Assertion::Signed(settings) => sign(settings),
    }
}

/// As in Java, the template overrides the configured claims, and the times override the template.
fn sign(settings: &AssertionSettings) -> Result<String, Cause> {
    let mut header = json!({});
    let mut claims: Value = settings.claims.iter().cloned().collect();
    if let Some(path) = &settings.template {
        let template = read_secret(&Secret::File(path.clone()), "assertion template")?;
        let template: Value = serde_json::from_str(&template)
            .map_err(|error| Cause::Credentials(format!("the assertion template {path:?} is not JSON: {error}")))?;
        for (part, name) in [(&mut header, "header"), (&mut claims, "payload")] {
            for (field, value) in template[name].as_object().into_iter().flatten() {
                part[field] = value.clone();
            }
        }
    }
    let now = jwt::unix_seconds();
    claims["iat"] = now.into();
    claims["nbf"] = now.saturating_sub(settings.valid_since.as_secs()).into();
    claims["exp"] = (now + settings.lifetime.as_secs()).into();
    if settings.include_id {
        claims["jti"] = random_text()?.into();
    }
    let key = JwtKey { key: &settings.key, passphrase: settings.passphrase.as_ref(), algorithm: settings.algorithm };
    key.sign(header, &claims)
}
