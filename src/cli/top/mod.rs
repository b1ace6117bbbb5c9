//! `top`: a live view of another process's `/status`.

mod fetch;
mod view;

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use clap::{Args, value_parser};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use ratatui::widgets::Paragraph;

use self::view::TopView;
use super::exit::{self, Exit, Outcome};
use super::text;
use crate::admin::report::StatusJson;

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
        return text::print(view.lines(80, 40, 0).iter().map(|line| format!("{line}\n")).collect::<String>());
    }

    let (send, updates) = mpsc::channel();
    let signal = send.clone();
    exit::on_signal(move || drop(signal.send(Update::Signal)))?;
    // The status is read on its own thread, so that keys work while the consumer is slow to answer.
    thread::spawn(move || {
        loop {
            thread::sleep(interval);
            let report = fetch::status(&address).map(Box::new);
            if send.send(Update::Status(Instant::now(), report)).is_err() {
                break;
            }
        }
    });
    let shown = ratatui::try_init().and_then(|mut terminal| show(&mut terminal, view, &updates));
    shown.and(ratatui::try_restore()).map_err(Exit::cannot("draw on the terminal"))
}

fn show(terminal: &mut DefaultTerminal, mut view: TopView, updates: &Receiver<Update>) -> io::Result<()> {
    let mut scroll = 0;
    let mut is_stale = true;
    loop {
        for update in updates.try_iter() {
            let Update::Status(at, report) = update else { return Ok(()) };
            view.update(at, report.map(|report| *report));
            is_stale = true;
        }
        scroll = view.partitions().saturating_sub(1).min(scroll);
        if is_stale {
            is_stale = false;
            terminal.draw(|frame| {
                let area = frame.area();
                frame.render_widget(Paragraph::new(view.lines(area.width.into(), area.height.into(), scroll)), area);
            })?;
        }
        if !event::poll(Duration::from_millis(100))? {
            continue;
        }
        is_stale = true;
        let Event::Key(key) = event::read()? else { continue };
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
