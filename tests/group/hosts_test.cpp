#include <gmock/gmock.h>
#include <numaif.h>
#include <sched.h>

#include <thread>

#include <verbena/group/hosts.hpp>

#include "group/numa.hpp"
#include "group/ranks.hpp"
#include "support/device.hpp"
#include "support/errors.hpp"

namespace verbena::test {
namespace {

const Hosts two_hosts = {{{"node1", 7471}, "mlx5_0", "head"}, {{"2001:db8::2", 7472}, "mlx5_1:2"}};

std::string with_second_entry(const std::string& entry) {
  return R"({"hosts": [{"hostname": "node1", "port": 7471, "ibdev": "mlx5_0", "rankid": 0,)"
         R"( "comment": "head"}, )" +
         entry + "]}";
}

/// The second of `two_hosts`, with one field replaced, or removed if `value` is empty.
std::string with_field(const std::string& key, const std::string& value) {
  std::string entry = R"({"spare": 0)";
  for (const auto& [name, usual] : {std::pair{"hostname", R"("2001:db8::2")"},
                                    {"port", "7472"},
                                    {"ibdev", R"("mlx5_1:2")"},
                                    {"rankid", "1"}}) {
    if (name != key) entry += std::string(", \"") + name + "\": " + usual;
  }
  return with_second_entry(entry + (value.empty() ? "" : ", \"" + key + "\": " + value) + "}");
}

TEST(HostsFile, ReadsThePublishedFormat) {
  EXPECT_EQ(parse_hosts(R"({
  "hosts": [
    {"hostname": "node1", "port": 7471, "ibdev": "mlx5_0", "rankid": 0, "comment": "head"},
    {"hostname": "2001:db8::2", "port": 7472, "ibdev": "mlx5_1:2", "rankid": 1}
  ]
})"),
            two_hosts);
}

TEST(HostsFile, ReadsTheSameAsPeopleSaveAndTypeIt) {
  EXPECT_EQ(
      parse_hosts("\xef\xbb\xbf// cluster\r\n{\"racks\": [{\"hosts\": 1}, [2]], \"hosts\": [\r\n"
                  R"({"rankid": 1, "ibdev": "mlx5_1:2", "port": 7472, "hostname": "2001:db8::2",)"
                  R"( "gpu": {"port": 3, "port": [{"rankid": 0}]}, "x": 1, "x": 2},)"
                  "\r\n"
                  R"({"comment": "head", "hostname": "node1", "ibdev": "mlx5_0", "port": 7471,)"
                  R"( "rankid": 0}], "version": {"hosts": []}})"
                  "\r\n\r\n"),
      two_hosts);
  for (const auto& [key, value] : {std::pair{"port", R"("7472")"},
                                   {"port", "7472.0"},
                                   {"rankid", R"(" 1")"},
                                   {"hostname", R"("[2001:db8::2]")"},
                                   {"hostname", R"(" 2001:db8::2 ")"},
                                   {"comment", "null"}}) {
    EXPECT_EQ(parse_hosts(with_field(key, value)), two_hosts) << value;
  }
}

TEST(HostsFile, IsRefusedWithTheEntryAndTheCause) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "not JSON"},
      {"{\"hosts\": [\n{]}", "line 2"},
      {std::string("{\0\"\0", 4), "not UTF-8"},
      {R"({"hosts": [],})", "no comma before a closing bracket"},
      {"[]", "no \"hosts\" list"},
      {"[[{}]]", "no \"hosts\" list"},
      {std::string(100000, '['), "not JSON"},
      {R"({"hosts": {"a": {}}})", "is no list"},
      {R"({"hosts": 3})", "is no list"},
      {R"({"hosts": []})", "is empty"},
      {R"({"hosts": [], "hosts": []})", "\"hosts\" twice"},
      {R"({"hosts": [{"hostname": "a", "port": 1, "ibdev": "", "rankid": 1}]})",
       "no entry has rank 0"},
      {with_second_entry("\"node2\""), "entry 2 is not an object"},
      {with_second_entry(R"({"port": 1, "port": 2})"), "entry 2 has \"port\" twice"},
      {with_field("rankid", "0"), "entries 1 and 2 both have rank 0"},
      {with_field("rankid", "2"), "no entry has rank 1, though entry 2 has rank 2"},
      {with_field("rankid", "-1"), "entry 2 has the \"rankid\" -1, which is not a whole number"},
      {with_field("rankid", "1.5"), "\"rankid\" 1.5"},
      {with_field("rankid", "true"), "\"rankid\" true"},
      {with_field("rankid", "1e999"), "overflow"},
      {with_field("port", "65536"), "from 0 to 65535"},
      {with_field("port", "[1]"), "\"port\" a list"},
      {with_field("port", ""), "entry 2 has no \"port\""},
      {with_field("ibdev", ""), "entry 2 has no \"ibdev\""},
      {with_field("hostname", "\"node2\xc2\xa0\""), R"("node2\u00a0", which has a space)"},
      {with_field("ibdev", "0"), "not text"},
      {with_field("ibdev", R"("mlx5_0:x")"), "names no device"},
      {with_field("hostname", R"("")"), "neither a host name"},
      {with_field("hostname", R"("node2:7472")"), "neither a host name"},
      {with_field("hostname", R"("node\u001b[2J")"), R"("node\u001b[2J")"},
      {R"({"hosts": [{"hostname": "a", "port": 1, "ibdev": "", "rankid": 1},)"
       R"( {"hostname": "a", "port": 0, "ibdev": "", "rankid": 0}]})",
       "entry 2 has port 0"},
  };
  for (const auto& bad : cases) {
    EXPECT_THAT([&] { parse_hosts(bad.first, "a.json"); },
                ThrowsError(Errc::malformed, "a.json", bad.second));
  }
}

TEST(HostsFile, ThatCannotBeReadSaysWhy) {
  EXPECT_THAT([] { read_hosts("/no/such/file"); }, ThrowsError("/no/such/file", "No such file"));
  EXPECT_THAT([] { read_hosts("/"); }, ThrowsError("directory"));
  EXPECT_THAT([] { read_hosts("/dev/zero"); }, ThrowsError("over 32 MiB"));
}

TEST(RankLists, AreShortInMessages) {
  using Ranks = std::vector<Rank>;
  EXPECT_EQ(group::name_ranks(Ranks{3}), "rank 3");
  EXPECT_EQ(group::name_ranks(Ranks{3, 4}), "ranks 3 and 4");
  EXPECT_EQ(group::name_ranks(Ranks{1, 4, 5, 6, 7, 9}), "ranks 1, 4-7 and 9");
  Ranks even;
  for (Rank rank = 0; rank < 200; rank += 2) even.push_back(rank);
  EXPECT_THAT(group::name_ranks(even), ::testing::EndsWith("60, 62 and 68 more"));
}

/// Empty where a container forbids asking.
std::optional<int> memory_policy() {
  int policy = 0;
  if (::get_mempolicy(&policy, nullptr, 0, nullptr, 0) != 0) return std::nullopt;
  return policy;
}

TEST(Numa, DoesNothingForADeviceOnNoNode) {
  const auto before = memory_policy();
  EXPECT_EQ(place_near(open("shm0").device(), {.memory = MemoryPlacement::strict}), std::nullopt);
  EXPECT_EQ(memory_policy(), before);
}

TEST(Numa, SetsTheMemoryPolicyAndNeverWidensTheLaunchersBinding) {
  if (!memory_policy()) GTEST_SKIP() << "this process may not set a memory policy";
  std::thread([] {
    unsigned cpu = 0;
    unsigned node = 0;
    ASSERT_EQ(::getcpu(&cpu, &node), 0);
    cpu_set_t one{};
    CPU_SET(cpu, &one);
    ASSERT_EQ(::sched_setaffinity(0, sizeof one, &one), 0);

    group::place_on_node(static_cast<int>(node), {});
    EXPECT_EQ(memory_policy(), MPOL_PREFERRED);
    group::place_on_node(static_cast<int>(node), {.memory = MemoryPlacement::strict});
    EXPECT_EQ(memory_policy(), MPOL_BIND);
    cpu_set_t after{};
    ASSERT_EQ(::sched_getaffinity(0, sizeof after, &after), 0);
    EXPECT_TRUE(CPU_EQUAL(&one, &after));
    EXPECT_THAT([] { group::place_on_node(63, {}); }, ThrowsError("NUMA node 63"));
  }).join();
}

}  // namespace
}  // namespace verbena::test
