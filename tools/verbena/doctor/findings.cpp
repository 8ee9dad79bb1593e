#include "doctor/findings.hpp"

#include <algorithm>
#include <array>
#include <cstdio>
#include <format>
#include <print>
#include <sstream>
#include <string_view>
#include <utility>

#include "json.hpp"

namespace verbena::doctor {
namespace {

std::string_view name_of(Severity severity) {
  constexpr std::array names = {"ok", "warning", "error"};
  return names.at(static_cast<std::size_t>(severity));
}

void print_finding(const Finding& finding) {
  constexpr auto row = "{:<8} {:<12} {}\n";
  std::print(row, name_of(finding.severity), finding.check, printable(finding.text));
  std::istringstream fix(finding.fix);
  const char* label = "fix:";
  for (std::string line; std::getline(fix, line); label = "") {
    std::print(row, "", label, printable(line));
  }
  std::fflush(stdout);  // A wait for the peer may follow.
}

std::string counted(std::size_t count, std::string_view noun) {
  return std::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace

void Findings::pass(std::string check, std::string text) {
  add({std::move(check), Severity::ok, std::move(text), {}});
}

void Findings::warn(std::string check, std::string text, std::string fix) {
  add({std::move(check), Severity::warning, std::move(text), std::move(fix)});
}

void Findings::fail(std::string check, std::string text, std::string fix) {
  add({std::move(check), Severity::error, std::move(text), std::move(fix)});
}

void Findings::fail(std::string check, const Error& error, const std::string& fallback_fix) {
  fail(std::move(check), summary_of(error), error.remedy().empty() ? fallback_fix : error.remedy());
}

void Findings::add(Finding finding) {
  if (style_ == Style::text) print_finding(finding);
  all_.push_back(std::move(finding));
}

std::size_t Findings::count(Severity severity) const {
  return static_cast<std::size_t>(std::ranges::count(all_, severity, &Finding::severity));
}

bool Findings::conclude() const {
  const bool works = count(Severity::error) == 0;
  if (style_ == Style::text) {
    std::println("\nVerbena {}: {}, {}.", works ? "works" : "does not work",
                 counted(count(Severity::error), "error"),
                 counted(count(Severity::warning), "warning"));
    return works;
  }
  cli::Json findings = cli::Json::array();
  for (const Finding& finding : all_) {
    findings.push_back({{"check", finding.check},
                        {"severity", name_of(finding.severity)},
                        {"text", finding.text},
                        {"fix", finding.fix.empty() ? cli::Json() : cli::Json(finding.fix)}});
  }
  cli::print_json({{"works", works}, {"findings", findings}});
  return works;
}

std::string summary_of(const Error& error) {
  const std::string peer = error.peer().empty() ? "" : std::format(" ({})", error.peer());
  return std::format("{}{} failed: {}", error.operation(), peer, error.cause());
}

std::string size_in_words(std::uint64_t bytes) {
  constexpr std::array units = {"bytes", "KiB", "MiB", "GiB", "TiB"};
  auto value = static_cast<double>(bytes);
  std::size_t unit = 0;
  for (; value >= 1024 && unit + 1 < units.size(); ++unit) value /= 1024;
  return std::format("{:.4g} {}", value, units[unit]);
}

}  // namespace verbena::doctor
