"""A network namespace with long links in it, over which TCP behaves as it does between two hosts.

A delaying proxy would hide what limits a real link: TCP's windows and the broker's socket buffer. No packet can leave
the namespace, and making one needs no privileges where the system allows user namespaces.
"""

import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from .system import PEER_PROGRAMS, Failed, call

LOOPBACK = "127.0.0.1"
NEAR_END = "192.0.2.1"
"""A server listens here to be reached over a link."""
ROUND_TRIPS_MS = (2, 20, 80)


def far_end(round_trip_ms: int) -> str:
    """Returns the address that reaches `NEAR_END` over the link with that round trip."""
    return f"192.0.2.{round_trip_ms}"


@dataclass(frozen=True)
class Traffic:
    """Counts what has happened in a namespace since it was made."""

    connections: int
    bytes: int


@dataclass(frozen=True)
class Namespace:
    """A namespace lasts as long as any process in it. This class names it by one of them."""

    pid: int

    @classmethod
    def create(cls, label: str, pids: list[int]) -> Self:
        """Starts a process for each link, and adds its id to `pids`. Each has `label` in its command line."""
        prefix = ["unshare", "--map-root-user", "--net"]
        for round_trip_ms in ROUND_TRIPS_MS:
            device = f"link{round_trip_ms}"
            command = [*prefix, f"{PEER_PROGRAMS}/link", device, str(round_trip_ms), label]
            link = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                start_new_session=True,
            )
            pids.append(link.pid)
            assert link.stdout
            line = link.stdout.readline()
            if line != "ready\n":
                raise Failed(f"a long link needs user namespaces and /dev/net/tun: {line}{link.stdout.read()}")
            namespace = cls(link.pid)
            prefix = namespace.enter()
            call(*prefix, "ip", "address", "add", NEAR_END, "peer", far_end(round_trip_ms), "dev", device)
            call(*prefix, "ip", "link", "set", device, "mtu", "9000", "txqueuelen", "20000", "up")
        call(*prefix, "ip", "link", "set", "lo", "up")
        return namespace

    def enter(self) -> list[str]:
        """Returns the words that make the command after them run in the namespace."""
        return ["nsenter", f"--target={self.pid}", "--user", "--net", "--preserve-credentials"]

    def traffic(self) -> Traffic:
        return Traffic(self.counter("snmp", "Tcp:", "ActiveOpens"), self.counter("netstat", "IpExt:", "InOctets"))

    def counter(self, file: str, group: str, name: str) -> int:
        """Each group in these files of the kernel's is a line of names and then a line of values."""
        lines = Path(f"/proc/{self.pid}/net/{file}").read_text().splitlines()
        names, values = (line.split() for line in lines if line.startswith(group))
        return int(values[names.index(name)])


def is_listening(pid: int, port: int) -> bool:
    """Tells whether anything listens on a TCP port in the namespace of a process."""
    listen_state = "0A"
    for table in Path(f"/proc/{pid}/net").glob("tcp*"):
        for line in table.read_text().splitlines():
            _, local, _, state, *_ = line.split()
            if state == listen_state and local.endswith(f":{port:04X}"):
                return True
    return False
