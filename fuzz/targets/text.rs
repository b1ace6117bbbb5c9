//! Configuration files, the `exec` sink's lines and requests to `admin.listen`.

use std::hint::black_box;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use crate::admin::http::{self, HttpResponse, HttpStatus};
use crate::config::{file, read_partitions_file};
use crate::limits::ADMIN_REQUEST_BYTES;
use crate::record::Fields;
use crate::sink::{exec, line};
use crate::{Config, Record};

/// Runs in a folder of its own with no environment, which is all that `${file:...}` and `${env:...}` can then reach.
pub(super) fn config(name: &str, input: &[u8]) {
    let path = Path::new("..").join(name);
    std::fs::write(&path, input).unwrap();
    let _ = black_box(read_partitions_file(&path));
    let lines = file::read_settings(&path).map(|(_, lines)| lines).unwrap_or_default();
    let leaves_the_folder = lines
        .into_iter()
        .filter_map(|line| line.content.ok())
        .any(|(key, value)| (value.text.contains("${") || key.contains("command")) && value.text.contains(['/', '\\']));
    if leaves_the_folder {
        return;
    }
    let checked = Config::new().load(&path).and_then(|config| {
        black_box((config.effective(), format!("{config:?}")));
        config.settings()
    });
    if let Err(error) = checked {
        assert!(!error.to_string().contains(['\x1b', '\r', '\x07']), "an error can drive a terminal");
    }
}

/// Reads the input as a child's answer, and sends it as a record's key and value, which must arrive unchanged.
pub(super) fn exec(input: &[u8]) {
    if let Some(answer) = exec::ExecAnswer::parse(input) {
        let json: Value = serde_json::from_slice(input).unwrap();
        assert_eq!(json["id"].as_u64(), Some(answer.id));
        assert_eq!(json["error"].as_str(), answer.error.as_deref());
    }

    let (key, value) = input.split_at(input.len() / 3);
    let fields =
        Fields { offset: 0, timestamp: 0, append_time: false, key: Some(key), value: Some(value), headers: &[] };
    let mut sent = Vec::new();
    let record = Record { partition: &super::batches::partition(), fields };
    line::LineEncoder::default().push_record(&mut sent, &record, &mut |_| Ok(())).unwrap();
    assert_eq!(sent.iter().position(|&byte| byte == b'\n'), Some(sent.len() - 1));
    let json: Value = serde_json::from_slice(&sent).unwrap();
    let bytes = |field: &Value| match field.as_str() {
        Some(text) => text.into(),
        None => STANDARD.decode(field["base64"].as_str().unwrap()).unwrap(),
    };
    assert_eq!([bytes(&json["key"]), bytes(&json["value"])], [key, value]);
}

/// Only a GET or a HEAD is routed, and a request that fills the buffer is always answered.
pub(super) fn admin(input: &[u8]) {
    let request = &input[..input.len().min(ADMIN_REQUEST_BYTES)];
    let answer = http::answer(request, |path| {
        assert!([&b"GET "[..], b"HEAD "].iter().any(|method| request.trim_ascii_start().starts_with(method)));
        assert!(!path.contains(['?', '\r', '\n']));
        HttpResponse::text(HttpStatus::Ok, "ok")
    });
    assert!(answer.map_or(request.len() < ADMIN_REQUEST_BYTES, |answer| answer.starts_with(b"HTTP/1.1 ")));
}
