"""`verbena devices`, `verbena bench` and the frame around them. VERBENA names the program."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from support import processes

VERBENA = os.environ["VERBENA"]
DEVICE = os.environ.get("VERBENA_DEVICE", "shm0")
os.environ.update(VERBENA_DEVICE=DEVICE, VERBENA_SECRET="a secret for the command line's tests")
PATIENCE = 120
BRIEF = ["--seconds", "0.005"]
KEYS = "test device size memory payload mean_us p50_us p99_us messages_per_s".split()
SIZED_TESTS = ["send-lat", "send-bw", "write-lat", "write-bw", "read-lat", "read-bw"]
SIZED_TESTS += ["uc-bw", "srq-bw"]


def verbena(*words, **variables):
    return subprocess.run(
        [VERBENA, *map(str, words)],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )


class Case(unittest.TestCase):
    def output(self, *words):
        result = verbena(*words)
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        return result.stdout

    def bench(self, *words):
        return json.loads(self.output("bench", *words, *BRIEF, "--json"))

    def start(self, *words):
        return processes.start(self, [VERBENA, *words])

    def listen(self, *words):
        listener = self.start("bench", *words, "--listen", "127.0.0.1:0")
        line = listener.stderr.readline()
        self.assertRegex(line, r"^Listening on 127.0.0.1:\d+$")
        return listener, line.split()[-1]

    def assert_fails(self, result, status, *words):
        self.assertEqual((result.returncode, result.stdout), (status, ""), result.stderr)
        for word in words:
            self.assertIn(word, result.stderr)

    def assert_row(self, row, test, size, memory="owned", payload="live"):
        self.assertEqual(list(row), KEYS)
        self.assertEqual(list(row.values())[:5], [test, DEVICE, size, memory, payload])
        self.assertAlmostEqual(row["mean_us"] * row["messages_per_s"], 1e6, places=3)
        self.assertLessEqual(row["p50_us"], row["p99_us"])
        self.assertGreater(row["p99_us"], 0)


class OnDevice(Case):
    def test_devices_lists_the_device_with_an_active_port(self):
        devices = {device["name"]: device for device in json.loads(self.output("devices", "--json"))}
        self.assertTrue(devices["shm0"]["embedded"])
        self.assertIn("atomic", " ".join(devices[DEVICE]["features"]))
        (port,) = devices[DEVICE]["ports"]
        self.assertEqual((port["number"], port["state"], port["mtu"]), (1, "active", 4096))
        self.assertIn(port["best_gid"], port["gids"])
        self.assertRegex(self.output("devices"), rf"\n{DEVICE} +1 +active .*{port['best_gid']['gid']}")

    def test_every_test_moves_checked_data_in_both_kinds_of_memory(self):
        for test in SIZED_TESTS:
            for memory, size in [("owned", 8), ("caller", 70001)]:
                with self.subTest(test=test, memory=memory):
                    (row,) = self.bench(test, "--size", size, "--memory", memory)
                    self.assert_row(row, test, size, memory)

    def test_messages_move_checked_data_in_ordinary_memory(self):
        for test in ["message-lat", "message-bw"]:
            for size in [8, 70001]:
                with self.subTest(test=test, size=size):
                    (row,) = self.bench(test, "--size", size)
                    self.assert_row(row, test, size, "caller")

    def test_atomics_count_right_in_both_kinds_of_memory(self):
        for memory in ["owned", "caller"]:
            (row,) = self.bench("atomic-lat", "--memory", memory)
            self.assert_row(row, "atomic-lat", 8, memory)

    def test_datagrams_go_up_to_the_mtu_and_no_further(self):
        for memory, size in [("owned", 1), ("caller", 4096)]:
            (row,) = self.bench("ud-lat", "--size", size, "--memory", memory, "--window", 2)
            self.assert_row(row, "ud-lat", size, memory)
        self.assert_fails(verbena("bench", "ud-lat", "--size", 4097), 1, "MTU of 4096")
        self.assert_fails(verbena("bench", "ud-lat", "--window", 1), 1, "window of 1")

    def test_two_separate_commands_print_the_same_figures(self):
        words = ["write-bw", "--size", "4K", "--json", *BRIEF]
        listener, address = self.listen(*words)
        printed = self.output("bench", *words, "--connect", address)
        self.assertEqual(listener.communicate(timeout=PATIENCE), (printed, ""))
        self.assertEqual(listener.returncode, 0)
        self.assert_row(json.loads(printed)[0], "write-bw", 4096)


class Options(Case):
    def test_without_a_size_it_sweeps(self):
        lines = self.output("bench", "send-lat", *BRIEF).splitlines()
        self.assertEqual(lines[0], f"send-lat on {DEVICE}, owned memory, live payload")
        sizes = [int(line.split()[0]) for line in lines[2:]]
        self.assertEqual(sizes, [8, 64, 512, 4096, 65536, 1048576])

    def test_a_row_is_printed_before_the_next_size_is_done(self):
        sweep = self.start("bench", "send-bw", "--seconds", "1")
        rows = [sweep.stdout.readline() for _ in range(3)]
        self.assertEqual(rows[2].split()[0], "8")
        sweep.kill()
        self.assertNotIn("1048576", sweep.stdout.read())

    def test_odd_sizes_and_windows_work(self):
        for test in SIZED_TESTS:
            for size, window in [(1, 1), (1, 256), (63, 5), (1000, 1024)]:
                with self.subTest(test=test, size=size, window=window):
                    (row,) = self.bench(test, "--size", size, "--window", window)
                    self.assert_row(row, test, size)

    def test_an_idle_payload_works(self):
        for test in SIZED_TESTS:
            (row,) = self.bench(test, "--size", "1K", "--payload", "idle")
            self.assert_row(row, test, 1024, payload="idle")

    def test_a_size_with_leading_zeros_is_decimal(self):
        self.assertEqual(self.bench("send-bw", "--size", "0100")[0]["size"], 100)

    def test_it_works_on_one_processor(self):
        allowed = os.sched_getaffinity(0)
        self.addCleanup(os.sched_setaffinity, 0, allowed)
        os.sched_setaffinity(0, [min(allowed)])
        for test in ["send-lat", "write-lat"]:
            self.assert_row(self.bench(test, "--size", 8)[0], test, 8)

    @unittest.skipIf(len(os.sched_getaffinity(0)) < 2, "needs two processors")
    def test_the_sides_are_pinned_to_two_processors(self):
        leader = self.start("bench", "send-lat", "--seconds", "1")
        leader.stdout.readline()
        masks = [os.sched_getaffinity(pid) for pid in (leader.pid, child_of(leader))]
        self.assertEqual([len(mask) for mask in masks], [1, 1])
        self.assertNotEqual(*masks)

    def test_help_and_version_succeed(self):
        self.assertRegex(self.output("--version"), r"^verbena \d+\.\d+\.\d+\n$")
        self.assertRegex(self.output("--help"), r"(?s)devices.*bench")
        self.assertRegex(self.output("bench", "--help"), r"(?s)send-lat.*--size")


def child_of(process):
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
    while not children.read_text():
        time.sleep(0.01)
    return int(children.read_text())


class BadInput(Case):
    def test_misuse_names_what_is_wrong(self):
        for line, cause in {
            "": "Usage",
            "benhc": "benhc",
            "devices --jsno": "--jsno",
            "devices -- extra": "extra",
            "bench": "TEST",
            "bench send": "send-lat",
            "bench send-bw --size 0": "--size",
            "bench send-bw --size=-8": "--size",
            "bench send-bw --size 1.5": "--size",
            "bench send-bw --size 8x": "--size",
            "bench send-bw --size 1G": "268435456",
            "bench send-bw --size 99999999999999999999": "--size",
            "bench send-bw --window 0": "--window",
            "bench send-bw --memory mine": "owned",
            "bench send-bw --payload dead": "live",
            "bench send-bw --seconds 0": "--seconds",
            "bench send-bw --seconds nan": "--seconds",
            "bench send-bw --listen 127.0.0.1:0 --connect 127.0.0.1:0": "excludes",
        }.items():
            with self.subTest(line):
                self.assert_fails(verbena(*line.split()), 2, cause)

    def test_an_empty_value_is_not_taken_for_an_absent_option(self):
        for option in ["--connect", "--device", "--size", "--seconds"]:
            self.assert_fails(verbena("bench", "send-bw", option, ""), 2, option)

    def test_sizes_that_a_test_cannot_use_are_refused(self):
        self.assert_fails(verbena("bench", "atomic-lat", "--size", 16), 1, "8 bytes")
        self.assert_fails(verbena("bench", "send-bw", "--size", "64M", "--window", 256), 1, "4 GiB")

    def test_an_unknown_device_is_reported_once_with_those_that_exist(self):
        result = verbena("bench", "send-lat", "--json", "--device", "nic9")
        self.assert_fails(result, 1, "nic9", "shm0")
        self.assertEqual(result.stderr.count("verbena:"), 1)

    def test_a_garbled_address_is_refused(self):
        self.assert_fails(verbena("bench", "send-lat", "--connect", "127.0.0.1:x"), 1, "port")

    def test_a_refused_connection_names_the_address(self):
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            address = "%s:%d" % closed.getsockname()
            result = verbena("bench", "send-lat", "--connect", address)
        self.assert_fails(result, 1, address, "refused")

    def test_a_wrong_secret_is_refused_and_the_listener_goes_on(self):
        words = ["atomic-lat", *BRIEF]
        listener, address = self.listen(*words)
        wrong = verbena("bench", *words, "--connect", address, VERBENA_SECRET="quite another secret")
        self.assert_fails(wrong, 1, "secret")
        self.output("bench", *words, "--connect", address)
        self.assertEqual(listener.wait(PATIENCE), 0)

    def test_sides_that_disagree_both_say_so(self):
        listener, address = self.listen("send-bw")
        self.assert_fails(verbena("bench", "read-bw", "--connect", address), 1, "send-bw", "read-bw")
        self.assertIn("same options", listener.communicate(timeout=PATIENCE)[1])
        self.assertEqual(listener.returncode, 1)

    def test_a_side_that_is_killed_fails_the_other(self):
        for test in ["send-lat", "send-bw", "write-lat", "read-bw"]:
            with self.subTest(test):
                leader = self.start("bench", test, "--seconds", "0.5")
                leader.stdout.readline()
                os.kill(child_of(leader), signal.SIGKILL)
                self.assertIn("the other side", leader.communicate(timeout=30)[1])
                self.assertEqual(leader.returncode, 1)


if __name__ == "__main__":
    unittest.main()
