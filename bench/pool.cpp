// BufferPool against malloc and free. Each case takes a number of buffers, then gives them back.

#include <benchmark/benchmark.h>

#include <cstdlib>
#include <vector>

#include <verbena/verbs/buffer_pool.hpp>
#include <verbena/verbs/protection_domain.hpp>

namespace {

struct Free {
  void operator()(void* memory) const noexcept { std::free(memory); }
};

template <class Allocate>
void take_and_give_back(benchmark::State& state, Allocate allocate) {
  const auto bytes = static_cast<std::size_t>(state.range(0));
  std::vector<decltype(allocate(bytes))> held(static_cast<std::size_t>(state.range(1)));
  while (state.KeepRunningBatch(state.range(1))) {
    for (auto& buffer : held) buffer = allocate(bytes);
    benchmark::ClobberMemory();
    for (auto& buffer : held) buffer = {};
  }
}

void from_pool(benchmark::State& state) {
  const verbena::BufferPool pool(verbena::open().allocate_pd());
  take_and_give_back(state, [&](std::size_t bytes) { return pool.allocate(bytes); });
}

void from_malloc(benchmark::State& state) {
  take_and_give_back(
      state, [](std::size_t bytes) { return std::unique_ptr<void, Free>(std::malloc(bytes)); });
}

void cases(benchmark::internal::Benchmark* benchmark) {
  benchmark->ArgsProduct({{64, 1024, 16384}, {1, 256}})->ArgNames({"bytes", "held"});
}

BENCHMARK(from_pool)->Apply(cases);
BENCHMARK(from_malloc)->Apply(cases);

}  // namespace

BENCHMARK_MAIN();
