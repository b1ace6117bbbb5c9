//! One SASL authentication on a link, first or repeated (KIP-368).

use std::time::{Duration, Instant};

use super::connector::Connector;
use super::error::{Cause, quoted};
use super::link::Link;
use super::sasl::Opening;
use super::scram::{Opened, Proved};
use super::task::{Helpers, Task};
use crate::limits::{MAX_SETUP_REPLY_BYTES, MIN_REAUTHENTICATION_GAP};
use crate::wire::{AuthBytes, Code, Request, SaslAuthenticateRequest, SaslHandshakeRequest, Versions};

pub(super) enum Login {
    Reading(Task<Opening>),
    Handshaking(Opening),
    Deriving(Task<(Proved, Vec<u8>)>),
    /// A message was sent at this time, which is before any session that its reply starts.
    Authenticating(Expected, Instant),
}

pub(super) enum Expected {
    Verdict,
    ScramChallenge(Opened),
    ScramSignature(Proved),
}

pub(super) enum Progress {
    Waiting(Login),
    /// Holds the session's start and lifetime, if it has an end.
    Done(Option<(Instant, Duration)>),
}

/// What a login works with.
pub(super) struct Means<'a> {
    pub link: &'a mut Link,
    pub versions: &'a Versions,
    pub connector: &'a Connector,
    pub helpers: &'a Helpers,
    pub now: Instant,
}

impl Login {
    /// Goes as far as it can without waiting. The caller keeps the deadline.
    pub(super) fn advance(mut self, means: &mut Means<'_>) -> Result<Progress, Cause> {
        loop {
            self = match self {
                Self::Reading(ref mut task) => {
                    let Some(opening) = task.take()? else { break };
                    means.send(&SaslHandshakeRequest { mechanism: opening.mechanism.into() })?;
                    Self::Handshaking(opening)
                }
                Self::Handshaking(opening) => {
                    let Some(reply) = means.link.receive::<SaslHandshakeRequest>(MAX_SETUP_REPLY_BYTES)? else {
                        return Ok(Progress::Waiting(Self::Handshaking(opening)));
                    };
                    match reply.error_code {
                        Code::NONE => {}
                        Code::ILLEGAL_SASL_STATE => return Err(Cause::ExpectsNoSasl),
                        Code::UNSUPPORTED_SASL_MECHANISM => {
                            let offered = quoted(&reply.mechanisms.join(", "));
                            return Err(Cause::Mechanism { wanted: opening.mechanism, offered });
                        }
                        code => return Err(Cause::Declined(code)),
                    }
                    means.authenticate(
                        opening.message,
                        opening.scram.map_or(Expected::Verdict, Expected::ScramChallenge),
                    )?
                }
                Self::Deriving(ref mut task) => {
                    let Some((proved, message)) = task.take()? else { break };
                    means.authenticate(message, Expected::ScramSignature(proved))?
                }
                Self::Authenticating(expected, sent) => {
                    let Some(reply) = means.link.receive::<SaslAuthenticateRequest>(MAX_SETUP_REPLY_BYTES)? else {
                        return Ok(Progress::Waiting(Self::Authenticating(expected, sent)));
                    };
                    match reply.error_code {
                        Code::NONE => {}
                        code @ (Code::SASL_AUTHENTICATION_FAILED
                        | Code::ILLEGAL_SASL_STATE
                        | Code::UNSUPPORTED_SASL_MECHANISM) => {
                            return Err(Cause::Refused(quoted(
                                &reply.error_message.unwrap_or_else(|| code.to_string()),
                            )));
                        }
                        code => return Err(Cause::Declined(code)),
                    }
                    let AuthBytes(message) = reply.auth_bytes;
                    let lifetime = u64::try_from(reply.session_lifetime_ms).ok().filter(|ms| *ms > 0);
                    let done = Progress::Done(lifetime.map(|ms| (sent, Duration::from_millis(ms))));
                    match expected {
                        Expected::Verdict if message.is_empty() => return Ok(done),
                        // OAUTHBEARER gives its reason for a refusal as a challenge.
                        Expected::Verdict => return Err(Cause::Refused(quoted(&String::from_utf8_lossy(&message)))),
                        Expected::ScramSignature(proved) => return proved.verify(&message).map(|()| done),
                        Expected::ScramChallenge(opened) => {
                            let (challenged, connector) = (opened.challenge(&message)?, means.connector.clone());
                            Self::Deriving(means.helpers.spawn(move || Ok(challenged.prove(connector.scram_keys()))))
                        }
                    }
                }
            };
        }
        Ok(Progress::Waiting(self))
    }
}

impl Means<'_> {
    fn send<R: Request>(&mut self, request: &R) -> Result<(), Cause> {
        let version = self.versions.pick(request)?;
        self.link.send(request, version, self.now, self.connector.settings().setup_timeout).map(drop)
    }

    fn authenticate(&mut self, message: Vec<u8>, expected: Expected) -> Result<Login, Cause> {
        self.send(&SaslAuthenticateRequest { auth_bytes: AuthBytes(message) })?;
        Ok(Login::Authenticating(expected, self.now))
    }
}

/// When a session must be renewed. A broker closes the connection at the first ordinary request that *arrives* after
/// the session's end, but lets a request in flight finish and then accepts a renewal, however late.
#[derive(Clone, Copy, Debug)]
pub(super) struct Renewal {
    /// No ordinary request is sent from this time on.
    pub hold_at: Instant,
    /// Later than `hold_at` only for a session so short that the broker would refuse another renewal yet.
    pub begin_at: Instant,
}

impl Renewal {
    /// The moment is random, so that connections that opened together do not all pause together.
    pub(super) fn plan(start: Instant, lifetime: Duration, renewed_at: Option<Instant>) -> Option<Self> {
        let hold_at = start.checked_add(lifetime.mul_f64(0.7 + 0.15 * fastrand::f64()))?;
        Some(Self { hold_at, begin_at: renewed_at.map_or(hold_at, |at| hold_at.max(at + MIN_REAUTHENTICATION_GAP)) })
    }
}
