verbena_add_test(verbs
  completion_test.cpp
  extended_test.cpp
  memory_test.cpp
  rc_failure_test.cpp
  rc_test.cpp
  transport_test.cpp
  window_test.cpp)
target_link_libraries(verbs_test PRIVATE verbena_test_support)

find_package(rapidcheck REQUIRED)
verbena_add_test(verbs_model NO_TSAN model_test.cpp)
target_link_libraries(verbs_model_test PRIVATE verbena_test_support rapidcheck)

verbena_add_test(verbs_host HOST_ONLY NO_TSAN device_test.cpp driver_test.cpp value_test.cpp)
target_link_libraries(verbs_host_test PRIVATE verbena_test_support PkgConfig::sodium)
if(VERBENA_WITH_MLX5)
  set_source_files_properties(driver_test.cpp PROPERTIES COMPILE_OPTIONS -DVERBENA_WITH_MLX5)
endif()
