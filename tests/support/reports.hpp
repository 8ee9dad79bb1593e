#pragma once

#include <gmock/gmock.h>

#include <fstream>
#include <string>
#include <string_view>

namespace verbena::test {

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
  return arg.find(std::string("verbena: checked mode: ") + fault) != std::string::npos &&
         first.ends_with("// first") && then.ends_with("// then");
}

}  // namespace verbena::test
