//! TLS, SASL and ACLs against a real broker with a listener of each kind.

mod access;
#[cfg(feature = "aws")]
mod aws;
mod check;
pub mod cluster;
#[cfg(all(target_os = "linux", feature = "kerberos", feature = "keystores", feature = "oauth"))]
mod logins;
mod mistakes;
mod renewal;
#[cfg(feature = "keystores")]
mod stores;
#[cfg(feature = "oauth")]
pub mod stubs;
#[cfg(feature = "oauth")]
mod tokens;

use std::thread;

use self::cluster::Secured;
use crate::support::shared::alone;

/// One test, because the broker takes longer to start than any scenario takes to run. A thread's name tells which failed.
#[test]
#[ignore = "needs Java, Maven and openssl"]
fn secured_listeners_on_real_kafka() {
    let _turn = alone();
    let cluster = &Secured::start();
    macro_rules! together {
        ($($scenario:path),+ $(,)?) => {
            thread::scope(|scope| {
                $(thread::Builder::new().name(stringify!($scenario).into()).spawn_scoped(scope, || $scenario(cluster)).unwrap();)+
            })
        };
    }
    together!(
        access::tls_trusts_a_file_inline_text_or_the_system,
        access::mutual_tls_presents_files_inline_text_or_one_store,
        access::every_mechanism_logs_in_with_and_without_tls,
        access::the_check_walks_every_step_and_shows_no_secret,
        mistakes::each_mistake_stops_at_once_with_its_cause,
        mistakes::a_missing_acl_is_named,
    );
    // Apart from the rest, whose JVMs could starve the broker for longer than these sessions last.
    together!(
        renewal::sessions_are_renewed_on_the_same_sockets_under_long_polls,
        renewal::a_very_short_session_lets_work_through,
        renewal::a_provider_replaces_tokens_that_expire,
    );
    together!(mistakes::a_broker_at_its_connection_limit_is_waited_for);
    together!(renewal::rotated_certificates_and_passwords_are_read_on_reconnect);
}
