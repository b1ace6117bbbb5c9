//! Runs one SASL login on a connection's event loop, whether the first or a re-authentication (KIP-368).
//!
//! | State | Waits for | Next |
//! | --- | --- | --- |
//! | `Starting` | A helper thread, which makes the first message | `Handshaking` |
//! | `Handshaking` | The broker's reply to SaslHandshake | `Authenticating` |
//! | `Authenticating` | The broker's reply to SaslAuthenticate | `Answering` after a challenge, and otherwise the end |
//! | `Answering` | A helper thread, which makes the next message | `Authenticating` |

use std::time::{Duration, Instant};

use super::{OnReply, SaslMessage};
use crate::limits::{MAX_SETUP_REPLY_BYTES, MIN_REAUTHENTICATION_GAP};
use crate::net::connector::Connector;
use crate::net::error::{Cause, quoted, without_secrets};
use crate::net::link::Link;
use crate::net::task::{Helpers, Task};
use crate::wire::{
    ApiRequest, AuthBytes, Code, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest,
    SaslHandshakeResponse, Versions,
};

pub(in crate::net) struct Login(LoginState);

enum LoginState {
    Starting(Task<SaslMessage>),
    Handshaking(SaslMessage),
    /// A session that the reply starts cannot have begun before `sent`.
    Authenticating {
        on_reply: OnReply,
        secrets: Vec<String>,
        sent: Instant,
    },
    Answering(Task<SaslMessage>),
}

pub(in crate::net) enum LoginProgress {
    Waiting(Login),
    /// The login has succeeded. This holds the session's start and lifetime, if the session has an end.
    Done(Option<(Instant, Duration)>),
}

/// The parts of a connection that a login works with.
pub(in crate::net) struct LoginContext<'a> {
    pub link: &'a mut Link,
    pub versions: &'a Versions,
    pub connector: &'a Connector,
    pub helpers: &'a Helpers,
    pub now: Instant,
}

impl Login {
    pub(in crate::net) fn new(first_message: Task<SaslMessage>) -> Self {
        Self(LoginState::Starting(first_message))
    }

    /// Goes as far as it can without waiting. The caller enforces the deadline.
    pub(in crate::net) fn advance(self, context: &mut LoginContext<'_>) -> Result<LoginProgress, Cause> {
        let waiting = |state| Ok(LoginProgress::Waiting(Self(state)));
        let mut state = self.0;
        loop {
            state = match state {
                LoginState::Starting(ref mut task) => {
                    let Some(message) = task.take()? else { return waiting(state) };
                    context.send(&SaslHandshakeRequest { mechanism: context.mechanism_name().into() })?;
                    LoginState::Handshaking(message)
                }
                LoginState::Handshaking(message) => {
                    let Some(reply) = context.link.receive::<SaslHandshakeRequest>(MAX_SETUP_REPLY_BYTES)? else {
                        return waiting(LoginState::Handshaking(message));
                    };
                    check_handshake(&reply, context.mechanism_name())?;
                    context.authenticate(message)?
                }
                LoginState::Authenticating { on_reply, secrets, sent } => {
                    let Some(reply) = context.link.receive::<SaslAuthenticateRequest>(MAX_SETUP_REPLY_BYTES)? else {
                        return waiting(LoginState::Authenticating { on_reply, secrets, sent });
                    };
                    check_authenticate(&reply, &secrets)?;
                    let lifetime = u64::try_from(reply.session_lifetime_ms).ok().filter(|ms| *ms > 0);
                    let done = LoginProgress::Done(lifetime.map(|ms| (sent, Duration::from_millis(ms))));
                    let AuthBytes(bytes) = reply.auth_bytes;
                    match on_reply {
                        OnReply::Answer(answer) => LoginState::Answering(context.helpers.spawn(move || answer(&bytes))),
                        OnReply::Finish(check) => return check(&bytes).map(|()| done),
                        OnReply::ExpectNothing if bytes.is_empty() => return Ok(done),
                        OnReply::ExpectNothing => return Err(refused(&String::from_utf8_lossy(&bytes), &secrets)),
                    }
                }
                LoginState::Answering(ref mut task) => {
                    let Some(message) = task.take()? else { return waiting(state) };
                    context.authenticate(message)?
                }
            };
        }
    }
}

fn check_handshake(reply: &SaslHandshakeResponse, wanted: &'static str) -> Result<(), Cause> {
    match reply.error_code {
        Code::NONE => Ok(()),
        Code::ILLEGAL_SASL_STATE => Err(Cause::ExpectsNoSasl),
        Code::UNSUPPORTED_SASL_MECHANISM => {
            Err(Cause::Mechanism { wanted, offered: quoted(&reply.mechanisms.join(", ")) })
        }
        code => Err(Cause::Declined(code)),
    }
}

fn check_authenticate(reply: &SaslAuthenticateResponse, secrets: &[String]) -> Result<(), Cause> {
    match reply.error_code {
        Code::NONE => Ok(()),
        code @ (Code::SASL_AUTHENTICATION_FAILED | Code::ILLEGAL_SASL_STATE | Code::UNSUPPORTED_SASL_MECHANISM) => {
            let reason = reply.error_message.clone().unwrap_or_else(|| code.to_string());
            Err(refused(&reason, secrets))
        }
        code => Err(Cause::Declined(code)),
    }
}

fn refused(reason: &str, secrets: &[String]) -> Cause {
    Cause::Refused(quoted(&without_secrets(reason, secrets)))
}

impl LoginContext<'_> {
    fn mechanism_name(&self) -> &'static str {
        self.connector.settings().security.sasl.as_ref().expect("only a connection with SASL logs in").mechanism()
    }

    fn send<R: ApiRequest>(&mut self, request: &R) -> Result<(), Cause> {
        let version = self.versions.pick(request)?;
        self.link.send(request, version, self.now, self.connector.settings().setup_timeout).map(drop)
    }

    fn authenticate(&mut self, message: SaslMessage) -> Result<LoginState, Cause> {
        self.send(&SaslAuthenticateRequest { auth_bytes: AuthBytes(message.bytes) })?;
        Ok(LoginState::Authenticating { on_reply: message.on_reply, secrets: message.secrets, sent: self.now })
    }
}

/// When a session must be renewed. A broker closes the connection at the first ordinary request that *arrives* after
/// the session's end, but lets a request in flight finish and then accepts a renewal, however late.
#[derive(Clone, Copy, Debug)]
pub(in crate::net) struct Renewal {
    /// No ordinary request is sent from this time on.
    pub hold_at: Instant,
    /// The renewal begins at this time. It is later than `hold_at` only for a session so short that the
    /// broker would still refuse another renewal.
    pub begin_at: Instant,
}

impl Renewal {
    /// The moment is random, so that connections that opened together do not all pause together.
    pub(in crate::net) fn plan(start: Instant, lifetime: Duration, renewed_at: Option<Instant>) -> Option<Self> {
        let hold_at = start.checked_add(lifetime.mul_f64(0.7 + 0.15 * fastrand::f64()))?;
        Some(Self { hold_at, begin_at: renewed_at.map_or(hold_at, |at| hold_at.max(at + MIN_REAUTHENTICATION_GAP)) })
    }
}
