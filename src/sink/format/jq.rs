//! Runs a jq program, through the jaq crate.

use std::sync::Arc;

use jaq_core::data::JustLut;
use jaq_core::load::{self, Arena, File, Loader};
use jaq_core::native::{self, Fun};
use jaq_core::{Compiler, Ctx, Filter, Vars};
use jaq_json::{Num, Val};

use crate::Failure;
use crate::format::json;

/// How deep an input or a result may nest. jaq recurses, so one deep record could otherwise overflow the stack.
const MAX_NESTING: usize = 128;

/// The largest input, and the most that one input's results may hold together.
const MAX_BYTES: usize = 16 << 20;

/// How much of an error is shown. jaq quotes whole values.
const MAX_ERROR_CHARS: usize = 200;

#[derive(Clone)]
pub(crate) struct JqProgram(Arc<Filter<JustLut<Val>>>);

impl JqProgram {
    pub(crate) fn compile(code: &str) -> Result<Self, String> {
        let definitions = jaq_core::defs().chain(jaq_std::defs()).chain(jaq_json::defs());
        let functions = jaq_core::funs().chain(jaq_std::funs()).chain(jaq_json::funs());
        let functions = functions.filter(|(name, ..)| *name != "fromjson").chain([bounded_fromjson()]);
        let arena = Arena::default();
        let modules = Loader::new(definitions).load(&arena, File { code, path: () }).map_err(|errors| {
            errors.iter().find_map(|(_, error)| syntax_error(code, error)).unwrap_or("is not a jq program".into())
        })?;
        let filter = Compiler::default().with_funs(functions).compile(modules).map_err(|errors| {
            let undefined = errors.iter().flat_map(|(_, errors)| errors);
            let messages = undefined.map(|(name, kind)| format!("the {} `{name}` is not defined", kind.as_str()));
            messages.collect::<Vec<_>>().join(", and ")
        })?;
        Ok(Self(Arc::new(filter)))
    }

    /// Appends each result and a newline. After a failure the caller must use none of them.
    pub(crate) fn run(&self, input: &[u8], out: &mut Vec<u8>) -> Result<(), Failure> {
        let reject = |why: String| Failure::reject(format!("the jq program failed: {}", shortened(&why)));
        let input = parse(input).map_err(|why| reject(format!("its input {why}")))?;
        let context = Ctx::<JustLut<Val>>::new(&self.0.lut, Vars::new([]));
        let limit = out.len() + MAX_BYTES;
        for result in self.0.id.run((context, input)) {
            match result.map_err(jaq_core::Exn::get_err) {
                Ok(value) => push_value(out, &value, 0, limit).map_err(reject)?,
                Err(Ok(error)) => return Err(reject(error.to_string())),
                Err(Err(_)) => return Err(Failure::fatal("the jq program halted")),
            }
            out.push(b'\n');
        }
        Ok(())
    }
}

fn syntax_error(code: &str, error: &load::Error<&str>) -> Option<String> {
    let (expected, found) = match error {
        load::Error::Io(_) => return Some("a jq program cannot load modules or files here".into()),
        load::Error::Lex(errors) => errors.first().map(|(expected, found)| (expected.as_str(), *found))?,
        load::Error::Parse(errors) => errors.first().map(|(expected, found)| (expected.as_str(), *found))?,
    };
    // What was found is a slice of the program, so its address gives its place.
    let before = found.as_ptr().addr().checked_sub(code.as_ptr().addr()).and_then(|at| code.get(..at));
    Some(match before.filter(|_| !found.is_empty()) {
        Some(before) => format!("expected {expected} at character {} of the jq program", before.chars().count() + 1),
        None => format!("expected {expected} at the end of the jq program"),
    })
}

/// jaq's own `fromjson` has no limit on nesting, and gives no result for an empty string, which would drop the record.
fn bounded_fromjson() -> Fun<JustLut<Val>> {
    native::run::<JustLut<Val>>(("fromjson", native::v(0), |(_, input)| {
        let parsed = input.try_as_utf8_bytes_owned().and_then(|text| {
            let checked = json::validate(&text).map_err(|why| format!("is not JSON: {why}"));
            checked.and_then(|()| parse(&text)).map_err(|why| jaq_json::Error::str(format!("fromjson's input {why}")))
        });
        native::bome(parsed)
    }))
}

/// `text` has been checked to be JSON.
fn parse(text: &[u8]) -> Result<Val, String> {
    if text.len() > MAX_BYTES {
        return Err(format!("is over the limit of {} MiB", MAX_BYTES >> 20));
    }
    if nests_too_deep(text) {
        return Err(format!("nests deeper than the limit of {MAX_NESTING}"));
    }
    jaq_json::read::parse_single(text).map_err(|error| format!("cannot be read: {error}"))
}

fn nests_too_deep(text: &[u8]) -> bool {
    if text.iter().filter(|&&byte| byte == b'[' || byte == b'{').count() <= MAX_NESTING {
        return false;
    }
    let mut depth = 0usize;
    let mut in_string = false;
    let mut bytes = text.iter();
    while let Some(byte) = bytes.next() {
        match (byte, in_string) {
            (b'"', _) => in_string = !in_string,
            (b'\\', true) => _ = bytes.next(),
            (b'[' | b'{', false) if depth == MAX_NESTING => return true,
            (b'[' | b'{', false) => depth += 1,
            (b']' | b'}', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    false
}

/// jaq's values go beyond JSON, and its own writer prints them as they are. This one writes only JSON.
fn push_value(out: &mut Vec<u8>, value: &Val, depth: usize, limit: usize) -> Result<(), String> {
    match value {
        Val::Arr(_) | Val::Obj(_) if depth == MAX_NESTING => {
            return Err(format!("a result nests deeper than the limit of {MAX_NESTING}"));
        }
        Val::Null => out.extend_from_slice(b"null"),
        Val::Bool(flag) => json::push_serialized(out, flag),
        Val::Num(number) => push_number(out, number),
        Val::TStr(bytes) | Val::BStr(bytes) => {
            if matches!(value, Val::BStr(_)) || json::push_string(out, bytes).is_err() {
                json::push_binary(out, bytes);
            }
        }
        Val::Arr(items) => {
            out.push(b'[');
            for (index, item) in items.iter().enumerate() {
                if index > 0 {
                    out.push(b',');
                }
                push_value(out, item, depth + 1, limit)?;
            }
            out.push(b']');
        }
        Val::Obj(members) => {
            out.push(b'{');
            for (index, (name, member)) in members.iter().enumerate() {
                if index > 0 {
                    out.push(b',');
                }
                let Val::TStr(name) = name else { return Err("a result has a key that is not a string".into()) };
                json::push_string(out, name).map_err(|_| "a result has a key that is not UTF-8")?;
                out.push(b':');
                push_value(out, member, depth + 1, limit)?;
            }
            out.push(b'}');
        }
    }
    if out.len() > limit { Err(format!("its results are over the limit of {} MiB", MAX_BYTES >> 20)) } else { Ok(()) }
}

fn push_number(out: &mut Vec<u8>, number: &Num) {
    /// Up to here a float holds every whole number.
    const EXACT: f64 = (1u64 << 53) as f64;

    match number {
        Num::Int(whole) => json::push_integer(out, *whole),
        Num::BigInt(whole) => out.extend_from_slice(whole.to_string().as_bytes()),
        Num::Dec(digits) if json::validate(digits.as_bytes()).is_ok() => out.extend_from_slice(digits.as_bytes()),
        Num::Dec(digits) => push_number(out, &Num::from_dec_str(digits)),
        // As in jq, a whole float has no `.0`, an infinity is the largest float, and NaN is null.
        Num::Float(float) if float.fract() == 0.0 && float.abs() <= EXACT => json::push_integer(out, *float as i64),
        Num::Float(float) => json::push_serialized(out, &float.clamp(f64::MIN, f64::MAX)),
    }
}

fn shortened(text: &str) -> String {
    let printable = text.chars().map(|character| if character.is_control() { ' ' } else { character });
    let count = text.chars().count();
    if count <= MAX_ERROR_CHARS {
        return printable.collect();
    }
    // The cause often comes after the value that is quoted.
    let half = MAX_ERROR_CHARS / 2;
    printable.clone().take(half).chain(['…']).chain(printable.skip(count - half)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(code: &str, input: &str) -> Result<String, String> {
        let mut out = Vec::new();
        JqProgram::compile(code)?.run(input.as_bytes(), &mut out).map_err(|failure| failure.to_string())?;
        Ok(String::from_utf8(out).unwrap().trim_end().replace('\n', " "))
    }

    #[test]
    fn integers_and_untouched_decimals_keep_every_digit() {
        let numbers =
            "[9007199254740993,-9223372036854775808,18446744073709551615,0.10,1234567890.12345678901234567890]";
        assert_eq!(run(".", numbers).unwrap(), numbers);
        assert_eq!(run("tojson | fromjson", numbers).unwrap(), numbers);
        assert_eq!(
            run(".[0] + 2, .[1] - 1, .[0] == 9007199254740992", numbers).unwrap(),
            "9007199254740995 -9223372036854775809 false"
        );
        assert_eq!(run("tonumber", "\"9007199254740993\"").unwrap(), "9007199254740993");
    }

    #[test]
    fn every_result_is_json() {
        assert_eq!(run("nan, -infinite, 6 / 2, 1 / 4", "0").unwrap(), "null -1.7976931348623157e+308 3 0.25");
        assert_eq!(run(r#""a" | tobytes"#, "0").unwrap(), r#"{"base64":"YQ=="}"#);
        assert_eq!(run(r#""a\nb", empty"#, "0").unwrap(), r#""a\nb""#);
        assert!(run("{(1): 2}", "0").unwrap_err().contains("not a string"));
    }

    #[test]
    fn what_is_past_a_limit_is_refused() {
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        assert!(run(".", &nested(128)).is_ok());
        assert!(run("length", &format!("\"\\\"{}\"", nested(500))).is_ok());
        for (code, input, words) in [
            (".", nested(129), "limit of 128"),
            ("[.]", nested(128), "limit of 128"),
            ("fromjson", format!("{:?}", nested(200_000)), "limit of 128"),
            ("fromjson", "\"\"".into(), "is not JSON"),
            ("repeat(.)", format!("{:?}", "a".repeat(100_000)), "limit of 16 MiB"),
            (".a", format!("{:?}", "\n".repeat(100_000)), "…"),
        ] {
            let error = run(code, &input).unwrap_err();
            assert!(error.contains(words) && error.len() < 300, "{code}: {error}");
        }
    }

    #[test]
    fn a_mistake_in_the_program_is_named() {
        assert_eq!(run("selec(.a)", "0").unwrap_err(), "the filter `selec` is not defined");
        assert!(run(".a | ", "0").unwrap_err().ends_with("at the end of the jq program"));
        assert!(run(".a | then", "0").is_err());
        assert!(run(".a | )", "0").unwrap_err().contains("at character 6"));
        assert!(run(r#"include "a"; ."#, "0").unwrap_err().contains("cannot load"));
    }
}
