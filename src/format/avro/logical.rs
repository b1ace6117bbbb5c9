//! The JSON for Avro's numbers, dates and times.

use num_bigint::BigInt;

use crate::format::json;

const SECONDS_PER_DAY: i64 = 86_400;

/// JSON has no number for the three special values, so they become the strings that Protobuf's JSON uses.
pub(super) fn push_float<F: Into<f64> + Copy + serde::Serialize>(out: &mut Vec<u8>, number: F) {
    match number.into() {
        f64::INFINITY => out.extend_from_slice(b"\"Infinity\""),
        f64::NEG_INFINITY => out.extend_from_slice(b"\"-Infinity\""),
        wide if wide.is_nan() => out.extend_from_slice(b"\"NaN\""),
        _ => json::push_serialized(out, &number),
    }
}

/// Appends a JSON number with every digit. `unscaled` is big-endian two's complement.
pub(super) fn push_decimal(out: &mut Vec<u8>, unscaled: &[u8], scale: i64) {
    /// A larger scale is written as an exponent, and not as a run of zeros.
    const MAX_PLACES: usize = 100;

    let start = out.len();
    let is_negative = unscaled.first().is_some_and(|&byte| byte >= 0x80);
    if unscaled.len() <= size_of::<i128>() {
        let sign = -i128::from(is_negative);
        json::push_integer(out, unscaled.iter().fold(sign, |number, &byte| number << 8 | i128::from(byte)));
    } else {
        out.extend_from_slice(BigInt::from_signed_bytes_be(unscaled).to_string().as_bytes());
    }
    match usize::try_from(scale) {
        Ok(0) => {}
        Ok(places @ ..=MAX_PLACES) => {
            let first_digit = start + usize::from(is_negative);
            while out.len() - first_digit <= places {
                out.insert(first_digit, b'0');
            }
            out.insert(out.len() - places, b'.');
        }
        _ => {
            out.push(b'e');
            json::push_integer(out, -scale);
        }
    }
}

pub(super) fn push_date(out: &mut Vec<u8>, days: i64) {
    out.push(b'"');
    push_calendar_day(out, days);
    out.push(b'"');
}

/// Returns `None` if the time is not within a day.
pub(super) fn push_time(out: &mut Vec<u8>, ticks: i64, digits: u32) -> Option<()> {
    if !(0..=ticks_per_day(digits)).contains(&ticks) {
        return None;
    }
    out.push(b'"');
    push_time_of_day(out, ticks, digits);
    out.push(b'"');
    Some(())
}

pub(super) fn push_timestamp(out: &mut Vec<u8>, ticks: i64, digits: u32, is_utc: bool) {
    out.push(b'"');
    push_calendar_day(out, ticks.div_euclid(ticks_per_day(digits)));
    out.push(b'T');
    push_time_of_day(out, ticks.rem_euclid(ticks_per_day(digits)), digits);
    out.extend_from_slice(if is_utc { b"Z\"" } else { b"\"" });
}

fn ticks_per_day(digits: u32) -> i64 {
    SECONDS_PER_DAY * 10i64.pow(digits)
}

/// Appends the day that is `days` after 1970-01-01. Date libraries stop near the year 9999, but producers write the
/// largest `long` to mean "never". Such a year gets a sign, as in ISO 8601.
fn push_calendar_day(out: &mut Vec<u8>, days: i64) {
    // The calendar repeats every 400 years. Years are counted from 1 March here, so that a leap day comes last.
    const DAYS_PER_CYCLE: i64 = 146_097;
    const DAYS_FROM_YEAR_ZERO: i64 = 719_468;
    let cycle = (days + DAYS_FROM_YEAR_ZERO).div_euclid(DAYS_PER_CYCLE);
    let day_of_cycle = (days + DAYS_FROM_YEAR_ZERO).rem_euclid(DAYS_PER_CYCLE);
    let leap_days = day_of_cycle / 1460 - day_of_cycle / 36_524 + day_of_cycle / (DAYS_PER_CYCLE - 1);
    let year_of_cycle = (day_of_cycle - leap_days) / 365;
    let day_of_year = day_of_cycle - (365 * year_of_cycle + year_of_cycle / 4 - year_of_cycle / 100);
    // From March on, every five months have 153 days.
    let months_since_march = (5 * day_of_year + 2) / 153;
    let day = day_of_year - (153 * months_since_march + 2) / 5 + 1;
    let month = (months_since_march + 2) % 12 + 1;
    let year = 400 * cycle + year_of_cycle + i64::from(month <= 2);

    if (0..=9999).contains(&year) {
        push_padded(out, year, 4);
    } else {
        out.extend_from_slice(format!("{year:+05}").as_bytes());
    }
    for part in [month, day] {
        out.push(b'-');
        push_padded(out, part, 2);
    }
}

fn push_time_of_day(out: &mut Vec<u8>, ticks: i64, digits: u32) {
    let ticks_per_second = 10i64.pow(digits);
    let seconds = ticks / ticks_per_second;
    for (part, separator) in [(seconds / 3600, b':'), (seconds / 60 % 60, b':'), (seconds % 60, b'.')] {
        push_padded(out, part, 2);
        out.push(separator);
    }
    push_padded(out, ticks % ticks_per_second, digits as usize);
}

#[inline]
fn push_padded(out: &mut Vec<u8>, mut number: i64, width: usize) {
    let start = out.len();
    out.resize(start + width, b'0');
    for digit in out[start..].iter_mut().rev() {
        *digit += (number % 10) as u8;
        number /= 10;
    }
}
