"""Runs the commands of docs/tutorial.md, and expects what it shows.

VERBENA and TUTORIAL name the programs.
"""

import os
import re
import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from support import ports, processes

PAGE = Path(__file__).resolve().parents[2] / "docs/tutorial.md"
PATIENCE = 120
os.environ["VERBENA_SECRET"] = "a secret for the tutorial's test"


class Tutorial(unittest.TestCase):
    def start(self, command, address):
        meanings = {
            "verbena": os.environ["VERBENA"],
            "tutorial": os.environ["TUTORIAL"],
            "127.0.0.1:7471": address,
        }
        words = [meanings.get(word, word) for word in command.removesuffix(" &").split()]
        return processes.start(self, words)

    def run_session(self, lines):
        with ports.reserved_port() as port:
            address = f"127.0.0.1:{port}"
            processes = [self.start(line[2:], address) for line in lines if line.startswith("$ ")]
            printed = ""
            for process in reversed(processes):
                output, errors = process.communicate(timeout=PATIENCE)
                self.assertEqual(process.returncode, 0, errors)
                printed += output
        self.assertEqual(printed.splitlines(), [line for line in lines if line[:2] != "$ "])

    def test_each_step_prints_what_the_page_shows(self):
        page = PAGE.read_text(encoding="utf-8")
        sessions = re.findall(r"(?ms)^```console\n(.*?)^```", page)
        self.assertEqual(len(sessions), len(re.findall(r"(?m)^## \d", page)))
        self.assertTrue(sessions)
        for session in sessions:
            with self.subTest(session=session):
                self.run_session(session.splitlines())


if __name__ == "__main__":
    unittest.main()
