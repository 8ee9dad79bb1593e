// A user's debug program under AddressSanitizer. Its argument says what it does.

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <string_view>
#include <vector>

#include <verbena/channel/prepared_channel.hpp>

namespace {

namespace vb = verbena;

constexpr std::chrono::seconds patience(30);
constexpr std::size_t longest = 300'000;

struct Program {
  Program() {
    vb::PreparedChannel one(pd);
    vb::PreparedChannel other(pd);
    const vb::ChannelEndpoint first = one.endpoint();
    near = std::move(one).handshake(other.endpoint());
    far = std::move(other).handshake(first);
  }

  /// Every way in which the device fills or reads a guarded buffer, and every way to get it back.
  bool behaves_well(vb::Slice<char> memory) {
    bool is_right = true;
    for (const std::size_t bytes : {1UL, 3UL, 8UL, 13UL, 100UL, 5000UL, 9000UL, longest - 1}) {
      const vb::Slice<char> into = memory.slice(1, bytes);
      const auto is_all = [&](char value) {
        return std::memcmp(into.data(), table.data(), bytes) == 0 && into[bytes - 1] == value;
      };
      std::memset(table.data(), 's', bytes);
      auto arrival = near.post_receive(into);
      memory[0] = 'n';  // A neighbour is the program's.
      far.send(table.slice(0, bytes), patience);
      arrival.wait(patience);
      is_right &= is_all('s');

      std::memset(table.data(), 'r', bytes);
      near.batch([&](vb::ChannelBatch& batch) {
        batch.write(into, copy.remote());
        batch.read(into, table.remote());
        batch.write(into, copy.remote(), {.fence = true});
      });
      is_right &= is_all('r') && copy[bytes - 1] == 'r';
    }
    return is_right;
  }

  bool gets_memory_back_in_a_child_and_from_a_cancellation() {
    auto arrival = near.post_receive(own);
    const pid_t child = fork();
    if (child == 0) _exit(plain[0] = 0);
    int status = -1;
    waitpid(child, &status, 0);
    arrival.cancel();
    plain[0] = 0;
    return status == 0;
  }

  int run(std::string_view what) {
    if (what == "receive") {
      const auto arrival = near.post_receive(allocated);
      allocated[100] = 'x';  // offends
    } else if (what == "read") {
      const auto reading = near.post_read(own, table.remote());
      return plain[100];  // offends
    } else if (what == "batch") {
      const auto reading =
          near.post_batch([&](vb::ChannelBatch& batch) { batch.read(own, table.remote()); });
      return plain[100];  // offends
    } else if (what == "freed") {
      plain = std::vector<char>();
      near.read(own.slice(0, 100), table.remote(), patience);
    }
    const bool is_well = behaves_well(allocated) && behaves_well(own) &&
                         gets_memory_back_in_a_child_and_from_a_cancellation();
    return is_well ? 0 : 2;
  }

  vb::ProtectionDomain pd = vb::open().allocate_pd();
  std::vector<char> plain = std::vector<char>(longest);
  vb::Region<char> own = pd.register_memory(plain);
  vb::Buffer<char> allocated = pd.allocate<char>(longest);
  vb::Buffer<char> table = pd.allocate<char>(longest, vb::Remote::all);
  vb::Buffer<char> copy = pd.allocate<char>(longest, vb::Remote::all);
  vb::Channel near;
  vb::Channel far;
};

}  // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): which fails the test.
int main(int count, char** words) { return Program().run(count > 1 ? words[1] : ""); }
