//! Each record is in the table once, whatever happens to pinlane, the network or the database.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::thread;

use super::loader;
use super::server::Postgres;
use crate::admin::Served;
use crate::binary::{UNTIL_END, assert_logged, cluster_with, ends_with, exits};
use crate::sinks::fixtures::{dead_offsets, write_values};
use crate::support::binary::Process;
use crate::support::shared::shared;
use crate::support::{Brokers, eventually, wait_until};

/// It has no key, so a repeat would show as a second row.
const TABLE: &str = "CREATE TABLE t (part integer, place bigint, writer integer DEFAULT pg_backend_pid())";

/// Adds rows to each partition that give their own place.
fn fill(kafka: &dyn Brokers, topic: &str, count: i64) {
    for (end, part) in kafka.end_offsets(topic).into_iter().zip(0..) {
        write_values(
            kafka,
            topic,
            part,
            (end..end + count).map(|place| format!(r#"{{"part":{part},"place":{place}}}"#)),
        );
    }
}

fn wait_for_all(postgres: &Postgres, kafka: &dyn Brokers, topic: &str) {
    postgres.wait_for(&format!("count(*) >= {} FROM t", kafka.end_offsets(topic).iter().sum::<i64>()));
}

#[track_caller]
fn assert_each_once(postgres: &Postgres, kafka: &dyn Brokers, topic: &str) {
    let ends = kafka.end_offsets(topic);
    let expected: Vec<_> = ends.iter().map(|end| format!("{end}|{end}|{end}")).collect();
    let counts = "SELECT count(*), count(DISTINCT place), max(place) + 1 FROM t GROUP BY part ORDER BY part";
    assert_eq!(postgres.sql(counts), expected.join("\n"));
}

fn stop(mut process: Process) {
    process.signal(libc::SIGTERM);
    ends_with(0, process);
}

#[test]
#[ignore = "needs PostgreSQL, Java and Maven"]
fn each_row_lands_once_through_kills_and_rebalances() {
    let kafka = &shared();
    let topic = kafka.topic(4);
    let postgres = Postgres::start(TABLE);
    let topics = format!("run.topics={topic}");
    let member = || {
        let settings =
            ["run.partitions=", &topics, "run.flush.ms=5", "group.protocol=classic", "session.timeout.ms=4000"];
        Process::spawn(&mut loader(kafka, &topic, &postgres, &settings))
    };
    let mut older = member();
    for signal in [libc::SIGKILL, libc::SIGTERM, libc::SIGKILL] {
        let newer = member();
        newer.wait_for_log("this member of the group owns");
        let before = postgres.sql("SELECT count(*) FROM t");
        thread::scope(|scope| {
            scope.spawn(|| (0..4).for_each(|_| fill(kafka, &topic, 2000)));
            postgres.wait_for(&format!("count(*) > {before} FROM t"));
            older.signal(signal);
        });
        older.finish();
        older = newer;
    }
    wait_for_all(&postgres, kafka, &topic);
    wait_until("the group's commit follows", || kafka.has_committed_all(&topic, &topic));
    stop(older);
    assert_each_once(&postgres, kafka, &topic);
}

#[test]
#[ignore = "needs PostgreSQL, Java and Maven"]
fn an_owner_that_froze_inside_its_transaction_blocks_nobody_and_writes_nothing_once_thawed() {
    let kafka = &shared();
    let topic = kafka.topic(1);
    let postgres = Postgres::start(TABLE);
    let topics = format!("run.topics={topic}");
    let member = || {
        let group = ["run.partitions=", &topics, "group.protocol=classic", "session.timeout.ms=4000"];
        // No timeout comes to the new owner's aid.
        Process::spawn(loader(kafka, &topic, &postgres, &group).arg("--set=sink.timeout.ms=1h"))
    };
    let mut frozen = member();
    fill(kafka, &topic, 10);
    wait_for_all(&postgres, kafka, &topic);

    // A lock on the table holds the first owner in its COPY, after it has locked its offsets.
    let mut locker = postgres.psql("app", "shop").stdin(Stdio::piped()).spawn().unwrap();
    locker.stdin.as_ref().unwrap().write_all(b"BEGIN; LOCK t IN SHARE MODE;\n").unwrap();
    postgres.wait_for("count(*) = 1 FROM pg_locks WHERE relation = 't'::regclass AND mode = 'ShareLock'");
    fill(kafka, &topic, 100);
    postgres.wait_for("count(*) = 1 FROM pg_locks WHERE NOT granted");
    frozen.signal(libc::SIGSTOP);
    locker.wait().unwrap();

    let successor = member();
    assert!(eventually(|| postgres.sql("SELECT count(*) FROM t") == "110"), "{}", successor.log());
    frozen.signal(libc::SIGCONT);
    // The server's reason is lost if the member writes to the closed socket before it reads.
    frozen.wait_for_log("`flush` failed: PostgreSQL at");
    assert_eq!(postgres.sql("SELECT count(DISTINCT writer) FROM t WHERE place >= 10"), "1");

    // The thawed member is of use again.
    stop(successor);
    fill(kafka, &topic, 10);
    wait_for_all(&postgres, kafka, &topic);
    stop(frozen);
    assert_each_once(&postgres, kafka, &topic);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_old_owner_is_fenced_even_if_the_new_one_has_written_nothing() {
    let postgres = Postgres::start(TABLE);
    let (cluster, topic) = cluster_with(1, 0);
    fill(&cluster, &topic, 10);
    let old = Process::spawn(&mut loader(&cluster, &topic, &postgres, &[]));
    wait_for_all(&postgres, &cluster, &topic);
    exits(0, &mut loader(&cluster, &topic, &postgres, &[UNTIL_END]));
    fill(&cluster, &topic, 10);
    assert_logged(&ends_with(1, old), "another process writes that partition");
    assert_eq!(postgres.sql("SELECT count(*) FROM t"), "10");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_table_says_where_to_resume_whatever_the_commit_says() {
    let postgres = Postgres::start(TABLE);
    let (cluster, topic) = cluster_with(1, 0);
    fill(&cluster, &topic, 50);
    exits(0, &mut loader(&cluster, &topic, &postgres, &[UNTIL_END, "run.commit=false"]));
    exits(0, &mut loader(&cluster, &topic, &postgres, &[UNTIL_END]));
    assert_each_once(&postgres, &cluster, &topic);
    // This is what restoring a backup does.
    postgres.sql("DELETE FROM t WHERE place >= 20; UPDATE pinlane_offsets SET next_offset = 20");
    exits(0, &mut loader(&cluster, &topic, &postgres, &[UNTIL_END]));
    assert_each_once(&postgres, &cluster, &topic);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_dead_letter_that_a_kill_kept_from_being_stored_is_written_by_the_next_run() {
    let postgres = Postgres::start("CREATE TABLE t (id integer)");
    let (cluster, topic) = cluster_with(1, 0);
    let values: [&[u8]; 5] = [br#"{"id":0}"#, br#"{"id":"x"}"#, br#"{"id":2}"#, b"\xff", br#"{"id":4}"#];
    write_values(&cluster, &topic, 0, values);
    // Dead letters wait while their topic is missing.
    let mut process = Process::spawn(&mut loader(&cluster, &topic, &postgres, &["run.dead.letter.topic=dead"]));
    postgres.wait_for("count(*) = 3 FROM t");
    process.signal(libc::SIGKILL);
    process.finish();
    cluster.create_topic("dead", 1);
    exits(0, &mut loader(&cluster, &topic, &postgres, &[UNTIL_END, "run.dead.letter.topic=dead"]));
    assert_eq!(dead_offsets(&cluster, "dead"), [1, 3]);
    assert_eq!(postgres.sql("SELECT id FROM t ORDER BY id"), "0\n2\n4");
    assert_eq!(postgres.sql("SELECT next_offset, rejected_offsets FROM pinlane_offsets"), "5|{}");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_database_that_is_down_is_waited_for_and_listed_as_a_problem() {
    let mut postgres = Postgres::start(TABLE);
    let (cluster, topic) = cluster_with(2, 0);
    let url = format!("sink.url={}", postgres.url());
    let served = Served::start(&cluster, &topic, &["sink.type=postgres", "sink.table=t", &url, "run.stall.ms=100"]);
    fill(&cluster, &topic, 5000);
    postgres.wait_for("count(*) > 0 FROM t");
    postgres.crash();
    fill(&cluster, &topic, 5000);
    let problem = format!("PostgreSQL at 127.0.0.1:{}", postgres.port);
    served.process.wait_for_log(&problem);
    wait_until("the status says so", || served.status()["problems"].to_string().contains(&problem));
    let metrics = served.get("/metrics").1;
    assert!(
        metrics.lines().any(|line| line.starts_with("pinlane_retries_total") && !line.ends_with(" 0")),
        "{metrics}"
    );
    assert!(!cluster.has_committed_all(&topic, &topic));

    postgres.launch();
    wait_until("all is committed", || cluster.has_committed_all(&topic, &topic));
    wait_until("the problem is gone", || !served.status()["problems"].to_string().contains(&problem));
    assert_each_once(&postgres, &cluster, &topic);
}

/// Passes connections on to the server. It cuts off the first commit before the server has it, and the second after.
fn start_commit_cutter(server_port: u16, commits: Arc<AtomicU32>) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let forward = move |mut client: TcpStream| -> io::Result<()> {
        let mut server = TcpStream::connect(("127.0.0.1", server_port))?;
        let mut from_server = server.try_clone()?;
        let mut to_client = client.try_clone()?;
        thread::spawn(move || io::copy(&mut from_server, &mut to_client));
        let mut buffer = vec![0; 1 << 16];
        while let length @ 1.. = client.read(&mut buffer)? {
            let request = &buffer[..length];
            let number = request.ends_with(b"COMMIT\0").then(|| commits.fetch_add(1, SeqCst));
            if matches!(number, Some(0 | 1)) {
                client.shutdown(Shutdown::Both)?;
            }
            if number == Some(0) {
                // The other thread keeps the server's side open, so the transaction goes on holding its locks.
                return Ok(());
            }
            server.write_all(request)?;
        }
        server.shutdown(Shutdown::Write)
    };
    thread::spawn(move || listener.incoming().flatten().for_each(|client| drop(forward(client))));
    port
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_commit_without_an_answer_is_repeated_only_if_it_did_not_take_place() {
    let postgres = Postgres::start(TABLE);
    let (cluster, topic) = cluster_with(1, 0);
    fill(&cluster, &topic, 100);
    let commits = Arc::default();
    let url = postgres.url_at("127.0.0.1", start_commit_cutter(postgres.port, Arc::clone(&commits)));
    let settings = [UNTIL_END, "run.workers=1", "run.flush.ms=60000", "sink.timeout.ms=1h", &format!("sink.url={url}")];
    exits(0, &mut loader(&cluster, &topic, &postgres, &settings));
    assert_eq!(commits.load(SeqCst), 2);
    assert_each_once(&postgres, &cluster, &topic);
}
