#pragma once

#include <memory>
#include <string>

#include <verbena/net/secret.hpp>

#include "group/bootstrap/bootstrap.hpp"

namespace verbena::group {

/// Encrypts and authenticates what goes through a side channel that is not ours. Each round's key
/// depends on all earlier rounds, so the second proves that the first was no replay.
std::unique_ptr<Bootstrap> sealed(std::unique_ptr<Bootstrap> carrier, const Secret& secret,
                                  std::string purpose);

}  // namespace verbena::group
