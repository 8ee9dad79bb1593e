"""exports_test.py LIBVERBENA UNHIDDEN LIBSHM: the libraries export their API and nothing else."""

import re
import subprocess
import sys
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
LIBRARY, UNHIDDEN, DEVICE = sys.argv[1:4]


def output(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def exported(library, kinds="A-Za-z"):
    symbols = output("nm", "--dynamic", "--demangle", "--defined-only", library)
    return set(re.findall(rf"^\w+ [{kinds}] (.*)", symbols, re.M))


def declared(headers):
    """The full names of the classes, functions and constants at namespace scope, which is where
    the formatter starts a line without indenting it. A class that is only named does not count."""
    names = set()
    for header in headers:
        scope = []
        # A namespace of one line has no comment at its end.
        text = re.sub(r"^(namespace .*\n.*\n\})$", r"\1  // namespace", header.read_text(), flags=re.M)
        for line in text.splitlines():
            line = re.sub(r"^  friend |\[\[.*?\]\]|alignas\(\w+\)", "", line)
            if opened := re.match(r"namespace (.*) \{$", line):
                scope.append(opened[1])
            elif line.startswith("}  // namespace"):
                scope.pop()
            elif found := (re.match(r"(?:class|struct) +(\w+)[^;]*$", line)
                           or re.match(r"(?![/#}]| {2})[^=(]*?(operator|\w+)[=<>]*(?:\(|\{\};)", line)):
                names.add("::".join([*scope, found[1]]))
    return names


def owner(symbol):
    """The class or free function that a symbol belongs to."""
    symbol = re.sub(r"^(typeinfo|typeinfo name|vtable) for ", "", symbol)
    return re.match(r"([a-z_]+::)*\w*", symbol)[0]


class Exports(unittest.TestCase):
    maxDiff = None
    public = declared((ROOT / "include").rglob("*.hpp"))

    def test_the_library_exports_only_what_the_public_headers_declare(self):
        symbols = exported(LIBRARY)
        self.assertIn("verbena::devices()", symbols)
        self.assertEqual([s for s in symbols if owner(s) not in self.public], [])

    def test_the_library_exports_all_that_the_public_headers_declare(self):
        wanted = {s for s in exported(UNHIDDEN, "TDBRu") if owner(s) in self.public}
        self.assertIn("verbena::devices()", wanted)
        self.assertEqual(wanted - exported(LIBRARY), set(), "add these to src/exports.map")

    def test_the_device_exports_only_its_header(self):
        names = declared([ROOT / "src/shm/device.hpp"])
        symbols = exported(DEVICE)
        self.assertIn("verbena::shm::devices()", symbols)
        self.assertEqual([s for s in symbols if owner(s) not in names], [])

    def test_calls_within_a_library_bind_directly(self):
        for library in LIBRARY, DEVICE:
            relocations = output("objdump", "--dynamic-reloc", "--demangle", library)
            through_table = set(re.findall(r"JUMP_SLOT +([^@\n]*)", relocations))
            self.assertTrue(through_table)
            self.assertEqual(through_table & exported(library), set())


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
