"""The checks of layers and of headers find what they are there to find."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

LIB = Path(__file__).resolve().parents[2] / "scripts/lib"


def check(script, files, *words):
    with tempfile.TemporaryDirectory() as root:
        for name, text in files.items():
            Path(root, name).parent.mkdir(parents=True, exist_ok=True)
            Path(root, name).write_text(text)
        command = [sys.executable, "-B", LIB / script, root, *words]
        return subprocess.run(command, capture_output=True, text=True)


class Layers(unittest.TestCase):
    TREE = dict.fromkeys(
        [f"include/verbena/{name}.hpp" for name in ("error", "verbena", "verbs/a", "net/a", "asio/a")]
        + [f"src/{name}.hpp" for name in ("os/a", "abi/a", "net/a", "shm/device", "shm/queues/a")], "")

    def check(self, file, include):
        return check("layers.py", self.TREE | {file: f"// A file.\n#include {include}\n"})

    def test_includes_downwards_and_across_the_seams_pass(self):
        for file, include in [
            ("src/channel/b.cpp", '"net/a.hpp"'),
            ("src/net/b.cpp", "<sodium.h>"),
            ("src/verbs/device_list.cpp", '"shm/device.hpp"'),
            ("src/shm/b.cpp", '"abi/a.hpp"'),
            ("tools/verbena/b.cpp", "<verbena/verbena.hpp>"),
            ("include/verbena/asio/b.hpp", "<asio/version.hpp>"),
            ("include/verbena/net/b.hpp", "<vector>"),
        ]:
            result = self.check(file, include)
            self.assertEqual(result.returncode, 0, result.stdout + result.stderr)

    def test_each_kind_of_breach_is_named_with_its_line(self):
        for file, include, why in [
            ("src/verbs/b.cpp", "<verbena/net/a.hpp>", "verbs may not use net"),
            ("src/verbs/b.cpp", '"../net/a.hpp"', "verbs may not use net"),
            ("src/verbs/b.cpp", '"shm/device.hpp"', "verbs may not use shm"),
            ("src/channel/b.cpp", "<verbena/verbena.hpp>", "channel may not use group"),
            ("src/shm/b.cpp", "<verbena/error.hpp>", "shm may not use base"),
            ("src/preload/b.cpp", '"shm/queues/a.hpp"', "preload may not use shm"),
            ("src/os/b.hpp", '"abi/a.hpp"', "os may not use abi"),
            ("tools/verbena/b.cpp", '"net/a.hpp"', "tools may not use net"),
            ("include/verbena/net/b.hpp", '"os/a.hpp"', "may not include a private one"),
            ("include/verbena/net/b.hpp", "<sodium.h>", "may not include another library's"),
        ]:
            result = self.check(file, include)
            self.assertRegex(result.stdout, f"^{file}:2: .*{why}\n")
            self.assertEqual(result.returncode, 1)

    def test_a_new_folder_must_be_given_a_layer(self):
        self.assertIn("in no layer", self.check("src/extra/b.cpp", "<vector>").stdout)


class Headers(unittest.TestCase):
    def test_a_precompiled_header_hides_no_missing_include(self):
        files = {
            "include/verbena/error.hpp": "#pragma once\nstruct Error {};\n",
            "include/verbena/whole.hpp": "#pragma once\n#include <verbena/error.hpp>\nError f();\n",
            "include/verbena/lacking.hpp": "#pragma once\nError g();\n",
        }
        result = check("headers.py", files, "g++", "clang++-22")
        self.assertEqual(result.returncode, 1)
        self.assertEqual(result.stdout.count("lacking.hpp does not compile alone"), 2)
        self.assertIn("2 faults in 3 files", result.stdout)


if __name__ == "__main__":
    unittest.main()
