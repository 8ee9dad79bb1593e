// Choosing devices and addresses, with the embedded device imitating what people meet.

#include <filesystem>
#include <fstream>

#include <verbena/verbs/async_event.hpp>

#include "net/stranger.hpp"
#include "verbs/loopback.hpp"

namespace verbena::test {
namespace {

shm::Settings roce(std::string name, std::vector<ibv_gid_entry> gids) {
  return {.name = std::move(name), .link_layer = IBV_LINK_LAYER_ETHERNET, .gids = std::move(gids)};
}

std::string chosen(const DeviceFilter& filter = {}) {
  return std::string(open(filter).device().name());
}

/// The default choice is the imitations' only where the host has no devices of its own.
class Choice : public ::testing::Test {
  void SetUp() override {
    if (!devices().front().is_embedded()) GTEST_SKIP() << "this host has an RDMA device";
  }
};

TEST_F(Choice, Shm0ServesAHostWithNoOtherDevice) {
  const Imitation devices{{}};
  const Context context = open();
  EXPECT_EQ(context.name(), "shm0 port 1");
  EXPECT_NE(context.device().guid(), 0U);
  EXPECT_TRUE(context.port().is_active());
  EXPECT_EQ(context.port().gigabits_per_second, 100);
  EXPECT_EQ(context.ports().size(), context.attributes().phys_port_cnt);
  EXPECT_EQ(Context::borrow(context.native()).gid().gid, context.gid().gid);
}

TEST_F(Choice, AnActivePortBeatsOneThatIsDown) {
  const Imitation devices{{}, {.name = "nic0", .port_state = IBV_PORT_DOWN}, {.name = "nic1"}};
  EXPECT_EQ(chosen(), "nic1");
}

TEST_F(Choice, WhenAllAreDownItSaysSoAndDoesNotFallBack) {
  const Imitation devices{{},
                          {.name = "nic0", .port_state = IBV_PORT_DOWN},
                          {.name = "nic1", .port_state = IBV_PORT_INIT}};
  EXPECT_THAT([] { open(); }, ThrowsError(Errc::port_down, "nic0:1 (down", "nic1:1 (initializing"));
  EXPECT_EQ(open("shm0").name(), "shm0 port 1");
}

TEST_F(Choice, APortWithoutAnAddressIsPassedOver) {
  const Imitation devices{roce("nic0", {gid_entry(0, "::")}),
                          roce("nic1", {gid_entry(4, "192.0.2.1")})};
  EXPECT_EQ(chosen(), "nic1");
  EXPECT_THAT([] { open("nic0"); }, ThrowsError("nic0 port 1 has no address"));
}

TEST_F(Choice, TheFinderFiltersByNameSpeedLinkLayerAndNumaNode) {
  const auto sysfs =
      std::filesystem::path(::testing::TempDir()) / ("nic" + std::to_string(getpid()));
  std::filesystem::create_directories(sysfs / "device");
  std::ofstream(sysfs / "device/numa_node") << "1\n";
  const Imitation devices{
      {.name = "ib0", .active_speed = 16, .sysfs_path = sysfs},
      {.name = "ib1", .active_speed = 64},
      {.name = "eth0", .link_layer = IBV_LINK_LAYER_ETHERNET, .active_width = 1}};
  EXPECT_EQ(chosen(), "ib1");
  EXPECT_EQ(chosen({.name = "e*"}), "eth0");
  EXPECT_EQ(chosen({.link_layer = LinkLayer::ethernet}), "eth0");
  EXPECT_EQ(chosen({.numa_node = 1}), "ib0");
  EXPECT_EQ(find_ports({.min_gigabits_per_second = 56}).size(), 2U);
  EXPECT_TRUE(find_ports({.port = 2}).empty());
  EXPECT_THAT([] { open({.min_gigabits_per_second = 400}); },
              ThrowsError(Errc::no_device, "at least 400 Gb/s", "ib1:1 (active, InfiniBand, 200"));
  std::filesystem::remove_all(sysfs);
}

TEST(Operator, NamesTheDeviceUnlessTheProgramDoes) {
  const Imitation devices{{.name = "nic0"}, {.name = "nic1"}};
  for (const char* setting : {"nic1", "nic1:1", " nic1 : 1\r\n"}) {
    const ScopedVariable variable("VERBENA_DEVICE", setting);
    EXPECT_EQ(chosen(), "nic1");
    EXPECT_EQ(chosen({.name = "nic0"}), "nic0");
  }
}

TEST(Operator, ASettingThatMatchesNothingListsWhatExists) {
  const Imitation devices{roce("nic0", {gid_entry(1, "fe80::1"), gid_entry(3, "192.0.2.1")})};
  const auto opening = [](const char* name, const char* value) {
    return [=] {
      const ScopedVariable device("VERBENA_DEVICE", "nic0");
      const ScopedVariable variable(name, value);
      open();
    };
  };
  EXPECT_THAT(opening("VERBENA_DEVICE", "mlx5_9"),
              ThrowsError(Errc::no_device, "\"mlx5_9\"", "VERBENA_DEVICE", "nic0:1"));
  EXPECT_THAT(opening("VERBENA_DEVICE", "nic0:2"), ThrowsError("port 2", "nic0:1"));
  EXPECT_THAT(opening("VERBENA_DEVICE", "nic0:one"), ThrowsError("not a number"));
  EXPECT_THAT(opening("VERBENA_GID_INDEX", "2"),
              ThrowsError("no GID at index 2", "1: fe80::1", "3: 192.0.2.1 (RoCE v2)"));
  EXPECT_THAT(opening("VERBENA_GID_INDEX", "-1"), ThrowsError("VERBENA_GID_INDEX is \"-1\""));
  EXPECT_THAT(opening("VERBENA_TRAFFIC_CLASS", "256"), ThrowsError("from 0 to 255"));
  EXPECT_THAT(opening("VERBENA_SERVICE_LEVEL", "3x"), ThrowsError("VERBENA_SERVICE_LEVEL"));
}

TEST(Operator, SetsTheRouteUnlessTheProgramDoes) {
  const Imitation devices{{.name = "nic0", .pkeys = {0xffff, 0x8001, 0x0002}}};
  const ScopedVariable traffic_class("VERBENA_TRAFFIC_CLASS", "106");
  const ScopedVariable service_level("VERBENA_SERVICE_LEVEL", "3");
  const ScopedVariable pkey("VERBENA_PKEY", "0x8001");
  const auto pd = open("nic0").allocate_pd();

  const ibv_qp_attr from_environment = loopback(pd).first.qp.query();
  EXPECT_EQ(from_environment.ah_attr.is_global, 1);
  EXPECT_EQ(from_environment.ah_attr.grh.traffic_class, 106);
  EXPECT_EQ(from_environment.ah_attr.sl, 3);
  EXPECT_EQ(from_environment.pkey_index, 1);

  const Route route{
      .traffic_class = 4, .service_level = 5, .pkey = 0x8002, .hop_limit = 9, .flow_label = 77};
  const ibv_qp_attr from_options = loopback(pd, {.route = route}).first.qp.query();
  EXPECT_EQ(from_options.ah_attr.grh.traffic_class, 4);
  EXPECT_EQ(from_options.ah_attr.grh.hop_limit, 9);
  EXPECT_EQ(from_options.ah_attr.grh.flow_label, 77U);
  EXPECT_EQ(from_options.ah_attr.sl, 5);
  EXPECT_EQ(from_options.pkey_index, 2);

  const Route local{.source_path_bits = 1, .static_rate = IBV_RATE_40_GBPS, .global = false};
  const ibv_ah_attr within_subnet = loopback(pd, {.route = local}).first.qp.query().ah_attr;
  EXPECT_EQ(within_subnet.src_path_bits, 1);
  EXPECT_EQ(within_subnet.static_rate, IBV_RATE_40_GBPS);
  EXPECT_EQ(within_subnet.is_global, 0);
}

TEST(Gids, TheRoutableV2AddressBeatsEarlierEntries) {
  const Imitation devices{
      roce("nic0", {gid_entry(0, "fe80::1", GidType::roce_v1), gid_entry(1, "fe80::1"),
                    gid_entry(2, "192.0.2.1", GidType::roce_v1), gid_entry(3, "192.0.2.1")})};
  const auto [a, b] = loopback(open("nic0").allocate_pd());
  EXPECT_EQ(a.qp.query().ah_attr.grh.sgid_index, 3);
  EXPECT_EQ(to_string(a.qp.endpoint().gid), "192.0.2.1");
  EXPECT_EQ(a.run(RcRequest<>().write({}, {})), Status::success);

  const ScopedVariable index("VERBENA_GID_INDEX", "1");
  EXPECT_EQ(open("nic0").gid().index, 1U);
  EXPECT_EQ(open("nic0", {.gid_index = 2}).gid().type, GidType::roce_v1);
}

TEST(Gids, EntriesBehindGapsAreFound) {
  const Imitation devices{
      roce("nic0", {gid_entry(6, "192.0.2.1", GidType::roce_v1), gid_entry(7, "192.0.2.1")})};
  const Context context = open("nic0");
  EXPECT_EQ(context.gids().size(), 2U);
  EXPECT_EQ(context.gid().index, 7U);
}

TEST(Gids, TheOrderIsIpv4ThenRoutableIpv6ThenLinkLocalThenV1) {
  std::vector<GidEntry> table;
  for (const char* address : {"192.0.2.9", "169.254.0.1", "2001:db8::1", "192.0.2.1"}) {
    const GidType type = table.empty() ? GidType::roce_v1 : GidType::roce_v2;
    table.push_back({Gid::parse(address).value_or(Gid{}), 0, type});
    EXPECT_EQ(to_string(best_gid(table).value_or(GidEntry{}).gid), address);
  }
  EXPECT_FALSE(best_gid({}));
  EXPECT_FALSE(Gid::parse("192.0.2"));
}

TEST(Handshake, AddressesThatCannotMeetAreRefusedAtOnce) {
  const Imitation devices{roce("v4", {gid_entry(0, "192.0.2.1")}),
                          roce("v6", {gid_entry(0, "2001:db8::1")}),
                          roce("v1", {gid_entry(0, "192.0.2.2", GidType::roce_v1)})};
  const auto joining = [](const char* other) {
    return [=] { loopback(open("v4").allocate_pd(), open(other).allocate_pd()); };
  };
  EXPECT_THAT(joining("v6"), ThrowsError(Errc::unreachable, "IPv6", "IPv4", "VERBENA_GID_INDEX"));
  EXPECT_THAT(joining("v1"), ThrowsError(Errc::unreachable, "RoCE v1", "RoCE v2"));
}

TEST(Handshake, Shm0OnAnotherHostIsRefusedAtOnce) {
  const auto here = open("shm0").allocate_pd();
  const Imitation elsewhere{{.gids = {gid_entry(0, "fe80::7", GidType::infiniband)}}};
  EXPECT_THAT([&] { loopback(here, open("shm0").allocate_pd()); },
              ThrowsError(Errc::unreachable, "another host", "Soft-RoCE"));
}

TEST(Handshake, UnequalPortsAgreeAndAMebibyteArrivesWhole) {
  const Imitation devices{{.name = "big"},
                          {.name = "small", .mtu = IBV_MTU_1024, .max_read_depth = 4}};
  const auto big = open("big").allocate_pd();
  const auto small = open("small").allocate_pd();
  const auto [a, b] = loopback(big, small);
  EXPECT_EQ(a.qp.query().path_mtu, IBV_MTU_1024);
  EXPECT_EQ(a.qp.query().max_rd_atomic, 4);
  auto from = big.allocate<int>(1 << 18);
  auto into = small.allocate<int>(1 << 18);
  count_from(from, 1);
  b.receive(into);
  EXPECT_EQ(a.run(RcRequest<>().send(from)), Status::success);
  EXPECT_EQ(b.next().bytes(), 1U << 20);
  EXPECT_TRUE(counts_from(into, 1));
}

TEST(Limits, TheInlineSizeAdaptsToTheDevice) {
  for (const auto& [limit, least] : {std::pair(0U, 0U), {40U, 32U}, {96U, 64U}, {912U, 64U}}) {
    const Imitation devices{{.name = "nic0", .max_inline_bytes = limit}};
    const auto [a, b] = loopback(open("nic0").allocate_pd());
    EXPECT_GE(a.qp.capacity().max_inline_data, least);
    EXPECT_LE(a.qp.capacity().max_inline_data, limit);
    EXPECT_EQ(a.run(RcRequest<>().write({}, {})), Status::success);
  }
}

TEST(Limits, ARegistrationOverTheLockedMemoryLimitSaysHowToRaiseIt) {
  const Imitation devices{{.name = "nic0", .pins_memory = true}};
  const auto pd = open("nic0").allocate_pd();
  const ScopedLimit limit(RLIMIT_MEMLOCK, 65536);
  EXPECT_THAT([&] { pd.allocate(1'000'000); },
              ThrowsError("1000000 bytes", "65536 bytes", "ulimit -l"));
  EXPECT_EQ(pd.allocate(4096).size(), 4096U);
}

TEST(DeviceEvents, PortChangesAndAFatalErrorArriveInOrder) {
  const Imitation devices{{.name = "nic0"}};
  const Context context = open("nic0");
  const AsyncEvents events(context);
  shm::set_port_state(context.device().native(), IBV_PORT_DOWN);
  EXPECT_EQ(context.port().state, PortState::down);
  shm::set_port_state(context.device().native(), IBV_PORT_ACTIVE);
  shm::fail_device(context.device().native());

  EXPECT_EQ(std::get<PortEvent>(next_event(events)).kind, PortEvent::Kind::down);
  EXPECT_EQ(to_string(next_event(events)), "port 1: port active");
  EXPECT_TRUE(std::holds_alternative<DeviceFatalEvent>(next_event(events)));
  EXPECT_FALSE(events.try_wait());
}

}  // namespace
}  // namespace verbena::test
