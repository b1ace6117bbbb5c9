#!/usr/bin/env bash
# Installs the tools that are missing, and runs every test, those on real Kafka included.
#
#   tests/run.sh                  Runs every test.
#   tests/run.sh sinks:: leaders  Runs the tests whose names hold one of these words.
#   tests/run.sh --list           Passes any other argument on to the test programs too.
set -euo pipefail
cd "$(dirname "$0")/.."
source tests/tools.sh

need_program cc build-essential
need_program javac default-jdk-headless
need_program mvn maven
need_program kcat kcat
need_program go golang-go
need_program openssl openssl
need_program python3 python3
# Debian keeps PostgreSQL's programs off the PATH. The tests start servers of their own.
initdb=$(compgen -G '/usr/lib/postgresql/*/bin/initdb' | tail -n 1 || true)
need_program "${initdb:-initdb}" postgresql
need_python 'duckdb==2.0.*' 'confluent-kafka[avro,json,protobuf]==2.16.*'
# Debian 13 moved promtool out of the server's package.
need_unpacked promtool promtool prometheus
need_unpacked_file usr/sbin/krb5kdc krb5-admin-server krb5-user libgssrpc4 libkadm5clnt-mit12 libkadm5srv-mit12 \
    libkdb5-10 libss2 libverto1 libverto-libev1 libev4 krb5-kdc
need_node oidc-provider 9.16
need_maven no.nav.security:mock-oauth2-server:6.0.2
install_missing

java_version=$(javac -version 2>&1)
if [[ $java_version =~ javac\ ([0-9]+) ]] && ((BASH_REMATCH[1] < 17)); then
    fail "Kafka needs Java 17 or later, and the PATH has $java_version. Install a newer JDK, and run this again."
fi

tests/apicurio/build.sh "$tools/apicurio"

cargo test --locked --manifest-path tests/loom/Cargo.toml --target-dir "${CARGO_TARGET_DIR:-target}" -- "$@"
# Most tests wait for a broker or a timer, so two cores can run more than two.
cores=$(getconf _NPROCESSORS_ONLN)
export RUST_TEST_THREADS=${RUST_TEST_THREADS:-$((cores > 4 ? cores : 4))}
cargo test --locked --all-features -- --include-ignored "$@"
