//! The manual and the examples against the code.

use std::collections::HashSet;
use std::fs;

use super::{TABLE, config, in_repository};
use crate::config::ignored;
use crate::config::key::Fallback;

fn code(names: &[&str]) -> String {
    names.iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
}

fn reference() -> String {
    let mut page = String::new();
    for section in TABLE.sections() {
        let title = section.title;
        page += &format!("\n## {title}\n\n| Key | Value | Default | Meaning |\n| --- | --- | --- | --- |\n");
        for key in section.keys {
            let default = if let Fallback::Is(value) = key.fallback { code(&[value]) } else { String::new() };
            let aliases = if key.aliases.is_empty() { String::new() } else { format!(" Also {}.", code(key.aliases)) };
            page += &format!("| `{}` | {} | {default} | {}{aliases} |\n", key.name, key.kind.describe(), key.about);
        }
    }
    page += "\n## Keys without effect\n\nThese are accepted, so that a file can be shared with other clients, and \
             each is logged once.\n\n| Keys | Why |\n| --- | --- |\n";
    for (names, why) in ignored::GROUPS {
        page += &format!("| {} | {why} |\n", code(names));
    }
    page
}

#[test]
fn the_manual_lists_exactly_the_keys_of_the_code() {
    let path = in_repository("docs/configuration.md");
    let page = fs::read_to_string(&path).unwrap();
    let (prose, listed) = page.split_once("-->\n").unwrap();
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(&path, format!("{prose}-->\n{}", reference())).unwrap();
        panic!("docs/configuration.md was written anew; review it, and run again without UPDATE_DOCS");
    }
    assert!(listed == reference(), "docs/configuration.md is out of date; run this test with UPDATE_DOCS=1");
}

#[test]
fn no_spelling_has_two_meanings() {
    let mut seen = HashSet::new();
    for name in TABLE.spellings() {
        assert!(seen.insert(name), "{name} is listed twice");
        // A producer's keys come before the wildcards that cover the rest of their families.
        let has_family = ["compression.type", "compression.codec", "queue.buffering.max.ms"].contains(&name);
        assert_eq!(ignored::reason(name).is_some(), has_family, "{name}");
    }
}

#[test]
fn every_key_is_read_so_that_a_bad_value_for_it_is_reported() {
    for key in TABLE.keys() {
        let token = key.name.contains("oauthbearer");
        let mechanism = if token { "sasl.mechanism=OAUTHBEARER" } else { "sasl.mechanism=PLAIN" };
        let of_producer =
            config(&[]).set(key.name, "${env:PINLANE_NEVER_SET}").settings().ok().and_then(|it| it.producer.err());
        let config = config(&["security.protocol=SASL_SSL", mechanism]).set(key.name, "${env:PINLANE_NEVER_SET}");
        let message = of_producer.map_or_else(|| super::refusal(&config), |error| error.to_string());
        assert!(message.contains(&format!("{}: the environment variable", key.name)), "{message}");
    }
}

#[test]
fn every_example_is_valid_and_has_no_idle_key() {
    let paths = fs::read_dir(in_repository("examples")).unwrap().map(|entry| entry.unwrap().path());
    let examples: Vec<_> = paths.filter(|path| path.extension().is_some_and(|extension| extension == "toml")).collect();
    assert!(!examples.is_empty());
    for path in examples {
        let settings = config(&[]).load(&path).unwrap().settings().unwrap();
        assert!(settings.run.source_given && settings.notes.is_empty(), "{path:?}: {:?}", settings.notes);
    }
}
