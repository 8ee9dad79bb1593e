verbena_add_test(harness HOST_ONLY harness_test.cpp)
target_link_libraries(harness_test PRIVATE verbena_harness)

find_package(Python3 3.11 REQUIRED)
set(cli_test ${CMAKE_COMMAND} -E env VERBENA=$<TARGET_FILE:verbena_cli>
    ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/cli_test.py)
foreach(suite OnDevice Options BadInput)
  add_test(NAME CommandLine.${suite} COMMAND ${cli_test} ${suite})
  set_tests_properties(CommandLine.${suite} PROPERTIES TIMEOUT 300)
endforeach()
verbena_add_guest_test(command_line ${cli_test} OnDevice)
