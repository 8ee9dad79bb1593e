#include "shm/fabric/key_table.hpp"

#include "shm/system/refusal.hpp"

namespace verbena::shm {
namespace {

/// An index rests this long, so that a stale key stays invalid through millions of registrations.
constexpr std::size_t resting_indices = 1024;

const char* name_of_right(unsigned rights) noexcept {
  if ((rights & remote_atomic) != 0) return "remote atomics";
  if ((rights & remote_write) != 0) return "remote writes";
  if ((rights & remote_read) != 0) return "remote reads";
  if ((rights & window_bind) != 0) return "windows";
  return (rights & local_write) != 0 ? "local writes" : "local use";
}

}  // namespace

std::string explain_refusal(const Directory& directory, Claim claim, Claimant claimant,
                            const char* request) {
  const Grant& grant = directory.grants[grant_index(claim.key)];
  const std::uint64_t stamp = grant.stamp;
  const std::uint64_t start = grant.start;
  const std::uint64_t length = grant.length;
  const auto key =
      std::format("{} {:#x}", (claim.rights & any_remote) != 0 ? "rkey" : "lkey", claim.key);

  if (stamp == 0 || static_cast<std::uint32_t>(stamp) != claim.key) {
    return std::format("{} of the {} was never issued, or is no longer valid", key, request);
  }
  if (grant.domain != claimant.domain) {
    return std::format("{} belongs to another protection domain than the queue pair", key);
  }
  if (const unsigned missing = claim.rights & ~static_cast<unsigned>(stamp >> 32); missing != 0) {
    return std::format("{} does not allow {}, which the {} needs", key, name_of_right(missing),
                       request);
  }
  if (claim.address < start) {
    return std::format("{} starts at {:#x}; the {} starts {} bytes before that", key, start,
                       request, start - claim.address);
  }
  if (const std::uint64_t offset = claim.address - start;
      offset > length || claim.bytes > length - offset) {
    return std::format("{} covers {} bytes; the {} ends at {}", key, length, request,
                       offset + claim.bytes);
  }
  return std::format("{} is a window that was bound through another queue pair", key);
}

KeyTable::Record::Kind KeyTable::kind_of(ibv_mw_type type) noexcept {
  return type == IBV_MW_TYPE_1 ? Record::Kind::window_1 : Record::Kind::window_2;
}

KeyTable::Record& KeyTable::issue(Record::Kind kind, std::uint32_t domain) {
  auto index = static_cast<std::uint32_t>(records_.size());
  if (unused_.size() > (index < max_keys ? resting_indices : 0)) {
    index = unused_.front();
    unused_.pop_front();
  } else if (index < max_keys) {
    records_.emplace_back();
  } else {
    refuse(ENOMEM, "the process has {} regions and windows, which is the limit", max_keys - 1);
  }
  Record& record = records_[index];
  const std::uint32_t uses = record.uses++;
  record.kind = kind;
  record.key = ((uses >> 8) * max_keys + index) << 8 | (uses & 0xff);
  record.domain = domain;
  return record;
}

void KeyTable::publish(Record& record, const RegionTerms& terms, std::uint32_t only_through) {
  Grant& grant = heap_.directory().grants[grant_index(record.key)];
  const std::uint64_t heap_offset = heap_.offset_of(terms.memory, terms.length);
  if (record.kind == Record::Kind::region && heap_.count_region(terms.memory, 1) > 1) {
    heap_.directory().aliased = true;
  }
  grant.start = terms.start;
  grant.length = terms.length;
  grant.memory = terms.memory;
  grant.heap_offset = heap_offset;
  grant.domain = record.domain = terms.domain;
  grant.only_through = only_through;
  const unsigned rights = terms.rights | (heap_offset != 0 ? unsigned{mappable} : 0U);
  record.version = Grant::version_after(record.version);
  grant.stamp = Grant::stamp_of(record.key, rights) | std::uint64_t{record.version} << 48;
}

void KeyTable::withdraw(std::uint32_t index, std::unique_lock<std::mutex>& lock) {
  Record& record = records_[index];
  if (record.windows != 0) {
    refuse(EBUSY, "{} memory windows are still bound to the region", record.windows);
  }
  Grant& grant = heap_.directory().grants[index];
  if (const std::uint64_t stamp = grant.stamp.exchange(0); stamp != 0) {
    record.leaving = static_cast<std::uint32_t>(stamp);
    ++withdrawals_;
    if (record.kind == Record::Kind::region) heap_.count_region(grant.memory, -1);
  }
  // Another thread may have begun this withdrawal. Both must see it through.
  const std::uint32_t key = record.leaving;
  const std::uint16_t version = record.version;
  if (key == 0) return;
  lock.unlock();
  revoker_.after_withdrawing(key);
  lock.lock();
  if (record.version != version) return;
  record.leaving = 0;
  if (record.region != 0) --records_[std::exchange(record.region, 0)].windows;
}

std::uint32_t KeyTable::add_region(const RegionTerms& terms) {
  const std::lock_guard lock(mutex_);
  Record& record = issue(Record::Kind::region, terms.domain);
  publish(record, terms, 0);
  return record.key;
}

std::uint32_t KeyTable::add_window(std::uint32_t domain, ibv_mw_type type) {
  const std::lock_guard lock(mutex_);
  return issue(kind_of(type), domain).key;
}

void KeyTable::change_region(std::uint32_t key, const RegionTerms& terms) {
  std::unique_lock lock(mutex_);
  withdraw(grant_index(key), lock);
  publish(records_[grant_index(key)], terms, 0);
}

void KeyTable::remove(std::uint32_t key) {
  std::unique_lock lock(mutex_);
  const std::uint32_t index = grant_index(key);
  withdraw(index, lock);
  records_[index].kind = Record::Kind::unused;
  unused_.push_back(index);
}

KeyTable::Record& KeyTable::window(std::uint32_t key, ibv_mw_type type, std::uint32_t domain) {
  const std::uint32_t index = grant_index(key);
  if (index >= records_.size() || records_[index].kind != kind_of(type) ||
      records_[index].key >> 8 != key >> 8) {
    refuse(EINVAL, "key {:#x} is not that of a type {} window", key, static_cast<int>(type));
  }
  if (records_[index].domain != domain) {
    refuse(EINVAL, "window {:#x} belongs to another protection domain than the queue pair", key);
  }
  return records_[index];
}

void KeyTable::bind(const Binding& binding, Claimant claimant) {
  std::unique_lock lock(mutex_);
  const bool type_2 = binding.type == IBV_MW_TYPE_2;
  const bool zero_based = (binding.access & IBV_ACCESS_ZERO_BASED) != 0;
  if (window(binding.key, binding.type, claimant.domain).region != 0 && type_2) {
    refuse(EINVAL, "a type 2 window must be invalidated before it is bound again");
  }
  if (type_2 && binding.length == 0) refuse(EINVAL, "a type 2 window cannot be empty");
  if (!type_2 && zero_based) refuse(EINVAL, "a type 1 window cannot be zero-based");
  withdraw(grant_index(binding.key), lock);

  Record& record = window(binding.key, binding.type, claimant.domain);
  record.key = binding.key;
  if (binding.length == 0) return;
  const bool writes = (binding.access & (remote_write | remote_atomic)) != 0;
  const Claim claim{binding.region_key, binding.address, binding.length,
                    window_bind | (writes ? unsigned{local_write} : 0U)};
  const Permit permit = check(heap_.directory(), claim, claimant);
  if (!permit) refuse(EINVAL, "{}", explain_refusal(heap_.directory(), claim, claimant, "bind"));
  record.region = grant_index(binding.region_key);
  ++records_[record.region].windows;
  publish(record,
          {claimant.domain, permit.memory(), zero_based ? 0 : binding.address, binding.length,
           binding.access & any_remote},
          type_2 ? claimant.queue_pair : 0);
}

void KeyTable::invalidate(std::uint32_t key, std::uint32_t domain) {
  std::unique_lock lock(mutex_);
  const Record& record = window(key, IBV_MW_TYPE_2, domain);
  if (record.key != key) refuse(EINVAL, "the window's key is {:#x}, not {:#x}", record.key, key);
  withdraw(grant_index(key), lock);
}

void KeyTable::stop_mapping(Extent extent) {
  const std::lock_guard lock(mutex_);
  for (std::size_t index = 1; index < records_.size(); ++index) {
    Grant& grant = heap_.directory().grants[index];
    if (extent.overlaps({grant.heap_offset, grant.length})) {
      grant.stamp &= ~Grant::stamp_of(0, mappable);
    }
  }
}

}  // namespace verbena::shm
