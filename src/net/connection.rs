//! One connection to one broker, from the name lookup to its close. It lives on the event loop that dialled it.

use std::io::IoSliceMut;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use mio::event::Event;
use mio::{Registry, Token};

use super::auth::{Login, LoginContext, LoginProgress, Renewal, SaslMessage};
use super::connector::{self, Connector, Credentials};
use super::dial::Dial;
use super::error::{Cause, NetError, Step};
use super::link::{Link, Sent};
use super::probe::Suspicion;
use super::task::{Helpers, Task};
use super::tls::TlsSession;
use crate::ids::Address;
use crate::limits::{MAX_PROBE_TIME, MAX_REPLY_BYTES, MAX_SETUP_REPLY_BYTES, MAX_THROTTLE};
use crate::wire::{Api, ApiRequest, ApiResponse, ApiVersionsRequest, Code, Versions};

/// Carries requests and their replies, in order. Call [`note`](Self::note) for each of its events and [`drive`](Self::drive) after
/// every wake-up. Once a call has failed, all later ones do. Dropping it closes it.
pub(crate) struct Connection {
    connector: Connector,
    address: Address,
    token: Token,
    helpers: Helpers,
    state: ConnectionState,
    /// When the state must have ended, for any but `Ready`.
    state_due: Instant,
    /// Present from the TCP connection until a failure.
    link: Option<Link>,
    versions: Versions,
    established: bool,
    /// The protocol may be the wrong one, so a close calls for a probe.
    doubtful: bool,
    throttled_until: Option<Instant>,
    renewal: Option<Renewal>,
    /// The session is too near its end for another request.
    expiring: bool,
}

enum ConnectionState {
    Loading {
        credentials: Task<Credentials>,
        since: Instant,
    },
    Resolving(Task<Vec<SocketAddr>>, Credentials),
    Dialing(Dial, Credentials),
    Handshaking(Option<SaslMessage>),
    Negotiating(Option<SaslMessage>, i16),
    LoggingIn(Login),
    Ready,
    /// Closed already; the error is what to report if the probe proves nothing.
    Probing(NetError, Task<Option<Cause>>),
    Failed(NetError),
}

impl Connection {
    pub(super) fn new(
        connector: Connector,
        address: &Address,
        token: Token,
        helpers: Helpers,
        credentials: Task<Credentials>,
        now: Instant,
    ) -> Self {
        Self {
            state: ConnectionState::Loading { credentials, since: now },
            state_due: now + connector.settings().setup_timeout,
            connector,
            address: address.clone(),
            token,
            helpers,
            link: None,
            versions: Versions::default(),
            established: false,
            doubtful: true,
            throttled_until: None,
            renewal: None,
            expiring: false,
        }
    }

    /// For a probe, which must not start another.
    pub(super) fn without_probes(self) -> Self {
        Self { doubtful: false, ..self }
    }

    /// Marks the events of this connection's socket.
    pub(crate) fn token(&self) -> Token {
        self.token
    }

    /// Remembers the readiness that an event with this connection's token reports.
    pub(crate) fn note(&mut self, event: &Event) {
        match (&mut self.link, &mut self.state) {
            (Some(link), _) => link.socket.note(event),
            (None, ConnectionState::Dialing(dial, _)) => dial.note(),
            (None, _) => {}
        }
    }

    /// Advances setup, re-authentication and pending writes, enforces deadlines and notices an idle close. It makes no
    /// system call when there is nothing to do. A close during a request is reported by `receive` or `read`.
    pub(crate) fn drive(&mut self, registry: &Registry, now: Instant) -> Result<(), NetError> {
        if let ConnectionState::Ready = self.state
            && let Err(cause) = self.tend(now)
        {
            self.fail(self.step(), cause);
        }
        while !matches!(self.state, ConnectionState::Ready | ConnectionState::Failed(_)) {
            let step = self.step();
            match self.advance(registry, now) {
                Ok(true) => {}
                Ok(false) if now < self.state_due => break,
                Ok(false) => self.fail(step, Cause::TimedOut(self.connector.settings().setup_timeout)),
                Err(cause) => self.fail(step, cause),
            }
        }
        self.unless_failed(())
    }

    /// Whether setup has finished once.
    pub(crate) fn is_established(&self) -> bool {
        self.established
    }

    /// Whether a request may be sent now. Ask before each: a reply may leave a throttle or a renewal to wait for.
    pub(crate) fn is_idle(&self) -> bool {
        matches!(self.state, ConnectionState::Ready)
            && !self.in_flight()
            && !self.expiring
            && self.throttled_until.is_none()
    }

    /// Whether a request may be sent behind those in flight. Their replies must be taken with `receive`.
    pub(crate) fn can_pipeline(&self) -> bool {
        self.in_flight() && !self.expiring && self.throttled_until.is_none()
    }

    /// Empty until established.
    pub(crate) fn versions(&self) -> &Versions {
        &self.versions
    }

    /// When to drive it even if nothing happens. It may lie in the past.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        match &self.state {
            // No helper thread will wake the loop when there was nothing to load.
            ConnectionState::Loading { credentials, since } if credentials.is_finished() => Some(*since),
            ConnectionState::Dialing(dial, _) => Some(dial.deadline().unwrap_or(self.state_due)),
            ConnectionState::Ready => {
                self.link.as_ref()?.due().or(self.throttled_until).or_else(|| {
                    self.renewal.map(|renewal| if self.expiring { renewal.begin_at } else { renewal.hold_at })
                })
            }
            _ => Some(self.state_due),
        }
    }

    /// Writes `request` in the newest version that both sides speak. The connection must be idle or able to pipeline.
    /// `hold_time` is how long the broker may hold it on purpose, and is added to the request timeout.
    pub(crate) fn send<R: ApiRequest>(
        &mut self,
        request: &R,
        now: Instant,
        hold_time: Duration,
    ) -> Result<Sent, NetError> {
        let allowed = self.connector.settings().request_timeout + hold_time;
        let sent = match (&self.state, &mut self.link) {
            (ConnectionState::Ready, Some(link)) => {
                self.versions.pick(request).map_err(Cause::from).and_then(|v| link.send(request, v, now, allowed))
            }
            (ConnectionState::Failed(error), _) => return Err(error.clone()),
            _ => Err(Cause::Busy),
        };
        debug_assert!(!matches!(sent, Err(Cause::Busy)), "{} sent on a connection that is not idle", R::API);
        sent.map_err(|cause| self.give_up(NetError { address: self.address.clone(), step: Step::Request, cause }))
    }

    /// The reply to the request in flight, once all of it has come.
    pub(crate) fn receive<R: ApiRequest>(&mut self, now: Instant) -> Result<Option<R::Response>, NetError> {
        let reply = self.with_link(|link| link.receive::<R>(MAX_REPLY_BYTES))?;
        if let Some(reply) = &reply {
            let throttle = Duration::from_millis(reply.throttle_ms().max(0) as u64).min(MAX_THROTTLE);
            self.throttled_until = self.throttled_until.max((!throttle.is_zero()).then(|| now + throttle));
            self.replied(|| now);
        }
        Ok(reply)
    }

    /// The next bytes of the reply in flight, from its size on, for a caller that does its own framing. Zero means
    /// that it would block. The caller calls [`end_reply`](Self::end_reply) after the last byte.
    pub(crate) fn read(&mut self, bufs: &mut [IoSliceMut<'_>]) -> Result<usize, NetError> {
        self.with_link(|link| link.read(bufs))
    }

    /// Whether more of the reply in flight may be read without a new event.
    pub(crate) fn is_readable(&self) -> bool {
        self.in_flight() && self.link.as_ref().is_some_and(Link::is_readable)
    }

    /// Ends a reply that was taken through [`read`](Self::read).
    pub(crate) fn end_reply(&mut self) {
        if let (ConnectionState::Ready, Some(link)) = (&self.state, &mut self.link) {
            link.end_reply();
            self.replied(Instant::now);
        }
    }

    /// What it is doing or waiting for.
    pub(super) fn step(&self) -> Step {
        match &self.state {
            ConnectionState::Loading { .. } => Step::Credentials,
            ConnectionState::Resolving(..) => Step::Dns,
            ConnectionState::Dialing(..) => Step::Tcp,
            ConnectionState::Handshaking(_) => Step::Tls,
            ConnectionState::Negotiating(..) => Step::Versions,
            ConnectionState::LoggingIn(_) if self.established => Step::Reauthentication,
            ConnectionState::LoggingIn(_) => Step::Sasl,
            ConnectionState::Ready if self.in_flight() => Step::Request,
            ConnectionState::Ready => Step::Idle,
            ConnectionState::Probing(error, _) | ConnectionState::Failed(error) => error.step,
        }
    }

    /// Whether the caller has a request in flight, as opposed to setup having one.
    fn in_flight(&self) -> bool {
        matches!(self.state, ConnectionState::Ready) && self.link.as_ref().is_some_and(|link| link.due().is_some())
    }

    /// Works on the caller's request in flight. Without one, as during a probe, nothing has come.
    fn with_link<T: Default>(&mut self, work: impl FnOnce(&mut Link) -> Result<T, Cause>) -> Result<T, NetError> {
        let in_flight = self.in_flight();
        match self.link.as_mut().filter(|_| in_flight).map(work) {
            Some(Ok(value)) => return Ok(value),
            Some(Err(cause)) => self.fail(Step::Request, cause),
            None => {}
        }
        self.unless_failed(T::default())
    }

    fn replied(&mut self, now: impl FnOnce() -> Instant) {
        if self.doubtful {
            self.doubtful = false;
            self.connector.prove(&self.address);
        }
        self.expiring = self.renewal.is_some_and(|renewal| now() >= renewal.hold_at);
    }

    /// Looks after an established connection.
    fn tend(&mut self, now: Instant) -> Result<(), Cause> {
        let Some(link) = &mut self.link else { return Ok(()) };
        link.socket.flush_or_listen()?;
        if link.due().is_some() {
            return link.check_due(now);
        }
        link.watch()?;
        self.throttled_until = self.throttled_until.filter(|until| now < *until);
        let Some(renewal) = self.renewal else {
            return Ok(());
        };
        self.expiring |= now >= renewal.hold_at;
        if now >= renewal.begin_at && self.throttled_until.is_none() {
            let first_message = self.connector.start_login(&self.address, &self.helpers);
            self.state = ConnectionState::LoggingIn(Login::new(first_message));
            self.state_due = now + self.connector.settings().setup_timeout;
        }
        Ok(())
    }

    /// Works on a state of setup. False if it has to wait.
    fn advance(&mut self, registry: &Registry, now: Instant) -> Result<bool, Cause> {
        let settings = self.connector.settings();
        if let Some(link) = &mut self.link {
            link.socket.flush_or_listen()?;
        }
        self.state = match (&mut self.state, &mut self.link) {
            (ConnectionState::Loading { credentials, .. }, _) => {
                let Some(credentials) = credentials.take()? else { return Ok(false) };
                ConnectionState::Resolving(connector::resolve(&self.address, &self.helpers), credentials)
            }
            (ConnectionState::Resolving(addresses, credentials), _) => {
                let Some(addresses) = addresses.take()? else { return Ok(false) };
                ConnectionState::Dialing(Dial::new(addresses, self.token, self.state_due), std::mem::take(credentials))
            }
            (ConnectionState::Dialing(dial, credentials), _) => {
                let Some(socket) = dial.drive(settings, registry, now)? else { return Ok(false) };
                let tls =
                    credentials.tls.take().map(|config| TlsSession::new(config, &self.address.host)).transpose()?;
                self.link = Some(Link::new(socket, tls, settings));
                ConnectionState::Handshaking(credentials.sasl.take())
            }
            (ConnectionState::Handshaking(first_message), Some(link)) => {
                if !link.handshake()? {
                    return Ok(false);
                }
                let version = *Api::ApiVersions.versions().end();
                link.send(&ApiVersionsRequest::default(), version, now, settings.setup_timeout)?;
                ConnectionState::Negotiating(first_message.take(), version)
            }
            (ConnectionState::Negotiating(first_message, asked), Some(link)) => {
                let Some(reply) = link.receive::<ApiVersionsRequest>(MAX_SETUP_REPLY_BYTES)? else { return Ok(false) };
                let versions = Versions::from(&reply);
                match reply.error_code {
                    Code::NONE => self.versions = versions,
                    Code::UNSUPPORTED_VERSION => {
                        let offered =
                            if reply.api_keys.is_empty() { 0 } else { versions.pick(&ApiVersionsRequest::default())? };
                        if offered >= *asked {
                            return Err(Cause::Unsupported("the broker refuses every version of ApiVersions".into()));
                        }
                        *asked = offered;
                        link.send(&ApiVersionsRequest::default(), offered, now, settings.setup_timeout)?;
                        return Ok(true);
                    }
                    code => return Err(Cause::Declined(code)),
                }
                self.established = first_message.is_none();
                first_message.take().map_or(ConnectionState::Ready, |first_message| {
                    ConnectionState::LoggingIn(Login::new(Task::finished(Ok(first_message))))
                })
            }
            (ConnectionState::LoggingIn(_), Some(_)) => return self.log_in(now),
            (ConnectionState::Probing(error, verdict), _) => match verdict.take() {
                Ok(None) if now < self.state_due => return Ok(false),
                Ok(Some(Some(cause))) => ConnectionState::Failed(NetError { cause, ..error.clone() }),
                _ => ConnectionState::Failed(error.clone()),
            },
            _ => return Ok(false),
        };
        Ok(true)
    }

    fn log_in(&mut self, now: Instant) -> Result<bool, Cause> {
        let (ConnectionState::LoggingIn(login), Some(link)) =
            (std::mem::replace(&mut self.state, ConnectionState::Ready), &mut self.link)
        else {
            unreachable!("only `advance` calls this, in that state");
        };
        let mut context =
            LoginContext { link, versions: &self.versions, connector: &self.connector, helpers: &self.helpers, now };
        match self.connector.note_login(login.advance(&mut context), now)? {
            LoginProgress::Waiting(login) => self.state = ConnectionState::LoggingIn(login),
            LoginProgress::Done(session) => {
                tracing::debug!(address = %self.address, is_renewal = self.established, "logged in");
                let renewed_at = self.established.then_some(now);
                self.renewal = session.and_then(|(start, lifetime)| Renewal::plan(start, lifetime, renewed_at));
                // However short the session, the connection is idle until the next `drive`, so that one request gets through.
                self.established = true;
                self.expiring = false;
            }
        }
        Ok(matches!(self.state, ConnectionState::Ready))
    }

    /// Closes the connection, and starts a probe if a wrong `security.protocol` would explain the failure.
    fn fail(&mut self, step: Step, cause: Cause) {
        let encrypted = self.link.take().is_some_and(|link| link.is_encrypted());
        let mut error = NetError { address: self.address.clone(), step, cause };
        // TLS 1.3 tells a client that its certificate is refused only after the client has finished the handshake.
        if let (Step::Versions, Cause::Tls(_)) = (step, &error.cause) {
            error.step = Step::Tls;
        }
        // From a broker that has answered before, the same is taken for damage on the way, and tried again.
        if let Cause::Tls(garbled @ (rustls::Error::DecryptError | rustls::Error::InappropriateMessage { .. })) =
            &error.cause
            && error.step == Step::Tls
            && !self.connector.is_proven(&self.address)
        {
            error.cause = Cause::GarbledAlert(garbled.clone());
        }
        let mut suspicion = None;
        if matches!(error.cause, Cause::Closed) && self.doubtful && !self.connector.is_proven(&self.address) {
            match step {
                Step::Tls => suspicion = Some(Suspicion::Plaintext),
                Step::Versions if encrypted => error.cause = Cause::ClosedPerhaps("it may want a client certificate"),
                Step::Versions => suspicion = Some(Suspicion::Tls),
                Step::Request if self.connector.settings().security.sasl.is_none() => suspicion = Some(Suspicion::Sasl),
                _ => {}
            }
        }
        let Some(suspicion) = suspicion else {
            self.give_up(error);
            return;
        };
        error.cause = Cause::ClosedPerhaps(suspicion.hint());
        let connector = self.connector.clone();
        let address = self.address.clone();
        self.state =
            ConnectionState::Probing(error, self.helpers.spawn(move || Ok(suspicion.confirm(&connector, &address))));
        self.state_due = Instant::now() + MAX_PROBE_TIME;
    }

    fn give_up(&mut self, error: NetError) -> NetError {
        self.state = ConnectionState::Failed(error.clone());
        self.link = None;
        error
    }

    fn unless_failed<T>(&self, value: T) -> Result<T, NetError> {
        if let ConnectionState::Failed(error) = &self.state { Err(error.clone()) } else { Ok(value) }
    }
}
