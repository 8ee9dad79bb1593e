#pragma once

#include <memory>

#include <verbena/asio/object.hpp>
#include <verbena/channel/connect.hpp>
#include <verbena/channel/listener.hpp>

/// Both sides get a plain `Channel`, to put in an `AsyncChannel` or an `AsyncMessenger` on the
/// executor of their choice.
namespace verbena::inline VERBENA_ASIO_NAMESPACE {
namespace async_detail {

template <class Subject>
  requires std::same_as<Subject, Listener> || std::same_as<Subject, Connector>
struct SubjectTraits<Subject> {
  static Source source(Subject& subject) { return {.descriptor = subject.descriptor()}; }
  static Error::Details peer(const Subject& /*subject*/) { return {}; }
};

/// The venue of `async_connect`.
class Dialling {
 public:
  Dialling(Executor executor, const ProtectionDomain& pd, Address address, ConnectOptions options)
      : executor_(std::move(executor)),
        pd_(pd.share()),
        address_(std::move(address)),
        options_(std::move(options)) {}

  const Executor& executor() const noexcept { return executor_; }
  void open() {
    attached_ =
        std::make_unique<Attached<Connector>>(executor_, Connector(pd_, address_, options_));
  }
  Attached<Connector>& operator*() const noexcept { return *attached_; }

 private:
  Executor executor_;
  ProtectionDomain pd_;
  Address address_;
  ConnectOptions options_;
  std::unique_ptr<Attached<Connector>> attached_;
};

}  // namespace async_detail

/// As `connect`, and gives a `Channel`. It takes any cancellation.
template <class Token = async_detail::DefaultToken>
auto async_connect(const async_detail::Executor& executor, const ProtectionDomain& pd,
                   const Address& address, const ConnectOptions& options, Token&& token = {}) {
  auto attempt =
      async_detail::retry<Connector>([](Connector& connector) { return connector.try_finish(); });
  using Job = async_detail::Job<async_detail::Dialling, decltype(attempt)>;
  return async_detail::initiate(Job{{executor, pd, address, options},
                                    async_detail::Direction::out,
                                    "connect",
                                    std::move(attempt)},
                                std::forward<Token>(token));
}
template <async_detail::NotThe<ConnectOptions> Token = async_detail::DefaultToken>
auto async_connect(const async_detail::Executor& executor, const ProtectionDomain& pd,
                   const Address& address, Token&& token = {}) {
  const ConnectOptions defaults;
  return async_connect(executor, pd, address, defaults, std::forward<Token>(token));
}

/// A `Listener` that accepts asynchronously. Handshakes advance only while an accept waits.
class AsyncListener : public AsyncObject<Listener> {
 public:
  using AsyncObject::AsyncObject;
  AsyncListener(const executor_type& executor, const ProtectionDomain& pd, const Address& address,
                const ListenOptions& options = {})
      : AsyncObject(executor, Listener(pd, address, options)) {}

  /// Gives a `Channel`. It takes any cancellation, and no peer is lost by that.
  template <class Token = DefaultToken>
  auto async_accept(Token&& token = {}) {
    return retry(Direction::in, "accept", std::forward<Token>(token),
                 [](Listener& listener) { return listener.try_accept(); });
  }
};

}  // namespace verbena::inline VERBENA_ASIO_NAMESPACE
