//! A real PostgreSQL of one test's own, with default settings, on loopback. The tests ask it through `psql`.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::support::binary::Process;
use crate::support::kafka::free_port;
use crate::support::wait_until;

pub const PASSWORD: &str = "p@ss/w?rd";
const ESCAPED_PASSWORD: &str = "p%40ss%2Fw%3Frd";
const NOBODY: u32 = 65534;

pub struct Postgres {
    root: TempDir,
    pub port: u16,
    server: Option<Process>,
}

/// Debian keeps these programs off the `PATH`.
fn program(name: &str) -> Command {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let newest = versions.map(|version| version.path().join("bin").join(name)).filter(|path| path.exists()).max();
    Command::new(newest.unwrap_or(name.into()))
}

/// PostgreSQL refuses to run as root.
fn other_user() -> Option<u32> {
    // SAFETY: `geteuid` takes nothing and cannot fail.
    (unsafe { libc::geteuid() } == 0).then_some(NOBODY)
}

#[track_caller]
fn output(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("this test needs PostgreSQL: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim_end_matches('\n').to_owned()
}

impl Postgres {
    /// Starts a server, and runs this SQL as `app`, a role that owns its database and has no other rights.
    pub fn start(schema: &str) -> Self {
        let mut postgres = Self { root: tempfile::tempdir().unwrap(), port: free_port(), server: None };
        chown(postgres.root.path(), other_user(), other_user()).unwrap();
        let options = ["-D", "data", "-U", "admin", "-E", "UTF8", "--no-locale", "--no-sync"];
        output(postgres.as_owner("initdb").args(options).args(["--auth-local=trust", "--auth-host=scram-sha-256"]));
        postgres.launch();
        let role = format!("CREATE ROLE app LOGIN PASSWORD '{PASSWORD}'");
        output(postgres.psql("admin", "postgres").args(["-c", &role, "-c", "CREATE DATABASE shop OWNER app"]));
        postgres.sql(schema);
        postgres
    }

    fn as_owner(&self, name: &str) -> Command {
        let mut command = program(name);
        if let Some(user) = other_user() {
            command.uid(user).gid(user);
        }
        command.current_dir(&self.root);
        command
    }

    pub fn launch(&mut self) {
        let mut command = self.as_owner("postgres");
        command.args(["-D", "data", "-h", "127.0.0.1", "-p", &self.port.to_string(), "-k"]).arg(self.root.path());
        let server = self.server.insert(Process::spawn(&mut command));
        server.wait_for_log("ready to accept connections");
    }

    /// Ends the server without a checkpoint, so that it has to recover as after a crash.
    pub fn crash(&mut self) {
        if let Some(mut server) = self.server.take() {
            server.signal(libc::SIGQUIT);
            server.finish();
        }
    }

    /// Writes a file that only the server's user can read into its data directory.
    pub fn write_file(&self, name: &str, text: &str) -> PathBuf {
        let path = self.root.path().join("data").join(name);
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
        chown(&path, other_user(), other_user()).unwrap();
        path
    }

    pub fn url(&self) -> String {
        self.url_at("127.0.0.1", self.port)
    }

    pub fn url_at(&self, host: &str, port: u16) -> String {
        format!("postgres://app:{ESCAPED_PASSWORD}@{host}:{port}/shop")
    }

    pub fn psql(&self, user: &str, database: &str) -> Command {
        let mut command = program("psql");
        command.args([
            "-XAtq",
            "-v",
            "ON_ERROR_STOP=1",
            "-p",
            &self.port.to_string(),
            "-U",
            user,
            "-d",
            database,
            "-h",
        ]);
        command.arg(self.root.path()).env("PGTZ", "UTC").env("PGCLIENTENCODING", "UTF8");
        command
    }

    /// Returns the rows as lines, with `|` between the columns.
    #[track_caller]
    pub fn sql(&self, statements: &str) -> String {
        output(self.psql("app", "shop").args(["-c", statements]))
    }

    #[track_caller]
    pub fn wait_for(&self, condition: &str) {
        wait_until(condition, || self.sql(&format!("SELECT {condition}")) == "t");
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // After a failure the server may have ended already, and a second panic would abort every test.
        if !std::thread::panicking() {
            self.crash();
        }
    }
}
