#include "group/bootstrap/frames.hpp"

#include <algorithm>

#include <verbena/group/hosts.hpp>

#include "group/bootstrap/bootstrap.hpp"

namespace verbena::group {
namespace {

std::optional<RootFrame> take_root_frame(ByteReader& in, std::size_t size) {
  switch (in.get<RootSays>()) {
    case RootSays::arrivals: {
      auto ranks = in.get<Arrivals>();
      if (std::ranges::any_of(ranks, [&](Rank rank) { return rank >= size; })) break;
      return ranks;
    }
    case RootSays::everything:
      if (ByteReader(in).get_length() != size) break;
      return in.get<Everything>();
    case RootSays::failure: {
      Verdict verdict{in.get<Errc>(), in.get<Rank>(), in.get<std::string>(), in.get<std::string>()};
      if (verdict.code == Errc{}) break;  // As an error code, that would pass for success.
      if (verdict.rank >= max_ranks) verdict.rank.reset();
      return verdict;
    }
  }
  return std::nullopt;
}

}  // namespace

Error Verdict::error() const {
  return {code, {.operation = join_operation, .cause = cause, .remedy = remedy, .rank = rank}};
}

Bytes root_frame(const Arrivals& arrivals) {
  return ByteWriter().put(RootSays::arrivals).put(arrivals).bytes();
}

Bytes root_frame(const Everything& everything) {
  return ByteWriter().put(RootSays::everything).put(everything).bytes();
}

Bytes root_frame(const Verdict& verdict) {
  ByteWriter out;
  out.put(RootSays::failure).put(verdict.code).put(verdict.rank.value_or(max_ranks));
  return out.put(verdict.cause).put(verdict.remedy).bytes();
}

RootFrame read_root_frame(std::span<const std::byte> frame, std::size_t size) {
  std::string cause = "rank 0 sent a frame that makes no sense";
  try {
    ByteReader in(frame);
    std::optional<RootFrame> read = take_root_frame(in, size);
    if (read && in.rest().empty()) return *std::move(read);
  } catch (const Error& error) {
    cause += ": " + error.cause();
  }
  throw Verdict{Errc::protocol_violation, 0, cause, same_release}.error();
}

}  // namespace verbena::group
