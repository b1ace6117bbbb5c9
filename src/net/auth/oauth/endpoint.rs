//! Sends one request to a token server, and reads its answer (RFC 6749, section 5).

use std::time::Duration;

use serde_json::Value;
use ureq::http::{Request, StatusCode};

use super::jwt;
use crate::config::Endpoint;
use crate::limits::UNSTATED_TOKEN_LIFETIME;
use crate::net::error::{Cause, quoted, without_secrets};
use crate::net::http::{self, HttpClient, HttpError};

/// The fields of a form that are secret.
const SECRET_FIELDS: [&str; 4] = ["assertion", "client_assertion", "client_secret", "refresh_token"];

pub(super) struct TokenRequest<'a> {
    endpoint: &'a Endpoint,
    headers: Vec<(&'static str, String)>,
    /// The request is a GET if this is empty.
    form: Vec<(&'static str, String)>,
    /// A server may repeat what it was sent, so these are cut out of its words.
    secrets: Vec<String>,
}

pub(super) struct IssuedToken {
    pub token: String,
    pub id_token: Option<String>,
    pub lifetime: Duration,
}

impl<'a> TokenRequest<'a> {
    pub(super) fn to(endpoint: &'a Endpoint) -> Self {
        Self { endpoint, headers: Vec::new(), form: Vec::new(), secrets: Vec::new() }
    }

    pub(super) fn header(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    pub(super) fn field(mut self, name: &'static str, value: impl Into<String>) -> Self {
        let value = value.into();
        if SECRET_FIELDS.contains(&name) {
            self = self.hiding(&value);
        }
        self.form.push((name, value));
        self
    }

    pub(super) fn hiding(mut self, secret: &str) -> Self {
        self.secrets.extend([secret.to_owned(), http::escape(secret)]);
        self
    }

    /// Asks for a token.
    pub(super) fn fetch(self, client: &HttpClient) -> Result<IssuedToken, Cause> {
        let answer: Value = serde_json::from_slice(&self.send(client)?).unwrap_or_default();
        let text = |name: &str| answer[name].as_str().filter(|text| !text.is_empty()).map(String::from);
        let Some(token) = text("access_token").or(text("id_token")) else {
            return Err(Cause::Credentials(self.about("answered without an access_token; check its URL")));
        };
        // Azure's metadata service writes the number as a string.
        let stated = answer["expires_in"].as_u64().or(text("expires_in").and_then(|seconds| seconds.parse().ok()));
        let lifetimes = stated.map(Duration::from_secs).into_iter().chain(jwt::time_left(&token));
        let lifetime = lifetimes.min().unwrap_or(UNSTATED_TOKEN_LIFETIME);
        Ok(IssuedToken { token, id_token: text("id_token"), lifetime })
    }

    /// Returns the body of a successful response.
    pub(super) fn send(&self, client: &HttpClient) -> Result<Vec<u8>, Cause> {
        let mut request = Request::builder().uri(&self.endpoint.0).header("Accept", "application/json");
        if !self.form.is_empty() {
            request = request.method("POST").header("Content-Type", "application/x-www-form-urlencoded");
        }
        for (name, value) in &self.headers {
            request = request.header(*name, value);
        }
        let request = request.body(http::encode_pairs(&self.form).into_bytes());
        let request = request.map_err(|_| Cause::CredentialsDenied(self.about("has a URL that is not valid")))?;
        let response = client.send(request).map_err(|error| match error {
            HttpError::Unusable(_) => Cause::CredentialsDenied(self.about(error)),
            HttpError::TimedOut(_) | HttpError::Unreachable(_) => Cause::Credentials(self.about(error)),
        })?;

        let status = response.status();
        if status.is_success() {
            return Ok(response.into_body());
        }
        let message = self.about(format_args!("answered {status}{}", self.reason(response.body())));
        let may_pass = matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::GONE | StatusCode::TOO_MANY_REQUESTS);
        if may_pass || status.is_server_error() {
            return Err(Cause::Credentials(message));
        }
        Err(Cause::CredentialsDenied(format!("{message}; check its URL, the client's credentials and the scope")))
    }

    /// Returns the standard fields of an error's body, and nothing else of it.
    fn reason(&self, body: &[u8]) -> String {
        let answer: Value = serde_json::from_slice(body).unwrap_or_default();
        let parts: Vec<_> = ["error", "error_description"].iter().filter_map(|name| answer[name].as_str()).collect();
        let reason = without_secrets(&parts.join(": "), &self.secrets);
        if reason.is_empty() { reason } else { format!(" ({})", quoted(&reason)) }
    }

    fn about(&self, what: impl std::fmt::Display) -> String {
        format!("the token server {} {what}", self.endpoint)
    }
}
