import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "bench/compare"))

from page import section_of, with_tables
from results import LEAST_ROUNDS, Results
from rows import all_rows
from sampling import Failure, Sample

ROWS = all_rows(None)
PAGE = "Before.\n" + "".join(f"<!-- compare {x} -->\nold\n<!-- end -->\n" for x in ["sends", "ranks"])


def row(test, size):
    return next(each for each in ROWS if (each.test, each.size) == (test, size))


def play(results, row, distance, ours_us, theirs_us):
    theirs = [Sample(theirs_us, [200], f"{peer.name} 9") for peer in row.peers]
    results.of(row, distance).samples.append([Sample(ours_us, [200], "shm0"), *theirs])


class Publishing(unittest.TestCase):
    def setUp(self):
        self.file = Path(self.enterContext(tempfile.TemporaryDirectory()), "results.json")

    def test_runs_add_up_by_placement_and_only_those_with_enough_rounds_show(self):
        rate = row("send-bw", 4096)
        Results("build").save(self.file)
        for run in range(LEAST_ROUNDS):
            results = Results.load(self.file)
            self.assertEqual(results.publishable(ROWS), [])
            play(results, rate, "far", 0.4096, 0.4096 * (1 + run))
            if run > 0:
                play(results, rate, "near", 1, 1)
            results.save(self.file)

        self.assertEqual(
            with_tables(PAGE, Results.load(self.file).publishable(ROWS)),
            "Before.\n<!-- compare sends -->\n"
            "| test | size | cores | Verbena | UCX 9 | UCX default 9 | libfabric 9 | bare ring 9 |\n"
            "| --- | --- | --- | --- | --- | --- | --- | --- |\n"
            f"| send-bw | 4 KiB | far | 10.0 GB/s |{' 3.3 GB/s, **3.00x** |' * 4}\n"
            "<!-- end -->\n<!-- compare ranks -->\nNot measured.\n<!-- end -->\n",
        )

    def test_the_manual_has_a_place_for_every_row(self):
        results = Results("build")
        for each in ROWS * LEAST_ROUNDS:
            play(results, each, "near", 1, 7.77)
        every = results.publishable(ROWS)
        page = with_tables((ROOT / "docs/performance.md").read_text(), every)
        in_grid = [rounds for rounds in every if section_of(rounds) == "operations"]
        ratios = sum(len(each.peers) for each in every if each not in in_grid) + len(in_grid)
        self.assertEqual(page.count("**7.77x**"), ratios)
        self.assertEqual(with_tables(page, every), page)
        with self.assertRaisesRegex(Failure, "no line <!-- compare coroutines -->"):
            with_tables(PAGE, every)

    def test_a_file_of_something_else_is_named(self):
        for text in ["", "[]", '{"format": 2}', '{"format": 1, "rounds": [{}]}']:
            self.file.write_text(text)
            with self.assertRaisesRegex(Failure, "results.json holds no results"):
                Results.load(self.file)
