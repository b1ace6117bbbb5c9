//! Files as people save them, and what is said about their mistakes.

use std::fs;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Scratch, TABLE, assert_refused, config, fixture, refusal, settings, sink};
use crate::config::Config;
use crate::config::entry::ValueOrigin;
use crate::limits::{MAX_CONFIG_FILE_BYTES, MAX_MISTAKES};
use crate::sink::SinkSettings;

fn meaning(config: &Config) -> String {
    format!("{:?} {:?}", config.settings().unwrap(), config.get("sasl.password"))
}

#[test]
fn both_syntaxes_mean_the_same_in_every_encoding_and_under_any_name() {
    let scratch = Scratch::new();
    let clean = meaning(&Config::new().load(fixture("billing.toml")).unwrap());
    assert!(clean.contains("café"));
    for name in ["billing.toml", "billing.properties"] {
        let text = fs::read_to_string(fixture(name)).unwrap();
        let marked = format!("\u{feff}{text}");
        let saved: [Vec<u8>; 10] = [
            marked.clone().into(),
            text.replace('\n', "\r\n").into(),
            text.replace('\n', "\r").into(),
            text.replace('\n', " \t\n  ").into(),
            text.trim_end().into(),
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            text.chars().map(|c| u8::try_from(c).unwrap()).collect(),
            text.clone().into(),
        ];
        for (index, bytes) in saved.iter().enumerate() {
            assert_eq!(meaning(&scratch.load(name, bytes)), clean, "{name}, form {index}");
            assert_eq!(meaning(&scratch.load("client.conf", bytes)), clean, "{name} renamed, form {index}");
        }
    }
}

#[test]
fn properties_follow_java() {
    let text = "! comment \\\napp.a : one\napp.b two words\napp.c=x, \\  \n    y,\\\n#z\napp.d\\=e=\\u00e9\\ud83d\\ude00\\t\\:\n\
                app.f=ends\\\\\napp.g=a=b#c\napp.h=first\napp.h=last\\";
    let config = Scratch::new().load("a.properties", text);
    let values = ["app.a", "app.b", "app.c", "app.d=e", "app.f", "app.g", "app.h"].map(|key| config.get(key).unwrap());
    assert_eq!(values, ["one", "two words", "x, y,#z", "é😀\t:", "ends\\", "a=b#c", "last"]);
}

#[test]
fn a_backslash_that_begins_no_escape_is_kept() {
    let config = Scratch::new().load("a.properties", "run.pattern=orders\\.\\d+\napp.path=C:\\users\\ca.pem");
    assert_eq!(config.get("run.pattern"), Some(r"orders\.\d+"));
    assert_eq!(config.get("app.path"), Some(r"C:\users\ca.pem"));
}

#[test]
fn quotes_and_comments_in_properties_are_never_taken_for_a_name() {
    let scratch = Scratch::new();
    let config = scratch.load("a.properties", "run.workers = \"4\" # cores\nrun.idle='spin'");
    let run = config.settings().unwrap().run;
    assert_eq!((run.workers, run.spin), (Some(4), true));
    assert!(refusal(&scratch.load("a.properties", "group.id=\"billing\"")).contains("remove them"));
    assert!(refusal(&scratch.load("a.properties", "group.id=billing # ours")).contains("a line of its own"));
}

#[test]
fn all_mistakes_come_at_once_in_order_with_their_lines() {
    let scratch = Scratch::new();
    let first = scratch.write("a.properties", "# ours\nGROUP_ID=g\nauto.offset.reset=earlist\ntopic=orders\n");
    let second = scratch.write("b.toml", "[run]\nwrokers = 4\nmemory = 64\nclient.id = 'x'\n");
    let config = Config::new().load(first).unwrap().load(second).unwrap().set("Colour", "red");
    let expected = "8 mistakes in the configuration:
  a.properties:2: GROUP_ID: unknown key; did you mean `group.id`?
  a.properties:3: auto.offset.reset: expected `earliest`, `latest` or `none`, not `earlist`; did you mean `earliest`?
  a.properties:4: topic: unknown key; did you mean `run.topics`?
  b.toml:2: run.wrokers: unknown key; did you mean `run.workers`?
  b.toml:3: run.memory: expected a size from 1MiB to 1TiB, not `64`
  b.toml:4: run.client.id: unknown key; did you mean `client.id`? In TOML, a key belongs to the `[table]` above it
  Colour: unknown key; keys of your own begin with `app.`
  bootstrap.servers: is required: the `host:port` of at least one broker";
    assert_eq!(scratch.relative(refusal(&config)), expected);
}

#[test]
fn broken_toml_gives_each_line_but_none_of_its_text() {
    let scratch = Scratch::new();
    let path = scratch.write("a.toml", "sasl.password = hunter2\nok = 1\nssl.key.pem = \"hunter2\n");
    let message = scratch.relative(Config::new().load(path).unwrap_err());
    assert!(message.contains("a.toml:1: not valid TOML") && message.contains("a.toml:3: not valid TOML"), "{message}");
    assert!(!message.contains("hunter2"), "{message}");
}

#[test]
fn what_pasting_does_to_toml_is_named() {
    let scratch = Scratch::new();
    for (text, words) in [("a =\u{a0}\"x\"", "no-break"), ("a = “x”", "curly quotes"), ("```toml\na = 1\n```", "fence")]
    {
        let message = Config::new().load(scratch.write("a.toml", text)).unwrap_err().to_string();
        assert!(message.contains("a.toml:1") && message.contains(words), "{message}");
    }
}

#[test]
fn a_key_that_is_also_a_table_is_explained_and_works_in_quotes() {
    let scratch = Scratch::new();
    for text in ["[run]\npartitions = 'a'\npartitions.file = ''", "[run]\npartitions.file = ''\npartitions = 'a'"] {
        let message = Config::new().load(scratch.write("a.toml", text)).unwrap_err().to_string();
        assert!(message.contains("a.toml:3") && message.contains("in quotes"), "{message}");
    }
    let config = scratch.load("a.toml", "[run]\npartitions = ''\n\"partitions.file\" = 'owned'");
    assert_eq!(config.get("run.partitions.file"), Some("owned"));
    config.settings().unwrap();
}

#[test]
fn a_file_that_is_no_configuration_is_refused_briefly() {
    let scratch = Scratch::new();
    let refused = |path| Config::new().load(path).unwrap_err().to_string();
    assert!(refused(scratch.0.path().join("absent.toml")).contains("absent.toml"));
    assert!(refused(scratch.write("a.jks", [0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2])).contains("not a text file"));
    assert!(refused(scratch.write("a.log", vec![b'a'; MAX_CONFIG_FILE_BYTES + 1])).contains("larger than 1 MiB"));
    assert!(refused(scratch.write("a.toml", format!("a = {}", "[".repeat(100_000)))).contains("not valid TOML"));
    assert!(refused(scratch.write("a.toml", format!("{}a = 1", "a.".repeat(100_000)))).contains("not valid TOML"));
    assert!(refused(scratch.write("a.toml", "[[sink]]\ntype = 'file'")).contains("not lists or tables"));
    let many: String = (0..5000).map(|index| format!("key.{index}=1\n")).collect();
    let message = refusal(&scratch.load("a.properties", many));
    assert_eq!(message.lines().count(), MAX_MISTAKES + 2);
    assert!(message.ends_with("and 4950 more"));
}

#[test]
fn messages_carry_no_control_characters() {
    let message = refusal(&config(&["run.idle=\u{1b}[2J", "a\u{1b}.b=1", "group.id=x\ny", "run.topics=a\u{202e}b"]));
    assert_eq!(message.lines().count(), 5);
    assert!(!message.contains(['\u{1b}', '\u{202e}']), "{message:?}");
}

#[test]
fn later_wins_across_spellings_and_an_empty_value_restores_the_default() {
    let config = config(&["fetch.max.wait.ms=1", "Fetch.Wait.Max.Ms=2", "run.lanes=4", "run.lanes="]);
    assert_eq!(config.get("fetch.max.wait.ms"), Some("2"));
    let fetch = config.settings().unwrap().fetch;
    assert_eq!((fetch.max_wait.as_millis(), fetch.lanes), (2, 32));
}

#[test]
fn variables_and_files_are_brought_in_once() {
    let scratch = Scratch::new();
    let plain = scratch.write("plain", "${env:PATH}\r\n");
    let keyed = scratch.write("keyed", "a=1\nb=2\n");
    let get = |value: String| Config::new().set("app.x", value).get("app.x").map(String::from);
    assert_eq!(get("<${env:PATH}>".into()), Some(format!("<{}>", std::env::var("PATH").unwrap())));
    assert_eq!(get(format!("${{file:{}}}", plain.display())).unwrap(), "${env:PATH}");
    assert_eq!(get(format!("${{file:{0}:b}}${{file:{0}:a}}", keyed.display())).unwrap(), "21");
    assert_eq!(get("$${env:PATH} ${HOME} $5".into()).unwrap(), "${env:PATH} ${HOME} $5");
    assert_refused(&["app.x=${env:PINLANE_NEVER_SET}"], "`PINLANE_NEVER_SET` is not set");
    assert_refused(&["app.x=${env:}"], "is not set");
    assert_refused(&["client.id=${env:PATH"], "no closing");
    assert_refused(&[&format!("client.id=${{file:{}:c}}", keyed.display())], "has no key `c`");
    let large = format!("${{file:{}}}", scratch.write("large", vec![b'a'; MAX_CONFIG_FILE_BYTES]).display());
    assert_refused(&[&format!("app.x={large}{large}")], "expands to more than");
    assert_refused(&[&format!("group.id=${{file:{}}}", scratch.write("empty", "\n").display())], "expands to nothing");
}

#[test]
fn commas_inside_a_commands_arguments_survive() {
    let command = |config: Config| match sink(&config) {
        SinkSettings::Exec(exec) => exec.command,
        other => panic!("{other:?}"),
    };
    let from_file = Scratch::new().load("a.toml", "[sink]\ntype = 'exec'\ncommand = ['cut', '-d,', ' ', '', 2]");
    assert_eq!(command(from_file), ["cut", "-d,", " ", "", "2"]);
    assert_eq!(command(config(&["sink.type=exec", r#"sink.command=["cut", "-d,"]"#])), ["cut", "-d,"]);
    assert_eq!(command(config(&["sink.type=exec", "sink.command=python3, a.py"])), ["python3", "a.py"]);
    assert_refused(&["sink.type=exec", "sink.command=python3 a.py"], "no shell splits it");
    assert_refused(&["sink.type=exec", "sink.command=[python3, a.py]"], "not a valid array");
}

#[test]
fn other_clients_keys_are_noted_and_change_nothing() {
    let mut noted = settings(&["enable.auto.commit=false", "value.deserializer=x", "schema.registry.url=y"]);
    assert_eq!(noted.notes.len(), 3);
    assert!(noted.notes[0].starts_with("schema.registry.url: has no effect"));
    assert!(noted.notes[1].starts_with("enable.auto.commit: has no effect") && noted.notes[1].contains("run.commit"));
    noted.notes.clear();
    assert_eq!(format!("{noted:?}"), format!("{:?}", settings(&[])));
}

#[test]
fn effective_settings_say_where_each_value_is_from() {
    let effective = Config::new().load(fixture("billing.toml")).unwrap().set("run.workers", 8).effective();
    let line = |key: &str| effective.iter().find(|line| line.key == key).map(|line| (&*line.value, &line.origin));
    assert_eq!(line("run.workers"), Some(("8", &ValueOrigin::Set)));
    assert_eq!(line("run.lanes"), Some(("32", &ValueOrigin::Default)));
    assert!(matches!(line("run.topics"), Some((r#"["orders", "refunds"]"#, ValueOrigin::File { line: 15, .. }))));
    assert!(matches!(line("sasl.password"), Some(("(hidden)", ValueOrigin::File { line: 12, .. }))));
    assert_eq!(line("client.rack"), None);
}

#[test]
fn a_config_crosses_threads() {
    fn is_shareable<T: Clone + Default + Send + Sync + 'static>() {}
    is_shareable::<Config>();
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 200, ..Default::default() })]

    #[test]
    fn any_text_for_any_key_gives_settings_or_one_line_for_each_mistake(
        text in r#"(\$\{env:|\\u|-----BEGIN |://|9999999999|required |MiB|[-\[\]"'\\,:;=@#.{} \n\x00é019a]){0,8}"#,
    ) {
        let base = config(&["security.protocol=SASL_SSL", "sasl.mechanism=PLAIN"]);
        let set = TABLE.keys().filter(|key| !key.name.starts_with("security")).fold(base, |c, key| c.set(key.name, &text));
        let scratch = Scratch::new();
        let loaded = ["a.toml", "a.properties"].map(|name| Config::new().load(scratch.write(name, &text)));
        for config in loaded.into_iter().chain([Ok(set)]) {
            if let Err(error) = config.and_then(|config| config.settings()) {
                let message = error.to_string();
                prop_assert!(message.lines().skip(1).all(|line| line.starts_with("  ")), "{}", message);
                prop_assert!(!message.contains(|c: char| c.is_control() && c != '\n'), "{:?}", message);
            }
        }
    }
}

#[test]
fn a_backslash_never_swallows_the_next_setting() {
    let scratch = Scratch::new();
    for (text, words) in [
        (
            "client.id=a\\ \ngroup.id=g",
            "a.properties:1: the line ends in a backslash and a space, which makes `group.id`",
        ),
        ("client.id=a\\\t\n  group.id = g", "a.properties:1: the line ends in a backslash and a space"),
        (
            "ssl.ca.location=C:\\certs\\\ngroup.id: g",
            "a.properties:1: the line ends in a backslash, which makes `group.id`",
        ),
        ("sasl.jaas.config=M required \\\n  password=\"hunter2\"; \\\ngroup.id=g", "a.properties:2: the line ends in"),
    ] {
        let message = scratch.relative(Config::new().load(scratch.write("a.properties", text)).unwrap_err());
        assert!(message.starts_with(words) && !message.contains("hunter2"), "{message}");
    }
    for (text, key, value) in [
        ("bootstrap.servers=a:1,\\ \nb.example.com:2", "bootstrap.servers", "a:1,b.example.com:2"),
        ("app.x=run,\\\n  some.option=1", "app.x", "run,some.option=1"),
        ("sasl.jaas.config=M \\\nssl.protocol=\"TLS\";", "sasl.jaas.config", "M ssl.protocol=\"TLS\";"),
        ("app.x=C:\\\\\ngroup.id=g", "group.id", "g"),
    ] {
        assert_eq!(scratch.load("a.properties", text).get(key), Some(value));
    }
}

#[test]
fn a_file_in_another_format_is_named_for_what_it_is() {
    let scratch = Scratch::new();
    for (name, text, words) in [
        ("a.yaml", "kafka:\n  password: hunter2\n", "this is YAML, and"),
        ("a.conf", "# ours\n---\ngroup.id: g\n", "this is YAML, and"),
        ("a.yml", "run.topics:\n- orders\n", "this is YAML, and"),
        ("application.yml", "spring:\r\n  kafka:\r\n    password: hunter2\r\n", "this is YAML for Spring Boot"),
        ("a.json", "{\n \"sasl.password\": \"hunter2\"\n}", "this is JSON"),
        (".env", "KAFKA_BROKERS=a:1\nKAFKA_PASSWORD=hunter2\n", "environment variables"),
        (".env", "KAFKA_PASSWORD=\"hunter2\"\n", "environment variables"),
        ("env.sh", "#!/bin/sh\nexport KAFKA_PASSWORD=hunter2\n", "environment variables"),
        ("a.ini", "; ours\n[default]\nbootstrap.servers=a:1\nsasl.password=hunter2\n", "this is an INI file"),
        ("a.properties", "[consumer]\ngroup.id=g\n", "this is an INI file"),
        ("a.toml", "[sink]\ntype = file\n", "not valid TOML"),
        ("a.conf", "group.id = \"g\"\n[sink]\ntype = file\n", "not valid TOML"),
    ] {
        let message = scratch.relative(Config::new().load(scratch.write(name, text)).unwrap_err());
        assert!(message.starts_with(name) && message.contains(words) && !message.contains("hunter2"), "{message}");
    }
    assert_eq!(scratch.load("flat.yaml", "group.id: g\nrun.topics: a\n").get("group.id"), Some("g"));
}

#[test]
fn spring_boots_keys_are_translated() {
    for (key, words) in [
        ("spring.kafka.bootstrap-servers", "Spring Boot's name, and pinlane takes Kafka's: `bootstrap.servers`"),
        ("spring.kafka.consumer.group-id", "`group.id`"),
        ("spring.kafka.consumer.fetch-max-wait", "`fetch.max.wait.ms`"),
        ("spring.kafka.properties.sasl.jaas.config", "`sasl.jaas.config`"),
        ("spring.application.name", "a setting of Spring Boot"),
        ("consumer.group.id", "did you mean `group.id`? It takes no prefix"),
    ] {
        assert_refused(&[&format!("{key}=1")], words);
    }
}

#[test]
fn a_placeholder_that_nothing_replaced_is_found_and_other_text_is_not() {
    for pair in [
        "group.id=${GROUP_ID}",
        "group.id=billing-${STAGE:-dev}",
        "client.id=$(POD_NAME)",
        "group.id={{ .Values.group }}",
        "group.id=$GROUP_ID",
        "group.id=%GROUP_ID%",
        "group.id=<your group>",
        "sink.path=/data/${ENV:HOST}",
        "sasl.password=${HUNTER2}",
        "sasl.jaas.config=PlainLoginModule required username='{{ KEY }}' password='HUNTER2';",
    ] {
        let message = config(&[pair]).check_placeholders().unwrap_err().to_string();
        assert!(message.contains("write `${env:NAME}`") && !message.contains("HUNTER2"), "{message}");
    }
    for pair in [
        "group.id=${env:PATH}",
        "group.id=$${env:PATH}",
        r"run.pattern=^orders-\d{2}$",
        "sasl.username=$ConnectionString",
        "sasl.password=a${b}c",
        "sasl.password=$ECRET",
        r#"sink.command=["sh", "-c", "cat > \"${HOME}\""]"#,
        "app.template=${name}",
    ] {
        config(&[pair]).check_placeholders().unwrap();
    }
}

#[test]
fn a_default_stands_in_for_a_variable_that_is_not_set() {
    let get = |value: &str| Config::new().set("app.x", value).get("app.x").map(String::from);
    assert_eq!(get("${env:PINLANE_NEVER_SET:-a:9092}").unwrap(), "a:9092");
    assert_eq!(get("<${env:PINLANE_NEVER_SET:-}>").unwrap(), "<>");
    assert_eq!(get("${env:PATH:-none}"), std::env::var("PATH").ok());
    assert_refused(&["app.x=${env:PINLANE_NEVER_SET:-${env:PATH}}"], "a default cannot hold another");
}

#[test]
fn environment_variables_set_known_keys_and_the_rest_are_no_error() {
    let variables = [
        ("PINLANE_GROUP_ID", "g"),
        ("PINLANE_SINK_FORMAT", "value"),
        ("PINLANE_APP_TABLE_NAME", "t"),
        ("PINLANE_WORKERS", "2"),
        ("PINLANE_PORT_9464_TCP", "tcp://10.0.0.1:9464"),
        ("PINLANE_RUN_TOPIC", "a"),
        ("GROUP_ID", "other"),
    ];
    let with = |variables: &[(&str, &str)]| {
        config(&[]).with_variables(variables.iter().map(|(name, value)| (name.into(), value.into()))).unwrap()
    };
    let config = with(&variables);
    assert_eq!(config.settings().unwrap().run.workers, None);
    assert_eq!(["group.id", "sink.format", "app.table.name"].map(|key| config.get(key).unwrap()), ["g", "value", "t"]);
    assert_eq!(
        config.misspelled_variables(variables.iter().map(|(name, _)| name.into())),
        ["the environment variable PINLANE_RUN_TOPIC is no setting; did you mean PINLANE_RUN_TOPICS?"]
    );
    assert!(refusal(&with(&[("PINLANE_RUN_WORKERS", "0")])).starts_with("PINLANE_RUN_WORKERS: run.workers: expected"));
}
