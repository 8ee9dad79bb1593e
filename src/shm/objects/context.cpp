#include "shm/objects/context.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>

#include "abi/context_file.hpp"
#include "shm/queues/shared_receive_queue.hpp"

namespace verbena::shm {

Context::Context(Device& opened)
    : verbs_context{},
      device(opened),
      file_(checked(::memfd_create(abi::context_file_name, MFD_CLOEXEC), "memfd_create")) {
  sz = sizeof(verbs_context);
  context.device = &opened;
  context.cmd_fd = file_.get();
  context.async_fd = events.fd();
  context.num_comp_vectors = 1;
  context.abi_compat = __VERBS_ABI_IS_EXTENDED;
}

void Context::say(std::string_view words) const noexcept {
  std::fprintf(stderr, "verbena: %s, process %d: %.*s\n", device.name, ::getpid(),
               static_cast<int>(words.size()), words.data());
}

void Context::adopt(QueuePair& queue_pair) {
  const std::lock_guard lock(mutex_);
  queue_pairs_.push_back(&queue_pair);
}

void Context::disown(QueuePair& queue_pair) {
  const std::lock_guard lock(mutex_);
  std::erase(queue_pairs_, &queue_pair);
}

std::shared_ptr<XrcDomain> Context::xrc_domain_of(int file, int open_flags) {
  if (file == -1) {
    if ((open_flags & O_CREAT) == 0) refuse(EINVAL, "a domain without a file needs O_CREAT");
    return std::make_shared<XrcDomain>();
  }
  struct stat status{};
  checked(::fstat(file, &status), "the XRC domain's file");
  const std::lock_guard lock(mutex_);
  auto& known = xrc_domains_[{status.st_dev, status.st_ino}];
  auto domain = known.lock();
  if (domain && (open_flags & O_EXCL) != 0) refuse(EEXIST, "the file has an XRC domain");
  if (!domain && (open_flags & O_CREAT) == 0) refuse(ENOENT, "the file has no XRC domain");
  if (!domain) known = domain = std::make_shared<XrcDomain>();
  return domain;
}

void Resource::require_unused() const {
  if (const unsigned users = users_; users != 0) refuse(EBUSY, "{} objects still use it", users);
}

}  // namespace verbena::shm
