#include "shm/fabric/lookahead.hpp"

#include <algorithm>

namespace verbena::shm {

[[gnu::noinline]] void Lookahead::prepare_staging(Inbox& inbox, std::uintptr_t last,
                                                  std::uint32_t bytes,
                                                  const Copier& copier) noexcept {
  const auto take_if_read = [&](std::uint32_t ahead) {
    const Inbox::Writer& writer = inbox.writer;
    const std::uint32_t oldest = writer.staged_before[writer.reusable % Inbox::slot_count];
    const std::uint32_t start = writer.staged + (ahead - 1) * in_whole_lines(bytes);
    const std::uint32_t offset = start % Inbox::staging_bytes;
    if (std::max(offset, start - oldest) + bytes <= Inbox::staging_bytes) {
      prefetch_for_store(range_of(&inbox.staging[offset], bytes));
    }
  };
  payloads_.note({last, bytes}, brief_bytes);
  if (is_paced(inbox, bytes)) [[unlikely]] {
    std::ranges::for_each(payloads_ahead, take_if_read);
    prepare_slot_again(inbox);
  } else if (copier.gains_by_prefetch(bytes)) {
    take_if_read(1);
  }
}

[[gnu::noinline]] void Lookahead::prepare_writes(std::uint32_t bytes,
                                                 std::uintptr_t stride) const noexcept {
  for (const std::uint32_t ahead : payloads_ahead) {
    prefetch_for_store({last_written_ + ahead * stride, bytes});
  }
}

}  // namespace verbena::shm
