#include <arpa/inet.h>
#include <fcntl.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <format>
#include <map>
#include <set>

#include <verbena/group/hosts.hpp>
#include <verbena/verbs/device.hpp>

#include "os/text.hpp"
#include "os/unique_fd.hpp"
#include "verbs/failure.hpp"

namespace verbena {
namespace {

using Json = nlohmann::json;

constexpr std::size_t max_file_bytes = std::size_t{32} << 20;
constexpr std::array<std::string_view, 5> entry_keys = {"hostname", "port", "ibdev", "rankid",
                                                        "comment"};

/// A value as a message shows it.
std::string shown(const Json& value) {
  if (value.is_structured()) return value.is_array() ? "a list" : "an object";
  constexpr std::size_t longest = 80;
  const std::string text = value.dump(-1, ' ', true);
  return text.size() <= longest ? text : text.substr(0, longest) + "...";
}

bool is_ipv6(const std::string& host) {
  in6_addr address{};
  return ::inet_pton(AF_INET6, host.substr(0, host.find('%')).c_str(), &address) == 1;
}

/// Takes the entries as the parser meets them, which is the only time that a repeated key shows.
class HostsReader {
 public:
  explicit HostsReader(std::string_view origin) : origin_(origin) {}

  Hosts read(std::string_view text) {
    if (text.size() > max_file_bytes)
      refuse(std::format("it is over {} MiB", max_file_bytes >> 20));
    if (text.contains('\0')) refuse("it is not UTF-8 text");
    try {
      const auto on_event = [this](int depth, Json::parse_event_t event, const Json& value) {
        return keeps(depth, event, value);
      };
      std::ignore = Json::parse(text, on_event, true, /*ignore_comments=*/true);
    } catch (const Json::exception& error) {
      const std::string_view what = error.what();
      refuse(std::format("it is not JSON: {}", what.substr(what.find("] ") + 2, 300)));
    }
    if (!has_list_) refuse("it has no \"hosts\" list");
    if (by_rank_.empty()) refuse("the \"hosts\" list is empty");

    Hosts hosts;
    for (auto& [rank, entry] : by_rank_) {
      if (rank != hosts.size()) {
        refuse(std::format("no entry has rank {}, though entry {} has rank {}", hosts.size(),
                           entry.number, rank));
      }
      hosts.push_back(std::move(entry.host));
    }
    if (hosts.size() > 1 && hosts[0].address.port == 0) {
      refuse(std::format("entry {} has port 0, where the other ranks cannot find rank 0",
                         by_rank_[0].number));
    }
    return hosts;
  }

 private:
  struct Entry {
    std::size_t number;
    Host host;
  };

  /// The list's key is at depth 1, its entries at 2, and their keys at 3.
  bool keeps(int depth, Json::parse_event_t event, const Json& value) {
    using Event = Json::parse_event_t;
    if (depth == 1 && event == Event::key) {
      in_list_ = value == "hosts";
      if (in_list_ && std::exchange(has_list_, true)) refuse("it has \"hosts\" twice");
      return in_list_;
    }
    if (!in_list_ || depth == 0 || depth > 3) return depth == 0;
    if (depth == 1) {
      if (event != Event::array_start && event != Event::array_end) refuse("\"hosts\" is no list");
    } else if (depth == 3) {
      if (event != Event::key) return true;
      const auto& key = value.get_ref<const std::string&>();
      if (!std::ranges::contains(entry_keys, key)) return false;
      if (!keys_.insert(key).second) refuse_entry(std::format("has \"{}\" twice", key));
    } else if (event == Event::object_end) {
      add(value);
      return false;
    } else {
      ++number_;
      keys_.clear();
      if (event != Event::object_start) refuse_entry("is not an object");
    }
    return true;
  }

  void add(const Json& entry) {
    const Rank rank = whole_number(entry, "rankid", max_ranks - 1);
    Host host{.address = address(entry), .device = text(entry, "ibdev")};
    try {
      DeviceFilter::parse(host.device);
    } catch (const Error& error) {
      refuse_value(entry, "ibdev", "names no device: " + error.cause());
    }
    if (const auto comment = entry.find("comment"); comment != entry.end() && !comment->is_null()) {
      host.comment = comment->is_string() ? comment->get<std::string>() : shown(*comment);
    }
    const auto [place, added] = by_rank_.try_emplace(rank, Entry{number_, std::move(host)});
    if (!added) {
      refuse(
          std::format("entries {} and {} both have rank {}", place->second.number, number_, rank));
    }
  }

  Address address(const Json& entry) const {
    const auto port = static_cast<std::uint16_t>(whole_number(entry, "port", 65535));
    const std::string name = text(entry, "hostname");
    try {
      Address parsed(name.starts_with('[') ? std::format("{}:{}", name, port)
                                           : to_string(Address(name, port)));
      if (!parsed.host.contains(':') || is_ipv6(parsed.host)) return parsed;
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): refused below, in the file's terms.
    }
    refuse_value(entry, "hostname", "is neither a host name nor an IP address");
  }

  const Json& field(const Json& entry, const char* key) const {
    const auto found = entry.find(key);
    if (found == entry.end()) refuse_entry(std::format("has no \"{}\"", key));
    return *found;
  }

  std::string text(const Json& entry, const char* key) const {
    const Json& value = field(entry, key);
    if (!value.is_string()) refuse_value(entry, key, "is not text in quotes");
    const std::string_view word = os::trim(value.get_ref<const std::string&>());
    // Such as a no-break space, which would look right and match nothing.
    if (std::ranges::any_of(word, [](unsigned char c) { return c <= ' ' || c > '~'; })) {
      refuse_value(entry, key, "has a space, or a character that is not plain ASCII");
    }
    return std::string(word);
  }

  /// Templates and spreadsheets write 7471 as "7471" or 7471.0.
  std::uint32_t whole_number(const Json& entry, const char* key, std::uint32_t most) const {
    const Json& value = field(entry, key);
    if (value.is_string()) {
      if (const auto number = os::parse_number(text(entry, key), most)) return *number;
    } else if (value.is_number()) {
      const auto number = value.get<double>();
      if (number >= 0 && number <= most && std::trunc(number) == number) {
        return static_cast<std::uint32_t>(number);
      }
    }
    refuse_value(entry, key, std::format("is not a whole number from 0 to {}", most));
  }

  [[noreturn]] void refuse_value(const Json& entry, const char* key, std::string_view why) const {
    refuse_entry(std::format("has the \"{}\" {}, which {}", key, shown(entry.at(key)), why));
  }
  [[noreturn]] void refuse_entry(std::string_view why) const {
    refuse(std::format("entry {} {}", number_, why));
  }
  [[noreturn]] void refuse(std::string cause) const {
    detail::fail(Errc::malformed, std::format("reading {}", origin_), std::move(cause),
                 R"(Write {"hosts": [{"hostname": "node1", "port": 7471, "ibdev": "mlx5_0", )"
                 R"("rankid": 0}, ...]}, with one entry for each rank from 0, )"
                 "and no comma before a closing bracket.");
  }

  std::string_view origin_;
  bool has_list_ = false;
  bool in_list_ = false;
  std::size_t number_ = 0;  ///< Of the current entry, from 1.
  std::set<std::string> keys_;
  std::map<Rank, Entry> by_rank_;
};

}  // namespace

Hosts parse_hosts(std::string_view json, std::string_view origin) {
  return HostsReader(origin).read(json);
}

Hosts read_hosts(const std::string& path) {
  const std::string origin = "the hosts file " + path;
  const os::UniqueFd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string text;
  std::array<char, 16384> block;
  while (text.size() <= max_file_bytes) {
    const ssize_t count = file ? ::read(file.get(), block.data(), block.size()) : -1;
    if (count == 0) break;
    if (count > 0) {
      text.append(block.data(), static_cast<std::size_t>(count));
    } else if (const int error = errno; error != EINTR || !file) {
      detail::fail(errno_code(error), "reading " + origin, {});
    }
  }
  return parse_hosts(text, origin);
}

}  // namespace verbena
