# Checked in every build, so that a release build shows a debug program on the release library.
verbena_add_test(checked checked_test.cpp unchecked_half.cpp)
target_link_libraries(checked_test PRIVATE verbena_test_support)
set_source_files_properties(checked_test.cpp PROPERTIES
  COMPILE_OPTIONS "-UNDEBUG;-g1" SKIP_PRECOMPILE_HEADERS ON)
target_compile_definitions(checked_test PRIVATE HERE="${CMAKE_CURRENT_SOURCE_DIR}")
set_source_files_properties(unchecked_half.cpp PROPERTIES COMPILE_DEFINITIONS VERBENA_CHECKED=0)

# No program can have both sanitizers, and this one does not run under emulation.
if(NOT VERBENA_SANITIZED MATCHES thread AND NOT CMAKE_CROSSCOMPILING)
  add_executable(sanitized_program sanitized_program.cpp)
  target_link_libraries(sanitized_program PRIVATE verbena::verbena)
  target_compile_options(sanitized_program PRIVATE -O0 -g1 -UNDEBUG -fsanitize=address)
  target_link_options(sanitized_program PRIVATE -fsanitize=address)
  set_target_properties(sanitized_program PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_dependencies(checked_test sanitized_program)
  set_property(SOURCE checked_test.cpp APPEND PROPERTY
    COMPILE_DEFINITIONS "SANITIZED_PROGRAM=\"$<TARGET_FILE:sanitized_program>\"")
endif()
