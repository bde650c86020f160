#!/usr/bin/env python3
"""Measures the log pipeline against its targets, and against lognormalizer and OpenSearch's own grok pipeline.

`file` needs Debian's liblognorm-utils. `index` and `partitions` need the servers that tests/run installs, in
$TEST_SERVERS.
"""

import argparse
import itertools
import json
import random
import shutil
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from lab import (
    HOTSEAT,
    ROOT,
    TOKEN,
    Cost,
    Lab,
    Server,
    call,
    free_port,
    lab,
    wait,
)

RULE = (
    'rule=:%clientip:word% %ident:word% %auth:word% [%timestamp:char-to:]%] "%verb:word% %request:word% '
    'HTTP/%httpversion:char-to:"%" %response:number% %bytes:word% "%referrer:char-to:"%" "%agent:char-to:"%"\n'
)
INGEST = {
    "processors": [
        {"grok": {"field": "message", "patterns": ["^%{COMBINEDAPACHELOG}"]}},
        {"date": {"field": "timestamp", "formats": ["dd/MMM/yyyy:HH:mm:ss Z"]}},
    ],
    "on_failure": [{"set": {"field": "_index", "value": "unparsed"}}],
}
# The types that hotseat gives the same fields, so that both do the same work.
FIELDS = {
    "dynamic_templates": [{"strings": {"match_mapping_type": "string", "mapping": {"type": "keyword"}}}],
    "properties": {
        name: {"type": kind}
        for kind, names in {"text": ["message", "agent"], "long": ["response", "bytes"], "date": ["@timestamp"]}.items()
        for name in names
    },
}
MEMORY_LIMIT = 200


class Bench:
    def __init__(self, place: Lab, sample: list[bytes]) -> None:
        self.place, self.sample, self.met = place, sample, True

    def log(self, lines: int, name: str = "access.log") -> Path:
        path = self.place.directory / name
        with open(path, "wb") as out:
            out.writelines(itertools.islice(itertools.cycle(self.sample), lines))
        return path

    def etl(self, files: Path, to: str = "to.index = true") -> str:
        return f'[tasks.etl.bench]\nlogType = "nginx-access"\nfrom.files = ["{files}"]\n{to}\n'

    def to_the_end(self, definitions: str, settings: str = "") -> Cost:
        return self.place.node(definitions, "--until-idle", settings=settings).process.finish()

    def report(self, figure: str, target: str, met: bool) -> None:
        print(f"{figure} (target: {target}){'' if met else ' MISSED'}", flush=True)
        self.met &= met


def generated(count: int) -> list[bytes]:
    """The sample log's requests, from many clients and with a query that differs each time."""
    choose, lines = random.Random(1), (ROOT / "conf/sample-access.log").read_text().splitlines(keepends=True)

    def vary(line: str) -> bytes:
        request = line.partition(" ")[2].replace(" HTTP/", f"?visit={choose.getrandbits(48):x} HTTP/")
        return f"10.{choose.randrange(8)}.{choose.randrange(256)}.{choose.randrange(256)} {request}".encode()

    return [vary(choose.choice(lines)) for _ in range(count)]


def count(node: Server, query: str = "") -> int:
    command = [str(HOTSEAT), "search", "nginx-access", *query.split(), "--count", "--node", node.url]
    done = subprocess.run(command, capture_output=True, env={"HOTSEAT_TOKEN": TOKEN}, check=False)
    return int(done.stdout) if done.returncode == 0 else 0


def file_to_file(bench: Bench) -> None:
    log, rules, out = bench.log(1_000_000), bench.place.directory / "rules", bench.place.directory / "out.ndjson"
    rules.write_text(f"version=2\n{RULE}")
    ours, theirs = [], []
    for _ in range(7):
        peer = bench.place.start(["lognormalizer", "-r", rules, "-e", "json"], log)
        theirs.append(peer.finish().cpu)
        ours.append(bench.to_the_end(bench.etl(log, f'to.file = "{out}"')).cpu)
        out.unlink()
        peer.output.unlink()
    cpu, peer_cpu = statistics.median(ours), statistics.median(theirs)
    figure = f"file to file: {cpu:.2f} CPU s for 1,000,000 lines, lognormalizer {peer_cpu:.2f}: {peer_cpu / cpu:.2f}x"
    bench.report(figure, "1.5x", peer_cpu / cpu >= 1.5)


def ingest(server: Server, index: str, log: Path) -> float:
    """Seconds for two clients to index `log` through the grok pipeline, with the requests made beforehand."""
    call(f"{server.url}/{index}", "PUT", {"settings": {"number_of_replicas": 0}, "mappings": FIELDS})
    items = ['{"index":{}}\n' + json.dumps({"message": line}) + "\n" for line in log.read_text().splitlines()]
    bodies = ["".join(items[first : first + 5000]).encode() for first in range(0, len(items), 5000)]
    url, start = f"{server.url}/{index}/_bulk?pipeline=access&filter_path=errors", time.monotonic()
    with ThreadPoolExecutor(2) as clients:
        if any(reply["errors"] for reply in clients.map(lambda body: call(url, "POST", body), bodies)):
            raise SystemExit("OpenSearch refused some lines")
    call(f"{server.url}/{index}/_refresh", "POST")
    return time.monotonic() - start


def indexing(bench: Bench) -> None:
    lines = 500_000
    log, opensearch = bench.log(lines), bench.place.opensearch()
    call(f"{opensearch.url}/_ingest/pipeline/access", "PUT", INGEST)
    ingest(opensearch, "warm-up", log)
    theirs = lines / ingest(opensearch, "measured", log)
    call(f"{opensearch.url}/warm-up,measured", "DELETE")
    ours = lines / bench.to_the_end(bench.etl(log)).seconds
    figure = f"file to embedded index: {ours:,.0f} lines/s, OpenSearch's grok {theirs:,.0f}: {ours / theirs:.1f}x"
    bench.report(figure, "3x", ours >= 3 * theirs)
    through_rabbitmq(bench, log, opensearch)
    opensearch.process.kill()


def through_rabbitmq(bench: Bench, log: Path, opensearch: Server) -> None:
    rabbitmq, log_type = bench.place.rabbitmq(), 'logType = "nginx-access"'
    settings = f'[rabbitmq]\nurl = "{rabbitmq.url}"\n[opensearch]\nurls = ["{opensearch.url}"]\n'
    definitions = (
        f'[tasks.collect.bench]\n{log_type}\nfrom.files = ["{log}"]\nto.stream = "raw"\n'
        f'[tasks.etl.bench]\n{log_type}\nfrom.stream = "raw"\nto.stream = "parsed"\n'
        f'[tasks.index.bench]\n{log_type}\nfrom.stream = "parsed"\n'
    )
    before = opensearch.process.cpu()
    ours = bench.to_the_end(definitions, settings)
    theirs = opensearch.process.cpu() - before
    figure = f"through RabbitMQ: {ours.cpu:.1f} CPU s in {ours.mebibytes:.0f} MiB, OpenSearch {theirs:.1f}"
    bench.report(f"{figure}: {ours.cpu / theirs:.0%}", "under 25%", ours.cpu < theirs / 4)
    rabbitmq.process.kill()


def latency(bench: Bench) -> None:
    log = bench.log(1)
    node = bench.place.node(bench.etl(log))
    wait("the first line is searchable", lambda: count(node) == 1)

    def delay(lines: int) -> float:
        time.sleep(1 + lines / 47)
        with open(log, "ab") as more:
            more.write(bench.sample[0])
        return wait("the line is searchable", lambda: count(node) == lines, step=0.01)

    delays = [delay(lines) for lines in range(2, 12)]
    node.process.kill()
    figure = f"a new line is searchable in {statistics.median(delays):.2f} s, at worst {max(delays):.2f}"
    bench.report(figure, "2 s", max(delays) < 2)


def outage(bench: Bench) -> None:
    settings = f'[opensearch]\nurls = ["http://127.0.0.1:{free_port()}"]\n'
    node = bench.place.node(bench.etl(bench.log(2_000_000)), settings=settings)
    time.sleep(60)
    peak = node.process.peak_mebibytes()
    node.process.kill()
    bench.report(f"index down for a minute: {peak:.0f} MiB", f"{MEMORY_LIMIT} MiB", 0 < peak < MEMORY_LIMIT)


def many_files(bench: Bench) -> None:
    directory = bench.place.directory / "many"
    directory.mkdir()
    for number in range(1000):
        bench.log(1000, f"many/{number}.log")
    node = bench.place.node(bench.etl(directory / "*.log"))
    wait("all are read", lambda: call(f"{node.url}/api/tasks/etl/bench", token=TOKEN)["lag"] == 0)
    time.sleep(5)
    before = node.process.cpu()
    time.sleep(5)
    idle, peak = (node.process.cpu() - before) / 5, node.process.peak_mebibytes()
    node.process.kill()
    shutil.rmtree(directory)
    figure = f"1,000 files of 1,000 lines: {peak:.0f} MiB, then {idle:.1%} of a core to watch them"
    bench.report(figure, f"{MEMORY_LIMIT} MiB", peak < MEMORY_LIMIT)


def scaling(bench: Bench) -> None:
    out = bench.place.directory / "out.ndjson"
    for name, to in [("file", f'to.file = "{out}"'), ("embedded index", "to.index = true")]:
        small, large = (bench.to_the_end(bench.etl(bench.log(lines), to)) for lines in (500_000, 5_000_000))
        out.unlink(missing_ok=True)
        figure = f"ten times the input, to {name}: {large.cpu / small.cpu:.1f}x the CPU time, "
        figure += f"{large.seconds / small.seconds:.1f}x as long, {small.mebibytes:.0f} then {large.mebibytes:.0f} MiB"
        steady = large.mebibytes < small.mebibytes * 1.25
        bench.report(figure, "about 10x, and no more memory", large.cpu < 13 * small.cpu and steady)


def partitioned(bench: Bench) -> None:
    """Two nodes parse one stream of a million lines, first as one task and then as two partitions."""
    lines, broker, zookeeper = 1_000_000, bench.place.rabbitmq(), bench.place.zookeeper()
    settings = f'rabbitmq.url = "{broker.url}"\nbalance.after = "0s"\n'
    source = f'logType = "nginx-access"\nfrom.files = ["{bench.log(lines)}"]\nto.stream = "shared"\n'
    bench.to_the_end(f"[tasks.collect.bench]\n{source}", settings)

    def cpu_of_each(partitions: int) -> list[float]:
        flags = ["-z", f"{zookeeper.url}/of{partitions}", "--name"]
        allowed = f'files.allow = ["{bench.place.directory}"]'
        nodes = [bench.place.node("", *flags, name, settings=settings + allowed) for name in "ab"]
        api, out = f"{nodes[0].url}/api", bench.place.directory / f"of{partitions}.ndjson"
        wait("both have settled", lambda: sum(node["settled"] for node in call(f"{api}/nodes", token=TOKEN)) == 2)
        table = {"logType": "nginx-access", "to": {"file": str(out)}, "partitions": partitions}

        def status() -> Any:
            return call(f"{api}/tasks/etl/bench", token=TOKEN)

        def is_in_place() -> bool:
            return all(part["active"] and "misplaced" not in part for part in status().get("parts", [status()]))

        # It starts on an empty stream, so that the partitions are on their nodes before the work begins.
        call(f"{api}/tasks/etl/bench", "PUT", table | {"from": {"stream": "empty"}}, TOKEN)
        wait("it is spread", is_in_place)
        before = [node.process.cpu() for node in nodes]
        call(f"{api}/tasks/etl/bench", "PUT", table | {"from": {"stream": "shared"}}, TOKEN)
        wait("it has begun", lambda: out.stat().st_size and status()["lag"], step=0.05)
        wait("it has caught up", lambda: status()["lag"] == 0, step=0.5)
        used = [node.process.cpu() - earlier for node, earlier in zip(nodes, before, strict=True)]
        for node in nodes:
            node.process.kill()
        with open(out, "rb") as written:
            if sum(1 for _ in written) != lines:
                raise SystemExit("some lines were lost or repeated")
        out.unlink()
        return used

    whole, parts = sum(cpu_of_each(1)), cpu_of_each(2)
    figure = f"two partitions: {parts[0]:.2f} and {parts[1]:.2f} CPU s, one task {whole:.2f}: {sum(parts) / whole:.2f}x"
    bench.report(figure, "1.2x, shared evenly", sum(parts) <= 1.2 * whole and min(parts) >= 0.8 * max(parts))
    broker.process.kill()
    zookeeper.process.kill()


PARTS = {
    "file": file_to_file,
    "index": indexing,
    "latency": latency,
    "outage": outage,
    "files": many_files,
    "scaling": scaling,
    "partitions": partitioned,
}


def main() -> int:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--only", choices=PARTS, action="append", help="a part to run; the default is all")
    arguments.add_argument("log", type=Path, nargs="?", help="an access log to repeat, in place of generated lines")
    options = arguments.parse_args()
    sample = [line + b"\n" for line in options.log.read_bytes().splitlines()] if options.log else generated(100_000)
    with lab() as place:
        bench = Bench(place, sample)
        for part in options.only or PARTS:
            PARTS[part](bench)
    return 0 if bench.met else 1


if __name__ == "__main__":
    sys.exit(main())
