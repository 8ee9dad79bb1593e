#include "net/lookup.hpp"

#include <arpa/inet.h>
#include <sys/eventfd.h>

#include <cerrno>

#include "os/background_thread.hpp"

namespace verbena::net {
namespace {

bool is_numeric(const std::string& host) {
  in_addr unused{};
  return host.contains(':') || ::inet_pton(AF_INET, host.c_str(), &unused) == 1;
}

}  // namespace

Lookup::~Lookup() {
  if (signal_) events_.forget(signal_->get());
}

std::span<SocketAddress> Lookup::try_get() {
  if (!found_.empty()) return found_;
  if (is_numeric(address_.host)) return found_ = resolve(address_);
  if (!is_running()) start();
  if (result_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return {};
  events_.forget(std::exchange(signal_, nullptr)->get());
  return found_ = result_.get();
}

void Lookup::start() {
  const std::string operation = "look up " + address_.host;
  auto signal = std::make_shared<os::UniqueFd>(::eventfd(0, EFD_CLOEXEC));
  if (!*signal) throw socket_error(errno, operation);
  std::packaged_task task([address = address_] { return resolve(address); });
  auto result = task.get_future();
  try {
    os::start_background_thread("verbena-lookup", [task = std::move(task), signal]() mutable {
      task();
      ::eventfd_write(signal->get(), 1);
    }).detach();
  } catch (const std::system_error& error) {
    throw socket_error(error.code().value(), operation);
  }
  events_.watch(signal->get(), 0);
  signal_ = std::move(signal);
  result_ = std::move(result);
}

}  // namespace verbena::net
