add_library(verbena_test_support STATIC child_process.cpp device.cpp)
target_include_directories(verbena_test_support
  PUBLIC ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(verbena_test_support PUBLIC verbena::verbena verbena_shm GTest::gmock)
target_compile_options(verbena_test_support PRIVATE -O0)
target_precompile_headers(verbena_test_support REUSE_FROM verbena_test_headers)
