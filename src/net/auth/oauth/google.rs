//! Gets tokens for Google's Managed Service for Apache Kafka, from the application default credentials.
//!
//! The broker wants a Google access token inside something shaped like a JWT, which also names the account.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Value, json};

use super::endpoint::{IssuedToken, TokenRequest};
use super::jwt::{self, JwtKey};
use super::oidc::JWT_BEARER_GRANT;
use crate::config::{Endpoint, JwtAlgorithm, Secret};
use crate::ids::Address;
use crate::net::auth::bearer::TokenSource;
use crate::net::auth::cache::{CredentialCache, Expiring};
use crate::net::auth::{read_secret, variable};
use crate::net::error::{Cause, quoted};
use crate::net::http::HttpClient;

const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
const DEFAULT_TOKEN_URI: &str = "https://oauth2.googleapis.com/token";
const PRINCIPAL_VARIABLE: &str = "GOOGLE_MANAGED_KAFKA_AUTH_PRINCIPAL";
/// This is the longest that Google lets an assertion last.
const ASSERTION_SECONDS: u64 = 3600;

pub(in crate::net::auth) struct GoogleTokens {
    client: HttpClient,
    cache: CredentialCache<String>,
}

/// An access token, and the account's email address if it is known.
type AccountToken = (IssuedToken, Option<String>);

impl GoogleTokens {
    pub(in crate::net::auth) fn new(timeout: Duration) -> Self {
        Self { client: HttpClient::new(timeout), cache: CredentialCache::default() }
    }

    fn fetch(&self) -> Result<Expiring<String>, Cause> {
        let (issued, email) = match CredentialsFile::find()? {
            Some(file) if file.kind() == "service_account" => self.as_service_account(&file)?,
            Some(file) => self.as_user(&file)?,
            None => self.as_this_machine()?,
        };
        let Some(email) = variable(PRINCIPAL_VARIABLE).or(email) else {
            let why = format!("the Google credentials name no account; set {PRINCIPAL_VARIABLE} to its email address");
            return Err(Cause::CredentialsDenied(why));
        };
        let now = jwt::unix_seconds();
        let header = json!({"typ": "JWT", "alg": "GOOG_OAUTH2_TOKEN"});
        let claims =
            json!({"exp": now.saturating_add(issued.lifetime.as_secs()), "iat": now, "scope": "kafka", "sub": email});
        let parts = [header.to_string(), claims.to_string(), issued.token].map(jwt::encode_part);
        Ok(Expiring { value: parts.join("."), lifetime: issued.lifetime })
    }

    fn as_service_account(&self, file: &CredentialsFile) -> Result<AccountToken, Cause> {
        let endpoint = file.endpoint();
        let email = file.field("client_email")?;
        let now = jwt::unix_seconds();
        let claims =
            json!({"iss": email, "scope": SCOPE, "aud": endpoint.0, "iat": now, "exp": now + ASSERTION_SECONDS});
        let header = file.field("private_key_id").map_or(json!({}), |id| json!({"kid": id}));
        let key = Secret::Literal(file.field("private_key")?.into());
        let assertion = JwtKey { key: &key, passphrase: None, algorithm: JwtAlgorithm::Rs256 }.sign(header, &claims)?;
        let request = TokenRequest::to(&endpoint).field("grant_type", JWT_BEARER_GRANT).field("assertion", assertion);
        Ok((request.fetch(&self.client)?, Some(email.into())))
    }

    /// Uses what `gcloud auth application-default login` has stored.
    fn as_user(&self, file: &CredentialsFile) -> Result<AccountToken, Cause> {
        let endpoint = file.endpoint();
        let mut request = TokenRequest::to(&endpoint).field("grant_type", "refresh_token");
        for name in ["client_id", "client_secret", "refresh_token"] {
            request = request.field(name, file.field(name)?);
        }
        let issued = request.fetch(&self.client)?;
        let identity = jwt::claims(issued.id_token.as_deref().unwrap_or_default());
        Ok((issued, identity["email"].as_str().map(String::from)))
    }

    /// Asks the metadata server of Compute Engine, GKE or Cloud Run.
    fn as_this_machine(&self) -> Result<AccountToken, Cause> {
        const ADVICE: &str = "outside Google Cloud, set GOOGLE_APPLICATION_CREDENTIALS to a service account's key file";
        if variable("NO_GCE_CHECK").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
            return Err(Cause::CredentialsDenied(format!("there are no Google credentials; {ADVICE}")));
        }
        let host = variable("GCE_METADATA_HOST").unwrap_or_else(|| "metadata.google.internal".into());
        let [token, email] = ["token", "email"]
            .map(|item| Endpoint(format!("http://{host}/computeMetadata/v1/instance/service-accounts/default/{item}")));
        let request = |endpoint| TokenRequest::to(endpoint).header("Metadata-Flavor", "Google");
        let issued = request(&token).fetch(&self.client).map_err(|cause| match cause {
            Cause::Credentials(why) => Cause::Credentials(format!("{why}; {ADVICE}")),
            other => other,
        })?;
        let email = request(&email).send(&self.client)?;
        Ok((issued, Some(String::from_utf8_lossy(&email).trim().into())))
    }
}

impl TokenSource for GoogleTokens {
    fn check(&self) -> Result<(), Cause> {
        CredentialsFile::find().map(drop)
    }

    fn token(&self, _broker: &Address) -> Result<String, Cause> {
        self.cache.get(|| self.fetch())
    }

    fn discard_credentials(&self) {
        self.cache.discard();
    }
}

struct CredentialsFile {
    path: PathBuf,
    content: Value,
}

impl CredentialsFile {
    /// Reads the file that the environment names, or else gcloud's if there is one.
    fn find() -> Result<Option<Self>, Cause> {
        let gcloud =
            variable("CLOUDSDK_CONFIG").map(PathBuf::from).or(env::home_dir().map(|home| home.join(".config/gcloud")));
        let gclouds_file = gcloud.map(|folder| folder.join("application_default_credentials.json"));
        let named = variable("GOOGLE_APPLICATION_CREDENTIALS").map(PathBuf::from);
        let Some(path) = named.or(gclouds_file.filter(|path| path.exists())) else { return Ok(None) };

        let text = read_secret(&Secret::File(path.clone()), "Google credentials")?;
        let file = Self { content: serde_json::from_str(&text).unwrap_or_default(), path };
        match file.field("type")? {
            "service_account" | "authorized_user" => Ok(Some(file)),
            other => Err(file.problem(&format!(
                "is of the type {}, and only service_account and authorized_user are supported; have a sidecar keep \
                 sasl.oauthbearer.token.file fresh",
                quoted(other)
            ))),
        }
    }

    fn kind(&self) -> &str {
        self.field("type").unwrap_or_default()
    }

    fn endpoint(&self) -> Endpoint {
        Endpoint(self.field("token_uri").unwrap_or(DEFAULT_TOKEN_URI).into())
    }

    fn field(&self, name: &str) -> Result<&str, Cause> {
        let value = self.content[name].as_str().filter(|value| !value.is_empty());
        value.ok_or_else(|| self.problem(&format!("is not JSON with the field `{name}`")))
    }

    fn problem(&self, what: &str) -> Cause {
        Cause::Credentials(format!("the Google credentials file {:?} {what}", self.path))
    }
}
