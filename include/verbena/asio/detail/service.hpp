#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include <verbena/asio/detail/driver.hpp>

#include VERBENA_ASIO_HEADER(execution_context)

namespace verbena::inline VERBENA_ASIO_NAMESPACE::async_detail {

/// The drivers of one execution context, by descriptor, since the channels of a `Poller` share one.
///
/// Thread safety: any number of threads.
class Service final : public asio::execution_context::service {
 public:
  static inline asio::execution_context::id id;

  explicit Service(asio::execution_context& context) : service(context) {}

  static Service& of(const Executor& executor) {
    return asio::use_service<Service>(asio::query(executor, asio::execution::context));
  }

  std::shared_ptr<Driver> attach(const Executor& executor, const Source& source) {
    const std::scoped_lock held(mutex_);
    auto found = drivers_.find(source.descriptor);
    if (found == drivers_.end()) {
      Entry entry{std::make_shared<Driver>(executor, source)};
      found = drivers_.emplace(source.descriptor, std::move(entry)).first;
    }
    ++found->second.users;
    return found->second.driver;
  }

  /// Needs the driver's lock.
  void detach(int descriptor) {
    const std::scoped_lock held(mutex_);
    const auto found = drivers_.find(descriptor);
    if (--found->second.users != 0) return;
    found->second.driver->retire();
    drivers_.erase(found);
  }

 private:
  struct Entry {
    std::shared_ptr<Driver> driver;
    std::size_t users = 0;
  };

  /// A handler may own the object that it waits on, or another operation's memory. So all
  /// operations are withdrawn before the first handler is destroyed.
  void shutdown() override {
    std::vector<Waiter*> waiters;
    for (const auto& [descriptor, entry] : drivers_) entry.driver->abandon(waiters);
    for (Waiter* waiter : waiters) waiter->destroy();
  }

  std::mutex mutex_;
  std::map<int, Entry> drivers_;
};

}  // namespace verbena::inline VERBENA_ASIO_NAMESPACE::async_detail
