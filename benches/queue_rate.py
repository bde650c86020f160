#!/usr/bin/env python3
"""How many jobs that do nothing are enqueued and finished each second on ZooKeeper, while 50,000 delayed ones wait.

Usage: queue_rate.py [RUNS [DELAYED]]. The nodes' CPU time is given beside ZooKeeper's.
Needs `cargo build --release --example job_handler` and Debian's zookeeper.
"""

import asyncio
import sys
import time

from lab import DIRECT, HOTSEAT, TOKEN, Server, ask_zookeeper, call, lab, wait

CLIENTS, CONCURRENCY = 128, 500
# No more than this many runs are enqueued but unfinished, so the rate is one that could go on for ever.
STEP = 10_000


async def enqueue(node: Server, count: int, body: str) -> None:
    host, port = node.url.removeprefix("http://").split(":")
    head = f"POST /api/jobs/nothing/trigger HTTP/1.1\r\nHost: {host}\r\nAuthorization: Bearer {TOKEN}\r\n"
    request, numbers = f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode(), iter(range(count))

    async def client() -> None:
        reader, writer = await asyncio.open_connection(host, int(port))
        for _ in numbers:
            writer.write(request)
            reply = await reader.readuntil(b"}")
            if not reply.startswith(b"HTTP/1.1 200"):
                raise SystemExit(reply.decode())
        writer.close()

    await asyncio.gather(*(client() for _ in range(CLIENTS)))


def total(nodes: list[Server], metric: str, label: str = "") -> int:
    pages = [DIRECT.open(f"{node.url}/metrics").read().decode() for node in nodes]
    lines = [line for page in pages for line in page.splitlines() if line.startswith(metric) and label in line]
    return sum(int(float(line.split()[-1])) for line in lines)


def main() -> None:
    runs, delayed = [*map(int, sys.argv[1:]), *[60_000, 50_000][len(sys.argv) - 1 :]]
    with lab() as place:
        zookeeper = place.zookeeper()
        job = f"[jobs.nothing]\napp = 'hotseat'\nhandler = 'count'\nparam = '0'\nconcurrency = {CONCURRENCY}"
        program, settings = HOTSEAT.parent / "examples/job_handler", "executors.token = 'for-executors'"
        nodes = [place.node(job, "-z", zookeeper.url, "--name", n, settings=settings, program=program) for n in "ab"]
        wait("both nodes register", lambda: len(call(f"{nodes[0].url}/api/executors", token=TOKEN)) == 2)

        def writes() -> int:
            return int(ask_zookeeper(zookeeper.url, "srvr").partition("Zxid: ")[2].split()[0], 16)

        def cpu() -> tuple[float, float]:
            return sum(node.process.cpu() for node in nodes), zookeeper.process.cpu()

        def await_finished(count: int) -> None:
            wait("runs finish", lambda: total(nodes, "hotseat_job_runs_total", "succeeded") >= count, step=0.05)

        began = time.monotonic()
        asyncio.run(enqueue(nodes[0], delayed, '{"delay": "1d"}'))
        wait("all are taken in", lambda: total(nodes, "hotseat_job_triggers_total") == delayed, step=0.05)
        print(f"{delayed} delayed runs enqueued: {delayed / (time.monotonic() - began):.0f} a second")

        began, written, used = time.monotonic(), writes(), cpu()
        for done in range(0, runs, STEP // 2):
            await_finished(done - STEP // 2)
            asyncio.run(enqueue(nodes[0], min(STEP // 2, runs - done), "{}"))
        await_finished(runs)
        seconds = time.monotonic() - began
        own, theirs = ((after - before) / runs * 1000 for before, after in zip(used, cpu(), strict=True))
        print(f"{runs} runs enqueued and finished: {runs / seconds:.0f} a second")
        print(f"  for each run: {(writes() - written) / runs:.2f} ZooKeeper transactions")
        print(f"  CPU for each run: {own:.2f} ms in the nodes, {own / theirs:.1f} times ZooKeeper's")
        print(f"  peak memory of a node: {max(node.process.peak_mebibytes() for node in nodes):.0f} MiB")

        began = time.monotonic()
        call(f"{nodes[0].url}/api/tasks/jobs/admin/handover", "POST", token=TOKEN)
        asyncio.run(enqueue(nodes[0], 1, "{}"))
        await_finished(runs + 1)
        print(f"a new admin reads the queue and finishes a run in {time.monotonic() - began:.1f} s")


if __name__ == "__main__":
    main()
