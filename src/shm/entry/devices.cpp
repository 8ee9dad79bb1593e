// The device list, and the contexts that are open on each device.

#include <pthread.h>

#include <algorithm>
#include <array>
#include <list>
#include <mutex>
#include <string_view>
#include <vector>

#include "shm/device.hpp"
#include "shm/entry/calls.hpp"
#include "shm/queues/queue_pair.hpp"

namespace verbena::shm {
namespace {

// No string, since there may be no memory for one.
thread_local int last_shortage = 0;
thread_local std::array<char, 120> last_shortage_words;

struct DeviceRegistry {
  /// Never destroyed, since handles may be released by other static destructors.
  static DeviceRegistry& get() {
    static auto& registry = *new DeviceRegistry;
    return registry;
  }

  DeviceRegistry() {
    ::pthread_atfork([] { get().mutex.lock(); }, [] { get().mutex.unlock(); },
                     [] {
                       for (const auto& context : get().contexts) disable_data_path(*context);
                       get().mutex.unlock();
                     });
  }

  /// Calls `function` on each context that this process has open on the device.
  template <class Function>
  void for_each_context(const ibv_device* device, Function function) {
    const std::lock_guard lock(mutex);
    for (const auto& context : contexts) {
      if (&context->device == device && !context->node->inherited()) function(*context);
    }
  }

  std::mutex mutex;
  std::list<Device> all{};
  std::vector<ibv_device*> listed{&all.emplace_back(Settings{})};
  std::vector<std::shared_ptr<Context>> contexts;
};

}  // namespace

std::vector<ibv_device*> devices() {
  DeviceRegistry& registry = DeviceRegistry::get();
  const std::lock_guard lock(registry.mutex);
  return registry.listed;
}

void set_devices(std::span<const Settings> settings) {
  DeviceRegistry& registry = DeviceRegistry::get();
  const std::lock_guard lock(registry.mutex);
  registry.listed.clear();
  for (const Settings& each : settings) registry.listed.push_back(&registry.all.emplace_back(each));
}

bool owns(const ibv_device* device) noexcept {
  DeviceRegistry& registry = DeviceRegistry::get();
  const std::lock_guard lock(registry.mutex);
  return std::ranges::any_of(registry.all, [&](const Device& own) { return &own == device; });
}

ibv_context* open_device(ibv_device* device) noexcept {
  ibv_context* opened = nullptr;
  attempt(
      [&] {
        auto context = std::make_shared<Context>(*static_cast<Device*>(device));
        context->self = context;
        offer_context_calls(*context);
        DeviceRegistry& registry = DeviceRegistry::get();
        const std::lock_guard lock(registry.mutex);
        opened = &registry.contexts.emplace_back(std::move(context))->context;
      },
      [](const char*) {});
  return opened;
}

ibv_context* own_context(ibv_context* native) noexcept {
  Context& context = Context::of(native);
  if (!context.node->inherited()) return native;
  const std::atomic_ref successor(context.successor);
  if (successor == nullptr) {
    ibv_context* opened = open_device(native->device);
    if (opened == nullptr) return native;
    ibv_context* none = nullptr;
    if (!successor.compare_exchange_strong(none, opened)) close_device(opened);
  }
  return own_context(successor);
}

int close_device(ibv_context* native) noexcept {
  const auto context = Context::of(native).self.lock();
  if (context->node->inherited()) {
    ibv_context* successor = std::exchange(context->successor, nullptr);
    return successor != nullptr ? close_device(successor) : 0;
  }
  // As when the kernel closes a context, what the program left behind stops working.
  context->for_each_queue_pair([](QueuePair& queue_pair) { queue_pair.force_error(); });
  DeviceRegistry& registry = DeviceRegistry::get();
  const std::lock_guard lock(registry.mutex);
  std::erase(registry.contexts, context);
  return 0;
}

void note_refusal(const std::system_error& refusal) noexcept {
  const int error = refusal.code().value();
  last_shortage =
      error == ENOMEM || error == EUSERS || error == EFBIG || error == EBUSY ? error : 0;
  std::string_view words = refusal.what();
  words = words.substr(0, words.rfind(": "));  // The error's own message follows.
  last_shortage_words[words.copy(last_shortage_words.data(), last_shortage_words.size() - 1)] = 0;
}

Shortage take_shortage() {
  if (last_shortage == 0) return {};
  return {std::exchange(last_shortage, 0), last_shortage_words.data()};
}

void set_port_state(ibv_device* device, ibv_port_state state) {
  if (static_cast<Device*>(device)->port_state.exchange(state) == state) return;
  DeviceRegistry::get().for_each_context(device, [&](Context& context) {
    context.for_each_queue_pair([](QueuePair& queue_pair) { queue_pair.follow_port(); });
    context.events.raise(
        {.element = {.port_num = only_port},
         .event_type = state == IBV_PORT_ACTIVE ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR});
  });
}

void fail_device(ibv_device* device) {
  DeviceRegistry::get().for_each_context(device, [](Context& context) {
    context.events.raise({.event_type = IBV_EVENT_DEVICE_FATAL});
    context.for_each_queue_pair([](QueuePair& queue_pair) { queue_pair.force_error(); });
  });
}

}  // namespace verbena::shm
