cmake_minimum_required(VERSION 3.25)
project(verbena VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "RDMA for C++20, on any Linux host")

option(VERBENA_BUILD_TESTS "Build the tests, examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(VERBENA_WITH_PMIX "Join jobs under mpirun and srun, if PMIx is installed" ON)

include(GNUInstallDirs)
include(cmake/Compile.cmake)

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
pkg_check_modules(ibverbs REQUIRED IMPORTED_TARGET libibverbs)
pkg_check_modules(rdmacm REQUIRED IMPORTED_TARGET librdmacm)
pkg_check_modules(sodium REQUIRED IMPORTED_TARGET libsodium)
pkg_check_modules(numa REQUIRED IMPORTED_TARGET numa)
if(VERBENA_WITH_PMIX)
  pkg_check_modules(pmix pmix)
endif()

add_subdirectory(src)
add_subdirectory(tools/verbena)
include(cmake/Install.cmake)

if(VERBENA_BUILD_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
