#!/usr/bin/env python3
"""Measures the embedded index: loading against lognormalizer, `stats` against DuckDB, searches against an earlier release.

It needs Debian's liblognorm-utils and Python's duckdb. The lines have the pages and browsers of the access log that it
is given, 50,000 clients, twenty hits a second, and a query string of its own on one request in five. So the default
five million lines have a million distinct requests.
"""

import argparse
import importlib
import random
import re
import statistics
import subprocess
import sys
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

from lab import DIRECT, HOTSEAT, ROOT, TOKEN, Cost, Lab, Server, call, free_port, lab, wait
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
    """The logs and the data directories, each made when a part first needs it."""

    def __init__(self, place: Lab, sample: Path, lines: int, earlier: Path | None) -> None:
        self.place, self.sample, self.lines, self.earlier, self.met = place, sample, lines, earlier, True

    def report(self, figure: str, target: str, met: bool) -> None:
        print(f"{figure} (target: {target}){'' if met else ' MISSED'}", flush=True)
        self.met &= met

    @cached_property
    def log(self) -> Path:
        return write_log(self.place.directory / "all.log", self.sample, self.lines)

    @cached_property
    def all_loaded(self) -> Cost:
        return self.load(HOTSEAT, "all", self.log)

    @cached_property
    def tenth_loaded(self) -> Cost:
        return self.load(HOTSEAT, "tenth", write_log(self.place.directory / "tenth.log", self.sample, self.lines // 10))

    def run(self, program: Path, name: str, *flags: object) -> Server:
        port = free_port()
        command = [program, "run", "--data-dir", self.place.directory / name, "--listen", f"127.0.0.1:{port}", *flags]
        return Server(self.place.start(command), f"http://127.0.0.1:{port}")

    def load(self, program: Path, name: str, log: Path) -> Cost:
        return self.run(program, name, "--tail", log, "--log-type", "nginx-access", "--until-idle").process.finish()

    def serve(self, program: Path, name: str, _loaded: Cost) -> Server:
        node = self.run(program, name)
        wait("the node answers", lambda: count(node, ""))
        return node


def ask(node: Server, command: str, *arguments: str) -> bytes:
    line = [str(HOTSEAT), command, "nginx-access", *arguments, "--node", node.url]
    return subprocess.run(line, capture_output=True, env={"HOTSEAT_TOKEN": TOKEN}, check=True).stdout


def count(node: Server, query: str, limit: int = 0, log_type: str = "nginx-access") -> int:
    parameters = urllib.parse.urlencode({"q": query, "limit": limit})
    return int(call(f"{node.url}/api/search/{log_type}?{parameters}", token=TOKEN)["count"])


def median_ms(clock: Callable[[], float], work: Callable[..., object], *arguments: object) -> float:
    """After one run to warm up. A process's CPU clock is coarse, so each reading spans three runs."""

    def reading() -> float:
        start = clock()
        for _ in range(3):
            work(*arguments)
        return (clock() - start) / 3 * 1000

    work(*arguments)
    return statistics.median(reading() for _ in range(3))


def loading(bench: Bench) -> None:
    rules = bench.place.directory / "rules"
    rules.write_text(f"version=2\n{RULE}")
    normalize: list[object] = ["sh", "-c", 'exec lognormalizer -r "$0" -e json >/dev/null', rules]
    peer, ours = bench.place.start(normalize, bench.log).finish().cpu, bench.all_loaded
    files = (bench.place.directory / "all").rglob("*")
    disk = sum(file.stat().st_size for file in files if file.is_file()) / bench.log.stat().st_size
    bench.report(f"load: {ours.cpu:.1f} CPU seconds, {ours.cpu / peer:.2f}x lognormalizer", "3x", ours.cpu <= 3 * peer)
    bench.report(f"disk: {disk:.3f} of the log", "0.4", disk <= 0.4)
    bench.report(f"loading: {ours.mebibytes:.0f} MiB", f"{MEMORY_LIMIT} MiB", ours.mebibytes < MEMORY_LIMIT)


def growth(bench: Bench) -> None:
    small, large = bench.tenth_loaded, bench.all_loaded
    figure = f"ten times the lines: {large.cpu / small.cpu:.1f}x the CPU, {large.seconds / small.seconds:.1f}x the time"
    bench.report(figure, "about 10x", large.cpu < 13 * small.cpu)
    figure = f"ten times the lines: {small.mebibytes:.0f} MiB, then {large.mebibytes:.0f} MiB"
    bench.report(figure, "no more", large.mebibytes < 1.25 * small.mebibytes)

    def last_hour(name: str, loaded: Cost, lines: int) -> float:
        node = bench.serve(HOTSEAT, name, loaded)
        since = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(START + lines // 20 - 3600))
        url = f"{node.url}/api/stats/nginx-access?by=response&since={since}"
        took = median_ms(time.monotonic, lambda: call(url, token=TOKEN))
        node.process.kill()
        return took

    short, long = last_hour("tenth", small, bench.lines // 10), last_hour("all", large, bench.lines)
    figure = f"the last hour: {short:.1f} ms, and {long:.1f} ms with ten times the history"
    bench.report(figure, "the same", long < 2 * short)


def analysis(bench: Bench) -> None:
    node, database = bench.serve(HOTSEAT, "all", bench.all_loaded), importlib.import_module("duckdb").connect()
    files = bench.place.directory / "all/index/events/nginx-access/*/*.parquet"
    database.execute(f"CREATE VIEW e AS FROM read_parquet('{files}', union_by_name = true)")
    for name, (flags, query) in STATS.items():
        ours = median_ms(node.process.cpu, ask, node, "stats", *flags.split())
        theirs = median_ms(time.process_time, lambda query: database.execute(query).fetchall(), query)
        bench.report(f"{name}: {ours:.0f} ms of CPU, DuckDB {theirs:.0f}", "1.5x at worst", ours <= 1.5 * theirs)
    node.process.kill()


def memory(bench: Bench) -> None:
    node = bench.serve(HOTSEAT, "all", bench.all_loaded)
    groups = call(f"{node.url}/api/stats/nginx-access?by=request&top=10", token=TOKEN)["groups"]
    peak = node.process.peak_mebibytes()
    bench.report(f"grouping by {groups:,} requests: {peak:.0f} MiB", f"{MEMORY_LIMIT} MiB", peak < MEMORY_LIMIT)
    node.process.kill()

    def is_answered(path: str) -> bool:
        request = urllib.request.Request(f"{node.url}/api/{path}", headers={"Authorization": f"Bearer {TOKEN}"})
        try:
            with DIRECT.open(request, timeout=300) as reply:
                return bool(reply.read())
        except urllib.error.HTTPError as error:
            if error.code != 503:
                raise
            return False

    for name, paths in {
        "searches for 10,000 events": ["search/nginx-access?limit=10000"] * 50,
        "searches and stats": ["search/nginx-access?limit=10000", "stats/nginx-access?by=clientip"] * 25,
    }.items():
        node = bench.serve(HOTSEAT, "all", bench.all_loaded)
        with ThreadPoolExecutor(len(paths)) as clients:
            answered = sum(clients.map(is_answered, paths))
        peak = node.process.peak_mebibytes()
        figure = f"50 {name} at once: {peak:.0f} MiB, {answered} answered and the rest refused"
        bench.report(figure, f"{MEMORY_LIMIT} MiB", peak < MEMORY_LIMIT)
        node.process.kill()


def searching(bench: Bench) -> None:
    with open(bench.log) as lines:
        first = lines.readline().split()
    searches = {
        "the newest 20": ("", 20),
        "count of response:404": ("response:404", 0),
        "a word in one line": (first[6].rpartition("=")[2], 20),
        "count of a common word": ("GOOGLEBOT", 0),
        "a word and a field": ("mozilla response:404", 20),
        "one client": (f"clientip:{first[0]}", 20),
        "one request": (f'request:"{first[6]}"', 20),
        "count of a word of a text field": ("agent:googlebot", 0),
    }
    earlier = bench.earlier
    old = bench.serve(earlier, "earlier", bench.load(earlier, "earlier", bench.log)) if earlier else None
    node = bench.serve(HOTSEAT, "all", bench.all_loaded)
    for name, (query, limit) in searches.items():
        ours = median_ms(time.monotonic, count, node, query, limit)
        if not old:
            print(f"{name}: {ours:.1f} ms")
            continue
        if count(node, query) != count(old, query):
            raise SystemExit(f"the two releases count `{query}` differently")
        theirs = median_ms(time.monotonic, count, old, query, limit)
        bench.report(f"{name}: {ours:.1f} ms, the earlier release {theirs:.1f}", "no slower", ours <= theirs)
    phrase = median_ms(time.monotonic, count, node, '"HTTP/1.1"')
    bench.report(f"a phrase in every line: {phrase:.0f} ms", "2 s", phrase <= 2000)
    for server in filter(None, [node, old]):
        server.process.kill()


def quiet_line(bench: Bench) -> None:
    log = bench.place.directory / "quiet.log"
    quiet = f'tasks.etl.quiet = {{ logType = "json", from.files = ["{log}"], to.index = true }}\n'
    backlog = f'tasks.etl.all = {{ logType = "nginx-access", from.files = ["{bench.log}"], to.index = true }}\n'

    def delay(node: Server, number: int) -> float:
        time.sleep(random.uniform(0.1, 0.3))
        with open(log, "a") as lines:
            lines.write(f'{{"message": "line{number}"}}\n')
        return wait("the line is found", lambda: count(node, f"line{number}", log_type="json"), step=0.02)

    for name, definitions in {"an idle node": quiet, "a node that loads a backlog": quiet + backlog}.items():
        log.write_text("")
        node = bench.place.node(definitions)
        delay(node, 0)
        delays = [delay(node, number) for number in range(1, 16)]
        figure = (
            f"a quiet line on {name}: searchable in {statistics.median(delays):.2f} s, at worst {max(delays):.2f} s"
        )
        bench.report(figure, "1 s", max(delays) <= 1)
        node.process.kill()


def many_log_types(bench: Bench, types: int = 200) -> None:
    parts = bench.place.directory / "parts"
    parts.mkdir()
    subprocess.run(["split", "-n", f"l/{types}", "-d", "-a", "3", bench.log, f"{parts}/"], check=True)
    definitions = ""
    for number in range(types):
        task = f'logType = "t{number}", from.files = ["{parts}/{number:03}"], to.index = true'
        definitions += f'logTypes.t{number}.extends = "nginx-access"\ntasks.etl.t{number} = {{ {task} }}\n'
    one, many = bench.all_loaded, bench.place.node(definitions, "--until-idle").process.finish()
    figure = f"{types} log types at once: {many.cpu / one.cpu:.2f}x the CPU of one, in {many.mebibytes:.0f} MiB"
    bench.report(figure, f"2x, {MEMORY_LIMIT} MiB", many.cpu <= 2 * one.cpu and many.mebibytes < MEMORY_LIMIT)


PARTS: dict[str, Callable[[Bench], None]] = {
    "load": loading,
    "growth": growth,
    "stats": analysis,
    "memory": memory,
    "search": searching,
    "quiet": quiet_line,
    "types": many_log_types,
}


def main() -> int:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument(
        "sample", type=Path, nargs="?", default=ROOT / "conf/sample-access.log", help="an access log"
    )
    arguments.add_argument("--lines", type=int, default=5_000_000)
    arguments.add_argument("--earlier", type=Path, help="the binary of an earlier release, to compare searches with")
    arguments.add_argument("--only", choices=PARTS, action="append", help="run this part; may be repeated")
    options = arguments.parse_args()
    with lab() as place:
        bench = Bench(place, options.sample, options.lines, options.earlier)
        for name in options.only or PARTS:
            PARTS[name](bench)
    return 0 if bench.met else 1


if __name__ == "__main__":
    sys.exit(main())
