//! Says in plain words why a TLS handshake failed, and what to do about it.

use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::{AlertDescription, CertificateError, OtherError};

use super::x509::Certificate;
use crate::net::error::quoted;

pub(super) const SUPPORTED_KEYS: &str = "an RSA key of 2048 bits or more, or a P-256, P-384 or Ed25519 key";

/// Whose certificate a message is about.
#[derive(Clone, Copy, Debug)]
pub(in crate::net) enum ServerKind {
    Broker,
    /// A server whose name comes just before the message. `ca_key` is the setting that holds its CAs.
    #[cfg_attr(not(feature = "oauth"), allow(dead_code))]
    Web {
        ca_key: &'static str,
    },
}

impl ServerKind {
    pub(super) fn ca_keys(self) -> &'static str {
        match self {
            Self::Broker => "ssl.ca.location or ssl.truststore.location",
            Self::Web { ca_key } => ca_key,
        }
    }

    fn certificate(self) -> &'static str {
        match self {
            Self::Broker => "the broker's certificate",
            Self::Web { .. } => "its certificate",
        }
    }

    fn unknown_ca(self) -> String {
        let (certificate, keys) = (self.certificate(), self.ca_keys());
        format!("{certificate} is signed by an unknown CA; set {keys} to a file with that CA's certificate")
    }
}

/// A reason that takes the certificates to work out. It travels through rustls inside its error.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct CertificateRefusal(String);

/// The certificates that a verdict was about.
pub(super) struct Chain<'a> {
    pub leaf: &'a CertificateDer<'a>,
    pub intermediates: &'a [CertificateDer<'a>],
    /// The user's trust file.
    pub configured: &'a [CertificateDer<'static>],
    pub server: ServerKind,
}

impl Chain<'_> {
    /// Replaces an error with a better explained one, where the certificates show more than the error does.
    pub(super) fn with_reason(&self, error: rustls::Error) -> rustls::Error {
        let (rustls::Error::InvalidCertificate(problem), Some(leaf)) = (&error, Certificate::parse(self.leaf)) else {
            return error;
        };
        let is_trusted_directly = self.configured.iter().any(|trusted| trusted == self.leaf);
        let reason = match problem {
            CertificateError::NotValidForNameContext { expected, .. } => {
                Some(wrong_name(&leaf, &expected.to_str(), self.server))
            }
            CertificateError::BadSignature
            | CertificateError::UnsupportedSignatureAlgorithmContext { .. }
            | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => self.unsupported_algorithm(),
            CertificateError::UnknownIssuer | CertificateError::Other(_)
                if leaf.is_self_issued() && !is_trusted_directly =>
            {
                let advice = self.server.unknown_ca();
                Some(format!("{advice}. This one is self-signed, so that file is the server's own certificate"))
            }
            CertificateError::UnknownIssuer if is_trusted_directly => {
                let advice = self.server.unknown_ca();
                Some(format!("{advice}. The file has the server's own, which is enough only if that is self-signed"))
            }
            CertificateError::UnknownIssuer => self.issuer_that_is_no_authority(&leaf),
            _ => None,
        };
        reason.map_or(error, refusal)
    }

    /// Refuses a broker whose own key cannot be used.
    pub(super) fn check_leaf_key(&self) -> Result<(), rustls::Error> {
        let Some(leaf) = Certificate::parse(self.leaf) else { return Ok(()) };
        unsupported_key(&leaf).map_or(Ok(()), |reason| Err(refusal(reason)))
    }

    fn unsupported_algorithm(&self) -> Option<String> {
        let presented = [self.leaf].into_iter().chain(self.intermediates);
        let presented: Vec<_> = presented.filter_map(|der| Certificate::parse(der)).collect();
        let configured = self.configured.iter().filter_map(|der| Certificate::parse(der));
        let issuers: Vec<_> =
            configured.filter(|trusted| presented.iter().any(|other| other.issuer() == trusted.subject())).collect();
        if let Some(reason) = presented.iter().chain(&issuers).find_map(unsupported_key) {
            return Some(reason);
        }
        // Nobody checks a root's signature on itself, unless the root is the broker's own certificate.
        let (leaf, others) = presented.split_first()?;
        let mut signed = [leaf].into_iter().chain(others.iter().filter(|other| !other.is_self_issued()));
        signed.find_map(|certificate| {
            let algorithm = certificate.unsupported_signature()?;
            Some(format!(
                "the certificate {} is signed with {algorithm}, which is not supported; have it signed again with \
                 SHA-256 (`openssl x509 -req -sha256`)",
                subject(certificate)
            ))
        })
    }

    fn issuer_that_is_no_authority(&self, leaf: &Certificate) -> Option<String> {
        let mut configured = self.configured.iter().filter_map(|der| Certificate::parse(der));
        let issuer = configured.find(|trusted| trusted.subject() == leaf.issuer() && !trusted.is_authority())?;
        Some(format!(
            "{} is signed by {}, which is trusted but is not a CA; make the CA's certificate again with \
             basicConstraints=CA:TRUE",
            self.server.certificate(),
            subject(&issuer)
        ))
    }
}

fn refusal(reason: String) -> rustls::Error {
    CertificateError::Other(OtherError(Arc::new(CertificateRefusal(reason)))).into()
}

fn subject(certificate: &Certificate) -> String {
    format!("\"{}\"", quoted(&certificate.subject().to_string()))
}

fn unsupported_key(certificate: &Certificate) -> Option<String> {
    let key = certificate.unsupported_key()?;
    let subject = subject(certificate);
    Some(format!("the certificate {subject} has {key}, which is not supported; make it again with {SUPPORTED_KEYS}"))
}

fn wrong_name(leaf: &Certificate, host: &str, server: ServerKind) -> String {
    let names = if leaf.has_alternative_names() {
        format!("its subjectAltName lists [{}]", quoted(&leaf.alternative_names().join(", ")))
    } else {
        format!(
            "it has no subjectAltName, and its common name is \"{}\" (a common name counts only for a DNS name, under \
             a CA that you configure)",
            quoted(leaf.common_name().unwrap_or_default())
        )
    };
    let otherwise = match server {
        ServerKind::Broker => ", or set ssl.endpoint.identification.algorithm=none",
        ServerKind::Web { .. } => "",
    };
    format!(
        "the host name does not match: the certificate is not for {}, as {names}; connect by a name in the \
         certificate{otherwise}",
        quoted(host)
    )
}

pub(in crate::net) fn explain(error: &rustls::Error) -> String {
    use AlertDescription as Alert;
    match error {
        rustls::Error::InvalidCertificate(problem) => explain_certificate(problem, ServerKind::Broker),
        rustls::Error::AlertReceived(
            alert @ (Alert::BadCertificate
            | Alert::CertificateExpired
            | Alert::CertificateRequired
            | Alert::CertificateRevoked
            | Alert::CertificateUnknown
            | Alert::UnknownCA
            | Alert::UnsupportedCertificate),
        ) => format!(
            "the broker wants a client certificate that it trusts (alert {alert:?}); check ssl.certificate.location \
             and ssl.key.location, or ssl.keystore.location"
        ),
        rustls::Error::AlertReceived(Alert::HandshakeFailure) => format!(
            "the broker refused the handshake; it may want a client certificate (ssl.certificate.location and \
             ssl.key.location), or offer no TLS 1.2 or 1.3 cipher with forward secrecy. Or its own key is a P-521 or \
             DSA key, which is not supported; it then needs {SUPPORTED_KEYS}"
        ),
        other => other.to_string(),
    }
}

pub(in crate::net) fn explain_certificate(problem: &CertificateError, server: ServerKind) -> String {
    let reason = match problem {
        CertificateError::UnknownIssuer | CertificateError::BadSignature => return server.unknown_ca(),
        CertificateError::Other(OtherError(other)) => match other.downcast_ref::<webpki::Error>() {
            Some(rule) => broken_rule(rule, server),
            None => return other.to_string(),
        },
        CertificateError::ExpiredContext { not_after, .. } => {
            format!("it or its CA expired at {}; renew it, or check this machine's clock", date(*not_after))
        }
        CertificateError::NotValidYetContext { not_before, .. } => {
            format!("it or its CA is not valid before {}; check this machine's clock", date(*not_before))
        }
        CertificateError::Expired => "it expired before it became valid; renew it".into(),
        CertificateError::BadEncoding => "it is not well-formed X.509".into(),
        CertificateError::InvalidPurpose | CertificateError::InvalidPurposeContext { .. } => {
            "its extendedKeyUsage lacks serverAuth; make it again with that".into()
        }
        CertificateError::UnsupportedSignatureAlgorithmContext { .. }
        | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => {
            format!("its signature is of a kind that is not supported; sign it with SHA-256 and {SUPPORTED_KEYS}")
        }
        other => quoted(&other.to_string()),
    };
    format!("{} is not acceptable: {reason}", server.certificate())
}

fn broken_rule(rule: &webpki::Error, server: ServerKind) -> String {
    match rule {
        webpki::Error::CaUsedAsEndEntity => {
            "it is a CA's certificate; make it again without basicConstraints=CA:TRUE".into()
        }
        webpki::Error::EndEntityUsedAsCa => "it is signed by a certificate that is not a CA".into(),
        webpki::Error::UnsupportedCertVersion => format!(
            "its chain has a certificate of X.509 version 1, which is not a CA, and can be a server's only under a CA \
             in {}",
            server.ca_keys()
        ),
        webpki::Error::PathLenConstraintViolated => "its chain is longer than one of its CAs allows".into(),
        webpki::Error::NameConstraintViolation => "its CA may not sign for that name".into(),
        webpki::Error::UnsupportedCriticalExtension => "it has a critical extension that is not supported".into(),
        other => format!("it breaks a rule of X.509 ({other}); `openssl verify` may say more"),
    }
}

fn date(time: UnixTime) -> String {
    let date = der::DateTime::from_unix_duration(Duration::from_secs(time.as_secs()));
    date.map_or_else(|_| format!("Unix time {}", time.as_secs()), |date| date.to_string())
}
