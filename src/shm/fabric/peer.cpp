#include "shm/fabric/peer.hpp"

#include <poll.h>

#include "shm/system/refusal.hpp"

namespace verbena::shm {
namespace {

void ring(Bell& bell, const Doorbell& via) noexcept {
  via.ring(bell.doorbell);
  bell.state &= ~std::uint32_t{Bell::unrung};
}

[[noreturn]] void refuse_to_map(int error) {
  refuse(error, "there is no room to map the memory of the peer's process");
}

}  // namespace

void call_service(Directory& directory, std::uint32_t index, const Doorbell& via) noexcept {
  directory.service_calls[index / 64] |= 1ULL << index % 64;
  // Only the service thread clears the flag, so a caller that dies here mutes no other.
  if (directory.service_asleep) via.ring(directory.service_doorbell);
}

void fire(Bell& bell, bool solicited, const Doorbell& via) noexcept {
  constexpr std::uint32_t armed = Bell::armed_for_any | Bell::armed_for_solicited;
  const std::uint32_t trigger = solicited ? armed : Bell::armed_for_any;
  std::uint32_t state = bell.state;
  while ((state & trigger) != 0 &&
         !bell.state.compare_exchange_weak(state,
                                           ((state & ~armed) | Bell::unrung) + Bell::one_event)) {
  }
  if ((state & trigger) != 0) ring(bell, via);
}

void ring_if_unrung(Bell& bell, const Doorbell& via) noexcept {
  const std::uint32_t state = bell.state;
  if ((state & Bell::unrung) != 0 && state >= Bell::one_event) ring(bell, via);
}

Peer::Peer(const Heap& heap) noexcept
    : directory_(&heap.directory()), obstacle_(0), heap_(heap.view()) {}

int Peer::obtain_heap() {
  if (!heap_) {
    if (!call_) {
      auto [call, error] = call_node(id_);
      if (error != 0) return error;
      call_ = std::move(call);
    }
    auto [file, error] = collect_file(call_.get());
    if (error != EAGAIN) call_ = {};
    if (error != 0) return error;
    heap_ = std::make_shared<HeapView>(std::move(file));
  }
  directory_ = reinterpret_cast<Directory*>(heap_->at(HeapView::directory_offset));
  return directory_ != nullptr ? 0 : ENOMEM;
}

Peer::Reach Peer::reach() noexcept {
  if (directory_ == nullptr && !gone()) {
    const std::lock_guard lock(mutex_);
    if (directory_ == nullptr && !gone()) obstacle_ = obtain_heap();
  }
  if (gone()) return Reach::gone;
  return directory_ != nullptr ? Reach::ready : Reach::pending;
}

bool Peer::gone() const noexcept {
  const Directory* directory = directory_;
  return directory != nullptr ? !is_alive(*directory) : obstacle_ == ECONNREFUSED;
}

void Peer::await(std::uint32_t index, std::chrono::milliseconds patience) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (reach() == Reach::pending && std::chrono::steady_clock::now() < deadline) {
    if (const int error = obstacle_; error != EAGAIN && error != 0) {
      refuse_to_map(error);
    }
    std::unique_lock lock(mutex_);
    pollfd answer{.fd = call_.get(), .events = POLLIN};
    lock.unlock();
    ::poll(&answer, 1, 1);  // Briefly, since another thread may take the answer.
  }
  if (reach() != Reach::ready) return;
  const std::uint64_t page = directory().inboxes[index] >> Directory::attachment_bits;
  if (page != 0 && heap_->at(page * page_bytes) == nullptr) refuse_to_map(ENOMEM);
}

void Peer::abandon() noexcept {
  call_ = {};
  if (heap_) heap_->close();
}

PeerTable::PeerTable(std::uint32_t own_id, const Heap& heap)
    : self_(std::make_shared<Peer>(heap)), peers_{{own_id, self_}} {}

std::shared_ptr<Peer> PeerTable::find(std::uint32_t id) {
  const std::lock_guard lock(mutex_);
  auto peer = peers_[id].lock();
  if (!peer || peer->gone()) peers_[id] = peer = std::make_shared<Peer>(id);
  return peer;
}

void PeerTable::abandon() noexcept {
  for (const auto& [id, weak] : peers_) {
    if (const auto peer = weak.lock()) peer->abandon();
  }
}

}  // namespace verbena::shm
