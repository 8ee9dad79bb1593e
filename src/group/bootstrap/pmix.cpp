#include "group/bootstrap/pmix.hpp"

#include <pmix.h>

#include <atomic>
#include <format>
#include <future>

#include "verbs/failure.hpp"

namespace verbena::group {
namespace {

/// How long the servers get, after the deadline, to say which ranks have come.
constexpr std::chrono::milliseconds roll_call_time{500};

void check(pmix_status_t status, const char* call) {
  if (status == PMIX_SUCCESS) return;
  detail::fail(Errc::unreachable, join_operation,
               std::format("{} returned {}", call, ::PMIx_Error_string(status)),
               "The launcher or another rank has failed. See the launcher's own messages.");
}

/// The status of a non-blocking call. PMIx's thread owns the promise, since it may answer late.
class Answer {
 public:
  /// `call` takes the pointer to give to `fulfil`.
  explicit Answer(auto call) {
    auto promise = std::make_unique<Promise>();
    status_ = promise->get_future();
    const pmix_status_t status = call(promise.get());
    if (status == PMIX_SUCCESS) {
      std::ignore = promise.release();
    } else {
      promise->set_value(status == PMIX_OPERATION_SUCCEEDED ? PMIX_SUCCESS : status);
    }
  }

  static void fulfil(pmix_status_t status, void* promise) {
    std::unique_ptr<Promise>(static_cast<Promise*>(promise))->set_value(status);
  }

  pmix_status_t wait(Deadline deadline) {
    const bool late =
        !deadline.is_never() && status_.wait_until(deadline.when()) == std::future_status::timeout;
    return late ? PMIX_ERR_TIMEOUT : status_.get();
  }

 private:
  using Promise = std::promise<pmix_status_t>;

  std::future<pmix_status_t> status_;
};

/// PMIx counts its users, so this lives beside an MPI library in the same process.
class Client {
 public:
  Client() { check(::PMIx_Init(&self_, nullptr, 0), "PMIx_Init"); }
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  ~Client() { ::PMIx_Finalize(nullptr, 0); }

  Rank rank() const noexcept { return self_.rank; }

  pmix_proc_t process(Rank rank) const noexcept {
    pmix_proc_t process = self_;
    process.rank = static_cast<pmix_rank_t>(rank);
    return process;
  }

  auto get(Rank rank, const char* key, pmix_data_type_t type) const {
    const pmix_proc_t owner = process(rank);
    pmix_value_t* found = nullptr;
    check(::PMIx_Get(&owner, key, nullptr, 0, &found), "PMIx_Get");
    const auto release = [](pmix_value_t* value) { PMIX_VALUE_RELEASE(value); };
    std::unique_ptr<pmix_value_t, decltype(release)> value(found);
    check(value->type == type ? PMIX_SUCCESS : PMIX_ERR_TYPE_MISMATCH, "PMIx_Get");
    return value;
  }

 private:
  pmix_proc_t self_{};
};

class PmixBootstrap final : public Bootstrap {
 public:
  explicit PmixBootstrap(std::unique_ptr<Client> client)
      : Bootstrap(client->rank(),
                  client->get(PMIX_RANK_WILDCARD, PMIX_JOB_SIZE, PMIX_UINT32)->data.uint32),
        client_(std::move(client)) {
    const bool yes = true;
    ::PMIx_Info_load(&collect_, PMIX_COLLECT_DATA, &yes, PMIX_BOOL);
  }

  std::vector<Bytes> all_gather(std::span<const std::byte> mine, Deadline deadline) override {
    // The servers keep what earlier joins of this job have published.
    static std::atomic<unsigned> rounds = 0;
    key_ = std::format("verbena.{}", rounds++);

    pmix_value_t value{.type = PMIX_BYTE_OBJECT};
    value.data.bo = {const_cast<char*>(reinterpret_cast<const char*>(mine.data())), mine.size()};
    check(::PMIx_Put(PMIX_GLOBAL, key_.c_str(), &value), "PMIx_Put");
    check(::PMIx_Commit(), "PMIx_Commit");
    fence(deadline);

    std::vector<Bytes> all;
    for (Rank rank = 0; rank < size(); ++rank) {
      const auto theirs = client_->get(rank, key_.c_str(), PMIX_BYTE_OBJECT);
      const auto bytes = std::as_bytes(std::span(theirs->data.bo.bytes, theirs->data.bo.size));
      all.emplace_back(bytes.begin(), bytes.end());
    }
    return all;
  }

 private:
  void fence(Deadline deadline) {
    Answer answer([this](void* promise) {
      return ::PMIx_Fence_nb(nullptr, 0, &collect_, 1, &Answer::fulfil, promise);
    });
    const pmix_status_t status = answer.wait(deadline);
    if (status == PMIX_SUCCESS) return;
    if (const auto missing = silent_ranks(); !missing.empty()) throw absence_error(missing);
    check(status, "PMIx_Fence");
  }

  /// Those that have published nothing under the current key.
  std::vector<Rank> silent_ranks() {
    const auto on_value = [](pmix_status_t status, pmix_value_t*, void* promise) {
      Answer::fulfil(status, promise);
    };
    std::vector<Answer> answers;
    answers.reserve(size());
    for (Rank rank = 0; rank < size(); ++rank) {
      answers.emplace_back([&](void* promise) {
        const pmix_proc_t owner = client_->process(rank);
        return ::PMIx_Get_nb(&owner, key_.c_str(), nullptr, 0, on_value, promise);
      });
    }
    const Deadline deadline = roll_call_time;
    std::vector<Rank> silent;
    for (Rank rank = 0; rank < size(); ++rank) {
      if (answers[rank].wait(deadline) != PMIX_SUCCESS) silent.push_back(rank);
    }
    return silent;
  }

  // Unanswered calls refer to these until the client is gone.
  std::string key_;
  pmix_info_t collect_{};
  std::unique_ptr<Client> client_;
};

}  // namespace

std::unique_ptr<Bootstrap> pmix_bootstrap() {
  return std::make_unique<PmixBootstrap>(std::make_unique<Client>());
}

}  // namespace verbena::group
