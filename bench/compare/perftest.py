"""Runs Debian's perftest on shm0, or ucx_perftest, behind the arguments of `verbena bench`.

Both listen on all addresses, so this needs a network of its own: `unshare -rn`.
"""

import argparse
import json
import os
import re
import subprocess
import time
from pathlib import Path

from model import BUILD


def perftest(operation: str, measure: str, size: int, count: int) -> list[str]:
    """With its defaults, but for printing one figure, and not searching a stream for its peak."""
    figure = "latency" if measure == "lat" else "message_rate"
    tool = [f"ib_{operation}_{measure}", "-F", f"-n{count}", f"--output={figure}"]
    return [*tool, *[f"-s{size}"] * (operation != "atomic"), *["--noPeak"] * (measure == "bw")]


def perftest_mean_us(measure: str, output: str) -> float:
    figure = float(output.split()[-1])
    return figure if measure == "lat" else 1 / figure


def ucx_perftest(measure: str, size: int, count: int) -> list[str]:
    """The one that came with the UCX of the build."""
    found = re.search(r"^ucx_DIR:\w+=(.*)/lib/", (BUILD / "CMakeCache.txt").read_text(), re.M)
    program = f"{found[1]}/bin/ucx_perftest" if found else "ucx_perftest"
    return [program, f"-ttag_{measure}", f"-s{size}", f"-n{count}", f"-w{count // 10}", "-v", "-f"]


def client_output(command: list[str]) -> str:
    server_core, client_core, *_ = map(str, sorted(os.sched_getaffinity(0)))
    subprocess.run(["env", "PATH=/usr/sbin:/sbin:/usr/bin", "ip", "link", "set", "lo", "up"], check=True)
    with subprocess.Popen(["taskset", "-c", server_core, *command], stdout=subprocess.DEVNULL) as server:
        try:
            tables = list(Path("/proc/net").glob("tcp*"))
            while server.poll() is None and not any(":0000 0A " in t.read_text() for t in tables):
                time.sleep(0.005)
            client = ["taskset", "-c", client_core, *command, "127.0.0.1"]
            return subprocess.run(client, check=True, text=True, stdout=subprocess.PIPE).stdout
        finally:
            server.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tool", choices=["perftest", "ucx_perftest"])
    parser.add_argument("test", help="as ib-send-lat")
    parser.add_argument("--size", type=int, required=True)
    parser.add_argument("--seconds", type=float, required=True)
    arguments, _ = parser.parse_known_args()
    _, operation, measure = arguments.test.split("-")
    # Neither tool can run for a fraction of a second, so guess how many messages that is.
    guessed_us = (0.3 if measure == "lat" else 0.05) + arguments.size / 20e3
    count = max(100, int(arguments.seconds * 1e6 / guessed_us))

    if arguments.tool == "perftest":
        on_shm0 = [f"{BUILD}/bin/verbena", "run", "--"]
        output = client_output(on_shm0 + perftest(operation, measure, arguments.size, count))
        mean_us = perftest_mean_us(measure, output)
    else:
        messages_per_s = client_output(ucx_perftest(measure, arguments.size, count)).split(",")[-1]
        mean_us = 1e6 / float(messages_per_s)
    print(json.dumps([{"mean_us": mean_us, "device": arguments.tool}], indent=1))


if __name__ == "__main__":
    main()
