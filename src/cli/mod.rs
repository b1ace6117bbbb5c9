//! The binary's commands, and `pinlane::main`. Only this module touches signals, the terminal and the log's output.

mod args;
mod bench;
mod check;
mod cluster;
mod commits;
mod demo;
mod exit;
mod group;
mod logs;
mod place;
mod progress;
mod read;
mod review;
mod run;
mod sandbox;
mod signals;
mod text;
mod top;
mod topics;
mod trial;
pub(crate) mod write;
mod writes;

use std::process::ExitCode;

use clap::Parser;

use self::args::{Binary, Command, ConsumerCommand, Program};
use crate::{Failure, Handler, Worker};

/// Runs your handler as a program, with the `pinlane` binary's command line, signals, logs and probes.
///
/// The program takes `[run] CONFIG... [--set KEY=VALUE]...` and `check CONFIG...`. `make` is called once on each
/// worker's thread, and `sink.*` has no effect. SIGINT, SIGTERM and SIGHUP stop it cleanly, and a further SIGINT or
/// SIGTERM exits at once. SIGHUP stays ignored under `nohup`.
/// Logs go to standard error, unless you have installed a `tracing` subscriber of your own.
///
/// The exit code is 0 after a clean stop, 1 after a failure at run time and 2 for a bad command line or configuration.
///
/// ```no_run
/// fn main() -> std::process::ExitCode {
///     pinlane::main(|_worker| {
///         Ok(pinlane::handler_fn(|record| {
///             println!("{:?}", record.value());
///             Ok(())
///         }))
///     })
/// }
/// ```
pub fn main<H: Handler>(make: impl Fn(&Worker) -> Result<H, Failure> + Send + Sync + 'static) -> ExitCode {
    exit::report(match Program::parse().into_command() {
        ConsumerCommand::Run(sources) => run::with_handler(&sources, make),
        ConsumerCommand::Check(options) => check::run(&options, false),
    })
}

/// Like [`main`], for an [`AsyncHandler`](crate::AsyncHandler) on your own tokio runtime. `make` is called once, with
/// the configuration, in which `app.*` is yours.
///
/// ```no_run
/// #[tokio::main]
/// async fn main() -> std::process::ExitCode {
///     let handler = pinlane::async_handler_fn(|record, _| async move {
///         println!("{:?}", record.value());
///         Ok(())
///     });
///     pinlane::main_async(async |_config| Ok(handler)).await
/// }
/// ```
#[cfg(feature = "tokio")]
pub async fn main_async<H: crate::AsyncHandler>(
    make: impl AsyncFnOnce(&crate::Config) -> Result<H, Failure>,
) -> ExitCode {
    exit::report(match Program::parse().into_command() {
        ConsumerCommand::Run(sources) => run::with_async_handler(&sources, make).await,
        ConsumerCommand::Check(options) => check::run(&options, false),
    })
}

/// The `pinlane` binary. Not part of the library's interface.
#[doc(hidden)]
pub fn binary_main() -> ExitCode {
    exit::report(match Binary::parse().command {
        Command::Consumer(ConsumerCommand::Run(sources)) => run::with_sink(&sources),
        Command::Consumer(ConsumerCommand::Check(options)) => check::run(&options, true),
        Command::Read(options) => read::run(&options),
        Command::Write(options) => write::run(&options),
        Command::Topics(options) => topics::run(&options),
        Command::Group(options) => group::run(&options),
        Command::Top(options) => top::run(&options),
        Command::Demo => demo::run(),
        Command::Sandbox(options) => sandbox::run(&options),
        Command::Bench(options) => bench::run(&options),
        Command::Completions { shell } => text::print(args::completions(shell)),
    })
}
