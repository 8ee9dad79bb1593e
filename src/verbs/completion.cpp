#include <verbena/verbs/completion.hpp>

namespace verbena {
namespace {

class StatusCategory final : public std::error_category {
 public:
  const char* name() const noexcept override { return "verbena.status"; }
  std::string message(int value) const override {
    return std::string(explain(static_cast<Status>(value)).cause);
  }
};

}  // namespace

const std::error_category& status_category() noexcept {
  static const StatusCategory category;
  return category;
}

Explanation explain(Status status) noexcept {
  switch (status) {
    case Status::success:
      return {"success", "Nothing went wrong."};
    case Status::local_length:
      return {"the message is longer than the receive buffer or the port allows",
              "Post receives as long as the longest message. A datagram must fit the MTU."};
    case Status::local_operation:
      return {"the queue pair could not carry out the request",
              "The request does not suit the queue pair. Soft-RoCE also says this when a message "
              "is longer than the receive buffer."};
    case Status::local_protection:
      return {"the local memory is not registered for this use",
              "Its region was destroyed or revoked, is read-only, or belongs to another "
              "protection domain."};
    case Status::flushed:
      return {"the queue pair was in the error state, so the request was flushed",
              "An earlier request failed, the peer made an invalid one, or this side cancelled. "
              "The first failure has the cause."};
    case Status::window_bind:
      return {"the memory window could not be bound",
              "The region must allow windows and cover the range, and a type 2 window must be "
              "invalidated before it is bound again."};
    case Status::bad_response:
      return {"the peer answered with an unexpected packet",
              "The two queue pairs are probably not connected to each other."};
    case Status::local_access:
      return {"the peer's write with an immediate was not allowed here",
              "Check the rights, the bounds and the key of the region that it wrote to."};
    case Status::remote_invalid_request:
      return {"the peer refused the request as invalid",
              "The message is longer than the peer's receive buffer, an atomic's target is not "
              "aligned, or the peer's queue pair does not allow the operation."};
    case Status::remote_access:
      return {"the peer denied access to its memory",
              "The remote span is out of range, its region lacks the right, or the peer has "
              "revoked or destroyed it."};
    case Status::remote_operation:
      return {"the peer could not complete the request",
              "The peer's receive buffer is not registered for writing. Soft-RoCE also says this "
              "when a message is longer than the peer's receive buffer."};
    case Status::retry_exceeded:
      return {"no acknowledgement came, after all retries",
              "The peer has exited, its queue pair has failed or is not ready yet, or no route "
              "joins the two addresses. Run `verbena doctor` on both hosts."};
    case Status::rnr_retry_exceeded:
      return {"the peer had no receive posted, after all retries",
              "Post receives earlier, or set rnr_retries to retry_forever."};
    case Status::remote_abort:
      return {"the peer aborted the operation", "The peer's own error has the cause."};
    case Status::fatal:
      return {"the device failed", "The kernel's log has the cause. Open the device again."};
    case Status::response_timeout:
      return {"the peer's response timed out", "The peer has exited, or the path to it is down."};
    default:
      return {ibv_wc_status_str(static_cast<ibv_wc_status>(status)),
              "The kernel's log and the vendor error may have the cause."};
  }
}

}  // namespace verbena
