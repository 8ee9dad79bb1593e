#pragma once

#include <vector>

#include "harness/test.hpp"

/// Each family of tests has a file of its own, a line here and a line in bench.cpp.
namespace verbena::bench {

std::vector<Test> channel_tests();
std::vector<Test> verbs_tests();
std::vector<Test> group_tests();
std::vector<Test> messenger_tests();

}  // namespace verbena::bench
