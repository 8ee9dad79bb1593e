// Preloaded into `verbena doctor`, so that the embedded device imitates troubled ones.
//
// Each line of STAGED_DEVICES is a device: its name, then settings such as "state 1 gid 3 2 ::1".
// Numbers are those of libibverbs' enumerations.

#include <arpa/inet.h>

#include <cstdlib>
#include <sstream>
#include <string>
#include <vector>

#include "shm/device.hpp"

namespace {

template <class Number>
void read_number(std::istream& words, Number& into) {
  int number = 0;
  words >> number;
  into = static_cast<Number>(number);
}

ibv_gid_entry read_gid(std::istream& words) {
  ibv_gid_entry entry{.port_num = 1};
  std::string address;
  words >> entry.gid_index >> entry.gid_type >> address;
  if (::inet_pton(AF_INET6, address.c_str(), entry.gid.raw) != 1) std::abort();
  return entry;
}

verbena::shm::Settings read_device(const std::string& line) {
  std::istringstream words(line);
  verbena::shm::Settings device;
  words >> device.name;
  device.sysfs_path = "/sys/staged/" + device.name;
  for (std::string key; words >> key;) {
    if (key == "state") read_number(words, device.port_state);
    if (key == "link") read_number(words, device.link_layer);
    if (key == "transport") read_number(words, device.transport);
    if (key == "mtu") read_number(words, device.mtu);
    if (key == "pins") read_number(words, device.pins_memory);
    if (key == "fail_after") read_number(words, device.fail_after);
    if (key == "gid") device.gids.push_back(read_gid(words));
  }
  return device;
}

[[gnu::constructor]] void stage() {
  const char* text = std::getenv("STAGED_DEVICES");
  std::istringstream lines(text != nullptr ? text : "");
  std::vector<verbena::shm::Settings> devices;
  for (std::string line; std::getline(lines, line);) devices.push_back(read_device(line));
  devices.emplace_back();
  verbena::shm::set_devices(devices);
}

}  // namespace
