#!/usr/bin/env python3
"""Measures the embedded index: loading against lognormalizer, `stats` against DuckDB, searches against an earlier release.

It needs Debian's liblognorm-utils and Python's duckdb. The lines have the pages and browsers of the access log that it
is given, 50,000 clients, twenty hits a second, and a query string of its own on one request in five.
"""

import argparse
import importlib
import random
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from lab import HOTSEAT, ROOT, TOKEN, Cost, Lab, Server, call, free_port, lab, wait
from pipeline import RULE

START = 1_772_323_200
LINE = re.compile(r'\S+ \S+ \S+ \[.*?\] "(\w+) (\S+) HTTP/1\.[01]" (\d+) (\d+) ("[^"]*" "[^"]*")$')
MEMORY_LIMIT = 300
STATS = {
    "count of response:404": ("response:404", "SELECT count(*) FROM e WHERE response = 404"),
    "top 10 failing requests": (
        "response:>=400 --by request --top 10",
        "SELECT request, count(*) FROM e WHERE response >= 400 GROUP BY 1 ORDER BY 2 DESC LIMIT 10",
    ),
    "top 10 clients": (
        "--by clientip --top 10",
        "SELECT clientip, count(*) FROM e GROUP BY 1 ORDER BY 2 DESC LIMIT 10",
    ),
    "count by hour and status": (
        "--every 1h --by response",
        'SELECT epoch_us("@timestamp") // 3600000000, response, count(*) FROM e GROUP BY 1, 2',
    ),
    "p99 and sum of bytes, by verb": (
        "--by verb --show p99(bytes),sum(bytes)",
        "SELECT verb, approx_quantile(bytes, 0.99), sum(bytes) FROM e GROUP BY 1",
    ),
    "distinct clients": ("--show distinct(clientip)", "SELECT count(DISTINCT clientip) FROM e"),
}


def write_log(path: Path, sample: Path, count: int) -> Path:
    real = [found.groups() for line in sample.read_text().splitlines() if (found := LINE.match(line))]
    dice = random.Random(1)
    clients = [f"10.{dice.randrange(256)}.{dice.randrange(256)}.{dice.randrange(1, 255)}" for _ in range(50_000)]
    with open(path, "w") as log:
        for number in range(count):
            verb, request, response, size, tail = dice.choice(real)
            if number % 20 == 0:
                stamp = time.strftime("%d/%b/%Y:%H:%M:%S +0000", time.gmtime(START + number // 20))
            if number % 5 == 0:
                request += f"{'&' if '?' in request else '?'}trace={dice.getrandbits(64):016x}"
            client, size = clients[int(dice.random() ** 3 * len(clients))], int(size) + dice.randrange(100)
            log.write(f'{client} - - [{stamp}] "{verb} {request} HTTP/1.1" {response} {size} {tail}\n')
    return path


class Bench:
    def __init__(self, place: Lab) -> None:
        self.place, self.met = place, True

    def report(self, figure: str, target: str, met: bool) -> None:
        print(f"{figure} (target: {target}){'' if met else ' MISSED'}", flush=True)
        self.met &= met

    def run(self, program: Path, name: str, *flags: object) -> Server:
        port = free_port()
        command = [program, "run", "--data-dir", self.place.directory / name, "--listen", f"127.0.0.1:{port}", *flags]
        return Server(self.place.start(command), f"http://127.0.0.1:{port}")

    def load(self, program: Path, name: str, log: Path) -> Cost:
        return self.run(program, name, "--tail", log, "--log-type", "nginx-access", "--until-idle").process.finish()

    def serve(self, program: Path, name: str) -> Server:
        node = self.run(program, name)
        wait("the node answers", lambda: call(f"{node.url}/api/search/nginx-access?limit=0", token=TOKEN))
        return node


def ask(program: Path, node: Server, command: str, *arguments: str) -> bytes:
    line = [str(program), command, "nginx-access", *arguments, "--node", node.url]
    return subprocess.run(line, capture_output=True, env={"HOTSEAT_TOKEN": TOKEN}, check=True).stdout


def median_ms(clock: Callable[[], float], work: Callable[..., object], *arguments: object) -> float:
    """After one run to warm up. A process's CPU clock is coarse, so each reading spans three runs."""

    def reading() -> float:
        start = clock()
        for _ in range(3):
            work(*arguments)
        return (clock() - start) / 3 * 1000

    work(*arguments)
    return statistics.median(reading() for _ in range(3))


def loading(bench: Bench, log: Path, tenth: Path) -> None:
    rules = bench.place.directory / "rules"
    rules.write_text(f"version=2\n{RULE}")
    peer = bench.place.start(["sh", "-c", 'exec lognormalizer -r "$0" -e json >/dev/null', rules], log).finish().cpu
    small, large = bench.load(HOTSEAT, "tenth", tenth), bench.load(HOTSEAT, "all", log)
    files = (bench.place.directory / "all").rglob("*")
    disk = sum(file.stat().st_size for file in files if file.is_file()) / log.stat().st_size
    bench.report(
        f"load: {large.cpu:.1f} CPU seconds, {large.cpu / peer:.2f}x lognormalizer", "3x", large.cpu <= 3 * peer
    )
    bench.report(f"disk: {disk:.3f} of the log", "0.4", disk <= 0.4)
    figure = f"ten times the lines: {large.cpu / small.cpu:.1f}x the CPU, {small.mebibytes:.0f} then {large.mebibytes:.0f} MiB"
    bench.report(
        figure, f"about 10x, under {MEMORY_LIMIT} MiB", large.cpu < 13 * small.cpu and large.mebibytes < MEMORY_LIMIT
    )


def analysis(bench: Bench, node: Server, lines: int) -> None:
    database = importlib.import_module("duckdb").connect()
    files = bench.place.directory / "all/index/events/nginx-access/*/*.parquet"
    database.execute(f"CREATE VIEW e AS FROM read_parquet('{files}', union_by_name = true)")
    for name, (flags, query) in STATS.items():
        ours = median_ms(node.process.cpu, ask, HOTSEAT, node, "stats", *flags.split())
        theirs = median_ms(time.process_time, lambda query: database.execute(query).fetchall(), query)
        bench.report(f"{name}: {ours:.0f} ms of CPU, DuckDB {theirs:.0f}", "1.5x at worst", ours <= 1.5 * theirs)
    ask(HOTSEAT, node, "stats", "--by", "request", "--top", "10")
    peak = node.process.peak_mebibytes()
    bench.report(f"grouping by {lines // 5:,} requests: {peak:.0f} MiB", f"{MEMORY_LIMIT} MiB", peak < MEMORY_LIMIT)

    def last_hour(server: Server, count: int) -> float:
        since = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(START + count // 20 - 3600))
        return median_ms(time.monotonic, ask, HOTSEAT, server, "stats", "--by", "response", "--since", since)

    small, large = last_hour(bench.serve(HOTSEAT, "tenth"), lines // 10), last_hour(node, lines)
    bench.report(
        f"the last hour: {small:.0f} ms, and {large:.0f} ms with ten times the history", "the same", large < 2 * small
    )


def searching(bench: Bench, node: Server, log: Path, earlier: Path | None) -> None:
    with open(log) as lines:
        first = lines.readline().split()
    searches = {
        "the newest 20": [],
        "count of response:404": ["response:404", "--count"],
        "a word in one line": [first[6].rpartition("=")[2]],
        "a word in 5% of the lines": ["GOOGLEBOT", "--count"],
        "a word and a field": ["mozilla response:404"],
        "one client": [f"clientip:{first[0]}"],
        "one request": [f'request:"{first[6]}"'],
        "a word of a text field": ["agent:googlebot", "--count"],
    }
    if earlier:
        bench.load(earlier, "earlier", log)
        old = bench.serve(earlier, "earlier")
    for name, arguments in searches.items():
        ours = median_ms(time.monotonic, ask, HOTSEAT, node, "search", *arguments)
        if earlier:
            theirs = median_ms(time.monotonic, ask, earlier, old, "search", *arguments)
            bench.report(f"{name}: {ours:.0f} ms, the earlier release {theirs:.0f}", "no slower", ours <= theirs)
        else:
            print(f"{name}: {ours:.0f} ms")
    phrase = median_ms(time.monotonic, ask, HOTSEAT, node, "search", '"HTTP/1.1"', "--count")
    bench.report(f"a phrase in every line: {phrase:.0f} ms", "2 s", phrase <= 2000)


def many_log_types(bench: Bench, log: Path, count: int = 200) -> None:
    parts = bench.place.directory / "parts"
    parts.mkdir()
    subprocess.run(["split", "-n", f"l/{count}", "-d", "-a", "3", log, f"{parts}/"], check=True)
    definitions = ""
    for number in range(count):
        task = f'logType = "t{number}", from.files = ["{parts}/{number:03}"], to.index = true'
        definitions += f'logTypes.t{number}.extends = "nginx-access"\ntasks.etl.t{number} = {{ {task} }}\n'
    one, many = bench.load(HOTSEAT, "one", log), bench.place.node(definitions, "--until-idle").process.finish()
    figure = f"{count} log types at once: {many.cpu / one.cpu:.2f}x the CPU of one, in {many.mebibytes:.0f} MiB"
    bench.report(figure, "2x", many.cpu <= 2 * one.cpu)


def main() -> int:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument(
        "sample", type=Path, nargs="?", default=ROOT / "conf/sample-access.log", help="an access log"
    )
    arguments.add_argument("--lines", type=int, default=5_000_000)
    arguments.add_argument("--earlier", type=Path, help="the binary of an earlier release, to compare searches with")
    options = arguments.parse_args()
    with lab() as place:
        bench = Bench(place)
        log = write_log(place.directory / "all.log", options.sample, options.lines)
        loading(bench, log, write_log(place.directory / "tenth.log", options.sample, options.lines // 10))
        node = bench.serve(HOTSEAT, "all")
        analysis(bench, node, options.lines)
        searching(bench, node, log, options.earlier)
        many_log_types(bench, log)
    return 0 if bench.met else 1


if __name__ == "__main__":
    sys.exit(main())
