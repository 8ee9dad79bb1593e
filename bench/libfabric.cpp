// libfabric's side of the comparison: untagged messages between reliable datagram endpoints.
// The shm provider's settings come from the FI_* variables that scripts/compare sets.

#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <format>
#include <memory>

#include "bench/harness/two_sided.hpp"
#include "local_test.hpp"

namespace verbena::bench {
namespace {

void check_result(ssize_t result, const char* call) {
  if (result < 0) [[unlikely]] {
    throw std::runtime_error(std::format("{}: {}", call, fi_strerror(static_cast<int>(-result))));
  }
}

struct Closer {
  void operator()(fi_info* info) const { fi_freeinfo(info); }
  void operator()(auto* object) const { fi_close(&object->fid); }
};

template <class T>
using Handle = std::unique_ptr<T, Closer>;

/// Owns what `open` stores through its argument.
template <class T>
Handle<T> opened(const char* call, auto open) {
  T* object = nullptr;
  check_result(open(&object), call);
  return Handle<T>(object);
}

/// A domain for one thread, with messages as its only capability.
struct Fabric {
  static Handle<fi_info> find() {
    const Handle<fi_info> hints(fi_allocinfo());
    hints->caps = FI_MSG;
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR;
    hints->fabric_attr->prov_name = ::strdup("shm");
    constexpr auto version = FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION);
    return opened<fi_info>("fi_getinfo", [&](auto** out) {
      return fi_getinfo(version, nullptr, nullptr, 0, hints.get(), out);
    });
  }

  static std::string device_name() {
    return std::format("libfabric {}.{}", FI_MAJOR(fi_version()), FI_MINOR(fi_version()));
  }

  Handle<fi_info> info = find();
  Handle<fid_fabric> fabric = opened<fid_fabric>(
      "fi_fabric", [&](auto** out) { return fi_fabric(info->fabric_attr, out, nullptr); });
  Handle<fid_domain> domain = opened<fid_domain>(
      "fi_domain", [&](auto** out) { return fi_domain(fabric.get(), info.get(), out, nullptr); });
};

/// The provider has no memory of its own to offer, and needs none registered.
///
/// It buffers without limit what finds no receive, which slows a stream several times over. So
/// there the receiver sends credits: an empty message for each half of a window that it has posted.
class FabricLink : public PlainBoxes {
 public:
  using Library = Fabric;

  FabricLink(Fabric& fabric, Partner& partner, const Layout& layout)
      : PlainBoxes(layout),
        sends_(layout.buffers),
        receives_(layout.buffers),
        credit_worth_(std::max<std::size_t>(layout.window / 2, 1)),
        injects_(layout.size <= fabric.info->tx_attr->inject_size &&
                 std::getenv("BENCH_NO_INJECT") == nullptr) {
    fid_domain* domain = fabric.domain.get();
    fi_cq_attr queue{.size = 4 * layout.buffers, .format = FI_CQ_FORMAT_CONTEXT};
    fi_av_attr table{.type = FI_AV_TABLE};
    cq_ = opened<fid_cq>("fi_cq_open",
                         [&](auto** out) { return fi_cq_open(domain, &queue, out, nullptr); });
    addresses_ = opened<fid_av>(
        "fi_av_open", [&](auto** out) { return fi_av_open(domain, &table, out, nullptr); });
    endpoint_ = opened<fid_ep>("fi_endpoint", [&](auto** out) {
      return fi_endpoint(domain, fabric.info.get(), out, nullptr);
    });
    check_result(fi_ep_bind(endpoint_.get(), &cq_->fid, FI_TRANSMIT | FI_RECV), "fi_ep_bind");
    check_result(fi_ep_bind(endpoint_.get(), &addresses_->fid, 0), "fi_ep_bind");
    check_result(fi_enable(endpoint_.get()), "fi_enable");

    std::array<char, 256> name{};
    std::size_t size = name.size();
    check_result(fi_getname(&endpoint_->fid, name.data(), &size), "fi_getname");
    const std::string theirs = partner.exchange({name.data(), size});
    check_result(fi_av_insert(addresses_.get(), theirs.data(), 1, &peer_, 0, nullptr),
                 "fi_av_insert");
    // The first message to a peer makes the connection, for which both sides must be polling.
    post_empty_receive();
    send_empty();
    await(empty_);
    if (!layout.has_inbox) post_empty_receive();
  }

  /// An injected message is copied by the call, and has no completion to wait for.
  void post_send(std::uint64_t message) {
    if (!layout_.has_inbox && message % credit_worth_ == 0) {
      await(empty_);
      post_empty_receive();
    }
    const std::byte* from = outbox(message).data();
    Operation& send = sends_[layout_.slot(message)];
    send.in_flight = !injects_;
    post("fi_send", [&] {
      return injects_ ? fi_inject(endpoint_.get(), from, layout_.size, peer_)
                      : fi_send(endpoint_.get(), from, layout_.size, nullptr, peer_, &send);
    });
  }
  void await_send(std::uint64_t message) { await(sends_[layout_.slot(message)]); }

  void post_receive(std::uint64_t message) {
    Operation& receive = receives_[layout_.slot(message)];
    receive.in_flight = true;
    post("fi_recv", [&] {
      return fi_recv(endpoint_.get(), inbox(message).data(), layout_.size, nullptr, FI_ADDR_UNSPEC,
                     &receive);
    });
    if (!layout_.has_outbox && (message + 1) % credit_worth_ == 0) send_empty();
  }
  void await_receive(std::uint64_t message) { await(receives_[layout_.slot(message)]); }

 private:
  struct Operation {
    bool in_flight = false;
  };

  void send_empty() {
    post("fi_inject", [&] { return fi_inject(endpoint_.get(), nullptr, 0, peer_); });
  }

  void post_empty_receive() {
    empty_.in_flight = true;
    post("fi_recv",
         [&] { return fi_recv(endpoint_.get(), nullptr, 0, nullptr, FI_ADDR_UNSPEC, &empty_); });
  }

  template <class Attempt>
  void post(const char* call, Attempt attempt) {
    ssize_t result = 0;
    for (Patience patience; (result = attempt()) == -FI_EAGAIN; patience.spend()) progress();
    check_result(result, call);
  }

  void await(const Operation& operation) {
    for (Patience patience; operation.in_flight; patience.spend()) progress();
  }

  void progress() {
    std::array<fi_cq_entry, 16> entries;
    const ssize_t count = fi_cq_read(cq_.get(), entries.data(), entries.size());
    if (count == -FI_EAGAIN) return;
    check_result(count, "fi_cq_read");
    for (const fi_cq_entry& entry : std::span(entries).first(static_cast<std::size_t>(count))) {
      static_cast<Operation*>(entry.op_context)->in_flight = false;
    }
  }

  std::vector<Operation> sends_;
  std::vector<Operation> receives_;
  Operation empty_;
  std::size_t credit_worth_;
  bool injects_;
  fi_addr_t peer_ = FI_ADDR_NOTAVAIL;
  Handle<fid_cq> cq_;
  Handle<fid_av> addresses_;
  Handle<fid_ep> endpoint_;
};

}  // namespace
}  // namespace verbena::bench

int main(int argc, char** argv) {
  using namespace verbena::bench;
  const std::array subcommands{
      bench_subcommand({{"send-lat", run_locally<SendLatency<FabricLink>, Fabric>},
                        {"send-bw", run_locally<SendRate<FabricLink>, Fabric>}})};
  return verbena::cli::run_program("libfabric", "libfabric under Verbena's benchmarks", subcommands,
                                   argc, argv);
}
