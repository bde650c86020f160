#!/usr/bin/env python3
"""Measures the network inputs over loopback into an embedded stream, against rsyslog and against reading a file.

Needs Debian's rsyslog, and a limit of at least 2,048 open files.
"""

import argparse
import asyncio
import resource
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

from lab import DIRECT, Lab, Server, free_port, is_listening, lab, wait

SENDER_TOKEN = "for-senders"
LINES_PER_REQUEST = 1000
SENDERS = 1000
MEMORY_LIMIT = 200


def syslog_lines(count: int) -> list[bytes]:
    return [
        b"<30>Mar  1 10:%02d:%02d web%d shop[%d]: order %d paid by customer %d in %d ms, from 10.0.%d.%d\n"
        % (n // 60 % 60, n % 60, n % 20, 1000 + n % 50, n, n * 7919 % 100_000, n % 900, n % 250, n % 199)
        for n in range(count)
    ]


def json_lines(count: int) -> list[bytes]:
    return [
        b'{"@timestamp":"2026-03-01T10:%02d:%02dZ","level":"INFO","service":"shop","host":"web%d",'
        b'"message":"order %d paid by customer %d","took":%d,"trace_id":"%032x"}\n'
        % (n // 60 % 60, n % 60, n % 20, n, n * 7919 % 100_000, n % 900, n * 2**70 // 7919)
        for n in range(count)
    ]


def requests(path: str, lines: list[bytes], action: bytes = b"") -> list[bytes]:
    bodies = (
        b"".join(action + line for line in lines[first : first + LINES_PER_REQUEST])
        for first in range(0, len(lines), LINES_PER_REQUEST)
    )
    head = f"POST {path} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {SENDER_TOKEN}\r\nContent-Length: %d\r\n\r\n"
    return [head.encode() % len(body) + body for body in bodies]


async def send_syslog(port: int, lines: list[bytes]) -> None:
    _, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(b"".join(lines))
    writer.close()
    await writer.wait_closed()


async def send_http(port: int, pending: list[bytes]) -> None:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    for request in pending:
        status = b""
        while status != b"200":
            writer.write(request)
            head = (await reader.readuntil(b"\r\n\r\n")).lower()
            await reader.readexactly(int(head.partition(b"content-length: ")[2].split()[0]))
            if (status := head.split()[1]) not in (b"200", b"429"):
                raise SystemExit(head.decode())
    writer.close()


def send(protocol: str, port: int, items: list[bytes], senders: int) -> None:
    async def together() -> None:
        one = send_syslog if protocol == "syslog" else send_http
        await asyncio.gather(*(one(port, items[index::senders]) for index in range(senders)))

    asyncio.run(together())


def count(node: Server, metric: str) -> float:
    with DIRECT.open(f"{node.url}/metrics") as reply:
        return sum(float(line.split()[-1]) for line in reply.read().decode().splitlines() if line.startswith(metric))


def hotseat(place: Lab, protocol: str, items: list[bytes], lines: int, senders: int) -> tuple[float, float]:
    """The CPU seconds and peak MiB that it takes to put `lines` in a stream."""
    port = free_port()
    settings = f'inputs.http.token = "{SENDER_TOKEN}"\ninputs.syslog = {{ listen = "127.0.0.1:{port}", stream = "s" }}'
    node = place.node("", settings=settings)
    wait("the node is ready", lambda: DIRECT.open(f"{node.url}/readyz"))
    before = node.process.cpu()
    send(protocol, port if protocol == "syslog" else int(node.url.rpartition(":")[2]), items, senders)
    wait("every line is in the stream", lambda: count(node, "hotseat_input_events_total") == lines)
    cost = node.process.cpu() - before, node.process.peak_mebibytes()
    node.process.kill()
    return cost


def rsyslog(place: Lab, lines: list[bytes]) -> float:
    port = free_port()
    output, configuration = place.directory / f"rsyslog-{port}.log", place.directory / "rsyslog.conf"
    configuration.write_text(
        f'module(load="imptcp")\ninput(type="imptcp" address="127.0.0.1" port="{port}")\n'
        f'action(type="omfile" file="{output}")\n'
    )
    process = place.start(["/usr/sbin/rsyslogd", "-n", "-iNONE", "-f", configuration])
    wait("rsyslog listens", lambda: is_listening(port))
    before = process.cpu()
    send("syslog", port, lines, 1)
    wait("rsyslog has written every line", lambda: output.read_bytes().count(b"\n") >= len(lines), step=0.5)
    cpu = process.cpu() - before
    process.kill()
    output.unlink()
    return cpu


def from_file(place: Lab, log: Path, lines: int) -> float:
    """Like the inputs' figures, this leaves out the node's start."""
    log.rename(hidden := log.with_name("hidden"))
    node = place.node(f'[tasks.collect.t]\nlogType = "json"\nfrom.files = ["{log}"]\nto.stream = "s"\n')
    wait("the node is ready", lambda: DIRECT.open(f"{node.url}/readyz"))
    before = node.process.cpu()
    hidden.rename(log)
    wait("every line is in the stream", lambda: count(node, "hotseat_log_events_total") == lines)
    cpu = node.process.cpu() - before
    node.process.kill()
    return cpu


def median(measure: Callable[[], float]) -> float:
    return statistics.median(measure() for _ in range(3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=1_000_000)
    lines = parser.parse_args().lines
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    syslog, documents = syslog_lines(lines), json_lines(lines)
    loads = {
        "syslog": syslog,
        "plain HTTP": requests("/ingest/s", documents),
        "bulk": requests("/ingest/s/_bulk", documents, b'{"create":{"_index":"shop"}}\n'),
    }
    met = True
    with lab() as place:
        (log := place.directory / "app.log").write_bytes(b"".join(documents))
        peer, file = median(lambda: rsyslog(place, syslog)), median(lambda: from_file(place, log, lines))
        for name, items in loads.items():
            against, base, most = ("rsyslog to a file", peer, 1) if name == "syslog" else ("reading a file", file, 2)
            cpu = statistics.median(hotseat(place, name, items, lines, 1)[0] for _ in range(3))
            memory = hotseat(place, name, items, lines, SENDERS)[1]
            met &= cpu <= most * base and memory < MEMORY_LIMIT
            print(
                f"{name}: {cpu:.2f} CPU seconds for {lines:,} lines, {cpu / base:.2f} times {against} "
                f"(target: at most {most}); {memory:.0f} MiB with {SENDERS:,} senders (target: under {MEMORY_LIMIT})"
            )
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
