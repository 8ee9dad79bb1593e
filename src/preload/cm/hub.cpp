#include "preload/cm/hub.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/epoll.h>

#include "os/background_thread.hpp"
#include "preload/cm/id.hpp"
#include "preload/real.hpp"
#include "preload/refusal.hpp"

namespace verbena::preload {

Hub& Hub::current() {
  static Hub* hub = [] {
    const auto in_child = [] {
      // A copy of a socket here would keep the parent's port taken and hide its death.
      for (os::UniqueFd* socket : PortSocket::all()) *socket = {};
      registry_mutex.unlock();
      hub = new Hub(hub);
    };
    ::pthread_atfork([] { registry_mutex.lock(); }, [] { registry_mutex.unlock(); }, in_child);
    return new Hub(nullptr);
  }();
  return *hub;
}

Hub::Lock::Lock(Hub& hub) : hub_(hub), lock_(hub.mutex_) {
  ::pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state_);
}

Hub::Lock::~Lock() { ::pthread_setcancelstate(cancel_state_, nullptr); }

Hub::Device Hub::open(ibv_device* device) {
  Device& opened = devices_[device];
  if (opened.context == nullptr) opened.context = ::ibv_open_device(device);
  if (opened.context != nullptr && opened.pd == nullptr) opened.pd = ::ibv_alloc_pd(opened.context);
  if (opened.pd == nullptr) refuse(errno, "{} cannot be opened", device->name);
  return opened;
}

rdma_event_channel* Hub::real_channel() {
  if (real_channel_ != nullptr) return real_channel_;
  std::unique_ptr<rdma_event_channel, void (*)(rdma_event_channel*)> channel(
      VERBENA_REAL(rdma_create_event_channel)(), VERBENA_REAL(rdma_destroy_event_channel));
  if (!channel) return nullptr;
  checked(::fcntl(channel->fd, F_SETFL, O_NONBLOCK), "fcntl");
  watch(channel->fd, nullptr);
  return real_channel_ = channel.release();
}

void Hub::watch(int fd, Id* id) {
  if (!epoll_) {
    epoll_ = os::UniqueFd(checked(::epoll_create1(EPOLL_CLOEXEC), "epoll_create1"));
    const int failed = attempt("starting a thread", [&] {
      os::start_background_thread("verbena-cm", [this] { serve(); }).detach();
    });
    if (failed != 0) {
      epoll_ = {};
      refuse(EAGAIN, "the connection manager has no thread");
    }
  }
  epoll_event interest{.events = EPOLLIN | EPOLLET, .data = {.ptr = static_cast<rdma_cm_id*>(id)}};
  checked(::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &interest), "epoll_ctl");
}

void Hub::unwatch(int fd) noexcept { ::epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr); }

void Hub::serve() {
  for (;;) {
    epoll_event ready{};
    const int count = ::epoll_wait(epoll_.get(), &ready, 1, -1);
    if (count < 0 && errno != EINTR) ::pause();  // The program has closed the descriptor.
    if (count != 1) continue;
    const Lock lock(*this);
    attempt("rdma_cm", [&] {
      // The id may have gone since. If another has its address, that one finds nothing to read.
      if (ready.data.ptr == nullptr) {
        Twin::relay_events(*real_channel_);
      } else if (Id* id = Id::find(static_cast<rdma_cm_id*>(ready.data.ptr))) {
        id->take_arrivals();
      }
    });
  }
}

}  // namespace verbena::preload
