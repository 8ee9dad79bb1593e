#pragma once

#include <cstddef>

#include <verbena/channel/channel.hpp>

/// Compiled without checks, and linked into a program that has them.
namespace verbena::test::unchecked {

bool is_on();
std::size_t size_of_core();
Pending<Received> post_receive(Channel& channel, MutableSlices into);
Received wait(Pending<Received>& arrival);
void destroy(Buffer<int>& buffer);

}  // namespace verbena::test::unchecked
