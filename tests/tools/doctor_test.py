"""Each finding of `verbena doctor`, staged.

VERBENA names the program, and STAGE the library that is made from staged_devices.cpp.
"""

import ctypes
import json
import os
import platform
import shlex
import struct
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "support"))
from ports import reserved_port  # noqa: E402

VERBENA = os.environ["VERBENA"]
PATIENCE = 200
WITHOUT_CAPABILITIES = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
ROCE = "nic0 link 2"
V1_LOCAL, V2_LOCAL = " gid 0 1 fe80::1", " gid 1 2 fe80::1"
V2_IPV6, V2_IPV4 = " gid 2 2 2001:db8::1", " gid 3 2 ::ffff:192.0.2.1"


def forbid_membarrier():
    number = {"x86_64": 324, "aarch64": 283}[platform.machine()]
    load_number, jump_if_equal, answer, refuse, allow = 0x20, 0x15, 0x06, 0x50001, 0x7FFF0000
    steps = [(load_number, 0, 0, 0), (jump_if_equal, 0, 1, number)]
    steps += [(answer, 0, 0, refuse), (answer, 0, 0, allow)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    prctl, no_new_privileges, set_seccomp = ctypes.CDLL(None).prctl, 38, 22
    assert prctl(no_new_privileges, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    assert prctl(set_seccomp, ctypes.c_ulong(2), program) == 0


class Case(unittest.TestCase):
    def launch(self, command, variables, **options):
        environment = {k: v for k, v in os.environ.items() if not k.startswith("VERBENA_")}
        environment |= {"VERBENA_SECRET": "a secret for the doctor's tests"} | variables
        process = subprocess.Popen(
            command, env={k: v for k, v in environment.items() if v is not None}, text=True,
            stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options)
        self.enterContext(process)
        self.addCleanup(process.kill)
        return process

    def start(self, *words, devices=(), files={}, setup=":", preexec_fn=None,
              program=VERBENA, **variables):
        """Starts it on a host whose /sys, /dev and control groups are just `files`."""
        root = Path(self.enterContext(tempfile.TemporaryDirectory()))
        for name, text in ({"sys/x": "", "dev/x": "", "cgroup": "0::/\n"} | files).items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
        script = f"""set -e; cd {shlex.quote(str(root))}; {setup}
            mount -n --bind cgroup /proc/$$/cgroup; mount -n --bind sys /sys
            mount -n --bind dev /dev; exec "$@" """
        staging = [f"LD_PRELOAD={os.environ['STAGE']}", "STAGED_DEVICES=" + "\n".join(devices),
                   "ASAN_OPTIONS=verify_asan_link_order=0"]
        command = ["unshare", "-rmu", "bash", "-c", script, "-", *WITHOUT_CAPABILITIES]
        return self.launch([*command, "env", *staging, program, "doctor", *words], variables,
                           preexec_fn=preexec_fn)

    def findings_of(self, process):
        output, errors = process.communicate(timeout=PATIENCE)
        self.assertIn(process.returncode, (0, 1), errors)
        self.assertTrue(output.isascii() and output.startswith("{"), output + errors)
        report = json.loads(output)
        severities = [finding["severity"] for finding in report["findings"]]
        self.assertEqual(report["works"], "error" not in severities)
        self.assertEqual(process.returncode, 0 if report["works"] else 1)
        for finding in report["findings"]:
            self.assertEqual(bool(finding["fix"]), finding["severity"] != "ok", finding)
        return report["findings"]

    def doctor(self, *words, **stage):
        return self.findings_of(self.start("--json", *words, **stage))

    def listen(self, *words, **stage):
        listener = self.start("--listen", "127.0.0.1:0", *words, **stage)
        for line in listener.stderr:
            if line.startswith("Listening on "):
                return listener, line.split()[-1]
        self.fail(listener.stdout.read())

    def meet(self, listening={}, calling={}):
        listener, address = self.listen("--json", **listening)
        caller = self.doctor("--connect", address, **calling)
        return self.findings_of(listener), caller

    def assert_finds(self, findings, severity, check, text, fix=""):
        self.assertTrue(
            any((f["severity"], f["check"]) == (severity, check) and text in f["text"]
                and fix in (f["fix"] or "") for f in findings), json.dumps(findings, indent=1))

    def assert_only(self, findings, severity, *checks):
        found = [f["check"] for f in findings if f["severity"] == severity]
        self.assertEqual(found, list(checks), json.dumps(findings, indent=1))


class Devices(Case):
    def test_a_host_with_no_device_works_and_is_told_how_to_reach_others(self):
        findings = self.doctor()
        self.assert_finds(findings, "warning", "driver", "no RDMA device", "rdma link add")
        self.assert_finds(findings, "ok", "device", "shm0 port 1: there is no other device")
        self.assert_finds(findings, "ok", "loopback", "arrived intact")
        self.assert_only(findings, "error")

    def test_text_has_each_fix_under_its_finding_and_a_verdict(self):
        process = self.start("--device", "absent")
        output = process.communicate(timeout=PATIENCE)[0]
        self.assertRegex(output, r'\nerror +device +.*"absent"\n +fix: +This host\'s ports: shm0')
        self.assertRegex(output, r"\n\nVerbena does not work: 1 error, \d warnings?\.\n$")
        self.assertEqual(process.returncode, 1)

    def test_an_adapter_without_its_driver_is_named(self):
        files = {}
        for slot, kind, vendor in [("01", "0x020700", "0x1077"), ("02", "0x020000", "0x15b3"),
                                   ("03", "0x020000", "0x8086"), ("04", "0x020700", "0x15b3")]:
            files[f"sys/bus/pci/devices/{slot}/class"] = kind + "\n"
            files[f"sys/bus/pci/devices/{slot}/vendor"] = vendor + "\n"
        findings = self.doctor(files=files | {"sys/bus/pci/devices/04/infiniband/mlx5_0/x": ""})
        self.assert_finds(findings, "warning", "driver", "PCI 01", "modprobe")
        self.assert_finds(findings, "warning", "driver", "PCI 02", "modprobe")
        self.assertEqual(sum("PCI" in finding["text"] for finding in findings), 2)

    def test_each_missing_step_from_the_kernel_to_libibverbs_is_named(self):
        files = {"sys/class/infiniband/nic7/x": ""}
        findings = self.doctor(files=files)
        self.assert_finds(findings, "warning", "driver", "kernel has nic7", "modprobe ib_uverbs")
        self.assert_finds(findings, "warning", "permissions", "rdma_cm", "modprobe rdma_ucm")
        files["sys/class/infiniband_verbs/uverbs70/ibdev"] = "nic7\n"
        self.assert_finds(self.doctor(files=files), "warning", "permissions",
                          "uverbs70: No such file", "--device /dev/infiniband")
        files["dev/infiniband/uverbs70"] = ""
        self.assert_finds(self.doctor(files=files, setup="chmod 0 dev/infiniband/uverbs70"), "warning",
                          "permissions", "Permission denied", "chmod a+rw /dev/infiniband/uverbs70")
        self.assert_finds(self.doctor(files=files), "warning", "driver", "no provider for nic7",
                          "ibverbs-providers")

    def test_a_port_that_is_down_stops_verbena_only_if_no_other_is_up(self):
        findings = self.doctor(devices=["nic0 state 1", "nic1"])
        self.assert_finds(findings, "warning", "port", "nic0 port 1 is down", "cable")
        self.assert_finds(findings, "ok", "device", "nic1 port 1: it is the fastest")
        self.assert_only(findings, "error")
        findings = self.doctor(devices=["nic0 state 2", "nic1 link 2 state 1"])
        self.assert_finds(findings, "warning", "port", "initializing", "subnet manager")
        self.assert_finds(findings, "warning", "port", "nic1 port 1 is down", "ip link set")
        self.assert_finds(findings, "error", "device", "every matching port is down")

    def test_a_port_without_an_address_is_named(self):
        findings = self.doctor(devices=[ROCE + " gid 0 2 ::"])
        self.assert_finds(findings, "warning", "port", "has no address", "IP address")
        self.assert_only(findings, "error", "device")

    def test_the_gid_comes_with_its_reason(self):
        local = ROCE + V1_LOCAL + V2_LOCAL
        for device, severity, text in [
            (local + V2_IPV6 + V2_IPV4, "ok", "index 3, 192.0.2.1 (RoCE v2): it is the first"),
            (local + V2_IPV6, "ok", "index 2, 2001:db8::1 (RoCE v2): it is RoCE v2 with a routable"),
            (local, "warning", "index 1, fe80::1 (RoCE v2): no entry is"),
        ]:
            self.assert_finds(self.doctor(devices=[device]), severity, "gid", text)

    def test_a_poor_or_wrong_setting_is_named(self):
        devices = [ROCE + V1_LOCAL + V2_IPV4]
        for index, *expected in [
            ("0", "warning", "gid", "VERBENA_GID_INDEX names it", "index 3, 192.0.2.1"),
            ("9", "error", "device", "no GID at index 9", "3: 192.0.2.1"),
            ("x", "error", "device", "VERBENA_GID_INDEX"),
        ]:
            self.assert_finds(self.doctor(devices=devices, VERBENA_GID_INDEX=index), *expected)
        findings = self.doctor(devices=devices, VERBENA_DEVICE="shm0")
        self.assert_finds(findings, "ok", "device", "shm0 port 1: VERBENA_DEVICE names it")

    def test_a_small_mtu_is_a_warning(self):
        self.assert_finds(self.doctor(devices=[ROCE + " mtu 3"]), "warning", "mtu",
                          "1024 bytes, though the port can do 4096", "mtu 4200")
        self.assert_finds(self.doctor(devices=["nic0 mtu 4"]), "warning", "mtu", "2048", "partition")

    def test_a_failed_loopback_says_how_far_it_came(self):
        self.assert_finds(self.doctor(devices=["nic0 fail_after 0"]), "error", "loopback",
                          "no packet gets through", "4791")
        self.assert_finds(self.doctor(devices=["nic0 fail_after 1"]), "error", "loopback",
                          "a small send gets through, but not 8 KiB", "MTU")

    def test_iwarp_is_not_tried_and_says_so(self):
        findings = self.doctor(devices=[ROCE + " transport 1"])
        self.assert_finds(findings, "warning", "loopback", "not tried", "verbena bench")
        self.assert_only(findings, "error")


class Limits(Case):
    def test_locked_memory_matters_only_where_it_binds(self):
        low = {"setup": "ulimit -l 64"}
        self.assert_finds(self.doctor(**low), "ok", "memlock", "64 KiB, but shm0 locks no memory")
        self.assert_finds(self.doctor(devices=["nic0"], **low), "ok", "memlock", "does not bind")
        findings = self.doctor(devices=["nic0 pins 1"], **low)
        self.assert_finds(findings, "warning", "memlock", "64 KiB", "memlock unlimited")
        self.assert_only(findings, "error")
        findings = self.doctor(devices=["nic0 pins 1"], setup="ulimit -l 0")
        self.assert_finds(findings, "error", "loopback", "", "ulimit -l")

    def test_few_descriptors_are_a_warning(self):
        self.assert_finds(self.doctor(setup="ulimit -n 99"), "warning", "descriptors", "99", "ulimit")

    @unittest.skipIf(os.environ.get("SANITIZED"), "the sanitizers need descriptors of their own")
    def test_too_few_descriptors_to_open_a_device_are_an_error(self):
        self.assert_finds(self.doctor(setup="ulimit -n 5"), "error", "device", "", "ulimit -n")

    def test_cpus_on_another_numa_node_are_counted_with_their_distance(self):
        cpu = min(os.sched_getaffinity(0))
        files = {}
        for node, cpus, distances in [(0, 1 << cpu, "10 21"), (1, 0, "21 10")]:
            folder = f"sys/devices/system/node/node{node}/"
            words = [f"{cpus >> 32 * i & 0xFFFFFFFF:08x}" for i in range(cpu // 32, -1, -1)]
            files[folder + "cpumap"] = ",".join(words) + "\n"
            files[folder + "distance"] = distances + "\n"
            files[folder + "meminfo"] = f"Node {node} MemTotal: 9 kB\nNode {node} MemFree: 9 kB\n"
        stage = {"devices": ["nic0"], "preexec_fn": lambda: os.sched_setaffinity(0, {cpu})}
        place = "sys/staged/nic0/device/numa_node"
        self.assert_finds(self.doctor(files=files | {place: "0\n"}, **stage), "ok", "numa",
                          "on node 0, as are all")
        self.assert_finds(self.doctor(files=files | {place: "1\n"}, **stage), "warning", "numa",
                          "1 of this process's 1 CPUs are not: their distance is up to 21, against 10",
                          "--cpunodebind=1")

    def assert_container_limits(self, memberships, limits):
        files = {f"sys/fs/cgroup/{name}": text + "\n" for name, text in limits.items()}
        findings = self.doctor(files=files | {"cgroup": memberships})
        self.assert_finds(findings, "warning", "container", "quota of 0.5 CPUs", "--cpuset-cpus")
        self.assert_finds(findings, "warning", "container", "limited to 64 MiB", "--memory")
        self.assert_finds(findings, "warning", "container", "7 of 10 tasks", "--pids-limit")
        self.assert_finds(findings, "warning", "container", "nic1 are limited", "hca_object=max")
        self.assertEqual(sum(finding["check"] == "container" for finding in findings), 4)
        self.assert_only(findings, "error")

    def test_limits_of_version_2_groups_and_their_ancestors_are_found(self):
        self.assert_container_limits("0::/pod/job\n", {
            "pod/cpu.max": "50000 100000", "pod/job/cpu.max": "max 100000",
            "pod/job/memory.max": "67108864", "pod/memory.max": "max",
            "pids.max": "10", "pids.current": "7",
            "pod/rdma.max": "nic0 hca_handle=max hca_object=max \nnic1 hca_handle=2 hca_object=max "})

    def test_limits_of_version_1_groups_are_found(self):
        self.assert_container_limits("4:cpu,cpuacct:/docker/1\n3:memory:/a\n2:pids:/\n1:rdma:/\n", {
            "cpu,cpuacct/cpu.cfs_quota_us": "50000", "cpu,cpuacct/cpu.cfs_period_us": "100000",
            "memory/memory.limit_in_bytes": "9223372036854771712",
            "memory/a/memory.limit_in_bytes": "67108864",
            "pids/pids.max": "10", "pids/pids.current": "7",
            "rdma/rdma.max": "nic1 hca_handle=max hca_object=9 "})

    def test_a_forbidden_membarrier_is_a_warning(self):
        findings = self.doctor(preexec_fn=forbid_membarrier)
        self.assert_finds(findings, "warning", "container", "membarrier", "seccomp")
        self.assert_only(findings, "error")

    def test_a_secret_that_cannot_be_used_stops_verbena(self):
        for mode, text, *expected in [
            (600, "words\n", "ok", "secret", "read from key"),
            (644, "words\n", "error", "secret", "mode 644", "chmod 600"),
            (600, "\n", "error", "secret", "empty", "openssl rand"),
        ]:
            findings = self.doctor(files={"key": text}, setup=f"chmod {mode} key",
                                   VERBENA_SECRET=None, VERBENA_SECRET_FILE="key")
            self.assert_finds(findings, *expected)
            self.assertNotIn("words", json.dumps(findings))
        findings = self.doctor(setup="chmod 500 dev", VERBENA_SECRET=None, HOME="/dev")
        self.assert_finds(findings, "error", "secret", "create the secret", "writable")


class TwoHosts(Case):
    def test_two_healthy_sides_name_each_other_and_move_data(self):
        sides = self.meet({"setup": "hostname left"}, {"setup": "hostname right"})
        for findings, peer in zip(sides, ["right", "left"]):
            self.assert_finds(findings, "ok", "peer", f"{peer} at 127.0.0.1 has the same secret")
            self.assert_finds(findings, "ok", "transfer", "arrived intact")
            self.assert_only(findings, "error")

    def test_differences_that_do_not_stop_a_transfer_are_warnings(self):
        for findings in self.meet({"devices": ["nic0 mtu 3"]},
                                  {"devices": ["nic0"], "VERBENA_SERVICE_LEVEL": "3"}):
            self.assert_finds(findings, "warning", "peer", "both use the smaller", "same MTU")
            self.assert_finds(findings, "warning", "peer", "service level 3", "VERBENA_SERVICE_LEVEL")
            self.assert_only(findings, "error")

    def test_another_version_is_a_warning(self):
        version = subprocess.check_output([VERBENA, "--version"]).split()[1]
        other = Path(self.enterContext(tempfile.TemporaryDirectory()), "verbena")
        other.write_bytes(Path(VERBENA).read_bytes().replace(version + b"\0", b"9" * len(version) + b"\0"))
        other.chmod(0o700)
        for findings in self.meet({"program": other}):
            self.assert_finds(findings, "warning", "peer", version.decode(), "same version")

    def test_iwarp_does_not_meet_another_kind(self):
        iwarp, roce = self.meet({"devices": [ROCE + " transport 1"]}, {"devices": [ROCE]})
        self.assert_finds(iwarp, "warning", "transfer", "not tried")
        self.assert_finds(roce, "error", "transfer", "is iWARP", "--device")

    def test_gids_of_different_families_stop_both_sides(self):
        for findings in self.meet({"devices": [ROCE + V2_IPV4]}, {"devices": [ROCE + V2_IPV6]}):
            self.assert_finds(findings, "error", "transfer", "IPv6", "VERBENA_GID_INDEX")

    def test_one_sides_error_is_shown_on_the_other(self):
        _, caller = self.meet({"devices": ["nic0 state 1"], "setup": "hostname left"})
        self.assert_finds(caller, "error", "peer", "on left, opening a device failed: every matching")

    def test_a_wrong_secret_is_shown_on_both_sides_and_the_listener_goes_on(self):
        listener, address = self.listen("--json")
        caller = self.doctor("--connect", address, VERBENA_SECRET="another")
        self.assert_finds(caller, "error", "peer", "secret")
        self.assertRegex(listener.stderr.readline(), "^Turned a caller away: .*secret")
        self.assert_only(self.doctor("--connect", address), "error")
        self.assert_only(self.findings_of(listener), "error")

    def test_an_absent_peer_is_an_error_after_the_wait(self):
        with reserved_port() as port:
            findings = self.doctor("--connect", f"127.0.0.1:{port}", "--wait", "0.05")
        self.assert_only(findings, "error", "peer")
        self.assert_only(self.doctor("--listen", "127.0.0.1:0", "--wait", "0.05"), "error", "peer")

    def test_a_peers_text_stays_text(self):
        name = "\x1b[2J\nok\u009b"
        rename = shlex.join([sys.executable, "-c", f"import socket; socket.sethostname({name!r})"])
        listener, address = self.listen(setup=rename)
        caller = self.doctor("--connect", address, setup=rename)
        self.assert_finds(caller, "ok", "peer", name + " at ")
        self.assertIn(r"\x1b[2J\x0aok\u009b at ", listener.communicate(timeout=PATIENCE)[0])


class OnSoftRoce(Case):
    """The kernel's own device, nodes and limits. It changes the guest, so it runs alone."""

    def start(self, *words, setup=":", **variables):
        command = ["unshare", "-m", "bash", "-c", f'set -e; {setup}; exec "$@"', "-"]
        return self.launch([*command, *WITHOUT_CAPABILITIES, VERBENA, "doctor", *words], variables)

    def test_two_sides_move_data_within_a_small_memlock(self):
        for findings in self.meet(calling={"setup": "ulimit -l 64"}):
            self.assert_finds(findings, "ok", "gid", "192.0.2.1 (RoCE v2)")
            self.assert_finds(findings, "ok", "transfer", "arrived intact")
            self.assert_only(findings, "error")
        self.assert_only(findings, "warning", "memlock")

    def test_nodes_that_are_forbidden_or_missing_are_named(self):
        copy = "d=$(mktemp -d); cp -a /dev/infiniband/uverbs0 $d; mount --bind $d /dev/infiniband"
        findings = self.doctor(setup=copy + "; chmod 0 $d/uverbs0")
        self.assert_finds(findings, "warning", "permissions", "uverbs0: Permission denied", "chmod")
        self.assert_finds(findings, "warning", "permissions", "rdma_cm: No such file", "rdma_ucm")
        self.assert_only(findings, "error", "device")

    def test_a_missing_provider_is_named(self):
        findings = self.doctor(setup="mount -t tmpfs none /etc/libibverbs.d")
        self.assert_finds(findings, "warning", "driver", "no provider for rxe0", "ibverbs-providers")

    def test_the_fixes_name_the_ports_interface(self):
        self.addCleanup(subprocess.run, ["ip", "link", "delete", "sick0"])
        self.addCleanup(subprocess.run, ["rdma", "link", "delete", "rxe9"])
        add = """ip link add sick0 mtu 1500 type dummy; ip address add 198.51.100.1/24 dev sick0
                 rdma link add rxe9 type rxe netdev sick0"""
        self.assert_finds(self.doctor(setup=add), "warning", "port", "rxe9 port 1 is down", "ip link")
        findings = self.doctor("--device", "rxe9", setup="ip link set sick0 up")
        self.assert_finds(findings, "warning", "mtu", "1024 bytes", "ip link set sick0 mtu 4200")


if __name__ == "__main__":
    if subprocess.run(["unshare", "-rmu", "true"]).returncode != 0 and "OnSoftRoce" not in sys.argv:
        sys.exit("User namespaces are forbidden here, so nothing can be staged.")
    unittest.main()
