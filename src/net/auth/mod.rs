//! SASL: the mechanisms, and the login that runs one of them on a connection.
//!
//! A [`Mechanism`] knows its own messages and nothing about sockets. It may read files or call a server, so it runs on
//! helper threads. [`Login`] carries its messages to the broker, on the connection's event loop.
//!
//! To add a mechanism, give it a file with the trait's implementation, and a line in [`mechanism`].

#[cfg(feature = "aws")]
mod aws;
mod bearer;
#[cfg(feature = "oauth")]
mod cache;
#[cfg(feature = "kerberos")]
mod kerberos;
mod login;
#[cfg(feature = "oauth")]
mod oauth;
mod plain;
#[cfg(feature = "registry")]
mod registry;
pub(super) mod rotation;
pub(super) mod scram;

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ring::rand::{SecureRandom, SystemRandom};

use self::bearer::{OAuthBearer, TokenFile, TokenSource};
pub(super) use self::login::{Login, LoginContext, LoginProgress, Renewal};
#[cfg(feature = "registry")]
pub(super) use self::registry::RegistryLogin;
use super::error::Cause;
use super::secret;
use crate::config::{self, Sasl, Secret, Token};
use crate::ids::Address;

/// One way to log in. All the connections of a runtime share one instance, and with it whatever it caches.
pub(super) trait Mechanism: Send + Sync {
    /// Reads the local secrets, so that a bad one fails at the start. It calls no server and none of the user's code.
    fn check(&self) -> Result<(), Cause>;

    /// Makes the first message of a login to `broker`, with the credentials as they are now. It may block.
    fn start(&self, broker: &Address) -> Result<SaslMessage, Cause>;

    /// Whether a later login could present other credentials than one that the broker has just refused.
    fn can_rotate(&self) -> bool;

    /// Drops any cached credentials, because a broker has refused them.
    fn discard_credentials(&self) {}
}

/// One message from the client, and what to do with the broker's reply.
pub(super) struct SaslMessage {
    bytes: Vec<u8>,
    on_reply: OnReply,
    /// The parts of the message that must be cut out of a refusal.
    secrets: Vec<String>,
}

type ReplyHandler<T> = Box<dyn FnOnce(&[u8]) -> Result<T, Cause> + Send>;

enum OnReply {
    /// An empty reply ends the login. Any other is the broker's reason for a refusal.
    ExpectNothing,
    /// The reply ends the login. Its check runs on the event loop, so it must not block.
    Finish(ReplyHandler<()>),
    /// The reply is a challenge. Its answer is made on a helper thread.
    Answer(ReplyHandler<SaslMessage>),
}

impl SaslMessage {
    /// Makes a last message, which a broker accepts with an empty reply.
    fn last(bytes: Vec<u8>) -> Self {
        Self { bytes, on_reply: OnReply::ExpectNothing, secrets: Vec::new() }
    }

    /// Makes a last message, whose reply must pass `check`.
    fn last_with_check(bytes: Vec<u8>, check: impl FnOnce(&[u8]) -> Result<(), Cause> + Send + 'static) -> Self {
        Self { bytes, on_reply: OnReply::Finish(Box::new(check)), secrets: Vec::new() }
    }

    /// Makes a message whose reply is a challenge, from which `answer` makes the next message.
    fn followed_by(bytes: Vec<u8>, answer: impl FnOnce(&[u8]) -> Result<Self, Cause> + Send + 'static) -> Self {
        Self { bytes, on_reply: OnReply::Answer(Box::new(answer)), secrets: Vec::new() }
    }

    fn hiding(mut self, secrets: impl IntoIterator<Item = String>) -> Self {
        self.secrets.extend(secrets);
        self
    }
}

/// Makes the mechanism that the settings ask for. A server that gives out credentials has `timeout` for a request.
pub(super) fn mechanism(sasl: &Sasl, timeout: Duration) -> Result<Box<dyn Mechanism>, Cause> {
    Ok(match sasl.clone() {
        Sasl::Plain(login) => Box::new(plain::Plain(login)),
        Sasl::Scram(hash, login) => Box::new(scram::Scram::new(hash, login, "")),
        Sasl::DelegationToken(hash, login) => Box::new(scram::Scram::new(hash, login, ",tokenauth=true")),
        Sasl::OAuthBearer { token, extensions } => {
            Box::new(OAuthBearer { source: token_source(token, timeout)?, extensions })
        }
        #[cfg(feature = "aws")]
        Sasl::AwsMskIam(settings) => Box::new(aws::MskIam::new(settings, timeout)),
        #[cfg(not(feature = "aws"))]
        Sasl::AwsMskIam(_) => return Err(needs_feature("AWS MSK IAM", "aws")),
        #[cfg(feature = "kerberos")]
        Sasl::Kerberos(settings) => Box::new(kerberos::Kerberos::new(settings)?),
        #[cfg(not(feature = "kerberos"))]
        Sasl::Kerberos(_) => return Err(needs_feature("Kerberos", "kerberos")),
    })
}

#[cfg_attr(not(feature = "oauth"), allow(unused_variables, reason = "only servers have a timeout"))]
fn token_source(token: Token, timeout: Duration) -> Result<Box<dyn TokenSource>, Cause> {
    Ok(match token {
        Token::Stored(file) => Box::new(TokenFile(file)),
        Token::Provider(provider) => Box::new(provider),
        #[cfg(feature = "oauth")]
        Token::Oidc(settings) => Box::new(oauth::OidcTokens::new(*settings, timeout)),
        #[cfg(feature = "oauth")]
        Token::Google => Box::new(oauth::GoogleTokens::new(timeout)),
        #[cfg(not(feature = "oauth"))]
        Token::Oidc(_) | Token::Google => return Err(needs_feature("a token server", "oauth")),
        #[cfg(feature = "aws")]
        Token::AwsMskIam(settings) => Box::new(aws::MskIam::new(settings, timeout)),
        #[cfg(not(feature = "aws"))]
        Token::AwsMskIam(_) => return Err(needs_feature("AWS MSK IAM", "aws")),
    })
}

#[cfg(not(all(feature = "aws", feature = "kerberos")))]
fn needs_feature(login: &str, feature: &str) -> Cause {
    Cause::Credentials(format!("{login} needs pinlane's Cargo feature `{feature}`; build with `--features {feature}`"))
}

/// Returns text that nobody can guess, for a nonce or an id.
fn random_text() -> Result<String, Cause> {
    let mut bytes = [0; 24];
    SystemRandom::new().fill(&mut bytes).map_err(|_| Cause::Credentials("the system gave no random bytes".into()))?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes))
}

/// Returns an environment variable, unless it is unset or empty.
#[cfg(feature = "oauth")]
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn read_secret(source: &Secret, what: &str) -> Result<String, Cause> {
    secret::text(source, what).map_err(Cause::Credentials)
}

/// Returns the user name and the password.
fn read_password(login: &config::PasswordLogin) -> Result<(String, String), Cause> {
    let read = |source, what| {
        let text = read_secret(source, what)?;
        if text.contains('\0') {
            return Err(Cause::Credentials(format!("{} holds a NUL", secret::describe(source, what))));
        }
        Ok(text)
    };
    Ok((read(&login.username, "SASL user name")?, read(&login.password, "SASL password")?))
}
