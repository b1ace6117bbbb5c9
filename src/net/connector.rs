//! Holds what all the connections of one runtime share: the settings, the SASL mechanism and what brokers have shown.

use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use mio::{Token, Waker};
use rustls::ClientConfig;

use super::auth::rotation::LoginHistory;
use super::auth::{self, LoginProgress, Mechanism, SaslMessage};
use super::connection::Connection;
use super::error::Cause;
use super::task::{Helpers, Task};
use super::tls::{self, SystemRoots};
use crate::config::NetSettings;
use crate::error::{Error, ErrorKind};
use crate::ids::Address;

/// Opens connections with one runtime's settings.
#[derive(Clone)]
pub(crate) struct Connector(Arc<ConnectorState>);

struct ConnectorState {
    settings: NetSettings,
    system_roots: SystemRoots,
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
    /// Reads every certificate and secret once, so that a bad one fails now. It calls no token provider.
    pub(crate) fn new(settings: &NetSettings) -> Result<Self, Error> {
        let connector = Self(Arc::new(ConnectorState {
            settings: settings.clone(),
            system_roots: SystemRoots::default(),
            mechanism: settings.security.sasl.as_ref().map(auth::mechanism),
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
                let sasl = connector.0.mechanism.as_ref().map(|mechanism| mechanism.start(&address)).transpose()?;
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
        helpers.spawn(move || connector.0.mechanism.as_ref().expect("only a SASL session expires").start(&address))
    }

    pub(super) fn tls_config(&self) -> Result<Option<Arc<ClientConfig>>, Cause> {
        let settings = self.settings().security.tls.as_ref();
        settings
            .map(|settings| tls::client_config(settings, &self.0.system_roots))
            .transpose()
            .map_err(Cause::Credentials)
    }

    /// Remembers how a login ended. A refusal becomes a passing failure if the secret may be in the middle of a rotation.
    pub(super) fn note_login(&self, login: Result<LoginProgress, Cause>, now: Instant) -> Result<LoginProgress, Cause> {
        let mut history = self.0.logins.lock().unwrap_or_else(PoisonError::into_inner);
        let can_rotate = self.0.mechanism.as_ref().is_some_and(|mechanism| mechanism.can_rotate());
        match login {
            Ok(LoginProgress::Done(_)) => {
                *history = LoginHistory::Accepted;
                login
            }
            Err(Cause::Refused(why)) if can_rotate => {
                let is_worth_a_retry = history.note_refusal(now);
                Err(if is_worth_a_retry { Cause::Outdated(why) } else { Cause::Refused(why) })
            }
            _ => login,
        }
    }

    pub(super) fn is_proven(&self, address: &Address) -> bool {
        self.0.proven.lock().unwrap_or_else(PoisonError::into_inner).contains(address)
    }

    pub(super) fn prove(&self, address: &Address) {
        self.0.proven.lock().unwrap_or_else(PoisonError::into_inner).insert(address.clone());
    }
}

pub(super) fn resolve(address: &Address, helpers: &Helpers) -> Task<Vec<SocketAddr>> {
    let Address { host, port } = address.clone();
    match host.parse::<IpAddr>() {
        Ok(ip) => Task::finished(Ok(vec![SocketAddr::new(ip, port)])),
        Err(_) => helpers.spawn(move || Ok((host, port).to_socket_addrs()?.collect())),
    }
}
