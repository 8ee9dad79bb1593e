"""Runs the README's, file-copy and key-value examples as a user would. EXAMPLES names their folder."""

import hashlib
import os
import random
import sys
import tempfile
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from support import ports, processes

EXAMPLES = Path(os.environ["EXAMPLES"])
os.environ["VERBENA_SECRET"] = "a secret for the examples' tests"
PATIENCE = 120


class Example(unittest.TestCase):
    program = ""

    def start(self, *words):
        return processes.start(self, [EXAMPLES / self.program, *words])

    def listen(self, command, *words):
        process = self.start(command, "127.0.0.1:0", *words)
        line = process.stdout.readline()
        self.assertRegex(line, r"^listening on 127.0.0.1:\d+$")
        return process, line.split()[-1]

    def succeeds(self, process):
        output, errors = process.communicate(timeout=PATIENCE)
        self.assertEqual(process.returncode, 0, errors)
        return output, errors

    def fails(self, process, words):
        output, errors = process.communicate(timeout=PATIENCE)
        self.assertEqual((process.returncode, output), (1, ""), errors)
        self.assertIn(words, errors)


class Hello(Example):
    program = "hello"

    def test_the_client_reads_the_servers_table(self):
        with ports.reserved_port() as port:
            address = f"127.0.0.1:{port}"
            client, server = self.start(address), self.start(address, "serve")
            self.assertEqual(self.succeeds(client)[0], "42\n")
            self.succeeds(server)


class CopyFile(Example):
    program = "copy_file"

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.original, self.copy = self.folder / "original", self.folder / "copy"

    def test_the_copy_and_both_checksums_are_right(self):
        for size in [0, 3_000_001]:
            with self.subTest(size=size):
                contents = random.Random(size).randbytes(size)
                checksum = hashlib.blake2b(contents, digest_size=32).hexdigest()
                self.original.write_bytes(contents)
                receiver, address = self.listen("receive", self.copy)
                sender = self.start("send", address, self.original)
                for process, path in [(sender, self.original), (receiver, self.copy)]:
                    output, bar = self.succeeds(process)
                    self.assertEqual(output, f"{checksum}  {path}\n")
                    self.assertTrue(bar.endswith("#] 100%\n"), bar)
                self.assertEqual(self.copy.read_bytes(), contents)
                self.copy.unlink()

    def test_an_existing_file_is_kept(self):
        self.copy.write_text("precious")
        self.fails(self.start("receive", "127.0.0.1:0", self.copy), "exists already")
        self.assertEqual(self.copy.read_text(), "precious")

    def test_a_sender_that_dies_leaves_no_file(self):
        self.original.touch()
        os.truncate(self.original, 1 << 40)
        receiver, address = self.listen("receive", self.copy)
        sender = self.start("send", address, self.original)
        receiver.stderr.read(10)  # The bar has appeared.
        sender.kill()
        self.fails(receiver, "receive from")
        self.assertEqual(list(self.folder.iterdir()), [self.original])


class KeyValue(Example):
    program = "key_value"

    def setUp(self):
        _, self.address = self.listen("serve")

    def client(self, command, *words):
        return self.start(command, self.address, *words)

    def result(self, command, *words):
        return self.succeeds(self.client(command, *words))[0].removesuffix("\n")

    def test_a_value_is_there_for_the_next_client(self):
        self.fails(self.client("get", "colour"), "no such key")
        self.result("put", "colour", "dark green")
        self.result("put", "colour", "red")
        self.result("put", "k" * 56, "v" * 192)
        self.assertEqual(self.result("get", "colour"), "red")
        self.assertEqual(self.result("get", "k" * 56), "v" * 192)

    def test_clients_that_add_at_once_lose_no_update(self):
        count = 5000 if os.environ.get("VERBENA_DEVICE", "shm0") == "shm0" else 50
        for client in [self.client("add", "visits", *["1"] * count) for _ in range(3)]:
            self.succeeds(client)
        self.assertEqual(self.result("get", "visits"), str(3 * count))

    def test_bad_input_is_named_and_leaves_the_row_as_it_was(self):
        self.result("put", "colour", "red")
        self.fails(self.client("put", "colour", "v" * 193), "longer than 192")
        self.fails(self.client("add", "colour", "1"), '"red" is not')
        self.assertEqual(self.result("get", "colour"), "red")


if __name__ == "__main__":
    unittest.main()
