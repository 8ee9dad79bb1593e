#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <verbena/deadline.hpp>
#include <verbena/group/job.hpp>

namespace verbena::group {

inline constexpr const char* join_operation = "joining the job";
inline constexpr const char* same_release = "Use the same release of Verbena on every rank.";

/// The side channel through which the ranks of a job meet.
class Bootstrap {
 public:
  Bootstrap(Rank rank, std::size_t size) noexcept : rank_(rank), size_(size) {}
  virtual ~Bootstrap() = default;

  Rank rank() const noexcept { return rank_; }
  std::size_t size() const noexcept { return size_; }

  /// Every rank's bytes, in rank order, once all ranks have called it.
  virtual std::vector<Bytes> all_gather(std::span<const std::byte> mine, Deadline deadline) = 0;

 private:
  Rank rank_;
  std::size_t size_;
};

struct Job {
  /// Has met nobody yet.
  std::unique_ptr<Bootstrap> bootstrap;
  /// The device that the hosts file gives this rank, or empty.
  std::string device;
};

/// Chooses the side channel by the options and the environment. Whichever it is, only holders of
/// the secret can read or write what it carries.
Job find_job(const JoinOptions& options);

/// Where rank 0 may listen on torchrun's master host, whose `MASTER_PORT` torchrun itself holds.
std::vector<Address> places_beside(const std::string& host, const std::string& purpose);

/// The error for ranks that have not come by the deadline. `missing` ascends, and is not empty.
Error absence_error(std::span<const Rank> missing, const std::string& more_remedy = {});

}  // namespace verbena::group
