#include <fcntl.h>
#include <pwd.h>
#include <sodium.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <format>

#include <verbena/error.hpp>
#include <verbena/net/secret.hpp>

#include "os/text.hpp"
#include "os/unique_fd.hpp"

namespace verbena {
namespace {

constexpr std::size_t max_text_bytes = 4096;
constexpr std::string_view set_variable = "Or set VERBENA_SECRET to the same text on every host.";

[[noreturn]] void refuse(std::error_code code, std::string_view origin, std::string cause,
                         std::string remedy) {
  throw Error(code, {.operation = std::format("read the secret from {}", origin),
                     .cause = std::move(cause),
                     .remedy = std::move(remedy)});
}

[[noreturn]] void fail_to_read(const std::string& path) {
  refuse(errno_code(errno), path, {}, std::format("Check the file. {}", set_variable));
}

void start_sodium() {
  static const int status = ::sodium_init();
  if (status < 0) throw Error(Errc::unsupported, {.operation = "start libsodium"});
}

const unsigned char* bytes_of(const void* data) { return static_cast<const unsigned char*>(data); }

std::string default_path() {
  constexpr std::string_view name = "/.verbena-secret";
  if (const char* home = std::getenv("HOME"); home != nullptr && *home != '\0') {
    return std::format("{}{}", home, name);
  }
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 16384> strings;
  ::getpwuid_r(::geteuid(), &entry, strings.data(), strings.size(), &found);
  if (found == nullptr) {
    refuse(errno_code(ENOENT), "the home folder", "this user has none",
           std::format("Set HOME. {}", set_variable));
  }
  return std::format("{}{}", entry.pw_dir, name);
}

/// The file appears under its name whole or not at all, and the first process to get there wins.
void create_file(const std::string& path) {
  const std::string text = Secret::generate_text() + '\n';
  std::string draft = path + ".XXXXXX";
  const os::UniqueFd file(::mkostemp(draft.data(), O_CLOEXEC));  // Owner-only from the start.
  const bool created = file && ::write(file.get(), text.data(), text.size()) == std::ssize(text) &&
                       ::fsync(file.get()) == 0 &&
                       (::link(draft.c_str(), path.c_str()) == 0 || errno == EEXIST);
  const int error = errno;
  if (file) ::unlink(draft.c_str());
  if (!created) {
    throw Error(errno_code(error),
                {.operation = "create the secret " + path,
                 .remedy = std::format("Make the folder writable. {}", set_variable)});
  }
}

}  // namespace

Secret::Secret(std::string_view text, std::string origin) : origin_(std::move(origin)) {
  const auto malformed = [this](std::string cause) {
    refuse(Errc::malformed, origin_, std::move(cause),
           "A secret is one line of ASCII text, such as `openssl rand -hex 32` prints.");
  };
  if (text.size() > max_text_bytes) malformed(std::format("it is over {} bytes", max_text_bytes));

  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  if (text.starts_with(byte_order_mark)) text.remove_prefix(byte_order_mark.size());
  text = os::trim(text);
  if (text.empty()) malformed("it is empty");
  if (std::ranges::any_of(text, [](unsigned char c) { return c < ' '; })) {
    malformed("it has several lines, or is binary or UTF-16");
  }
  // An accent or a no-break space can look the same on two hosts and differ in its bytes.
  const auto is_foreign = [](unsigned char c) { return c > '~'; };
  if (const auto odd = std::ranges::find_if(text, is_foreign); odd != text.end()) {
    malformed(std::format("its character {} is not plain ASCII", odd - text.begin() + 1));
  }

  start_sodium();
  ::crypto_generichash(key_.data(), key_.size(), bytes_of(text.data()), text.size(), nullptr, 0);
}

Secret::~Secret() { ::sodium_memzero(key_.data(), key_.size()); }

Secret Secret::load() {
  if (const char* text = std::getenv("VERBENA_SECRET")) return {text, "VERBENA_SECRET"};
  if (const char* path = std::getenv("VERBENA_SECRET_FILE")) return from_file(path);
  return from_file_or_create(default_path());
}

Secret Secret::from_text(std::string_view text) { return {text, "the program"}; }

Secret Secret::from_file(const std::string& path) {
  const os::UniqueFd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) != 0) fail_to_read(path);
  if (!S_ISREG(status.st_mode)) refuse(Errc::malformed, path, "it is not a regular file", {});
  if ((status.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    refuse(errno_code(EACCES), path,
           std::format("other users have access to it (mode {:o})", status.st_mode & 0777),
           "Run `chmod 600` on it, and replace it if they may have read it.");
  }
  std::array<char, max_text_bytes + 1> text;
  const ssize_t length = ::read(file.get(), text.data(), text.size());
  if (length < 0) fail_to_read(path);
  return {{text.data(), static_cast<std::size_t>(length)}, path};
}

Secret Secret::from_file_or_create(const std::string& path) {
  if (::access(path.c_str(), F_OK) != 0 && errno == ENOENT) create_file(path);
  return from_file(path);
}

std::string Secret::generate_text() {
  start_sodium();
  Key random;
  ::randombytes_buf(random.data(), random.size());
  std::array<char, 2 * sizeof(Key) + 1> hex;
  return ::sodium_bin2hex(hex.data(), hex.size(), random.data(), random.size());
}

Secret::Key Secret::derive(std::string_view purpose, std::span<const std::byte> context) const {
  // Two rounds, so that no other pair of arguments joins into the same input.
  Key purpose_key;
  Key key;
  ::crypto_generichash(purpose_key.data(), purpose_key.size(), bytes_of(purpose.data()),
                       purpose.size(), key_.data(), key_.size());
  ::crypto_generichash(key.data(), key.size(), bytes_of(context.data()), context.size(),
                       purpose_key.data(), purpose_key.size());
  ::sodium_memzero(purpose_key.data(), purpose_key.size());
  return key;
}

bool operator==(const Secret& a, const Secret& b) noexcept {
  return ::sodium_memcmp(a.key_.data(), b.key_.data(), a.key_.size()) == 0;
}

}  // namespace verbena
