"""Usage: pingpong_test.py PINGPONG [unittest's arguments]"""

import socket
import subprocess
import sys
import time
import unittest
from pathlib import Path

PINGPONG = sys.argv.pop(1)
KINDS = ["rc", "uc", "ud"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        return holder.getsockname()[1]


def is_listening(port):
    tables = [Path("/proc/net", name) for name in ["tcp", "tcp6"]]
    rows = [row.split() for t in tables if t.exists() for row in t.read_text().splitlines()]
    return any(row[1].endswith(f":{port:04X}") and row[3] == "0A" for row in rows)


def ours(kind, role, port, size=1000):
    return [PINGPONG, kind, role, f"127.0.0.1:{port}", str(size), "20"]


class Case(unittest.TestCase):
    def play(self, port, server_command, client_command, status=0):
        """Returns what the server and the client printed."""
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with subprocess.Popen(server_command, **options) as server:
            try:
                deadline = time.monotonic() + 60
                while server.poll() is None and not is_listening(port):
                    self.assertLess(time.monotonic(), deadline)
                    time.sleep(0.01)
                client = subprocess.run(client_command, timeout=60, check=False, **options)
                self.assertEqual(client.returncode, status, client.stdout)
                output = server.communicate(timeout=60)[0]
                self.assertEqual(server.returncode, status, output)
                return output, client.stdout
            finally:
                server.kill()


class WithItself(Case):
    def test_every_transport(self):
        for kind in KINDS:
            with self.subTest(kind):
                port = free_port()
                for output in self.play(port, ours(kind, "listen", port), ours(kind, "connect", port)):
                    self.assertIn("20 round trips of 1000 bytes", output)

    def test_a_longer_message_than_the_listener_expects_is_explained(self):
        port = free_port()
        outputs = self.play(port, ours("rc", "listen", port), ours("rc", "connect", port, 2000), 1)
        for output in outputs:
            self.assertIn("receive buffer", output)


@unittest.skipUnless(
    Path("/sys/class/infiniband/rxe0").exists(), "unmodified verbs programs need a kernel device"
)
class WithRdmaCore(Case):
    @staticmethod
    def theirs(kind, port):
        # GID 1 is the IPv4 one.
        return f"ibv_{kind}_pingpong -d rxe0 -g 1 -e -s 1000 -n 20 -p {port}".split()

    def test_as_client(self):
        for kind in KINDS:
            with self.subTest(kind):
                port = free_port()
                server, client = self.play(port, self.theirs(kind, port), ours(kind, "connect", port))
                self.assertIn("20 iters in", server)
                self.assertIn("20 round trips", client)

    def test_as_server(self):
        for kind in KINDS:
            with self.subTest(kind):
                port = free_port()
                command = [*self.theirs(kind, port), "127.0.0.1"]
                server, client = self.play(port, ours(kind, "listen", port), command)
                self.assertIn("20 round trips", server)
                self.assertIn("20 iters in", client)


if __name__ == "__main__":
    unittest.main(verbosity=2)
