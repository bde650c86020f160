#!/usr/bin/env python3
"""Jobs on two nodes and ZooKeeper: the delay of one trigger, 200 triggers a second, and 1,000 jobs a minute.

Usage: jobs.py [delay] [rate] [schedule]. The handlers note when they start.
Needs `cargo build --release`, Debian's zookeeper, and tests/servers/install-pyxxl.
"""

import http.client
import json
import os
import statistics
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from lab import ROOT, TOKEN, Lab, Process, Server, ask_zookeeper, call, free_port, is_listening, lab, wait

PYTHON = Path(os.environ.get("TEST_SERVERS", "/var/tmp/hotseat-servers")) / "pyxxl/bin/python"
RATE, SECONDS, SCHEDULED_JOBS, HISTORY = 200, 60, 1000, 30_000


@dataclass
class Cluster:
    zookeeper: Server
    nodes: list[Server]
    started: Path
    pyxxl: Process
    connections = threading.local()

    def get(self, path: str) -> Any:
        return call(f"{self.nodes[0].url}/api/{path}", token=TOKEN)

    def define(self, name: str, **keys: object) -> None:
        call(f"{self.nodes[0].url}/api/jobs/{name}", "PUT", {"app": "python", "handler": "nothing"} | keys, TOKEN)

    def trigger(self, job: str, number: int) -> int:
        """Through each node in turn, on connections that are kept."""
        address = self.nodes[number % len(self.nodes)].url.removeprefix("http://")
        connection = vars(self.connections).setdefault(address, http.client.HTTPConnection(address))
        connection.request("POST", f"/api/jobs/{job}/trigger", headers={"Authorization": f"Bearer {TOKEN}"})
        return int(json.load(connection.getresponse())["run"])

    def starts(self) -> dict[int, float]:
        """When the handler of each run began."""
        lines = [line.split() for line in self.started.read_text().split("\n")[:-1]]
        starts = {int(run): float(moment) for run, moment in lines}
        if len(starts) != len(lines):
            raise SystemExit("a run began twice")
        return starts

    def transactions(self) -> int:
        return int(ask_zookeeper(self.zookeeper.url, "srvr").partition("Zxid: ")[2].split()[0], 16)

    def cpu(self) -> float:
        return sum(node.process.cpu() for node in self.nodes)


def start(place: Lab) -> Cluster:
    zookeeper, port = place.zookeeper(), free_port()
    note = ["bash", "-c", f"echo $JOB_RUN_ID $EPOCHREALTIME >>{place.directory}/started"]
    settings = f"executors.token = 'for-executors'\nexecutors.commands.nothing = {note}\njobs.history = {HISTORY}"
    nodes = [place.node("", "-z", zookeeper.url, "--name", name, settings=settings) for name in "ab"]
    wait("both nodes contend", lambda: len(call(f"{nodes[0].url}/api/tasks/jobs/admin", token=TOKEN)["workers"]) == 4)
    executor = [PYTHON, ROOT / "tests/programs/pyxxl_executor.py", nodes[1].url, "for-executors", port]
    pyxxl = place.start(["env", "-i", "-C", place.directory, *executor, f"http://127.0.0.1:{port}"])
    cluster = Cluster(zookeeper, nodes, place.directory / "started", pyxxl)
    cluster.started.touch()
    wait("pyxxl listens", lambda: is_listening(port))
    wait("all three register", lambda: len(cluster.get("executors")) == 3)
    return cluster


def spread(delays: list[float]) -> str:
    median, high = statistics.median(delays), statistics.quantiles(delays, n=100, method="inclusive")[-1]
    return f"median {median * 1000:.0f} ms, p99 {high * 1000:.0f} ms, worst {max(delays) * 1000:.0f} ms"


def offer(cluster: Cluster, app: str, jobs: int, rate: int, seconds: int) -> None:
    """Triggers at fixed times, however the last ones fared, and counts each delay from its time."""
    names = [f"{app}-{number}" for number in range(jobs)]
    for name in names:
        cluster.define(name, app=app, concurrency=8)
    began, writes, cpu = time.time() + 0.5, cluster.transactions(), cluster.cpu()
    pyxxl_cpu = cluster.pyxxl.cpu()

    def send(number: int) -> tuple[int, float]:
        due = began + number / rate
        time.sleep(max(due - time.time(), 0))
        return cluster.trigger(names[number % jobs], number), due

    with ThreadPoolExecutor(32) as clients:
        due = dict(clients.map(send, range(rate * seconds)))
    wait("every run starts", lambda: due.keys() <= cluster.starts().keys())
    writes, cpu, starts = cluster.transactions() - writes, cluster.cpu() - cpu, cluster.starts()
    wait("every run ends", lambda: cluster.get("tasks/jobs/admin")["lag"] == 0)
    states = Counter(run["state"] for run in cluster.get(f"runs?limit={HISTORY}") if run["id"] in due)
    achieved = len(due) / (max(starts[run] for run in due) - began + 1 / rate)
    print(f"{rate} triggers a second for {seconds} s, over {jobs} of {app}'s jobs: {dict(states)}")
    print(f"  {achieved:.1f} runs began a second")
    print(f"  trigger to handler start: {spread([starts[run] - moment for run, moment in due.items()])}")
    print(f"  for each run: {writes / len(due):.1f} ZooKeeper writes, {cpu / len(due) * 1000:.1f} ms of node CPU")
    print(f"  pyxxl used {(cluster.pyxxl.cpu() - pyxxl_cpu) * achieved / len(due):.0%} of a core")


def schedule(cluster: Cluster) -> None:
    for number in range(SCHEDULED_JOBS):
        cluster.define(f"job-{number}", cron=f"{number % 60} * * * * ?")
    first = int(time.time()) + 2
    time.sleep(first + 2 * SECONDS + 5 - time.time())
    runs, starts = cluster.get(f"runs?limit={HISTORY}"), cluster.starts()
    fired = [(run, datetime.fromisoformat(run["scheduledFor"]).timestamp()) for run in runs if "scheduledFor" in run]
    fired = [(run, moment) for run, moment in fired if first <= moment < first + 2 * SECONDS]
    states = Counter(run["state"] for run, _ in fired)
    print(f"{SCHEDULED_JOBS} jobs across each minute, for two minutes: {len(fired)} firings, {dict(states)}")
    print(f"  due to handler start: {spread([starts[run['id']] - due for run, due in fired if run['id'] in starts])}")


def main() -> None:
    parts = sys.argv[1:] or ["delay", "rate", "schedule"]
    with lab() as place:
        cluster = start(place)
        if "delay" in parts:
            offer(cluster, "python", 1, 10, 30)
        if "rate" in parts:
            # pyxxl starts a job's next run only once the last one's callback is stored, so it gets several jobs.
            offer(cluster, "python", 25, RATE, SECONDS)
            offer(cluster, "hotseat", 1, RATE, SECONDS)
        if "schedule" in parts:
            schedule(cluster)


if __name__ == "__main__":
    main()
