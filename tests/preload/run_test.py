"""`verbena run` with other people's programs, unchanged.

    run_test.py VERBENA PRELOAD GROUP

Several of them listen on all addresses, so each group gets a network namespace of its own.
BesideSoftRoce is for the guest, which has no network and runs other tests beside it. Its rdma_cm
ports are the programs' own, which lie below those that the kernel hands out.
"""

import gzip
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from support import ports

VERBENA, PRELOAD, GROUP = sys.argv[1:4]
PATIENCE = 120
SKIPPED = 77
IP = ["env", "PATH=/usr/sbin:/sbin:/usr/bin", "ip"]


def output_of(*command):
    return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE).stdout


def dependencies_of(program):
    return re.findall(r"=> (/\S+)", output_of("ldd", program))


def setUpModule():
    output_of(*IP, "link", "set", "lo", "up")
    # A sanitized preload needs its runtime loaded first. Other programs' leaks are not ours.
    for library in dependencies_of(PRELOAD):
        if "/libasan." in library:
            os.environ.update(LD_PRELOAD=library, ASAN_OPTIONS="detect_leaks=0")


def start(command, options="", verbena=VERBENA, **settings):
    words = command.split() if isinstance(command, str) else command
    return subprocess.Popen([verbena, "run", *options.split(), "--", *words], text=True,
                            stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **settings)


def finish(process):
    with process:
        try:
            output = process.communicate(timeout=PATIENCE)[0]
        finally:
            process.kill()
    return process.returncode, output


def run(command, options="", **settings):
    return finish(start(command, options, **settings))


def listens(pid):
    # On a wildcard the preload listens on the kernel first, so its own listener stands for both.
    return ports.listens_on_tcp(pid) or ports.listens_on_embedded_cm(pid)


class Case(unittest.TestCase):
    def succeeds(self, outcome):
        status, output = outcome
        self.assertEqual(status, 0, output)
        return output

    def remove_afterwards(self, *files):
        """The XRC programs leave files behind, which would stop those of another user."""
        for file in map(Path, files):
            if not file.exists():
                self.addCleanup(file.unlink, missing_ok=True)

    def serve(self, command, options="", ready=listens):
        server = start(command, options)
        ports.await_listener(server, ready, PATIENCE)
        return server

    def pair(self, server_command, client_command=None, options="", ready=listens):
        """Runs both to success, and returns what the client printed."""
        server = self.serve(server_command, options, ready)
        client = run(client_command or f"{server_command} 127.0.0.1", options)
        if client[0] != 0:
            server.kill()
        served = finish(server)
        self.assertEqual((client[0], served[0]), (0, 0), f"{client[1]}\nserver:\n{served[1]}")
        return client[1]


class CommandLine(Case):
    def test_exit_status_is_the_programs(self):
        self.assertEqual(run(["sh", "-c", "exit 42"])[0], 42)

    def test_signals_reach_the_program_and_show_in_its_status(self):
        process = start(["sh", "-c", "echo ready; read line"], stdin=subprocess.PIPE)
        self.assertEqual(process.stdout.readline(), "ready\n")
        process.terminate()
        self.assertEqual(finish(process)[0], -signal.SIGTERM)

    def test_arguments_arrive_untouched(self):
        words = ["--mtu", "", "[a,b]", "--", "$HOME x"]
        self.assertEqual(self.succeeds(run(["printf", "%s|", *words])), "|".join(words) + "|")

    def test_descendants_see_the_device(self):
        self.assertIn("shm0", self.succeeds(run(["sh", "-c", "cd / && ibv_devices | cat"])))

    def test_a_missing_or_unrunnable_program_is_named(self):
        self.assertEqual(run("no-such-program"),
                         (127, 'verbena: cannot run "no-such-program": No such file or directory\n'))
        self.assertEqual(run("/"), (126, 'verbena: cannot run "/": Permission denied\n'))

    def test_a_bad_option_is_named_and_nothing_runs(self):
        for option in ["--like iwarp", "--mtu 1500", "--max-inline 1025", "--max-inline -1",
                       "--delay 5", "--delay 61s", "--delay nanms", "--fail-after 1.5",
                       "--fail-after=-1"]:
            with self.subTest(option):
                status, output = run("echo started", option)
                self.assertNotEqual(status, 0)
                self.assertIn(re.match(r"--[a-z-]+", option)[0], output)
                self.assertNotIn("started", output)

    def test_a_bad_variable_stops_the_program(self):
        status, output = run("env VERBENA_RUN_MTU=1500 ibv_devices")
        self.assertEqual(status, 2)
        self.assertIn("VERBENA_RUN_MTU must be 256, 512", output)

    def test_an_inner_run_does_not_inherit_options(self):
        output = self.succeeds(run([VERBENA, "run", "--", "ibv_devinfo"], "--like roce"))
        self.assertIn("InfiniBand", output)

    def test_it_works_from_a_copy_whose_path_has_a_space(self):
        with tempfile.TemporaryDirectory(prefix="with space") as folder:
            tree = Path(VERBENA).parents[1]
            for file in [Path(VERBENA), *Path(PRELOAD).parent.glob("libverbena*.so*")]:
                copy = folder / file.relative_to(tree)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file, copy, follow_symlinks=False)
            verbena = folder / Path(VERBENA).relative_to(tree)
            self.assertIn("shm0", self.succeeds(run("ibv_devices", verbena=verbena)))

    def test_a_verbena_program_sees_the_device_once_with_its_options(self):
        output = self.succeeds(run([VERBENA, "devices", "--json"], "--like roce"))
        embedded = [device for device in json.loads(output) if "shm0" in device.values()]
        self.assertEqual(len(embedded), 1)
        self.assertRegex(json.dumps(embedded), "(?i)ethernet|roce")


class Exports(Case):
    """A function that takes an object and is not exported would crash the real library."""

    def check(self, library, prefix, without_objects):
        def functions(file):
            symbols = re.findall(r" T (\w+)(@\S+)?", output_of("nm", "-D", "--defined-only", file))
            return {name for name, version in symbols
                    if re.match(prefix, name) and "PRIVATE" not in version}

        real = next(path for path in dependencies_of(shutil.which("rping")) if library in path)
        self.assertEqual(functions(real) - functions(PRELOAD), set(without_objects.split()))

    def test_libibverbs(self):
        self.check("libibverbs", "_?ibv_", """
            ibv_copy_ah_attr_from_kern ibv_copy_path_rec_from_kern ibv_copy_path_rec_to_kern
            ibv_copy_qp_attr_from_kern ibv_dofork_range ibv_dontfork_range ibv_event_type_str
            ibv_fork_init ibv_get_sysfs_path ibv_is_fork_initialized ibv_node_type_str
            ibv_port_state_str ibv_rate_to_mbps ibv_rate_to_mult ibv_read_sysfs_file
            ibv_register_driver ibv_wc_status_str""")

    def test_librdmacm(self):
        # The last two read only an id's public fields.
        self.check("librdmacm", "rdma_", "rdma_event_str rdma_get_src_port rdma_get_dst_port")

    def test_nothing_else_is_exported_and_nothing_has_a_version(self):
        for line in output_of("nm", "-D", "--defined-only", PRELOAD).splitlines():
            self.assertRegex(line, r" (_?ibv|rdma)_\w+$")


class Options(Case):
    def test_like_roce_has_a_gid_table_and_needs_a_gid(self):
        output = self.succeeds(run("ibv_devinfo -v", "--like roce"))
        self.assertRegex(output, r"link_layer:\s+Ethernet")
        self.assertRegex(output, r"GID\[  3\]:\s+::ffff:127\.\S+, RoCE v2")
        self.pair("ibv_rc_pingpong -n 10 -g 3", options="--like roce")
        self.pair("rping -s -V -C 3", "rping -c -V -C 3 -a 127.0.0.1", "--like roce")

        server = self.serve("ibv_rc_pingpong", "--like roce --explain")
        run("ibv_rc_pingpong 127.0.0.1", "--like roce")
        self.assertIn("a path on Ethernet needs `is_global` and a GID", finish(server)[1])

    def test_mtu_is_the_ports(self):
        self.assertRegex(self.succeeds(run("ibv_devinfo", "--mtu 512")), r"active_mtu:\s+512")

    def test_max_inline_refuses_a_queue_pair_that_wants_more(self):
        # rdma_client asks for 16 bytes.
        self.pair("rdma_server", "rdma_client", "--max-inline 16")
        status, output = run("rdma_client", "--max-inline 15 --explain")
        self.assertNotEqual(status, 0)
        self.assertIn("the device inlines 15 bytes, not 16", output)

    def test_delay_holds_back_every_request(self):
        output = self.pair("ibv_rc_pingpong -e -n 5", options="--delay 10ms")
        self.assertGreaterEqual(float(re.search(r"([\d.]+) usec/iter", output)[1]), 10_000)

    def test_fail_after_carries_exactly_that_many(self):
        self.pair("ibv_rc_pingpong -e -n 5", options="--fail-after 5")
        server = self.serve("ibv_rc_pingpong -e -n 6")
        status, output = run("ibv_rc_pingpong -e -n 6 127.0.0.1", "--fail-after 5")
        server.kill()
        finish(server)
        self.assertNotEqual(status, 0)
        self.assertIn("transport retry counter exceeded", output)

    def test_explain_gives_the_reason_only_when_asked(self):
        command = "rping -c -C 1 -a 127.0.0.1 -p 7000"
        reason = "no process of this user listens on 127.0.0.1:7000"
        self.assertIn(reason, run(command, "--explain")[1])
        self.assertNotIn(reason, run(command)[1])


class VerbsExamples(Case):
    def test_devices_and_devinfo(self):
        self.assertRegex(self.succeeds(run("ibv_devices")), r"shm0\s+02[0-9a-f]{14}")
        self.assertRegex(self.succeeds(run("ibv_devinfo -v -d shm0")), r"state:\s+PORT_ACTIVE")

    def test_pingpongs(self):
        self.remove_afterwards("/tmp/xrc_domain")
        for kind in ["rc", "uc", "ud", "srq", "xsrq"]:
            for events in ["", "-e"]:
                with self.subTest(kind=kind, events=events):
                    output = self.pair(f"ibv_{kind}_pingpong -n 50 {events}")
                    self.assertIn("success" if kind == "xsrq" else "50 iters in", output)


class CmExamples(Case):
    def test_rping_validates_its_data(self):
        for server, client in [("", "-a 127.0.0.1"), ("-a :: -q", "-a ::1 -q"),
                               ("-a 127.0.0.2 -S 60000", "-a 127.0.0.2 -S 60000")]:
            with self.subTest(server):
                output = self.pair(f"rping -s -V -C 5 {server}", f"rping -c -v -V -C 5 {client}")
                self.assertEqual(output.count("ping data: rdma-ping-"), 5)

    def test_rdma_server_and_client(self):
        self.assertIn("rdma_client: end 0", self.pair("rdma_server", "rdma_client"))

    def test_ucmatose_with_many_connections_and_migration(self):
        self.assertIn("return status 0",
                      self.pair("ucmatose -c 8 -m", "ucmatose -c 8 -m -s 127.0.0.1"))

    def test_an_interfaces_address_is_served_and_no_other(self):
        ip = [*IP, "address"]
        self.assertIn("ADDR_ERROR", run("rping -c -C 1 -a 192.0.2.7")[1])
        self.assertIn("Cannot assign requested address", run("rping -s -a 192.0.2.7")[1])
        output_of(*ip, "add", "192.0.2.7/32", "dev", "lo")
        self.addCleanup(output_of, *ip, "delete", "192.0.2.7/32", "dev", "lo")
        self.pair("rping -s -V -C 2", "rping -c -V -C 2 -a 192.0.2.7")

    def test_datagram_ids_are_not_supported(self):
        self.assertIn("Operation not supported", run("udaddy -b 127.0.0.1")[1])


class Perftest(Case):
    def test_every_operation_with_and_without_rdma_cm(self):
        for operation in ["send", "write", "read", "atomic"]:
            for measure in ["lat", "bw"]:
                for cm in ["", "-R"]:
                    with self.subTest(operation=operation, measure=measure, cm=cm):
                        output = self.pair(f"ib_{operation}_{measure} -F -n 50 {cm}")
                        self.assertRegex(output, r"(?m)^ \d+ +50 +[\d.]+")

    def test_other_transports(self):
        self.remove_afterwards("/tmp/xrc_domain_client", "/tmp/xrc_domain_server")
        for transport in ["UC", "UD", "XRC"]:
            with self.subTest(transport):
                self.assertRegex(self.pair(f"ib_send_bw -F -n 50 -s 1024 -c {transport}"),
                                 r"(?m)^ 1024 +50 +[\d.]+")


class Qperf(Case):
    def check(self, options, tests):
        output = self.pair("qperf", f"qperf 127.0.0.1 -t 1 -to 60 {options} {tests} quit")
        for test in tests.split():
            self.assertRegex(output, rf"(?m)^{test}:\n +\w+ += +(?!0 )[\d.]+")

    def test_every_rc_test(self):
        self.check("", """rc_bw rc_bi_bw rc_lat rc_rdma_read_bw rc_rdma_read_lat rc_rdma_write_bw
            rc_rdma_write_lat rc_rdma_write_poll_lat rc_compare_swap_mr rc_fetch_add_mr
            ver_rc_compare_swap ver_rc_fetch_add""")

    def test_through_rdma_cm(self):
        self.check("-cm1", "rc_lat")


class RdmaCoreSuite(Case):
    MODULES = """addr atomic cq cq_events cqex device fork mr parent_domain pd qp qpex
        relaxed_ordering""".split()

    def test_at_least_110_pass_and_none_fails(self):
        installed = Path("/usr/share/doc/rdma-core/tests")
        self.assertTrue(installed.is_dir(), "python3-pyverbs is installed without its documents")
        with tempfile.TemporaryDirectory() as folder:
            copy = shutil.copytree(installed, Path(folder, "tests"))
            for packed in copy.glob("*.gz"):
                packed.with_suffix("").write_bytes(gzip.decompress(packed.read_bytes()))
            output = self.succeeds(run([sys.executable, "tests/run_tests.py", "--dev", "shm0",
                                        *(f"tests.test_{name}" for name in self.MODULES)],
                                       cwd=folder))
        ran, skipped = re.search(r"Ran (\d+) tests.*\n\nOK \(skipped=(\d+)\)", output).groups()
        self.assertGreaterEqual(int(ran) - int(skipped), 110, output)


class BesideSoftRoce(Case):
    def test_both_devices_are_listed(self):
        self.assertRegex(self.succeeds(run("ibv_devices")), r"shm0.*\n.*rxe0")

    def test_pingpong_runs_on_either(self):
        for device in ["rxe0 -g 1", "shm0"]:
            with self.subTest(device), ports.reserved_port() as port:
                self.pair(f"ibv_rc_pingpong -e -n 5 -p {port} -d {device}")

    def test_one_listener_serves_either(self):
        for address in ["192.0.2.1", "127.0.0.1"]:
            with self.subTest(address):
                self.pair("rping -s -V -C 3", f"rping -c -V -C 3 -a {address}")

    def test_datagram_ids_reach_the_real_device(self):
        self.assertIn("return status 0", self.pair_on_the_kernel("udaddy", "udaddy -s 192.0.2.1"))

    def test_rsockets_keep_their_own_ids(self):
        self.pair_on_the_kernel("rstream -S 64 -C 2 -I 1", "rstream -S 64 -C 2 -I 1 -s 192.0.2.1")

    def pair_on_the_kernel(self, server, client):
        return self.pair(server, client, ready=ports.listens_on_kernel_cm)


if __name__ == "__main__":
    if GROUP.startswith("BesideSoftRoce") or sys.argv[4:] == ["isolated"]:
        unittest.main(argv=[sys.argv[0], GROUP])
    elif subprocess.run(["unshare", "-rn", "true"], check=False).returncode == 0:
        os.execvp("unshare", ["unshare", "-rn", sys.executable, "-B", *sys.argv, "isolated"])
    else:
        print("Skipped: user namespaces are forbidden here. Run a container with --privileged.")
        sys.exit(SKIPPED)
