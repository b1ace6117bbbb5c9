//! The TLS settings of a sink's connection. They are apart from those for Kafka, whose CA is seldom the same.

use std::error::Error;
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{AlertDescription, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use super::keys::SinkTlsFiles;
use super::retry::error_chain;

/// How much of a server's certificate is checked. PostgreSQL's `sslmode` offers all three.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CertificateCheck {
    Nothing,
    #[cfg_attr(not(feature = "postgres"), expect(dead_code))]
    Issuer,
    IssuerAndName,
}

pub(crate) fn client_config(files: &SinkTlsFiles, check: CertificateCheck) -> Result<ClientConfig, String> {
    #[allow(deprecated, reason = "ring lacks only post-quantum key exchange, and unlike aws-lc it is a small build")]
    let provider = crypto::ring::default_provider();
    let mut roots = RootCertStore::empty();
    if check != CertificateCheck::Nothing {
        roots.add_parsable_certificates(match &files.ca {
            Some(path) => certificates(path)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
    }
    let verifier = SinkVerifier { check, roots, algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()
        .expect("ring supports the default versions")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    match (&files.certificate, &files.key) {
        (None, None) => Ok(builder.with_no_client_auth()),
        (Some(certificate), Some(key)) => {
            let private_key = PrivateKeyDer::from_pem_slice(&read_pem(key)?)
                .map_err(|_| format!("{key:?} holds no unencrypted private key in PEM"))?;
            let config = builder.with_client_auth_cert(certificates(certificate)?, private_key);
            config.map_err(|error| format!("cannot use {certificate:?} with {key:?}: {error}"))
        }
        _ => Err("a client certificate needs both sink.ssl.certificate.location and sink.ssl.key.location".into()),
    }
}

/// Says what to do if a certificate is the reason for this error. Another try cannot help then.
pub(crate) fn certificate_advice(error: &(dyn Error + 'static)) -> Option<&'static str> {
    use AlertDescription::{BadCertificate, CertificateExpired, CertificateRequired, UnknownCA};

    error_chain(error).find_map(|mut cause| {
        // `io::Error::source` passes over the error that it wraps.
        while let Some(wrapped) = cause.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
            cause = wrapped;
        }
        match cause.downcast_ref()? {
            rustls::Error::InvalidCertificate(_) => Some("check the host in sink.url, and sink.ssl.ca.location"),
            rustls::Error::AlertReceived(BadCertificate | CertificateExpired | CertificateRequired | UnknownCA) => {
                Some("check sink.ssl.certificate.location")
            }
            _ => None,
        }
    })
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read_pem(path)?).collect();
    found.ok().filter(|found| !found.is_empty()).ok_or_else(|| format!("{path:?} holds no certificate in PEM"))
}

fn read_pem(path: &Path) -> Result<Vec<u8>, String> {
    let text = fs::read_to_string(path).map_err(|error| format!("cannot read {path:?} as PEM: {error}"))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

#[derive(Debug)]
struct SinkVerifier {
    check: CertificateCheck,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for SinkVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.check != CertificateCheck::Nothing {
            let parsed = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, self.algorithms.all)?;
            if self.check == CertificateCheck::IssuerAndName {
                verify_server_name(&parsed, name)?;
            }
        }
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
