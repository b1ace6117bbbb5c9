#!/usr/bin/env bash
# Fuzzes pinlane's parsers with libFuzzer, on stable Rust. It needs a C++ compiler.
#
#   fuzz/run.sh build
#   fuzz/run.sh SECONDS [TARGET...]     all targets by default, two at a time
#
# A target fails on a panic, an input that takes a minute, or more memory than fuzz/targets/mod.rs allows it.
# Its log, its corpus and any input that made it fail are in fuzz/target/runs/TARGET.
set -euo pipefail
script=$(realpath "$0")
cd "$(dirname "$script")/.."
root=$PWD
host=$(rustc --print host-tuple)

build() {
    local flags=(--cfg fuzzing --cfg pinlane_fuzz -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4)
    flags+=(-Cllvm-args=-sanitizer-coverage-{inline-8bit-counters,pc-table,trace-compares})
    [[ fuzz/Cargo.lock -nt Cargo.lock ]] || cp Cargo.lock fuzz
    # Naming the target keeps the flags from build scripts.
    RUSTFLAGS="${flags[*]}" cargo build --release --manifest-path fuzz/Cargo.toml --target-dir fuzz/target --target "$host"
}

seed() {
    local java=$root/src/wire/batch/tests/java
    case $1 in
    batch) cp "$java"/*.bin corpus ;;
    gzip | snappy | lz4 | zstd) tail -c +62 "$java/$1.bin" >corpus/java ;;
    group) printf '\3\0\3\0\0\0\1\0\1a\0\0\0\12\0\0\0\0\0\2\0\0\0\3\0\0\0\1\0\1a\0\0\0\1\0\0\0\2\0\0\0\5\0\1r|\0\0\0\0\0\2\0\1a\0\1b\0\0\0\0' >corpus/two ;;
    toml | properties)
        cp "$root"/tests/fixtures/config/* "$root"/examples/*.toml corpus
        grep -rohE '"[a-z]+(\.[a-z]+)+"' "$root/src/config/keys" | tr -d '"' | sort -u | sed 's/.*/"\\x0a&="/' >words
        # shellcheck disable=SC2016
        printf '"%s"\n' '${env:' '${file:' '${file:secret}' >>words
        ;;
    exec) printf '{"id":7,"error":"why \\u00e9"}\n' >corpus/answer ;;
    avro) printf '{"type":"record","name":"R","fields":[{"name":"a","type":["null","R",{"type":"map","values":"int"}]}]}\0\2\0' >corpus/schema ;;
    framing)
        printf '\0\0\0\0\0\1\0\12\2\22\0\42\5\12\3a/A' >corpus/prefix
        printf '\24\1%016d\4\0\0{"a":1}' 0 >corpus/header
        ;;
    write) printf '{"topic":"t","partition":1,"timestamp":5,"key":{"base64":"/w=="},"value":"\\u00e9","headers":[["a",null]]}' >corpus/object ;;
    admin)
        printf 'GET /status?x=1 HTTP/1.1\r\nHost: localhost\r\n\r\n' >corpus/get
        printf 'HEAD /%08190d' 0 >corpus/long
        ;;
    esac
}

fuzz() {
    local seconds=$1 name=$2 verdict=ok longest=16384
    # Every unknown key costs a search for a suggestion, so long files are slow and show nothing more.
    [[ $name != toml && $name != properties ]] || longest=256
    mkdir -p "fuzz/target/runs/$name"/{corpus,folder}
    cd "fuzz/target/runs/$name"
    printf '%s\n' '"\xff\xff\xff\xff"' >words
    echo 'key=value' >folder/secret
    seed "$name"
    (cd folder && env -i PINLANE_FUZZ="$name" "$root/fuzz/target/$host/release/pinlane-fuzz" ../corpus -dict=../words \
        -max_total_time="$seconds" -max_len=$longest -timeout=60 -rss_limit_mb=512 -artifact_prefix=../ \
        -print_final_stats=1) >log 2>&1 || verdict=FAILED
    printf '%-11s %-6s %10s inputs, %5s edges\n' "$name" $verdict \
        "$(sed -n 's/^stat::number_of_executed_units: *//p' log)" "$(grep -oE 'cov: [0-9]+' log | tail -1 | cut -c6-)"
    [[ $verdict == ok ]]
}

case ${1-} in
build) build ;;
one) fuzz "$2" "$3" ;;
[1-9]*)
    [[ -x fuzz/target/$host/release/pinlane-fuzz ]] || { echo "run 'fuzz/run.sh build' first" >&2 && exit 2; }
    if (($# > 1)); then printf '%s\n' "${@:2}"; else sed -n 's/^ *target("\([a-z0-9]*\)".*/\1/p' fuzz/targets/mod.rs; fi |
        xargs -P 2 -n 1 "$script" one "$1"
    ;;
*) echo "usage: fuzz/run.sh build | SECONDS [TARGET...]" >&2 && exit 2 ;;
esac
