//! The released commands, flags and exit codes, and what the commands print for programs to read.

use std::process::Stdio;

use pinlane::testing::{Api, Fault};
use serde_json::json;

use super::{ANY_INTEGER, ANY_NUMBER, ANY_TEXT, assert_includes, parse};
use crate::binary::{UNTIL_END, cluster_with, consumer, ends_with, exits};
use crate::support::binary::{Process, example, pinlane};

/// Each flag is here with both ends of its range, and each argument with each of its forms.
const COMMAND_LINES: &[&str] = &[
    "run a.toml b.properties --set a=b --set=c=d",
    "check a.toml b.properties --set a=b --set=c=d --connect",
    "top localhost:9464 --once --interval-ms 100",
    "top http://localhost:9464/status --interval-ms 3600000",
    "demo",
    "sandbox --port 0 --brokers 1 --partitions 1 --topic a --topic b:1",
    "sandbox --port 65535 --partitions 16384 --topic a:16384",
    "bench a.toml b.properties --set a=b --set=c=d --topic a --group=",
    "bench --rate 1 --seconds 1 --value-bytes 24 --partitions 1 --group a --json --svg a.svg",
    "bench --rate 100000000 --seconds 86400 --value-bytes 1000000 --partitions 16384",
];

#[test]
fn every_command_takes_the_arguments_that_it_took() {
    // A last `--help` makes the command check what stands before it, and then stop.
    let ask_for_help = |line: &str| pinlane(line.split(' ').chain(["--help"]));
    for line in COMMAND_LINES {
        exits(0, &mut ask_for_help(line));
    }
    exits(2, &mut ask_for_help("bench --no-such-flag"));
    exits(2, &mut ask_for_help("bench --rate none"));

    for shell in ["bash", "zsh", "fish", "elvish", "powershell"] {
        assert!(exits(0, &mut pinlane(["completions", shell])).lines.concat().contains("sandbox"));
    }
    for help in ["--help", "-h", "help"] {
        assert!(exits(0, &mut pinlane([help])).lines.concat().contains("sandbox"));
    }
    for version in ["--version", "-V"] {
        assert!(exits(0, &mut pinlane([version])).lines[0].starts_with("pinlane "));
    }
}

#[test]
fn every_flag_keeps_its_default() {
    let defaults = [
        ("top", "--interval-ms", "1000"),
        ("sandbox", "--port", "9092"),
        ("sandbox", "--brokers", "3"),
        ("sandbox", "--partitions", "6"),
        ("bench", "--group", "pinlane-bench"),
        ("bench", "--rate", "10000"),
        ("bench", "--seconds", "10"),
        ("bench", "--value-bytes", "100"),
        ("bench", "--partitions", "12"),
    ];
    for (command, flag, default) in defaults {
        let help = exits(0, &mut pinlane([command, "-h"])).lines.join("\n");
        let after_flag = help.split_once(&format!("{flag} <")).map_or("", |(_, after)| after);
        let entry = after_flag.split("\n  -").next().unwrap().split("\n      --").next().unwrap();
        assert!(entry.contains(&format!("[default: {default}]")), "{command} {flag}:\n{help}");
    }
}

#[test]
fn a_program_built_on_the_library_takes_run_check_or_neither() {
    let (cluster, topic) = cluster_with(1, 3);
    let settings = [&format!("bootstrap.servers={}", cluster.bootstrap()), &format!("run.topics={topic}"), UNTIL_END];
    let flags = settings.map(|setting| format!("--set={setting}"));
    assert_eq!(exits(0, example("handler").args(&flags)).lines.len(), 3);
    assert_eq!(exits(0, example("handler").arg("run").args(&flags)).lines.len(), 3);
    exits(0, example("handler").args(["check", "--connect"]).args(&flags));
    exits(2, example("handler").args(&flags).arg("--set=run.workers=0"));
}

#[test]
fn the_sandbox_prints_a_setting_and_bench_prints_json() {
    let mut sandbox = Process::spawn(&mut pinlane(["sandbox", "--port=0", "--brokers=2", "--topic=orders:4"]));
    let setting = sandbox.lines(1).remove(0);
    assert!(setting.starts_with("bootstrap.servers=127.0.0.1:") && setting.split(',').count() == 2, "{setting}");

    let mut bench = pinlane(["bench", "--set", &setting, "--topic=orders", "--rate=100", "--seconds=1", "--json"]);
    let results = parse(&exits(0, bench.args(["--value-bytes=30", "--set=run.workers=2"])).lines[0]);
    let expected = json!({
        "embedded": false, "partitions": 4, "workers": 2, "value_bytes": 30, "planned_rate": 100, "rate": ANY_NUMBER,
        "seconds": ANY_NUMBER, "sent": ANY_INTEGER, "lost": 0, "repeated": 0, "reordered": 0,
    });
    assert_includes(&results, &expected);
    super::endpoints::assert_has_stages(&results, &["end_to_end", "fetch", "ring", "handler", "commit", "age"]);

    sandbox.signal(libc::SIGTERM);
    ends_with(0, sandbox);
}

#[test]
fn a_clean_stop_exits_0() {
    let (cluster, topic) = cluster_with(1, 1);
    for signal in [libc::SIGTERM, libc::SIGINT, libc::SIGHUP] {
        let mut process = Process::spawn(&mut consumer(&cluster, &topic, &["group.id="]));
        process.lines(1);
        process.signal(signal);
        ends_with(0, process);
    }

    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let into_closed_pipe = consumer(&cluster, &topic, &[UNTIL_END]).stdout(writer).stderr(Stdio::null()).status();
    assert_eq!(into_closed_pipe.unwrap().code(), Some(0));
}

#[test]
fn a_failure_at_run_time_exits_1_and_is_the_last_line_of_the_json_log() {
    let (cluster, topic) = cluster_with(1, 1);
    let finished = exits(1, &mut consumer(&cluster, &topic, &["auto.offset.reset=none", "log.format=json"]));
    let last_line = parse(finished.log.lines().last().unwrap());
    assert_includes(&last_line, &json!({"timestamp": ANY_TEXT, "level": "ERROR", "message": ANY_TEXT}));

    let servers = format!("--set=bootstrap.servers={}", cluster.bootstrap());
    exits(1, &mut pinlane(["check", "--connect", &servers, "--set=run.topics=missing"]));
}

#[test]
fn a_second_signal_exits_1() {
    let (cluster, topic) = cluster_with(1, 1);
    let held = cluster.inject(Fault::hold(Api::OffsetCommit));
    let mut process = Process::spawn(&mut consumer(&cluster, &topic, &["run.drain.ms=600000"]));
    process.lines(1);
    process.signal(libc::SIGHUP);
    process.wait_for_log("signal");
    process.signal(libc::SIGTERM);
    ends_with(1, process);
    held.lift();
}

#[test]
fn a_bad_command_line_or_configuration_exits_2() {
    let (cluster, topic) = cluster_with(1, 0);
    exits(2, &mut pinlane(["no-such-command"]));
    exits(2, &mut pinlane(["check"]));
    exits(2, &mut pinlane(["run", &format!("--set=bootstrap.servers={}", cluster.bootstrap())]));
    exits(2, consumer(&cluster, &topic, &[UNTIL_END]).arg("missing.toml"));
    for mistake in ["run.no.such.key=1", "run.workers=many", "not a setting"] {
        exits(2, &mut consumer(&cluster, &topic, &[UNTIL_END, mistake]));
    }
}
