//! A blocking HTTP client for the servers that give out credentials or schemas. It runs on helper threads.

use std::net::IpAddr;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ureq::http::{Request, Response, Uri};
use ureq::unversioned::resolver::DefaultResolver;
use ureq::unversioned::transport::{ConnectProxyConnector, Connector, TcpConnector};
use ureq::{Agent, Proxy};

use super::error::quoted;
use super::tls::{self, HttpsConnector, ServerKind, TlsLoader};
use crate::config::{Roots, Secret, StorePasswords, Tls};
use crate::limits::{MAX_CREDENTIAL_REPLY_BYTES, METADATA_CONNECT_TIMEOUT};

pub(super) struct HttpClient {
    server: ServerKind,
    tls: Tls,
    loader: TlsLoader,
    /// The limit on one whole request.
    timeout: Duration,
    max_reply_bytes: usize,
}

/// Why a request got no response. Each message follows the server's name, and none repeats the URL.
#[derive(Debug, thiserror::Error)]
pub(super) enum HttpError {
    #[error("did not answer within {0:?}")]
    TimedOut(Duration),
    #[error("cannot be reached: {0}")]
    Unreachable(String),
    /// Another attempt with the same settings cannot help.
    #[error("cannot be used: {0}")]
    Unusable(String),
}

impl HttpClient {
    /// Makes a client that trusts the system's CAs, which no key replaces.
    pub(super) fn new(timeout: Duration) -> Self {
        let server = ServerKind::Web { ca_key: "the variable SSL_CERT_FILE" };
        Self { server, ..Self::trusting(Roots::System, None, timeout) }
    }

    pub(super) fn trusting(roots: Roots, password: Option<Secret>, timeout: Duration) -> Self {
        let passwords = StorePasswords { trust_store: password, ..StorePasswords::default() };
        let server = ServerKind::Web { ca_key: "https.ca.location" };
        let tls = Tls { roots, identity: None, passwords, verify_hostname: true };
        Self { server, tls, loader: TlsLoader::default(), timeout, max_reply_bytes: MAX_CREDENTIAL_REPLY_BYTES }
    }

    #[cfg(feature = "registry")]
    pub(super) fn for_registry(tls: Tls, timeout: Duration, max_reply_bytes: usize) -> Self {
        let server = ServerKind::Web { ca_key: "schema.registry.ssl.ca.location" };
        Self { server, tls, loader: TlsLoader::default(), timeout, max_reply_bytes }
    }

    /// Reads the trust file and the key store, if there are any, so that a bad one fails at the start.
    pub(super) fn check(&self) -> Result<(), String> {
        if self.tls.roots != Roots::System || self.tls.identity.is_some() {
            self.loader.web_config(self.server, &self.tls)?;
        }
        Ok(())
    }

    /// Returns the response, whatever its status. A redirect is not followed, because it would carry the secrets.
    pub(super) fn send(&self, request: Request<Vec<u8>>) -> Result<Response<Vec<u8>>, HttpError> {
        let agent = self.agent(request.uri())?;
        let result = if request.body().is_empty() && request.method() == "GET" {
            agent.run(request.map(drop))
        } else {
            agent.run(request)
        };
        let (head, mut body) = result.map_err(|error| self.explain(error))?.into_parts();
        let body = body.with_config().limit(self.max_reply_bytes as u64).read_to_vec();
        Ok(Response::from_parts(head, body.map_err(|error| self.explain(error))?))
    }

    fn agent(&self, uri: &Uri) -> Result<Agent, HttpError> {
        // Plain HTTP must work on a system that has no CAs.
        let tls = match uri.scheme_str() {
            Some("https") => self.loader.web_config(self.server, &self.tls),
            _ => tls::distrustful_config(),
        };
        let tls = HttpsConnector(tls.map_err(HttpError::Unreachable)?);
        let connector = ().chain(ConnectProxyConnector::default()).chain(TcpConnector::default()).chain(tls);
        let is_local = is_local(uri.host().unwrap_or_default());
        let config = Agent::config_builder()
            .proxy(if is_local { None } else { Proxy::try_from_env() })
            .timeout_global(Some(self.timeout))
            .timeout_connect(is_local.then_some(METADATA_CONNECT_TIMEOUT))
            .http_status_as_error(false)
            .max_redirects(0)
            .user_agent(USER_AGENT);
        Ok(Agent::with_parts(config.build(), connector, DefaultResolver::default()))
    }

    fn explain(&self, error: ureq::Error) -> HttpError {
        let untrusted = |error: &rustls::Error| match error {
            rustls::Error::InvalidCertificate(problem) => {
                HttpError::Unusable(tls::explain_certificate(problem, self.server))
            }
            other => HttpError::Unreachable(format!("the TLS handshake failed: {other}")),
        };
        match error {
            ureq::Error::Timeout(ureq::Timeout::Connect) => HttpError::Unreachable("connecting timed out".into()),
            ureq::Error::Timeout(_) => HttpError::TimedOut(self.timeout),
            ureq::Error::Rustls(error) => untrusted(&error),
            ureq::Error::Io(error) => match error.get_ref().and_then(|inner| inner.downcast_ref()) {
                Some(error) => untrusted(error),
                None => HttpError::Unreachable(error.to_string()),
            },
            ureq::Error::BadUri(_) | ureq::Error::Http(_) => HttpError::Unusable("its URL is not valid".into()),
            ureq::Error::BodyExceedsLimit(limit) => {
                HttpError::Unusable(format!("its answer is longer than {limit} bytes"))
            }
            other => HttpError::Unreachable(quoted(&other.to_string())),
        }
    }
}

pub(super) const USER_AGENT: &str = concat!("pinlane/", env!("CARGO_PKG_VERSION"));

/// Whether the host is this machine or its cloud's metadata service, which no proxy can reach.
fn is_local(host: &str) -> bool {
    match host.trim_matches(['[', ']']).parse() {
        Ok(IpAddr::V4(address)) => address.is_loopback() || address.is_link_local(),
        Ok(IpAddr::V6(address)) => address.is_loopback() || address.segments().starts_with(&[0xfd00, 0xec2]),
        Err(_) => matches!(host, "localhost" | "metadata.google.internal"),
    }
}

/// Escapes all but the unreserved characters of RFC 3986, which suits both forms and AWS's signatures.
pub(super) fn escape(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    utf8_percent_encode(text, RESERVED).to_string()
}

/// Joins names and values into a query string or a form.
pub(super) fn encode_pairs(pairs: &[(&str, String)]) -> String {
    pairs.iter().map(|(name, value)| format!("{name}={}", escape(value))).collect::<Vec<_>>().join("&")
}
