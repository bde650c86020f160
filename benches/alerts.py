#!/usr/bin/env python3
"""What 1,000 alerts cost on a quiet index, beside the same node with none. Needs `cargo build --release`."""

import time

from lab import DIRECT, ROOT, TOKEN, Server, call, lab, wait

ALERTS, SECONDS = 1000, 120


def share_of_a_core(node: Server, seconds: int) -> float:
    before = node.process.cpu()
    time.sleep(seconds)
    return (node.process.cpu() - before) / seconds


def measured(node: Server) -> int:
    """How many alerts have a value, which one that cannot be checked has not."""
    with DIRECT.open(f"{node.url}/metrics") as page:
        return sum(line.startswith(b"hotseat_alert_value{") for line in page)


def main() -> None:
    with lab() as place:
        sample = next((ROOT / "conf").rglob("*access*.log"))
        node = place.node("", "--tail", str(sample), "--log-type", "nginx-access")
        tasks = f"{node.url}/api/tasks"
        wait("the sample is indexed", lambda: any(task["lag"] == 0 for task in call(tasks, token=TOKEN)))
        idle = share_of_a_core(node, 20)
        alert = {"logType": "nginx-access", "above": 100}
        alerts = {f"alert-{number}": alert | {"query": f"response:{number}"} for number in range(ALERTS)}
        call(f"{node.url}/api/apply", "POST", {"alerts": alerts}, TOKEN)
        wait("all are checked", lambda: measured(node) == ALERTS, step=1)
        time.sleep(10)
        print(f"{ALERTS} alerts: {share_of_a_core(node, SECONDS):.1%} of a core, against {idle:.1%} with none")


if __name__ == "__main__":
    main()
