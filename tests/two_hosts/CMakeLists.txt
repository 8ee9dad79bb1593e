# It runs in two guests at once, so scripts/two-hosts starts it, and CTest does not.
add_executable(two_hosts_test EXCLUDE_FROM_ALL two_hosts_test.cpp)
target_link_libraries(two_hosts_test PRIVATE verbena_test_support GTest::gtest_main)
target_compile_options(two_hosts_test PRIVATE -O0)
target_precompile_headers(two_hosts_test REUSE_FROM verbena_test_headers)
set_target_properties(two_hosts_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
set_source_files_properties(two_hosts_test.cpp PROPERTIES
  COMPILE_DEFINITIONS VERBENA_PROGRAM="$<TARGET_FILE:verbena_cli>")
add_dependencies(two_hosts_test verbena_cli)
