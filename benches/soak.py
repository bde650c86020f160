#!/usr/bin/env python3
"""Three nodes under steady logs, jobs and task churn. Memory, open files, znodes and watches must level off.

Usage: benches/soak.py [MINUTES]
Needs `cargo build --release`, and Debian's zookeeper. It compares the run's last third with its middle third.
"""

import itertools
import json
import statistics
import sys
import time
from pathlib import Path

from lab import ROOT, TOKEN, Lab, Server, call, lab, wait, zookeeper_figures

NAMES = ["a", "b", "c"]
LINES = (ROOT / "conf/sample-access.log").read_bytes()
SAMPLE_EVERY = 10
ROTATE_EVERY = 60
CHURNING_TASKS = 20
ALLOWED_GROWTH = 1.15
# Each of the four tasks keeps its position in a rotated log for an hour or two, and the host's history lists the log.
ZNODES_PER_ROTATION = 5


def start_node(place: Lab, zookeeper: str, name: str) -> Server:
    """Each node indexes a log of its own, and contends for the shared task and for the admin's."""
    definitions = f"""
        [tasks.etl.own-{name}]
        runOn = ["{name}"]
        logType = "nginx-access"
        from.files = ["{place.directory}/logs/access.log"]
        to.index = true
        [tasks.etl.shared]
        logType = "nginx-access"
        from.files = ["{place.directory}/logs/access.log"]
        to.file = "{place.directory}/out.ndjson"
        [jobs.tick]
        app = "hotseat"
        handler = "nothing"
        cron = "* * * * * ?"
    """
    settings = f"""
        files.allow = ["{place.directory}"]
        zookeeper.sessionTimeout = "20s"
        jobs.history = 200
        executors = {{ token = "for-executors", commands.nothing = ["/bin/true"] }}
    """
    node = place.node(definitions, "-z", zookeeper, "--name", name, settings=settings)
    wait(f"node {name} starts", lambda: call(f"{node.url}/api/tasks/etl/own-{name}", token=TOKEN)["active"])
    return node


def write_log(directory: Path, second: int) -> None:
    log = directory / "logs/access.log"
    if second and second % ROTATE_EVERY == 0:
        log.with_suffix(".log.1").unlink(missing_ok=True)
        log.rename(log.with_suffix(".log.1"))
    with log.open("ab") as file:
        file.write(LINES)


def churn(api: str, directory: Path, second: int) -> None:
    """Makes a task under a new name, edits another, removes a third, and triggers a job."""
    table = {
        "logType": "nginx-access",
        "from": {"files": [f"{directory}/logs/none-{second}.log"]},
        "to": {"file": f"{directory}/churn.ndjson"},
    }
    for number in (second, max(second - CHURNING_TASKS // 2, 0)):
        call(f"{api}/tasks/etl/churn-{number}", "PUT", table, TOKEN)
    if second >= CHURNING_TASKS:
        call(f"{api}/tasks/etl/churn-{second - CHURNING_TASKS}", "DELETE", token=TOKEN)
    call(f"{api}/jobs/tick/trigger", "POST", {}, TOKEN)


def sample(nodes: list[Server], zookeeper: str) -> dict[str, float]:
    server = zookeeper_figures(zookeeper)
    processes = [Path(f"/proc/{node.process.child.pid}") for node in nodes]
    resident = [(process / "status").read_text().partition("VmRSS:")[2].split()[0] for process in processes]
    return {
        "memory, MiB": sum(map(int, resident)) / 1024,
        "open files": sum(len(list((process / "fd").iterdir())) for process in processes),
        "threads": sum(len(list((process / "task").iterdir())) for process in processes),
        "znodes": int(server["zk_znode_count"]),
        "watches": int(server["zk_watch_count"]),
    }


def soak(place: Lab, seconds: int) -> bool:
    (place.directory / "logs").mkdir()
    zookeeper = place.zookeeper().url
    nodes = [start_node(place, zookeeper, name) for name in NAMES]
    began, samples = time.monotonic(), []
    for second, node in zip(range(seconds), itertools.cycle(nodes)):
        write_log(place.directory, second)
        churn(f"{node.url}/api", place.directory, second)
        if second % SAMPLE_EVERY == 0:
            samples.append(sample(nodes, zookeeper))
        time.sleep(max(0, began + second + 1 - time.monotonic()))

    written = seconds * LINES.count(b"\n")
    for node in nodes:
        search = f"{node.url}/api/search/nginx-access?limit=0"
        wait(f"{written} events are searchable", lambda: call(search, token=TOKEN)["count"] == written, seconds=60)  # noqa: B023
    print(f"{seconds} s, {written} lines in each node's index; medians for the three nodes together, by thirds:")
    third, level = len(samples) // 3, True
    for name in samples[0]:
        thirds = [statistics.median(one[name] for one in samples[third * n : third * (n + 1)]) for n in range(3)]
        of_rotations = ZNODES_PER_ROTATION * seconds / 3 / ROTATE_EVERY if name == "znodes" else 0
        holds = thirds[2] - of_rotations <= thirds[1] * ALLOWED_GROWTH
        level &= holds
        print(f"{name:<12} {json.dumps([round(value) for value in thirds]):<24} {'level' if holds else 'GROWING'}")
    return level


if __name__ == "__main__":
    with lab() as place:
        sys.exit(0 if soak(place, round(60 * float(sys.argv[1] if len(sys.argv) > 1 else 20))) else 1)
