#include <verbena/verbs/datagram.hpp>

#include "verbs/qp_attributes.hpp"
#include "verbs/reachability.hpp"
#include "verbs/state.hpp"

namespace verbena {
namespace detail {

struct AddressState {
  ProtectionDomain pd;
  Owned<ibv_ah> native;
};

namespace {

constexpr std::string_view addressing = "creating an address handle";

AddressHandle make_address(const ProtectionDomain& pd, ibv_ah_attr route, std::uint32_t qp_number,
                           std::uint32_t key) {
  const abi::ControlTable& table = calls(pd.context());
  auto address = std::make_shared<AddressState>(
      pd.share(),
      own(table.create_ah(pd.native(), &route), table.destroy_ah, addressing, pd.context()));
  return {make_handle<Handle<ibv_ah, AddressState>>(std::move(address)), qp_number, key};
}

}  // namespace

AddressHandle QueuePairBase::address(const Endpoint& to, const Route& route) const {
  const QueuePairState& qp = *state();
  check_reachable(addressing, qp.local, to);
  return make_address(pd(),
                      address_vector(qp.port, {qp.local.gid, qp.local.gid_index}, to,
                                     resolve_route(qp.options.route, route)),
                      to.qp_number, to.key);
}

AddressHandle QueuePairBase::address(const Datagram& sender) const {
  ibv_wc completion = sender.completion().native();
  ibv_grh header{};
  std::memcpy(&header, sender.header().data(), sizeof header);
  ibv_ah_attr route{};
  check(calls(context()).init_ah_from_wc(context().native(), state()->port.number, &completion,
                                         &header, &route),
        addressing, context());
  return make_address(pd(), route, sender.source_qp_number(), endpoint().key);
}

}  // namespace detail

DatagramInbox::DatagramInbox(const ProtectionDomain& pd, std::uint32_t slots,
                             std::uint32_t max_payload_bytes, std::uint64_t first_id)
    : first_id_(first_id),
      slots_(slots),
      payload_bytes_(max_payload_bytes),
      stride_((max_payload_bytes + 2 * cache_line - 1) / cache_line * cache_line) {
  detail::check_at_most("creating a datagram inbox", "max_payload_bytes", max_payload_bytes,
                        to_bytes(Mtu::bytes_4096), "the largest MTU");
  memory_ = pd.allocate(slots * stride_);
}

void DatagramInbox::refuse(const Completion& completion) {
  constexpr std::string_view operation = "receiving a datagram";
  if (completion.ok()) {
    detail::fail(Errc::invalid_argument, operation, "the completion is not of this inbox");
  }
  detail::fail(completion.status(), operation, {},
               std::string(explain(completion.status()).remedy));
}

}  // namespace verbena
