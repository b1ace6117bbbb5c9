//! Keeps one credential from a server for all the connections of a runtime, and replaces it before it expires.
//!
//! Nothing runs in the background. The first login after 80% of the credential's life fetches the next one, on its own
//! helper thread. Until the old one expires, other logins go on using it, and so does that login if the fetch fails.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::limits::{CREDENTIAL_RETRY_FIRST, CREDENTIAL_RETRY_MAX, MAX_CREDENTIAL_LIFETIME};
use crate::net::error::Cause;
use crate::sync::lock;

/// The part of its life after which a credential is replaced, as in Java and librdkafka.
const REFRESH_AFTER: f64 = 0.8;

pub(super) struct Expiring<T> {
    pub value: T,
    pub lifetime: Duration,
}

pub(super) struct CredentialCache<T> {
    current: Mutex<Option<CachedCredential<T>>>,
    /// This lock is held during a fetch, so that connections that open together ask the server once.
    failure: Mutex<Option<FailedFetch>>,
}

#[derive(Clone)]
struct CachedCredential<T> {
    value: T,
    fetched_at: Instant,
    lifetime: Duration,
}

/// The last fetch, if it failed. Logins get its error until it is time to ask the server again.
struct FailedFetch {
    cause: Cause,
    retry_at: Instant,
    backoff: Duration,
}

impl<T> Default for CredentialCache<T> {
    fn default() -> Self {
        Self { current: Mutex::new(None), failure: Mutex::new(None) }
    }
}

impl<T: Clone> CredentialCache<T> {
    pub(super) fn get(&self, fetch: impl FnOnce() -> Result<Expiring<T>, Cause>) -> Result<T, Cause> {
        self.get_with_clock(Instant::now, fetch)
    }

    fn get_with_clock(
        &self,
        clock: impl Fn() -> Instant,
        fetch: impl FnOnce() -> Result<Expiring<T>, Cause>,
    ) -> Result<T, Cause> {
        let younger_than = |part_of_life| {
            let cached = lock(&self.current).clone()?;
            (clock() < cached.fetched_at + cached.lifetime.mul_f64(part_of_life)).then_some(cached.value)
        };
        let mut failure = match (self.failure.try_lock(), younger_than(1.0)) {
            (Ok(failure), _) => failure,
            (Err(_), Some(unexpired)) => return Ok(unexpired),
            (Err(_), None) => lock(&self.failure),
        };
        if let Some(fresh) = younger_than(REFRESH_AFTER) {
            return Ok(fresh);
        }
        if let Some(failed) = failure.as_ref().filter(|failed| clock() < failed.retry_at) {
            return younger_than(1.0).ok_or_else(|| failed.cause.clone());
        }

        let fetched_at = clock();
        match fetch() {
            Ok(Expiring { value, lifetime }) => {
                let lifetime = lifetime.min(MAX_CREDENTIAL_LIFETIME);
                *lock(&self.current) = Some(CachedCredential { value: value.clone(), fetched_at, lifetime });
                *failure = None;
                Ok(value)
            }
            Err(cause) => {
                let doubled = failure.as_ref().map(|failed| CREDENTIAL_RETRY_MAX.min(failed.backoff * 2));
                let backoff = doubled.unwrap_or(CREDENTIAL_RETRY_FIRST);
                *failure = Some(FailedFetch { cause: cause.clone(), retry_at: clock() + backoff, backoff });
                let Some(unexpired) = younger_than(1.0) else { return Err(cause) };
                tracing::warn!("cannot renew the credentials, so the old ones serve until they expire: {cause}");
                Ok(unexpired)
            }
        }
    }

    /// Drops a credential that a broker has refused, unless it is so new that the next one would be no better.
    pub(super) fn discard(&self) {
        lock(&self.current).take_if(|cached| cached.fetched_at.elapsed() >= CREDENTIAL_RETRY_MAX);
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn lasting_100_seconds(value: u32) -> Result<Expiring<u32>, Cause> {
        Ok(Expiring { value, lifetime: 100 * SECOND })
    }

    #[test]
    fn a_credential_is_replaced_in_time_and_outlives_a_server_that_is_down() {
        let cache = CredentialCache::default();
        let start = Instant::now();
        let fetches = Cell::new(0);
        let get_at = |seconds: u32, is_up: bool| {
            let fetch = || {
                fetches.set(fetches.get() + 1);
                if is_up { lasting_100_seconds(seconds) } else { Err(Cause::Credentials("down".into())) }
            };
            (cache.get_with_clock(|| start + seconds * SECOND, fetch).ok(), fetches.get())
        };
        assert_eq!(get_at(0, true), (Some(0), 1));
        assert_eq!(get_at(79, true), (Some(0), 1));
        assert_eq!(get_at(80, true), (Some(80), 2));
        assert_eq!(get_at(170, false), (Some(80), 3), "the old one is still valid");
        assert_eq!(get_at(170, true), (Some(80), 3), "the server is left alone during the backoff");
        assert_eq!(get_at(180, false), (None, 4));
        assert_eq!(get_at(180, true), (None, 4));
        assert_eq!(get_at(181, true), (Some(181), 5));
    }

    #[test]
    fn a_slow_renewal_holds_up_no_other_login() {
        let cache = CredentialCache::default();
        let start = Instant::now();
        cache.get_with_clock(|| start, || lasting_100_seconds(1)).unwrap();
        let later = || start + 90 * SECOND;
        let renewed = cache.get_with_clock(later, || {
            assert_eq!(cache.get_with_clock(later, || panic!("a second fetch")).ok(), Some(1));
            lasting_100_seconds(2)
        });
        assert_eq!(renewed.ok(), Some(2));
    }
}
