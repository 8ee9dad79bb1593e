"""How the scripts install packages, against stand-ins for apt-get and dpkg-query."""

import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

COMMON = Path(__file__).resolve().parents[2] / "scripts/lib/common.sh"
STAND_INS = {
    "dpkg-query": 'case $4 in present) echo installed;; removed) echo config-files;; esac',
    "apt-get": 'echo "$*" >>"$HOME/calls"; case $* in *unknown*) exit 100;; esac',
    "sudo": 'exec "$@"',
}


class Need(unittest.TestCase):
    def setUp(self):
        self.root = Path(self.enterContext(tempfile.TemporaryDirectory()))
        for folder in ["bin", "scripts/lib", "scripts/packages"]:
            (self.root / folder).mkdir(parents=True)
        shutil.copy(COMMON, self.root / "scripts/lib")
        for tool in ["awk", "dirname", "env", "nproc"]:
            (self.root / "bin" / tool).symlink_to(shutil.which(tool))
        for tool, body in STAND_INS.items():
            (self.root / "bin" / tool).write_text(f"#!/bin/sh\n{body}\n")
            (self.root / "bin" / tool).chmod(0o755)
        (self.root / "calls").touch()

    def need(self, listed):
        (self.root / "scripts/packages/some.txt").write_text(listed)
        result = subprocess.run(
            [shutil.which("bash"), "-c", "source scripts/lib/common.sh; need some", "demo"],
            cwd=self.root,
            env={"PATH": os.fspath(self.root / "bin"), "HOME": os.fspath(self.root)},
            capture_output=True,
            text=True,
        )
        return result.returncode, result.stderr, (self.root / "calls").read_text().splitlines()

    def test_installs_only_what_is_missing_and_says_which(self):
        status, said, calls = self.need("# note\r\npresent\r\n\r\nabsent  # why\r\nremoved")
        self.assertEqual((status, said), (0, "demo: installing absent removed\n"))
        self.assertRegex(calls[0], "update$")
        self.assertRegex(calls[1], "install .*recommends absent removed$")

    def test_leaves_apt_alone_if_nothing_is_missing(self):
        self.assertEqual(self.need("present\n"), (0, "", []))

    def test_a_failed_installation_stops_the_script(self):
        status, said, _ = self.need("unknown\n")
        self.assertEqual(status, 1)
        self.assertIn("could not install unknown", said)

    def test_without_apt_it_names_the_packages_and_goes_on(self):
        (self.root / "bin/apt-get").unlink()
        status, said, _ = self.need("one\ntwo\n")
        self.assertEqual(status, 0)
        self.assertRegex(said, "no apt.*one two")


if __name__ == "__main__":
    unittest.main()
