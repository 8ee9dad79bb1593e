# libverbena's own object files, linked again with nothing hidden, so that tests reach internals.
# A program links this or libverbena, never both.
add_library(verbena_unhidden SHARED $<TARGET_OBJECTS:verbena>)
foreach(property COMPILE_DEFINITIONS COMPILE_FEATURES INCLUDE_DIRECTORIES LINK_LIBRARIES)
  set_property(TARGET verbena_unhidden PROPERTY INTERFACE_${property}
               $<TARGET_PROPERTY:verbena,INTERFACE_${property}>)
endforeach()
get_target_property(dependencies verbena LINK_LIBRARIES)
set_target_properties(verbena_unhidden PROPERTIES
  LINK_LIBRARIES "${dependencies}"
  LINKER_LANGUAGE CXX
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_dependencies(verbena_unhidden verbena)

add_library(verbena_test_support STATIC child_process.cpp device.cpp)
target_include_directories(verbena_test_support
  PUBLIC ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(verbena_test_support PUBLIC verbena_unhidden verbena_shm GTest::gmock)
target_compile_options(verbena_test_support PRIVATE -O0)
target_precompile_headers(verbena_test_support REUSE_FROM verbena_test_headers)

add_library(verbena_tsan_support OBJECT EXCLUDE_FROM_ALL thread_sanitizer.cpp)
