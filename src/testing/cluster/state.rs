//! All that the brokers know, behind one lock.

use std::collections::{BTreeMap, HashMap};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use kafka_protocol::ResponseError;
use uuid::Uuid;

use super::api::Sessions;
use super::fault::{Api, Script};
use super::group::Groups;
use super::log::Log;
use crate::limits::MAX_EMBEDDED_PARTITIONS;

pub(super) const HOST: &str = "127.0.0.1";

#[derive(Default)]
pub(super) struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

impl Shared {
    /// A test that panics on a wrong name leaves the state whole, so poison is ignored.
    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes a change that a parked request may be waiting for.
    pub(super) fn change<T>(&self, act: impl FnOnce(&mut State) -> T) -> T {
        let result = act(&mut self.lock());
        self.wake();
        result
    }

    pub(super) fn wake(&self) {
        self.changed.notify_all();
    }

    /// Sleeps until some change, or until `deadline`.
    pub(super) fn wait<'a>(&self, state: MutexGuard<'a, State>, deadline: Option<Instant>) -> MutexGuard<'a, State> {
        match deadline {
            Some(deadline) => {
                let left = deadline.saturating_duration_since(Instant::now());
                self.changed.wait_timeout(state, left).unwrap_or_else(PoisonError::into_inner).0
            }
            None => self.changed.wait(state).unwrap_or_else(PoisonError::into_inner),
        }
    }
}

#[derive(Default)]
pub(super) struct State {
    pub brokers: Vec<Broker>,
    pub topics: BTreeMap<String, Topic>,
    /// The partition count of topics created on first use.
    pub auto_create: Option<i32>,
    pub groups: Groups,
    pub producers: i64,
    pub script: Script,
    pub requests: HashMap<Api, u64>,
    pub is_closed: bool,
}

pub(super) struct Broker {
    pub id: i32,
    pub port: u16,
    pub is_up: bool,
    /// A request that waits gives up once its connection is no longer here.
    pub connections: HashMap<u64, Arc<TcpStream>>,
    pub sessions: Sessions,
}

pub(super) struct Topic {
    pub id: Uuid,
    pub logs: Vec<Log>,
}

/// Why a topic cannot be made as asked.
pub(super) struct Refusal {
    pub code: ResponseError,
    pub reason: String,
}

impl Broker {
    pub(super) fn new(id: i32, port: u16) -> Self {
        Self { id, port, is_up: true, connections: HashMap::new(), sessions: Sessions::default() }
    }

    pub(super) fn stop(&mut self) {
        self.is_up = false;
        self.sessions.clear();
        for (_, socket) in self.connections.drain() {
            // Fails only if the client has hung up already.
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

impl State {
    pub(super) fn broker(&mut self, id: i32) -> &mut Broker {
        self.brokers.iter_mut().find(|broker| broker.id == id).unwrap_or_else(|| panic!("there is no broker {id}"))
    }

    /// The `nth` broker, counting round, or the next one that is up.
    fn pick(brokers: &[Broker], nth: usize) -> Option<&Broker> {
        brokers.iter().cycle().skip(nth % brokers.len()).take(brokers.len()).find(|broker| broker.is_up)
    }

    pub(super) fn coordinator(&self, group: &str) -> Option<&Broker> {
        Self::pick(&self.brokers, group.bytes().map(usize::from).sum())
    }

    pub(super) fn stop_broker(&mut self, id: i32) {
        self.broker(id).stop();
        self.replace_leader(Some(id));
    }

    pub(super) fn start_broker(&mut self, id: i32) {
        self.broker(id).is_up = true;
        self.replace_leader(None);
    }

    fn replace_leader(&mut self, old: Option<i32>) {
        let logs = self.topics.values_mut().flat_map(|topic| topic.logs.iter_mut().enumerate());
        for (index, log) in logs.filter(|(_, log)| log.leader == old) {
            log.elect(Self::pick(&self.brokers, index).map(|broker| broker.id));
        }
    }

    pub(super) fn check_new_topic(&self, name: &str, partitions: i32) -> Result<(), Refusal> {
        let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        if matches!(name, "" | "." | "..") || name.len() > 249 || !name.bytes().all(is_legal) {
            let reason = "a name is 1 to 249 letters, digits, dots, dashes and underscores".into();
            return Err(Refusal { code: ResponseError::InvalidTopicException, reason });
        }
        if self.topics.contains_key(name) {
            return Err(Refusal { code: ResponseError::TopicAlreadyExists, reason: "it exists already".into() });
        }
        check_partitions(partitions)
    }

    pub(super) fn create_topic(&mut self, name: &str, partitions: i32) -> Result<(), Refusal> {
        self.check_new_topic(name, partitions)?;
        let id = Uuid::from_u128(fastrand::u128(2..));
        self.topics.insert(name.to_owned(), Topic { id, logs: Vec::new() });
        self.grow_topic(name, partitions)
    }

    pub(super) fn grow_topic(&mut self, name: &str, total: i32) -> Result<(), Refusal> {
        check_partitions(total)?;
        let Some(topic) = self.topics.get_mut(name) else {
            return Err(Refusal { code: ResponseError::UnknownTopicOrPartition, reason: "it does not exist".into() });
        };
        let (old, new) = (topic.logs.len(), total as usize);
        if new < old {
            return Err(Refusal { code: ResponseError::InvalidPartitions, reason: format!("it has {old} partitions") });
        }
        topic.logs.extend((old..new).map(|index| Log::new(Self::pick(&self.brokers, index).map(|broker| broker.id))));
        Ok(())
    }

    pub(super) fn delete_topic(&mut self, name: &str) -> bool {
        self.topics.remove(name).is_some()
    }

    pub(super) fn log(&mut self, topic: &str, partition: i32) -> Result<&mut Log, ResponseError> {
        self.topics.get_mut(topic).ok_or(ResponseError::UnknownTopicOrPartition)?.log(partition)
    }

    /// For requests that carry a name in their older versions, with a nil id, and an id in their newer ones.
    pub(super) fn topic(&mut self, name: &str, id: Uuid) -> Result<&mut Topic, ResponseError> {
        if id.is_nil() {
            self.topics.get_mut(name).ok_or(ResponseError::UnknownTopicOrPartition)
        } else {
            self.topics.values_mut().find(|topic| topic.id == id).ok_or(ResponseError::UnknownTopicId)
        }
    }
}

impl Topic {
    pub(super) fn log(&mut self, partition: i32) -> Result<&mut Log, ResponseError> {
        let log = usize::try_from(partition).ok().and_then(|index| self.logs.get_mut(index));
        log.ok_or(ResponseError::UnknownTopicOrPartition)
    }
}

pub(super) fn check_partitions(count: i32) -> Result<(), Refusal> {
    if (1..=MAX_EMBEDDED_PARTITIONS).contains(&count) {
        return Ok(());
    }
    let reason = format!("a topic has 1 to {MAX_EMBEDDED_PARTITIONS} partitions, not {count}");
    Err(Refusal { code: ResponseError::InvalidPartitions, reason })
}
