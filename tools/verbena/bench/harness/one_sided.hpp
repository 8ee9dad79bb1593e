#pragma once

#include <atomic>
#include <stdexcept>

#include "pair_test.hpp"

namespace verbena::bench {

/// The most notices that one side sends before it awaits one.
constexpr std::size_t max_notices = Layout::least_buffers;

/// A write goes from this side's outbox to the other's inbox, a read from the other's outbox to
/// this side's inbox. Notices are empty messages, by which the sides hand each other slots.
template <class L>
concept MemoryLink = Link<L> && requires(L link, std::uint64_t message) {
  link.write(message);  // Returns when the data has landed.
  link.read(message);
  link.post_write(message);
  link.post_read(message);
  link.flush();  // Returns when all that was posted has landed.
  { link.fetch_add() } -> std::same_as<std::uint64_t>;  // Adds 1 at the start of the other's inbox.
  link.notify();
  link.await_notice();
  link.progress();  // Lets the library serve the other side, without waiting.
};

/// Ping-pong by writes. Each side watches its memory, as perftest and ucx_perftest do: first the
/// last word, then, as bytes may land in any order, the whole message. Idle, only that word counts.
template <MemoryLink L>
class WriteLatency final : public Workload {
 public:
  WriteLatency(const Trial& trial, typename L::Library& library)
      : i_lead_(trial.partner.i_lead()),
        layout_(trial.layout(1)),
        last_word_((trial.size - 1) / 8),
        first_word_(trial.payload().live ? 0 : last_word_),
        link_(library, trial.partner, layout_) {}

  [[nodiscard]] Metering metering() const override { return round_trip_metering(layout_); }

  void pass(std::uint64_t count, Stopwatch& watch) override {
    if (i_lead_) {
      write();
      watch.start();
    }
    for (std::uint64_t i = 0; i < count; ++i) {
      await_write();
      write();
      if (i_lead_) watch.tick();
    }
    if (i_lead_) {
      watch.stop();
      link_.notify();
    } else {
      await_write();
      link_.await_notice();  // The leader's last write may need this side's help to complete.
    }
  }

 private:
  void write() {
    Pattern(written_).skip(first_word_).fill(link_.outbox(written_).subspan(8 * first_word_));
    link_.write(written_++);
  }

  void await_write() {
    await_from(last_word_);
    if (first_word_ != last_word_) await_from(first_word_);
    ++seen_;
  }

  void await_from(std::size_t word) {
    const Pattern expected = Pattern(seen_).skip(word);
    const auto bytes = link_.inbox(seen_).subspan(8 * word);
    for (Patience patience; !expected.matches(bytes); patience.spend()) {
      link_.progress();
      std::atomic_signal_fence(std::memory_order_seq_cst);  // Makes the compiler read again.
    }
  }

  bool i_lead_;
  Layout layout_;
  std::size_t last_word_;
  std::size_t first_word_;
  std::uint64_t written_ = 0;
  std::uint64_t seen_ = 0;
  L link_;
};

/// Passes slots from a producer to a consumer and back, a window of messages at a time.
template <MemoryLink L>
class Relay {
 public:
  /// `overlap` lets the producer work on one window while the consumer has another.
  Relay(const Trial& trial, typename L::Library& library, Layout layout, bool overlap)
      : layout_(overlap ? doubled(layout) : layout),
        payload_(trial.payload()),
        windows_(overlap ? layout_.buffers / layout_.window : 1),
        link_(library, trial.partner, layout_) {}

  [[nodiscard]] const Layout& layout() const { return layout_; }
  L& link() { return link_; }

  void fill(std::uint64_t message) { payload_.produce(link_.outbox(message), message); }
  void check(std::uint64_t message) { payload_.consume(link_.inbox(message), message); }

  /// Calls `work(first, end)` for each window once its slots are free. Returns when all are again.
  void produce(std::uint64_t count, auto work) {
    std::size_t lent = 0;
    for_each_window(count, [&](std::uint64_t first, std::uint64_t end) {
      for (; lent == windows_; --lent) link_.await_notice();
      work(first, end);
      link_.notify();
      ++lent;
    });
    for (; lent > 0; --lent) link_.await_notice();
  }

  /// Calls `work(first, end)` for each window once it has been produced.
  void consume(std::uint64_t count, auto work) {
    for_each_window(count, [&](std::uint64_t first, std::uint64_t end) {
      link_.await_notice();
      work(first, end);
      link_.notify();
    });
  }

  /// The target's part in a test of reads.
  void offer(std::uint64_t count) {
    produce(count, [&](std::uint64_t first, std::uint64_t end) {
      for (auto message = first; message < end; ++message) fill(message);
    });
  }

 private:
  static Layout doubled(Layout layout) {
    layout.buffers = std::max(layout.buffers, std::bit_ceil(2 * layout.window));
    return layout;
  }

  void for_each_window(std::uint64_t count, auto work) {
    for (const std::uint64_t last = next_ + count; next_ < last;) {
      const std::uint64_t end = std::min(next_ + layout_.window, last);
      work(next_, end);
      next_ = end;
    }
  }

  Layout layout_;
  Payload payload_;
  std::size_t windows_;
  std::uint64_t next_ = 0;
  L link_;
};

/// A window of writes, one call each, then a flush. The target checks them meanwhile.
template <MemoryLink L>
class WriteRate final : public Workload {
 public:
  WriteRate(const Trial& trial, typename L::Library& library)
      : relay_(trial, library, trial.stream_layout(trial.partner.i_lead()), true) {}

  [[nodiscard]] Metering metering() const override { return stream_metering(relay_.layout()); }

  void pass(std::uint64_t count, Stopwatch& watch) override {
    if (relay_.layout().has_inbox) {
      return relay_.consume(count, [&](std::uint64_t first, std::uint64_t end) {
        for (auto message = first; message < end; ++message) relay_.check(message);
      });
    }
    watch.start();
    relay_.produce(count, [&](std::uint64_t first, std::uint64_t end) {
      for (auto message = first; message < end; ++message) {
        relay_.fill(message);
        relay_.link().post_write(message);
        watch.tick();
      }
      relay_.link().flush();
    });
    watch.stop();
  }

 private:
  Relay<L> relay_;
};

/// A window of reads, one call each, then a flush. The target writes the next window meanwhile.
template <MemoryLink L>
class ReadRate final : public Workload {
 public:
  ReadRate(const Trial& trial, typename L::Library& library)
      : relay_(trial, library, trial.stream_layout(!trial.partner.i_lead()), true) {}

  [[nodiscard]] Metering metering() const override { return stream_metering(relay_.layout()); }

  void pass(std::uint64_t count, Stopwatch& watch) override {
    if (relay_.layout().has_outbox) return relay_.offer(count);
    watch.start();
    relay_.consume(count, [&](std::uint64_t first, std::uint64_t end) {
      for (auto message = first; message < end; ++message) relay_.link().post_read(message);
      relay_.link().flush();
      for (auto message = first; message < end; ++message) {
        relay_.check(message);
        watch.tick();
      }
    });
    watch.stop();
  }

 private:
  Relay<L> relay_;
};

/// One read at a time, of bytes that the target has just written. Its writing is not timed.
template <MemoryLink L>
class ReadLatency final : public Workload {
 public:
  ReadLatency(const Trial& trial, typename L::Library& library)
      : relay_(trial, library, trial.stream_layout(!trial.partner.i_lead()), false) {}

  [[nodiscard]] Metering metering() const override {
    return {.warm_up_operations = relay_.layout().buffers};
  }

  void pass(std::uint64_t count, Stopwatch& watch) override {
    if (relay_.layout().has_outbox) return relay_.offer(count);
    relay_.consume(count, [&](std::uint64_t first, std::uint64_t end) {
      watch.start();
      for (auto message = first; message < end; ++message) {
        relay_.link().read(message);
        relay_.check(message);
        watch.tick();
      }
      watch.stop();
    });
  }

 private:
  Relay<L> relay_;
};

/// One fetch-and-add at a time.
template <MemoryLink L>
class AtomicLatency final : public Workload {
 public:
  AtomicLatency(const Trial& trial, typename L::Library& library)
      : i_lead_(trial.partner.i_lead()), link_(library, trial.partner, trial.layout(1)) {}

  [[nodiscard]] Metering metering() const override { return {}; }

  void pass(std::uint64_t count, Stopwatch& watch) override {
    if (!i_lead_) return link_.await_notice();
    watch.start();
    for (std::uint64_t i = 0; i < count; ++i) {
      if (link_.fetch_add() != added_++) throw std::runtime_error("a fetch-and-add miscounted");
      watch.tick();
    }
    watch.stop();
    link_.notify();
  }

 private:
  bool i_lead_;
  std::uint64_t added_ = 0;
  L link_;
};

}  // namespace verbena::bench
