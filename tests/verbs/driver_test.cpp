// DC, raw packets, dma-buf and on-demand paging need hardware. These tests stand in for its driver,
// and check what reaches it against the man pages and the mlx5 driver's rules.

#include <arpa/inet.h>
#include <fcntl.h>

#include <deque>

#include <verbena/verbs/extended_post.hpp>

#include "verbs/loopback.hpp"
#include "verbs/state.hpp"

#ifdef VERBENA_WITH_MLX5
#include <infiniband/mlx5dv.h>
#endif

namespace verbena::test {
namespace {

constexpr std::uint32_t fake_qp_number = 0x1234;

/// Everything that reached the driver.
struct Recording {
  struct Registration {
    std::uint64_t offset, bytes, address;
    int fd;
    unsigned access;
  };

  std::vector<Registration> registrations;
  std::deque<ibv_mr> regions;
  ibv_qp_init_attr_ex creation{};
  ibv_qp_ex qp{};
  std::vector<int> masks;
  std::vector<ibv_qp_attr> modifications;
  std::vector<std::string> posts;
  Bytes rule;
  ibv_flow flow{};
  int flows = 0;
  std::uint64_t dc_type = 0;
  std::uint64_t dc_key = 0;
};
Recording seen;

ibv_mr* record_region(const Recording::Registration& registration) {
  seen.registrations.push_back(registration);
  // As a kernel from before Linux 5.6 does.
  if ((registration.access & IBV_ACCESS_RELAXED_ORDERING) != 0) return errno = EINVAL, nullptr;
  return &seen.regions.emplace_back(ibv_mr{.lkey = 5, .rkey = 6});
}

ibv_qp* record_qp(ibv_context* context, const ibv_qp_init_attr_ex& attributes) {
  seen.creation = attributes;
  seen.qp = {.qp_base = {.context = context}};
  seen.qp.wr_start = [](auto...) { seen.posts.emplace_back("start"); };
  seen.qp.wr_rdma_write = [](auto...) { seen.posts.emplace_back("write"); };
  seen.qp.wr_send = [](auto...) { seen.posts.emplace_back("send"); };
  seen.qp.wr_set_sge = [](auto...) { seen.posts.emplace_back("sge"); };
  seen.qp.wr_set_inline_data = [](auto...) { seen.posts.emplace_back("inline"); };
  seen.qp.wr_complete = [](auto...) { return seen.posts.emplace_back("complete"), 0; };
  return &seen.qp.qp_base;
}

abi::ControlTable recording_calls() {
  abi::ControlTable calls = shm::control_table();
  calls.reg_mr_iova2 = [](ibv_pd*, void*, std::size_t bytes, std::uint64_t address,
                          unsigned access) {
    return record_region({0, bytes, address, -1, access});
  };
  calls.reg_dmabuf_mr = [](ibv_pd*, std::uint64_t offset, std::size_t bytes, std::uint64_t address,
                           int fd, int access) -> ibv_mr* {
    if (fcntl(fd, F_GETFD) < 0) return nullptr;
    return record_region({offset, bytes, address, fd, static_cast<unsigned>(access)});
  };
  calls.dereg_mr = [](ibv_mr*) { return 0; };
  calls.create_qp = [](ibv_pd* pd, ibv_qp_init_attr* plain) {
    return record_qp(pd->context, {.cap = plain->cap, .qp_type = plain->qp_type});
  };
  calls.qp_to_qp_ex = [](ibv_qp*) { return &seen.qp; };
  calls.modify_qp = [](ibv_qp* qp, ibv_qp_attr* attributes, int mask) {
    seen.masks.push_back(mask & ~IBV_QP_STATE);
    seen.modifications.push_back(*attributes);
    if (attributes->qp_state == IBV_QPS_RTR) qp->qp_num = fake_qp_number;  // As for a DC target.
    return 0;
  };
  calls.destroy_qp = [](ibv_qp*) { return seen.flows == 0 ? 0 : (ADD_FAILURE(), EBUSY); };
  return calls;
}

class Driver : public ::testing::Test {
 protected:
  Driver() {
    seen = {};
    context.state()->attributes = real.extended_attributes();
    context.state()->attributes.odp_caps.general_caps = IBV_ODP_SUPPORT;
    verbs_context& verbs = *verbs_get_ctx(real.native());
    verbs.ibv_create_flow = [](ibv_qp* qp, ibv_flow_attr* rule) {
      const auto* first = reinterpret_cast<const std::byte*>(rule);
      seen.rule.assign(first, first + rule->size);
      ++seen.flows;
      seen.flow.context = qp->context;
      return &seen.flow;
    };
    verbs.ibv_destroy_flow = [](ibv_flow*) { return --seen.flows; };
  }

  Imitation devices{
      {.name = "nic0", .link_layer = IBV_LINK_LAYER_ETHERNET, .gids = {gid_entry(3, "192.0.2.1")}}};
  abi::ControlTable calls = recording_calls();
  Context real = open("nic0");
  Context context = detail::make_handle<Context>(std::make_shared<detail::ContextState>(
      real.device(), calls, detail::Owned<ibv_context>(real.native(), {}), std::uint8_t{1}));
  ProtectionDomain pd = context.allocate_pd();
  CompletionQueue cq = real.create_cq(4);
};

TEST_F(Driver, ARegionGetsOnlyTheFlagsThatWereAskedFor) {
  pd.allocate(8);
  pd.allocate(8, {.remote = Remote::read, .on_demand = true});
  pd.allocate(8, {.relaxed_ordering = true, .native_access = IBV_ACCESS_HUGETLB});
  std::vector<unsigned> flags;
  flags.reserve(seen.registrations.size());
  for (const auto& registration : seen.registrations) {
    flags.push_back(registration.access ^ IBV_ACCESS_LOCAL_WRITE);
  }
  EXPECT_THAT(flags,
              ElementsAre(0, IBV_ACCESS_REMOTE_READ | IBV_ACCESS_ON_DEMAND,
                          IBV_ACCESS_HUGETLB | IBV_ACCESS_RELAXED_ORDERING, IBV_ACCESS_HUGETLB));
}

TEST_F(Driver, ADmabufIsRegisteredByOffsetAndSurvivesTheCallersDescriptor) {
  os::UniqueFd file(::open("/dev/null", O_RDONLY | O_CLOEXEC));
  auto region = pd.register_dmabuf(file.get(), 4100, 64, {.remote = Remote::write});
  file = {};
  EXPECT_EQ(region.remote(), RemoteBytes(4100, 64, 6));
  region.revoke();

  ASSERT_EQ(seen.registrations.size(), 2U);
  const auto first = seen.registrations[0];
  EXPECT_EQ(first.offset, 4100U);
  EXPECT_EQ(first.bytes, 64U);
  EXPECT_EQ(first.address % 4096, first.offset % 4096);
  EXPECT_EQ(first.access, unsigned{IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE});
  EXPECT_EQ(seen.registrations[1].access, unsigned{IBV_ACCESS_LOCAL_WRITE});
  EXPECT_THAT([&] { pd.register_dmabuf(-1, 0, 64); }, ThrowsError(errno_code(EBADF)));
}

TEST_F(Driver, ADmabufIsNeverInlined) {
  auto gpu = pd.register_dmabuf(STDERR_FILENO, 0, 64);
  auto host = pd.allocate(8);
  RcRequest<2> request;
  request.flags(SendFlags::inline_data);
  EXPECT_EQ(request.send({host, gpu.slice(0, 8)}).native().send_flags, 0U);
  EXPECT_EQ(request.send(host).native().send_flags, unsigned{IBV_SEND_INLINE});

  verbs_get_ctx(real.native())->create_qp_ex = [](ibv_context* c, ibv_qp_init_attr_ex* attributes) {
    return record_qp(c, *attributes);
  };
  const auto qp = pd.create_qp<QpType::raw_packet>(cq, {.extended = true});
  ExtendedPost(qp).flags(SendFlags::inline_data).send(gpu).send(host).commit().check();
  EXPECT_THAT(seen.posts, ElementsAre("start", "send", "sge", "send", "inline", "complete"));
}

TEST_F(Driver, ARawPacketQueuePairNeedsOnlyAPort) {
  const auto qp = pd.create_qp<QpType::raw_packet>(cq);
  EXPECT_EQ(seen.creation.qp_type, IBV_QPT_RAW_PACKET);
  EXPECT_THAT(seen.masks, ElementsAre(IBV_QP_PORT, 0, 0));
  EXPECT_EQ(seen.modifications.back().qp_state, IBV_QPS_RTS);
}

TEST_F(Driver, AFlowRuleIsLayersInNetworkByteOrder) {
  const Flow flow =
      pd.create_qp<QpType::raw_packet>(cq).attach({.destination_mac = MacAddress{2, 0, 0, 0, 0, 9},
                                                   .vlan_id = 0x123,
                                                   .source_ip = Ipv4Address{192, 0, 2, 7},
                                                   .protocol = FlowRule::Protocol::udp,
                                                   .destination_port = 4791,
                                                   .priority = 2});
  ByteReader layers(seen.rule);
  const auto header = layers.get<ibv_flow_attr>();
  EXPECT_EQ(header.num_of_specs, 3);
  EXPECT_EQ(header.port, 1);
  EXPECT_EQ(header.priority, 2);
  const auto ethernet = layers.get<ibv_flow_spec_eth>();
  EXPECT_EQ(ethernet.type, IBV_FLOW_SPEC_ETH);
  EXPECT_EQ(ethernet.size, sizeof ethernet);
  EXPECT_THAT(ethernet.val.dst_mac, ElementsAre(2, 0, 0, 0, 0, 9));
  EXPECT_THAT(ethernet.mask.dst_mac, Each(0xff));
  EXPECT_THAT(ethernet.mask.src_mac, Each(0));
  EXPECT_EQ(ntohs(ethernet.val.ether_type), 0x0800);
  EXPECT_EQ(ntohs(ethernet.val.vlan_tag), 0x123);
  EXPECT_EQ(ntohs(ethernet.mask.vlan_tag), 0xfff);
  const auto ip = layers.get<ibv_flow_spec_ipv4>();
  EXPECT_EQ(ip.val.src_ip, inet_addr("192.0.2.7"));
  EXPECT_EQ(ip.mask.dst_ip, 0U);
  const auto ports = layers.get<ibv_flow_spec_tcp_udp>();
  EXPECT_EQ(ports.type, IBV_FLOW_SPEC_UDP);
  EXPECT_EQ(ntohs(ports.val.dst_port), 4791);
  EXPECT_EQ(ports.mask.dst_port, 0xffff);
  EXPECT_TRUE(layers.rest().empty());
}

TEST_F(Driver, AFlowRuleHasNoMoreLayersThanItNeedsAndNoContradiction) {
  const auto qp = pd.create_qp<QpType::raw_packet>(cq);
  const Flow flow = qp.attach({.ether_type = 0x88b5});
  EXPECT_EQ(seen.rule.size(), sizeof(ibv_flow_attr) + sizeof(ibv_flow_spec_eth));
  EXPECT_THAT([&] { return qp.attach({.source_port = 1}); }, ThrowsError("no protocol"));
  EXPECT_THAT([&] { return qp.attach({.vlan_id = 4096}); }, ThrowsError("vlan_id"));
  EXPECT_THAT([&] { return qp.attach({.ether_type = 0x86dd, .source_ip = Ipv4Address{}}); },
              ThrowsError("another ether_type"));
}

#ifdef VERBENA_WITH_MLX5

constexpr int in_partition = IBV_QP_PKEY_INDEX | IBV_QP_PORT;

TEST_F(Driver, ADcTargetHasASharedQueueAKeyAndNoSendSide) {
  EXPECT_THAT([&] { pd.create_qp<QpType::dc_target>(cq); }, ThrowsError("shared receive queue"));
  const auto srq = pd.create_srq();
  const auto target = pd.create_qp<QpType::dc_target>(cq, {.srq = &srq, .key = 99});
  EXPECT_EQ(seen.dc_type, MLX5DV_DCTYPE_DCT);
  EXPECT_EQ(seen.dc_key, 99U);
  EXPECT_EQ(seen.creation.qp_type, IBV_QPT_DRIVER);
  EXPECT_EQ(seen.creation.comp_mask, IBV_QP_INIT_ATTR_PD);
  EXPECT_EQ(seen.creation.srq, srq.native());
  EXPECT_EQ(seen.creation.cap.max_send_wr + seen.creation.cap.max_inline_data, 0U);
  EXPECT_THAT(seen.masks, ElementsAre(in_partition | IBV_QP_ACCESS_FLAGS,
                                      IBV_QP_MIN_RNR_TIMER | IBV_QP_AV | IBV_QP_PATH_MTU));
  EXPECT_EQ(seen.modifications.back().ah_attr.grh.sgid_index, 3);
  EXPECT_EQ(target.endpoint().qp_number, fake_qp_number);
  EXPECT_EQ(target.endpoint().key, 99U);
}

TEST_F(Driver, ADcInitiatorAddressesEachRequest) {
  const auto initiator = pd.create_qp<QpType::dc_initiator>(cq);
  EXPECT_EQ(seen.dc_type, MLX5DV_DCTYPE_DCI);
  EXPECT_NE(seen.creation.send_ops_flags & IBV_QP_EX_WITH_RDMA_WRITE, 0U);
  EXPECT_EQ(seen.creation.cap.max_recv_wr, 0U);
  EXPECT_THAT(seen.masks, ElementsAre(in_partition, IBV_QP_PATH_MTU | IBV_QP_AV,
                                      IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                                          IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_SQ_PSN));

  const AddressHandle to = initiator.address(
      {.type = QpType::dc_target, .qp_number = 17, .gid = initiator.endpoint().gid, .key = 99});
  auto memory = pd.allocate(8);
  ExtendedPost(initiator).to(to).write(memory, RemoteBytes(64, 8, 1)).commit().check();
  EXPECT_THAT(seen.posts, ElementsAre("start", "write", "to 17 with 99", "sge", "complete"));
}

#endif

}  // namespace
}  // namespace verbena::test

#ifdef VERBENA_WITH_MLX5

// The dynamic linker prefers these to libmlx5's.
using verbena::test::seen;

bool mlx5dv_is_supported(ibv_device*) { return true; }

ibv_qp* mlx5dv_create_qp(ibv_context* context, ibv_qp_init_attr_ex* attributes,
                         mlx5dv_qp_init_attr* vendor) {
  EXPECT_EQ(vendor->comp_mask, MLX5DV_QP_INIT_ATTR_MASK_DC);
  seen.dc_type = vendor->dc_init_attr.dc_type;
  seen.dc_key = vendor->dc_init_attr.dct_access_key;
  return verbena::test::record_qp(context, *attributes);
}

mlx5dv_qp_ex* mlx5dv_qp_ex_from_ibv_qp_ex(ibv_qp_ex*) {
  static mlx5dv_qp_ex vendor{
      .wr_set_dc_addr = [](mlx5dv_qp_ex*, ibv_ah*, std::uint32_t number, std::uint64_t key) {
        seen.posts.push_back("to " + std::to_string(number) + " with " + std::to_string(key));
      }};
  return &vendor;
}

#endif
