"""How each client is built, and its best known settings."""

import shutil

from .kafka import classpath, java
from .system import BENCHES, CACHE, call, say
from .workloads import Topic

MIB = 1 << 20
PEERS = BENCHES / "peers"
BIN = CACHE / "target/release"
OWN_BIN = CACHE / "pinlane/release"
BINARY = BENCHES.parent / "target/release/pinlane"
NATIVE = {"barnabas", "confluent", "kacrab", "krafka"}


def build(clients: set[str], with_binary: bool) -> None:
    """librdkafka and the floor are always built, because their packages hold the producers."""
    say("building; the first time takes about ten minutes")
    CACHE.mkdir(parents=True, exist_ok=True)
    cargo = ["cargo", "build", "--quiet", "--release", "--target-dir"]
    for package in ["peer-rdkafka", "floor", *(["peer-native"] if NATIVE & clients else [])]:
        call(*cargo, BIN.parent, "--locked", "--package", package, cwd=PEERS)
    if "pinlane" in clients:
        shutil.copyfile(BENCHES.parent / "Cargo.lock", BENCHES / "client/Cargo.lock")
        call(*cargo, OWN_BIN.parent, cwd=BENCHES / "client")
    if with_binary:
        call(*cargo, BINARY.parents[1], "--locked", cwd=BENCHES.parent)
    if "franz-go" in clients:
        call("go", "build", "-buildvcs=false", "-o", BIN / "peer-franz", cwd=PEERS / "franz")
    for source in PEERS.glob("java/*.java"):
        built = CACHE / f"java/{source.stem}.class"
        if not built.exists() or built.stat().st_mtime < source.stat().st_mtime:
            call("javac", "-cp", classpath(), "-d", built.parent, source)


def program(client: str, topic: Topic) -> tuple[list[str], list[str]]:
    """The words that go before the job on the command line, and the settings that go after it."""
    wide = topic.partitions > 100
    # Small replies stay in cache, but the broker pays for every partition on every Fetch.
    reply = 32 * MIB if wide else 2 * MIB
    match client:
        case "pinlane":
            return [f"{OWN_BIN}/pinlane-client"], []
        case "floor" if wide and topic.rate:
            return [f"{BIN}/floor"], ["inline=true", "connections=32"]
        case "floor":
            return [f"{BIN}/floor"], [f"reply={reply}"]
        case "barnabas" | "kacrab":
            return [f"{BIN}/peer-native"], [f"client={client}", f"reply={reply}"]
        case "confluent" | "krafka":
            return [f"{BIN}/peer-native"], [f"client={client}", f"reply={50 * MIB}"]
        case "franz-go":
            return ["env", "GOGC=1600", f"{BIN}/peer-franz"], [f"reply={min(reply, 8 * MIB)}"]
        case "java":
            settings = [f"fetch.max.bytes={2 * reply}", "max.poll.records=1000", "retry.backoff.ms=1"]
            return java("-XX:+UseParallelGC", "-Xmx1g", "Peer"), settings
        case "librdkafka" if topic.rate:
            return [f"{BIN}/peer-rdkafka"], ["fetch.error.backoff.ms=1", "retry.backoff.ms=1"]
        case "librdkafka":
            queued, reply = (100_000, 8 * MIB) if wide else (20_000, MIB)
            settings = ["fetch.queue.backoff.ms=1", f"queued.min.messages={queued}", f"fetch.max.bytes={reply}"]
            return [f"{BIN}/peer-rdkafka"], settings
    raise ValueError(client)
