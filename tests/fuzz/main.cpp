// All targets are one libFuzzer program. VERBENA_FUZZ_TARGET names the one to run, and its seeds
// are written to the folder VERBENA_FUZZ_SEEDS, if that is set.

#include <cstdint>
#include <fstream>
#include <string>

#include "fuzz/fuzz.hpp"

namespace verbena::fuzz {
namespace {

Target choose_target() {
  const char* const name = std::getenv("VERBENA_FUZZ_TARGET");
  for (const Target& target : {bootstrap_target(), endpoint_target(), handshake_target(),
                               messenger_target(), remote_span_target()}) {
    if (name != nullptr && target.name == name) return target;
  }
  std::fputs("VERBENA_FUZZ_TARGET names no target. Use scripts/fuzz.\n", stderr);
  std::exit(2);
}

const Target& target() {
  static const Target chosen = choose_target();
  return chosen;
}

void write_seeds(const std::string& folder) {
  int number = 0;
  for (const Bytes& seed : target().seeds()) {
    FUZZ_ASSERT(target().run(seed));
    std::ofstream file(folder + "/seed-" + std::to_string(++number), std::ios::binary);
    FUZZ_ASSERT(file.write(reinterpret_cast<const char*>(seed.data()), std::ssize(seed)).good());
  }
}

}  // namespace
}  // namespace verbena::fuzz

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names.
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  if (const char* folder = std::getenv("VERBENA_FUZZ_SEEDS")) verbena::fuzz::write_seeds(folder);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  verbena::fuzz::target().run(std::as_bytes(std::span(data, size)));
  return 0;
}
// NOLINTEND(readability-identifier-naming)
