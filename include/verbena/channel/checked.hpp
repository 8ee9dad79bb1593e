#pragma once

#include <infiniband/verbs.h>
#include <sys/types.h>

#include <atomic>
#include <type_traits>
#include <vector>

#include <verbena/verbs/checked.hpp>
#include <verbena/verbs/slice.hpp>

namespace verbena {

class Reactor;

namespace checked {
class Ledger;
class Stack;
}  // namespace checked

namespace detail {

class ChannelCore;
class CheckedCall;

/// Who is inside a reactor or one of its channels.
struct Occupancy {
  std::atomic<const CheckedCall*> call = nullptr;
  pid_t process = 0;
};

/// Lasts as long as a call of a checked program. It keeps other threads out, and lends its site to
/// the requests that are posted meanwhile.
class CheckedCall {
 public:
  CheckedCall(const ChannelCore& channel, SourceLine site) noexcept;
  CheckedCall(Reactor& reactor, SourceLine site) noexcept;
  /// Around the function that fills a batch, and the batch's post. It keeps nobody out.
  explicit CheckedCall(SourceLine site) noexcept;
  /// For a call that has no site, such as a destructor. The stack must outlive this.
  CheckedCall(Reactor& reactor, const checked::Stack& stack) noexcept;
  CheckedCall(const CheckedCall&) = delete;
  CheckedCall& operator=(const CheckedCall&) = delete;
  ~CheckedCall();

  /// Says that this call has put `local` in a batch, which will post it by `request`.
  void note_staged(const ibv_send_wr& request, const Slices& local) const;

 private:
  friend class checked::Ledger;

  struct Staged {
    const ibv_send_wr* request;
    RawSlice memory;
    SourceLine site;
  };

  void enter(Occupancy& occupancy) noexcept;

  SourceLine site_;
  const checked::Stack* stack_ = nullptr;
  CheckedCall* outer_;
  Occupancy* occupied_ = nullptr;
  bool is_batch_ = false;
  std::vector<Staged> staged_;
};

/// The same calls, which compile to nothing.
struct UncheckedCall {
  template <class... Arguments>
  [[gnu::always_inline]] explicit UncheckedCall(const Arguments&... /*unused*/) noexcept {}
  [[gnu::always_inline]] void note_staged(const ibv_send_wr& /*request*/,
                                          const Slices& /*local*/) const noexcept {}
};

using Call = std::conditional_t<is_checked, CheckedCall, UncheckedCall>;

}  // namespace detail
}  // namespace verbena
