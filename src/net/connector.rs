//! What all the connections of one runtime share.

use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use mio::{Token, Waker};
use rustls::ClientConfig;

use super::certificates::{self, SystemRoots};
use super::connection::Connection;
use super::error::Cause;
use super::login::Progress;
use super::rotation::{self, Standing};
use super::sasl::{self, Opening};
use super::scram::KeyCache;
use super::task::{Helpers, Task};
use crate::config::{self, NetSettings, Sasl};
use crate::error::{Error, ErrorKind};
use crate::ids::Address;

/// Opens connections with one runtime's settings.
#[derive(Clone)]
pub(crate) struct Connector(Arc<Shared>);

struct Shared {
    settings: NetSettings,
    system_roots: SystemRoots,
    scram_keys: KeyCache,
    helper_threads: Arc<AtomicUsize>,
    /// Addresses that have answered a request, where a close therefore says nothing about `security.protocol`.
    proven: Mutex<HashSet<Address>>,
    standing: Mutex<Standing>,
}

/// What one connection presents and trusts.
#[derive(Default)]
pub(super) struct Credentials {
    pub tls: Option<Arc<ClientConfig>>,
    pub sasl: Option<Opening>,
}

impl Connector {
    /// Reads every certificate and secret once, so that a bad one fails now. It calls no token provider.
    pub(crate) fn new(settings: &NetSettings) -> Result<Self, Error> {
        let connector = Self(Arc::new(Shared {
            settings: settings.clone(),
            system_roots: SystemRoots::default(),
            scram_keys: KeyCache::default(),
            helper_threads: Arc::default(),
            proven: Mutex::default(),
            standing: Mutex::default(),
        }));
        let sasl = match &settings.security.sasl {
            None | Some(Sasl::OAuthBearer { token: config::Token::Provider(_), .. }) => None,
            Some(sasl) => sasl::open(sasl).err(),
        };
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
            helpers.spawn(move || {
                let sasl = connector.settings().security.sasl.as_ref().map(sasl::open).transpose()?;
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

    pub(super) fn scram_keys(&self) -> &KeyCache {
        &self.0.scram_keys
    }

    pub(super) fn tls_config(&self) -> Result<Option<Arc<ClientConfig>>, Cause> {
        let tls = self.settings().security.tls.as_ref();
        tls.map(|tls| certificates::client_config(tls, &self.0.system_roots)).transpose().map_err(Cause::Credentials)
    }

    /// Remembers how a login ended, and makes a refusal one that passes if the secret may be in the middle of a rotation.
    pub(super) fn judge(&self, login: Result<Progress, Cause>, now: Instant) -> Result<Progress, Cause> {
        let standing = || self.0.standing.lock().unwrap_or_else(PoisonError::into_inner);
        let can_rotate = self.settings().security.sasl.as_ref().is_some_and(rotation::is_possible);
        match &login {
            Ok(Progress::Done(_)) => *standing() = Standing::Accepted,
            Err(Cause::Refused(why)) if can_rotate && standing().forgive(now) => {
                return Err(Cause::Outdated(why.clone()));
            }
            _ => {}
        }
        login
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
