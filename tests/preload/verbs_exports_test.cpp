#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <set>
#include <span>

#include "preload/handles.hpp"

namespace verbena::preload_test {
namespace {

class PreloadedVerbs : public testing::TestWithParam<std::string> {
 protected:
  std::shared_ptr<ibv_context> context = open_device(GetParam());
};

INSTANTIATE_TEST_SUITE_P(Devices, PreloadedVerbs, testing::ValuesIn(device_names()),
                         [](const auto& device) { return device.param; });

TEST_P(PreloadedVerbs, EveryWayToReadTheGidTableAgrees) {
  std::array<ibv_gid_entry, 32> table{};
  const ssize_t count = ibv_query_gid_table(context.get(), table.data(), table.size(), 0);
  ASSERT_GT(count, 0);
  for (const ibv_gid_entry& entry : std::span(table).first(static_cast<std::size_t>(count))) {
    ibv_gid gid{};
    ASSERT_EQ(ibv_query_gid(context.get(), 1, static_cast<int>(entry.gid_index), &gid), 0);
    EXPECT_THAT(gid.raw, testing::ElementsAreArray(entry.gid.raw));
  }

  ibv_gid gap{.raw = {1}};
  ibv_gid_entry entry{};
  EXPECT_EQ(ibv_query_gid(context.get(), 1, 7, &gap), 0);
  EXPECT_THAT(gap.raw, testing::Each(0));
  EXPECT_EQ(ibv_query_gid_ex(context.get(), 1, 7, &entry, 0), ENODATA);
  EXPECT_EQ(ibv_query_gid(context.get(), 2, 0, &gap), -1);
}

TEST_P(PreloadedVerbs, APartitionKeyIsFoundByItsValue) {
  EXPECT_EQ(ibv_get_pkey_index(context.get(), 1, 0xffff), 0);
  EXPECT_EQ(ibv_get_pkey_index(context.get(), 1, 0x1234), -1);
}

TEST_P(PreloadedVerbs, AThreadThatWaitsForACompletionEventCanBeCancelled) {
  const auto channel = own(ibv_create_comp_channel(context.get()), ibv_destroy_comp_channel);
  const auto wait = [](void* native) -> void* {
    static ibv_cq* cq;
    static void* tag;
    ibv_get_cq_event(static_cast<ibv_comp_channel*>(native), &cq, &tag);
    return nullptr;
  };
  pthread_t waiter{};
  void* outcome = nullptr;
  ASSERT_EQ(pthread_create(&waiter, nullptr, wait, channel.get()), 0);
  pthread_cancel(waiter);
  pthread_join(waiter, &outcome);
  EXPECT_EQ(outcome, PTHREAD_CANCELED);
}

class PreloadedShm : public testing::Test {
 protected:
  [[nodiscard]] std::shared_ptr<ibv_qp> make_queue_pair(ibv_pd* domain) const {
    ibv_qp_init_attr attributes{
        .send_cq = cq.get(), .recv_cq = cq.get(), .cap = {4, 4, 1, 1}, .qp_type = IBV_QPT_RC};
    return own(ibv_create_qp(domain, &attributes), ibv_destroy_qp);
  }

  std::shared_ptr<ibv_context> context = open_device("shm0");
  std::shared_ptr<ibv_pd> pd = own(ibv_alloc_pd(context.get()), ibv_dealloc_pd);
  std::shared_ptr<ibv_cq> cq =
      own(ibv_create_cq(context.get(), 8, nullptr, nullptr, 0), ibv_destroy_cq);
};

TEST_F(PreloadedShm, ComesFirstInAListThatFreeCanRelease) {
  int count = 0;
  ibv_device** list = ibv_get_device_list(&count);
  ASSERT_GE(count, 1);
  EXPECT_STREQ(ibv_get_device_name(list[0]), "shm0");
  EXPECT_EQ(list[count], nullptr);
  count == 1 ? std::free(static_cast<void*>(list)) : ibv_free_device_list(list);
}

TEST_F(PreloadedShm, WhatItLacksIsNotSupportedAndNotAdvertised) {
  const auto qp = make_queue_pair(pd.get());
  const ibv_gid group{.raw = {0xff}};
  ibv_ece options{};
  EXPECT_EQ(ibv_attach_mcast(qp.get(), &group, 0xc001), EOPNOTSUPP);
  EXPECT_EQ(ibv_query_ece(qp.get(), &options), EOPNOTSUPP);
  EXPECT_EQ(error_of(ibv_import_device(context->cmd_fd)), EOPNOTSUPP);
  EXPECT_EQ(error_of(ibv_import_pd(context.get(), pd->handle)), EOPNOTSUPP);
  EXPECT_EQ(error_of(ibv_reg_dmabuf_mr(pd.get(), 0, 4096, 0, 0, 0)), EOPNOTSUPP);

  ibv_device_attr_ex attributes{};
  ASSERT_EQ(ibv_query_device_ex(context.get(), nullptr, &attributes), 0);
  EXPECT_EQ(attributes.orig_attr.max_mcast_grp, 0);
  EXPECT_EQ(attributes.odp_caps.general_caps, 0);
}

TEST_F(PreloadedShm, AParentDomainTakesQueueMemoryFromItsAllocatorAndGivesItBack) {
  std::set<void*> lent;
  ibv_td_init_attr no_options{};
  const auto thread = own(ibv_alloc_td(context.get(), &no_options), ibv_dealloc_td);
  ibv_parent_domain_init_attr attributes{
      .pd = pd.get(),
      .td = thread.get(),
      .comp_mask = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT,
      .alloc =
          [](ibv_pd*, void* tag, std::size_t bytes, std::size_t alignment, std::uint64_t) {
            void* memory = std::memset(std::aligned_alloc(alignment, bytes), 0, bytes);
            return *static_cast<std::set<void*>*>(tag)->insert(memory).first;
          },
      .free =
          [](ibv_pd*, void* tag, void* memory, std::uint64_t) {
            static_cast<std::set<void*>*>(tag)->erase(memory);
            std::free(memory);
          },
      .pd_context = &lent};
  const auto parent = own(ibv_alloc_parent_domain(context.get(), &attributes), ibv_dealloc_pd);
  EXPECT_EQ(ibv_dealloc_pd(pd.get()), EBUSY);
  EXPECT_EQ(ibv_dealloc_td(thread.get()), EBUSY);

  auto qp = make_queue_pair(parent.get());
  EXPECT_THAT(lent, testing::Not(testing::IsEmpty()));
  qp.reset();
  EXPECT_THAT(lent, testing::IsEmpty());
}

TEST_F(PreloadedShm, AForkedChildMakesItsOwnObjectsFromAnInheritedContext) {
  std::array<char, 8> memory{};
  const pid_t child = fork();
  if (child == 0) {
    const bool inert = error_of(ibv_reg_mr(pd.get(), memory.data(), memory.size(), 0)) == EPERM;
    ibv_pd* fresh = ibv_alloc_pd(context.get());
    const bool works = fresh != nullptr && ibv_reg_mr(fresh, memory.data(), memory.size(), 0);
    _exit(inert && works ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace verbena::preload_test
