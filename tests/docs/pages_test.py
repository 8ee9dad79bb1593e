"""The docs agree with the code and with each other."""

import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def read(path):
    return (ROOT / path).read_text(encoding="utf-8")


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", read(page))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def snippets(root, *options):
    command = [sys.executable, "-B", root / "scripts/snippets", *options]
    result = subprocess.run(command, capture_output=True, text=True)
    return result.returncode, result.stderr


class Pages(unittest.TestCase):
    def test_code_blocks_equal_their_sources(self):
        status, faults = snippets(ROOT)
        self.assertEqual(status, 0, faults)

    def test_links_lead_somewhere(self):
        for page in PAGES:
            for path, anchor in re.findall(r"\]\(([^:)#]*)#?([^:)]*)\)", prose(page)):
                with self.subTest(page=page.name, link=f"{path}#{anchor}"):
                    target = page.parent / path if path else page
                    self.assertTrue(target.exists())
                    if anchor:
                        self.assertIn(anchor, anchors(target))

    def test_the_readme_lists_every_page(self):
        listed = {ROOT / path for path in re.findall(r"\]\((\S+\.md)\)", read("README.md"))}
        self.assertEqual(set(PAGES) - listed, {ROOT / "README.md"})

    def test_the_page_of_errors_has_a_row_for_each_code_and_no_other(self):
        for kind, header in [("Errc", "error.hpp"), ("Status", "verbs/completion.hpp")]:
            body = read(f"include/verbena/{header}").split(f"enum class {kind} {{")[1]
            codes = set(re.findall(r"(?m)^  (\w+)", body.split("};")[0])) - {"success"}
            section = read("docs/errors.md").split(f"## `{kind}`")[1].split("\n## ")[0]
            self.assertCountEqual(re.findall(r"(?m)^\| `(\w+)`", section), codes)

    def test_every_environment_variable_is_described(self):
        sources = [*ROOT.glob("src/**/*.?pp"), *ROOT.glob("tools/**/*.?pp")]
        used = {name for file in sources for name in re.findall(r'"(VERBENA_\w+)"', read(file))}
        described = {name for page in PAGES for name in re.findall(r"VERBENA_\w+", read(page))}
        self.assertIn("VERBENA_DEVICE", used)
        self.assertEqual(used - described, set())


class Snippets(unittest.TestCase):
    SOURCE = "{\n  // [a]\n  one();\n    two();\n  // [end]\n  // [a]\n  three();\n  // [end]\n}\n"

    def setUp(self):
        self.root = Path(self.enterContext(tempfile.TemporaryDirectory()))
        for folder in ["scripts", "examples", "src"]:
            (self.root / folder).mkdir()
            (self.root / folder / "f.cpp").write_text(self.SOURCE)
        shutil.copy(ROOT / "scripts/snippets", self.root / "scripts")
        self.page = self.root / "README.md"

    def test_a_block_that_differs_fails_until_it_is_written(self):
        page = "Before.\n<!-- from examples/f.cpp#a -->\n```cpp\n%s```\n\n```sh\nls\n```\n"
        self.page.write_text(page % "stale();\n")
        status, faults = snippets(self.root)
        self.assertEqual(status, 1)
        self.assertIn("README.md:2: differs from examples/f.cpp#a", faults)
        self.assertEqual(snippets(self.root, "--write"), (0, ""))
        self.assertEqual(self.page.read_text(), page % "one();\n  two();\n\nthree();\n")
        self.assertEqual(snippets(self.root), (0, ""))

    def test_a_block_without_a_tested_source_fails_and_is_kept(self):
        for start, fault in [
            ("```cpp", "needs <!-- from"),
            ("```", "needs <!-- from"),
            ("<!-- from examples/f.cpp#b -->\n```cpp", "no lines between"),
            ("<!-- from examples/g.cpp -->\n```cpp", "no file"),
            ("<!-- from src/f.cpp -->\n```cpp", "no file"),
        ]:
            with self.subTest(start=start):
                page = f"{start}\nmine();\n```\n"
                self.page.write_text(page)
                status, faults = snippets(self.root, "--write")
                self.assertEqual((status, self.page.read_text()), (1, page))
                self.assertIn(fault, faults)


if __name__ == "__main__":
    unittest.main()
