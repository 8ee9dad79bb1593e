"""Doxygen builds the reference without warnings, of the public API alone."""

import re
import subprocess
import unittest
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[2]


class Reference(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        subprocess.run([ROOT / "scripts/reference"], check=True, stdout=subprocess.DEVNULL)
        index = ElementTree.parse(ROOT / "build/reference/verbena.tag").getroot()
        cls.members = {
            entry.findtext("name"): {member.findtext("name") for member in entry.iter("member")}
            for entry in index
        }

    def test_it_shows_every_layer_and_inherited_members(self):
        for name, member in [("Context", "allocate_pd"), ("QueuePair", "native"), ("net::Link", "post"),
                             ("PooledBuffer", "slice"), ("Channel", "send"), ("Node", "barrier"),
                             ("AsyncChannel", "async_send")]:
            self.assertIn(member, self.members["verbena::" + name])
        self.assertLessEqual({"connect", "Errc", "Buffer"}, self.members["verbena"])

    def test_it_shows_no_internals_but_the_bases_of_public_classes(self):
        internal = {name for name in self.members if re.search("(detail|group)::", name)}
        bases = "BasicRegion Handle HostMemory QueuePairBase Request SliceSource".split()
        self.assertEqual(internal, {"verbena::detail::" + base for base in bases})
        self.assertEqual(self.members["verbena::detail"], set())


if __name__ == "__main__":
    unittest.main()
