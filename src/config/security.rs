//! The TLS and SASL settings. They say where credentials are; `net` reads them each time it connects.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use crate::error::BoxError;

/// `security.protocol` and what goes with it. The default is plaintext.
#[derive(Clone, Debug, Default)]
pub(crate) struct Security {
    pub tls: Option<Tls>,
    pub sasl: Option<Sasl>,
}

/// A password, a token or PEM text.
#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Secret {
    Literal(String),
    /// Read again at each use, so that it can be rotated. A final line break is not part of the value.
    File(PathBuf),
}

#[derive(Clone, Debug)]
pub(crate) struct Tls {
    pub roots: Roots,
    pub identity: Option<Identity>,
    /// False skips the name alone: the chain is always verified.
    pub verify_hostname: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Roots {
    System,
    /// `ssl.ca.location`, `ssl.ca.pem`, `ssl.truststore.certificates` or `ssl.truststore.location`. A file is judged by
    /// its content, not by `ssl.truststore.type`: PEM is read, and JKS or PKCS#12 is refused with the command that
    /// converts it, so no store's password is needed. The path may also be a directory of PEM files.
    Given(Secret),
}

/// The client's certificate chain and private key. For `ssl.keystore.location` both are that one file, which is
/// judged by its content as a trust store is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Identity {
    pub certificate: Secret,
    pub key: Secret,
}

#[derive(Clone, Debug)]
pub(crate) enum Sasl {
    Plain(Login),
    Scram(ScramHash, Login),
    OAuthBearer { token: Token, extensions: Vec<(String, String)> },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Login {
    pub username: Secret,
    pub password: Secret,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ScramHash {
    Sha256,
    Sha512,
}

/// Called before every authentication, on a thread that may block.
pub(crate) type TokenProvider = Arc<dyn Fn() -> Result<String, BoxError> + Send + Sync>;

/// Where an OAUTHBEARER token comes from.
#[derive(Clone)]
pub(crate) enum Token {
    Stored(Secret),
    Provider(TokenProvider),
}

impl Sasl {
    /// The mechanism as Kafka spells it.
    pub(crate) fn mechanism(&self) -> &'static str {
        match self {
            Self::Plain(_) => "PLAIN",
            Self::Scram(ScramHash::Sha256, _) => "SCRAM-SHA-256",
            Self::Scram(ScramHash::Sha512, _) => "SCRAM-SHA-512",
            Self::OAuthBearer { .. } => "OAUTHBEARER",
        }
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Literal(_) => f.write_str("Literal(..)"),
            Self::File(path) => f.debug_tuple("File").field(path).finish(),
        }
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stored(secret) => f.debug_tuple("Stored").field(secret).finish(),
            Self::Provider(_) => f.write_str("Provider(..)"),
        }
    }
}
