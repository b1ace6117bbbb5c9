//! Finds out why a broker closed a new connection.
//!
//! A listener that speaks another protocol just closes, and so does a broker that is stopping or full. One more
//! connection to the same address, in the other protocol, tells them apart. It carries no password or token.

use rustls::CertificateError;
use rustls::Error::InvalidCertificate;

use super::blocking::BlockingConnection;
use super::connector::{Connector, Credentials};
use super::error::{Cause, Step, quoted};
use super::tls;
use crate::ids::Address;
use crate::wire::{Code, SaslHandshakeRequest};

/// What the port may want instead.
#[derive(Clone, Copy, Debug)]
pub(super) enum Suspicion {
    Tls,
    Plaintext,
    Sasl,
}

impl Suspicion {
    /// Returns what to tell the user if the probe proves nothing.
    pub(super) fn hint(self) -> &'static str {
        match self {
            Self::Tls => "this port may expect TLS (see security.protocol)",
            Self::Plaintext => "this port may not speak TLS (see security.protocol)",
            Self::Sasl => "this port may expect SASL (see security.protocol)",
        }
    }

    /// Returns the cause, if the probe makes it certain. It blocks.
    pub(super) fn confirm(self, connector: &Connector, address: &Address) -> Option<Cause> {
        let connect = |tls| BlockingConnection::probe(connector, address, Credentials { tls, sasl: None });
        match self {
            Self::Tls => {
                let error = connect(Some(tls::distrustful_config().ok()?)).err()?;
                (error.step == Step::Tls && matches!(error.cause, Cause::Tls(_))).then_some(Cause::ExpectsTls)
            }
            Self::Plaintext => match connect(None) {
                Ok(_) => Some(Cause::ExpectsPlaintext),
                Err(error) if matches!(error.cause, Cause::Http) => Some(Cause::Http),
                // The port may speak TLS after all, with a kind of key that pinlane has not offered to take.
                Err(_) => {
                    let cause = connect(Some(tls::distrustful_config().ok()?)).err()?.cause;
                    matches!(cause, Cause::Tls(InvalidCertificate(CertificateError::Other(_)))).then_some(cause)
                }
            },
            Self::Sasl => {
                let mut client = connect(connector.tls_config().ok()?).ok()?;
                // A SASL listener lists its mechanisms whichever is asked for; any other says ILLEGAL_SASL_STATE.
                let reply = client.call(&SaslHandshakeRequest { mechanism: "PLAIN".into() }).ok()?;
                let uses_sasl = matches!(reply.error_code, Code::NONE | Code::UNSUPPORTED_SASL_MECHANISM);
                (uses_sasl && !reply.mechanisms.is_empty())
                    .then(|| Cause::ExpectsSasl(quoted(&reply.mechanisms.join(", "))))
            }
        }
    }
}
