# find_package(verbena) gives the target verbena::verbena.
include(CMakeFindDependencyMacro)
find_dependency(PkgConfig)

pkg_check_modules(ibverbs QUIET IMPORTED_TARGET libibverbs)
if(NOT ibverbs_FOUND)
  set(verbena_FOUND FALSE)
  set(verbena_NOT_FOUND_MESSAGE "Verbena needs libibverbs and its headers (Debian: libibverbs-dev).")
  return()
endif()

include(${CMAKE_CURRENT_LIST_DIR}/verbena-targets.cmake)
