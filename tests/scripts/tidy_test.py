"""Joining a folder's files into one unit must not hide anything from clang-tidy."""

import json
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

TIDY = Path(__file__).resolve().parents[2] / "scripts/lib/tidy.py"
CLEAN = "int clean() { return 1; }\n"
CLASHING = "static int shared() { return 1; }\nint %s() { return shared(); }\n"
FAULTY = """\
#define TWICE(x) x * 2
struct Big { Big(const Big&); int size() const; };
int* null() { return 0; }
int copied(Big big) { return big.size(); }
int unused(int value, int other) { return value; }
double divided(int a, int b) { return 1.0 * (a / b); }
bool same(int a) { return a == a; }
int branch(bool a) { if (a) { return 1; } else { return 2; } }
"""


def tidy(**sources):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "src")
        folder.mkdir()
        files = [folder / f"{name}.cpp" for name in sources]
        for file in files:
            file.write_text(sources[file.stem])
        commands = [{"file": str(f), "command": f"c++ -std=c++23 -o x.o -c {f}"} for f in files]
        Path(scratch, "compile_commands.json").write_text(json.dumps(commands))
        return subprocess.run(
            [sys.executable, TIDY, scratch, *files], capture_output=True, text=True
        )


def findings(result):
    return set(re.findall(r"(\w+\.cpp:\d+):\d+: error: .*\[([\w-]+)", result.stdout))


class Tidy(unittest.TestCase):
    def test_a_file_has_the_same_findings_in_a_unit_as_alone(self):
        alone, joined = tidy(b=FAULTY), tidy(a=CLEAN, b=FAULTY)
        self.assertIn("2 files as 1", joined.stdout)
        self.assertEqual(joined.returncode, 1)
        self.assertEqual(len(findings(alone)), 7, alone.stdout)
        self.assertEqual(findings(joined), findings(alone))

    def test_files_whose_private_names_clash_are_checked_apart(self):
        result = tidy(a=CLASHING % "a", b=CLASHING % "b", c=CLEAN)
        self.assertIn("3 files as 2", result.stdout)
        self.assertEqual(result.returncode, 0)

    def test_a_file_that_moved_to_a_further_unit_is_still_checked(self):
        result = tidy(a=CLASHING % "a", b=FAULTY + CLASHING % "b")
        self.assertEqual(findings(result), findings(tidy(b=FAULTY)))

    def test_a_file_that_does_not_compile_fails(self):
        result = tidy(a=CLEAN, b="int broken() { return missing; }\n")
        self.assertEqual(result.returncode, 1)
        self.assertEqual(findings(result), {("b.cpp:1", "clang-diagnostic-error")})


if __name__ == "__main__":
    unittest.main()
