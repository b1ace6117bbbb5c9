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
    page += "\n## Keys that are refused\n\nThese ask for a protection that pinlane lacks. An empty value, `false` or `null` \
             is accepted.\n\n| Keys | Why |\n| --- | --- |\n";
    for (names, why) in ignored::REFUSED {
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
        // Release 0.1.0 accepted any key under these prefixes, so all but the listed ones are still ignored.
        let is_exception = ["sasl.kerberos.", "sasl.login.", "sasl.oauthbearer.client.", "sasl.oauthbearer.jwt."]
            .iter()
            .any(|prefix| name.starts_with(prefix));
        // A producer's keys come before the wildcards that cover the rest of their families.
        let has_family = ["compression.type", "compression.codec", "queue.buffering.max.ms"].contains(&name);
        let is_the_registrys =
            ["schema.registry.", "basic.auth.", "bearer.auth."].iter().any(|it| name.starts_with(it));
        assert!(is_exception || has_family || is_the_registrys || ignored::reason(name).is_none(), "{name}");
    }
}

#[test]
fn every_key_is_read_so_that_a_bad_value_for_it_is_reported() {
    const SERVER: &str = "sasl.oauthbearer.token.endpoint.url=https://id.example.com";
    // A key is read only under a login or a mode that uses it.
    let logins: [&[&str]; 5] = [
        &["sasl.mechanism=PLAIN", "sasl.username=u", "sasl.password=p"],
        &["sasl.mechanism=GSSAPI", "run.exactly.once=true", "format.key=registry"],
        &[SERVER, "sasl.oauthbearer.client.id=a", "sasl.oauthbearer.client.secret=b"],
        &[SERVER, "sasl.oauthbearer.assertion.private.key.file=key.pem"],
        &[SERVER, "sasl.oauthbearer.metadata.authentication.type=azure_imds"],
    ];
    for key in TABLE.keys() {
        let is_reported = |login: &&[&str]| {
            let config = config(login).set("security.protocol", "SASL_SSL").set(key.name, "${env:PINLANE_NEVER_SET}");
            let said = match config.settings() {
                Ok(settings) => settings.producer.err().map_or(settings.notes.concat(), |error| error.to_string()),
                Err(error) => error.to_string(),
            };
            // A store's password is only noted, because the store may turn out to need none.
            let is_store_password = key.name.starts_with("ssl.") && key.name.ends_with(".password");
            let note = if is_store_password { "has no effect: " } else { "" };
            said.contains(&format!("{}: {note}the environment variable", key.name))
        };
        assert!(logins.iter().any(is_reported), "{}", key.name);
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
