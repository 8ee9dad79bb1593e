#include "shm/queues/send_queue.hpp"

#include <algorithm>
#include <bit>
#include <limits>

#include "shm/objects/address.hpp"
#include "shm/queues/buffers.hpp"
#include "shm/queues/operations.hpp"

namespace verbena::shm {
namespace {

enum Transports : std::uint8_t { none = 0, ud = 1, uc = 2, reliable = 4 };

struct Opcode {
  Operation operation = Operation::malformed;  ///< Also stands for what never leaves the device.
  unsigned transports = none;
  bool is_optional = false;
};

/// The table in ibv_post_send(3).
constexpr Opcode describe(ibv_wr_opcode opcode) noexcept {
  switch (opcode) {
    case IBV_WR_SEND:
    case IBV_WR_SEND_WITH_IMM:
      return {Operation::send, ud | uc | reliable};
    case IBV_WR_SEND_WITH_INV:
      return {Operation::send, uc | reliable, true};
    case IBV_WR_RDMA_WRITE:
    case IBV_WR_RDMA_WRITE_WITH_IMM:
      return {Operation::write, uc | reliable};
    case IBV_WR_RDMA_READ:
      return {Operation::read, reliable};
    case IBV_WR_ATOMIC_CMP_AND_SWP:
      return {Operation::compare_swap, reliable};
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
      return {Operation::fetch_add, reliable};
    case IBV_WR_DRIVER1:
      return {Operation::wide_atomic, reliable, true};
    case IBV_WR_LOCAL_INV:
    case IBV_WR_BIND_MW:
      return {Operation::malformed, uc | reliable, true};
    default:
      return {};
  }
}

constexpr Transports transport_of(ibv_qp_type type) noexcept {
  if (type == IBV_QPT_UD) return ud;
  if (type == IBV_QPT_UC) return uc;
  return type == IBV_QPT_XRC_RECV ? none : reliable;
}

/// Local operations ignore the list, whatever it holds.
std::span<const ibv_sge> local_list(const ibv_send_wr& request) noexcept {
  const bool local = request.opcode == IBV_WR_BIND_MW || request.opcode == IBV_WR_LOCAL_INV;
  return local ? std::span<const ibv_sge>{} : sges_of(request);
}

/// In place, since the copy of a temporary would stall on the stores that made it.
void set_detail(decltype(Work::detail)& detail, const ibv_send_wr& request, ibv_qp_type type) {
  const ibv_wr_opcode opcode = request.opcode;
  if (type == IBV_QPT_UD) {
    const auto& ud_fields = request.wr.ud;
    detail.emplace<Destination>(static_cast<const AddressHandle*>(ud_fields.ah)->path,
                                ud_fields.remote_qpn, ud_fields.remote_qkey);
  } else if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
    detail.emplace<Operands>(request.wr.atomic.compare_add, request.wr.atomic.swap);
  } else if (opcode == IBV_WR_DRIVER1) {
    detail = *reinterpret_cast<const abi::WideAtomic*>(request.wr.atomic.compare_add);
  } else if (opcode == IBV_WR_LOCAL_INV) {
    detail = Invalidation{request.invalidate_rkey};
  } else if (opcode == IBV_WR_BIND_MW) {
    const auto& [window, key, range] = request.bind_mw;
    detail = Binding{(window->handle & ~0xffU) | (key & 0xffU),
                     window->type,
                     range.mr != nullptr ? range.mr->lkey : 0,
                     range.addr,
                     range.length,
                     range.mw_access_flags};
  } else {
    detail.emplace<std::monostate>();
  }
}

ibv_wc_opcode completion_of(const Work& work) noexcept {
  if (std::holds_alternative<Binding>(work.detail)) return IBV_WC_BIND_MW;
  if (std::holds_alternative<Invalidation>(work.detail)) return IBV_WC_LOCAL_INV;
  const auto* wide = std::get_if<abi::WideAtomic>(&work.detail);
  if (wide != nullptr && wide->kind == abi::WideAtomic::Kind::fetch_add) return IBV_WC_FETCH_ADD;
  return completion_for(work.envelope.header.operation);
}

}  // namespace

SendQueue::SendQueue(const Limits& limits)
    : limits_(limits),
      implied_flags_(limits.signal_all ? IBV_SEND_SIGNALED : 0),
      mask_(std::bit_ceil(limits.capacity.max_send_wr) - 1),
      requests_(make_entries<Request>(nullptr, mask_ + 1)) {}

void SendQueue::vet(const ibv_send_wr& request) const {
  const Opcode opcode = describe(request.opcode);
  if ((opcode.transports & transport_of(limits_.type)) == 0 ||
      (opcode.is_optional && !limits_.optional_features)) {
    refuse(EINVAL, "this kind of queue pair has no opcode {}", static_cast<int>(request.opcode));
  }
  const auto sges = local_list(request);
  if (!takes_list(sges)) {
    refuse(EINVAL, "a request has {} SGEs; the queue takes {}", request.num_sge,
           limits_.capacity.max_send_sge);
  }
  if ((request.send_flags & IBV_SEND_INLINE) != 0 && opcode.operation != Operation::malformed) {
    if (!carries_payload(opcode.operation)) refuse(EINVAL, "only sends and writes can be inline");
    if (!takes_inline(total_bytes(sges), request.send_flags)) {
      refuse(EINVAL, "{} bytes are inline; the queue takes {}", total_bytes(sges), max_inline());
    }
  }
  if (limits_.type == IBV_QPT_UD && request.wr.ud.ah == nullptr) {
    refuse(EINVAL, "a datagram needs an address handle");
  }
  if (request.opcode == IBV_WR_BIND_MW && request.bind_mw.mw == nullptr) {
    refuse(EINVAL, "a bind needs a window");
  }
  if (request.opcode == IBV_WR_DRIVER1 && request.wr.atomic.compare_add == 0) {
    refuse(EINVAL, "a wide atomic needs its operands");
  }
}

Work& SendQueue::append(const ibv_send_wr& request) {
  const std::uint32_t position = next_position();
  if (position >= works_.size()) works_.resize(std::bit_ceil(position + 1));
  Work& work = works_[position];

  const Opcode opcode = describe(request.opcode);
  const auto sges = local_list(request);
  const std::uint64_t total = total_bytes(sges);
  const auto length = static_cast<std::uint32_t>(total);
  auto [header, immediate, rkey, address] = envelope_of(request, opcode.operation, length);
  if (request.opcode == IBV_WR_SEND_WITH_INV) header.flags |= Header::with_invalidate;
  if (limits_.type == IBV_QPT_XRC_SEND) {
    header.srq = static_cast<std::uint16_t>(index_of(request.qp_type.xrc.remote_srqn));
  }
  work.envelope.header = header;
  store_pair(work.envelope.immediate, immediate, rkey);
  work.envelope.address = address;
  work.fenced = (request.send_flags & IBV_SEND_FENCE) != 0;
  work.is_inline = (request.send_flags & IBV_SEND_INLINE) != 0;
  work.too_long = total > std::numeric_limits<std::uint32_t>::max();
  set_detail(work.detail, request, limits_.type);
  work.sges.resize(sges.size());
  std::ranges::transform(sges, work.sges.begin(), load_by_field);
  if (work.is_inline) {
    work.inline_data.clear();
    for (const ibv_sge& sge : sges) {
      const auto* bytes = reinterpret_cast<const std::byte*>(sge.addr);
      work.inline_data.append_range(std::span(bytes, sge.length));
    }
  }

  ++posted;
  requests_[position] = {.id = request.wr_id,
                         .length = length,
                         .opcode = static_cast<std::uint8_t>(completion_of(work)),
                         .signaled = signals(request.send_flags),
                         .takes_receive = opcode.operation == Operation::send ||
                                          request.opcode == IBV_WR_RDMA_WRITE_WITH_IMM,
                         .expects_answer = !carries_payload(opcode.operation) &&
                                           opcode.operation != Operation::malformed};
  return work;
}

}  // namespace verbena::shm
