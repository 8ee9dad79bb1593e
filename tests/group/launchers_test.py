"""Jobs under `verbena launch` and under Open MPI's mpirun, and `verbena doctor`.

VERBENA, RANK_PROGRAM and EXAMPLE name the programs.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from support import ports, processes

VERBENA, RANK, EXAMPLE = (os.environ[name] for name in ["VERBENA", "RANK_PROGRAM", "EXAMPLE"])
PATIENCE = 100
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "oob_tcp_if_include", "lo"]
os.environ["VERBENA_SECRET"] = "the secret of the launcher tests, long enough"


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, **options)


def launch(size, *program):
    return [VERBENA, "launch", "-n", str(size), "--", *program]


def reports(size, prefix=False):
    total = size * (size - 1) // 2
    return [f"[{rank}] " * prefix + f"rank {rank} of {size}: {total}" for rank in range(size)]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


class Case(unittest.TestCase):
    def assert_prints(self, result, lines):
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertCountEqual(result.stdout.splitlines(), lines)

    def assert_end(self, pids):
        deadline = time.monotonic() + PATIENCE
        while any(map(is_running, pids)):
            self.assertLess(time.monotonic(), deadline, pids)
            time.sleep(0.01)

    def start(self, command, **options):
        return processes.start(self, command, **{"stderr": None} | options)

    def write_hosts(self, hosts):
        path = Path(self.enterContext(tempfile.TemporaryDirectory())) / "hosts.json"
        path.write_text(json.dumps({"hosts": hosts}))
        return str(path)

    def check_benchmarks(self, launcher):
        for test, size in [("barrier", []), ("all-reduce", ["--size", "64K"]), ("join", [])]:
            result = run(*launcher, VERBENA, "bench", test, *size, "--seconds", "0.01", "--json")
            self.assertEqual(result.returncode, 0, result.stderr)
            (row,) = json.loads(result.stdout)
            self.assertEqual((row["test"], row["size"]), (test, 65536 if size else 0))
            self.assertGreater(row["mean_us"], 0)


class OnDevice(Case):
    def test_launched_ranks_join(self):
        self.assert_prints(run(*launch(4, RANK, "2")), 2 * reports(4, prefix=True))

    def test_the_example_runs(self):
        result = run(*launch(3, EXAMPLE))
        self.assert_prints(result, ["[0] 3 ranks: heat 1000.0, of which 333.3 at rank 0"])


class Launch(Case):
    def test_two_jobs_run_side_by_side(self):
        jobs = {size: self.start(launch(size, RANK)) for size in [2, 3]}
        for size, job in jobs.items():
            self.assertCountEqual(job.stdout.read().splitlines(), reports(size, prefix=True))

    def test_lines_are_prefixed_and_stay_whole_on_their_streams(self):
        result = run(*launch(2, "sh", "-c", "printf a; sleep 0.05; printf 'b\\nend'; echo e >&2"))
        self.assert_prints(result, ["[0] ab", "[0] end", "[1] ab", "[1] end"])
        self.assertCountEqual(result.stderr.splitlines(), ["[0] e", "[1] e"])

    def test_much_output_is_not_lost(self):
        result = run(*launch(3, "seq", "50000"))
        for rank in range(3):
            own = [line[4:] for line in result.stdout.splitlines() if line[1] == str(rank)]
            self.assertEqual(own, [str(number) for number in range(1, 50001)])

    def test_arguments_arrive_untouched_and_input_goes_to_rank_0(self):
        self.assert_prints(run(*launch(1, "echo", "$(id) [a,b]", "-n")), ["[0] $(id) [a,b] -n"])
        self.assert_prints(run(*launch(2, "cat"), input="text\n"), ["[0] text"])

    def test_a_failure_stops_the_rest_and_what_they_started(self):
        script = "[ $VERBENA_RANK = 0 ] && read x && exit 7; trap '' TERM; sleep 999 & echo $!; wait"
        job = self.start(launch(3, "sh", "-c", script), stdin=subprocess.PIPE, stderr=subprocess.PIPE)
        sleepers = [job.stdout.readline().split()[1] for _ in range(2)]
        errors = job.communicate("go\n", timeout=PATIENCE)[1]
        self.assertEqual(job.returncode, 7)
        self.assertIn("rank 0 exited with status 7", errors)
        self.assert_end(sleepers)

    def test_a_crash_and_a_missing_program_are_named(self):
        result = run(*launch(2, "sh", "-c", "[ $VERBENA_RANK = 1 ] && kill -KILL $$; sleep 999"))
        self.assertEqual(result.returncode, 128 + signal.SIGKILL)
        self.assertIn("rank 1 was killed by signal 9", result.stderr)
        result = run(*launch(2, "/no/such/program"))
        self.assertEqual(result.returncode, 127)
        self.assertIn("cannot run /no/such/program", result.stderr)

    def test_signals_are_forwarded(self):
        for name in ["INT", "TERM", "USR1"]:
            script = f"trap 'echo got; exit 0' {name}; echo ready; while :; do sleep 0.01; done"
            number = signal.Signals[f"SIG{name}"]
            job = self.start(
                launch(2, "sh", "-c", script),
                stderr=subprocess.DEVNULL,
                preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
            )
            for _ in range(2):
                job.stdout.readline()
            job.send_signal(number)
            self.assertCountEqual(job.stdout.read().splitlines(), ["[0] got", "[1] got"])
            self.assertEqual(job.wait(), 0)

    def test_ranks_die_with_the_launcher(self):
        job = self.start(launch(2, "sh", "-c", "echo $$; exec sleep 999"))
        pids = [job.stdout.readline().split()[1] for _ in range(2)]
        job.kill()
        self.assert_end(pids)

    def test_misuse_is_refused(self):
        for words in [["-n", "0", "--", "true"], ["--", "true"], ["-n", "2"]]:
            self.assertEqual(run(VERBENA, "launch", *words).returncode, 2, words)

    def test_benchmarks_print_json_once(self):
        self.check_benchmarks([VERBENA, "launch", "-n", "3", "--no-prefix", "--"])
        self.assertIn("verbena launch", run(VERBENA, "bench", "barrier").stderr)


class HostsFile(Case):
    def test_doctor_prints_the_ranks_in_order(self):
        path = self.write_hosts(
            [
                {"hostname": "::1", "port": 2, "ibdev": "", "rankid": 1, "comment": "a\x1b[2J"},
                {"hostname": "node1", "port": 7471, "ibdev": "mlx5_0", "rankid": 0},
            ]
        )
        self.assertEqual(
            run(VERBENA, "doctor", "--hosts", path).stdout.splitlines(),
            [
                "rank  address     device  comment",
                "0     node1:7471  mlx5_0",
                "1     [::1]:2     (best)  a\\x1b[2J",
            ],
        )

    def test_doctor_names_a_fault_and_warns_of_a_slip(self):
        entry = {"hostname": "node1", "port": 7471, "ibdev": "mlx5_0", "rankid": 0}
        result = run(VERBENA, "doctor", "--hosts", self.write_hosts([entry, entry]))
        self.assertEqual((result.returncode, result.stdout), (1, ""))
        self.assertIn("entries 1 and 2 both have rank 0", result.stderr)
        result = run(VERBENA, "doctor", "--hosts", self.write_hosts([entry, entry | {"rankid": 1}]))
        self.assertEqual(result.returncode, 0)
        self.assertIn("ranks 0 and 1 have the same address", result.stderr)

    def test_ranks_started_by_hand_join(self):
        port = self.enterContext(ports.reserved_port())
        entry = {"hostname": "127.0.0.1", "port": port, "ibdev": "shm0"}
        path = self.write_hosts([entry | {"rankid": rank} for rank in range(3)])
        ranks = [
            self.start([RANK], env=os.environ | {"VERBENA_HOSTS": path, "VERBENA_RANK": str(rank)})
            for rank in [2, 1, 0]
        ]
        self.assertCountEqual([rank.stdout.read().strip() for rank in ranks], reports(3))


class Mpirun(Case):
    def test_ranks_join(self):
        for size in [1, 8]:
            self.assert_prints(run(*MPIRUN, "-n", str(size), RANK), reports(size))

    def test_ranks_join_twice(self):
        known = Path(__file__).with_name("pmix_restart_leaks.txt")
        # PMIx has no frame pointers, so only the slow unwinder finds its callers.
        leaks = f"suppressions={known}:print_suppressions=0:fast_unwind_on_malloc=0"
        result = run(*MPIRUN, "-n", "3", RANK, "2", env=os.environ | {"LSAN_OPTIONS": leaks})
        self.assert_prints(result, 2 * reports(3))

    def test_a_rank_that_never_joins_is_named(self):
        result = run(*MPIRUN, "-n", "2", RANK, "1", "5", ":", "-n", "1", "sleep", "60")
        self.assertNotEqual(result.returncode, 0)
        self.assertIn("rank 2 did not come", result.stderr)

    def test_another_secret_is_refused(self):
        stranger = ["env", "VERBENA_SECRET=a secret that the other rank does not have", RANK]
        result = run(*MPIRUN, "-n", "1", RANK, ":", "-n", "1", *stranger)
        self.assertNotEqual(result.returncode, 0)
        self.assertIn("has another secret", result.stderr)

    def test_benchmarks_print_json_once(self):
        self.check_benchmarks([*MPIRUN, "-n", "2"])


if __name__ == "__main__":
    unittest.main()
