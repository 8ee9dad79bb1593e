// Copies a file to another process or host, with a progress bar and a checksum.
//
//     copy_file receive 127.0.0.1:7471 copy.bin
//     copy_file send 127.0.0.1:7471 original.bin
//
// The sender reads the file straight into the messenger's ring, and the receiver writes it straight
// out of its own. The messages are the size, the contents in blocks, an empty one, and a BLAKE2b
// checksum. The receiver answers with its own checksum once the copy is in place.

#include <sodium.h>

#include <array>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <span>
#include <string>
#include <vector>

#include <verbena/verbena.hpp>

namespace {

namespace fs = std::filesystem;
namespace vb = verbena;
using namespace std::chrono_literals;

constexpr auto patience = 60s;
constexpr std::size_t block_bytes = 256 << 10;
constexpr vb::MessengerOptions options{.ring_bytes = 4 * block_bytes,
                                       .max_message_bytes = block_bytes};

class Checksum {
 public:
  Checksum() { crypto_generichash_init(&state_, nullptr, 0, crypto_generichash_BYTES); }

  void add(std::span<const std::byte> bytes) {
    crypto_generichash_update(&state_, reinterpret_cast<const unsigned char*>(bytes.data()),
                              bytes.size());
  }

  /// As `b2sum -l 256` prints it.
  std::string finish() {
    std::array<unsigned char, crypto_generichash_BYTES> digest{};
    crypto_generichash_final(&state_, digest.data(), digest.size());
    std::array<char, 2 * digest.size() + 1> text{};
    return sodium_bin2hex(text.data(), text.size(), digest.data(), digest.size());
  }

 private:
  crypto_generichash_state state_{};
};

class ProgressBar {
 public:
  explicit ProgressBar(std::uint64_t total) : total_(total) { advance(0); }

  void advance(std::size_t bytes) {
    done_ += bytes;
    const std::size_t percent = done_ < total_ ? done_ * 100 / total_ : 100;
    if (std::exchange(shown_, percent) == percent) return;
    std::cerr << "\r[" << std::string(percent / 2, '#') << std::string(50 - percent / 2, ' ')
              << "] " << percent << (percent == 100 ? "%\n" : "%");
  }

 private:
  std::uint64_t total_;
  std::uint64_t done_ = 0;
  std::optional<std::size_t> shown_;
};

std::span<const std::byte> next_message(vb::Messenger& peer) {
  if (const auto message = peer.borrow(patience)) return *message;
  throw std::runtime_error("the peer stopped early");
}

/// Returns the checksum, if the peer has the same.
std::string compare(const std::string& mine, std::span<const std::byte> theirs) {
  if (vb::deserialize<std::string>(theirs) == mine) return mine;
  throw std::runtime_error("the checksums differ");
}

std::string send_file(const vb::Address& address, const fs::path& path) {
  const std::uint64_t size = fs::file_size(path);
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot open " + path.string());
  vb::Messenger peer(vb::connect(vb::open().allocate_pd(), address, patience), options);
  peer.send(vb::serialize(size), patience);

  Checksum checksum;
  ProgressBar bar(size);
  for (std::size_t bytes = 1; bytes != 0;) {
    const std::span<std::byte> block = peer.reserve(block_bytes, patience);
    file.read(reinterpret_cast<char*>(block.data()), std::ssize(block));
    if (file.bad()) throw std::runtime_error("cannot read " + path.string());
    bytes = static_cast<std::size_t>(file.gcount());
    checksum.add(block.first(bytes));
    peer.commit(bytes);
    bar.advance(bytes);
  }

  const std::string sum = checksum.finish();
  peer.send(vb::serialize(sum), patience);
  peer.shutdown(patience);
  return compare(sum, next_message(peer));
}

std::string receive_contents(vb::Messenger& peer, std::ofstream& file) {
  Checksum checksum;
  ProgressBar bar(vb::deserialize<std::uint64_t>(next_message(peer)));
  for (auto block = next_message(peer); !block.empty(); block = next_message(peer)) {
    file.write(reinterpret_cast<const char*>(block.data()), std::ssize(block));
    checksum.add(block);
    bar.advance(block.size());
  }
  file.close();
  return compare(checksum.finish(), next_message(peer));
}

/// The file gets its name only once it is whole and right.
std::string receive_file(const vb::Address& address, const fs::path& path) {
  const fs::path partial = path.string() + ".partial";
  for (const fs::path& taken : {path, partial}) {
    if (fs::exists(taken)) throw std::runtime_error(taken.string() + " exists already");
  }
  vb::Listener listener(vb::open().allocate_pd(), address);
  std::cout << "listening on " << to_string(listener.address()) << '\n' << std::flush;
  vb::Messenger peer(listener.accept(), options);

  std::string sum;
  try {
    std::ofstream file;
    file.exceptions(std::ios::failbit | std::ios::badbit);
    file.open(partial, std::ios::binary);
    sum = receive_contents(peer, file);
    fs::rename(partial, path);
  } catch (const std::ios::failure&) {
    fs::remove(partial);
    throw std::runtime_error("cannot write " + partial.string());
  } catch (...) {
    fs::remove(partial);
    throw;
  }
  peer.send(vb::serialize(sum), patience);
  peer.shutdown(patience);
  return sum;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() != 3 || (words[0] != "send" && words[0] != "receive")) {
    std::cerr << "usage: copy_file receive|send HOST:PORT FILE\n";
    return 2;
  }
  if (sodium_init() < 0) throw std::runtime_error("libsodium cannot start");
  const std::string sum = (words[0] == "send" ? send_file : receive_file)(words[1], words[2]);
  std::cout << sum << "  " << vb::printable(words[2]) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
