#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>

#include <verbena/verbs/protection_domain.hpp>
#include <verbena/verbs/serialize.hpp>

#include "harness/pages.hpp"
#include "harness/pair_test.hpp"

namespace verbena::bench {

/// What one side of a test keeps open from size to size.
struct Session {
  ProtectionDomain pd;

  [[nodiscard]] std::string device_name() const {
    return std::string(pd.context().device().name());
  }
};

/// Runs `side` here and in a child process, or only here, against a listening or connecting peer.
void run_sides(const Request& request, const std::function<void(Session&, Partner&)>& side);

/// For `Test::run`.
template <class W>
void run_pair(const Request& request, Report& report) {
  run_sides(request, [&](Session& session, Partner& partner) {
    sweep<W>(request, report, session, partner);
  });
}

/// Both sides call it, and each gets the other's value.
template <Serializable T>
T exchange_value(Partner& partner, const T& mine) {
  const auto bytes = serialize(mine);
  const std::string theirs =
      partner.exchange({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  return deserialize<T>(std::as_bytes(std::span(theirs)));
}

/// One side's registered outbox and inbox.
class Boxes {
 public:
  Boxes(const ProtectionDomain& pd, const Layout& layout, Remote outbox_rights = Remote::none,
        Remote inbox_rights = Remote::none)
      : layout_(layout),
        outbox_(make(pd, layout.outbox_bytes(), outbox_rights, outbox_pages_)),
        inbox_(make(pd, layout.inbox_bytes(), inbox_rights, inbox_pages_)) {}

  std::span<std::byte> outbox(std::uint64_t message) {
    return {outbox_.data() + layout_.offset(message), layout_.size};
  }
  std::span<std::byte> inbox(std::uint64_t message) {
    return {inbox_.data() + layout_.offset(message), layout_.size};
  }

 protected:
  Slice<std::byte> outbox_slice(std::uint64_t message) {
    return outbox_.slice(layout_.offset(message), layout_.size);
  }
  Slice<std::byte> inbox_slice(std::uint64_t message) {
    return inbox_.slice(layout_.offset(message), layout_.size);
  }

  Layout layout_;
  std::optional<Pages> outbox_pages_;
  std::optional<Pages> inbox_pages_;
  Region<std::byte> outbox_;
  Region<std::byte> inbox_;

 private:
  Region<std::byte> make(const ProtectionDomain& pd, std::size_t bytes, Remote rights,
                         std::optional<Pages>& pages) const {
    if (layout_.owned_memory) return pd.allocate(bytes, rights);
    return pd.register_memory(pages.emplace(bytes).bytes(), rights);
  }
};

}  // namespace verbena::bench
