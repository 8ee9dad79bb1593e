#pragma once

#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <fstream>
#include <functional>
#include <string>
#include <string_view>

namespace verbena::test {

/// What `body` writes to the standard error stream as it ends a forked child, or "it survived" if
/// that exits with 0. GoogleTest's death tests would need a writable /tmp, which the guest lacks.
inline std::string last_words_of(const std::function<void()>& body) {
  std::array<int, 2> ends{};
  std::fflush(nullptr);
  const pid_t child = ::pipe(ends.data()) == 0 ? ::fork() : -1;
  if (child < 0) return "it could not be started";
  if (child == 0) {
    ::dup2(ends[1], STDERR_FILENO);
    [&]() noexcept { body(); }();
    ::_exit(0);
  }
  ::close(ends[1]);
  std::string words;
  std::array<char, 4096> piece{};
  for (ssize_t bytes = 0; (bytes = ::read(ends[0], piece.data(), piece.size())) > 0;) {
    words.append(piece.data(), static_cast<std::size_t>(bytes));
  }
  ::close(ends[0]);
  int status = -1;
  ::waitpid(child, &status, 0);
  return status == 0 ? "it survived" : words;
}

/// The text of the line of `source` that `report` names on the first of its lines that has `lead`,
/// from `label` on. Empty if that names another file.
inline std::string line_named(const std::string& report, std::string_view label,
                              std::string_view lead, const std::string& source) {
  const std::size_t start = report.find(lead, report.find(label));
  if (start == std::string::npos) return {};
  const std::string place = report.substr(start, report.find('\n', start) - start);
  const std::string name = source.substr(source.rfind('/')) + ':';
  const std::size_t found = place.find(name);
  if (found == std::string::npos) return {};

  std::ifstream file(source);
  std::string line;
  for (int left = std::stoi(place.substr(found + name.size())); left > 0; --left) {
    std::getline(file, line);
  }
  return line;
}

/// Checked mode's report of `fault`, which names the lines of `source` that end in `// first` and
/// `// then`.
MATCHER_P2(IsReportOf, fault, source, "") {
  const std::string first = line_named(arg, "  First, ", "    at ", source);
  const std::string then = line_named(arg, "  Then, ", "    at ", source);
  return arg.contains(std::string("verbena: checked mode: ") + fault) &&
         first.ends_with("// first") && then.ends_with("// then");
}

}  // namespace verbena::test
