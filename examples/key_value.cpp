// A key-value store whose server only hands out the address of its table. Clients do the rest with
// one-sided reads and writes, and lock a row with compare-and-swap.
//
//     key_value serve 127.0.0.1:7471
//     key_value put 127.0.0.1:7471 colour green
//     key_value get 127.0.0.1:7471 colour
//     key_value add 127.0.0.1:7471 visits 1
//
// Each row has a version, which is odd while a writer holds the row. A reader takes no lock: it
// reads the version before and after the entry, and tries again unless both are the same and even.
// Keys are never removed, and a client that dies holding a lock leaves its row locked.

#include <sodium.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <iostream>
#include <map>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include <verbena/verbena.hpp>

namespace {

namespace vb = verbena;
using namespace std::chrono_literals;

constexpr auto patience = 30s;
constexpr std::size_t row_count = 4096;

template <std::size_t Capacity>
struct Text {
  std::array<char, Capacity> letters{};

  static Text of(const std::string& text, const std::string& what) {
    if (text.size() > Capacity) {
      throw std::length_error(what + " is longer than " + std::to_string(Capacity) + " bytes");
    }
    Text padded;
    std::ranges::copy(text, padded.letters.begin());
    return padded;
  }
  std::string string() const { return {letters.begin(), std::ranges::find(letters, '\0')}; }
  bool operator==(const Text&) const = default;
};

using Key = Text<56>;
using Value = Text<192>;

struct Entry {
  Key key;  // Empty in a free row.
  Value value;
};

struct Row {
  std::uint64_t version;
  Entry entry;
};

void serve(const vb::Address& address) {
  const auto pd = vb::open().allocate_pd();
  const auto table = pd.allocate<Row>(row_count, vb::Remote::all);
  vb::Poller poller(pd);
  vb::Listener listener(pd, address, {.channel = {.poller = poller}});
  poller.watch(listener);
  std::cout << "listening on " << to_string(listener.address()) << '\n' << std::flush;

  struct Client {
    vb::Channel channel;
    vb::Pending<> welcome;
  };
  const vb::Bytes location = vb::serialize(table.remote());
  const auto welcome = pd.register_memory(location);
  std::map<std::uint64_t, Client> clients;
  for (std::uint64_t token = 0; const auto event = poller.wait();) {
    if (event->kind == vb::PollEvent::Kind::ended) clients.erase(event->token);
    if (event->kind != vb::PollEvent::Kind::readable) continue;
    while (auto channel = listener.try_accept()) {
      channel->set_token(++token);
      vb::Pending<> sent = channel->post_send(welcome);
      clients[token] = {std::move(*channel), std::move(sent)};
    }
  }
}

class Store {
 public:
  explicit Store(const vb::Address& address) : channel_(vb::connect(pd_, address, patience)) {
    auto location = pd_.allocate(vb::RemoteSpan<Row>::serialized_bytes);
    channel_.receive(location, patience);
    table_ = vb::deserialize<vb::RemoteSpan<Row>>(location);
  }

  std::optional<std::string> get(const Key& key) {
    find(key, patience);
    return value_of(key);
  }

  /// Stores `change(old value, if any)`, as one step.
  template <class Change>
  std::string update(const Key& key, Change change) {
    for (const vb::Deadline deadline = patience;;) {
      const auto [row, version] = find(key, deadline);
      const std::string value = change(value_of(key));
      entry_[0] = {key, Value::of(value, "the value")};

      // The swap succeeds only if nobody has written the row since it was read.
      const auto lock = row.field(&Row::version);
      if (channel_.compare_swap(lock, version, version + 1, patience) != version) continue;
      channel_.write(entry_, row.field(&Row::entry), patience);
      channel_.fetch_add(lock, 1, patience);
      return value;
    }
  }

 private:
  /// The key's row, or the free one that it would take, and its version. `entry_` has its contents.
  std::pair<vb::RemoteRef<Row>, std::uint64_t> find(const Key& key, vb::Deadline deadline) {
    const std::size_t home = hash(key);
    for (std::size_t step = 0; step < table_.size(); ++step) {
      const vb::RemoteRef<Row> row = table_[(home + step) % table_.size()];
      const std::uint64_t version = read(row, deadline);
      if (entry_[0].key == key || entry_[0].key == Key{}) return {row, version};
    }
    throw std::runtime_error("the key is not there, and the table is full");
  }

  std::uint64_t read(vb::RemoteRef<Row> row, vb::Deadline deadline) {
    for (; !deadline.expired(); std::this_thread::yield()) {
      // Reads may overtake each other, unless they are fenced.
      const auto three_reads = [&](vb::ChannelBatch& batch) {
        batch.read(versions_.slice(0, 1), row.field(&Row::version));
        batch.read(entry_, row.field(&Row::entry), {.fence = true});
        batch.read(versions_.slice(1, 1), row.field(&Row::version), {.fence = true});
      };
      channel_.batch(three_reads, patience);
      if (versions_[0] == versions_[1] && versions_[0] % 2 == 0) return versions_[0];
    }
    throw std::runtime_error("a row stays locked: its writer has stopped or died");
  }

  std::optional<std::string> value_of(const Key& key) const {
    if (entry_[0].key != key) return std::nullopt;
    return entry_[0].value.string();
  }

  /// The same in every client, whatever built it.
  static std::size_t hash(const Key& key) {
    constexpr std::array<unsigned char, crypto_shorthash_KEYBYTES> seed{};
    std::array<unsigned char, crypto_shorthash_BYTES> digest{};
    crypto_shorthash(digest.data(), reinterpret_cast<const unsigned char*>(key.letters.data()),
                     key.letters.size(), seed.data());
    return vb::deserialize<std::uint64_t>(std::as_bytes(std::span(digest))) % row_count;
  }

  vb::ProtectionDomain pd_ = vb::open().allocate_pd();
  vb::Buffer<Entry> entry_ = pd_.allocate<Entry>(1);
  vb::Buffer<std::uint64_t> versions_ = pd_.allocate<std::uint64_t>(2);
  vb::Channel channel_;
  vb::RemoteSpan<Row> table_;
};

std::int32_t number_in(const std::string& text) {
  std::int32_t number = 0;
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error == std::errc{} && rest == text.data() + text.size()) return number;
  throw std::invalid_argument('"' + vb::printable(text) + "\" is not a 32-bit number");
}

/// Returns the key's value afterwards. Each further argument is one more update.
std::optional<std::string> run_client(const std::vector<std::string>& words) {
  if (words[2].empty()) throw std::invalid_argument("the key is empty");
  const Key key = Key::of(words[2], "the key");
  Store store(words[1]);
  if (words[0] == "get") return store.get(key);

  std::string value;
  for (const std::string& argument : std::span(words).subspan(3)) {
    value = store.update(key, [&](const std::optional<std::string>& old) {
      if (words[0] == "put") return argument;
      return std::to_string(std::int64_t{number_in(old.value_or("0"))} + number_in(argument));
    });
  }
  return value;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  const auto is = [&](const char* command, std::size_t count) {
    return words.size() == count && words[0] == command;
  };
  if (is("serve", 2)) {
    serve(words[1]);
  } else if (is("get", 3) || is("put", 4) || (words.size() >= 4 && words[0] == "add")) {
    if (sodium_init() < 0) throw std::runtime_error("libsodium cannot start");
    const auto value = run_client(words);
    if (!value) throw std::runtime_error("no such key");
    std::cout << vb::printable(*value) << '\n';
  } else {
    std::cerr << "usage: key_value serve HOST:PORT\n"
                 "       key_value get HOST:PORT KEY\n"
                 "       key_value put HOST:PORT KEY VALUE\n"
                 "       key_value add HOST:PORT KEY NUMBER...\n";
    return 2;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
