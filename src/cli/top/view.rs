//! Lays the last two readings out as lines. It has no terminal, socket or clock.

use std::cmp::Reverse;
use std::io;
use std::time::Instant;

use ratatui::style::Style;
use ratatui::text::Line;

use crate::cli::text::{self, bytes, count, or_dash, table};
use crate::metrics::json::{BrokerJson, PartitionJson, StatusJson, WorkerJson};

/// The width from which all of the brokers' columns fit.
const WIDE: usize = 110;

pub(super) struct TopView {
    address: String,
    now: StatusJson,
    read_at: Instant,
    /// The reading before, and how many seconds earlier it was.
    before: Option<(StatusJson, f64)>,
    failure: Option<io::Error>,
}

impl TopView {
    pub(super) fn new(address: String, now: StatusJson, read_at: Instant) -> Self {
        Self { address, now, read_at, before: None, failure: None }
    }

    pub(super) fn update(&mut self, at: Instant, report: io::Result<StatusJson>) {
        match report {
            Ok(report) => {
                let before = std::mem::replace(&mut self.now, report);
                self.before = Some((before, (at - self.read_at).as_secs_f64()));
                self.read_at = at;
                self.failure = None;
            }
            Err(error) => self.failure = Some(error),
        }
    }

    pub(super) fn partitions(&self) -> usize {
        self.now.partitions.len()
    }

    /// Returns at most `height` lines, each at most `width` characters, passing over the `scroll` most lagging partitions.
    pub(super) fn lines(&self, width: usize, height: usize, scroll: usize) -> Vec<Line<'static>> {
        let mut screen = Screen { width, lines: Vec::new() };
        self.summary(&mut screen);
        let rows = (height / 4).max(2);
        screen.section(beside(self.workers(rows), text::latency_table(&self.now.latencies)));
        screen.section(self.brokers(width, (height / 6).max(2)));
        // A blank line, the heading and the footer take three rows.
        let free_rows = height.saturating_sub(screen.lines.len() + 3);
        screen.section(self.lagging(width, scroll, free_rows));
        let total = self.partitions();
        let first = (scroll + 1).min(total);
        let last = (scroll + free_rows).min(total);
        screen.push(&format!("{first}-{last} of {total} partitions, by lag   ↑↓ scroll   q quit"), Style::new().dim());
        screen.lines.truncate(height);
        screen.lines
    }

    /// Gives one view as text. The problems follow it in full, since the view has room only for their beginnings.
    pub(super) fn printout(&self) -> String {
        let view = self.lines(80, 40, 0).into_iter().map(|line| line.to_string());
        let problems = self.now.problems.iter().map(|problem| problem.replace(char::is_control, " "));
        view.chain(problems.map(|problem| format!("problem: {problem}"))).map(|line| line + "\n").collect()
    }

    fn summary(&self, screen: &mut Screen) {
        let now = &self.now;
        let totals = &now.counters;
        let health = match (now.live, now.ready) {
            _ if self.failure.is_some() => "NO ANSWER".into(),
            (false, _) => format!("{}, STUCK", now.state),
            (true, false) => format!("{}, not ready", now.state),
            (true, true) => format!("{}, ready", now.state),
        };
        let group = now.group.as_ref().map_or_else(String::new, |group| {
            format!("   group {} ({} {})", group.id, or_dash(group.protocol.as_ref()), or_dash(group.generation))
        });
        screen.push(&format!("pinlane {}   {health}{group}", self.address), Style::new().bold());
        let flow = format!(
            "{} records/s   {}/s   memory {} of {}",
            self.rate(count, |report| Some(report.counters.records)),
            self.rate(bytes, |report| Some(report.counters.bytes)),
            bytes(now.memory_used_bytes as f64),
            bytes(now.memory_limit_bytes as f64),
        );
        screen.push(&flow, Style::new());
        screen.push(&self.lags(), Style::new());
        let events = [
            ("commits", totals.commits),
            ("rebalances", totals.rebalances),
            ("leader moves", totals.leader_moves),
            ("retries", totals.retries),
            ("dead letters", totals.dead_letters),
        ];
        screen.push(&events.map(|(name, total)| format!("{name} {}", count(total as f64))).join("   "), Style::new());
        if let Some(output) = self.output() {
            screen.push(&output, Style::new());
        }
        let failure = self.failure.iter().map(|error| format!("no update: {error}"));
        for problem in failure.chain(now.problems.iter().cloned()).take(2) {
            screen.push(&problem, Style::new().red());
        }
    }

    /// Only a process that sends has this line.
    fn output(&self) -> Option<String> {
        let totals = &self.now.counters;
        let buffered = self.now.workers.iter().map(|worker| worker.output_buffered_bytes).fold(0, u64::saturating_add);
        let has_transactions = totals.transactions > 0 || totals.aborted_transactions > 0;
        if totals.sent_records == 0 && buffered == 0 && !has_transactions {
            return None;
        }
        let mut line = format!(
            "sent {} records/s   {}/s   buffered {}",
            self.rate(count, |report| Some(report.counters.sent_records)),
            self.rate(bytes, |report| Some(report.counters.sent_bytes)),
            bytes(buffered as f64),
        );
        if has_transactions {
            let [committed, aborted] =
                [totals.transactions, totals.aborted_transactions].map(|total| count(total as f64));
            line += &format!("   transactions {committed}   aborted {aborted}");
        }
        Some(line)
    }

    fn lags(&self) -> String {
        let partitions = &self.now.partitions;
        let total = |read: fn(&PartitionJson) -> Option<u64>| {
            or_dash(partitions.iter().filter_map(read).reduce(u64::saturating_add).map(|sum| count(sum as f64)))
        };
        let oldest = partitions.iter().filter_map(|partition| partition.lag_seconds).reduce(f64::max);
        format!(
            "lag {}   oldest {}   commit lag {}   withheld {}",
            total(|partition| partition.lag),
            or_dash(oldest.filter(|seconds| *seconds > 0.0).map(text::seconds)),
            total(|partition| partition.commit_lag),
            total(|partition| partition.withheld),
        )
    }

    fn workers(&self, rows: usize) -> Vec<String> {
        let row = |worker: &&WorkerJson| {
            let rate = self.rate(count, |report| report.workers.get(worker.index).map(|it| it.records));
            let rate = if worker.stuck { "STUCK".into() } else { rate };
            let memory = bytes(worker.memory_used_bytes as f64);
            [worker.index.to_string(), or_dash(worker.core), worker.partitions.to_string(), rate, memory]
        };
        let mut workers: Vec<_> = self.now.workers.iter().collect();
        workers.sort_by_key(|worker| !worker.stuck);
        shorten(table(["WORKER", "CORE", "PARTS", " REC/S", " MEMORY"], workers.iter().map(row)), rows)
    }

    fn brokers(&self, width: usize, rows: usize) -> Vec<String> {
        let row = |broker: &BrokerJson| {
            let find = |report: &StatusJson| report.brokers.iter().find(|other| other.id == broker.id).cloned();
            [
                broker.id.to_string(),
                clip(&broker.address, if width < WIDE { 20 } else { 28 }),
                broker.partitions.to_string(),
                broker.lanes.to_string(),
                self.rate(bytes, |report| find(report).map(|it| it.bytes)),
                or_dash(broker.round_trip_seconds.map(text::seconds)),
                bytes(broker.bytes_in_flight as f64),
                or_dash(broker.bottleneck.as_ref()),
                self.rate(count, |report| find(report).map(|it| it.fetches)),
                or_dash((broker.throttled_seconds > 0.0).then(|| text::seconds(broker.throttled_seconds))),
            ]
        };
        let titles =
            ["BROKER", "<ADDRESS", "PARTS", "LANES", "BYTES/S", "RTT", "IN FLIGHT", "LIMIT", "FETCH/S", "THROTTLED"];
        let cells = self.now.brokers.iter().map(row);
        if width >= WIDE {
            return shorten(table(titles, cells), rows);
        }
        let [titles @ .., _, _] = titles;
        shorten(table(titles, cells.map(|[cells @ .., _, _]| cells)), rows)
    }

    fn lagging(&self, width: usize, scroll: usize, rows: usize) -> Vec<String> {
        let mut partitions: Vec<_> = self.now.partitions.iter().collect();
        // A partition that waits with no known lag may be the furthest behind.
        let lag = |it: &PartitionJson| it.lag.unwrap_or(if it.waiting.is_some() { u64::MAX } else { 0 });
        partitions.sort_by_key(|it| Reverse(lag(it).max(it.commit_lag.unwrap_or(0))));
        let row = |it: &&PartitionJson| {
            [
                format!("{}-{}", clip(&it.topic, width.saturating_sub(64).max(8)), it.partition),
                or_dash(it.broker),
                it.worker.to_string(),
                or_dash(it.position),
                or_dash(it.committed),
                or_dash(it.lag.map(|lag| count(lag as f64))),
                it.waiting.clone().unwrap_or_default(),
            ]
        };
        let titles = ["<PARTITION", "BROKER", "WORKER", "POSITION", "COMMIT", "LAG", "<WAITING"];
        table(titles, partitions.iter().skip(scroll).take(rows).map(row))
    }

    /// Shows a total's growth per second, or a dash before the second reading, and after a restart.
    fn rate(&self, show: fn(f64) -> String, total: impl Fn(&StatusJson) -> Option<u64>) -> String {
        let growth = |(before, seconds): &(StatusJson, f64)| {
            Some(total(&self.now)?.checked_sub(total(before)?)? as f64 / seconds)
        };
        or_dash(self.before.as_ref().and_then(growth).map(show))
    }
}

struct Screen {
    width: usize,
    lines: Vec<Line<'static>>,
}

impl Screen {
    /// Everything shown passes through here, so nothing that the server says can steer the terminal.
    fn push(&mut self, text: &str, style: Style) {
        self.lines.push(Line::styled(clip(&text.replace(char::is_control, " "), self.width), style));
    }

    fn section(&mut self, table: Vec<String>) {
        self.lines.push(Line::default());
        for (at, row) in table.iter().enumerate() {
            self.push(row, if at == 0 { Style::new().bold().cyan() } else { Style::new() });
        }
    }
}

fn clip(text: &str, width: usize) -> String {
    if text.chars().count() <= width {
        text.into()
    } else {
        text.chars().take(width.saturating_sub(1)).chain(['…']).collect()
    }
}

/// Cuts a table down to its heading and `rows` lines.
fn shorten(mut table: Vec<String>, rows: usize) -> Vec<String> {
    if table.len() > rows + 1 {
        let hidden = table.split_off(rows).len();
        table.push(format!("and {hidden} more"));
    }
    table
}

fn beside(left: Vec<String>, right: Vec<String>) -> Vec<String> {
    let width = left.iter().map(|line| line.chars().count()).fold(0, usize::max);
    let line = |at| {
        let [left, right] = [&left, &right].map(|lines| lines.get(at).map_or("", String::as_str));
        format!("{left:<width$}    {right}").trim_end().to_owned()
    };
    (0..left.len().max(right.len())).map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_consumer_fits_any_terminal_with_its_most_lagging_partition_first() {
        let partition = |partition| PartitionJson {
            topic: "t".repeat(249),
            partition,
            lag: Some(partition as u64),
            ..Default::default()
        };
        let report = StatusJson {
            problems: vec!["\x1b[2Jgone".into()],
            workers: (0..64).map(|index| WorkerJson { index, stuck: index == 63, ..Default::default() }).collect(),
            brokers: (0..30).map(|id| BrokerJson { id, ..Default::default() }).collect(),
            partitions: (0..1024).map(partition).collect(),
            ..Default::default()
        };
        let view = TopView::new("host:1".into(), report, Instant::now());
        for (width, height) in [(1, 1), (20, 5), (80, 24), (200, 60)] {
            let lines = view.lines(width, height, 0);
            assert_eq!(lines.len(), height);
            assert!(lines.iter().all(|line| line.width() <= width && !line.to_string().contains('\x1b')));
        }
        let lines: Vec<_> = view.lines(80, 24, 0).iter().map(Line::to_string).collect();
        let below = |heading| &lines[lines.iter().position(|line| line.starts_with(heading)).unwrap() + 1];
        assert!(below("PARTITION").contains("…-1023"), "{lines:#?}");
        assert!(below("WORKER").contains("STUCK"), "{lines:#?}");
    }

    #[test]
    fn a_held_commit_and_a_brokers_limit_are_shown_in_eighty_columns() {
        let partition = |partition, lag, commit_lag| PartitionJson {
            topic: "orders".into(),
            partition,
            lag: Some(lag),
            lag_seconds: Some(lag as f64),
            commit_lag: Some(commit_lag),
            ..Default::default()
        };
        let broker = BrokerJson {
            address: "b-1.orders.kafka.eu-west-1.example.com:9096".into(),
            round_trip_seconds: Some(0.08),
            bytes_in_flight: 3 << 20,
            bottleneck: Some("handler".into()),
            ..Default::default()
        };
        let partitions = vec![partition(0, 5, 5), partition(1, 0, 900)];
        let report = StatusJson { brokers: vec![broker], partitions, ..Default::default() };
        let view = TopView::new("host:1".into(), report, Instant::now());
        let lines: Vec<_> = view.lines(80, 24, 0).iter().map(Line::to_string).collect();
        let below = |heading| &lines[lines.iter().position(|line| line.starts_with(heading)).unwrap() + 1];
        assert_eq!(lines[2], "lag 5   oldest 5.00s   commit lag 905   withheld -");
        assert!(below("BROKER").ends_with("80.0ms    3.00MiB  handler"), "{lines:#?}");
        assert!(below("PARTITION").starts_with("orders-1"), "{lines:#?}");
    }

    #[test]
    fn a_printout_has_each_problem_in_full() {
        let cause = "a long cause ".repeat(10);
        let report = StatusJson { problems: vec![format!("\x1b{cause}")], ..Default::default() };
        let printout = TopView::new("host:1".into(), report, Instant::now()).printout();
        assert!(printout.ends_with(&format!("\nproblem:  {cause}\n")), "{printout}");
    }

    #[test]
    fn a_consumer_that_stops_answering_is_not_shown_as_ready() {
        let report = StatusJson { live: true, ready: true, ..Default::default() };
        let mut view = TopView::new("host:1".into(), report, Instant::now());
        view.update(Instant::now(), Err(io::ErrorKind::ConnectionRefused.into()));
        assert_eq!(view.lines(80, 24, 0)[0].to_string(), "pinlane host:1   NO ANSWER");
    }
}
