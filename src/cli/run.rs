//! `run`: a runtime with logs, signals, probes and a progress bar around it.

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::thread;

use super::args::Sources;
use super::exit::{Exit, Outcome};
use super::progress::ProgressDisplay;
use super::{logs, signals};
use crate::config::{Settings, Source};
use crate::sink::{self, RunTerms, Sink, SinkSettings};
use crate::{Config, ErrorKind, Failure, Handler, Runtime, Worker, admin};

pub(super) fn with_handler<H: Handler>(
    sources: &Sources,
    make: impl Fn(&Worker) -> Result<H, Failure> + Send + Sync + 'static,
) -> Outcome {
    let (runtime, settings) = prepare(sources.load()?)?;
    let _progress = surround(&runtime, &settings, true)?;
    Ok(runtime.run(make)?)
}

pub(super) fn with_sink(sources: &Sources) -> Outcome {
    let config = sources.load()?;
    let (runtime, settings) = prepare(config.clone())?;
    let sink_settings = config.read(SinkSettings::read)?;
    logs::capture_panics();
    signals::prepare_for_sinks()?;
    if let Some(warning) = sink_settings.warning(joins_a_group(&settings)) {
        tracing::warn!("{warning}");
    }
    let handles_failures = settings.run.retry_max > 0 || settings.run.dead_letter_topic.is_some();
    let terms = RunTerms { handles_failures, drain: settings.run.drain };
    let sink = Arc::new(Sink::open(&sink_settings, &terms).map_err(|error| Exit::Failed(error.to_string()))?);
    // Records on the terminal would tear the bar apart.
    let allows_bar = !(matches!(sink_settings, SinkSettings::Stdout(_)) && io::stdout().is_terminal());
    let _progress = surround(&runtime, &settings, allows_bar)?;
    let shared = Arc::clone(&sink);
    let outcome = runtime.run(move |worker| shared.handler(worker));
    sink::kill_children();
    match outcome {
        Err(error) if error.kind() == ErrorKind::Config => Err(error.into()),
        Err(error) if !sink::reader_left() => Err(Exit::Failed(sink.explain(&error))),
        _ => Ok(()),
    }
}

pub(super) fn joins_a_group(settings: &Settings) -> bool {
    settings.group.id.is_some() && matches!(settings.run.source, Source::Subscription(_))
}

fn prepare(config: Config) -> Outcome<(Runtime, Settings)> {
    let settings = config.settings()?;
    if !settings.run.source_given {
        return Err(Exit::Misused(
            "there is nothing to consume: set run.topics, run.pattern, run.partitions or run.partitions.file".into(),
        ));
    }
    logs::install(&settings.log).map_err(Exit::cannot("start the log"))?;
    Ok((Runtime::new(config)?, settings))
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
