//! `run`: a runtime with logs, signals, probes and a progress bar around it.

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::thread;

use super::args::ClusterArgs;
use super::exit::{Exit, Outcome};
use super::progress::ProgressDisplay;
use super::{logs, review, signals};
use crate::config::Settings;
use crate::sink::{self, Formats, RunTerms, Sink, SinkSettings};
use crate::{ErrorKind, Failure, Handler, Runtime, Worker, admin};

/// A runtime that has not started, and the settings that it was built from.
struct Prepared {
    runtime: Runtime,
    settings: Settings,
    sink: SinkSettings,
    formats: Formats,
}

pub(super) fn with_handler<H: Handler>(
    sources: &ClusterArgs,
    make: impl Fn(&Worker) -> Result<H, Failure> + Send + Sync + 'static,
) -> Outcome {
    let Prepared { runtime, settings, .. } = prepare(sources, false)?;
    let _progress = surround(&runtime, &settings, true)?;
    Ok(runtime.run(make)?)
}

#[cfg(feature = "tokio")]
pub(super) async fn with_async_handler<H: crate::AsyncHandler>(
    sources: &ClusterArgs,
    make: impl AsyncFnOnce(&crate::Config) -> Result<H, Failure>,
) -> Outcome {
    let Prepared { runtime, settings, .. } = prepare(sources, false)?;
    let _progress = surround(&runtime, &settings, true)?;
    let cause = |failure: Failure| crate::error::with_causes(&*failure.into_parts().0);
    let handler = make(runtime.config()).await.map_err(cause).map_err(Exit::cannot("build the handler"))?;
    Ok(runtime.run_async(handler).await?)
}

pub(super) fn with_sink(sources: &ClusterArgs) -> Outcome {
    let Prepared { runtime, settings, sink: sink_settings, formats } = prepare(sources, true)?;
    logs::capture_panics();
    signals::prepare_for_sinks()?;
    let has_dead_letter_topic = settings.run.dead_letter_topic.is_some();
    let terms = RunTerms {
        handles_failures: settings.run.retry_max > 0 || has_dead_letter_topic,
        has_dead_letter_topic,
        dead_letter_max: settings.run.dead_letter_max,
        drain: settings.run.drain,
    };
    let sink = Arc::new(Sink::open(&sink_settings, formats, &terms).map_err(|error| Exit::Failed(error.to_string()))?);
    // Records on the terminal would tear the bar apart.
    let allows_bar = !(matches!(sink_settings, SinkSettings::Stdout(_)) && io::stdout().is_terminal());
    let _progress = surround(&runtime, &settings, allows_bar)?;
    let outcome = sink.run(runtime);
    sink::kill_children();
    match outcome {
        Err(error) if error.kind() == ErrorKind::Config => Err(error.into()),
        Err(error) if !sink::reader_left() => Err(Exit::Failed(sink.explain(&error))),
        _ => Ok(()),
    }
}

fn prepare(sources: &ClusterArgs, uses_sink: bool) -> Outcome<Prepared> {
    let config = sources.load()?;
    let settings = config.settings()?;
    let sink = config.read(SinkSettings::read)?;
    if !settings.run.source_given {
        return Err(Exit::Misused(review::NO_SOURCE.into()));
    }
    if let Some(why) = review::endless_wait(&settings).filter(|_| uses_sink) {
        return Err(Exit::Misused(why.into()));
    }
    logs::install(&settings.log).map_err(Exit::cannot("start the log"))?;
    for warning in review::warnings(&config, &settings, uses_sink.then_some(&sink)) {
        tracing::warn!("{warning}");
    }
    // Only `check` refuses these, because a group that already has such a name has to go on working.
    if let Err(placeholders) = config.check_placeholders() {
        tracing::warn!("{placeholders}");
    }
    let formats = if uses_sink { Formats::load(&config)? } else { Formats::default() };
    Ok(Prepared { runtime: Runtime::new(config)?, settings, sink, formats })
}

/// Sets up signals, the probes and, where it applies, the progress bar.
fn surround(runtime: &Runtime, settings: &Settings, allows_bar: bool) -> Outcome<Option<ProgressDisplay>> {
    let handle = runtime.handle();
    signals::on_stop(move || {
        handle.stop();
        // The line is logged on a thread of its own, so that a program's own subscriber cannot block the second signal.
        let _ = thread::Builder::new().spawn(|| tracing::info!("stopping; a second signal exits at once"));
    })?;
    if let Some(address) = &settings.admin_listen {
        let bound = admin::serve((address.host.as_str(), address.port), runtime.handle(), logs::dropped_lines)
            .map_err(Exit::cannot(format_args!("listen on {address} (admin.listen)")))?;
        tracing::info!("serving probes, metrics and status on http://{bound}");
    }
    let shows_bar = settings.run.until_end && allows_bar && io::stderr().is_terminal();
    Ok(shows_bar.then(|| ProgressDisplay::start(runtime.handle())))
}
