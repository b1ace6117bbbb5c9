//! TLS: the session on a socket, and the rustls configuration that it starts from.
//!
//! Making a configuration reads files, so it runs on a helper thread.

mod session;
mod stores;

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use rustls::client::Resumption;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

pub(super) use self::session::TlsSession;
use self::stores::{Format, Role};
use super::secret;
use crate::config::{Identity, Roots, Secret, Tls};
use crate::limits::SYSTEM_ROOTS_MAX_AGE;

/// The system's roots as last read. They lie in hundreds of files, too many to read for each of a broker's lanes.
#[derive(Default)]
pub(super) struct SystemRoots(Mutex<Option<(Instant, Arc<RootCertStore>)>>);

impl SystemRoots {
    fn get(&self) -> Result<Arc<RootCertStore>, String> {
        let mut cached = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, roots)) = cached.as_ref().filter(|(read, _)| read.elapsed() < SYSTEM_ROOTS_MAX_AGE) {
            return Ok(roots.clone());
        }
        let roots = root_store(rustls_native_certs::load_native_certs().certs)
            .ok_or("this system has no CA certificates; install them, or set ssl.ca.location")?;
        *cached = Some((Instant::now(), roots.clone()));
        Ok(roots)
    }
}

pub(super) fn client_config(tls: &Tls, system: &SystemRoots) -> Result<Arc<ClientConfig>, String> {
    let roots = match &tls.roots {
        Roots::System => system.get(),
        Roots::Given(source) => given_roots(source),
    };
    // Someone with two Java stores learns of both at once.
    match (roots, tls.identity.as_ref().map(identity).transpose()) {
        (Ok(roots), Ok(identity)) => build(roots, identity, tls.verify_hostname),
        (Err(first), Err(second)) => Err(format!("{first}\n{second}")),
        (Err(problem), _) | (_, Err(problem)) => Err(problem),
    }
}

/// Trusts nobody: enough to learn whether a port speaks TLS.
pub(super) fn distrustful_config() -> Result<Arc<ClientConfig>, String> {
    build(Arc::new(RootCertStore::empty()), None, true)
}

type Chain = Vec<CertificateDer<'static>>;

fn build(
    roots: Arc<RootCertStore>,
    identity: Option<(Chain, PrivateKeyDer<'static>)>,
    verify_hostname: bool,
) -> Result<Arc<ClientConfig>, String> {
    #[allow(deprecated, reason = "ring lacks only post-quantum key exchange, and unlike aws-lc it is a small build")]
    let provider = Arc::new(crypto::ring::default_provider());
    let algorithms = provider.signature_verification_algorithms;
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|e| e.to_string())?;
    let builder = if verify_hostname {
        builder.with_root_certificates(roots)
    } else {
        builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyName { roots, algorithms }))
    };
    let mut config = match identity {
        None => builder.with_no_client_auth(),
        Some((chain, key)) => builder.with_client_auth_cert(chain, key).map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => "the client key does not belong to the client certificate".into(),
            other => format!("the client certificate and key cannot be used: {other}"),
        })?,
    };
    // A configuration serves one connection, so there is never a session to resume.
    config.resumption = Resumption::disabled();
    Ok(Arc::new(config))
}

fn given_roots(source: &Secret) -> Result<Arc<RootCertStore>, String> {
    let found = match source {
        Secret::File(path) if path.is_dir() => rustls_native_certs::load_certs_from_paths(None, Some(path)).certs,
        _ => certificates(source, Role::Roots)?,
    };
    root_store(found)
        .ok_or_else(|| format!("{} holds no usable certificate", secret::describe(source, Role::Roots.name())))
}

fn root_store(certificates: Chain) -> Option<Arc<RootCertStore>> {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(certificates);
    (!store.is_empty()).then(|| Arc::new(store))
}

fn identity(identity: &Identity) -> Result<(Chain, PrivateKeyDer<'static>), String> {
    let chain = certificates(&identity.certificate, Role::Certificate)?;
    // The parser's own errors can quote the key.
    let key = PrivateKeyDer::from_pem_slice(pem(&identity.key, Role::Key)?.as_bytes())
        .map_err(|_| format!("{} holds no PEM private key", secret::describe(&identity.key, Role::Key.name())))?;
    Ok((chain, key))
}

fn certificates(source: &Secret, role: Role) -> Result<Chain, String> {
    let name = secret::describe(source, role.name());
    match CertificateDer::pem_slice_iter(pem(source, role)?.as_bytes()).collect::<Result<Chain, _>>() {
        Ok(chain) if chain.is_empty() => Err(format!("{name} holds no PEM certificate")),
        Ok(chain) => Ok(chain),
        Err(_) => Err(format!("{name} is damaged or cut short")),
    }
}

/// Reads PEM text and puts back the line breaks that a properties file or an environment variable takes out.
fn pem(source: &Secret, role: Role) -> Result<String, String> {
    let bytes = secret::bytes(source, role.name())?;
    if let Some(format) = Format::of(&bytes, role) {
        let advice = match source {
            Secret::File(path) => format.advice(path, role),
            Secret::Literal(_) => "Decrypt it with `openssl pkey`.".into(),
        };
        let name = secret::describe(source, role.name());
        return Err(format!("{name} is {}, and pinlane reads only unencrypted PEM. {advice}", format.name()));
    }
    Ok(String::from_utf8_lossy(&bytes)
        .replace("\\n", "\n")
        .replace("-----BEGIN ", "\n-----BEGIN ")
        .replace("-----END ", "\n-----END ")
        .replace("CERTIFICATE-----", "CERTIFICATE-----\n")
        .replace("KEY-----", "KEY-----\n"))
}

/// Verifies everything but the host name.
#[derive(Debug)]
struct AnyName {
    roots: Arc<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for AnyName {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let certificate = ParsedCertificate::try_from(end_entity)?;
        let roots = &self.roots;
        let algorithms = self.algorithms.all;
        rustls::client::verify_server_cert_signed_by_trust_anchor(&certificate, roots, intermediates, now, algorithms)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
