// Two doctors meet over an authenticated TCP link. Each sends its profile, then whether it could
// connect, then that it has finished.

#include <poll.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstdio>
#include <format>
#include <print>
#include <vector>

#include <verbena/net/acceptor.hpp>
#include <verbena/net/dialer.hpp>

#include "doctor/checks.hpp"
#include "doctor/trial.hpp"

namespace verbena::doctor {
namespace {

/// Longer than all the steps of the other side's trial.
constexpr std::chrono::minutes reply_time(3);

/// A host as the other sees it. All of its text is the peer's, and is not to be trusted.
struct Profile {
  std::string host;
  std::string version;
  std::string device;
  std::string route;
  std::vector<std::string> errors;
  std::optional<Trial::Offer> offer;  ///< Empty if it cannot take part in a transfer.
};

}  // namespace
}  // namespace verbena::doctor

template <>
struct verbena::Codec<verbena::doctor::Profile> {
  static void encode(ByteWriter& out, const doctor::Profile& profile) {
    out.put(profile.host).put(profile.version).put(profile.device).put(profile.route);
    out.put(profile.errors).put(profile.offer.has_value());
    if (profile.offer) out.put(*profile.offer);
  }
  static doctor::Profile decode(ByteReader& in) {
    doctor::Profile profile{in.get<std::string>(), in.get<std::string>(), in.get<std::string>(),
                            in.get<std::string>(), in.get<std::vector<std::string>>()};
    if (in.get<bool>()) profile.offer = in.get<doctor::Trial::Offer>();
    return profile;
  }
};

namespace verbena::doctor {
namespace {

/// A caller that is turned away is the very thing to diagnose, so each is shown at once.
net::Link await_caller(const Address& address, const net::LinkOptions& options, Deadline deadline) {
  net::Acceptor acceptor(address, options);
  std::println(stderr, "Listening on {}", printable(to_string(acceptor.address())));
  for (std::uint64_t shown = 0; !deadline.expired();) {
    pollfd work{.fd = acceptor.descriptor(), .events = POLLIN};
    ::poll(&work, 1, deadline.poll_timeout_ms());
    if (std::optional<net::Link> link = acceptor.try_accept()) return std::move(*link);
    const net::Refusals& refusals = acceptor.refusals();
    if (refusals.last && std::exchange(shown, refusals.count) != refusals.count) {
      std::println(stderr, "Turned a caller away: {}", printable(summary_of(*refusals.last)));
    }
  }
  throw acceptor.refusals().timeout_error(acceptor.address());
}

net::Link meet(const Meeting& meeting, const Secret& secret) {
  const net::LinkOptions options{
      .secret = secret, .purpose = "doctor 1", .max_frame_bytes = 1 << 16};
  if (meeting.listens) return await_caller(meeting.address, options, meeting.patience);
  std::println(stderr, "Calling {}", printable(to_string(meeting.address)));
  return net::dial(meeting.address, options, meeting.patience, net::IfAbsent::retry);
}

template <Serializable T>
T swap_over(net::Link& link, const T& mine) {
  link.send(serialize(mine), reply_time);
  return deserialize<T>(link.receive(reply_time));
}

std::string route_of(const Context& context) {
  const Route& route = context.route();
  return std::format(
      "traffic class {}, service level {} and {}", route.traffic_class.value_or(0),
      route.service_level.value_or(0),
      route.pkey ? std::format("partition {:#x}", *route.pkey & 0x7fff) : "the first partition");
}

Profile profile_of(const std::optional<Context>& context, const Findings& findings) {
  std::array<char, HOST_NAME_MAX + 1> host{};
  ::gethostname(host.data(), host.size() - 1);
  Profile profile{.host = host.data(), .version = VERBENA_VERSION, .device = "no device"};
  if (context) {
    profile.device = context->name();
    profile.route = route_of(*context);
  }
  for (const Finding& finding : findings.all()) {
    if (finding.severity == Severity::error) profile.errors.push_back(finding.text);
  }
  return profile;
}

void compare_paths(const Endpoint& mine, const Endpoint& theirs, Findings& findings) {
  const auto address = [](const Endpoint& endpoint) {
    return std::format("{} ({})", to_string(endpoint.gid), to_string(endpoint.gid_type));
  };
  findings.pass("peer",
                std::format("the GID is {} here, and {} there", address(mine), address(theirs)));
  if (mine.mtu == theirs.mtu) {
    findings.pass("peer", std::format("the MTU is {} on both", to_bytes(mine.mtu)));
    return;
  }
  findings.warn("peer",
                std::format("the MTU is {} here, and {} there, so both use the smaller",
                            to_bytes(mine.mtu), to_bytes(theirs.mtu)),
                "Give both ports the same MTU.");
}

void compare(const Profile& mine, const Profile& theirs, Findings& findings) {
  for (const std::string& error : theirs.errors) {
    findings.fail("peer", std::format("on {}, {}", theirs.host, error),
                  "Apply the fix that its doctor prints.");
  }
  if (mine.version != theirs.version) {
    findings.warn("peer",
                  std::format("Verbena is {} here, and {} there", mine.version, theirs.version),
                  "Install the same version on both.");
  }
  if (!mine.offer || !theirs.offer) return;
  compare_paths(mine.offer->endpoint.queue_pair, theirs.offer->endpoint.queue_pair, findings);
  if (mine.route != theirs.route) {
    findings.warn(
        "peer", std::format("this side uses {}; that side {}", mine.route, theirs.route),
        "Set VERBENA_TRAFFIC_CLASS, VERBENA_SERVICE_LEVEL and VERBENA_PKEY alike on both.");
  }
}

/// Empty if it connected, and otherwise why not.
std::string try_to_connect(Trial& trial, const Trial::Offer& theirs, Findings& findings) {
  try {
    trial.connect(theirs);
    return {};
  } catch (const Error& error) {
    findings.fail("transfer", error,
                  "Check that `ping` works between the two GIDs' addresses, or choose other GIDs "
                  "with VERBENA_GID_INDEX.");
    return summary_of(error);
  }
}

void try_transfer(net::Link& link, Trial& trial, const Trial::Offer& theirs, Findings& findings) {
  const std::string my_obstacle = try_to_connect(trial, theirs, findings);
  const std::string their_obstacle = swap_over(link, my_obstacle);
  if (!my_obstacle.empty()) return;
  if (!their_obstacle.empty()) {
    findings.fail("transfer", "on the other side, " + their_obstacle,
                  "Apply the fix that its doctor prints.");
    return;
  }
  Trial::run({trial}, "transfer", findings);
  // The queue pair must outlast the other side's last request.
  const bool passed = findings.all().back().severity == Severity::ok;
  if (!swap_over(link, passed) && passed) {
    findings.fail("transfer", "it failed on the other side",
                  "Apply the fix that its doctor prints.");
  }
}

}  // namespace

void check_peer(const Meeting& meeting, const Secret& secret, const std::optional<Context>& context,
                Findings& findings) {
  try {
    net::Link link = meet(meeting, secret);
    Profile mine = profile_of(context, findings);
    std::optional<Trial> trial;
    if (context && mine.errors.empty() && can_try(*context, "transfer", findings)) {
      mine.offer = trial.emplace(*context).offer();
    }

    const Profile theirs = swap_over(link, mine);
    findings.pass("peer", std::format("{} at {} has the same secret, and uses {}", theirs.host,
                                      link.peer().host, theirs.device));
    compare(mine, theirs, findings);
    if (trial && theirs.offer) {
      try_transfer(link, *trial, *theirs.offer, findings);
    } else if (trial && theirs.errors.empty()) {
      findings.fail("transfer", "the other side's device is iWARP, and this side's is not",
                    "Choose devices of one kind with --device.");
    }
  } catch (const Error& error) {
    findings.fail("peer", error,
                  "Run `verbena doctor` with --listen on one host and --connect on the other, at "
                  "an address of the first whose TCP port the firewall passes.");
  }
}

}  // namespace verbena::doctor
