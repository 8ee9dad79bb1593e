#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>

namespace verbena {

/// What two programs must share before either learns the other's endpoint. See docs/security.md.
///
/// Thread safety: immutable.
class Secret {
 public:
  using Key = std::array<unsigned char, 32>;

  /// The user's secret: `VERBENA_SECRET`, else the file `VERBENA_SECRET_FILE`, else
  /// `~/.verbena-secret`, which is created if it is missing.
  static Secret load();

  /// From one line of text. White space around it and a byte-order mark do not count.
  static Secret from_text(std::string_view text);

  /// From a file that holds such a line. Throws if anyone but its owner has access to it.
  static Secret from_file(const std::string& path);

  /// The same, but a missing file is created first. Processes that race to do so get one secret.
  static Secret from_file_or_create(const std::string& path);

  /// A new random line of text, as a created file holds.
  static std::string generate_text();

  Secret(const Secret&) = default;
  Secret& operator=(const Secret&) = default;
  ~Secret();

  /// A key that only holders of the secret can compute, and that differs with either argument.
  Key derive(std::string_view purpose, std::span<const std::byte> context = {}) const;

  /// Where it came from, for messages.
  const std::string& origin() const noexcept { return origin_; }

  friend bool operator==(const Secret& a, const Secret& b) noexcept;

 private:
  Secret(std::string_view text, std::string origin);

  Key key_{};
  std::string origin_;
};

}  // namespace verbena
