#pragma once

#include <memory>

#include "group/bootstrap/bootstrap.hpp"

namespace verbena::group {

/// Through the PMIx server that started this process. Throws if this build has no PMIx.
std::unique_ptr<Bootstrap> pmix_bootstrap();

}  // namespace verbena::group
