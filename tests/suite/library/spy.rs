//! A handler that notes its calls and does what a test tells it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use pinlane::testing::Driver;
use pinlane::{Ack, Config, Context, Error, Failure, Handler, Partition, Record, Revoke};

use crate::support::run::Run;

/// The topic of every test on a driver.
pub const T: &str = "t";
/// The default `run.flush.ms`.
pub const FLUSH: Duration = Duration::from_secs(1);

type Outcome = Result<(), Failure>;
type OnRecord = dyn Fn(&Spy, Record<'_>, &mut Context<'_>) -> Outcome + Send + Sync;
type OnCall = dyn Fn(&Spy, &mut Context<'_>) -> Outcome + Send + Sync;
type OnRevoked = dyn Fn(&Spy) -> Outcome + Send + Sync;
type Action = Box<dyn FnOnce(&mut Context<'_>) + Send>;

/// Clones share their notes.
#[derive(Clone, Default)]
pub struct Spy(Arc<Mutex<Notes>>);

#[derive(Default)]
struct Notes {
    calls: Vec<String>,
    partitions: BTreeMap<i32, Partition>,
    acks: BTreeMap<(i32, i64), Ack>,
    in_next_flush: Vec<Action>,
    on_record: Option<Arc<OnRecord>>,
    on_flush: Option<Arc<OnCall>>,
    on_assigned: Option<Arc<OnCall>>,
    on_idle: Option<Arc<OnCall>>,
    on_revoked: Option<Arc<OnRevoked>>,
    notes_released: bool,
}

impl Spy {
    /// One that defers every record.
    pub fn deferring() -> Self {
        Self::default().on_record(|spy, record, cx| {
            spy.keep(record.partition().index(), record.offset(), cx.defer());
            Ok(())
        })
    }

    pub fn on_record(
        self,
        act: impl Fn(&Self, Record<'_>, &mut Context<'_>) -> Outcome + Send + Sync + 'static,
    ) -> Self {
        self.notes().on_record = Some(Arc::new(act));
        self
    }

    pub fn on_flush(self, act: impl Fn(&Self, &mut Context<'_>) -> Outcome + Send + Sync + 'static) -> Self {
        self.notes().on_flush = Some(Arc::new(act));
        self
    }

    pub fn on_assigned(self, act: impl Fn(&Self, &mut Context<'_>) -> Outcome + Send + Sync + 'static) -> Self {
        self.notes().on_assigned = Some(Arc::new(act));
        self
    }

    pub fn on_idle(self, act: impl Fn(&Self, &mut Context<'_>) -> Outcome + Send + Sync + 'static) -> Self {
        self.notes().on_idle = Some(Arc::new(act));
        self
    }

    pub fn noting_released(self) -> Self {
        self.notes().notes_released = true;
        self
    }

    pub fn on_revoked(self, act: impl Fn(&Self) -> Outcome + Send + Sync + 'static) -> Self {
        self.notes().on_revoked = Some(Arc::new(act));
        self
    }

    /// Has the next flush do this too.
    pub fn in_next_flush(&self, action: impl FnOnce(&mut Context<'_>) + Send + 'static) {
        self.notes().in_next_flush.push(Box::new(action));
    }

    /// The calls since this was last asked. A record reads `partition@offset`. Flushes without spans are left out.
    pub fn calls(&self) -> Vec<String> {
        std::mem::take(&mut self.notes().calls)
    }

    /// The latest ownership of a partition.
    pub fn partition(&self, index: i32) -> Partition {
        self.notes().partitions[&index].clone()
    }

    pub fn keep(&self, partition: i32, offset: i64, ack: Ack) {
        assert!(self.notes().acks.insert((partition, offset), ack).is_none(), "an Ack is kept there already");
    }

    pub fn ack(&self, partition: i32, offset: i64) -> Ack {
        self.notes().acks.remove(&(partition, offset)).unwrap()
    }

    pub fn acks(&self) -> usize {
        self.notes().acks.len()
    }

    pub fn note(&self, call: impl Into<String>) {
        self.notes().calls.push(call.into());
    }

    /// A driver with no partitions.
    pub fn driver(&self, settings: &[(&str, &str)]) -> Driver<Self> {
        let config = settings.iter().fold(Config::new(), |config, (key, value)| config.set(key, value));
        Driver::with_config(self.clone(), config).unwrap()
    }

    /// A driver that owns partitions 0 and 1, with no call noted yet.
    pub fn drive(&self, settings: &[(&str, &str)]) -> Driver<Self> {
        let mut driver = self.driver(settings);
        driver.assign(T, &[0, 1]).unwrap();
        assert_eq!(self.calls(), ["assigned [t-0, t-1]"]);
        driver
    }

    /// A runtime with one worker.
    pub fn run(&self, config: Config) -> Run {
        let spy = self.clone();
        Run::with(config.set("run.workers", 1), move |_| Ok(spy.clone()))
    }

    fn notes(&self) -> MutexGuard<'_, Notes> {
        self.0.lock().unwrap()
    }
}

pub fn push(driver: &mut Driver<Spy>, partition: i32, count: usize) -> Result<(), Error> {
    (0..count).try_for_each(|_| driver.push(T, partition, None, Some(b"value")).map(drop))
}

/// Has the handler do this to a partition in the next flush, and lets that flush come.
pub fn steer(
    driver: &mut Driver<Spy>,
    partition: i32,
    act: impl FnOnce(&mut Context<'_>, &Partition) + Send + 'static,
) -> Result<(), Error> {
    let partition = driver.handler().partition(partition);
    driver.handler().in_next_flush(move |cx| act(cx, &partition));
    driver.advance(FLUSH)
}

impl Handler for Spy {
    fn record(&mut self, record: Record<'_>, cx: &mut Context<'_>) -> Outcome {
        let attempt = if cx.attempt() == 1 { String::new() } else { format!(" try {}", cx.attempt()) };
        self.note(format!("{}@{}{attempt}", record.partition().index(), record.offset()));
        let act = self.notes().on_record.clone();
        act.map_or(Ok(()), |act| act(self, record, cx))
    }

    fn flush(&mut self, cx: &mut Context<'_>) -> Outcome {
        let spans =
            cx.spans().iter().map(|span| format!(" {}:{}..{}", span.partition().index(), span.from(), span.next()));
        if !cx.spans().is_empty() {
            self.note(format!("flush{}", spans.collect::<String>()));
        }
        let in_next_flush = std::mem::take(&mut self.notes().in_next_flush);
        in_next_flush.into_iter().for_each(|action| action(cx));
        let act = self.notes().on_flush.clone();
        act.map_or(Ok(()), |act| act(self, cx))
    }

    fn assigned(&mut self, partitions: &[Partition], cx: &mut Context<'_>) -> Outcome {
        self.note(format!("assigned {partitions:?}"));
        self.notes().partitions.extend(partitions.iter().map(|partition| (partition.index(), partition.clone())));
        let act = self.notes().on_assigned.clone();
        act.map_or(Ok(()), |act| act(self, cx))
    }

    fn idle(&mut self, cx: &mut Context<'_>) -> Outcome {
        let act = self.notes().on_idle.clone();
        act.map_or(Ok(()), |act| act(self, cx))
    }

    fn released(&mut self, partitions: &[Partition]) {
        assert!(!partitions.iter().any(Partition::is_owned), "a released partition is still owned");
        let is_noted = self.notes().notes_released;
        if is_noted {
            self.note(format!("released {partitions:?}"));
        }
    }

    fn revoked(&mut self, partitions: &[Partition], how: Revoke) -> Outcome {
        self.note(format!("revoked {partitions:?} {how:?}"));
        let act = self.notes().on_revoked.clone();
        act.map_or(Ok(()), |act| act(self))
    }
}
