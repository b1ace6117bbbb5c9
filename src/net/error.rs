//! Why a connection failed, and whether another attempt could do better.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use rustls::AlertDescription;

use super::tls;
use crate::error::{Error, ErrorKind};
use crate::ids::Address;
use crate::limits::{MAX_QUOTED_CHARS, ROTATION_GRACE};
use crate::wire::{Code, WireError};

/// What a connection was doing, in the order in which it does it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Step {
    Credentials,
    Dns,
    Tcp,
    Tls,
    Versions,
    Sasl,
    Reauthentication,
    Idle,
    Request,
}

/// The end of a connection. After one, drop the connection.
#[derive(Clone, Debug)]
pub(crate) struct NetError {
    pub(super) address: Address,
    pub(super) step: Step,
    pub(super) cause: Cause,
}

#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum Cause {
    #[error("{}", explain_io(.0))]
    Io(Arc<io::Error>),
    #[error("the broker closed the connection")]
    Closed,
    /// A close that may come from a wrong setting, but that a probe could not blame on one.
    #[error("the broker closed the connection; it may be stopping or at its connection limit, or {0}")]
    ClosedPerhaps(&'static str),
    #[error("no answer within {0:?}")]
    TimedOut(Duration),
    /// A file, a server or the token provider has failed in a way that may pass.
    #[error("{0}")]
    Credentials(String),
    /// A token server, a KDC or AWS will not give credentials, and would say the same again.
    #[error("{0}")]
    #[cfg_attr(not(any(feature = "oauth", feature = "kerberos")), allow(dead_code))]
    CredentialsDenied(String),
    #[error("the token provider panicked")]
    ProviderPanicked,
    #[error("{}", tls::explain(.0))]
    Tls(rustls::Error),
    #[error("this port expects TLS; set security.protocol to SSL or SASL_SSL")]
    ExpectsTls,
    #[error("this port does not speak TLS; set security.protocol to PLAINTEXT or SASL_PLAINTEXT, or use the TLS port")]
    ExpectsPlaintext,
    #[error(
        "this port expects SASL ({0}); set security.protocol to SASL_SSL or SASL_PLAINTEXT, sasl.mechanism and the \
         credentials"
    )]
    ExpectsSasl(String),
    #[error("this port does not use SASL; set security.protocol to SSL or PLAINTEXT, or use the SASL port")]
    ExpectsNoSasl,
    #[error(
        "the broker's answer is garbled ({0}), which is how Kafka 2 refuses a missing or untrusted client \
         certificate; check ssl.certificate.location and ssl.key.location"
    )]
    GarbledAlert(rustls::Error),
    #[error("an HTTP server answered, not a Kafka broker; check the port in bootstrap.servers")]
    Http,
    #[error("what answered is not a Kafka broker ({0}); check the host and port in bootstrap.servers")]
    NotKafka(String),
    #[error("the broker does not offer {wanted}; set sasl.mechanism to one of: {offered}")]
    Mechanism { wanted: &'static str, offered: String },
    #[error("the broker refused the credentials ({0}); check the user name and password, or the token")]
    Refused(String),
    #[error("the broker no longer accepts the credentials ({0}); waiting up to {ROTATION_GRACE:?} for new ones")]
    Outdated(String),
    #[error("the broker's SCRAM signature is wrong, so it does not know this user's secret and may be an impostor")]
    ServerSignature,
    #[error("the broker's SCRAM message is not acceptable: {0}")]
    Scram(&'static str),
    #[error("{0}")]
    Unsupported(String),
    #[error("the reply cannot be read: {0}")]
    Malformed(String),
    /// An error code that setup does not expect. It may pass.
    #[error("the broker answered {0}")]
    Declined(Code),
    #[error("the connection was busy, which is a bug in pinlane")]
    Busy,
}

impl NetError {
    /// Lets the simulation, which has no sockets, fail a connection.
    #[cfg(all(test, feature = "testing"))]
    pub(crate) fn simulated(address: &Address, step: Step, kind: io::ErrorKind) -> Self {
        Self { address: address.clone(), step, cause: Cause::Io(Arc::new(kind.into())) }
    }

    /// Whether trying again with the same settings cannot help.
    pub(crate) fn is_fatal(&self) -> bool {
        self.fatal_kind().is_some()
    }

    /// Returns the step whose settings are wrong. A broker shows that it wants TLS or SASL only by ending a later step.
    pub(crate) fn step(&self) -> Step {
        match self.cause {
            Cause::ExpectsTls => Step::Tls,
            Cause::ExpectsSasl(_) => Step::Sasl,
            _ => self.step,
        }
    }

    fn fatal_kind(&self) -> Option<ErrorKind> {
        // A broker refuses some renewals that it accepts on a new connection, such as one under a rotated user name.
        if self.step == Step::Reauthentication {
            return None;
        }
        match &self.cause {
            Cause::Io(_)
            | Cause::Closed
            | Cause::ClosedPerhaps(_)
            | Cause::TimedOut(_)
            | Cause::Credentials(_)
            | Cause::Outdated(_)
            | Cause::Malformed(_)
            | Cause::Declined(_)
            | Cause::Busy => None,
            Cause::Tls(error) => (self.step == Step::Tls && is_refusal(error)).then_some(ErrorKind::Security),
            Cause::ExpectsTls
            | Cause::ExpectsPlaintext
            | Cause::ExpectsSasl(_)
            | Cause::ExpectsNoSasl
            | Cause::GarbledAlert(_)
            | Cause::Mechanism { .. }
            | Cause::Refused(_)
            | Cause::CredentialsDenied(_)
            | Cause::ServerSignature
            | Cause::Scram(_) => Some(ErrorKind::Security),
            Cause::Http | Cause::NotKafka(_) | Cause::Unsupported(_) => Some(ErrorKind::Broker),
            Cause::ProviderPanicked => Some(ErrorKind::Panic),
        }
    }
}

impl fmt::Display for NetError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let step = match self.step {
            _ if self.step() != self.step => "the broker turned the connection away",
            Step::Credentials => "loading the credentials failed",
            Step::Dns => "DNS lookup failed",
            Step::Tcp => "TCP connection failed",
            Step::Tls => "TLS handshake failed",
            Step::Versions => "version negotiation failed",
            Step::Sasl => "SASL authentication failed",
            Step::Reauthentication => "SASL re-authentication failed",
            Step::Idle => "idle connection ended",
            Step::Request => "request failed",
        };
        write!(f, "{}: {step}: {}", self.address, self.cause)
    }
}

impl std::error::Error for NetError {}

impl From<NetError> for Error {
    fn from(error: NetError) -> Self {
        Self::new(error.fatal_kind().unwrap_or(ErrorKind::Unreachable), error.to_string())
    }
}

impl From<io::Error> for Cause {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset};
        match error.kind() {
            BrokenPipe | ConnectionAborted | ConnectionReset => Self::Closed,
            _ => Self::Io(Arc::new(error)),
        }
    }
}

/// Encoding a request fails only when no version suits both sides.
impl From<WireError> for Cause {
    fn from(error: WireError) -> Self {
        Self::Unsupported(error.to_string())
    }
}

/// Makes a peer's words safe for a terminal and a log.
pub(super) fn quoted(text: &str) -> String {
    text.chars().take(MAX_QUOTED_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

/// Cuts secrets out of a peer's words, which may repeat what it was sent.
pub(super) fn without_secrets(text: &str, secrets: &[String]) -> String {
    let secrets = secrets.iter().filter(|secret| !secret.is_empty());
    secrets.fold(text.to_owned(), |text, secret| text.replace(secret, "(hidden)"))
}

/// Whether one side has judged the other, as opposed to a broker that is stopping or a stream that was damaged.
fn is_refusal(error: &rustls::Error) -> bool {
    use AlertDescription::{BadRecordMac, CloseNotify, InternalError, UserCanceled};
    use rustls::Error::{AlertReceived, InvalidCertificate, NoCertificatesPresented, PeerIncompatible};
    match error {
        AlertReceived(alert) => !matches!(alert, BadRecordMac | CloseNotify | InternalError | UserCanceled),
        other => matches!(other, InvalidCertificate(_) | NoCertificatesPresented | PeerIncompatible(_)),
    }
}

/// Running out of descriptors is no fault of the broker's.
fn explain_io(error: &io::Error) -> String {
    // Linux, macOS and the BSDs agree on these numbers.
    const ENFILE: i32 = 23;
    const EMFILE: i32 = 24;
    match error.raw_os_error() {
        Some(EMFILE) if cfg!(unix) => {
            "this process has run out of file descriptors; raise its limit (ulimit -n), or lower run.lanes".into()
        }
        Some(ENFILE) if cfg!(unix) => "this machine has run out of file descriptors (fs.file-max)".into(),
        _ => error.to_string(),
    }
}
