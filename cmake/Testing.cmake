find_package(GTest REQUIRED)
include(GoogleTest)

# `scripts/test --tsan` builds this, and runs the tests that are labelled tsan.
add_custom_target(tsan_programs)

# verbena_run_under_tsan(TARGET) adds a program to those, and lets it fork though it has threads.
function(verbena_run_under_tsan target)
  add_dependencies(tsan_programs ${target})
  if(VERBENA_SANITIZED MATCHES thread)
    target_link_libraries(${target} PRIVATE verbena_tsan_support)
  endif()
endfunction()

# Compiles GoogleTest's headers once for all test programs.
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/test_headers.cpp CONTENT "")
add_library(verbena_test_headers OBJECT ${PROJECT_BINARY_DIR}/test_headers.cpp)
target_link_libraries(verbena_test_headers PRIVATE GTest::gmock)
target_compile_options(verbena_test_headers PRIVATE -O0)
target_precompile_headers(verbena_test_headers PRIVATE <gmock/gmock.h> <gtest/gtest.h>
                          <array> <chrono> <future> <random> <span> <thread>)

# verbena_add_guest_test(NAME COMMAND...) adds a test that only `scripts/test --soft-roce` runs.
function(verbena_add_guest_test name)
  add_test(NAME soft-roce.${name} CONFIGURATIONS soft-roce COMMAND ${ARGN})
  set_tests_properties(soft-roce.${name} PROPERTIES LABELS soft-roce TIMEOUT 900)
endfunction()

# verbena_add_test(NAME [HOST_ONLY] [NO_TSAN] SOURCE...) makes the program NAME_test, and a CTest
# entry for each test in it. NO_TSAN leaves it out of `scripts/test --tsan`.
# The Soft-RoCE guest, where starting a process is dear, runs the program whole,
# less the cases named */shm0. HOST_ONLY keeps out of the guest what cannot use its device.
function(verbena_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "HOST_ONLY;NO_TSAN" "" "")
  add_executable(${name}_test ${arg_UNPARSED_ARGUMENTS})
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name}_test PRIVATE GTest::gmock GTest::gtest_main)
  # Test bodies gain nothing from optimization and compile three times as fast without it.
  target_compile_options(${name}_test PRIVATE -O0)
  target_precompile_headers(${name}_test REUSE_FROM verbena_test_headers)
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  if(NOT arg_NO_TSAN)
    verbena_run_under_tsan(${name}_test)
    set(labels LABELS tsan)
  endif()
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
                       PROPERTIES TIMEOUT 120 ${labels})
  if(NOT arg_HOST_ONLY)
    verbena_add_guest_test(${name} ${name}_test --gtest_filter=-*/shm0)
  endif()
endfunction()
