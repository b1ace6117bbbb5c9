//! The thread `pl-fetch-N`, which gives one broker's [`Fetcher`] its sockets and its clock.

use std::time::Instant;

use super::fetcher::{Fetcher, Next};
use crate::channel::poll_waker;
use crate::client::{ConnectionPool, Sockets};
use crate::error::Error;
use crate::metrics::Activity;

/// The body of the thread.
pub(crate) fn run(mut fetcher: Fetcher, sockets: Sockets, activity: &Activity) -> Result<(), Error> {
    let waker = poll_waker(sockets.waker());
    let mut connections = ConnectionPool::new(sockets);
    loop {
        let now = Instant::now();
        activity.begin_step(now);
        let Next::Wait(deadline) = fetcher.step(&mut connections, now)? else { return Ok(()) };
        let may_sleep = fetcher.notify().prepare_to_sleep(&waker);
        activity.end_step();
        connections.wait(if may_sleep { deadline } else { Some(now) }, now)?;
    }
}
