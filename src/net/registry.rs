//! Requests to a schema registry: its addresses, its login, and what each kind of answer means. Every call blocks.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use ureq::http::{Request, Uri};

use super::auth::RegistryLogin;
use super::http::{self, HttpClient, HttpError};
use crate::config::{Endpoint, NetSettings, RegistrySettings};

const NO_API: &str = "has no registry's API at that path; check schema.registry.url. Apicurio's ends in \
                      /apis/ccompat/v6, or a later version";

pub(crate) struct RegistryClient {
    urls: Vec<Endpoint>,
    /// The index of the URL that answered last. It is only a hint, so any thread writes it.
    preferred: AtomicUsize,
    login: RegistryLogin,
    headers: Vec<(&'static str, String)>,
    http: HttpClient,
}

/// The message names the registry, and quotes nothing of its answer, which might repeat a secret.
pub(crate) struct RegistryError {
    pub message: String,
    /// Whether the same request may succeed later.
    pub may_pass: bool,
    /// The answer was 404, but not a registry's word that it lacks the thing.
    pub is_unknown_path: bool,
}

#[derive(Deserialize)]
struct RegistryRefusal {
    error_code: u32,
}

impl RegistryClient {
    pub(crate) fn new(settings: RegistrySettings, net: &NetSettings, max_reply_bytes: usize) -> Result<Self, String> {
        let RegistrySettings { urls, credentials, headers, tls } = settings;
        if urls.iter().any(|url| url.to_string().parse::<Uri>().ok().is_none_or(|uri| uri.host().is_none())) {
            return Err("schema.registry.url: is not a valid URL".into());
        }
        let login =
            RegistryLogin::new(credentials, net).map_err(|why| format!("the schema registry's login: {why}"))?;
        let http = HttpClient::for_registry(tls, net.request_timeout, max_reply_bytes);
        http.check().map_err(|why| format!("the schema registry's TLS: {why}"))?;
        let headers = if login.is_bearer() { headers } else { Vec::new() };
        Ok(Self { urls, preferred: AtomicUsize::new(0), login, headers, http })
    }

    /// Fetches the JSON at the path, whose segments it escapes. It returns `None` if the registry says that it has no
    /// such thing, and no other URL has it either, as one that lags would.
    pub(crate) fn get<T: DeserializeOwned>(&self, path: &[&str], query: &str) -> Result<Option<T>, RegistryError> {
        let path: String = path.iter().map(|segment| format!("/{}", http::escape(segment))).collect();
        let first = self.preferred.load(Relaxed);
        let mut outages = Vec::new();
        let mut is_missing = false;
        for index in (first..self.urls.len()).chain(0..first) {
            match self.get_from(&self.urls[index], &format!("{path}{query}")) {
                Err(error) if error.may_pass => outages.push(error),
                Ok(None) => is_missing = true,
                outcome => {
                    self.preferred.store(index, Relaxed);
                    return outcome;
                }
            }
        }
        if is_missing {
            return Ok(None);
        }
        Err(RegistryError {
            message: outages.iter().map(|error| error.message.as_str()).collect::<Vec<_>>().join("; "),
            may_pass: true,
            is_unknown_path: outages.iter().all(|error| error.is_unknown_path),
        })
    }

    /// Checks that a registry answers at the URL and accepts the login. It returns that URL.
    pub(crate) fn probe(&self) -> Result<String, RegistryError> {
        let types: Option<Vec<IgnoredAny>> = self.get(&["schemas", "types"], "")?;
        let url = &self.urls[self.preferred.load(Relaxed)];
        types.map(|_| url.to_string()).ok_or_else(|| failure(url, NO_API, true))
    }

    fn get_from<T: DeserializeOwned>(&self, url: &Endpoint, target: &str) -> Result<Option<T>, RegistryError> {
        let (_scheme, after_scheme) = url.0.split_once("://").unwrap_or_default();
        let authorization = self.login.header(after_scheme.rsplit_once('@').map(|(login, _)| login));
        let authorization = authorization.map_err(|why| failure(url, &format!("needs a login: {why}"), true))?;
        let mut request = Request::get(format!("{url}{target}"))
            .header("Accept", "application/vnd.schemaregistry.v1+json, application/json");
        for (name, value) in self.headers.iter().cloned().chain(authorization.map(|value| ("Authorization", value))) {
            request = request.header(name, value);
        }
        let request = request.body(Vec::new());
        let request = request.map_err(|_| failure(url, "cannot be sent a login with a control character", false))?;
        let response = self.http.send(request);
        let response =
            response.map_err(|why| failure(url, &why.to_string(), !matches!(why, HttpError::Unusable(_))))?;
        let status = response.status();
        match status.as_u16() {
            200 => serde_json::from_slice(response.body())
                .map(Some)
                .map_err(|_| failure(url, "answered with something other than a registry's JSON", true)),
            404 => match serde_json::from_slice(response.body()) {
                Ok(RegistryRefusal { error_code: 40401..=40499 }) => Ok(None),
                // A wrong URL ends here, and so may any request to a proxy whose backends are restarting.
                _ => Err(RegistryError { is_unknown_path: true, ..failure(url, NO_API, true) }),
            },
            401 | 403 => {
                let why = format!("answered {status}; check basic.auth.user.info or the bearer.auth keys");
                Err(failure(url, &why, false))
            }
            code => Err(failure(url, &format!("answered {status}"), matches!(code, 408 | 429 | 500..))),
        }
    }
}

fn failure(url: &Endpoint, why: &str, may_pass: bool) -> RegistryError {
    RegistryError { message: format!("the schema registry at {url} {why}"), may_pass, is_unknown_path: false }
}
