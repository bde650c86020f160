"""The processes and servers that benchmarks start."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
HOTSEAT = Path(os.environ.get("HOTSEAT", ROOT / "target/release/hotseat")).resolve()
TOKEN = os.urandom(16).hex()
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def ask_zookeeper(address: str, word: str) -> str:
    host, port = address.split(":")
    with socket.create_connection((host, int(port)), timeout=10) as link:
        link.sendall(word.encode())
        return link.makefile().read()


def zookeeper_figures(address: str) -> dict[str, str]:
    return dict(line.split("\t") for line in ask_zookeeper(address, "mntr").splitlines())


def call(url: str, method: str = "GET", body: object = None, token: str | None = None) -> Any:
    """Sends JSON, or bytes as they are, and returns the JSON reply."""
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})
    with DIRECT.open(urllib.request.Request(url, data, headers, method=method), timeout=300) as reply:
        return json.load(reply)


def wait(what: str, ready: Callable[[], object], seconds: float = 300, step: float = 0.2) -> float:
    """Polls until `ready`, and returns how long that took."""
    start = time.monotonic()
    while time.monotonic() - start < seconds:
        with contextlib.suppress(OSError):
            if ready():
                return time.monotonic() - start
        time.sleep(step)
    raise SystemExit(f"not within {seconds} s: {what}")


@dataclass
class Cost:
    seconds: float
    cpu: float
    mebibytes: float


class Process:
    """A program in a process group of its own."""

    def __init__(self, command: list[object], output: Path, source: Path | None = None, **variables: str) -> None:
        self.command, self.output, self.source = list(map(str, command)), output, source
        self.environment = os.environ | {"HOTSEAT_TOKEN": TOKEN} | variables
        self.start()

    def start(self) -> None:
        with open(self.source or os.devnull, "rb") as stdin, open(self.output, "ab") as log:
            self.started = time.monotonic()
            self.child = subprocess.Popen(
                self.command, stdin=stdin, stdout=log, stderr=log, env=self.environment, process_group=0
            )

    def cpu(self) -> float:
        fields = Path(f"/proc/{self.child.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def peak_mebibytes(self) -> float:
        """Zero once it has exited. The figure that `wait4` gives would include this interpreter's own memory."""
        _, found, rest = Path(f"/proc/{self.child.pid}/status").read_text().partition("VmHWM:")
        return int(rest.split()[0]) / 1024 if found else 0

    def finish(self) -> Cost:
        """Waits for it to succeed."""
        peak = 0.0
        while not (ended := os.wait4(self.child.pid, os.WNOHANG))[0]:
            peak = max(peak, self.peak_mebibytes())
            time.sleep(0.02)
        self.child.returncode = os.waitstatus_to_exitcode(ended[1])
        if self.child.returncode != 0:
            raise SystemExit(f"{self.child.args!r} failed:\n{self.output.read_text()[-2000:]}")
        return Cost(time.monotonic() - self.started, ended[2].ru_utime + ended[2].ru_stime, peak)

    def kill(self) -> None:
        if self.child.returncode is None:
            os.killpg(self.child.pid, signal.SIGKILL)
            self.child.wait()


@dataclass
class Server:
    process: Process
    url: str


class Lab:
    """A scratch directory, and the processes started in it."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.processes: list[Process] = []

    def start(self, command: list[object], source: Path | None = None, **variables: str) -> Process:
        self.processes.append(Process(command, self.directory / f"{len(self.processes)}.out", source, **variables))
        return self.processes[-1]

    def node(self, definitions: str, *flags: str, settings: str = "", program: Path = HOTSEAT) -> Server:
        """A node with a new data directory."""
        home, port = Path(tempfile.mkdtemp(dir=self.directory)), free_port()
        (home / "tasks.toml").write_text(definitions)
        (home / "settings.toml").write_text(settings)
        command: list[object] = [program, "run", "--apply", home / "tasks.toml", "--config", home / "settings.toml"]
        command += ["--data-dir", home / "data", "--listen", f"127.0.0.1:{port}", *flags]
        return Server(self.start(command), f"http://127.0.0.1:{port}")

    def zookeeper(self, port: int | None = None) -> Server:
        """With a 2 GB heap and the JVM's full compiler. Its `url` is a connect string."""
        port = port or free_port()
        command: list[object] = [ROOT / "tests/servers/zookeeper", self.directory / "zookeeper", port]
        server = Server(self.start(command, ZOOKEEPER_JAVA_OPTS="-Xmx2g"), f"127.0.0.1:{port}")
        wait("ZooKeeper serves", lambda: "Mode:" in ask_zookeeper(server.url, "srvr"))
        return server

    def opensearch(self) -> Server:
        """With a 2 GB heap and the JVM's full compiler."""
        port = free_port()
        command: list[object] = [ROOT / "tests/servers/opensearch", self.directory / "opensearch", port, free_port()]
        server = Server(self.start(command, OPENSEARCH_JAVA_OPTS="-Xms2g -Xmx2g"), f"http://127.0.0.1:{port}")
        wait("OpenSearch starts", lambda: call(f"{server.url}/_cluster/health?wait_for_status=yellow"))
        return server

    def rabbitmq(self) -> Server:
        ports = [free_port() for _ in range(3)]
        process = self.start([ROOT / "tests/servers/rabbitmq", self.directory / "rabbitmq", *ports])
        wait("RabbitMQ starts", lambda: is_listening(ports[0]))
        return Server(process, f"amqp://127.0.0.1:{ports[0]}")


@contextlib.contextmanager
def lab() -> Iterator[Lab]:
    place = Lab(Path(tempfile.mkdtemp()))
    place.directory.chmod(0o755)
    # Otherwise SIGTERM would leave the processes running.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    try:
        yield place
    finally:
        for process in place.processes:
            process.kill()
        shutil.rmtree(place.directory)
