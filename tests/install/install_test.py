"""Each way to take Verbena into a project, from outside the checkout.

BUILD names the build folder, LIBDIR its folder for libraries, and CXX its compiler.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD, LIBDIR = Path(os.environ["BUILD"]), os.environ["LIBDIR"]
os.environ["VERBENA_SECRET"] = "a secret for the install test"
for name in "LD_LIBRARY_PATH", "CXXFLAGS", "CMAKE_BUILD_TYPE":
    os.environ.pop(name, None)


def output(*command, **variables):
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert result.returncode == 0, f"{command}:\n{result.stdout}{result.stderr}"
    return result.stdout


def dynamic_entries(file, kind):
    return re.findall(rf"\({kind}\).*\[(.*)\]", output("readelf", "--dynamic", file))


class Case(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.work = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.consumer = shutil.copytree(Path(__file__).parent / "consumer", cls.work / "consumer")

    def assert_moves_data(self, program, **variables):
        self.assertEqual(output(program, **variables), "received 7471\n")

    def build_with_cmake(self, *options):
        build = self.work / "build"
        output("cmake", "-S", self.consumer, "-B", build, "-G", "Ninja", *options)
        output("cmake", "--build", build, "--parallel", "2")
        return build


class Installed:
    """What holds wherever it was installed. `prefix` says where."""

    def test_a_program_builds_with_find_package(self):
        self.assert_moves_data(self.build_with_cmake(f"-DCMAKE_PREFIX_PATH={self.prefix}") / "consumer")

    def test_bench_and_run_find_their_libraries(self):
        link = self.work / "link"
        link.symlink_to(self.prefix / "bin/verbena")
        timed = output(link, "bench", "send-bw", "--device", "shm0", "--size", "8", "--seconds", "0.01")
        self.assertIn("on shm0", timed)
        self.assertIn("shm0", output(link, "run", "--", "ibv_devices"))
        loaded = re.findall(r"/.*libverbena.*", output(link, "run", "--", "cat", "/proc/self/maps"))
        self.assertEqual({Path(path).parent for path in loaded}, {self.prefix / LIBDIR})

    def test_the_man_page_and_completions_are_there(self):
        for pattern in "man/man1/verbena.1*", "bash*/*/verbena", "fish/*/verbena.fish", "zsh/*/_verbena":
            (file,) = self.prefix.glob("share/" + pattern)
            self.assertGreater(file.stat().st_size, 1000)


class MovedPrefix(Installed, Case):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        output("cmake", "--install", BUILD, "--prefix", cls.work / "first")
        cls.prefix = (cls.work / "first").rename(cls.work / "moved prefix")

    def test_a_program_builds_with_pkg_config(self):
        lib, program = self.prefix / LIBDIR, self.work / "by-pkg-config"
        flags = output("pkg-config", "--cflags", "--libs", "verbena", PKG_CONFIG_PATH=f"{lib}/pkgconfig")
        output(os.environ["CXX"], "-std=c++23", self.consumer / "main.cpp", *shlex.split(flags), "-o", program)
        self.assert_moves_data(program, LD_LIBRARY_PATH=str(lib))

    def test_each_library_has_a_soname_and_no_fixed_path(self):
        libraries = list((self.prefix / LIBDIR).glob("*.so"))
        self.assertEqual(len(libraries), 3)
        for library in libraries:
            self.assertRegex(*dynamic_entries(library, "SONAME"), rf"^{library.name}\.\d+\.\d+$")
            self.assertEqual(dynamic_entries(library, "R(?:UN)?PATH"), ["$ORIGIN"])


class DebianPackage(Installed, Case):
    """Unpacked, since installing would change this host. scripts/fresh-root installs it."""

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        output("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", cls.work)
        (cls.package,) = cls.work.glob("verbena_*.deb")
        output("dpkg-deb", "--extract", cls.package, cls.work / "root")
        cls.prefix = cls.work / "root/usr"

    def test_it_depends_on_what_it_links_and_includes_and_no_more(self):
        files = [self.prefix / "bin/verbena", *(self.prefix / LIBDIR).glob("*.so")]
        needed = {name for file in files for name in dynamic_entries(file, "NEEDED")}
        triplet = output(os.environ["CXX"], "-print-multiarch").strip()
        patterns = [f"*/{triplet}/{name}" for name in needed if not name.startswith("libverbena")]
        owners = set(re.findall(r"^[^:]+", output("dpkg-query", "--search", *patterns).strip(), re.M))
        depends = output("dpkg-deb", "--field", self.package, "Depends").split(",")
        self.assertEqual({entry.split()[0] for entry in depends}, owners | {"libibverbs-dev", "pkgconf"})


class FetchContent(Case):
    def test_a_program_builds_with_none_of_our_tests_or_flags(self):
        # A repository of the files as they are now, which need not be committed, or in one at all.
        git = ["git", f"--git-dir={self.work}/verbena.git"]
        output(*git, "init", "--bare", "--initial-branch=main")
        git += ["-C", ROOT, "--work-tree=.", "-c", "user.name=test", "-c", "user.email=test@localhost"]
        output(*git, "add", "CMakeLists.txt", "LICENSE", "cmake", "include", "src", "tests", "tools")
        output(*git, "commit", "--no-gpg-sign", "--no-verify", "--message=Snapshot")

        absent = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("GTest", "CLI11")]
        build = self.build_with_cmake(
            f"-DVERBENA_URL=file://{self.work}/verbena.git", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON", *absent)
        self.assert_moves_data(build / "consumer")

        self.assertIn("Total Tests: 0", output("ctest", "--test-dir", build, "--show-only"))
        entries = json.loads((build / "compile_commands.json").read_text())
        (command,) = [e["command"] for e in entries if not re.search("verbena-(src|build)/src/", e["file"])]
        flags = [word for word in shlex.split(command) if re.match("-(?!o$|c$|isystem$)", word)]
        self.assertEqual(flags, [f"-I{build}/_deps/verbena-src/include", "-std=gnu++23"])
        self.assertIn("CMAKE_BUILD_TYPE:STRING=\n", (build / "CMakeCache.txt").read_text())
        self.assertFalse((build / "CPackConfig.cmake").exists())


if __name__ == "__main__":
    unittest.main()
