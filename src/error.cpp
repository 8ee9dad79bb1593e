#include <sys/resource.h>

#include <algorithm>
#include <format>
#include <initializer_list>
#include <utility>

#include <verbena/error.hpp>

namespace verbena {
namespace {

class Category final : public std::error_category {
 public:
  const char* name() const noexcept override { return "verbena"; }

  std::string message(int value) const override {
    switch (static_cast<Errc>(value)) {
      case Errc::timeout:
        return "the deadline passed";
      case Errc::cancelled:
        return "it was cancelled";
      case Errc::peer_closed:
        return "the peer closed the connection";
      case Errc::peer_lost:
        return "the peer is gone";
      case Errc::channel_ended:
        return "the connection had already ended";
      case Errc::unreachable:
        return "no path joins the two endpoints";
      case Errc::authentication_failed:
        return "the peer did not prove the shared secret";
      case Errc::protocol_violation:
        return "the peer broke the protocol";
      case Errc::malformed:
        return "the data is malformed";
      case Errc::invalid_argument:
        return "an argument is invalid";
      case Errc::out_of_range:
        return "it reaches outside the memory";
      case Errc::foreign_region:
        return "the memory is not registered in this protection domain";
      case Errc::message_too_large:
        return "the message is too large";
      case Errc::no_device:
        return "no RDMA device matches";
      case Errc::port_down:
        return "the port is not active";
      case Errc::unsupported:
        return "the device lacks the feature";
    }
    return std::format("unknown condition {}", value);
  }

  std::error_condition default_error_condition(int value) const noexcept override {
    switch (static_cast<Errc>(value)) {
      case Errc::timeout:
        return std::errc::timed_out;
      case Errc::cancelled:
        return std::errc::operation_canceled;
      case Errc::peer_lost:
        return std::errc::connection_reset;
      case Errc::channel_ended:
        return std::errc::not_connected;
      case Errc::unreachable:
        return std::errc::host_unreachable;
      case Errc::protocol_violation:
        return std::errc::protocol_error;
      case Errc::malformed:
        return std::errc::bad_message;
      case Errc::invalid_argument:
        return std::errc::invalid_argument;
      case Errc::message_too_large:
        return std::errc::message_size;
      case Errc::no_device:
        return std::errc::no_such_device;
      case Errc::port_down:
        return std::errc::network_down;
      case Errc::unsupported:
        return std::errc::not_supported;
      default:
        return {value, *this};
    }
  }
};

std::string_view preposition(std::string_view operation) {
  const auto is_one_of = [&](std::initializer_list<std::string_view> verbs) {
    return std::ranges::any_of(verbs, [&](auto verb) { return operation.starts_with(verb); });
  };
  if (is_one_of({"send", "write", "connect"})) return "to";
  if (is_one_of({"receive", "read", "accept"})) return "from";
  return "with";
}

/// Any layer can run out of descriptors.
std::string descriptor_remedy(std::error_code code) {
  if (code == std::errc::too_many_files_open_in_system) {
    return "The host has run out of open files. Raise the sysctl fs.file-max.";
  }
  rlimit limit{};
  if (code != std::errc::too_many_files_open || ::getrlimit(RLIMIT_NOFILE, &limit) != 0) return {};
  return std::format("This process may open {} descriptors. Raise that with `ulimit -n`.",
                     limit.rlim_cur);
}

std::string compose(const Error::Details& details) {
  std::string subject = details.operation.empty() ? "an operation" : details.operation;
  if (!details.peer.empty()) subject += std::format(" {} {}", preposition(subject), details.peer);
  std::string text = printable(std::format("verbena: {} failed: {}.", subject, details.cause));
  // Only the remedy may have several lines.
  for (std::string_view rest = details.remedy; !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    text += '\n' + printable(line);
    rest.remove_prefix(std::min(rest.size(), line.size() + 1));
  }
  return text;
}

}  // namespace

const std::error_category& error_category() noexcept {
  static const Category category;
  return category;
}

struct Error::Text {
  Details details;
  std::string what;
};

Error::Error(std::error_code code, Details details) : std::system_error(code) {
  if (details.cause.empty()) details.cause = code.message();
  if (details.remedy.empty()) details.remedy = descriptor_remedy(code);
  std::string what = compose(details);
  text_ = std::make_shared<const Text>(Text{std::move(details), std::move(what)});
}

const char* Error::what() const noexcept { return text_->what.c_str(); }

const Error::Details& Error::details() const noexcept { return text_->details; }

std::string printable(std::string_view text) {
  const auto at = [&](std::size_t i) { return static_cast<unsigned char>(text[i]); };
  std::string shown;
  for (std::size_t i = 0; i < text.size(); ++i) {
    // U+0080 to U+009F are controls too.
    if (at(i) == 0xc2 && i + 1 < text.size() && at(i + 1) >= 0x80 && at(i + 1) < 0xa0) {
      shown += std::format("\\u{:04x}", at(++i));
    } else if (at(i) < 0x20 || at(i) == 0x7f) {
      shown += std::format("\\x{:02x}", at(i));
    } else {
      shown += text[i];
    }
  }
  return shown;
}

}  // namespace verbena
