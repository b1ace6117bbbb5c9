//! The alert rules and the dashboard in `examples/monitoring/`, run by promtool on the metrics of real runtimes.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{fs, thread};

use pinlane::status::ProblemKind;
use pinlane::{Ack, Context, Failure, Handler, Partition, Record, Status};
use serde_json::{Value, json};

use crate::binary::exits;
use crate::support::ledger::Ledger;
use crate::support::run::{Run, owning};
use crate::support::shared::shared;
use crate::support::{Brokers, tool, unique};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/monitoring");

/// For how long each state is taken to last.
const MINUTES: u32 = 60;

#[derive(Clone)]
enum Trouble {
    Slow,
    Paused,
    Retrying,
    OpenAck(Arc<Mutex<Option<Ack>>>),
}

impl Handler for Trouble {
    fn record(&mut self, record: Record<'_>, cx: &mut Context<'_>) -> Result<(), Failure> {
        match self {
            Self::Slow => thread::sleep(Duration::from_millis(50)),
            Self::Retrying => return Err(Failure::retry("the database is down", Duration::from_millis(100))),
            Self::OpenAck(ack) if record.offset() == 0 => *ack.lock().unwrap() = Some(cx.defer()),
            Self::OpenAck(_) | Self::Paused => {}
        }
        Ok(())
    }

    fn flush(&mut self, _: &mut Context<'_>) -> Result<(), Failure> {
        Ok(())
    }

    fn assigned(&mut self, partitions: &[Partition], cx: &mut Context<'_>) -> Result<(), Failure> {
        if let Self::Paused = self {
            cx.pause(&partitions[0]);
        }
        Ok(())
    }
}

/// A runtime in some state, and the alerts that the state must fire.
struct Case {
    instance: &'static str,
    run: Run,
    problem: Option<ProblemKind>,
    alerts: &'static [&'static str],
}

impl Case {
    fn wait_for_its_state(&mut self) {
        let is_behind = self.alerts.contains(&"PinlaneBehind");
        let problem = self.problem;
        self.run.wait_until(self.instance, |status| {
            let lag = status.partitions().first().and_then(|partition| partition.lag());
            status.is_ready()
                && status.problem_kinds() == problem.as_slice()
                && lag.is_some_and(|lag| (lag > 0) == is_behind)
        });
    }
}

/// The value of each series, with the labels that Prometheus adds.
fn scrape(instance: &str, status: &Status) -> BTreeMap<String, f64> {
    let mut page = String::new();
    status.write_prometheus(&mut page).unwrap();
    let sample = |line: &str| {
        let (series, value) = line.rsplit_once(' ').unwrap();
        let (name, labels) = series.split_once('{').unwrap_or((series, "}"));
        (format!(r#"{name}{{job="billing",instance="{instance}",{labels}"#), value.parse().unwrap())
    };
    page.lines().filter(|line| !line.starts_with('#')).map(sample).collect()
}

/// Scrapes every runtime twice, and lets each series go on rising as it did between the two.
fn extrapolate(cases: &[Case]) -> Vec<Value> {
    let scrape_all =
        || -> BTreeMap<_, _> { cases.iter().flat_map(|it| scrape(it.instance, &it.run.status())).collect() };
    let began = Instant::now();
    let first = scrape_all();
    // This is the scrape interval, and no wait for anything.
    thread::sleep(Duration::from_secs(2));
    let minutes = began.elapsed().as_secs_f64() / 60.0;
    let series = |(series, value): (String, f64)| {
        let rise = first.get(&series).map_or(0.0, |before| (value - before).max(0.0) / minutes);
        json!({"series": series, "values": format!("{value:.6}+{rise:.6}x{MINUTES}")})
    };
    scrape_all().into_iter().map(series).collect()
}

fn dashboard_queries() -> Vec<String> {
    let dashboard: Value = serde_json::from_slice(&fs::read(format!("{FOLDER}/dashboard.json")).unwrap()).unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().filter_map(|panel| panel["targets"].as_array());
    let fill =
        |query: &str| query.replace("$job", "billing").replace("$instance", ".+").replace("$__rate_interval", "5m");
    targets.flatten().map(|target| fill(target["expr"].as_str().unwrap())).collect()
}

#[test]
#[ignore = "needs Java, Maven and promtool"]
fn each_state_fires_its_alerts_and_no_others_and_fills_the_dashboard() {
    let kafka = shared();
    let [topic, withheld] = [kafka.topic(1), kafka.topic(1)];
    kafka.fill(&topic, 10_000);
    kafka.fill(&withheld, 10);
    let mut producer = kafka.producer(&[("transactional.id", &withheld), ("transaction.timeout.ms", "600000")]);
    producer.send(&withheld, 0, None, Some(b"open"));
    producer.flush();

    let config = |topic| owning(&kafka, topic).set("group.id", unique("group")).set("run.stall.ms", 2000);
    let troubled = |trouble: Trouble| Run::with(config(&topic), move |_| Ok(trouble.clone()));
    let blocked = Ledger::new();
    blocked.block(|_| true);
    let ack = Arc::new(Mutex::new(None));
    let case = |instance, run, problem, alerts| Case { instance, run, problem, alerts };
    let mut cases = [
        case("healthy", Run::start(config(&topic), &Ledger::new()), None, &[]),
        case("slow", troubled(Trouble::Slow), None, &["PinlaneBehind"]),
        case("paused", troubled(Trouble::Paused), None, &["PinlaneBehind"]),
        case(
            "blocked",
            Run::start(config(&topic), &blocked),
            Some(ProblemKind::HandlerBlocked),
            &["PinlaneBehind", "PinlaneHandlerBlocked"],
        ),
        case(
            "retrying",
            troubled(Trouble::Retrying),
            Some(ProblemKind::Retrying),
            &["PinlaneBehind", "PinlaneRetrying"],
        ),
        case(
            "open-ack",
            troubled(Trouble::OpenAck(Arc::clone(&ack))),
            Some(ProblemKind::CommitHeld),
            &["PinlaneCommitHeld"],
        ),
        case(
            "open-transaction",
            Run::start(config(&withheld), &Ledger::new()),
            Some(ProblemKind::OpenTransaction),
            &["PinlaneOpenTransaction"],
        ),
        case(
            "no-dead-letter-topic",
            Run::start(config(&topic).set("run.dead.letter.topic", unique("missing")), &Ledger::new()),
            Some(ProblemKind::DeadLetterTopic),
            &["PinlaneProblem"],
        ),
    ];
    cases.iter_mut().for_each(Case::wait_for_its_state);
    let input_series = extrapolate(&cases);
    ack.lock().unwrap().take().unwrap().done();
    producer.commit();

    let end = format!("{MINUTES}m");
    let mut firing = Vec::new();
    for Case { instance, alerts, .. } in &cases {
        let labels = alerts.iter().map(|alert| format!(r#"{{alertname="{alert}", instance="{instance}"}}"#));
        firing.extend(labels.map(|labels| json!({"labels": labels, "value": 1})));
    }
    let alerts = r#"count by (alertname, instance) (ALERTS{alertstate="firing"})"#;
    let mut checks = vec![json!({"expr": alerts, "eval_time": end, "exp_samples": firing})];
    let queries = dashboard_queries();
    assert!(queries.len() > 20);
    for query in queries {
        let has_data = format!("count({query}) > bool 0");
        checks.push(json!({"expr": has_data, "eval_time": end, "exp_samples": [{"labels": "{}", "value": 1}]}));
    }
    let tests = json!({
        "rule_files": [format!("{FOLDER}/alerts.yml")],
        "tests": [{"interval": "1m", "input_series": input_series, "promql_expr_test": checks}],
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, serde_json::to_string_pretty(&tests).unwrap()).unwrap();
    exits(0, tool("promtool").args(["test", "rules"]).arg(file.path()));
}

#[test]
#[ignore = "needs promtool"]
fn the_rules_begin_and_end_when_they_should() {
    exits(0, tool("promtool").args(["test", "rules", &format!("{FOLDER}/alerts.test.yml")]));
}

#[test]
fn every_rule_is_tested_and_in_the_manual_and_reads_only_metrics_that_the_manual_lists() {
    let rules = include_str!("../../examples/monitoring/alerts.yml");
    let tests = [include_str!("../../examples/monitoring/alerts.test.yml"), include_str!("alerts.rs")].concat();
    let words = || rules.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let alerts: Vec<_> = words().filter(|word| word.starts_with("Pinlane")).collect();
    assert!(alerts.len() > 10);
    for alert in alerts {
        assert!(tests.contains(&format!("\"{alert}\"")), "no test fires {alert}");
        assert!(include_str!("../../docs/how-to/alerts.md").contains(&format!("`{alert}`")), "{alert} is not listed");
    }
    for metric in words().filter(|word| word.starts_with("pinlane_")) {
        assert!(include_str!("../../docs/operations.md").contains(&format!("`{metric}`")), "there is no {metric}");
    }
}
