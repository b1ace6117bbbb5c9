//! TLS: the session on a socket, and the rustls configuration that it starts from.
//!
//! Making a configuration reads files, so it runs on a helper thread.
//!
//! | File | Job |
//! | --- | --- |
//! | `session` | Encrypts and decrypts on the connection's event loop |
//! | `verify`, `rewrite`, `explain` | Judge a server's certificate, and say why it is refused |
//! | `https` | Lends that judgement to the HTTP client |
//! | `identity` | Pairs the client's keys with their certificates |
//! | `stores/` | Reads PEM, DER, JKS and PKCS#12 |
//! | `x509` | Answers questions about one certificate |

mod explain;
#[cfg(feature = "oauth")]
mod https;
mod identity;
mod rewrite;
mod session;
mod stores;
#[cfg(test)]
mod tests;
mod verify;
mod x509;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use rustls::ClientConfig;
use rustls::client::Resumption;
use rustls::client::danger::ServerCertVerifier;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;

#[cfg(feature = "oauth")]
pub(super) use self::explain::explain_certificate;
pub(super) use self::explain::{ServerKind, explain};
#[cfg(feature = "oauth")]
pub(super) use self::https::HttpsConnector;
use self::identity::ClientIdentities;
pub(super) use self::session::TlsSession;
use self::stores::{Passwords, Role, StoreContents};
use self::verify::{ChainVerifier, ProbeVerifier, Trust};
use super::secret;
use crate::config::{ClientCertificate, Roots, Secret, StorePasswords, Tls};
use crate::limits::SYSTEM_ROOTS_MAX_AGE;
use crate::sync::lock;

/// Makes rustls configurations from the files as they are now, and remembers what is slow to work out again.
#[derive(Default)]
pub(super) struct TlsLoader {
    /// The system's roots lie in hundreds of files, too many to read for each of a broker's lanes.
    system_roots: Mutex<Option<(Instant, Arc<Trust>)>>,
    /// A password is slow to turn into a key on purpose, so a store is opened again only when it has changed.
    stores: Mutex<HashMap<Role, OpenedStore>>,
}

struct OpenedStore {
    bytes: Vec<u8>,
    passwords: Passwords,
    contents: Arc<StoreContents>,
}

impl TlsLoader {
    pub(super) fn client_config(&self, tls: &Tls) -> Result<Arc<ClientConfig>, String> {
        let trust = self.trust(&tls.roots, &tls.passwords, ServerKind::Broker);
        let identities = tls.identity.as_ref().map(|identity| self.identities(identity, &tls.passwords)).transpose();
        // Someone with two bad stores learns of both at once.
        match (trust, identities) {
            (Ok(trust), Ok(identities)) => {
                build(ChainVerifier::new(trust, ServerKind::Broker, tls.verify_hostname), identities)
            }
            (Err(first), Err(second)) => Err(format!("{first}\n{second}")),
            (Err(problem), _) | (_, Err(problem)) => Err(problem),
        }
    }

    /// Makes the configuration for a server other than a broker. Its name is always verified.
    #[cfg(feature = "oauth")]
    pub(super) fn web_config(&self, server: ServerKind, tls: &Tls) -> Result<Arc<ClientConfig>, String> {
        let identities = tls.identity.as_ref().map(|identity| self.identities(identity, &tls.passwords)).transpose()?;
        build(ChainVerifier::new(self.trust(&tls.roots, &tls.passwords, server)?, server, true), identities)
    }

    fn given_roots(&self, source: &Secret, passwords: &StorePasswords) -> Result<Vec<CertificateDer<'static>>, String> {
        Ok(match source {
            Secret::File(path) if path.is_dir() => rustls_native_certs::load_certs_from_paths(None, Some(path)).certs,
            _ => self.open(source, Role::Roots, passwords)?.certificates.clone(),
        })
    }

    fn trust(&self, roots: &Roots, passwords: &StorePasswords, server: ServerKind) -> Result<Arc<Trust>, String> {
        let Roots::Given(source) = roots else { return self.system_trust(server) };
        let certificates = self.given_roots(source, passwords)?;
        let name = secret::describe(source, Role::Roots.name());
        Trust::configured(certificates).map(Arc::new).ok_or_else(|| format!("{name} holds no usable certificate"))
    }

    fn system_trust(&self, server: ServerKind) -> Result<Arc<Trust>, String> {
        let mut cached = lock(&self.system_roots);
        if let Some((_, trust)) = cached.as_ref().filter(|(read, _)| read.elapsed() < SYSTEM_ROOTS_MAX_AGE) {
            return Ok(trust.clone());
        }
        let trust = Trust::system(rustls_native_certs::load_native_certs().certs)
            .map(Arc::new)
            .ok_or_else(|| format!("this system has no CA certificates; install them, or set {}", server.ca_keys()))?;
        *cached = Some((Instant::now(), trust.clone()));
        Ok(trust)
    }

    fn identities(&self, identity: &ClientCertificate, passwords: &StorePasswords) -> Result<ClientIdentities, String> {
        if identity.certificate == identity.key {
            let store = self.open(&identity.key, Role::KeyStore, passwords)?;
            return ClientIdentities::new(&store, &store.keys);
        }
        let certificates = self.open(&identity.certificate, Role::Certificate, passwords)?;
        ClientIdentities::new(&certificates, &self.open(&identity.key, Role::Key, passwords)?.keys)
    }

    /// Holds the lock while it decrypts, so that connections that open together do the work once.
    fn open(&self, source: &Secret, role: Role, passwords: &StorePasswords) -> Result<Arc<StoreContents>, String> {
        let bytes = secret::bytes(source, role.name())?;
        let passwords = Passwords::read(passwords, role);
        let mut stores = lock(&self.stores);
        if let Some(known) = stores.get(&role).filter(|known| known.bytes == bytes && known.passwords == passwords) {
            return Ok(known.contents.clone());
        }
        let contents = stores::open(&bytes, role, &passwords)
            .map(Arc::new)
            .map_err(|problem| format!("{} {problem}", secret::describe(source, role.name())))?;
        stores.insert(role, OpenedStore { bytes, passwords, contents: contents.clone() });
        Ok(contents)
    }
}

/// Makes a configuration that trusts nobody, which is enough to learn whether a port speaks TLS, and with what key.
pub(super) fn distrustful_config() -> Result<Arc<ClientConfig>, String> {
    build(ProbeVerifier(crypto_provider().signature_verification_algorithms), None)
}

/// Reads a private key for signing outside TLS. Returns `None` for a kind of key that ring cannot use.
/// `password` holds the name of the password's setting, and its value.
#[cfg(feature = "oauth")]
pub(super) fn signing_key(
    source: &Secret,
    what: &str,
    password: (&'static str, Option<&Secret>),
) -> Result<Option<Arc<dyn rustls::sign::SigningKey>>, String> {
    let passwords = Passwords::single(password.0, password.1);
    let contents = stores::open(&secret::bytes(source, what)?, Role::Key, &passwords)
        .map_err(|problem| format!("{} {problem}", secret::describe(source, what)))?;
    Ok(contents.keys.into_iter().find_map(identity::load))
}

fn crypto_provider() -> CryptoProvider {
    #[allow(deprecated, reason = "ring lacks only post-quantum key exchange, and unlike aws-lc it is a small build")]
    rustls::crypto::ring::default_provider()
}

fn build(
    verifier: impl ServerCertVerifier + 'static,
    identities: Option<ClientIdentities>,
) -> Result<Arc<ClientConfig>, String> {
    let builder = ClientConfig::builder_with_provider(Arc::new(crypto_provider()))
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match identities {
        None => builder.with_no_client_auth(),
        Some(identities) => builder.with_client_cert_resolver(Arc::new(identities)),
    };
    // A configuration serves one connection, so there is never a session to resume.
    config.resumption = Resumption::disabled();
    Ok(Arc::new(config))
}
