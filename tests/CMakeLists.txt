find_package(GTest REQUIRED)
include(GoogleTest)

# verbena_add_test(NAME SOURCE...) makes the program NAME_test, and a CTest entry for each test in it.
function(verbena_add_test name)
  add_executable(${name}_test ${ARGN})
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name}_test PRIVATE GTest::gmock GTest::gtest_main)
  # Test bodies gain nothing from optimization and compile three times as fast without it.
  target_compile_options(${name}_test PRIVATE -O0)
  target_precompile_headers(${name}_test PRIVATE <gmock/gmock.h> <gtest/gtest.h>)
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 120)
endfunction()
