"""Usage: pingpong_test.py PINGPONG [unittest's arguments]"""

import subprocess
import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from support import ports

PINGPONG = sys.argv.pop(1)
KINDS = ["rc", "uc", "ud"]


def ours(kind, role, port, size=1000):
    return [PINGPONG, kind, role, f"127.0.0.1:{port}", str(size), "20"]


class Case(unittest.TestCase):
    def play(self, server_command, client_command, status=0):
        """Returns what the server and the client printed."""
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with subprocess.Popen(server_command, **options) as server:
            try:
                ports.await_listener(server)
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
                port = self.enterContext(ports.reserved_port())
                for output in self.play(ours(kind, "listen", port), ours(kind, "connect", port)):
                    self.assertIn("20 round trips of 1000 bytes", output)

    def test_a_longer_message_than_the_listener_expects_is_explained(self):
        port = self.enterContext(ports.reserved_port())
        outputs = self.play(ours("rc", "listen", port), ours("rc", "connect", port, 2000), 1)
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
                port = self.enterContext(ports.reserved_port())
                server, client = self.play(self.theirs(kind, port), ours(kind, "connect", port))
                self.assertIn("20 iters in", server)
                self.assertIn("20 round trips", client)

    def test_as_server(self):
        for kind in KINDS:
            with self.subTest(kind):
                port = self.enterContext(ports.reserved_port())
                command = [*self.theirs(kind, port), "127.0.0.1"]
                server, client = self.play(ours(kind, "listen", port), command)
                self.assertIn("20 round trips", server)
                self.assertIn("20 iters in", client)


if __name__ == "__main__":
    unittest.main(verbosity=2)
