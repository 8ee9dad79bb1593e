#include <verbena/verbs/memory_window.hpp>

#include "verbs/window_state.hpp"

namespace verbena {
namespace detail {
namespace {

constexpr const char* binding = "binding a window";

std::unique_lock<std::mutex> lock_windows(const ProtectionDomain& pd) {
  return std::unique_lock(pd.state()->window_mutex);
}

ibv_mw& open_window(WindowState& window) {
  if (!window.native) {
    window.native = own(ibv_alloc_mw(window.pd.native(), static_cast<ibv_mw_type>(window.type)),
                        ibv_dealloc_mw, "allocating a window", window.pd.context());
  }
  return *window.native;
}

const RegionState& bindable_region(const ProtectionDomain& pd, const RawSlice& memory,
                                   bool writable, Remote rights) {
  if (memory.bytes == 0) fail(Errc::invalid_argument, binding, "the slice is empty");
  if (!pd.owns(memory)) throw_foreign_region(binding, memory);
  if (memory.region->pooled ||
      (static_cast<const RegionState*>(memory.region)->access & IBV_ACCESS_MW_BIND) == 0) {
    fail(Errc::invalid_argument, binding, "the region does not allow windows",
         "Allocate or register it with RegionOptions::windows.");
  }
  check_may_grant(binding, rights, writable);
  return *static_cast<const RegionState*>(memory.region);
}

void check_same_domain(const WindowState& window, const QueuePairBase& qp) {
  if (qp.pd() == window.pd) return;
  fail(Errc::invalid_argument, "using a window",
       "the queue pair belongs to another protection domain");
}

ibv_send_wr window_request(ibv_wr_opcode opcode, PostOptions options) {
  return {.wr_id = options.id,
          .opcode = opcode,
          .send_flags = native_flags(options.flags) & (IBV_SEND_SIGNALED | IBV_SEND_FENCE)};
}

void post_or_throw(const QueuePairBase& qp, ibv_send_wr& request) {
  ibv_send_wr* rejected = nullptr;
  if (const int error = ibv_post_send(qp.native(), &request, &rejected)) throw_post_failure(error);
}

/// Either type leaves the new key in `window.rkey`, where drivers look for it on the next bind.
void post_bind_request(const QueuePairBase& qp, ibv_mw& window, const ibv_mw_bind_info& range,
                       PostOptions options) {
  ibv_send_wr request = window_request(IBV_WR_BIND_MW, options);
  if (window.type == IBV_MW_TYPE_1) {
    ibv_mw_bind bind{request.wr_id, request.send_flags, range};
    if (const int error = ibv_bind_mw(qp.native(), &window, &bind)) throw_post_failure(error);
    return;
  }
  request.bind_mw = {&window, ibv_inc_rkey(window.rkey), range};
  post_or_throw(qp, request);
  window.rkey = request.bind_mw.rkey;
}

}  // namespace

WindowState::~WindowState() {
  const auto lock = lock_windows(pd);
  close();
  pd.state()->windows.erase(this);
}

void WindowState::close() noexcept {
  native.reset();
  last_region = nullptr;
  type2_qp = nullptr;
  regions.clear();
}

void close_windows_of(const RegionState& region, Bound which) noexcept {
  const auto lock = lock_windows(region.pd);
  for (WindowState* window : region.pd.state()->windows) {
    if (which == Bound::last ? window->last_region == &region : window->regions.contains(&region)) {
      window->close();
    }
  }
}

void forget_in_windows(const RegionState& region) noexcept {
  const auto lock = lock_windows(region.pd);
  for (WindowState* window : region.pd.state()->windows) window->regions.erase(&region);
}

void close_windows_of(const QueuePairState& qp) noexcept {
  const auto lock = lock_windows(qp.pd);
  for (WindowState* window : qp.pd.state()->windows) {
    if (window->type2_qp == &qp) window->close();
  }
}

}  // namespace detail

MemoryWindow ProtectionDomain::allocate_window(WindowType type) const {
  context().require(type == WindowType::type1 ? Feature::type1_windows : Feature::type2_windows);
  auto window = std::make_shared<detail::WindowState>();
  window->pd = share();
  window->type = type;
  detail::open_window(*window);
  const auto lock = detail::lock_windows(*this);
  state()->windows.insert(window.get());
  return MemoryWindow(std::move(window));
}

WindowType MemoryWindow::type() const noexcept { return state_->type; }

ibv_mw* MemoryWindow::native() const noexcept {
  if (!state_) return nullptr;
  const auto lock = detail::lock_windows(state_->pd);
  return state_->native.get();
}

std::uint32_t MemoryWindow::post_bind(const detail::QueuePairBase& qp, const RawSlice& memory,
                                      bool writable, Remote rights, PostOptions options) const {
  detail::WindowState& window = *state_;
  detail::check_same_domain(window, qp);
  const detail::RegionState& region = detail::bindable_region(window.pd, memory, writable, rights);

  const auto lock = detail::lock_windows(window.pd);
  ibv_mw& native = detail::open_window(window);
  window.regions.insert(&region);
  detail::post_bind_request(
      qp, native,
      {region.native.get(), memory.address, memory.bytes, static_cast<unsigned>(rights)}, options);
  window.last_region = &region;
  if (window.type == WindowType::type2) {
    window.type2_qp = qp.state().get();
    qp.state()->has_bound_windows = true;
  }
  return native.rkey;
}

void MemoryWindow::post_invalidate(const detail::QueuePairBase& qp, PostOptions options) const {
  detail::WindowState& window = *state_;
  detail::check_same_domain(window, qp);
  const auto lock = detail::lock_windows(window.pd);
  if (window.last_region == nullptr) {
    detail::fail(Errc::invalid_argument, "invalidating a window", "it is not bound",
                 "A window closes by itself when its region or its queue pair goes.");
  }
  if (window.type == WindowType::type1) {
    // A bind of no bytes. Soft-RoCE's provider reads the region even then.
    const detail::RegionState& region = *window.last_region;
    detail::post_bind_request(qp, *window.native, {region.native.get(), region.whole.address, 0, 0},
                              options);
    return;
  }
  ibv_send_wr request = detail::window_request(IBV_WR_LOCAL_INV, options);
  request.invalidate_rkey = window.native->rkey;
  detail::post_or_throw(qp, request);
}

}  // namespace verbena
