"""Times Verbena's Channel beside perftest on an RDMA device, on this host or between two.

They run in turn, with their defaults, the same depth of queue, and ordinary memory that nobody
touches. A ratio above 1 means that Verbena is faster. The other host needs perftest, and Verbena's
command line at the same path. While it waits for its client, perftest listens on all addresses.
"""

import argparse
import contextlib
import json
import os
import secrets
import shlex
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from statistics import median

from model import BUILD, byte_size, positive, size_text
from perftest import perftest, perftest_mean_us
from results import figure_text
from sampling import Failure
from table import markdown_line

TESTS = ["send-lat", "send-bw", "write-lat", "write-bw", "read-lat", "read-bw", "atomic-lat"]
PERFTEST_DEPTH = 128
PERFTEST_PORT = 18515
PATIENCE_S = 120

# Takes the secret from its input, which `ps` does not show, and ends the server when that closes.
SERVE = """
read -r VERBENA_SECRET; export VERBENA_SECRET; exec 3<&0
"$@" </dev/null & server=$!
(read -r _ <&3; kill $server) >/dev/null 2>&1 &
wait $server
"""


class Hosts:
    """This one, which runs the clients, and the one that runs the servers."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.environment = os.environ | {"VERBENA_SECRET": secrets.token_hex(32)}
        name = arguments.address or (arguments.host or "127.0.0.1").rpartition("@")[2]
        try:
            self.address = socket.gethostbyname(name)
        except OSError as error:
            raise Failure(f"{name!r} has no IPv4 address: {error}. See --address.") from error
        self.port = arguments.port or PERFTEST_PORT
        if not arguments.port and not arguments.host:
            # Held and not listened on, so that the kernel gives it to nobody but perftest.
            self.holder = socket.socket()
            self.holder.bind((self.address, 0))
            self.holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            self.port = self.holder.getsockname()[1]

    @contextlib.contextmanager
    def serve(self, command: list[str]) -> Iterator[subprocess.Popen[str]]:
        if gid_index := os.environ.get("VERBENA_GID_INDEX"):
            command = ["env", f"VERBENA_GID_INDEX={gid_index}", *command]
        command = ["sh", "-c", SERVE, "sh", *command]
        if self.arguments.host:
            command = [*shlex.split(self.arguments.ssh), self.arguments.host, shlex.join(command)]
        pipe = subprocess.PIPE
        with subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, text=True
        ) as server:
            try:
                print(self.environment["VERBENA_SECRET"], file=server.stdin, flush=True)
                yield server
            finally:
                with contextlib.suppress(BrokenPipeError):
                    server.stdin.close()
                server.stdout.read()

    def call(self, command: list[str]) -> subprocess.CompletedProcess[str]:
        timeout = PATIENCE_S + 20 * self.arguments.seconds
        return subprocess.run(
            command, env=self.environment, capture_output=True, text=True, timeout=timeout
        )

    def verbena_us(self, test: str, size: int) -> float:
        arguments = self.arguments
        bench = [arguments.verbena, "bench", test, f"--size={size}", "--json"]
        bench += ["--memory=caller", "--payload=idle"]
        bench += [f"--window={PERFTEST_DEPTH}"] * test.endswith("-bw")
        listen = [f"--device={arguments.remote_device}", f"--listen={self.address}:0"]
        with self.serve(bench + listen) as server:
            said = ""
            while not (line := server.stdout.readline()).startswith("Listening on "):
                if not line:
                    raise Failure(f"Verbena's server did not start:\n{said}")
                said += line
            connect = [f"--device={arguments.device}", f"--connect={line.split()[-1]}"]
            client = self.call([*bench, *connect, f"--seconds={arguments.seconds}"])
        if client.returncode != 0:
            raise Failure(f"Verbena's client failed:\n{client.stderr}")
        return json.loads(client.stdout)[0]["mean_us"]

    def perftest_us(self, test: str, size: int, count: int) -> float:
        operation, measure = test.split("-")

        def command(device: str) -> list[str]:
            name, _, port = device.partition(":")
            tool = perftest(operation, measure, size, count)
            tool += [f"-d{name}", f"-i{port or 1}", f"-p{self.port}"]
            if gid_index := os.environ.get("VERBENA_GID_INDEX"):
                tool.append(f"-x{gid_index}")
            return [self.arguments.verbena, "run", "--"] * (name == "shm0") + tool

        with self.serve(command(self.arguments.remote_device)) as server:
            # perftest does not say when it listens, and takes any connection for its client.
            end = time.monotonic() + PATIENCE_S
            while (client := self.call([*command(self.arguments.device), self.address])).returncode:
                if server.poll() is not None:
                    raise Failure(f"perftest failed:\n{client.stderr}{server.stdout.read()}")
                if "Couldn't connect" not in client.stderr or time.monotonic() > end:
                    raise Failure(f"perftest's client failed:\n{client.stderr}")
                time.sleep(0.1)
        return perftest_mean_us(measure, client.stdout)

    def play_round(self, test: str, size: int) -> tuple[float, float]:
        """perftest counts messages and not time, so it is given as many as Verbena moved."""
        ours = self.verbena_us(test, size)
        count = min(max(int(self.arguments.seconds * 1e6 / ours), 2 * PERFTEST_DEPTH), 5_000_000)
        return ours, self.perftest_us(test, size, count)


def first_active_device(verbena: str) -> str:
    listing = subprocess.run([verbena, "devices", "--json"], check=True, stdout=subprocess.PIPE)
    for device in json.loads(listing.stdout):
        for port in device["ports"]:
            if port["state"] == "active" and not device["embedded"]:
                return f"{device['name']}:{port['number']}"
    raise Failure("this host has no active RDMA port. For shared memory, see scripts/compare.")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/compare-nic", description=__doc__)
    add = parser.add_argument
    add("host", nargs="?", help="the other host, as ssh takes it; without it, both sides run here")
    add("--device", metavar="NAME[:PORT]", help="without it, the first active port")
    add("--remote-device", metavar="NAME[:PORT]", help="the server's, if it has another name")
    add("--address", help="of the other host, if its name for ssh does not resolve")
    add("--ssh", default="ssh", metavar="COMMAND", help="runs a command there (%(default)s)")
    add("--verbena", default=f"{BUILD}/bin/verbena", metavar="PATH", help="on both hosts")
    add("--port", type=positive, help=f"perftest's: {PERFTEST_PORT}, or on one host a free one")
    add("--test", nargs="+", choices=TESTS, default=TESTS, metavar="TEST", help=", ".join(TESTS))
    add("--size", nargs="+", type=byte_size, default=[8, 4096, 65536], help="(8 4K 64K)")
    add("--rounds", type=positive, default=3, help="for each row (%(default)s)")
    add("--seconds", type=float, default=0.5, help="for each program in a round (%(default)s)")
    arguments = parser.parse_args()
    arguments.device = arguments.device or first_active_device(arguments.verbena)
    arguments.remote_device = arguments.remote_device or arguments.device
    return arguments


def main() -> None:
    arguments = parse_arguments()
    hosts = Hosts(arguments)
    heads = ["test", "size", f"Verbena on {arguments.device}", "perftest", "speed ratio"]
    print(markdown_line(heads), markdown_line(["---"] * len(heads)), sep="\n", flush=True)
    for test in arguments.test:
        for size in [8] if test == "atomic-lat" else arguments.size:
            rounds = [hosts.play_round(test, size) for _ in range(arguments.rounds)]
            figures = [figure_text(test, size, median(times)) for times in zip(*rounds)]
            ratio = median(theirs / ours for ours, theirs in rounds)
            print(markdown_line([test, size_text(size), *figures, f"{ratio:.2f}x"]), flush=True)


if __name__ == "__main__":
    try:
        main()
    except (Failure, OSError, subprocess.SubprocessError) as failure:
        sys.exit(f"compare-nic: {failure}")
    except KeyboardInterrupt:
        sys.exit(130)
