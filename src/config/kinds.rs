//! The types that values have: how each is read, and how the manual names it.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use super::text::{nearest, quoted};
use super::value::Value;
use crate::limits::{MAX_MILLIS, MAX_NAME_BYTES};

pub(crate) trait Describe: Sync {
    /// What is accepted, as a phrase that can follow "expected".
    fn describe(&self) -> String;

    /// Whether any text is a value, so that a stray quote or comment would go unnoticed.
    fn is_free_text(&self) -> bool {
        false
    }
}

pub(crate) trait Kind: Describe {
    type Output;

    fn parse(&self, value: &Value) -> Result<Self::Output, String>;
}

fn expected(kind: &dyn Describe, text: &str) -> String {
    format!("expected {}, not {}", kind.describe(), quoted(text))
}

/// A name that is sent to brokers.
pub(crate) struct Name;

impl Describe for Name {
    fn describe(&self) -> String {
        "text".into()
    }

    fn is_free_text(&self) -> bool {
        true
    }
}

impl Kind for Name {
    type Output = String;

    fn parse(&self, value: &Value) -> Result<String, String> {
        match value.single()? {
            text if text.len() > MAX_NAME_BYTES => Err(format!("is longer than {MAX_NAME_BYTES} bytes")),
            text if text.contains(char::is_control) => Err(format!("{} has a control character", quoted(text))),
            text => Ok(text.into()),
        }
    }
}

/// Text that is taken exactly as it is, and never quoted in a message.
pub(crate) struct Verbatim(pub &'static str);

impl Describe for Verbatim {
    fn describe(&self) -> String {
        self.0.into()
    }

    fn is_free_text(&self) -> bool {
        true
    }
}

impl Kind for Verbatim {
    type Output = String;

    fn parse(&self, value: &Value) -> Result<String, String> {
        value.single().map(|_| value.text.clone())
    }
}

pub(crate) struct FilePath;

impl Describe for FilePath {
    fn describe(&self) -> String {
        "a path".into()
    }

    fn is_free_text(&self) -> bool {
        true
    }
}

impl Kind for FilePath {
    type Output = PathBuf;

    fn parse(&self, value: &Value) -> Result<PathBuf, String> {
        match value.single()? {
            // PEM text, or a JSON web token.
            text if text.contains("-----BEGIN") || text.starts_with("eyJ") && !text.contains('/') => {
                Err("takes the path of a file, not its contents".into())
            }
            text if text.contains(char::is_control) => {
                Err("the path has a control character; write `/` or `\\\\` for each backslash".into())
            }
            text => Ok(text.into()),
        }
    }
}

pub(crate) struct Flag;

pub(crate) fn flag(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Some(true),
        "false" | "no" | "off" | "0" => Some(false),
        _ => None,
    }
}

impl Describe for Flag {
    fn describe(&self) -> String {
        "`true` or `false`".into()
    }
}

impl Kind for Flag {
    type Output = bool;

    fn parse(&self, value: &Value) -> Result<bool, String> {
        let text = value.single()?;
        flag(text).ok_or_else(|| expected(self, text))
    }
}

/// The most that the protocol's sizes and counts can carry.
pub(crate) const INT32: u32 = i32::MAX as u32;

/// A whole number between these two bounds.
pub(crate) struct Count(pub u32, pub u32);

impl Describe for Count {
    fn describe(&self) -> String {
        format!("a number from {} to {}", self.0, self.1)
    }
}

impl Kind for Count {
    type Output = u32;

    fn parse(&self, value: &Value) -> Result<u32, String> {
        let text = value.single()?;
        let number = quantity(text, &[]).and_then(|number| u32::try_from(number).ok());
        number.filter(|number| (self.0..=self.1).contains(number)).ok_or_else(|| expected(self, text))
    }
}

/// A duration between this many milliseconds and `MAX_MILLIS`.
pub(crate) struct Millis(pub u64);

const TIME_UNITS: &[(&[&str], u64)] =
    &[(&["ms"], 1), (&["s", "sec"], 1000), (&["m", "min"], 60_000), (&["h"], 3_600_000)];

impl Describe for Millis {
    fn describe(&self) -> String {
        format!("milliseconds from {} to {MAX_MILLIS}", self.0)
    }
}

impl Kind for Millis {
    type Output = Duration;

    fn parse(&self, value: &Value) -> Result<Duration, String> {
        let text = value.single()?;
        let millis = quantity(text, TIME_UNITS).filter(|millis| (self.0..=MAX_MILLIS).contains(millis));
        millis.map(Duration::from_millis).ok_or_else(|| expected(self, text))
    }
}

/// A number of bytes between these two bounds.
pub(crate) struct Size(pub u64, pub u64);

const SIZE_UNITS: &[(&[&str], u64)] = &[
    (&["TiB", "Ti", "T"], 1 << 40),
    (&["GiB", "Gi", "G"], 1 << 30),
    (&["MiB", "Mi", "M"], 1 << 20),
    (&["KiB", "Ki", "K"], 1 << 10),
    (&["B"], 1),
    (&["kB"], 1_000),
    (&["MB"], 1_000_000),
    (&["GB"], 1_000_000_000),
    (&["TB"], 1_000_000_000_000),
];

impl Describe for Size {
    fn describe(&self) -> String {
        let show = |bytes: u64| match SIZE_UNITS.iter().find(|(_, unit)| bytes.is_multiple_of(*unit)) {
            Some((names, unit)) if bytes > 1 && *unit > 1 => format!("{}{}", bytes / unit, names[0]),
            _ => bytes.to_string(),
        };
        format!("a size from {} to {}", show(self.0), show(self.1))
    }
}

impl Kind for Size {
    type Output = usize;

    fn parse(&self, value: &Value) -> Result<usize, String> {
        let text = value.single()?;
        let bytes = quantity(text, SIZE_UNITS).filter(|bytes| (self.0..=self.1).contains(bytes));
        bytes.and_then(|bytes| usize::try_from(bytes).ok()).ok_or_else(|| expected(self, text))
    }
}

/// A whole number, or any decimal followed by a unit.
fn quantity(text: &str, units: &[(&[&str], u64)]) -> Option<u64> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let (number, unit) = text.split_at(text.find(|c| !matches!(c, '0'..='9' | '_' | '.')).unwrap_or(text.len()));
    let number = number.replace('_', "");
    if unit.is_empty() {
        return number.parse().ok();
    }
    let &(_, scale) =
        units.iter().find(|(names, _)| names.iter().any(|name| name.eq_ignore_ascii_case(unit.trim())))?;
    let (whole, fraction) = number.split_once('.').unwrap_or((&number, ""));
    // In `1.000 ms` the point may well separate thousands.
    if scale == 1 && !fraction.is_empty() {
        return None;
    }
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let divisor = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
    (digits.checked_mul(scale.into())? / divisor).try_into().ok()
}

/// Each choice has its name first, then its other spellings.
pub(crate) struct OneOf<T: 'static>(pub &'static [(&'static [&'static str], T)]);

impl<T: Copy + Sync> OneOf<T> {
    pub(crate) fn find(&self, text: &str) -> Result<T, String> {
        let plain = |text: &str| text.replace(['-', '_'], "").to_ascii_lowercase();
        let wanted = plain(text);
        let found = self.0.iter().find(|(names, _)| names.iter().any(|name| plain(name) == wanted));
        found.map(|&(_, choice)| choice).ok_or_else(|| match nearest(text, self.0.iter().map(|(names, _)| names[0])) {
            Some(name) => format!("{}; did you mean `{name}`?", expected(self, text)),
            None => expected(self, text),
        })
    }
}

impl<T: Sync> Describe for OneOf<T> {
    fn describe(&self) -> String {
        let names: Vec<String> = self.0.iter().map(|(names, _)| format!("`{}`", names[0])).collect();
        match names.split_last() {
            Some((last, others @ [_, ..])) => format!("{} or {last}", others.join(", ")),
            _ => names.concat(),
        }
    }
}

impl<T: Copy + Sync> Kind for OneOf<T> {
    type Output = T;

    fn parse(&self, value: &Value) -> Result<T, String> {
        self.find(value.single()?)
    }
}

/// The inner kind, or one of the words that leave the matter to pinlane or the kernel.
pub(crate) struct Or<K>(pub &'static [&'static str], pub K);

impl<K: Describe> Describe for Or<K> {
    fn describe(&self) -> String {
        format!("`{}` or {}", self.0[0], self.1.describe())
    }
}

impl<K: Kind> Kind for Or<K> {
    type Output = Option<K::Output>;

    fn parse(&self, value: &Value) -> Result<Self::Output, String> {
        let text = value.single()?;
        if self.0.iter().any(|word| word.eq_ignore_ascii_case(text)) { Ok(None) } else { self.1.parse(value).map(Some) }
    }
}

/// A syntax of its own: a description and its parser.
pub(crate) struct Parsed<T>(pub &'static str, pub fn(&Value) -> Result<T, String>);

impl<T> Describe for Parsed<T> {
    fn describe(&self) -> String {
        self.0.into()
    }
}

impl<T> Kind for Parsed<T> {
    type Output = T;

    fn parse(&self, value: &Value) -> Result<T, String> {
        (self.1)(value)
    }
}

/// Parses one number, such as `3`, or a range, such as `0-7`.
pub(super) fn range(text: &str) -> Option<RangeInclusive<u32>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some(first.trim().parse().ok()?..=last.trim().parse().ok()?)
}
