#!/usr/bin/env python3
"""Times `hotseat parse` beside lognormalizer and java.util.regex, on a million lines of each workload.

Usage: benches/parse.py [ACCESS_LOG]

Needs a release build, and Debian's liblognorm-utils, default-jdk-headless and libjackson2-databind-java.
An access log in the combined format is repeated up to a million lines; without one, lines are generated.
"""

import itertools
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from lab import HOTSEAT, lab

LINES = 1_000_000
ROUNDS = 3
# Elapsed time varies more than CPU time.
ELAPSED_ROUNDS = 11
JACKSON = [f"/usr/share/java/jackson-{part}.jar" for part in ("core", "databind", "annotations")]

ACCESS_TIME = "dd/MMM/yyyy:HH:mm:ss Z"
SYSLOG_TIME = "MMM dd HH:mm:ss"
SYSLOG = ["%{SYSLOGBASE} %{GREEDYDATA:message}"]
TEN = [
    "%{SYSLOGBASE} " + tail
    for tail in (
        "Failed password for %{USERNAME:user} from %{IP:client} port %{INT:port} ssh2",
        "Invalid user %{USERNAME:user} from %{IP:client} port %{INT:port}",
        "Connection closed by %{IP:client} port %{INT:port}",
        "Received disconnect from %{IP:client} port %{INT:port}:%{INT:code}: %{GREEDYDATA:reason}",
        r"pam_unix\(%{DATA:service}\): session %{WORD:state} for user %{USERNAME:user}",
        r"\(%{USERNAME:user}\) CMD \(%{GREEDYDATA:command}\)",
        " *%{USERNAME:user} : TTY=%{NOTSPACE:tty} ; PWD=%{DATA:directory} ; COMMAND=%{GREEDYDATA:command}",
        r"connect from %{HOSTNAME:peer}\[%{IP:client}\]",
        "Started %{GREEDYDATA:unit}",
        "Accepted %{WORD:method} for %{USERNAME:user} from %{IP:client} port %{INT:port} ssh2",
    )
]
PIPELINE = """filter {
  grok { match => { "message" => "^%{COMBINEDAPACHELOG}$" } }
  date { match => ["timestamp", "dd/MMM/yyyy:HH:mm:ss Z"] }
  mutate { convert => { "response" => "integer" "bytes" => "integer" } add_field => { "env" => "prod" } }
  if [response] >= 400 { mutate { add_tag => ["error"] } }
}
"""
RULE = (
    'rule=:%clientip:word% %ident:word% %auth:word% [%timestamp:char-to:]%] "%verb:word% %request:word% '
    'HTTP/%httpversion:float%" %response:NUMBER% BYTES "%referrer:char-sep:"%" "%agent:char-sep:"%"\n'
)


@dataclass
class Cost:
    cpu: float
    wall: float


def address(rng: random.Random) -> str:
    return ".".join(str(rng.randrange(1, 255)) for _ in range(4))


def access_lines(rng: random.Random) -> Iterator[str]:
    words = ["articles", "images", "static", "search", "2024", "catalogue", "a", "release-notes", "index.html"]
    agents = [
        "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/120.0.0.0 Safari/537.36",
        "Mozilla/5.0 (Windows NT 10.0; Win64; x64; rv:121.0) Gecko/20100101 Firefox/121.0",
        "curl/8.5.0",
    ]
    for second in range(10_000):
        stamp = time.strftime("%d/%b/%Y:%H:%M:%S +0000", time.gmtime(1_700_000_000 + second))
        path = "/" + "/".join(rng.choices(words, k=rng.randrange(1, 8)))
        status, size = rng.choice([(200, str(rng.randrange(100_000)))] * 9 + [(304, "-")])
        referrer = rng.choice(["-", f"https://www.example.com{path}"])
        yield f'{address(rng)} - - [{stamp}] "GET {path} HTTP/1.1" {status} {size} "{referrer}" "{rng.choice(agents)}"'


def syslog_lines(rng: random.Random) -> Iterator[str]:
    for second in range(10_000):
        stamp = time.strftime("%b %d %H:%M:%S", time.gmtime(1_700_000_000 + second))
        user, method = rng.choice(["deploy", "root", "backup"]), rng.choice(["publickey", "password"])
        message = f"Accepted {method} for {user} from {address(rng)} port {rng.randrange(1024, 65536)} ssh2"
        yield f"{stamp} web{rng.randrange(40)} sshd[{rng.randrange(1, 99999)}]: {message}"


def dictionary() -> str:
    """The built-in patterns, from the source of the crate that supplies them."""
    cargo = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo"))
    patterns = max(cargo.glob("registry/src/*/grok-*/patterns"))
    return "\n".join((patterns / f"{name}.pattern").read_text() for name in ("grok", "httpd"))


class Bench:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.dictionary = self.write("patterns", dictionary())
        self.classes = ":".join([str(directory), *JACKSON])
        source = Path(__file__).with_name("ParseBaseline.java")
        subprocess.run(
            ["javac", "-Xlint:all,-path", "-Werror", "-cp", self.classes, "-d", directory, source], check=True
        )

    def write(self, name: str, text: str) -> str:
        (self.directory / name).write_text(text)
        return str(self.directory / name)

    def log(self, name: str, lines: Iterable[str]) -> str:
        with open(self.directory / name, "w") as log:
            log.writelines(f"{line}\n" for line in itertools.islice(itertools.cycle(lines), LINES))
        return log.name

    def java(self, patterns: list[str], dates: str) -> list[str]:
        return ["java", "-cp", self.classes, "ParseBaseline", self.dictionary, dates, *patterns]

    def lognormalizer(self) -> list[str]:
        rules = "".join(RULE.replace("BYTES", size) for size in ("%bytes:NUMBER%", "-"))
        rulebase = self.write("rulebase", "version=2\n" + rules.replace("NUMBER", 'number{"format":"number"}'))
        return ["lognormalizer", "-r", rulebase, "-e", "json"]

    def grok(self, name: str, patterns: list[str], dates: str, numbers: list[str]) -> list[str]:
        log_type = {
            "grok": [f"^{pattern}$" for pattern in patterns],
            "timestamp": {"field": "timestamp", "formats": [dates]},
            "fields": dict.fromkeys(numbers, "long"),
        }
        definitions = self.write(f"{name}.json", json.dumps({"logTypes": {name: log_type}}))
        return hotseat("--definitions", definitions, "--log-type", name)

    def morphline(self) -> list[str]:
        commands = [
            {"readLine": {"charset": "UTF-8"}},
            {"grok": {"dictionaryFiles": [self.dictionary], "expressions": {"message": "%{COMBINEDAPACHELOG}"}}},
            {"convertTimestamp": {"inputFormats": [ACCESS_TIME]}},
        ]
        return hotseat("--morphline", self.write("access.conf", json.dumps({"morphlines": [{"commands": commands}]})))

    def run(self, command: list[str], log: str) -> Cost:
        with open(log, "rb") as source, tempfile.TemporaryFile(dir=self.directory) as out:
            began = time.monotonic()
            process = subprocess.Popen(command, stdin=source, stdout=out, stderr=subprocess.DEVNULL)
            usage = os.wait4(process.pid, 0)[2]
            cost = Cost(usage.ru_utime + usage.ru_stime, time.monotonic() - began)
            out.seek(0)
            events = sum(b'timestamp"' in line for line in out)
        if events < 0.99 * LINES:
            sys.exit(f"{command} parsed only {events} of {LINES} lines")
        return cost

    def compare(self, log: str, commands: dict[str, list[str]], times: int = ROUNDS) -> dict[str, Cost]:
        """The median cost of each command, over rounds that interleave them."""
        rounds = [{name: self.run(command, log) for name, command in commands.items()} for _ in range(times)]
        return {
            name: Cost(
                statistics.median(costs[name].cpu for costs in rounds),
                statistics.median(costs[name].wall for costs in rounds),
            )
            for name in commands
        }


def hotseat(*arguments: str, threads: int = 1) -> list[str]:
    return [str(HOTSEAT), "parse", "--threads", str(threads), *arguments]


def report(work: str, costs: dict[str, Cost], ours: str) -> None:
    peers = [peer for peer in ("lognormalizer", "Java") if peer in costs]
    ratios = [f"{costs[peer].cpu / costs[ours].cpu:.1f} times {peer} ({costs[peer].cpu:.2f} s)" for peer in peers]
    print(f"{work:<32} {costs[ours].cpu:.2f} CPU s, {', '.join(ratios)}", flush=True)


def main(bench: Bench) -> None:
    rng = random.Random(1)
    log = bench.log("access.log", Path(sys.argv[1]).read_text().splitlines() if sys.argv[1:] else access_lines(rng))
    commands = {
        "lognormalizer": bench.lognormalizer(),
        "Java": bench.java(["%{COMBINEDAPACHELOG}"], ACCESS_TIME),
        "nginx-access": hotseat("--log-type", "nginx-access"),
        "%{COMBINEDAPACHELOG}": bench.grok("access", ["%{COMBINEDAPACHELOG}"], ACCESS_TIME, ["response", "bytes"]),
        "morphline": bench.morphline(),
        "Logstash pipeline": hotseat("--logstash", bench.write("logstash.conf", PIPELINE)),
        "grok alone": hotseat("--grok", "^%{COMBINEDAPACHELOG}$"),
    }
    costs = bench.compare(log, commands)
    for name in ("nginx-access", "%{COMBINEDAPACHELOG}", "morphline", "Logstash pipeline"):
        report(f"access log, {name}", costs, name)
    alone = costs["grok alone"].cpu
    for name in ("morphline", "Logstash pipeline"):
        print(f"{name:<32} {costs[name].cpu / alone:.2f} times the CPU of its grok pattern alone ({alone:.2f} s)")
    commands = {"one": commands["nginx-access"], "two": hotseat("--log-type", "nginx-access", threads=2)}
    one, two = (cost.wall for cost in bench.compare(log, commands, ELAPSED_ROUNDS).values())
    print(f"{'access log, two threads':<32} {two:.2f} s elapsed, {one / two:.2f} times one thread ({one:.2f} s)")

    log = bench.log("syslog", syslog_lines(rng))
    commands = {
        "Java": bench.java(SYSLOG, SYSLOG_TIME),
        "syslog": hotseat("--log-type", "syslog"),
        "%{SYSLOGBASE}": bench.grok("one", SYSLOG, SYSLOG_TIME, ["pid"]),
    }
    costs = bench.compare(log, commands)
    for name in ("syslog", "%{SYSLOGBASE}"):
        report(f"syslog lines, {name}", costs, name)

    commands = {"Java": bench.java(TEN, SYSLOG_TIME), "ten": bench.grok("ten", TEN, SYSLOG_TIME, ["pid"])}
    report("ten patterns, the last matches", bench.compare(log, commands), "ten")


if __name__ == "__main__":
    with lab() as place:
        main(Bench(place.directory))
