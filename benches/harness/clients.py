"""How each client is built, and its best known settings."""

import shutil
from pathlib import Path

from .kafka import classpath, java
from .system import BENCHES, CACHE, PEER_PROGRAMS, call, say
from .workloads import Topic, Workload

MIB = 1 << 20
CHECKOUT = BENCHES.parent
PEER_SOURCES = BENCHES / "peers"
OWN_CLIENT = CHECKOUT / "target/bench/pinlane-client"
BINARY = CHECKOUT / "target/release/pinlane"
NATIVE = {"barnabas", "confluent", "kacrab", "krafka"}
CARGO_BUILD = ("cargo", "build", "--quiet", "--release", "--target-dir")


def build(clients: set[str], with_binary: bool) -> None:
    """librdkafka and the floor are always built, because their packages hold the producers."""
    say("building; the first time takes about ten minutes")
    CACHE.mkdir(parents=True, exist_ok=True)
    for package in ["peer-rdkafka", "floor", "link", *(["peer-native"] if NATIVE & clients else [])]:
        call(*CARGO_BUILD, PEER_PROGRAMS.parent, "--locked", "--package", package, cwd=PEER_SOURCES)
    if "pinlane" in clients:
        build_client(CHECKOUT, OWN_CLIENT)
    if with_binary:
        call(*CARGO_BUILD, BINARY.parents[1], "--locked", cwd=CHECKOUT)
    if "franz-go" in clients:
        call("go", "build", "-buildvcs=false", "-o", PEER_PROGRAMS / "peer-franz", cwd=PEER_SOURCES / "franz")
    for source in PEER_SOURCES.glob("java/*.java"):
        built = CACHE / f"java/{source.stem}.class"
        if not built.exists() or built.stat().st_mtime < source.stat().st_mtime:
            call("javac", "-cp", classpath(), "-d", built.parent, source)


def build_client(checkout: Path, destination: Path, package: str = "client") -> None:
    """All checkouts build in one folder, to share the dependencies, so the program is copied out of it."""
    source = checkout / "benches" / package
    shutil.copyfile(checkout / "Cargo.lock", source / "Cargo.lock")
    call(*CARGO_BUILD, CACHE / "pinlane", cwd=source)
    destination.parent.mkdir(parents=True, exist_ok=True)
    destination.unlink(missing_ok=True)
    shutil.copy(CACHE / f"pinlane/release/pinlane-{package}", destination)


def build_binary(feature: str) -> str:
    say("building pinlane")
    call(*CARGO_BUILD, BINARY.parents[1], "--locked", "--features", feature, cwd=CHECKOUT)
    return str(BINARY)


def client_of(commit: str) -> Path:
    """Returns where `build_commit` puts a commit's client."""
    full_name = call("git", "rev-parse", "--verify", "--end-of-options", f"{commit}^{{commit}}", cwd=CHECKOUT).strip()
    return CACHE / "commits" / full_name / "pinlane-client"


def build_commit(commit: str) -> None:
    """Builds this checkout's client on another commit's library, so that the library is all that differs."""
    say(f"building the client on {commit}")
    destination = client_of(commit)
    checkout = destination.parent / "source"
    if not checkout.exists():
        call("git", "clone", "--quiet", "--no-checkout", CHECKOUT, checkout)
        call("git", "checkout", "--quiet", destination.parent.name, cwd=checkout)
    for package in ("benches/client", "benches/peers/tally"):
        shutil.copytree(CHECKOUT / package, checkout / package, dirs_exist_ok=True, ignore=lambda *_: ["target"])
    build_client(checkout, destination)


def peer_program(client: str) -> list[str]:
    """Returns the words that go before the job on a peer's command line."""
    match client:
        case "floor":
            return [f"{PEER_PROGRAMS}/floor"]
        case "franz-go":
            return ["env", "GOGC=1600", f"{PEER_PROGRAMS}/peer-franz"]
        case "java":
            return java("-XX:+UseParallelGC", "-Xmx1g", "Peer")
        case "librdkafka":
            return [f"{PEER_PROGRAMS}/peer-rdkafka"]
        case _:
            return [f"{PEER_PROGRAMS}/peer-native"]


def peer_settings(client: str, workload: Workload) -> list[str]:
    """Returns the words that go after the job on a peer's command line."""
    choice = [f"client={client}"] if client in NATIVE else []
    if workload.listener.round_trip_ms:
        return choice + link_settings(client, workload.topic)
    return choice + loopback_settings(client, workload.topic)


def loopback_settings(client: str, topic: Topic) -> list[str]:
    wide = topic.partitions > 100
    # Small replies stay in cache, but the broker pays for every partition on every Fetch.
    reply = 32 * MIB if wide else 2 * MIB
    match client:
        case "floor" if wide and topic.rate:
            return ["inline=true", "connections=32"]
        case "floor" | "barnabas" | "kacrab":
            return [f"reply={reply}"]
        case "confluent" | "krafka":
            return [f"reply={50 * MIB}"]
        case "franz-go":
            return [f"reply={min(reply, 8 * MIB)}"]
        case "java":
            return [f"fetch.max.bytes={2 * reply}", "max.poll.records=1000", "retry.backoff.ms=1"]
        case "librdkafka" if topic.rate:
            return ["fetch.error.backoff.ms=1", "retry.backoff.ms=1"]
        case "librdkafka" if wide:
            return ["fetch.queue.backoff.ms=1", "queued.min.messages=100000", f"fetch.max.bytes={8 * MIB}"]
        case "librdkafka":
            return ["fetch.queue.backoff.ms=1", "queued.min.messages=20000", f"fetch.max.bytes={MIB}"]
    raise ValueError(client)


def link_settings(client: str, topic: Topic) -> list[str]:
    """The link is idle for a round trip between two replies, so large replies are best, even from few partitions."""
    reply = 32 * MIB
    sizes = [f"fetch.max.bytes={reply}", f"max.partition.fetch.bytes={reply}"]
    match client:
        case "floor":
            return ["inline=true", f"connections={min(topic.partitions, 32)}"]
        case "java":
            return [*sizes, "max.poll.records=1000", "retry.backoff.ms=1"]
        case "librdkafka":
            queue = ["queued.min.messages=2000000", "queued.max.messages.kbytes=262144"]
            return [*sizes, *queue, "fetch.queue.backoff.ms=1"]
        case _:
            return [f"reply={reply}", f"partition={reply}"]
