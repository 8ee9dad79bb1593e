"""The man page and the completion scripts, in the programs that read them. VERBENA names ours."""

import os
import pty
import re
import subprocess
import tempfile
import unittest
from pathlib import Path

VERBENA = os.environ["VERBENA"]


def output(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert (result.returncode, result.stderr) == (0, ""), result
    return result.stdout


SUBCOMMANDS = re.findall(r"^  (\w+) ", output(VERBENA, "--help"), re.M)


def flags_of(subcommand):
    return set(re.findall(r"(?:^  |,)(--\w[\w-]*)", output(VERBENA, subcommand, "--help"), re.M))


class Completion:
    """`complete` gives the candidates for the end of a line."""

    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        (cls.folder / "_verbena").write_text(output(VERBENA, "generate", cls.__name__.lower()))
        cls.options = {"cwd": cls.folder, "env": os.environ | {"HOME": str(cls.folder)}}

    def test_subcommands_and_every_flag_in_the_help_are_offered(self):
        self.assertEqual(self.complete("verbena d"), {"devices", "doctor"})
        for subcommand in SUBCOMMANDS:
            self.assertEqual(self.complete(f"verbena {subcommand} --") - {"--"}, flags_of(subcommand))

    def test_choices_are_offered(self):
        self.assertEqual(self.complete("verbena bench read-"), {"read-bw", "read-lat"})
        self.assertEqual(self.complete("verbena run --like "), {"ib", "roce"})

    def test_a_program_follows_two_dashes(self):
        self.assertIn("printenv", self.complete("verbena launch -n 2 -- printen"))


class Bash(Completion, unittest.TestCase):
    def complete(self, line):
        script = """source _verbena; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
                    _verbena verbena "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}" """
        return set(output("bash", "-c", script, "-", *line.split(" "), **self.options).split())


class Fish(Completion, unittest.TestCase):
    def complete(self, line):
        script = "function verbena; end; source _verbena; complete -C $argv[1]"
        lines = output("fish", "--no-config", "-c", script, line, **self.options).splitlines()
        return {line.split("\t")[0] for line in lines}

    def test_a_file_is_offered_where_one_is_wanted(self):
        self.assertEqual(self.complete("verbena doctor --hosts _v"), {"_verbena"})


class Zsh(Completion, unittest.TestCase):
    # It completes only in its line editor, so that starts with the line and a tab already typed.
    SESSION = r"""
        fpath=($PWD $fpath); autoload -U compinit; compinit -u -C
        compadd() {
          local -a found
          if (($@[(I)-[OAD]] == 0)) { builtin compadd -O found "$@"; print -l -- $found >>found }
          builtin compadd "$@"
        }
        zle-line-init() { LBUFFER=$LINE; zle complete-word; exit }
        zle -N zle-line-init"""

    def complete(self, line):
        (self.folder / ".zshrc").write_text(self.SESSION)
        found = self.folder / "found"
        found.write_text("")
        terminal, its_end = pty.openpty()
        self.addCleanup(os.close, terminal)
        self.addCleanup(os.close, its_end)
        environment = self.options["env"] | {"LINE": line, "ZDOTDIR": str(self.folder), "TERM": "vt100"}
        subprocess.run(["setsid", "--ctty", "--wait", "zsh", "-di"], cwd=self.folder, env=environment,
                       stdin=its_end, stdout=its_end, stderr=its_end, timeout=120)
        return set(found.read_text().split())

    def test_a_file_is_offered_where_one_is_wanted(self):
        self.assertEqual(self.complete("verbena doctor --hosts _v"), {"_verbena"})


class ManPage(unittest.TestCase):
    def test_it_renders_without_warnings_and_has_every_flag_under_its_subcommand(self):
        page = output("groff", "-man", "-ww", "-Tascii", "-P-cbou", input=output(VERBENA, "generate", "man"))
        self.assertIn(output(VERBENA, "--version").strip(), page)
        sections = dict(re.findall(r"^   verbena (\w+)\n((?:       .*\n|\n)*)", page, re.M))
        self.assertEqual(list(sections), SUBCOMMANDS)
        for subcommand, text in sections.items():
            self.assertEqual(set(re.findall(r"^ {7}(?:-\w, )?(--[\w-]+)", text, re.M)), flags_of(subcommand))
        self.assertRegex(sections["run"], r"One of: ib,\s+roce.\s+The\s+default\s+is\s+ib.")


if __name__ == "__main__":
    unittest.main()
