//! Numbers and tables for people to read.

use std::io;

use super::exit::{Exit, Outcome};
use crate::metrics::json::LatencyJson;
use crate::sink::stream;

/// Writes to standard output. A reader that has left is no failure.
pub(super) fn print(text: impl AsRef<[u8]>) -> Outcome {
    match stream::write_all(io::stdout(), text.as_ref()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Exit::cannot("write to standard output")(error)),
        _ => Ok(()),
    }
}

/// Prints each line with its control characters blanked, because names come from the cluster.
pub(super) fn print_lines(lines: Vec<String>) -> Outcome {
    print(lines.iter().map(|line| line.replace(char::is_control, " ") + "\n").collect::<String>())
}

pub(super) fn print_json_lines(rows: &[impl serde::Serialize]) -> Outcome {
    print(
        rows.iter()
            .map(|row| serde_json::to_string(row).expect("a row has only text as keys") + "\n")
            .collect::<String>(),
    )
}

/// Lines of aligned columns, the heading first. A title that starts with `<` puts its column on the left.
pub(super) fn table<const N: usize>(titles: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Vec<String> {
    let mut rows: Vec<_> = rows.into_iter().collect();
    rows.insert(0, titles.map(|title| title.trim_start_matches('<').to_owned()));
    let widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).fold(0, usize::max));
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).zip(titles).map(|((cell, width), title)| {
            if title.starts_with('<') { format!("{cell:<width$}") } else { format!("{cell:>width$}") }
        });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

pub(super) fn latency_table(latencies: &[LatencyJson]) -> Vec<String> {
    let row = |it: &LatencyJson| {
        let time = |value| if it.count == 0 { "-".into() } else { seconds(value) };
        let [p50, p99, p999, max] = [it.p50_seconds, it.p99_seconds, it.p999_seconds, it.max_seconds].map(time);
        [it.stage.clone(), p50, p99, p999, max]
    };
    table(["<STAGE", "P50", "P99", "P99.9", "MAX"], latencies.iter().map(row))
}

pub(super) fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

pub(super) fn count(value: f64) -> String {
    if value < 999.5 { format!("{value:.0}") } else { scaled(value, 1000.0, &["", "k", "M", "G", "T"]) }
}

pub(super) fn bytes(value: f64) -> String {
    if value < 999.5 { format!("{value:.0}B") } else { scaled(value, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB"]) }
}

pub(super) fn seconds(value: f64) -> String {
    match value {
        ..999.5e-9 => format!("{:.0}ns", value * 1e9),
        ..999.5 => scaled(value * 1e6, 1000.0, &["µs", "ms", "s"]),
        _ => scaled(value / 3600.0, 1.0, &["h"]),
    }
}

/// Three significant digits, in the smallest unit that allows it.
fn scaled(mut value: f64, step: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        value /= step;
        unit += 1;
    }
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$}{}", units[unit])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_have_three_digits_at_every_boundary() {
        assert_eq!([0.0, 999.4, 999.6, 12_340.0, 999_600.0].map(count), ["0", "999", "1.00k", "12.3k", "1.00M"]);
        assert_eq!([12.0, 1536.0, 134_217_728.0].map(bytes), ["12B", "1.50KiB", "128MiB"]);
        assert_eq!(
            [4e-8, 999.6e-9, 0.099_96, 61.0, 7200.0].map(seconds),
            ["40ns", "1.00µs", "100ms", "61.0s", "2.00h"]
        );
    }
}
