#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <string>

#include <verbena/channel/prepared_channel.hpp>
#include <verbena/verbs/protection_domain.hpp>

#include "doctor/findings.hpp"

namespace verbena::doctor {

/// One side of a trial transfer. Both sides do the same: a send that fits one packet, then a write
/// and a read of several, with every byte checked.
class Trial {
 public:
  /// What the other side needs.
  struct Offer {
    ChannelEndpoint endpoint;
    RemoteSpan<std::uint64_t> memory;
  };

  explicit Trial(const Context& context);

  const Offer& offer() const noexcept { return offer_; }

  /// Throws if no path can join the two.
  void connect(const Offer& theirs);

  /// Takes the given sides through all steps, once both are connected, and reports as `check`.
  static void run(std::initializer_list<std::reference_wrapper<Trial>> sides,
                  const std::string& check, Findings& findings);

 private:
  enum Part { source, written, read_back, parts };

  void send_small();
  void move_large();
  void verify();

  ProtectionDomain pd_;
  Buffer<std::uint64_t> memory_;
  PreparedChannel prepared_;
  Offer offer_;
  Offer theirs_;
  Channel channel_;
  Pending<Received> greeting_;
  Pending<Received> done_;
};

/// iWARP connects only through rdma_cm, which a trial does not use. Says so, if that is the case.
bool can_try(const Context& context, const std::string& check, Findings& findings);

}  // namespace verbena::doctor

template <>
struct verbena::Codec<verbena::doctor::Trial::Offer> {
  static void encode(ByteWriter& out, const doctor::Trial::Offer& offer) {
    out.put(offer.endpoint).put(offer.memory);
  }
  static doctor::Trial::Offer decode(ByteReader& in) {
    return {in.get<ChannelEndpoint>(), in.get<RemoteSpan<std::uint64_t>>()};
  }
};
