#include "group/bootstrap/sealed.hpp"

#include <sodium.h>

#include <format>

namespace verbena::group {
namespace {

constexpr std::size_t nonce_bytes = crypto_secretbox_NONCEBYTES;
constexpr std::size_t seal_bytes = nonce_bytes + crypto_secretbox_MACBYTES;

unsigned char* octets(Bytes& bytes) { return reinterpret_cast<unsigned char*>(bytes.data()); }

class SealedBootstrap final : public Bootstrap {
 public:
  SealedBootstrap(std::unique_ptr<Bootstrap> carrier, const Secret& secret, std::string purpose)
      : Bootstrap(carrier->rank(), carrier->size()),
        carrier_(std::move(carrier)),
        secret_(secret),
        purpose_(std::move(purpose)) {}

  std::vector<Bytes> all_gather(std::span<const std::byte> mine, Deadline deadline) override {
    const Secret::Key key = secret_.derive("sealed " + purpose_, history_.bytes());
    const Bytes own_box = seal(mine, key);
    std::vector<Bytes> boxes = carrier_->all_gather(own_box, deadline);
    for (Rank sender = 0; sender < boxes.size(); ++sender) {
      const Bytes plain = unseal(boxes[sender], sender, key);
      history_.put_bytes(std::span(boxes[sender]).first(seal_bytes));
      ByteReader in(plain);
      check_place(sender, in);
      if (sender == rank() && boxes[sender] != own_box) refuse_duplicate(sender);
      boxes[sender].assign(in.rest().begin(), in.rest().end());
    }
    if (boxes.size() != size()) {
      refuse(Errc::invalid_argument, std::nullopt,
             std::format("the world size is {}, but the all-gather returned {} values", size(),
                         boxes.size()));
    }
    return boxes;
  }

 private:
  Bytes seal(std::span<const std::byte> mine, const Secret::Key& key) const {
    Bytes plain = ByteWriter().put(rank()).put(size()).put_bytes(mine).bytes();
    Bytes box(seal_bytes + plain.size());
    ::randombytes_buf(box.data(), nonce_bytes);
    ::crypto_secretbox_easy(octets(box) + nonce_bytes, octets(plain), plain.size(), octets(box),
                            key.data());
    return box;
  }

  Bytes unseal(Bytes& box, Rank sender, const Secret::Key& key) const {
    if (box.size() > seal_bytes) {
      Bytes plain(box.size() - seal_bytes);
      if (::crypto_secretbox_open_easy(octets(plain), octets(box) + nonce_bytes,
                                       box.size() - nonce_bytes, octets(box), key.data()) == 0) {
        return plain;
      }
    }
    refuse(Errc::authentication_failed, sender,
           std::format("rank {} has another secret or job name, or its bytes were changed", sender),
           std::format("This rank's secret came from {}. Copy ~/.verbena-secret to every host, or "
                       "set VERBENA_SECRET to the same text on each.",
                       secret_.origin()));
  }

  void check_place(Rank sender, ByteReader& in) const {
    const auto claimed_rank = in.get<Rank>();
    const auto claimed_size = in.get<std::size_t>();
    if (claimed_size != size()) {
      refuse(Errc::invalid_argument, claimed_rank,
             std::format("ranks disagree on the world size: rank {} says {}, and rank {} says {}",
                         rank(), size(), claimed_rank, claimed_size));
    }
    if (claimed_rank < sender) refuse_duplicate(claimed_rank);
    if (claimed_rank != sender) {
      refuse(
          Errc::invalid_argument, claimed_rank,
          std::format("the all-gather put rank {} in place {}: it is a duplicate, or out of order",
                      claimed_rank, sender));
    }
  }

  [[noreturn]] static void refuse_duplicate(Rank rank) {
    refuse(Errc::invalid_argument, rank,
           std::format("rank {} is a duplicate: two processes have it", rank));
  }

  [[noreturn]] static void refuse(Errc code, std::optional<Rank> rank, std::string cause,
                                  std::string remedy = {}) {
    throw Error(code, {.operation = join_operation,
                       .cause = std::move(cause),
                       .remedy = std::move(remedy),
                       .rank = rank});
  }

  std::unique_ptr<Bootstrap> carrier_;
  Secret secret_;
  std::string purpose_;
  ByteWriter history_;  ///< The nonce and tag of every box so far.
};

}  // namespace

std::unique_ptr<Bootstrap> sealed(std::unique_ptr<Bootstrap> carrier, const Secret& secret,
                                  std::string purpose) {
  return std::make_unique<SealedBootstrap>(std::move(carrier), secret, std::move(purpose));
}

}  // namespace verbena::group
