"""Folders, child processes and their clocks."""

import os
import shlex
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryFile
from typing import Self

BENCHES = Path(__file__).resolve().parents[1]
USER_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
CACHE = Path(os.environ.get("PINLANE_BENCH_DIR") or USER_CACHE / "pinlane-bench").resolve()
PEER_PROGRAMS = CACHE / "target/release"


class Failed(Exception):
    """Something that the person running the benchmark must be told."""


def run_script(main: Callable[[], None]) -> None:
    """Turns a signal into an exception, so that the brokers are stopped, and a failure into a message."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.default_int_handler)
    try:
        main()
    except (Failed, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def say(text: str) -> None:
    print(time.strftime("%H:%M:%S"), text, file=sys.stderr, flush=True)


def call(*command: str | Path, cwd: Path | None = None) -> str:
    """Runs a command to its end, and returns what it printed."""
    try:
        done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    except FileNotFoundError as error:
        raise Failed(f"{error.filename} is missing; benches/README.md lists what the benchmark needs") from error
    if done.returncode:
        raise Failed(f"{shlex.join(map(str, command))} failed:\n{(done.stdout + done.stderr)[-4000:]}")
    return done.stdout


def timed(command: list[str], output: int | None = None) -> tuple[float, float, str]:
    """Returns the seconds from the process's start to its exit, its peak memory in MiB, and its standard error."""
    with TemporaryFile("w+") as errors:
        start = time.monotonic()
        process = subprocess.Popen(command, stdout=output, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - start
        errors.seek(0)
        log = errors.read()
    if status:
        raise Failed(f"{command[0]} failed:\n{log[-2000:]}")
    return seconds, usage.ru_maxrss / 1024, log


def cpu_seconds(pid: int) -> float:
    """Reads the clock that Linux's clock_getcpuclockid names, which is finer than /proc."""
    return time.clock_gettime((~pid << 3) | 2)


class Child:
    """A process that is spoken to in lines. It is killed at its deadline, or when the `with` block ends."""

    def __init__(self, command: list[str], seconds: float) -> None:
        self.errors = TemporaryFile("w+", errors="replace")
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=self.errors, text=True)
        assert self.process.stdin and self.process.stdout
        self.input = self.process.stdin
        self.output = self.process.stdout
        self.timer = threading.Timer(seconds, self.process.kill)
        self.timer.start()

    def tell(self) -> None:
        try:
            os.write(self.input.fileno(), b"\n")
        except BrokenPipeError:
            raise self.failure() from None

    def line(self) -> str:
        if line := self.output.readline():
            return line.strip()
        raise self.failure()

    def rest(self) -> str:
        text = self.output.read()
        if self.process.wait():
            raise self.failure()
        return text

    def failure(self) -> Failed:
        code = self.process.wait()
        self.errors.seek(0)
        how = f"killed, with a limit of {self.timer.interval:.0f} s" if code == -signal.SIGKILL else f"exit code {code}"
        return Failed(f"{how}: {self.errors.read()[-600:].strip()}".rstrip(": "))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.timer.cancel()
        self.process.kill()
        self.process.wait()
        for file in (self.input, self.output, self.errors):
            file.close()
