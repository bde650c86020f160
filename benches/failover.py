#!/usr/bin/env python3
"""Failover and scale, beside Curator's LeaderLatch on the same ZooKeeper.

Usage: benches/failover.py [crash] [crash-1000] [orderly] [frozen] [scale] [scale-100000]
Needs `cargo build --release --examples`, and Debian's zookeeper, libcurator-recipes-java and a JDK.
"""

import itertools
import json
import os
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from lab import DIRECT, HOTSEAT, ROOT, Lab, Process, free_port, lab, wait, zookeeper_figures

PROBE = HOTSEAT.parent / "examples/probe"
JARS = ":".join(
    f"/usr/share/java/{name}.jar"
    for name in ["curator-client", "curator-framework", "curator-recipes", "guava", "zookeeper", "slf4j-nop"]
)
IDLE_SECONDS = 30
# A node reads 50 tasks a second until a whole round has shown no change, which takes two rounds after a start.
STATUS_SETTLES_AFTER = 450


class Node:
    """A hotseat node whose workers do nothing."""

    def __init__(self, bench: "Bench", root: str, command: str, session: int, *flags: object, **settings: str) -> None:
        self.port, self.name = free_port(), f"n{next(bench.numbers)}"
        line: list[object] = [PROBE, command, "-z", bench.address + root, "--name", self.name, *flags]
        line += ["--data-dir", bench.place.directory / self.name, "--listen", f"127.0.0.1:{self.port}"]
        usual = {"HOTSEAT_ZOOKEEPER_SESSIONTIMEOUT": f"{session}s", "HOTSEAT_BALANCE_ENABLED": "false"}
        self.process = bench.place.start(line, None, **(usual | settings))

    def metric(self, name: str, label: str = "") -> float:
        with DIRECT.open(f"http://127.0.0.1:{self.port}/metrics", timeout=30) as reply:
            lines = reply.read().decode().splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(name) and label in line)

    def await_workers(self, role: str, count: int) -> None:
        wait(f"{count} {role} workers", lambda: self.metric("hotseat_workers{", role) == count, step=0.05)

    def supervised_pid(self) -> int:
        files = Path(f"/proc/{self.process.child.pid}/task").glob("*/children")
        return next(int(pid) for file in files for pid in file.read_text().split())


class Bench:
    def __init__(self, place: Lab) -> None:
        self.place, self.numbers, self.port = place, itertools.count(), free_port()
        self.server = place.zookeeper(self.port)
        self.address = self.server.url
        subprocess.run(["javac", "-cp", JARS, "-d", place.directory, ROOT / "benches/Latches.java"], check=True)

    def watches_fired_by_deletes(self) -> float:
        return float(zookeeper_figures(self.address)["zk_sum_node_deleted_watch_count"])

    def root(self) -> str:
        return f"/run{next(self.numbers)}"

    def definitions(self, tasks: int, journal: Path | None) -> Path:
        table = {"act": "idle"} | ({"journal": str(journal)} if journal else {})
        file = self.place.directory / f"tasks{next(self.numbers)}.json"
        file.write_text(json.dumps({"tasks": {"probe": {f"t{number}": table for number in range(tasks)}}}))
        return file

    def latches(self, root: str, tasks: int, workers: int, session: int) -> Process:
        path = f"{self.place.directory}:{JARS}"
        return self.place.start(["java", "-cp", path, "Latches", self.address, root, tasks, workers, session * 1000])


def said(process: Process, word: str) -> list[str]:
    """Waits for a line that begins with `word`, and returns its words."""

    def lines() -> list[str]:
        return [line for line in process.output.read_text().splitlines() if line.startswith(word)]

    wait(f"Curator says {word}", lines, step=0.05)
    return lines()[0].split()


def our_takeover(bench: Bench, tasks: int, stop: signal.Signals) -> tuple[float, float]:
    """Seconds from the signal until the second of three nodes leads every task, and the standbys woken for each."""
    root, journal = bench.root(), bench.place.directory / f"journal{next(bench.numbers)}"
    settings = {"HOTSEAT_FAILOVER_DETECTAFTER": "600ms"} if stop == signal.SIGSTOP else {}
    nodes = [Node(bench, root, "supervise", 4, "--apply", bench.definitions(tasks, journal), **settings)]
    nodes[0].await_workers("active", tasks)
    for _ in range(2):
        nodes.append(Node(bench, root, "supervise", 4, **settings))
        nodes[-1].await_workers("standby", 2 * tasks)
    time.sleep(0.5)
    pid, began = nodes[0].supervised_pid(), time.monotonic()
    os.kill(pid, stop)
    time.sleep(0.5)
    nodes[1].await_workers("active", tasks)
    time.sleep(0.1)
    events = map(json.loads, journal.read_text().splitlines())
    led = max(event["at"] for event in events if event["node"] == nodes[1].name)
    woken = sum(node.metric("hotseat_standby_wakeups_total") for node in nodes[1:])
    for node in nodes:
        node.process.kill()
    return led - began, woken / tasks


def curators_takeover(bench: Bench, tasks: int, stop: signal.Signals) -> tuple[float, float]:
    """The same with one latch in each process, so that none passes the task to its own process first."""
    root, processes = bench.root(), []
    for _ in range(3):
        processes.append(bench.latches(root, tasks, 1, 4))
        said(processes[-1], "joined")
    time.sleep(0.5)
    fired, began = bench.watches_fired_by_deletes(), time.monotonic()
    os.kill(processes[0].child.pid, stop)
    led = float(said(processes[1], "led")[1])
    woken = bench.watches_fired_by_deletes() - fired
    for process in processes:
        process.child.send_signal(signal.SIGCONT)
        process.child.terminate()
        process.child.wait()
    return led - began, woken / tasks


def report(what: str, ours: float, curators: float, unit: str) -> None:
    ratio = f"{ours / curators:.3f}" if curators else "-"
    print(f"{what:<48} hotseat {ours:8.1f} {unit:<4} Curator {curators:8.1f} {unit:<4} ratio {ratio}", flush=True)


def takeover(bench: Bench, what: str, tasks: int, stop: signal.Signals, runs: int) -> None:
    # Curator goes first: its sessions have ended by the time it counts watches, and ours would still be expiring.
    curators = [curators_takeover(bench, tasks, stop) for _ in range(runs)]
    ours = [our_takeover(bench, tasks, stop) for _ in range(runs)]
    for index, (name, scale, unit) in enumerate([(what, 1000, "ms"), ("  standbys woken for each task", 1, "")]):
        ours_median, curators_median = (statistics.median(run[index] for run in side) for side in (ours, curators))
        report(name, scale * ours_median, scale * curators_median, unit)
    time.sleep(5)


def idle_cost(process: Process, settle: float = 5) -> tuple[float, float]:
    """Percent of a core while idle, and peak MiB."""
    time.sleep(settle)
    before = process.cpu()
    time.sleep(IDLE_SECONDS)
    return 100 * (process.cpu() - before) / IDLE_SECONDS, process.peak_mebibytes()


def scale(bench: Bench, tasks: int = 10_000) -> None:
    """Each side starts twice, and the second start is measured: the tasks' parent znodes exist by then."""
    root = bench.root()
    first = Node(bench, root, "run", 30, "--apply", bench.definitions(tasks, None))
    first.await_workers("active", tasks)
    first.process.child.terminate()
    first.process.finish()
    node = Node(bench, root, "run", 30)
    node.await_workers("active", tasks)
    ours = (time.monotonic() - node.process.started, *idle_cost(node.process, STATUS_SETTLES_AFTER))

    bench.server.process.kill()
    bench.server = bench.place.zookeeper(bench.port)
    sessions = node.metric("hotseat_store_sessions{")
    wait("every session is back", lambda: node.metric("hotseat_store_sessions{", '"connected"') == sessions)
    node.await_workers("active", tasks)
    lost, ended = node.metric("hotseat_store_sessions_lost_total"), node.metric("hotseat_terms_ended_total")
    node.process.child.terminate()
    node.process.finish()

    # Parents that are not containers, which the server would remove once they are empty.
    parents = f"{root}/hotseat/seats/probe"
    latches = bench.latches(parents, tasks, 2, 30)
    curators = (float(said(latches, "led")[1]) - latches.started, *idle_cost(latches))
    for index, (what, unit) in enumerate([("until all are led", "s"), ("idle CPU", "%"), ("peak memory", "MiB")]):
        report(f"{tasks} idle tasks x 2: {what}", ours[index], curators[index], unit)
    print(f"a restart of ZooKeeper: {lost:.0f} of {sessions:.0f} sessions lost, {ended:.0f} terms ended")


def largest(bench: Bench, tasks: int = 100, partitions: int = 1000) -> None:
    """Three nodes share the partitions. Curator is not run: `scale` shows what it needs for a tenth as many."""
    root, total, file = bench.root(), tasks * partitions, bench.place.directory / "partitions.json"
    table = {"act": "idle", "partitions": partitions}
    file.write_text(json.dumps({"tasks": {"probe": {f"t{number}": table for number in range(tasks)}}}))
    settings = {"HOTSEAT_BALANCE_ENABLED": "true", "HOTSEAT_LOG_LEVEL": "warn"}
    nodes = [Node(bench, root, "run", 40, "--apply", file, **settings) for _ in range(3)]

    def is_even() -> bool:
        led = [node.metric("hotseat_workers{", "active") for node in nodes]
        return sum(led) == total and max(led) - min(led) <= 1

    seconds = wait("all are led, evenly", is_even, seconds=1800, step=5)
    peak = max(node.process.peak_mebibytes() for node in nodes)
    sessions = nodes[0].metric("hotseat_store_sessions{")
    print(f"{total} idle partitions on 3 nodes: even after {seconds:.0f} s, {sessions:.0f} sessions a node")
    print(f"  peak memory of a node: {peak:.0f} MiB (target: 534)")
    print(f"  peak memory of ZooKeeper: {bench.server.process.peak_mebibytes():.0f} MiB", flush=True)
    for node in nodes:
        node.process.kill()


SCENARIOS: dict[str, Callable[[Bench], None]] = {
    "crash": lambda bench: takeover(bench, "takeover after SIGKILL", 1, signal.SIGKILL, 5),
    "crash-1000": lambda bench: takeover(bench, "takeover of 1,000 tasks after SIGKILL", 1000, signal.SIGKILL, 3),
    "orderly": lambda bench: takeover(bench, "takeover after an orderly stop", 1, signal.SIGTERM, 5),
    "frozen": lambda bench: takeover(bench, "takeover from a frozen node, detectAfter 600ms", 32, signal.SIGSTOP, 3),
    "scale": scale,
    "scale-100000": largest,
}

if __name__ == "__main__":
    with lab() as place:
        bench = Bench(place)
        for name in sys.argv[1:] or SCENARIOS:
            SCENARIOS[name](bench)
