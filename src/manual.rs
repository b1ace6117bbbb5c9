//! Makes a doctest of each Rust block in the manual. `tests/suite/manual.rs` fails if a page with such a block is not
//! listed here.

#[cfg(feature = "tokio")]
#[doc = include_str!("../README.md")]
struct Readme;

#[doc = include_str!("../docs/concepts.md")]
struct Concepts;

#[doc = include_str!("../docs/library.md")]
struct Library;

#[doc = include_str!("../docs/logins.md")]
struct Logins;

#[doc = include_str!("../docs/monitoring.md")]
struct Monitoring;

#[doc = include_str!("../docs/tutorial.md")]
struct Tutorial;

#[doc = include_str!("../docs/how-to/alerts.md")]
struct Alerts;

#[cfg(feature = "tokio")]
#[doc = include_str!("../docs/how-to/async-handler.md")]
struct AsyncHandlerHowTo;

#[doc = include_str!("../docs/how-to/balance-workers.md")]
struct BalanceWorkers;

#[doc = include_str!("../docs/how-to/batch-writes.md")]
struct BatchWrites;

#[doc = include_str!("../docs/how-to/choose-partitions.md")]
struct ChoosePartitions;

#[doc = include_str!("../docs/how-to/database-exactly-once.md")]
struct DatabaseExactlyOnce;

#[doc = include_str!("../docs/how-to/deferred-work.md")]
struct DeferredWork;

#[doc = include_str!("../docs/how-to/embed.md")]
struct Embed;

#[doc = include_str!("../docs/how-to/errors-and-dead-letters.md")]
struct ErrorsAndDeadLetters;

#[doc = include_str!("../docs/how-to/seek-and-pause.md")]
struct SeekAndPause;

#[doc = include_str!("../docs/how-to/streams.md")]
struct Streams;

#[doc = include_str!("../docs/how-to/test-a-handler.md")]
struct TestAHandler;

#[doc = include_str!("../docs/how-to/produce.md")]
struct Produce;

#[doc = include_str!("../docs/how-to/read-transform-write.md")]
struct ReadTransformWrite;

#[doc = include_str!("../docs/how-to/running-totals.md")]
struct RunningTotals;

#[cfg(feature = "registry")]
#[doc = include_str!("../docs/how-to/decode-avro.md")]
struct DecodeAvro;
