//! One connection, which carries one request at a time, and may delay it, swallow it or break.

use std::time::{Duration, Instant};

use super::world::World;
use crate::config::NetSettings;

pub(super) enum Served<A> {
    Answer(A),
    /// Until then, or until the cluster changes.
    Held(Instant),
}

pub(super) enum News<A> {
    Connected,
    Answer(A),
    Failed,
}

enum State<Q, A> {
    Dialing,
    /// Nothing is on its way, though a reply may be awaited.
    Quiet,
    Out(Q),
    /// With the time at which it arrived.
    Held(Q, Instant),
    Back(A),
    Arrived(News<A>),
}

pub(super) struct Wire<Q, A> {
    pub broker: usize,
    pub is_up: bool,
    /// A reply is awaited.
    pub is_busy: bool,
    life: u32,
    state: State<Q, A>,
    due: Instant,
    timeout: Instant,
}

impl<Q, A> Wire<Q, A> {
    pub(super) fn dial(broker: usize, settings: &NetSettings, world: &mut World) -> Self {
        let (life, timeout) = (world.cluster.brokers[broker].life, world.now + settings.setup_timeout);
        Self { broker, is_up: false, is_busy: false, life, state: State::Dialing, due: arrival(world), timeout }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.is_up && !self.is_busy
    }

    pub(super) fn send(&mut self, request: Q, patience: Duration, world: &mut World) {
        (self.is_busy, self.timeout) = (true, world.now + patience);
        self.pass(State::Out(request), world);
    }

    fn pass(&mut self, state: State<Q, A>, world: &mut World) {
        (self.state, self.due) = match world.strikes(world.plan.loss) {
            true if world.dice.bool() => (State::Quiet, world.never),
            true => (State::Arrived(News::Failed), world.now),
            false => (state, arrival(world)),
        };
    }

    /// Does the network's and the broker's part. `serve` is told when a request that was held first arrived.
    pub(super) fn carry(
        &mut self,
        cut_until: Instant,
        world: &mut World,
        serve: impl FnOnce(&mut World, &Q, Option<Instant>) -> Served<A>,
    ) {
        let (broker, now) = (world.cluster.brokers[self.broker], world.now);
        let blocked_until = broker.frozen_until.max(cut_until);
        match self.state {
            State::Arrived(_) => return,
            _ if now >= self.timeout || broker.life != self.life => return self.state = State::Arrived(News::Failed),
            State::Quiet => return,
            State::Held(..) => {}
            _ if now < self.due => return,
            _ => {}
        }
        if now < blocked_until {
            return self.due = blocked_until;
        }
        let (request, arrived) = match std::mem::replace(&mut self.state, State::Quiet) {
            State::Out(request) => (request, None),
            State::Held(request, arrived) => (request, Some(arrived)),
            State::Back(answer) => return self.state = State::Arrived(News::Answer(answer)),
            _ => return self.state = State::Arrived(if broker.is_up { News::Connected } else { News::Failed }),
        };
        match serve(world, &request, arrived) {
            Served::Answer(answer) => self.pass(State::Back(answer), world),
            Served::Held(until) => (self.state, self.due) = (State::Held(request, arrived.unwrap_or(now)), until),
        }
    }

    pub(super) fn has_news(&self) -> bool {
        matches!(self.state, State::Arrived(_))
    }

    pub(super) fn take_news(&mut self, world: &World) -> Option<News<A>> {
        if !self.has_news() {
            return None;
        }
        let State::Arrived(news) = std::mem::replace(&mut self.state, State::Quiet) else { return None };
        if !matches!(news, News::Failed) {
            (self.is_up, self.is_busy, self.due, self.timeout) = (true, false, world.never, world.never);
        }
        Some(news)
    }

    /// When to carry it next. News waits for the thread at `ready`.
    pub(super) fn deadline(&self, ready: Instant) -> Instant {
        if self.has_news() { ready } else { self.due.min(self.timeout) }
    }
}

fn arrival(world: &mut World) -> Instant {
    if world.strikes(world.plan.lateness) { world.after(0..1200) } else { world.after(0..3) }
}
