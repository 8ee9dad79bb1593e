// UCX's side of the comparison: tagged messages, puts, gets and atomics through UCP.
// Transports and thresholds come from the UCX_* variables that scripts/compare sets.

#include <ucp/api/ucp.h>

#include <array>
#include <format>
#include <memory>
#include <optional>
#include <utility>

#include "bench/harness/one_sided.hpp"
#include "bench/harness/pages.hpp"
#include "bench/harness/two_sided.hpp"
#include "local_test.hpp"

namespace verbena::bench {
namespace {

void check_status(ucs_status_t status, const char* call) {
  if (status != UCS_OK) [[unlikely]] {
    throw std::runtime_error(std::format("{}: {}", call, ucs_status_string(status)));
  }
}

template <auto release>
struct Releaser {
  void operator()(auto* handle) const { release(handle); }
};

template <class T, auto release>
using Handle = std::unique_ptr<T, Releaser<release>>;

/// A context with only the features that its test uses.
template <std::uint64_t features>
class Ucx {
 public:
  Ucx() {
    const ucp_params_t params{.field_mask = UCP_PARAM_FIELD_FEATURES, .features = features};
    ucp_context_h context = nullptr;
    check_status(ucp_init(&params, nullptr, &context), "ucp_init");
    context_.reset(context);
  }

  static std::string device_name() { return std::format("UCX {}", ucp_get_version_string()); }
  [[nodiscard]] ucp_context_h context() const { return context_.get(); }

 private:
  Handle<ucp_context, ucp_cleanup> context_;
};

/// Allocated by `ucp_mem_map`, which lets the peer map it, or else the caller's and registered.
class UcxMemory {
 public:
  UcxMemory(ucp_context_h context, std::size_t bytes, bool owned) : context_(context) {
    const ucp_mem_map_params_t params{
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                      UCP_MEM_MAP_PARAM_FIELD_FLAGS,
        .address = owned ? nullptr : pages_.emplace(bytes).bytes().data(),
        .length = bytes,
        .flags = owned ? unsigned{UCP_MEM_MAP_ALLOCATE} : 0U};
    check_status(ucp_mem_map(context, &params, &handle_), "ucp_mem_map");
    ucp_mem_attr_t attributes{.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
    check_status(ucp_mem_query(handle_, &attributes), "ucp_mem_query");
    start_ = static_cast<std::byte*>(attributes.address);
  }
  UcxMemory(const UcxMemory&) = delete;
  UcxMemory& operator=(const UcxMemory&) = delete;
  ~UcxMemory() { ucp_mem_unmap(context_, handle_); }

  [[nodiscard]] std::byte* start() const { return start_; }

  /// Naming the registration saves UCX a look-up, and `stream` has it choose for bandwidth.
  [[nodiscard]] ucp_request_param_t parameters([[maybe_unused]] bool stream) const {
    ucp_request_param_t parameters{};
#if UCP_API_VERSION >= UCP_VERSION(1, 14)
    parameters.op_attr_mask = UCP_OP_ATTR_FIELD_MEMH;
    parameters.memh = handle_;
    if (stream) parameters.op_attr_mask |= UCP_OP_ATTR_FLAG_MULTI_SEND;
#endif
    return parameters;
  }

  [[nodiscard]] std::string packed_key() const {
    void* bytes = nullptr;
    std::size_t size = 0;
    check_status(ucp_rkey_pack(context_, handle_, &bytes, &size), "ucp_rkey_pack");
    const Handle<void, ucp_rkey_buffer_release> packed(bytes);
    return {static_cast<const char*>(bytes), size};
  }

 private:
  ucp_context_h context_;
  std::optional<Pages> pages_;
  ucp_mem_h handle_ = nullptr;
  std::byte* start_ = nullptr;
};

/// What both links have: buffers, a worker and an endpoint, which the worker takes with it.
class UcxConnection {
 public:
  std::span<std::byte> outbox(std::uint64_t message) {
    return {outbox_.start() + layout_.offset(message), layout_.size};
  }
  std::span<std::byte> inbox(std::uint64_t message) {
    return {inbox_.start() + layout_.offset(message), layout_.size};
  }
  void progress() { ucp_worker_progress(worker_.get()); }

 protected:
  UcxConnection(ucp_context_h context, Partner& partner, const Layout& layout)
      : layout_(layout),
        outbox_(context, layout.outbox_bytes(), layout.owned_memory),
        inbox_(context, layout.inbox_bytes(), layout.owned_memory),
        from_outbox_(outbox_.parameters(layout.has_inbox != layout.has_outbox)),
        to_inbox_(inbox_.parameters(layout.has_inbox != layout.has_outbox)) {
    const ucp_worker_params_t single{.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                     .thread_mode = UCS_THREAD_MODE_SINGLE};
    ucp_worker_h worker = nullptr;
    check_status(ucp_worker_create(context, &single, &worker), "ucp_worker_create");
    worker_.reset(worker);

    ucp_address_t* address = nullptr;
    std::size_t size = 0;
    check_status(ucp_worker_get_address(worker, &address, &size), "ucp_worker_get_address");
    const std::string theirs = partner.exchange({reinterpret_cast<const char*>(address), size});
    ucp_worker_release_address(worker, address);
    const ucp_ep_params_t params{.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                                 .address = reinterpret_cast<const ucp_address_t*>(theirs.data())};
    check_status(ucp_ep_create(worker, &params, &endpoint_), "ucp_ep_create");
  }

  void await(ucs_status_ptr_t request, const char* call) {
    if (!UCS_PTR_IS_PTR(request)) return check_status(UCS_PTR_STATUS(request), call);
    ucs_status_t status = UCS_OK;
    for (Patience patience; (status = ucp_request_check_status(request)) == UCS_INPROGRESS;) {
      progress();
      patience.spend();
    }
    ucp_request_free(request);
    check_status(status, call);
  }

  static constexpr ucp_tag_t tag = 1;
  static constexpr ucp_tag_t whole_tag = ~ucp_tag_t{0};

  Layout layout_;
  UcxMemory outbox_;
  UcxMemory inbox_;
  ucp_request_param_t from_outbox_;
  ucp_request_param_t to_inbox_;
  Handle<ucp_worker, ucp_worker_destroy> worker_;
  ucp_ep_h endpoint_ = nullptr;
};

class TagLink : public UcxConnection {
 public:
  using Library = Ucx<UCP_FEATURE_TAG>;

  TagLink(Library& ucx, Partner& partner, const Layout& layout)
      : UcxConnection(ucx.context(), partner, layout),
        sends_(layout.buffers),
        receives_(layout.buffers) {}

  ~TagLink() {
    for (ucs_status_ptr_t request : receives_) {
      if (!UCS_PTR_IS_PTR(request)) continue;
      ucp_request_cancel(worker_.get(), request);
      ucp_request_free(request);
    }
  }

  void post_send(std::uint64_t message) {
    sends_[layout_.slot(message)] =
        ucp_tag_send_nbx(endpoint_, outbox(message).data(), layout_.size, tag, &from_outbox_);
  }
  void await_send(std::uint64_t message) {
    await(sends_[layout_.slot(message)], "ucp_tag_send_nbx");
  }
  void post_receive(std::uint64_t message) {
    receives_[layout_.slot(message)] = ucp_tag_recv_nbx(worker_.get(), inbox(message).data(),
                                                        layout_.size, tag, whole_tag, &to_inbox_);
  }
  void await_receive(std::uint64_t message) {
    await(std::exchange(receives_[layout_.slot(message)], nullptr), "ucp_tag_recv_nbx");
  }

 private:
  std::vector<ucs_status_ptr_t> sends_;
  std::vector<ucs_status_ptr_t> receives_;
};

class RmaLink : public UcxConnection {
 public:
  using Library = Ucx<UCP_FEATURE_TAG | UCP_FEATURE_RMA | UCP_FEATURE_AMO64>;

  RmaLink(Library& ucx, Partner& partner, const Layout& layout)
      : UcxConnection(ucx.context(), partner, layout),
        their_outbox_(share(outbox_, partner)),
        their_inbox_(share(inbox_, partner)) {}

  void post_write(std::uint64_t message) {
    forget(ucp_put_nbx(endpoint_, outbox(message).data(), layout_.size,
                       their_inbox_.address + layout_.offset(message), their_inbox_.key.get(),
                       &from_outbox_),
           "ucp_put_nbx");
  }
  void post_read(std::uint64_t message) { forget(get(message), "ucp_get_nbx"); }
  void flush() { await(ucp_ep_flush_nbx(endpoint_, &plain), "ucp_ep_flush_nbx"); }

  void write(std::uint64_t message) {
    post_write(message);
    flush();
  }

  // A get or a fetch that has completed has nothing left to flush, so UCX is spared the call.
  void read(std::uint64_t message) { await(get(message), "ucp_get_nbx"); }

  std::uint64_t fetch_add() {
    const std::uint64_t one = 1;
    await(ucp_atomic_op_nbx(endpoint_, UCP_ATOMIC_OP_ADD, &one, 1, their_inbox_.address,
                            their_inbox_.key.get(), &fetch_),
          "ucp_atomic_op_nbx");
    return fetched_;
  }

  void notify() { await(ucp_tag_send_nbx(endpoint_, nullptr, 0, tag, &plain), "ucp_tag_send_nbx"); }
  void await_notice() {
    await(ucp_tag_recv_nbx(worker_.get(), nullptr, 0, tag, whole_tag, &plain), "ucp_tag_recv_nbx");
  }

 private:
  struct Remote {
    std::uint64_t address;
    Handle<ucp_rkey, ucp_rkey_destroy> key;
  };

  static constexpr ucp_request_param_t plain{};

  Remote share(const UcxMemory& memory, Partner& partner) {
    const auto address = std::to_string(reinterpret_cast<std::uintptr_t>(memory.start()));
    const std::uint64_t theirs = std::stoull(partner.exchange(address));
    ucp_rkey_h key = nullptr;
    check_status(ucp_ep_rkey_unpack(endpoint_, partner.exchange(memory.packed_key()).data(), &key),
                 "ucp_ep_rkey_unpack");
    return {theirs, decltype(Remote::key)(key)};
  }

  ucs_status_ptr_t get(std::uint64_t message) {
    return ucp_get_nbx(endpoint_, inbox(message).data(), layout_.size,
                       their_outbox_.address + layout_.offset(message), their_outbox_.key.get(),
                       &to_inbox_);
  }

  /// The operation goes on, and the next flush waits for it.
  static void forget(ucs_status_ptr_t request, const char* call) {
    if (UCS_PTR_IS_PTR(request)) return ucp_request_free(request);
    check_status(UCS_PTR_STATUS(request), call);
  }

  Remote their_outbox_;
  Remote their_inbox_;
  std::uint64_t fetched_ = 0;
  ucp_request_param_t fetch_{
      .op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER,
      .datatype = ucp_dt_make_contig(sizeof fetched_),
      .reply_buffer = &fetched_};
};

std::vector<Test> ucx_tests() {
  return {{"send-lat", run_locally<SendLatency<TagLink>, TagLink::Library>},
          {"send-bw", run_locally<SendRate<TagLink>, TagLink::Library>},
          {"write-lat", run_locally<WriteLatency<RmaLink>, RmaLink::Library>},
          {"write-bw", run_locally<WriteRate<RmaLink>, RmaLink::Library>},
          {"read-lat", run_locally<ReadLatency<RmaLink>, RmaLink::Library>},
          {"read-bw", run_locally<ReadRate<RmaLink>, RmaLink::Library>},
          {"atomic-lat", run_locally<AtomicLatency<RmaLink>, RmaLink::Library>, {8}, true}};
}

}  // namespace
}  // namespace verbena::bench

int main(int argc, char** argv) {
  const std::array subcommands{verbena::bench::bench_subcommand(verbena::bench::ucx_tests())};
  return verbena::cli::run_program("ucx", "UCX under Verbena's benchmarks", subcommands, argc,
                                   argv);
}
