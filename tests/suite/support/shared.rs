//! The real cluster of three brokers that all tests share. It starts when the first one asks for it.
//!
//! A test takes one lease, or [`alone`], and no second: that could wait for ever behind another test's `exclusive`.

use std::ops::Deref;
use std::sync::{LazyLock, Mutex, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::thread;

use super::kafka::Kafka;
use super::unique;

static KAFKA: LazyLock<Kafka> = LazyLock::new(|| Kafka::builder(3).start());
static TURNS: RwLock<()> = RwLock::new(());

/// The use of the shared cluster. Its topics are deleted when it ends.
pub struct Lease {
    kafka: &'static Kafka,
    topics: Mutex<Vec<String>>,
    turn: Turn,
}

enum Turn {
    Shared { _guard: RwLockReadGuard<'static, ()> },
    Exclusive { _guard: RwLockWriteGuard<'static, ()> },
}

/// Leases the cluster to a test that leaves the brokers as they are.
pub fn shared() -> Lease {
    Lease::new(Turn::Shared { _guard: TURNS.read().unwrap_or_else(PoisonError::into_inner) })
}

/// Leases the cluster to a test that hurts or reconfigures brokers, or needs the whole machine, and heals it after.
pub fn exclusive() -> Lease {
    Lease::new(Turn::Exclusive { _guard: alone() })
}

/// Keeps the other real-Kafka tests waiting while a test runs a real cluster of its own.
pub fn alone() -> RwLockWriteGuard<'static, ()> {
    TURNS.write().unwrap_or_else(PoisonError::into_inner)
}

impl Lease {
    fn new(turn: Turn) -> Self {
        Self { kafka: &KAFKA, topics: Mutex::default(), turn }
    }

    /// Creates a topic with a name of its own, `replicas` copies and these settings.
    pub fn topic_with(&self, partitions: i32, replicas: i32, settings: &[(&str, &str)]) -> String {
        let topic = unique("topic");
        self.admin().create_topic(&topic, partitions, replicas, settings);
        self.delete_afterwards(&topic);
        topic
    }

    pub fn delete_afterwards(&self, topic: &str) {
        self.topics.lock().unwrap().push(topic.to_owned());
    }
}

impl Deref for Lease {
    type Target = Kafka;

    fn deref(&self) -> &Kafka {
        self.kafka
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let kafka = self.kafka;
        let topics = std::mem::take(self.topics.get_mut().unwrap());
        let is_exclusive = matches!(self.turn, Turn::Exclusive { .. });
        // This runs on its own thread, because a second panic on a failing test's thread would abort all other tests.
        let tidied = thread::spawn(move || {
            for topic in topics.iter() {
                kafka.admin().discard_topic(topic);
            }
            if is_exclusive {
                kafka.heal();
            }
        });
        assert!(tidied.join().is_ok() || thread::panicking(), "the shared cluster could not be put back in order");
    }
}
