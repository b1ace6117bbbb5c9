//! A place in a partition as the command line gives it, and the offsets that it stands for.

use std::time::SystemTime;

use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use super::cluster::{ClusterClient, Offsets, PartitionKey};
use crate::Error;
use crate::wire::ListOffsetsPartition;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LogPlace {
    Earliest,
    Latest,
    Offset(i64),
    /// The first record at or after this many milliseconds since the Unix epoch.
    Time(i64),
}

pub(super) fn parse(text: &str) -> Result<LogPlace, &'static str> {
    parse_at(text, SystemTime::UNIX_EPOCH.elapsed().map_or(0, |now| now.as_millis() as i64))
        .ok_or("expected earliest, latest, an offset, a time such as 2026-01-05T09:30:00Z, or an age such as 90s, 15m, 2h or 7d")
}

fn parse_at(text: &str, now_ms: i64) -> Option<LogPlace> {
    // A negative timestamp would ask the broker for something else.
    let at = |millis: i64| Some(LogPlace::Time(millis.max(0)));
    if let Ok(time) = OffsetDateTime::parse(text, &Rfc3339) {
        return at((time.unix_timestamp_nanos() / 1_000_000) as i64);
    }
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit_ms = match (digits, unit) {
        ("", "earliest" | "beginning") => return Some(LogPlace::Earliest),
        ("", "latest" | "end") => return Some(LogPlace::Latest),
        (_, "") => return digits.parse().ok().map(LogPlace::Offset),
        (_, "s") => 1000,
        (_, "m" | "min") => 60_000,
        (_, "h") => 3_600_000,
        (_, "d") => 86_400_000,
        _ => return None,
    };
    at(now_ms - digits.parse::<i64>().ok()?.saturating_mul(unit_ms))
}

/// Where some partitions begin and end.
pub(super) struct LogBounds {
    pub earliest: Offsets,
    pub latest: Offsets,
    read_committed: bool,
}

impl LogBounds {
    pub(super) fn find(
        client: &mut ClusterClient,
        partitions: &[PartitionKey],
        read_committed: bool,
    ) -> Result<Self, Error> {
        let earliest = client.offsets(partitions, ListOffsetsPartition::EARLIEST, read_committed)?;
        let latest = client.offsets(partitions, ListOffsetsPartition::LATEST, read_committed)?;
        Ok(Self { earliest, latest, read_committed })
    }

    /// Returns the place's offset in each partition. A place outside a log becomes the nearer end of that log.
    pub(super) fn resolve(&self, client: &mut ClusterClient, place: LogPlace) -> Result<Offsets, Error> {
        let partitions: Vec<PartitionKey> = self.earliest.keys().cloned().collect();
        let by_time = match place {
            LogPlace::Time(millis) => client.offsets(&partitions, millis, self.read_committed)?,
            _ => Offsets::new(),
        };
        let resolve = |key: PartitionKey| {
            let wanted = match place {
                LogPlace::Earliest => 0,
                LogPlace::Offset(offset) => offset,
                LogPlace::Latest | LogPlace::Time(_) => {
                    by_time.get(&key).copied().filter(|&it| it >= 0).unwrap_or(i64::MAX)
                }
            };
            let offset = wanted.min(self.latest[&key]).max(self.earliest[&key]);
            (key, offset)
        };
        Ok(partitions.into_iter().map(resolve).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_is_a_word_an_offset_a_time_or_an_age() {
        let now = 1_700_000_000_000;
        assert_eq!(parse_at("earliest", now), Some(LogPlace::Earliest));
        assert_eq!(parse_at("1200", now), Some(LogPlace::Offset(1200)));
        assert_eq!(parse_at("2h", now), Some(LogPlace::Time(now - 7_200_000)));
        assert_eq!(parse_at("2023-11-14T23:13:20.5+01:00", now), Some(LogPlace::Time(now + 500)));
        for long_ago in ["9999999999999d", "1900-01-01T00:00:00Z"] {
            assert_eq!(parse_at(long_ago, now), Some(LogPlace::Time(0)));
        }
        for doubtful in ["", "-5", "h", "1.5h", "2 weeks", "2023-11-14", "2023-11-14T23:13:20"] {
            assert_eq!(parse_at(doubtful, now), None, "{doubtful}");
        }
    }
}
