//! The binary's sinks.

mod archives;
mod exec;
mod file;
mod fixtures;
mod formats;
#[cfg(feature = "http")]
mod http;
mod kafka;
mod large;
#[cfg(feature = "postgres")]
mod postgres;
mod rejections;
mod slow_child;
mod stdout;

#[test]
#[cfg(not(feature = "postgres"))]
fn a_build_without_a_sink_names_its_feature() {
    use crate::binary::{assert_logged, exits};

    let mut command = crate::support::binary::pinlane(["check", "-b", "127.0.0.1", "--set=sink.type=postgres"]);
    assert_logged(&exits(2, &mut command), "--features postgres");
}
