#include "net/cm.hpp"

#include <cerrno>
#include <format>
#include <mutex>

#include "verbs/descriptor.hpp"
#include "verbs/qp_attributes.hpp"

namespace verbena::net {
namespace {

std::shared_ptr<rdma_event_channel> create_event_channel() {
  rdma_event_channel* const created = ::rdma_create_event_channel();
  if (created == nullptr) {
    const int error = errno;
    if (error == EMFILE) throw socket_error(error, "open rdma_cm");
    throw Error(errno_code(error),
                {.operation = "open rdma_cm",
                 .remedy = "Load the kernel module rdma_ucm, and check the access to "
                           "/dev/infiniband/rdma_cm."});
  }
  std::shared_ptr<rdma_event_channel> channel(created, &::rdma_destroy_event_channel);
  detail::set_nonblocking(channel->fd);
  return channel;
}

std::shared_ptr<rdma_event_channel> parking_channel() {
  static std::mutex mutex;
  static std::weak_ptr<rdma_event_channel> shared;
  static pid_t owner = 0;
  const std::lock_guard lock(mutex);
  auto channel = shared.lock();
  if (!channel || owner != ::getpid()) {
    shared = channel = create_event_channel();
    owner = ::getpid();
  }
  return channel;
}

}  // namespace

void check_cm(int result, std::string operation, std::string peer) {
  if (result != 0) throw socket_error(errno, std::move(operation), std::move(peer));
}

void require_cm(const Context& context) {
  if (!context.device().is_embedded()) return;
  // Under `verbena run`, librdmacm's stand-in does know it.
  int count = 0;
  const std::unique_ptr<ibv_context*, decltype(&::rdma_free_devices)> known(
      ::rdma_get_devices(&count), &::rdma_free_devices);
  for (int i = 0; known && i < count; ++i) {
    if (known.get()[i]->device->name == context.device().name()) return;
  }
  throw Error(Errc::unsupported,
              {.operation = "set up through rdma_cm",
               .cause = std::format("{} is an embedded device, which the kernel's rdma_cm does not "
                                    "know",
                                    context.device().name()),
               .remedy = "Use Setup::tcp, or start the program with `verbena run`."});
}

CmEvents::CmEvents() : channel_(create_event_channel()) {}

std::optional<CmEvent> CmEvents::next() {
  rdma_cm_event* event = nullptr;
  if (::rdma_get_cm_event(channel_.get(), &event) != 0) {
    if (errno == EAGAIN || errno == EINTR) return std::nullopt;
    throw socket_error(errno, "take an rdma_cm event");
  }
  const std::unique_ptr<rdma_cm_event, decltype(&::rdma_ack_cm_event)> owner(event,
                                                                             &::rdma_ack_cm_event);
  CmEvent copy{event->event, event->status, event->id, event->param.conn};
  if (const auto* data =
          static_cast<const std::byte*>(std::exchange(copy.parameters.private_data, nullptr))) {
    copy.data.assign(data, data + copy.parameters.private_data_len);
  }
  return copy;
}

CmId::CmId(const CmEvents& events) : channel_(events.channel_) {
  check_cm(::rdma_create_id(channel_.get(), &id_, nullptr, RDMA_PS_TCP), "create an rdma_cm id");
}

CmId::CmId(const CmEvents& events, rdma_cm_id* requested) noexcept
    : channel_(events.channel_), id_(requested) {}

CmId::~CmId() {
  if (creator_.is_this_process()) ::rdma_destroy_id(id_);
}

Address CmId::peer() const { return SocketAddress::copy_of(::rdma_get_peer_addr(id_)).numeric(); }

void CmId::set_traffic_class(const Context& context, const Route& route) const {
  std::optional<std::uint8_t> traffic_class =
      detail::resolve_route(context.route(), route).traffic_class;
  if (!traffic_class) return;
  check_cm(::rdma_set_option(id_, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &*traffic_class,
                             sizeof *traffic_class),
           "set the traffic class");
}

void CmId::expect_device(const Context& context, const Address& peer) const {
  const std::string_view device = id_->verbs->device->name;
  if (device == context.device().name() && id_->port_num == context.port_number()) return;
  throw Error(Errc::unreachable,
              {.operation = "connection",
               .peer = to_string(peer),
               .cause = std::format("the address is reached through {} port {}, not {}", device,
                                    id_->port_num, context.name()),
               .remedy = "Open that device, or give an address on this one's network."});
}

Endpoint CmId::connect(const detail::QueuePairBase& qp, const QueuePairOptions& options,
                       Mtu most) const {
  const Endpoint& local = qp.endpoint();
  Endpoint remote{.mtu = local.mtu, .read_depth = local.read_depth};
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    ibv_qp_attr attributes{.qp_state = state};
    int mask = 0;
    check_cm(::rdma_init_qp_attr(id_, &attributes, &mask), "ask rdma_cm for the path");
    attributes.qp_access_flags &= static_cast<unsigned>(options.access | Remote::write);
    // rdma_cm's own values would take far longer to notice a dead peer or a late receive.
    attributes.timeout = detail::encode_ack_timeout(options.ack_timeout);
    attributes.min_rnr_timer = detail::encode_rnr_delay(options.rnr_delay);
    attributes.retry_cnt = options.retries;
    attributes.rnr_retry = options.rnr_retries;
    attributes.path_mtu = std::min(attributes.path_mtu, static_cast<ibv_mtu>(most));
    qp.modify(attributes, mask);

    if ((mask & IBV_QP_DEST_QPN) != 0) {
      remote.qp_number = attributes.dest_qp_num;
      remote.psn = attributes.rq_psn;
      remote.lid = attributes.ah_attr.dlid;
      remote.gid = Gid::from_native(attributes.ah_attr.grh.dgid);
      remote.mtu = static_cast<Mtu>(attributes.path_mtu);
    }
    if ((mask & IBV_QP_MAX_QP_RD_ATOMIC) != 0) remote.read_depth = attributes.max_rd_atomic;
  }
  return remote;
}

void CmId::park() {
  auto parking = parking_channel();
  check_cm(::rdma_migrate_id(id_, parking.get()), "move an rdma_cm id");
  channel_ = std::move(parking);
}

}  // namespace verbena::net
