//! SASL: the mechanisms, and the login that runs one of them on a connection.
//!
//! A [`Mechanism`] knows its own messages and nothing about sockets. It may read files or call a server, so it runs on
//! helper threads. [`Login`] carries its messages to the broker, on the connection's event loop.
//!
//! To add a mechanism, give it a file with the trait's implementation, and a line in [`mechanism`].

mod bearer;
mod login;
mod plain;
pub(super) mod rotation;
pub(super) mod scram;

pub(super) use self::login::{Login, LoginContext, LoginProgress, Renewal};
use super::error::{Cause, quoted};
use super::secret;
use crate::config::{self, Sasl};
use crate::ids::Address;

/// One way to log in. All the connections of a runtime share one instance, and with it whatever it caches.
pub(super) trait Mechanism: Send + Sync {
    /// Reads the local secrets, so that a bad one fails at the start. It calls no server and none of the user's code.
    fn check(&self) -> Result<(), Cause>;

    /// Makes the first message of a login to `broker`, with the credentials as they are now. It may block.
    fn start(&self, broker: &Address) -> Result<SaslMessage, Cause>;

    /// Whether a later login could present other credentials than one that the broker has just refused.
    fn can_rotate(&self) -> bool;
}

/// One message from the client, and what to do with the broker's reply.
pub(super) struct SaslMessage {
    bytes: Vec<u8>,
    on_reply: OnReply,
}

type ReplyHandler<T> = Box<dyn FnOnce(&[u8]) -> Result<T, Cause> + Send>;

enum OnReply {
    /// The reply ends the login. Its check runs on the event loop, so it must not block.
    Finish(ReplyHandler<()>),
    /// The reply is a challenge. Its answer is made on a helper thread.
    Answer(ReplyHandler<SaslMessage>),
}

impl SaslMessage {
    /// Makes a last message, which a broker accepts with an empty reply. Any other reply is its reason for a refusal.
    fn last(bytes: Vec<u8>) -> Self {
        Self::last_with_check(bytes, |reply| match reply {
            [] => Ok(()),
            reason => Err(Cause::Refused(quoted(&String::from_utf8_lossy(reason)))),
        })
    }

    /// Makes a last message, whose reply must pass `check`.
    fn last_with_check(bytes: Vec<u8>, check: impl FnOnce(&[u8]) -> Result<(), Cause> + Send + 'static) -> Self {
        Self { bytes, on_reply: OnReply::Finish(Box::new(check)) }
    }

    /// Makes a message whose reply is a challenge, from which `answer` makes the next message.
    fn followed_by(bytes: Vec<u8>, answer: impl FnOnce(&[u8]) -> Result<Self, Cause> + Send + 'static) -> Self {
        Self { bytes, on_reply: OnReply::Answer(Box::new(answer)) }
    }
}

pub(super) fn mechanism(sasl: &Sasl) -> Box<dyn Mechanism> {
    match sasl.clone() {
        Sasl::Plain(login) => Box::new(plain::Plain(login)),
        Sasl::Scram(hash, login) => Box::new(scram::Scram::new(hash, login)),
        Sasl::OAuthBearer { token, extensions } => Box::new(bearer::OAuthBearer { token, extensions }),
    }
}

/// Returns the user name and the password.
fn read_password(login: &config::Login) -> Result<(String, String), Cause> {
    let read = |source, what| {
        let text = secret::text(source, what).map_err(Cause::Credentials)?;
        if text.contains('\0') {
            return Err(Cause::Credentials(format!("{} holds a NUL", secret::describe(source, what))));
        }
        Ok(text)
    };
    Ok((read(&login.username, "SASL user name")?, read(&login.password, "SASL password")?))
}
