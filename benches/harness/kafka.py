"""Real Apache Kafka with its logs in memory, on loopback or in a network namespace with long links."""

import fcntl
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from typing import Self

from .network import LOOPBACK, NEAR_END, ROUND_TRIPS_MS, Namespace, far_end, is_listening
from .system import BENCHES, CACHE, USER_CACHE, Failed, call, cpu_seconds, say
from .workloads import ALL, DIRECT, Cluster, Listener

VERSION = "4.4.0"
KEPT = CACHE / "clusters"
SCRAM_USER = "bench"
SCRAM_PASSWORD = "bench-password"
SETTINGS: dict[str, object] = {
    "auto.create.topics.enable": "false",
    "auto.leader.rebalance.enable": "false",
    "controller.listener.names": "CONTROLLER",
    "group.initial.rebalance.delay.ms": 0,
    "inter.broker.listener.name": DIRECT.name,
    "log.index.size.max.bytes": 1 << 20,
    "offsets.topic.num.partitions": 1,
    "offsets.topic.replication.factor": 1,
    "replica.fetch.backoff.ms": 10,
    "replica.fetch.wait.max.ms": 10,
    "sasl.enabled.mechanisms": "SCRAM-SHA-512",
    "ssl.keystore.type": "PEM",
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
}
TUNED_BUFFERS: dict[str, object] = {"socket.receive.buffer.bytes": -1, "socket.send.buffer.bytes": -1}


@cache
def classpath() -> str:
    """Returns Kafka's jars, which are in the cache that the tests use."""
    folder = Path(os.environ.get("PINLANE_KAFKA_DIR") or USER_CACHE / "pinlane").resolve() / f"kafka-{VERSION}"
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "complete").exists():
            say(f"fetching Kafka {VERSION}")
            shutil.copyfile(BENCHES.parent / "tests/suite/support/kafka/pom.xml", folder / "pom.xml")
            options = ["-DoutputDirectory=.", f"-Dkafka.version={VERSION}", "-Dmdep.overWriteReleases=true"]
            call("mvn", "-q", "-B", "dependency:copy-dependencies", *options, cwd=folder)
            (folder / "complete").touch()
    return f"{folder}/*"


def java(*arguments: str) -> list[str]:
    return ["java", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", f"{classpath()}:{CACHE}/java", *arguments]


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        return [held.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1] for _ in range(count)]


def certify(folder: Path) -> None:
    """Writes ca.pem, and broker.pem with the broker's key and certificate."""
    new = "openssl req -x509 -nodes -days 30 -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    call(*f"{new} -subj /CN=ca -keyout ca.key -out ca.pem".split(), cwd=folder)
    names = ",".join(f"IP:{host}" for host in [LOOPBACK, *map(far_end, ROUND_TRIPS_MS)])
    leaf = f"-addext subjectAltName={names} -addext basicConstraints=CA:FALSE -CA ca.pem -CAkey ca.key"
    call(*f"{new} -subj /CN=broker {leaf} -keyout leaf.key -out leaf.pem".split(), cwd=folder)
    (folder / "broker.pem").write_text((folder / "leaf.key").read_text() + (folder / "leaf.pem").read_text())


def listeners_of(cluster: Cluster) -> list[Listener]:
    """Lists the listeners that any workload uses, each also without its link, for warming up."""
    used = [workload.listener for workload in ALL if workload.cluster == cluster]
    return list(dict.fromkeys([DIRECT, *used, *(listener.without_link() for listener in used)]))


def bound_address(listener: Listener, port: int) -> str:
    return f"{NEAR_END if listener.round_trip_ms else LOOPBACK}:{port}"


def advertised_address(listener: Listener, port: int) -> str:
    return f"{far_end(listener.round_trip_ms) if listener.round_trip_ms else LOOPBACK}:{port}"


def node_settings(node: int, controller_port: int, ports: dict[Listener, int]) -> dict[str, object]:
    """Node 1 is also the controller."""
    bound = [f"{listener.name}://{bound_address(listener, port)}" for listener, port in ports.items()]
    advertised = [f"{listener.name}://{advertised_address(listener, port)}" for listener, port in ports.items()]
    protocols = ["CONTROLLER:PLAINTEXT", *(f"{listener.name}:{listener.protocol}" for listener in ports)]
    if node == 1:
        bound.append(f"CONTROLLER://{LOOPBACK}:{controller_port}")
    settings: dict[str, object] = {
        "node.id": node,
        "process.roles": "broker,controller" if node == 1 else "broker",
        "controller.quorum.voters": f"1@{LOOPBACK}:{controller_port}",
        "listeners": ",".join(bound),
        "advertised.listeners": ",".join(advertised),
        "listener.security.protocol.map": ",".join(protocols),
    }
    for listener in ports:
        if listener.protocol == "SASL_SSL":
            key = f"listener.name.{listener.name.lower()}.scram-sha-512.sasl.jaas.config"
            settings[key] = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
    return settings


@dataclass
class Kafka:
    """A running cluster. It is plain data, so that another process can take it over."""

    name: str
    folder: str
    addresses: dict[str, str] = field(default_factory=dict)
    """The first broker's address, by the listener's name."""
    broker_pids: list[int] = field(default_factory=list)
    link_pids: list[int] = field(default_factory=list)
    checksums: dict[str, int] = field(default_factory=dict)
    """The checksum of each topic that is ready, by the topic's name."""
    warm: list[str] = field(default_factory=list)
    """The workloads that the broker's JIT has seen."""

    @classmethod
    def start(cls, cluster: Cluster) -> Self:
        say(f"starting Kafka {VERSION}: {cluster.name}")
        kafka = cls(cluster.name, tempfile.mkdtemp(prefix="pinlane-bench-", dir="/dev/shm"))
        try:
            certify(Path(kafka.folder))
            if cluster.has_links:
                Namespace.create(kafka.folder, kafka.link_pids)
            kafka.start_brokers(cluster)
        except BaseException:
            kafka.stop()
            raise
        return kafka

    def start_brokers(self, cluster: Cluster) -> None:
        listeners = listeners_of(cluster)
        unused_ports = free_ports(1 + cluster.brokers * len(listeners))
        controller_port = unused_ports.pop()
        ports = {node: {each: unused_ports.pop() for each in listeners} for node in range(1, cluster.brokers + 1)}
        self.addresses = {listener.name: advertised_address(listener, port) for listener, port in ports[1].items()}
        common = SETTINGS | (TUNED_BUFFERS if cluster.tuned_buffers else {})
        brokers = {
            node: self.launch(node, common | node_settings(node, controller_port, ports[node])) for node in ports
        }
        for node, process in brokers.items():
            for port in ports[node].values():
                self.wait_for_port(node, port, process)

    def launch(self, node: int, settings: dict[str, object]) -> subprocess.Popen[bytes]:
        files = {"log.dirs": f"{self.folder}/{node}", "ssl.keystore.location": f"{self.folder}/broker.pem"}
        path = f"{self.folder}/{node}.properties"
        Path(path).write_text("".join(f"{key}={value}\n" for key, value in (settings | files).items()))
        user = f"SCRAM-SHA-512=[name={SCRAM_USER},password={SCRAM_PASSWORD}]"
        options = ["--cluster-id", "cGlubGFuZS1iZW5jaG1hcg", "--config", path, "--add-scram", user]
        call(*java("-XX:TieredStopAtLevel=1", "kafka.tools.StorageTool", "format", *options))
        command = [*self.enter(), *java("-Xmx2g", "kafka.Kafka", path)]
        with open(f"{self.folder}/{node}.log", "wb") as log:
            broker = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
        self.broker_pids.append(broker.pid)
        return broker

    def wait_for_port(self, node: int, port: int, process: subprocess.Popen[bytes]) -> None:
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline and process.poll() is None:
            if is_listening(process.pid, port):
                return
            time.sleep(0.2)
        raise Failed(f"broker {node} did not start:\n" + Path(f"{self.folder}/{node}.log").read_text()[-3000:])

    @property
    def namespace(self) -> Namespace | None:
        return Namespace(self.link_pids[0]) if self.link_pids else None

    def enter(self) -> list[str]:
        """Returns the words that let the command after them reach the cluster."""
        return self.namespace.enter() if self.namespace else []

    def address(self, listener: Listener = DIRECT) -> str:
        return self.addresses[listener.name]

    def log_bytes(self, topic: str) -> int:
        return sum(segment.stat().st_size for segment in Path(self.folder).glob(f"*/{topic}-*/*.log"))

    def running(self) -> list[int]:
        """A kept process id may have passed to another program, so the command line must match too."""
        alive = []
        for pid in self.broker_pids + self.link_pids:
            with suppress(OSError):
                if self.folder.encode() in Path(f"/proc/{pid}/cmdline").read_bytes():
                    alive.append(pid)
        return alive

    def is_whole(self) -> bool:
        return self.running() == self.broker_pids + self.link_pids

    def cpu_seconds(self) -> float:
        return sum(map(cpu_seconds, self.broker_pids))

    def stop(self) -> None:
        for pid in self.running():
            os.kill(pid, signal.SIGKILL)
        while self.running():
            time.sleep(0.05)
        shutil.rmtree(self.folder, ignore_errors=True)

    def keep(self) -> None:
        """Records the cluster, so that later runs find it."""
        KEPT.mkdir(parents=True, exist_ok=True)
        (KEPT / f"{self.name}.json").write_text(json.dumps(asdict(self)))

    def stop_and_forget(self) -> None:
        self.stop()
        (KEPT / f"{self.name}.json").unlink()

    @classmethod
    def kept(cls, cluster: Cluster) -> Self | None:
        path = KEPT / f"{cluster.name}.json"
        return cls(**json.loads(path.read_text())) if path.exists() else None
