//! Posts one body, and decides what the answer means. No message repeats the URL's path or a header's value, which may
//! hold a token.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, Request, StatusCode, Uri};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use percent_encoding::percent_decode_str;

use super::keys::HttpSettings;
use super::limits::{HTTP_ANSWER_BYTES, HTTP_IDLE_TIME, HTTP_RETRY_AFTER_MAX, HTTP_SECRET_BYTES};
use crate::Failure;
use crate::sink::remote::retry::{backoff, describe_chain, excerpt};
use crate::sink::remote::tls::{CertificateCheck, certificate_advice, client_config};

const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

/// Why a request did not succeed.
#[derive(Clone, Debug)]
pub(super) enum PostError {
    /// The same request may succeed later. The server may have said when.
    Retry(String, Option<Duration>),
    /// The body is at fault.
    Reject(String),
    /// The settings are at fault.
    Stop(String),
}

impl PostError {
    pub(super) fn into_failure(self, attempt: u32) -> Failure {
        match self {
            Self::Retry(why, after) => Failure::retry(why, backoff(attempt).max(after.unwrap_or_default())),
            Self::Reject(why) => Failure::reject(why),
            Self::Stop(why) => Failure::fatal(why),
        }
    }
}

pub(super) struct HttpEndpoint {
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    url: Uri,
    /// The scheme, host and port, for messages.
    pub origin: String,
    headers: HeaderMap,
    /// What must be blanked in an answer, because error pages repeat parts of the request.
    secrets: Vec<String>,
    timeout: Duration,
    /// Until when the server has asked to be left alone, and in what words.
    pause: Mutex<Option<(Instant, String)>>,
}

impl HttpEndpoint {
    pub(super) fn new(settings: &HttpSettings) -> Result<Self, String> {
        let (url, login) = parse_url(&settings.remote.url.0).ok_or(
            "sink.url: expected http://HOST:PORT/PATH or https://HOST:PORT/PATH, with special characters written as %XX",
        )?;
        let scheme = url.scheme_str().unwrap_or_default();
        let check = if scheme == "https" { CertificateCheck::IssuerAndName } else { CertificateCheck::Nothing };
        let mut sockets = HttpConnector::new();
        sockets.enforce_http(false);
        sockets.set_nodelay(true);
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(client_config(&settings.remote.tls, check)?)
            .https_or_http()
            .enable_http1()
            .wrap_connector(sockets);
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(HTTP_IDLE_TIME)
            .build(connector);
        let headers = headers(settings, login.as_deref())?;
        Ok(Self {
            secrets: secrets(&url, &headers, login.as_deref()),
            client,
            origin: format!("{scheme}://{}", url.authority().expect("the URL has a host")),
            url,
            headers,
            timeout: settings.remote.timeout,
            pause: Mutex::default(),
        })
    }

    pub(super) async fn post(&self, body: Bytes, idempotency_key: &str) -> Result<(), PostError> {
        self.check_pause()?;
        let mut request = Request::new(Full::new(body));
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.url.clone();
        *request.headers_mut() = self.headers.clone();
        request.headers_mut().insert(IDEMPOTENCY_KEY, idempotency_key.parse().expect("the key is printable ASCII"));

        let origin = &self.origin;
        let deadline = tokio::time::Instant::now() + self.timeout;
        let (head, body) = match tokio::time::timeout_at(deadline, self.client.request(request)).await {
            Ok(Ok(response)) => response.into_parts(),
            Ok(Err(error)) => {
                let why = format!("cannot post to {origin}: {}", describe_chain(&error));
                return Err(match certificate_advice(&error) {
                    Some(advice) => PostError::Stop(format!("{why}; {advice}")),
                    None => PostError::Retry(why, None),
                });
            }
            Err(_) => {
                let why = format!("{origin} did not answer within {:?} (sink.timeout.ms)", self.timeout);
                return Err(PostError::Retry(why, None));
            }
        };
        // The status decides, whatever becomes of the rest.
        let words = tokio::time::timeout_at(deadline, read_start(body)).await.unwrap_or_default();
        if head.status.is_success() { Ok(()) } else { Err(self.classify(head.status, &head.headers, &words)) }
    }

    fn classify(&self, status: StatusCode, headers: &HeaderMap, words: &[u8]) -> PostError {
        let answered = format!("{} answered {status}", self.origin);
        let words = String::from_utf8_lossy(words).into_owned();
        let words = self.secrets.iter().fold(words, |words, secret| words.replace(secret, "…"));
        let with_words = match excerpt(&words).as_str() {
            "" => answered.clone(),
            words => format!("{answered}: {words}"),
        };
        match status.as_u16() {
            // Such an answer may repeat the credentials.
            401 | 403 | 407 => PostError::Stop(format!("{answered}; check the credentials in sink.headers")),
            408 | 429 | 500..=599 => {
                let after = retry_after(headers);
                if let Some(after) = after {
                    let mut pause = self.pause.lock().unwrap_or_else(PoisonError::into_inner);
                    *pause = pause.take().max(Some((Instant::now() + after, with_words.clone())));
                }
                PostError::Retry(with_words, after)
            }
            400..=499 => PostError::Reject(with_words),
            _ => PostError::Stop(format!("{answered}; no redirect is followed, so give the final URL in sink.url")),
        }
    }

    /// `Retry-After` speaks of the server, so it holds back the records of every key.
    fn check_pause(&self) -> Result<(), PostError> {
        let now = Instant::now();
        match &*self.pause.lock().unwrap_or_else(PoisonError::into_inner) {
            Some((until, why)) if now < *until => Err(PostError::Retry(why.clone(), Some(*until - now))),
            _ => Ok(()),
        }
    }
}

/// Returns the URL without its `USER:PASSWORD@`, and that part.
fn parse_url(text: &str) -> Option<(Uri, Option<Vec<u8>>)> {
    let mut parts = text.parse::<Uri>().ok()?.into_parts();
    if !["http", "https"].contains(&parts.scheme.as_ref()?.as_str()) {
        return None;
    }
    let given = parts.authority.take()?;
    let (login, address) = given.as_str().rsplit_once('@').unwrap_or(("", given.as_str()));
    let authority = parts.authority.insert(address.parse().ok()?);
    // A password that holds `/` ends the host early, and would be shown as a port.
    let has_bad_port = authority.as_str() != authority.host() && authority.port_u16().is_none();
    if authority.host().is_empty() || has_bad_port {
        return None;
    }
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let login = (!login.is_empty()).then(|| percent_decode_str(&format!("{user}:{password}")).collect());
    Some((Uri::from_parts(parts).ok()?, login))
}

fn headers(settings: &HttpSettings, login: Option<&[u8]>) -> Result<HeaderMap, String> {
    let mut headers = HeaderMap::new();
    for (line, number) in settings.headers.iter().zip(1..) {
        let parsed = line.0.split_once(':').and_then(|(name, value)| {
            Some((name.trim().parse::<HeaderName>().ok()?, value.trim().parse::<HeaderValue>().ok()?))
        });
        let (name, value) =
            parsed.ok_or_else(|| format!("sink.headers: entry {number} is not `Name: value` on one line"))?;
        if [header::CONTENT_LENGTH, header::TRANSFER_ENCODING, IDEMPOTENCY_KEY].contains(&name) {
            return Err(format!("sink.headers: pinlane sets {name} itself"));
        }
        headers.append(name, value);
    }
    headers.entry(header::CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
    headers
        .entry(header::USER_AGENT)
        .or_insert(HeaderValue::from_static(concat!("pinlane/", env!("CARGO_PKG_VERSION"))));
    if let Some(login) = login {
        let basic = format!("Basic {}", STANDARD.encode(login)).parse().expect("base64 is printable ASCII");
        headers.entry(header::AUTHORIZATION).or_insert(basic);
    }
    Ok(headers)
}

/// Lists the words of the URL's path and query, of the headers' values and of the login, the longest first.
fn secrets(url: &Uri, headers: &HeaderMap, login: Option<&[u8]>) -> Vec<String> {
    let target = url.path_and_query().map_or("", |target| target.as_str());
    let mut texts = vec![Cow::from(target), percent_decode_str(target).decode_utf8_lossy()];
    let private = headers.iter().filter(|(name, _)| **name != header::CONTENT_TYPE && **name != header::USER_AGENT);
    texts.extend(private.map(|(_, value)| value.as_bytes()).chain(login).map(String::from_utf8_lossy));
    let words = texts.iter().flat_map(|text| text.split(['/', '?', '&', '=', ':', ',', ';', ' ']));
    let mut secrets: Vec<_> = words.filter(|word| word.len() >= HTTP_SECRET_BYTES).map(String::from).collect();
    secrets.sort_by_key(|secret| Reverse(secret.len()));
    secrets
}

/// The header holds seconds or a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(header::RETRY_AFTER)?.to_str().ok()?.trim();
    let wait = match text.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok()?,
    };
    Some(wait.min(HTTP_RETRY_AFTER_MAX))
}

async fn read_start(mut body: Incoming) -> Vec<u8> {
    let mut start = Vec::new();
    while start.len() < HTTP_ANSWER_BYTES {
        let Some(Ok(frame)) = body.frame().await else { break };
        start.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
    }
    start
}
