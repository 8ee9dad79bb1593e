#include <gmock/gmock.h>
#include <sys/stat.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <future>
#include <vector>

#include <verbena/net/address.hpp>
#include <verbena/net/secret.hpp>

#include "support/device.hpp"
#include "support/errors.hpp"

namespace verbena {
namespace {

using test::ThrowsError;

TEST(Address, ReadsNamesAndBothFamilies) {
  EXPECT_EQ(Address("node2:7471"), Address("node2", 7471));
  EXPECT_EQ(Address(" 192.0.2.1:0\r\n"), Address("192.0.2.1", 0));
  EXPECT_EQ(Address("[2001:db8::1]:65535"), Address("2001:db8::1", 65535));
  EXPECT_EQ(Address("[fe80::1%eth0]:1"), Address("fe80::1%eth0", 1));
  EXPECT_EQ(to_string(Address("::1", 80)), "[::1]:80");
  EXPECT_EQ(to_string(Address("node2", 80)), "node2:80");
}

TEST(Address, SaysWhatIsWrongWithTheText) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "no port"},
      {"node2", "no port"},
      {"[::1]", "no port"},
      {":7471", "no host"},
      {"::1:7471", "brackets"},
      {"node2:", "0 to 65535"},
      {"a:65536", "0 to 65535"},
      {"a:-1", "0 to 65535"},
      {"a:80x", "0 to 65535"},
      {"a b:80", "neither"},
      {"tcp://a:80", "neither"},
      {"[::1:80", "brackets"},
      {std::string(100'000, 'a') + ":80", "neither"}};
  for (const auto& entry : cases) {
    EXPECT_THAT([&] { return Address(entry.first); },
                ThrowsError(Errc::invalid_argument, entry.second));
  }
}

/// A home folder of its own, and none of the user's settings.
class SecretFile : public testing::Test {
 protected:
  SecretFile() : home_(testing::TempDir() + "verbena-XXXXXX") {
    EXPECT_NE(::mkdtemp(home_.data()), nullptr);
    home_variable_.emplace("HOME", home_);
  }
  ~SecretFile() override {
    std::error_code ignored;
    std::filesystem::remove_all(home_, ignored);
  }

  std::string path() const { return home_ + "/.verbena-secret"; }
  void save(const std::string& text, mode_t mode = 0600) const {
    std::ofstream(path(), std::ios::binary) << text;
    ::chmod(path().c_str(), mode);
  }

  std::string home_;
  std::optional<test::ScopedVariable> home_variable_;
  test::ScopedVariable text_variable_{"VERBENA_SECRET", std::nullopt};
  test::ScopedVariable file_variable_{"VERBENA_SECRET_FILE", std::nullopt};
};

TEST_F(SecretFile, RacingFirstUsesShareOneOwnerOnlyFile) {
  const mode_t mask = ::umask(0);
  std::vector<std::future<Secret>> racers(8);
  for (auto& racer : racers) racer = std::async(std::launch::async, Secret::load);
  const Secret secret = Secret::load();
  for (auto& racer : racers) EXPECT_EQ(racer.get(), secret);
  ::umask(mask);

  using std::filesystem::perms;
  EXPECT_EQ(std::filesystem::status(path()).permissions(), perms::owner_read | perms::owner_write);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(home_), {}), 1);
  std::filesystem::remove(path());
  EXPECT_NE(Secret::load(), secret);
}

TEST_F(SecretFile, IsTheSameHoweverAnEditorSavedIt) {
  for (const char* text :
       {"tiger", "tiger\n", "tiger\r\n", "\xEF\xBB\xBFtiger\r\n\r\n", " tiger\t"}) {
    save(text);
    EXPECT_EQ(Secret::load(), Secret::from_text("tiger")) << text;
  }
}

TEST_F(SecretFile, IsRefusedIfOthersHaveAccess) {
  for (const mode_t mode : {0640U, 0604U, 0620U}) {
    save("tiger", mode);
    EXPECT_THAT(Secret::load, ThrowsError(errno_code(EACCES), "chmod 600"));
  }
}

TEST_F(SecretFile, IsRefusedIfEmptyOrAmbiguous) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"\n", "empty"},
      {"a\nb\n", "several lines"},
      {std::string("\xFF\xFEt\0i\0", 6), "UTF-16"},
      {"tiger\xC2\xA0\n", "character 6 is not plain ASCII"},
      {"caf\xC3\xA9", "character 4"},
      {std::string(5000, 'a'), "over 4096 bytes"}};
  for (const auto& [text, cause] : cases) {
    save(text);
    EXPECT_THAT(Secret::load, ThrowsError(Errc::malformed, cause));
  }
}

TEST_F(SecretFile, GivesWayToTheEnvironment) {
  ::setenv("VERBENA_SECRET_FILE", (home_ + "/missing").c_str(), 1);
  EXPECT_THAT(Secret::load, ThrowsError(errno_code(ENOENT), "/missing"));
  ::setenv("VERBENA_SECRET", "lion", 1);
  EXPECT_EQ(Secret::load(), Secret::from_text("lion"));
  ::setenv("VERBENA_SECRET", "", 1);
  EXPECT_THAT(Secret::load, ThrowsError(Errc::malformed, "VERBENA_SECRET"));
  EXPECT_TRUE(std::filesystem::is_empty(home_));
}

TEST(Secret, DerivesTheKeyThatItsFormatPrescribes) {
  // From Python's hashlib.blake2b, by the steps in docs/security.md.
  const Secret::Key expected = {0x5a, 0x1b, 0x7e, 0x67, 0xa1, 0xb3, 0x1e, 0x3d, 0x61, 0x62, 0xb7,
                                0x77, 0x0f, 0xd8, 0x47, 0xc7, 0x4a, 0x27, 0x35, 0xda, 0xd1, 0x2a,
                                0xea, 0x1c, 0xad, 0xca, 0x7b, 0x6c, 0x84, 0x81, 0xb2, 0x04};
  EXPECT_EQ(Secret::from_text("tiger").derive("link", std::as_bytes(std::span("abc", 3))),
            expected);
}

}  // namespace
}  // namespace verbena
