#pragma once

#include <endian.h>
#include <infiniband/verbs.h>

#include <cstdint>
#include <optional>
#include <string_view>
#include <system_error>

#include <verbena/error.hpp>

namespace verbena {

/// How a request ended. It converts to `std::error_code`, so `error.code() == Status::flushed`.
enum class Status {
  success = IBV_WC_SUCCESS,
  local_length = IBV_WC_LOC_LEN_ERR,
  local_operation = IBV_WC_LOC_QP_OP_ERR,
  local_protection = IBV_WC_LOC_PROT_ERR,
  flushed = IBV_WC_WR_FLUSH_ERR,
  window_bind = IBV_WC_MW_BIND_ERR,
  bad_response = IBV_WC_BAD_RESP_ERR,
  local_access = IBV_WC_LOC_ACCESS_ERR,
  remote_invalid_request = IBV_WC_REM_INV_REQ_ERR,
  remote_access = IBV_WC_REM_ACCESS_ERR,
  remote_operation = IBV_WC_REM_OP_ERR,
  retry_exceeded = IBV_WC_RETRY_EXC_ERR,
  rnr_retry_exceeded = IBV_WC_RNR_RETRY_EXC_ERR,
  remote_abort = IBV_WC_REM_ABORT_ERR,
  fatal = IBV_WC_FATAL_ERR,
  response_timeout = IBV_WC_RESP_TIMEOUT_ERR,
  general = IBV_WC_GENERAL_ERR,
};

const std::error_category& status_category() noexcept;

inline std::error_code make_error_code(Status status) noexcept {
  return {static_cast<int>(status), status_category()};
}

/// A status in words, in the form that `Error::Details` takes.
struct Explanation {
  std::string_view cause;
  std::string_view remedy;
};

/// `QueuePair::error` builds on this, and names both ends.
Explanation explain(Status status) noexcept;

enum class Opcode {
  send = IBV_WC_SEND,
  write = IBV_WC_RDMA_WRITE,
  read = IBV_WC_RDMA_READ,
  compare_swap = IBV_WC_COMP_SWAP,
  fetch_add = IBV_WC_FETCH_ADD,
  bind_window = IBV_WC_BIND_MW,
  invalidate = IBV_WC_LOCAL_INV,
  receive = IBV_WC_RECV,
  /// The receive that a write with an immediate consumed. Its buffer is untouched.
  receive_write = IBV_WC_RECV_RDMA_WITH_IMM,
};

/// The end of one request. After a failure only `id`, `status`, `vendor_error` and `qp_number`
/// mean anything. Default construction leaves it uninitialized, so an array of them is free.
class Completion {
 public:
  std::uint64_t id() const noexcept { return wc_.wr_id; }
  Status status() const noexcept { return static_cast<Status>(wc_.status); }
  bool ok() const noexcept { return wc_.status == IBV_WC_SUCCESS; }
  std::uint32_t vendor_error() const noexcept { return wc_.vendor_err; }
  std::uint32_t qp_number() const noexcept { return wc_.qp_num; }

  Opcode opcode() const noexcept { return static_cast<Opcode>(wc_.opcode); }
  bool is_receive() const noexcept { return (wc_.opcode & IBV_WC_RECV) != 0; }
  /// What a receive, a read or an atomic brought in.
  std::uint32_t bytes() const noexcept { return wc_.byte_len; }

  /// In host byte order.
  std::optional<std::uint32_t> immediate() const noexcept {
    if ((wc_.wc_flags & IBV_WC_WITH_IMM) == 0) return std::nullopt;
    return be32toh(wc_.imm_data);
  }
  /// The key that the sender invalidated with this message. Soft-RoCE does not tell.
  std::optional<std::uint32_t> invalidated_key() const noexcept {
    if ((wc_.wc_flags & IBV_WC_WITH_INV) == 0) return std::nullopt;
    return wc_.invalidated_rkey;
  }

  ibv_wc& native() noexcept { return wc_; }
  const ibv_wc& native() const noexcept { return wc_; }

 private:
  ibv_wc wc_;
};

}  // namespace verbena

template <>
struct std::is_error_code_enum<verbena::Status> : std::true_type {};
