//! Kafka's jars, fetched with Maven on first use and kept for every checkout.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use crate::support::{path_from_env, user_cache};

/// The brokers' version unless `PINLANE_KAFKA_VERSION` names another, and always that of the Java clients.
pub const LATEST: &str = "4.4.0";

fn cache() -> PathBuf {
    path_from_env("PINLANE_KAFKA_DIR").or_else(user_cache).expect("set PINLANE_KAFKA_DIR to a folder for Kafka's jars")
}

pub fn classpath(version: &str) -> OsString {
    let is_plain =
        !version.is_empty() && version.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte));
    assert!(is_plain, "{version:?} is not a Kafka version such as {LATEST}");
    let folder = std::path::absolute(cache().join(format!("kafka-{version}"))).unwrap();
    fs::create_dir_all(&folder).unwrap_or_else(|error| panic!("cannot create {}: {error}", folder.display()));
    // Other test processes may want the same jars at the same time.
    let lock = File::create(folder.join("lock")).unwrap();
    lock.lock().unwrap();
    if !folder.join("complete").exists() {
        fs::write(folder.join("pom.xml"), include_str!("pom.xml")).unwrap();
        let fetched = Command::new("mvn")
            .args(["-q", "-B", "dependency:copy-dependencies", "-DoutputDirectory=."])
            .args([format!("-Dkafka.version={version}"), "-Dmdep.overWriteReleases=true".into()])
            .current_dir(&folder)
            .output()
            .unwrap_or_else(|error| panic!("fetching Kafka {version} needs Maven (mvn) on the PATH: {error}"));
        let said = [fetched.stdout, fetched.stderr].concat();
        assert!(fetched.status.success(), "Maven cannot fetch Kafka {version}:\n{}", String::from_utf8_lossy(&said));
        File::create(folder.join("complete")).unwrap();
    }
    folder.join("*").into()
}
