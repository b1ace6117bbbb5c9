//! `top`: a live view of another process's `/status`.
//!
//! The main thread draws. One thread reads the status and another reads the keys, so that neither can hold it up.

mod fetch;
mod view;

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{mem, thread};

use clap::{Args, value_parser};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use ratatui::widgets::Paragraph;

use self::view::TopView;
use super::exit::{Exit, Outcome};
use super::{signals, text};
use crate::metrics::json::StatusJson;
use crate::sink::stream;

#[derive(Args)]
pub(super) struct TopArgs {
    /// The consumer's admin.listen, as HOST:PORT
    #[arg(value_parser = address)]
    address: String,
    /// Milliseconds between updates
    #[arg(long, default_value_t = 1000, value_name = "MS", value_parser = value_parser!(u64).range(100..=3_600_000))]
    interval_ms: u64,
    /// Print one view and exit, as happens anyway when standard output is not a terminal
    #[arg(long)]
    once: bool,
}

fn address(text: &str) -> Result<String, &'static str> {
    let address = text.trim_start_matches("http://").trim_end_matches("/status").trim_end_matches('/');
    let is_host = |host: &str| !host.is_empty() && host.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'/');
    match address.rsplit_once(':') {
        Some((host, port)) if is_host(host) && port.parse::<u16>().is_ok() => Ok(address.into()),
        _ => Err("expected HOST:PORT"),
    }
}

enum Update {
    Status(Instant, io::Result<Box<StatusJson>>),
    Input(io::Result<Event>),
    Signal,
}

pub(super) fn run(options: &TopArgs) -> Outcome {
    let address = options.address.clone();
    let interval = Duration::from_millis(options.interval_ms);
    let read = || fetch::status(&address).map_err(Exit::cannot(format_args!("read http://{address}/status")));
    let mut view = TopView::new(address.clone(), read()?, Instant::now());
    if options.once || !io::stdout().is_terminal() {
        // A rate takes two readings.
        thread::sleep(interval);
        view.update(Instant::now(), Ok(read()?));
        return text::print(view.printout());
    }

    let (send, updates) = mpsc::channel();
    let signal = send.clone();
    let input = send.clone();
    signals::on_stop(move || drop(signal.send(Update::Signal)))?;
    thread::spawn(move || {
        loop {
            thread::sleep(interval);
            let report = fetch::status(&address).map(Box::new);
            if send.send(Update::Status(Instant::now(), report)).is_err() {
                break;
            }
        }
    });
    let mut terminal = ratatui::try_init().map_err(Exit::cannot("draw on the terminal"))?;
    // Once the terminal has closed, crossterm's `read` may spin and never return. The process then ends without it.
    thread::spawn(move || while input.send(Update::Input(event::read())).is_ok() {});
    let shown = show(&mut terminal, view, &updates);
    let restored = terminal.show_cursor().and(ratatui::try_restore());
    // Its destructor would print to a terminal that may be gone, and panic.
    mem::forget(terminal);
    if has_terminal_closed() {
        return Ok(());
    }
    shown.and(restored).map_err(Exit::cannot("draw on the terminal"))
}

/// A terminal can close without a SIGHUP, if that is ignored or the process is in another session.
fn has_terminal_closed() -> bool {
    stream::check_reader(io::stdout()).is_err()
}

fn show(terminal: &mut DefaultTerminal, mut view: TopView, updates: &Receiver<Update>) -> io::Result<()> {
    let reads_standard_input = io::stdin().is_terminal();
    let mut scroll = 0;
    loop {
        scroll = view.partitions().saturating_sub(1).min(scroll);
        terminal.draw(|frame| {
            let area = frame.area();
            frame.render_widget(Paragraph::new(view.lines(area.width.into(), area.height.into(), scroll)), area);
        })?;
        let update = loop {
            match updates.recv_timeout(Duration::from_millis(100)) {
                Ok(update) => break update,
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
                Err(RecvTimeoutError::Timeout) => {
                    let has_lost_keys = reads_standard_input && stream::check_reader(io::stdin()).is_err();
                    if has_lost_keys || has_terminal_closed() {
                        return Ok(());
                    }
                }
            }
        };
        match update {
            Update::Signal => return Ok(()),
            Update::Status(at, report) => view.update(at, report.map(|report| *report)),
            Update::Input(event) => {
                let Event::Key(key) = event? else { continue };
                scroll = match key.code {
                    KeyCode::Char('q') | KeyCode::Esc => return Ok(()),
                    KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => return Ok(()),
                    KeyCode::Down | KeyCode::Char('j') => scroll + 1,
                    KeyCode::Up | KeyCode::Char('k') => scroll.saturating_sub(1),
                    KeyCode::PageDown | KeyCode::Char(' ') => scroll + 10,
                    KeyCode::PageUp => scroll.saturating_sub(10),
                    KeyCode::Home => 0,
                    _ => scroll,
                };
            }
        }
    }
}
