//! Decides whether a server's certificate is trusted, and is for the host that was dialled.
//!
//! webpki does the checking. Under the system's CAs it sees the certificate as it is. Under CAs that the user has
//! configured it may see the copy that [`Rewritten`] makes.

use std::borrow::Cow;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, SignatureVerificationAlgorithm, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, RootCertStore, SignatureScheme};

use super::crypto_provider;
use super::explain::{self, ServerKind};
use super::rewrite::{Allowances, OriginalSignature, Rewritten};
use super::x509::Certificate;

/// The certificates that a server's chain may end in.
#[derive(Debug)]
pub(super) struct Trust {
    authorities: RootCertStore,
    /// Everything in the user's trust file, or nothing under the system's CAs. A certificate here that is not a CA
    /// vouches for itself alone.
    configured: Vec<CertificateDer<'static>>,
}

impl Trust {
    fn nobody() -> Self {
        Self { authorities: RootCertStore::empty(), configured: Vec::new() }
    }

    /// Returns `None` if no certificate is usable.
    pub(super) fn system(certificates: Vec<CertificateDer<'static>>) -> Option<Self> {
        let mut trust = Self::nobody();
        trust.authorities.add_parsable_certificates(certificates);
        (!trust.authorities.is_empty()).then_some(trust)
    }

    /// Returns `None` if no certificate is usable.
    pub(super) fn configured(certificates: Vec<CertificateDer<'static>>) -> Option<Self> {
        let mut trust = Self::nobody();
        for der in certificates {
            let Ok(anchor) = webpki::anchor_from_trusted_cert(&der) else { continue };
            if Certificate::parse(&der).is_none_or(|certificate| certificate.is_authority()) {
                trust.authorities.roots.push(anchor.to_owned());
            }
            trust.configured.push(der);
        }
        (!trust.configured.is_empty()).then_some(trust)
    }
}

#[derive(Debug)]
pub(super) struct ChainVerifier {
    trust: Arc<Trust>,
    server: ServerKind,
    /// If this is false, everything but the host name is still verified.
    verify_hostname: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ChainVerifier {
    pub(super) fn new(trust: Arc<Trust>, server: ServerKind, verify_hostname: bool) -> Self {
        Self { trust, server, verify_hostname, algorithms: crypto_provider().signature_verification_algorithms }
    }

    fn verify(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        now: UnixTime,
    ) -> Result<(), rustls::Error> {
        let is_trusted_directly = self.trust.configured.iter().any(|trusted| trusted == leaf);
        let mut roots = Cow::Borrowed(&self.trust.authorities);
        if is_trusted_directly {
            roots.to_mut().add(leaf.clone())?;
        }
        let allowances = Allowances { common_name: self.verify_hostname, drop_ca_claim: is_trusted_directly };
        let rewritten = if self.trust.configured.is_empty() { None } else { Rewritten::new(leaf, allowances) };

        let certificate = ParsedCertificate::try_from(rewritten.as_ref().map_or(leaf, |copy| &copy.der))?;
        let verify_chain = |algorithms: &[&dyn SignatureVerificationAlgorithm]| {
            verify_server_cert_signed_by_trust_anchor(&certificate, &roots, intermediates, now, algorithms)
        };
        match &rewritten {
            None => verify_chain(self.algorithms.all)?,
            Some(rewritten) => {
                let all = self.algorithms.all.iter();
                let on_original: Vec<_> = all.map(|&algorithm| OriginalSignature { algorithm, rewritten }).collect();
                verify_chain(&on_original.iter().map(|algorithm| algorithm as _).collect::<Vec<_>>())?;
            }
        }
        if self.verify_hostname {
            verify_server_name(&certificate, name)?;
        }
        Ok(())
    }
}

impl ServerCertVerifier for ChainVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let chain = explain::Chain { leaf, intermediates, configured: &self.trust.configured, server: self.server };
        self.verify(leaf, intermediates, name, now).map_err(|error| chain.with_reason(error))?;
        // The handshake's signature would fail next, and look like a forgery.
        chain.check_leaf_key()?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, &readable(leaf), signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, &readable(leaf), signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// Returns the certificate in a form from which webpki can take the public key.
fn readable<'a>(leaf: &CertificateDer<'a>) -> CertificateDer<'a> {
    Rewritten::new(leaf, Allowances::default()).map_or_else(|| leaf.clone(), |copy| copy.der)
}

/// Refuses every certificate, for a probe. It claims to take more kinds of key than pinlane can use, so that a broker
/// with such a key shows its certificate. Kafka otherwise just closes the connection.
#[derive(Debug)]
pub(super) struct ProbeVerifier(pub WebPkiSupportedAlgorithms);

impl ServerCertVerifier for ProbeVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        explain::Chain { leaf, intermediates, configured: &[], server: ServerKind::Broker }.check_leaf_key()?;
        Err(CertificateError::UnknownIssuer.into())
    }

    fn verify_tls12_signature(
        &self,
        _message: &[u8],
        _leaf: &CertificateDer<'_>,
        _signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(CertificateError::UnknownIssuer.into())
    }

    fn verify_tls13_signature(
        &self,
        _message: &[u8],
        _leaf: &CertificateDer<'_>,
        _signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(CertificateError::UnknownIssuer.into())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        [self.0.supported_schemes(), vec![SignatureScheme::ECDSA_NISTP521_SHA512, SignatureScheme::ED448]].concat()
    }
}
