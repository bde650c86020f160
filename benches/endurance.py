#!/usr/bin/env python3
"""Sends numbered lines through kills, rotations, a full disk and server restarts, and counts what arrives.

Usage: benches/endurance.py embedded|servers [--lines N] [--seed N]
       benches/endurance.py upgrade --old HOTSEAT [--lines N]
`upgrade` replaces the three nodes of an older release one by one, under log and job load, with no other fault.
Needs `cargo build --release`, the servers that tests/run installs, and root for the disk that it fills.
"""

import argparse
import collections
import concurrent.futures
import contextlib
import gzip
import http.client
import itertools
import json
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path

from lab import DIRECT, HOTSEAT, TOKEN, Lab, Process, call, free_port, lab, wait

SHARES = {"file": 0.7, "bulk": 0.1, "http": 0.1, "syslog": 0.1}
BATCH = 2000
NO_ANSWER = (OSError, http.client.HTTPException)


def digest(number: int) -> int:
    """The sum of these gives away a lost line that a doubled one would hide from the count."""
    return pow(number, 3, 1_000_003)


def text(numbers: range, prefix: str = "") -> bytes:
    return "".join(f"{prefix}line {n} {digest(n)}\n" for n in numbers).encode()


class Cluster:
    """Nodes, and the servers that they use, each of which can be started again as it was."""

    def __init__(self, place: Lab, disk: Path, with_servers: bool, program: Path, sources: list[str]) -> None:
        self.place, self.logs = place, place.directory / "logs"
        self.logs.mkdir()
        self.servers: list[Process] = []
        settings = f"""
            files.allow = ["{self.logs}"]
            jobs.history = 30000
            executors.token = "for-executors"
            executors.commands.note = ["/bin/sh", "-c", 'echo "$0" >>{place.directory}/ran']
        """
        if with_servers:
            on_disk = Lab(disk)
            # A broker whose disk fills faster than its alarm reacts damages its own metadata, and never serves again.
            zookeeper, rabbitmq, opensearch = place.zookeeper(), place.rabbitmq(), on_disk.opensearch()
            place.processes += on_disk.processes
            self.servers = [zookeeper.process, rabbitmq.process, opensearch.process]
            settings += f"""
                zookeeper.connect = "{zookeeper.url}"
                rabbitmq.url = "{rabbitmq.url}"
                opensearch.urls = ["{opensearch.url}"]
            """
        self.urls: list[str] = []
        self.nodes: list[Process] = []
        self.syslog_ports: list[int] = []
        for name in "abc" if with_servers else "a":
            port, syslog_port, file = free_port(), free_port(), place.directory / f"{name}.toml"
            inputs = (
                f'inputs.http.token = "in"\ninputs.syslog = {{ listen = "127.0.0.1:{syslog_port}", stream = "syslog" }}'
            )
            file.write_text(settings + (inputs if "syslog" in sources else ""))
            flags: list[object] = ["--name", name, "--config", file, "--data-dir", disk / name]
            self.nodes.append(place.start([program, "run", *flags, "--listen", f"127.0.0.1:{port}"]))
            self.urls.append(f"http://127.0.0.1:{port}")
            self.syslog_ports.append(syslog_port)
        wait("the definitions are stored", lambda: self.api("apply", "POST", self.definitions(sources)))

    def definitions(self, sources: list[str]) -> dict[str, object]:
        fields = {"n": "long", "digest": "long"}
        log_types = {f"by-{name}": {"grok": ["line %{INT:n} %{INT:digest}$"], "fields": fields} for name in sources}
        etl = {name: {"logType": f"by-{name}", "from": {"stream": name}, "to": {"index": True}} for name in sources}
        etl["file"]["to"] = {"stream": "parsed"}
        files = {"files": [f"{self.logs}/app.log"]}
        return {
            "logTypes": log_types | ({"by-bulk": {"json": True, "fields": fields}} if "bulk" in sources else {}),
            "tasks": {
                "collect": {"file": {"logType": "by-file", "from": files, "to": {"stream": "file"}}},
                "etl": etl,
                "index": {"file": {"logType": "by-file", "from": {"stream": "parsed"}}},
            },
            "jobs": {"note": {"app": "hotseat", "handler": "note", "routing": "roundRobin"}},
        }

    def api(self, path: str, method: str = "GET", body: object = None) -> object:
        return call(f"{random.choice(self.urls)}/api/{path}", method, body, TOKEN)

    def command(self, *arguments: str) -> str:
        flags = ["--node", self.urls[0]]
        done = subprocess.run(
            [HOTSEAT, *arguments, *flags],
            env=os.environ | {"HOTSEAT_TOKEN": TOKEN},
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode != 0:
            raise OSError(done.stderr)
        return done.stdout


class Senders:
    """Each sends its lines in batches, at a steady rate, and repeats a batch until it is acknowledged."""

    def __init__(self, cluster: Cluster, seconds: float) -> None:
        self.cluster, self.seconds = cluster, seconds
        self.rotations = 0

    def batches(self, lines: int, size: int = BATCH) -> Iterator[range]:
        began = time.monotonic()
        for first in range(0, lines, size):
            time.sleep(max(0, began + self.seconds * first / lines - time.monotonic()))
            yield range(first, min(first + size, lines))

    @staticmethod
    def persist(attempt: Callable[[], object]) -> None:
        deadline = time.monotonic() + 600
        while time.monotonic() < deadline:
            with contextlib.suppress(*NO_ANSWER):
                if attempt():
                    return
            time.sleep(0.3)
        raise SystemExit("a batch was not accepted within ten minutes")

    def post(self, path: str, body: bytes) -> bool:
        headers = {"Authorization": "Bearer in", "Content-Type": "application/x-ndjson"}
        request = urllib.request.Request(f"{random.choice(self.cluster.urls)}/ingest/{path}", body, headers)
        with DIRECT.open(request, timeout=60) as reply:
            return not json.load(reply).get("errors")

    def file(self, lines: int) -> None:
        log = self.cluster.logs / "app.log"
        for count, numbers in enumerate(self.batches(lines), 1):
            with log.open("ab") as file:
                file.write(text(numbers))
            if count % 50 == 0:
                self.rotations += 1
                log.rename(f"{log}.{self.rotations}")
                if (older := Path(f"{log}.{self.rotations - 1}")).exists():
                    Path(f"{older}.gz").write_bytes(gzip.compress(older.read_bytes(), 1))
                    older.unlink()

    def bulk(self, lines: int) -> None:
        for numbers in self.batches(lines):
            body = "".join(f'{{"create":{{"_id":"{n}"}}}}\n{{"n":{n},"digest":{digest(n)}}}\n' for n in numbers)
            self.persist(lambda: self.post("bulk/_bulk", body.encode()))  # noqa: B023

    def http(self, lines: int) -> None:
        for numbers in self.batches(lines):
            self.persist(lambda: self.post("http", text(numbers)))  # noqa: B023

    def syslog(self, lines: int) -> None:
        """Syslog has no acknowledgement, so a batch that was begun is never sent again."""

        def send(numbers: range) -> bool:
            link = socket.create_connection(("127.0.0.1", random.choice(self.cluster.syslog_ports)), timeout=5)
            with link, contextlib.suppress(OSError):
                link.sendall(text(numbers, "<13>Mar  9 08:00:00 host app: "))
            return True

        for numbers in self.batches(lines):
            self.persist(lambda: send(numbers))  # noqa: B023

    def triggers(self, count: int) -> None:
        for numbers in self.batches(count, 1):
            trigger = {"param": str(numbers[0]), "key": str(numbers[0])}
            self.persist(lambda: self.cluster.api("jobs/note/trigger", "POST", trigger))  # noqa: B023


def inject_faults(cluster: Cluster, disk: Path, seed: int, is_done: Callable[[], bool]) -> collections.Counter[str]:
    chance, counts = random.Random(seed), collections.Counter[str]()

    def kill(process: Process, pause: float) -> None:
        process.kill()
        time.sleep(chance.uniform(0, 2))
        process.start()
        time.sleep(pause)

    def fill_disk() -> None:
        def shrink() -> bool:
            """It fails if the writers have passed the new size meanwhile."""
            options = f"remount,size={shutil.disk_usage(disk).used + (1 << 20)}"
            return subprocess.run(["mount", "-o", options, disk], capture_output=True, check=False).returncode == 0

        wait("the disk is full", shrink)
        time.sleep(5)
        subprocess.run(["mount", "-o", "remount,size=50%", disk], check=True)

    faults: list[tuple[str, Callable[[], None]]] = [("node kills", lambda: kill(chance.choice(cluster.nodes), 2))] * 4
    faults.append(("full disks", fill_disk))
    for name, server in zip(["ZooKeeper", "RabbitMQ", "OpenSearch"], cluster.servers):
        faults.append((f"{name} kills", lambda server=server: kill(server, 20)))  # type: ignore[misc]
    chance.shuffle(faults)
    for name, fault in itertools.takewhile(lambda _: not is_done(), itertools.cycle(faults)):
        time.sleep(chance.uniform(1, 5))
        fault()
        counts[name] += 1
        for process in cluster.nodes + cluster.servers:
            if process.child.poll() is not None:
                counts[f"exits of {Path(process.command[0]).name}"] += 1
                process.start()
    return counts


def upgrade(cluster: Cluster, pause: float) -> None:
    """Follows docs/operations.md and CHANGELOG.md."""
    for name, node, url in zip("abc", cluster.nodes, cluster.urls):
        time.sleep(pause)
        cluster.command("node", "drain", name)
        node.child.send_signal(signal.SIGTERM)
        node.finish()
        node.command[0] = str(HOTSEAT)
        node.start()
        wait(f"node {name} is ready", lambda: DIRECT.open(f"{url}/readyz"))  # noqa: B023
        if name == "a":
            wait("the admin moves", lambda: cluster.command("task", "handover", "jobs/admin", "--to", "a") or True)


def check_lines(cluster: Cluster, source: str, lines: int) -> bool:
    if source in ("file", "bulk"):
        row = json.loads(cluster.command("stats", f"by-{source}", "--show", "count,sum(digest)", "--json"))
        holds = bool(row["count"] == lines and row["sum(digest)"] == sum(map(digest, range(lines))))
        print(f"{source:<7} {lines} sent, {row['count']} found: {'each exactly once' if holds else 'WRONG'}")
        return holds
    rows = cluster.command("search", f"by-{source}", "n:*", "--all", "--csv", "--fields", "n").split()[1:]
    lost, doubled = lines - len(set(rows)), len(rows) - len(set(rows))
    holds = not (lost if source == "http" else doubled) and lost < lines
    print(f"{source:<7} {lines} sent, {lost} lost, {doubled} doubled: {'as promised' if holds else 'WRONG'}")
    return holds


def check_runs(cluster: Cluster, triggers: int) -> bool:
    file = cluster.place.directory / "ran"
    with contextlib.suppress(SystemExit):
        wait("every run has ended", lambda: len(file.read_text().split()) >= triggers, 120)
    ran = file.read_text().split()
    print(f"jobs    {triggers} triggered, {triggers - len(set(ran))} not run, {len(ran) - len(set(ran))} run twice")
    return sorted(map(int, ran)) == list(range(triggers))


def run(place: Lab, disk: Path, options: argparse.Namespace) -> bool:
    is_upgrade = options.setting == "upgrade"
    lines = {"file": options.lines} if is_upgrade else {name: int(options.lines * s) for name, s in SHARES.items()}
    cluster = Cluster(place, disk, options.setting != "embedded", options.old or HOTSEAT, list(lines))
    senders, triggers = Senders(cluster, options.seconds), int(options.seconds * 10)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        sending = [pool.submit(getattr(senders, name), count) for name, count in lines.items()]
        if is_upgrade:
            sending.append(pool.submit(senders.triggers, triggers))
            upgrade(cluster, options.seconds / 5)
        else:
            print(dict(inject_faults(cluster, disk, options.seed, lambda: all(sender.done() for sender in sending))))
        for sender in sending:
            sender.result()
    print(f"{senders.rotations} rotations", flush=True)

    counts: collections.deque[str] = collections.deque(maxlen=5)

    def is_settled() -> bool:
        counts.append(cluster.command("search", "*", "--count"))
        tasks = json.loads(cluster.command("status", "--json"))
        return counts.count(counts[0]) == 5 and all(task["state"] == "running" and not task["lag"] for task in tasks)

    try:
        wait("every task has caught up", is_settled, 1800, 2)
    finally:
        print(cluster.command("status"))
    results = [check_lines(cluster, source, count) for source, count in lines.items()]
    return all(results + [check_runs(cluster, triggers)] if is_upgrade else results)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("setting", choices=["embedded", "servers", "upgrade"])
    parser.add_argument("--lines", type=int, default=10_000_000)
    parser.add_argument("--seconds", type=float, default=300, help="the least time that sending takes")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--old", type=Path, help="the older release's binary, for `upgrade`")
    options = parser.parse_args()
    with lab() as place:
        disk = place.directory / "disk"
        disk.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "none", disk], check=True)
        try:
            return run(place, disk, options)
        finally:
            subprocess.run(["umount", "--lazy", disk], check=True)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
