#include <sys/mman.h>

#include <format>
#include <limits>
#include <tuple>

#include <verbena/verbs/region.hpp>

#include "verbs/checked/memory.hpp"
#include "verbs/device_list.hpp"
#include "verbs/region_state.hpp"
#include "verbs/window_state.hpp"

namespace verbena {
namespace detail {
namespace {

constexpr unsigned remote_access = static_cast<unsigned>(Remote::all);

[[noreturn]] void fail_registration(int error, const RegionState& region) {
  const std::string operation = std::format("registering {} bytes", region.whole.bytes);
  const std::string device = region.pd.context().name();
  if (std::string remedy = locked_memory_remedy(); !remedy.empty() &&
                                                   (error == ENOMEM || error == EPERM) &&
                                                   !region.pd.context().device().is_embedded()) {
    fail(errno_code(error), operation,
         std::format("{} could not pin them, probably for the limit on locked memory", device),
         std::move(remedy));
  }
  if (error == EFAULT) {
    fail(errno_code(error), operation, "the memory is not mapped, or not writable",
         "Register read-only memory as a span of const elements.");
  }
  fail_call(error, operation, device);
}

void register_region(RegionState& region) {
  if (region.whole.bytes == 0) return;  // Devices refuse that, and no request needs its key.
  ibv_mr* mr = region.registrar(region.access);
  // A kernel that predates the optional flags refuses them, where a later one ignores them.
  if (mr == nullptr && (region.access & IBV_ACCESS_RELAXED_ORDERING) != 0) {
    region.access &= ~unsigned{IBV_ACCESS_RELAXED_ORDERING};
    mr = region.registrar(region.access);
  }
  if (mr == nullptr) fail_registration(errno, region);
  region.native = {mr, {calls(region.pd.context()).dereg_mr}};
  region.lkey = mr->lkey;
  checked::note_registered(region.whole);
}

Registration register_host_memory(const ProtectionDomain& pd, const void* memory, std::size_t bytes,
                                  unsigned access, std::shared_ptr<void> owner) {
  const auto address = reinterpret_cast<std::uint64_t>(memory);
  auto region = make_region_state();
  region->memory = std::move(owner);
  region->registrar = [=, call = calls(pd.context()).reg_mr_iova2,
                       domain = pd.native()](unsigned flags) {
    return call(domain, const_cast<void*>(memory), bytes, address, flags);
  };
  return make_registration(pd, std::move(region), address, bytes, access);
}

}  // namespace

Registration allocate_wiped_on_fork(const ProtectionDomain& pd, std::size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) fail_call(errno, "allocating memory", "mmap");
  std::shared_ptr<void> owner(memory, [bytes](void* pages) { munmap(pages, bytes); });
  madvise(memory, bytes, MADV_WIPEONFORK);
  return register_host_memory(pd, memory, bytes, IBV_ACCESS_LOCAL_WRITE, std::move(owner));
}

std::shared_ptr<RegionState> make_region_state() {
  if (!checked::is_on()) return std::make_shared<RegionState>();
  return {new RegionState, [](RegionState* region) {
            if (region->native) checked::note_deregistering(region->whole, "destroyed");
            std::destroy_at(region);
            const std::shared_ptr<void> storage(region, [](void* raw) { ::operator delete(raw); });
            checked::bury(*new (storage.get()) RegionRecord, storage);
          }};
}

void check_may_grant(std::string_view operation, Remote rights, bool writable) {
  if (!writable && (rights & (Remote::write | Remote::atomic)) != Remote::none) {
    fail(Errc::invalid_argument, operation, "peers cannot be allowed to change const memory");
  }
}

unsigned access_flags(const Context& context, const RegionOptions& options, bool writable) {
  check_may_grant("registering memory", options.remote, writable);
  if (options.on_demand) context.require(Feature::on_demand_paging);
  if (options.windows && !context.supports(Feature::type1_windows)) {
    context.require(Feature::type2_windows);
  }
  unsigned access = static_cast<unsigned>(options.remote) | options.native_access;
  if (writable) access |= IBV_ACCESS_LOCAL_WRITE;
  if (options.windows) access |= IBV_ACCESS_MW_BIND;
  if (options.relaxed_ordering) access |= IBV_ACCESS_RELAXED_ORDERING;
  if (options.on_demand) access |= IBV_ACCESS_ON_DEMAND;
  return access;
}

Registration make_registration(const ProtectionDomain& pd, std::shared_ptr<RegionState> region,
                               std::uint64_t address, std::size_t bytes, unsigned access) {
  const RawSlice whole{address, bytes, region.get()};
  region->domain = pd.native();
  region->pd = pd.share();
  region->whole = whole;
  region->access = access;
  register_region(*region);
  return {std::move(region), whole};
}

int RegionState::deregister() noexcept {
  if (!native || !native.get_deleter().is_ours()) return 0;
  // No device lets go of a region while a window is bound to it.
  const bool windows = (access & IBV_ACCESS_MW_BIND) != 0;
  if (windows) close_windows_of(*this, Bound::last);
  const auto dereg_mr = native.get_deleter().destroy;
  int error = to_errno(dereg_mr(native.get()));
  if (error != 0 && windows) {
    close_windows_of(*this, Bound::ever);
    error = to_errno(dereg_mr(native.get()));
  }
  if (error != 0) return error;
  std::ignore = native.release();
  if (windows) forget_in_windows(*this);
  return 0;
}

RegionState::~RegionState() {
  // A device that cannot shut a stopped peer out of the memory lets go once that memory is gone.
  if (deregister() == EBUSY) memory.reset();
}

ibv_mr* Registration::native() const noexcept { return state_ ? state_->native.get() : nullptr; }

Remote Registration::rights() const noexcept {
  return static_cast<Remote>(state_ ? state_->access & remote_access : 0);
}

RemoteBytes Registration::remote() const {
  if (rights() == Remote::none) {
    fail(Errc::invalid_argument, "sharing a region", "it grants no remote rights",
         "Allocate or register it with Remote::read, Remote::write or Remote::atomic.");
  }
  return {whole_.address, whole_.bytes, native() != nullptr ? native()->rkey : 0};
}

void Registration::revoke() {
  constexpr unsigned granted = remote_access | IBV_ACCESS_MW_BIND;
  if (!state_ || (state_->access & granted) == 0) return;
  checked::note_deregistering(whole_, "revoked");
  check(state_->deregister(), "revoking a region", state_->pd.context());
  state_->access &= ~granted;
  register_region(*state_);
}

}  // namespace detail

detail::Registration ProtectionDomain::allocate_bytes(std::size_t count, std::size_t element_bytes,
                                                      const RegionOptions& options) const {
  const unsigned access = detail::access_flags(context(), options, true);
  if (count == 0) return detail::register_host_memory(*this, nullptr, 0, access, nullptr);

  const abi::ControlTable& calls = detail::calls(context());
  const bool addressable = count <= std::numeric_limits<std::ptrdiff_t>::max() / element_bytes;
  const std::size_t bytes = count * element_bytes;
  void* memory = addressable ? calls.allocate(bytes) : nullptr;
  if (memory == nullptr) {
    const int error = addressable ? errno : ENOMEM;
    const auto operation = std::format("allocating {} elements of {} bytes", count, element_bytes);
    if (error != ENOMEM) detail::fail_call(error, operation, context().name());
    detail::take_shortage(error);  // It has nothing to add.
    detail::fail(errno_code(error), operation, "there is not enough memory or address space",
                 detail::address_space_remedy());
  }
  std::shared_ptr<void> owner(memory, [&calls, bytes, creator = getpid()](void* pages) {
    // A forked child does not inherit the pages, and may have others at their address.
    if (creator == getpid()) calls.deallocate(pages, bytes);
  });
  return detail::register_host_memory(*this, memory, bytes, access, std::move(owner));
}

detail::Registration ProtectionDomain::register_bytes(std::span<const std::byte> memory,
                                                      bool writable,
                                                      const RegionOptions& options) const {
  return detail::register_host_memory(*this, memory.data(), memory.size(),
                                      detail::access_flags(context(), options, writable), nullptr);
}

}  // namespace verbena
