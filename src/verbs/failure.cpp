#include "verbs/failure.hpp"

#include <sys/resource.h>

#include <format>
#include <utility>

#include <verbena/verbs/protection_domain.hpp>
#include <verbena/verbs/request.hpp>

#include "verbs/device_list.hpp"

namespace verbena::detail {
namespace {

std::string lines(std::initializer_list<std::string_view> parts) {
  std::string text;
  for (const std::string_view part : parts) {
    if (!part.empty()) text.append(text.empty() ? "" : "\n").append(part);
  }
  return text;
}

std::string remedy_for(int error) {
  switch (error) {
    case ENOMEM:
      return lines({"The device has no more such objects, or the process no more memory.",
                    locked_memory_remedy(), address_space_remedy()});
    case EACCES:
    case EPERM:
      return "Check the permissions of /dev/infiniband, and in a container that it is passed in.";
    case EOPNOTSUPP:
      return "`verbena devices` shows what each device has.";
    default:
      return {};
  }
}

}  // namespace

void fail(std::error_code code, std::string_view operation, std::string cause, std::string remedy) {
  throw Error(code, {.operation = std::string(operation),
                     .cause = std::move(cause),
                     .remedy = std::move(remedy)});
}

void fail_call(int error, std::string_view operation, std::string_view device,
               std::string_view limit) {
  const std::error_code code = error == EOPNOTSUPP ? Errc::unsupported : errno_code(error);
  if (const std::string shortage = take_shortage(error); !shortage.empty()) {
    fail(
        code, operation, std::format("on {}, {}", device, shortage),
        lines({shortage.contains("locked") ? locked_memory_remedy() : "", address_space_remedy()}));
  }
  fail(code, operation, std::format("{} answered \"{}\"", device, errno_code(error).message()),
       lines({remedy_for(error), error == ENOMEM ? limit : ""}));
}

std::string locked_memory_remedy() {
  rlimit limit{};
  if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return {};
  return std::format(
      "This process may lock {} bytes in all. Raise that with `ulimit -l`, `memlock` in "
      "/etc/security/limits.conf, systemd's LimitMEMLOCK or Docker's `--ulimit memlock=-1`.",
      limit.rlim_cur);
}

std::string address_space_remedy() {
  rlimit limit{};
  if (getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return {};
  return std::format("This process may map {} bytes in all. Raise that with `ulimit -v`.",
                     limit.rlim_cur);
}

void throw_out_of_range(const char* what, std::size_t offset, std::size_t count, std::size_t size) {
  fail(Errc::out_of_range, std::format("taking part of a {}", what),
       std::format("offset {} and count {} are out of range for its {} elements", offset, count,
                   size));
}

void throw_misaligned(std::uint64_t address, std::size_t bytes, std::size_t element_bytes,
                      std::size_t alignment) {
  fail(Errc::invalid_argument, "viewing memory as another type",
       std::format("{} bytes at {:#x} are not whole elements of {} bytes aligned to {}", bytes,
                   address, element_bytes, alignment));
}

void throw_remote_too_short(const char* operation, std::size_t local_bytes,
                            std::size_t remote_bytes) {
  fail(Errc::out_of_range, operation,
       std::format("{} bytes are out of range for a remote span of {} bytes", local_bytes,
                   remote_bytes),
       "Take a slice of the local memory that fits.");
}

void throw_foreign_region(const char* operation, const RawSlice& slice) {
  if (slice.region->is_gone) report_dangling(slice);
  fail(Errc::foreign_region, operation,
       "the memory belongs to a region of another protection domain",
       "Allocate or register it with the domain that the connection was made from.");
}

void throw_too_many_slices(std::size_t count, std::size_t limit) {
  fail(Errc::invalid_argument, "building a request",
       std::format("it was given {} slices and has room for {}", count, limit),
       "Raise the request's MaxSges, and the queue pair's send_sges or receive_sges.");
}

void throw_post_failure(int error) {
  const int value = error < 0 ? -error : error;
  if (value == EDESTADDRREQ) {
    fail(errno_code(value), "post", "the request has no destination", "Give it one with to().");
  }
  if (value == EOPNOTSUPP) fail(Errc::unsupported, "post", "the device lacks the operation");
  if (value == ENOMEM) {
    fail(errno_code(value), "post", "the queue is full, or the request is too large for its slots",
         "A slot is freed when its completion, or a later one, is polled. Check the number of "
         "slices and the inline size against the queue pair's capacity().");
  }
  fail(errno_code(value), "post",
       std::format("the device refused the request ({})", errno_code(value).message()),
       "Check the number of slices and the inline size against the queue pair's capacity(), and "
       "that an atomic's target is aligned.");
}

}  // namespace verbena::detail
