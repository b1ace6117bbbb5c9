"""Real Apache Kafka on loopback, with its logs in memory."""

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

from .system import BENCHES, CACHE, USER_CACHE, Failed, call, cpu_seconds, say

VERSION = "4.4.0"
KEPT = CACHE / "broker.json"
SETTINGS = """\
auto.create.topics.enable=false
auto.leader.rebalance.enable=false
controller.listener.names=CONTROLLER
group.initial.rebalance.delay.ms=0
inter.broker.listener.name=PLAINTEXT
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SSL:SSL,CONTROLLER:PLAINTEXT
log.index.size.max.bytes=1048576
offsets.topic.num.partitions=1
offsets.topic.replication.factor=1
replica.fetch.backoff.ms=10
replica.fetch.wait.max.ms=10
socket.receive.buffer.bytes=-1
socket.send.buffer.bytes=-1
ssl.keystore.type=PEM
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
transaction.state.log.replication.factor=1
"""


@cache
def classpath() -> str:
    """Kafka's jars, in the cache that the tests use."""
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
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def certify(folder: Path) -> None:
    """Writes ca.pem, and broker.pem with the broker's key and certificate."""
    new = "openssl req -x509 -nodes -days 30 -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    call(*f"{new} -subj /CN=ca -keyout ca.key -out ca.pem".split(), cwd=folder)
    leaf = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE -CA ca.pem -CAkey ca.key"
    call(*f"{new} -subj /CN=127.0.0.1 {leaf} -keyout leaf.key -out leaf.pem".split(), cwd=folder)
    (folder / "broker.pem").write_text((folder / "leaf.key").read_text() + (folder / "leaf.pem").read_text())


@dataclass
class Kafka:
    """Node 1 is also the controller. A cluster is plain data, so that another process can take it over."""

    folder: str
    plain: str = ""
    tls: str = ""
    pids: list[int] = field(default_factory=list)
    checksums: dict[str, int] = field(default_factory=dict)
    """Of each topic that is ready, by name."""
    warm: list[str] = field(default_factory=list)
    """The workloads that the broker's JIT has seen."""

    @classmethod
    def start(cls, brokers: int = 1) -> Self:
        say(f"starting Kafka {VERSION}, {brokers} broker(s)")
        cluster = cls(tempfile.mkdtemp(prefix="pinlane-bench-", dir="/dev/shm"))
        try:
            certify(Path(cluster.folder))
            controller, *ports = free_ports(1 + 2 * brokers)
            cluster.plain, cluster.tls = (f"127.0.0.1:{port}" for port in ports[:2])
            nodes = [(node + 1, *ports[2 * node : 2 * node + 2]) for node in range(brokers)]
            processes = [cluster.launch(node, controller, plain, tls) for node, plain, tls in nodes]
            for (node, plain, _), process in zip(nodes, processes, strict=True):
                cluster.wait(node, plain, process)
        except BaseException:
            cluster.stop()
            raise
        return cluster

    def launch(self, node: int, controller: int, plain: int, tls: int) -> subprocess.Popen[bytes]:
        listeners = f"PLAINTEXT://127.0.0.1:{plain},SSL://127.0.0.1:{tls}"
        own = {
            "node.id": node,
            "process.roles": "broker,controller" if node == 1 else "broker",
            "controller.quorum.voters": f"1@127.0.0.1:{controller}",
            "listeners": f"{listeners},CONTROLLER://127.0.0.1:{controller}" if node == 1 else listeners,
            "advertised.listeners": listeners,
            "log.dirs": f"{self.folder}/{node}",
            "ssl.keystore.location": f"{self.folder}/broker.pem",
        }
        path = f"{self.folder}/{node}.properties"
        Path(path).write_text(SETTINGS + "".join(f"{key}={value}\n" for key, value in own.items()))
        call(*java("kafka.tools.StorageTool", "format", "-t", "cGlubGFuZS1iZW5jaG1hcg", "-c", path))
        with open(f"{self.folder}/{node}.log", "wb") as log:
            command = java("-Xmx2g", "kafka.Kafka", path)
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
        self.pids.append(process.pid)
        return process

    def wait(self, node: int, port: int, process: subprocess.Popen[bytes]) -> None:
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline and process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    return
            time.sleep(0.1)
        raise Failed(f"broker {node} did not start:\n" + Path(f"{self.folder}/{node}.log").read_text()[-3000:])

    def running(self) -> list[int]:
        """A kept process id may have passed to another program, so the command line must match too."""
        alive = []
        for pid in self.pids:
            with suppress(OSError):
                if self.folder.encode() in Path(f"/proc/{pid}/cmdline").read_bytes():
                    alive.append(pid)
        return alive

    def cpu_seconds(self) -> float:
        return sum(map(cpu_seconds, self.pids))

    def stop(self) -> None:
        for pid in self.running():
            os.kill(pid, signal.SIGKILL)
        while self.running():
            time.sleep(0.05)
        shutil.rmtree(self.folder, ignore_errors=True)

    def keep(self) -> None:
        KEPT.write_text(json.dumps(asdict(self)))

    @classmethod
    def kept(cls) -> Self | None:
        return cls(**json.loads(KEPT.read_text())) if KEPT.exists() else None
