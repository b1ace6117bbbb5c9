//! Holds what all the connections of one runtime share: the settings, the SASL mechanism and what brokers have shown.

use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use mio::{Token, Waker};
use rustls::ClientConfig;

use super::auth::rotation::LoginHistory;
use super::auth::{self, LoginProgress, Mechanism, SaslMessage};
use super::connection::Connection;
use super::error::Cause;
use super::task::{Helpers, Task};
use super::tls::TlsLoader;
use crate::config::NetSettings;
use crate::error::{Error, ErrorKind};
use crate::ids::Address;
use crate::limits::CREDENTIAL_TIMEOUT_PART;
use crate::sync::lock;

/// Opens connections with one runtime's settings.
#[derive(Clone)]
pub(crate) struct Connector(Arc<ConnectorState>);

struct ConnectorState {
    settings: NetSettings,
    tls: TlsLoader,
    mechanism: Option<Box<dyn Mechanism>>,
    helper_threads: Arc<AtomicUsize>,
    /// The addresses that have answered a request. A close there says nothing about `security.protocol`.
    proven: Mutex<HashSet<Address>>,
    logins: Mutex<LoginHistory>,
}

/// What one connection presents and trusts.
#[derive(Default)]
pub(super) struct Credentials {
    pub tls: Option<Arc<ClientConfig>>,
    /// The first message of the login.
    pub sasl: Option<SaslMessage>,
}

impl Connector {
    /// Reads every certificate and secret once, so that a bad one fails now. It calls no token provider and no server.
    pub(crate) fn new(settings: &NetSettings) -> Result<Self, Error> {
        let server_timeout = settings.setup_timeout.mul_f64(CREDENTIAL_TIMEOUT_PART);
        let mechanism = settings.security.sasl.as_ref().map(|sasl| auth::mechanism(sasl, server_timeout)).transpose();
        let mechanism = mechanism.map_err(|cause| Error::new(ErrorKind::Config, cause.to_string()))?;
        let connector = Self(Arc::new(ConnectorState {
            settings: settings.clone(),
            tls: TlsLoader::default(),
            mechanism,
            helper_threads: Arc::default(),
            proven: Mutex::default(),
            logins: Mutex::default(),
        }));
        let sasl = connector.0.mechanism.as_ref().and_then(|mechanism| mechanism.check().err());
        let problems: Vec<_> = connector.tls_config().err().into_iter().chain(sasl).map(|p| p.to_string()).collect();
        if problems.is_empty() { Ok(connector) } else { Err(Error::new(ErrorKind::Config, problems.join("\n"))) }
    }

    /// Starts to connect, without blocking. `token` will mark the socket's events; `waker` fires when a helper thread
    /// has finished. The connection must be driven after either.
    pub(crate) fn dial(&self, address: &Address, token: Token, waker: &Arc<Waker>, now: Instant) -> Connection {
        let helpers = self.helpers(waker);
        let security = &self.settings().security;
        let credentials = if security.tls.is_none() && security.sasl.is_none() {
            Task::finished(Ok(Credentials::default()))
        } else {
            let connector = self.clone();
            let address = address.clone();
            helpers.spawn(move || {
                let sasl = connector.first_sasl_message(&address)?;
                Ok(Credentials { tls: connector.tls_config()?, sasl })
            })
        };
        Connection::new(self.clone(), address, token, helpers, credentials, now)
    }

    pub(super) fn helpers(&self, waker: &Arc<Waker>) -> Helpers {
        Helpers { waker: waker.clone(), running: self.0.helper_threads.clone() }
    }

    pub(super) fn settings(&self) -> &NetSettings {
        &self.0.settings
    }

    /// Makes the first message of a re-authentication, on a helper thread.
    pub(super) fn start_login(&self, address: &Address, helpers: &Helpers) -> Task<SaslMessage> {
        let connector = self.clone();
        let address = address.clone();
        helpers.spawn(move || Ok(connector.first_sasl_message(&address)?.expect("only a SASL session expires")))
    }

    /// Blocks. A server's denial of credentials gets the same grace during a rotation as a broker's refusal does.
    fn first_sasl_message(&self, address: &Address) -> Result<Option<SaslMessage>, Cause> {
        let Some(mechanism) = &self.0.mechanism else { return Ok(None) };
        match mechanism.start(address) {
            Err(Cause::CredentialsDenied(why)) => {
                let is_worth_a_retry = self.login_history().note_refusal(Instant::now());
                Err(if is_worth_a_retry { Cause::Credentials(why) } else { Cause::CredentialsDenied(why) })
            }
            other => other.map(Some),
        }
    }

    fn login_history(&self) -> MutexGuard<'_, LoginHistory> {
        lock(&self.0.logins)
    }

    pub(super) fn tls_config(&self) -> Result<Option<Arc<ClientConfig>>, Cause> {
        let settings = self.settings().security.tls.as_ref();
        settings.map(|settings| self.0.tls.client_config(settings)).transpose().map_err(Cause::Credentials)
    }

    /// Remembers how a login ended. A refusal becomes a passing failure if the secret may be in the middle of a rotation.
    pub(super) fn note_login(&self, login: Result<LoginProgress, Cause>, now: Instant) -> Result<LoginProgress, Cause> {
        match (login, &self.0.mechanism) {
            (Ok(LoginProgress::Done(session)), _) => {
                *self.login_history() = LoginHistory::Accepted;
                Ok(LoginProgress::Done(session))
            }
            (Err(Cause::Refused(why)), Some(mechanism)) if mechanism.can_rotate() => {
                mechanism.discard_credentials();
                let is_worth_a_retry = self.login_history().note_refusal(now);
                Err(if is_worth_a_retry { Cause::Outdated(why) } else { Cause::Refused(why) })
            }
            (other, _) => other,
        }
    }

    pub(super) fn is_proven(&self, address: &Address) -> bool {
        lock(&self.0.proven).contains(address)
    }

    pub(super) fn prove(&self, address: &Address) {
        lock(&self.0.proven).insert(address.clone());
    }
}

pub(super) fn resolve(address: &Address, helpers: &Helpers) -> Task<Vec<SocketAddr>> {
    let Address { host, port } = address.clone();
    match host.parse::<IpAddr>() {
        Ok(ip) => Task::finished(Ok(vec![SocketAddr::new(ip, port)])),
        Err(_) => helpers.spawn(move || Ok((host, port).to_socket_addrs()?.collect())),
    }
}
