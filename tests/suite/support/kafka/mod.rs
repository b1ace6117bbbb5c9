//! Real Apache Kafka on loopback.
//!
//! The KRaft controller, or ZooKeeper for Kafka 2, is a process of its own, so any brokers may be killed. Broker `n` is
//! in rack `rn`. Brokers and the Java helper use a listener of their own, `INTERNAL`; clients get `PLAINTEXT` and any
//! that the test adds.

mod helper;
mod jars;
mod properties;
mod tether;
mod zookeeper;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{env, thread};

pub use helper::{Admin, Producer};
pub use jars::classpath;
pub use properties::free_port;
use properties::{Ports, address};
use tether::Tether;
pub use tether::send_signal;

const CLUSTER_ID: &str = "cGlubGFuZS10ZXN0LWtpdA";
const CONTROLLER: i32 = 100;
/// This number stands for the Java helper among the nodes.
const HELPER: i32 = 0;
const START_TIME: Duration = Duration::from_secs(240);

/// These JVM options trade peak speed for a start in half the time.
const QUICK_START: [&str; 2] = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"];

pub struct Builder {
    brokers: i32,
    version: String,
    settings: Vec<(String, String)>,
    /// Names and security protocols.
    listeners: Vec<(String, String)>,
    advertises_localhost: bool,
    java_options: Vec<String>,
}

impl Builder {
    /// Sets a property on every node.
    pub fn set(mut self, key: &str, value: impl ToString) -> Self {
        self.settings.push((key.to_owned(), value.to_string()));
        self
    }

    /// Runs this version of Kafka, whatever `PINLANE_KAFKA_VERSION` says.
    pub fn version(self, version: &str) -> Self {
        Self { version: version.to_owned(), ..self }
    }

    pub fn major_version(&self) -> u32 {
        self.version.split('.').next().and_then(|major| major.parse().ok()).expect("a version such as 3.9.1")
    }

    /// Gives every broker another listener, with a security protocol such as `SASL_SSL`.
    pub fn listener(mut self, name: &str, protocol: &str) -> Self {
        self.listeners.push((name.to_owned(), protocol.to_owned()));
        self
    }

    /// Makes brokers call themselves `localhost` rather than 127.0.0.1, for certificates and Kerberos.
    pub fn advertise_localhost(self) -> Self {
        Self { advertises_localhost: true, ..self }
    }

    /// Sets a system property in every JVM.
    pub fn java_property(mut self, name: &str, value: &str) -> Self {
        self.java_options.push(format!("-D{name}={value}"));
        self
    }

    /// Makes brokers check ACLs.
    pub fn authorizer(self) -> Self {
        let class = if self.has_zookeeper() {
            zookeeper::AUTHORIZER
        } else {
            "org.apache.kafka.metadata.authorizer.StandardAuthorizer"
        };
        self.set("authorizer.class.name", class)
    }

    /// KRaft was a preview in Kafka 2, without elections, reassignments or transactions.
    fn has_zookeeper(&self) -> bool {
        self.version.starts_with("2.")
    }

    /// Returns once every broker serves.
    pub fn start(self) -> Kafka {
        let kafka = Kafka { plan: self, nodes: Mutex::default(), tether: Tether::new() };
        kafka.boot();
        kafka
    }
}

/// A running cluster. Dropping it, or the end of this process, kills the nodes and removes their files.
pub struct Kafka {
    plan: Builder,
    nodes: Mutex<BTreeMap<i32, Node>>,
    tether: Tether,
}

struct Node {
    ports: Ports,
    process: Option<Child>,
}

impl Kafka {
    /// A cluster whose brokers are numbered from 1.
    pub fn builder(brokers: i32) -> Builder {
        Builder {
            brokers,
            version: env::var("PINLANE_KAFKA_VERSION").unwrap_or_else(|_| jars::LATEST.into()),
            settings: Vec::new(),
            advertises_localhost: false,
            java_options: Vec::new(),
            listeners: ["INTERNAL", "PLAINTEXT"].map(|name| (name.into(), "PLAINTEXT".into())).into(),
        }
    }

    pub fn major_version(&self) -> u32 {
        self.plan.major_version()
    }

    pub fn bootstrap(&self) -> String {
        self.bootstrap_of("PLAINTEXT")
    }

    pub fn bootstrap_of(&self, listener: &str) -> String {
        self.brokers().map(|id| address(listener, self.port(id, listener)).to_string()).collect::<Vec<_>>().join(",")
    }

    pub fn port(&self, broker: i32, listener: &str) -> u16 {
        self.nodes()[&broker].ports[listener]
    }

    pub fn admin(&self) -> Admin {
        Admin::connect(self.port(HELPER, "HELPER"))
    }

    /// Kafka's own producer, with these settings on top of idempotence and a short linger.
    pub fn producer(&self, settings: &[(&str, &str)]) -> Producer {
        Producer::connect(self.port(HELPER, "HELPER"), settings)
    }

    /// A JVM with Kafka's clients and tools on its class path, which ends with the cluster.
    pub fn java(&self) -> Command {
        self.jvm(jars::LATEST)
    }

    /// Runs one of Kafka's tools, such as `consumer.group.ConsumerGroupCommand`, and returns what it printed.
    pub fn tool(&self, name: &str, args: &[&str]) -> String {
        let class = format!("org.apache.kafka.tools.{name}");
        finish(self.java().args([&class, "--bootstrap-server", &self.bootstrap_of("INTERNAL")]).args(args))
    }

    /// Sends SIGKILL.
    pub fn kill(&self, broker: i32) {
        self.end(broker, libc::SIGKILL);
    }

    /// Sends SIGTERM, so the broker first hands its partitions over.
    pub fn shut_down(&self, broker: i32) {
        self.end(broker, libc::SIGTERM);
    }

    /// Sends SIGSTOP: its sockets stay open and nothing answers.
    pub fn freeze(&self, broker: i32) {
        self.signal(broker, libc::SIGSTOP);
    }

    pub fn thaw(&self, broker: i32) {
        self.signal(broker, libc::SIGCONT);
    }

    /// Starts a broker that is down, and returns once it serves. It may not be in sync yet.
    pub fn restart(&self, broker: i32) {
        self.launch(broker);
        self.await_port(broker);
        self.admin().await_broker(broker);
    }

    /// Gives a broker that is down another `PLAINTEXT` port for its next start.
    pub fn change_port(&self, broker: i32, port: u16) {
        self.nodes().get_mut(&broker).unwrap().ports.insert("PLAINTEXT".into(), port);
    }

    /// Thaws and restarts brokers, takes back broker settings, and waits until every replica is in sync.
    pub fn heal(&self) {
        for node in self.nodes().values_mut() {
            node.process.take_if(|process| process.try_wait().unwrap().is_some());
        }
        let (down, up): (Vec<_>, Vec<_>) = self.brokers().partition(|id| self.nodes()[id].process.is_none());
        for &id in up.iter() {
            self.thaw(id);
        }
        for &id in down.iter() {
            self.launch(id);
        }
        for &id in down.iter() {
            self.await_port(id);
        }
        self.admin().reset_brokers();
        self.admin().await_health();
    }

    fn brokers(&self) -> impl Iterator<Item = i32> + use<> {
        1..=self.plan.brokers
    }

    fn nodes(&self) -> MutexGuard<'_, BTreeMap<i32, Node>> {
        self.nodes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn signal(&self, broker: i32, signal: i32) {
        send_signal(self.nodes()[&broker].process.as_ref().expect("the broker is down"), signal);
    }

    fn end(&self, broker: i32, signal: i32) {
        self.signal(broker, signal);
        let process = self.nodes().get_mut(&broker).unwrap().process.take();
        process.unwrap().wait().unwrap();
    }

    fn boot(&self) {
        let add = |id, names: Vec<&str>| {
            let ports = names.into_iter().map(|name| (name.to_owned(), free_port())).collect();
            self.nodes().insert(id, Node { ports, process: None });
        };
        add(CONTROLLER, vec!["CONTROLLER"]);
        add(HELPER, vec!["HELPER"]);
        for id in self.brokers() {
            add(id, self.plan.listeners.iter().map(|(name, _)| name.as_str()).collect());
        }
        if !self.plan.has_zookeeper() {
            self.format();
        }
        self.launch(CONTROLLER);
        self.brokers().for_each(|id| self.launch(id));

        let source = self.tether.scratch.join("Helper.java");
        fs::write(&source, include_str!("Helper.java")).unwrap();
        let args = [self.port(HELPER, "HELPER").to_string(), self.bootstrap_of("INTERNAL")];
        self.spawn(HELPER, self.jvm(jars::LATEST).arg(source).args(args));
        [CONTROLLER, HELPER].into_iter().chain(self.brokers()).for_each(|id| self.await_port(id));
        self.admin().await_health();
    }

    fn format(&self) {
        for id in self.brokers() {
            // This is all that formatting gives a broker, and saves starting a JVM for it.
            fs::create_dir(self.path(id, "data")).unwrap();
            let identity = format!("version=1\ncluster.id={CLUSTER_ID}\nnode.id={id}\n");
            fs::write(self.path(id, "data").join("meta.properties"), identity).unwrap();
        }
        let format = ["kafka.tools.StorageTool", "format", "-t", CLUSTER_ID, "-c"];
        finish(self.jvm(&self.plan.version).args(format).arg(self.configure(CONTROLLER)));
    }

    fn path(&self, id: i32, extension: &str) -> PathBuf {
        self.tether.data.join(format!("{id}.{extension}"))
    }

    fn configure(&self, id: i32) -> PathBuf {
        let controller = self.port(CONTROLLER, "CONTROLLER");
        let path = self.path(id, "properties");
        let text = properties::properties(&self.plan, id, &self.nodes()[&id].ports, controller, &self.path(id, "data"));
        fs::write(&path, text).unwrap();
        path
    }

    fn jvm(&self, version: &str) -> Command {
        let mut java = Command::new("java");
        java.args(QUICK_START)
            .args(["-Xms256m", "-Xmx2g", "-XX:-UsePerfData", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"])
            .arg(format!("-Djava.io.tmpdir={}", self.tether.scratch.display()))
            .args(&self.plan.java_options)
            .arg("-cp")
            .arg(jars::classpath(version))
            .stdin(Stdio::null());
        self.tether.tie(&mut java);
        java
    }

    fn launch(&self, id: i32) {
        let mut java = self.jvm(&self.plan.version);
        let class = if self.plan.has_zookeeper() && id == CONTROLLER { zookeeper::CLASS } else { "kafka.Kafka" };
        if self.plan.has_zookeeper() && id != CONTROLLER {
            zookeeper::await_vacancy(self.port(CONTROLLER, "CONTROLLER"), id);
        }
        self.spawn(id, java.arg(class).arg(self.configure(id)));
    }

    fn spawn(&self, id: i32, java: &mut Command) {
        let log = File::create(self.path(id, "log")).unwrap();
        let mut nodes = self.nodes();
        let process = &mut nodes.get_mut(&id).unwrap().process;
        assert!(process.is_none(), "node {id} is running already");
        *process = Some(java.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap_or_else(no_java));
    }

    fn await_port(&self, id: i32) {
        let deadline = Instant::now() + START_TIME;
        let ports = self.nodes()[&id].ports.clone();
        while !ports.iter().all(|(name, &port)| TcpStream::connect(address(name, port)).is_ok()) {
            let exit = self.nodes().get_mut(&id).unwrap().process.as_mut().unwrap().try_wait().unwrap();
            if exit.is_some() || Instant::now() > deadline {
                let log = fs::read(self.path(id, "log")).unwrap();
                let tail = String::from_utf8_lossy(&log[log.len().saturating_sub(6000)..]);
                panic!("node {id} did not start (Kafka needs a JDK, 17 or later):\n{tail}");
            }
            thread::sleep(Duration::from_millis(100));
        }
    }
}

impl Drop for Kafka {
    fn drop(&mut self) {
        for mut process in self.nodes().values_mut().filter_map(|node| node.process.take()) {
            let _ = process.kill();
            let _ = process.wait();
        }
    }
}

fn finish(java: &mut Command) -> String {
    let output = java.output().unwrap_or_else(no_java);
    let printed = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success(), "{java:?} failed:\n{printed}{}", String::from_utf8_lossy(&output.stderr));
    printed
}

fn no_java<T>(error: std::io::Error) -> T {
    panic!("real Kafka needs a JDK, 17 or later, with `java` on the PATH: {error}")
}
