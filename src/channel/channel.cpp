#include <verbena/channel/channel.hpp>
#include <verbena/channel/prepared_channel.hpp>

namespace verbena {

std::chrono::milliseconds ChannelOptions::probe_interval_on(const Context& context) const noexcept {
  using namespace std::chrono_literals;
  return probe_interval.value_or(context.device().is_embedded() ? 250ms : 1000ms);
}

Channel::Channel(detail::CoreRef core) noexcept : core_(std::move(core)) {
  if (core_) core_->owner = this;
}

Channel::Channel(Channel&& other) noexcept : Channel(std::move(other.core_)) {}

Channel& Channel::operator=(Channel&& other) noexcept {
  if (this == &other) return *this;
  const Channel replaced(std::move(*this));
  core_ = std::move(other.core_);
  if (core_) core_->owner = this;
  return *this;
}

Channel::~Channel() {
  if (core_) core_->abandon();
}

PreparedChannel::PreparedChannel(const ProtectionDomain& pd, const ChannelOptions& options)
    : core_(*new detail::ChannelCore(pd, options)) {}

Channel PreparedChannel::handshake(const ChannelEndpoint& remote) && {
  core_->handshake(remote);
  return Channel(std::move(core_));
}

Channel PreparedChannel::assume_connected(const ChannelEndpoint& remote,
                                          std::shared_ptr<void> keeper) && {
  core_->assume_connected(remote, std::move(keeper));
  return Channel(std::move(core_));
}

}  // namespace verbena
