// The types that need no device.

#include <gmock/gmock.h>
#include <sodium.h>

#include <verbena/deadline.hpp>
#include <verbena/verbs/request.hpp>

#include "support/errors.hpp"

namespace verbena::test {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;

struct Record {
  std::uint32_t key;
  std::uint64_t value;
  char name[6];
};

std::string hex(const Bytes& bytes) {
  std::string text(2 * bytes.size() + 1, '\0');
  return sodium_bin2hex(text.data(), text.size(),
                        reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
}

const Endpoint sample_endpoint{.type = QpType::uc,
                               .qp_number = 0x010203,
                               .psn = 0x040506,
                               .lid = 0x0708,
                               .gid = Gid::parse("192.0.2.1").value_or(Gid{}),
                               .gid_index = 3,
                               .mtu = Mtu::bytes_4096,
                               .read_depth = 16,
                               .max_message_bytes = 1U << 31,
                               .key = 0x0a0b0c0d,
                               .allows_writes = true,
                               .fabric = Fabric::network,
                               .link_layer = LinkLayer::ethernet,
                               .gid_type = GidType::roce_v2};
constexpr RemoteSpan<Record> sample_span(0x1122334455667788, 3, 0xa1b2c3d4);

static_assert(sizeof(Slice<int>) == 24 && std::is_trivially_copyable_v<Slice<int>>);
static_assert(sizeof(Completion) == sizeof(ibv_wc));
static_assert(!Serializable<int*> && !Serializable<std::string_view> && !Serializable<Slice<int>>);
static_assert(std::is_nothrow_copy_constructible_v<Error>);

TEST(Slice, CountsElementsAndThrowsPastTheEnd) {
  std::array<int, 4> numbers = {1, 2, 3, 4};
  const Slice<int> all(RawSlice{reinterpret_cast<std::uint64_t>(numbers.data()), sizeof numbers});
  EXPECT_THAT(all.slice(1, 2), ElementsAre(2, 3));
  EXPECT_THAT(all.slice(3), ElementsAre(4));
  EXPECT_TRUE(all.slice(4).empty());
  EXPECT_THAT([&] { all.slice(3, 2); }, ThrowsError(Errc::out_of_range, "offset 3", "4 elements"));
  EXPECT_THAT([&] { all.slice(5); }, ThrowsError(Errc::out_of_range));
  EXPECT_THAT([&] { all.slice(2, SIZE_MAX); }, ThrowsError(Errc::out_of_range));
  EXPECT_THAT([&] { all[4]; }, ThrowsError(Errc::out_of_range));
  EXPECT_THAT(all.sub_region_unchecked(4, 4).as<int>(), ElementsAre(2));
  EXPECT_THAT([&] { all.sub_region_unchecked(1, 4).as<int>(); }, ThrowsError("aligned to 4"));
  EXPECT_EQ(all.sub_region(16).value_or(all).size(), 0U);
  EXPECT_FALSE(all.sub_region(17));
  EXPECT_FALSE(all.sub_region(1, SIZE_MAX));
}

TEST(Slice, ALengthBeyond32BitsIsNotCutToASmallOne) {
  EXPECT_EQ((RawSlice{0, (std::size_t{1} << 32) + 8}.sge().length), UINT32_MAX);
}

TEST(RemoteSpan, AddressesElementsFieldsAndBytes) {
  constexpr RemoteSpan<Record> rows(1000, 10, 5);
  EXPECT_EQ(rows[2].field(&Record::value), RemoteSpan<std::uint64_t>(1056, 1, 5));
  EXPECT_EQ(rows[0].field(&Record::name), RemoteSpan<char>(1016, 6, 5));
  EXPECT_EQ(rows.slice(8), RemoteSpan<Record>(1192, 2, 5));
  EXPECT_EQ(rows.sub_region(240), RemoteBytes(1240, 0, 5));
  EXPECT_EQ(rows.sub_region(241), std::nullopt);
  EXPECT_EQ(rows.sub_region(8, 233), std::nullopt);
  EXPECT_EQ(rows.sub_region_unchecked(300, 4), RemoteBytes(1300, 4, 5));
  EXPECT_THAT([&] { rows[10]; }, ThrowsError(Errc::out_of_range, "remote span"));
  EXPECT_THAT([&] { rows.slice(1, SIZE_MAX); }, ThrowsError(Errc::out_of_range));
}

// Users store these bytes. They must never change.
TEST(Serialization, StoredFormatsArePinned) {
  EXPECT_EQ(hex(serialize(sample_endpoint)),
            "56424501"
            "02"
            "00010203"
            "00040506"
            "0708"
            "00000000000000000000ffffc0000201"
            "03"
            "05"
            "10"
            "80000000"
            "0a0b0c0d"
            "01"
            "01"
            "02"
            "02"
            "1a9459571d1cff1c");
  EXPECT_EQ(hex(serialize(sample_span)),
            "56425301"
            "1122334455667788"
            "0000000000000048"
            "a1b2c3d4"
            "00000018"
            "e13bb1758aee53d0");
  EXPECT_EQ(hex(serialize(std::pair(std::int16_t{-2}, std::string("hi")))),
            "fffe00000000000000026869");
}

TEST(Serialization, ValuesComeBackTheSame) {
  const auto expect_round_trip = []<class T>(const T& value) {
    EXPECT_EQ(deserialize<T>(serialize(value)), value);
  };
  expect_round_trip(sample_endpoint);
  expect_round_trip(sample_span);
  expect_round_trip(sample_span[1]);
  expect_round_trip(2.5);
  expect_round_trip(std::vector<bool>{true, false});
  expect_round_trip(std::vector<std::string>{"", std::string("a\0b", 3)});
  expect_round_trip(std::pair(std::vector{sample_span, sample_span}, Bytes(3, std::byte{7})));
  EXPECT_EQ(serialize(sample_endpoint).size(), Endpoint::serialized_bytes);
  EXPECT_EQ(serialize(sample_span).size(), RemoteBytes::serialized_bytes);
}

template <class T>
void expect_all_damage_refused(const T& value) {
  const Bytes good = serialize(value);
  for (std::size_t bit = 0; bit < 8 * good.size(); ++bit) {
    Bytes bad = good;
    bad[bit / 8] ^= std::byte{1} << bit % 8;
    EXPECT_THAT([&] { deserialize<T>(bad); }, ThrowsError(Errc::malformed));
  }
  for (std::size_t size = 0; size < good.size(); ++size) {
    EXPECT_THAT([&] { deserialize<T>(std::span(good).first(size)); }, ThrowsError("cut short"));
  }
}

TEST(Serialization, EveryFlippedBitAndEveryTruncationIsRefused) {
  expect_all_damage_refused(sample_endpoint);
  expect_all_damage_refused(sample_span);
}

TEST(Serialization, RefusalsNameTheCause) {
  const auto reading_endpoint = [](const Bytes& bytes) {
    return [=] { deserialize<Endpoint>(bytes); };
  };
  Bytes bytes = serialize(sample_endpoint);
  bytes.push_back({});
  EXPECT_THAT(reading_endpoint(bytes), ThrowsError("1 bytes follow"));
  bytes[10] ^= std::byte{1};
  EXPECT_THAT(reading_endpoint(bytes), ThrowsError("endpoint", "garbled"));
  bytes[3] = std::byte{2};
  EXPECT_THAT(reading_endpoint(bytes), ThrowsError("format version 2"));
  EXPECT_THAT(reading_endpoint(serialize(sample_span)), ThrowsError("no Verbena endpoint"));
  EXPECT_THAT(reading_endpoint(serialize(Endpoint{.mtu = Mtu{9}})), ThrowsError("MTU is 9"));
  EXPECT_THAT([] { deserialize<std::vector<int>>(serialize(UINT64_MAX)); }, ThrowsError("claims"));
  EXPECT_THAT([] { deserialize<RemoteBytes>(serialize(RemoteBytes(UINT64_MAX, 2, 0))); },
              ThrowsError("wraps"));
}

TEST(Serialization, ARemoteSpanKeepsItsElementSize) {
  EXPECT_EQ(deserialize<RemoteBytes>(serialize(sample_span)), sample_span.bytes());
  EXPECT_EQ(deserialize<RemoteSpan<Record>>(serialize(sample_span.bytes())), sample_span);
  EXPECT_THAT([] { deserialize<RemoteSpan<int>>(serialize(sample_span)); },
              ThrowsError("elements of 24", "elements of 4"));
  EXPECT_THAT([] { deserialize<RemoteSpan<int>>(serialize(RemoteBytes(0, 5, 0))); },
              ThrowsError(Errc::malformed));
}

TEST(QpType, ThePredicatesMatchTheTransports) {
  using enum QpType;
  const auto types_where = [](bool (*holds)(QpType)) {
    std::vector types = {rc,         uc,         ud,           xrc_initiator,
                         xrc_target, raw_packet, dc_initiator, dc_target};
    std::erase_if(types, std::not_fn(holds));
    return types;
  };
  EXPECT_THAT(types_where(is_reliable),
              ElementsAre(rc, xrc_initiator, xrc_target, dc_initiator, dc_target));
  EXPECT_THAT(types_where(is_connected),
              ElementsAre(rc, uc, xrc_initiator, xrc_target, dc_initiator, dc_target));
  EXPECT_THAT(types_where(is_initiator),
              ElementsAre(rc, uc, ud, xrc_initiator, raw_packet, dc_initiator));
  EXPECT_THAT(types_where(is_target), ElementsAre(rc, uc, ud, xrc_target, raw_packet, dc_target));
  EXPECT_THAT(types_where(has_fixed_peer), ElementsAre(rc, uc, xrc_initiator));
  static_assert(qp_type_from_native(IBV_QPT_XRC_RECV) == xrc_target);
  static_assert(qp_type_from_native(IBV_QPT_DRIVER) == driver);
  static_assert(qp_type_from_native(77) == std::nullopt);
}

TEST(Error, ReadsAsASentenceAndComparesWithStandardConditions) {
  const Error error(Errc::timeout, {.operation = "read", .peer = "node4", .remedy = "Wait."});
  EXPECT_STREQ(error.what(), "verbena: read from node4 failed: the deadline passed.\nWait.");
  EXPECT_EQ(error.code(), std::errc::timed_out);
  EXPECT_NE(error.code(), Status::local_length);  // The same number in another category.
  EXPECT_EQ(error.rank(), std::nullopt);
}

TEST(Error, APeersTextCannotDriveTheTerminal) {
  const Error error(Errc::peer_lost, {"send", "a\x1b[2J\nb\xc2\x9b\xc3\xa9", "gone"});
  EXPECT_STREQ(error.what(), "verbena: send to a\\x1b[2J\\x0ab\\u009b\xc3\xa9 failed: gone.");
}

TEST(Error, EveryStatusHasACauseAndARemedy) {
  for (int status = 1; status <= IBV_WC_TM_RNDV_INCOMPLETE + 1; ++status) {
    const Explanation words = explain(static_cast<Status>(status));
    EXPECT_FALSE(words.cause.empty());
    EXPECT_TRUE(words.remedy.ends_with('.'));
  }
}

TEST(Deadline, ExtremeTimeoutsDoNotOverflow) {
  EXPECT_TRUE(Deadline().is_never());
  EXPECT_EQ(Deadline().poll_timeout_ms(), -1);
  EXPECT_TRUE(Deadline(std::chrono::hours::max()).is_never());
  EXPECT_TRUE(Deadline(std::chrono::hours::min()).expired());
  EXPECT_EQ(Deadline(0s).poll_timeout_ms(), 0);
  EXPECT_EQ(Deadline(std::chrono::years(50)).poll_timeout_ms(), INT_MAX);
  EXPECT_FALSE(Deadline(1.5h).expired());
  EXPECT_LT(Deadline(1h), Deadline());
}

}  // namespace
}  // namespace verbena::test
