#include "group/bootstrap/pmix.hpp"
#include "verbs/failure.hpp"

namespace verbena::group {

std::unique_ptr<Bootstrap> pmix_bootstrap() {
  detail::fail(Errc::unsupported, join_operation,
               "the launcher offers PMIx, but Verbena was built without it",
               "Install libpmix-dev and build Verbena again, or use a hosts file.");
}

}  // namespace verbena::group
