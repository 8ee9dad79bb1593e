verbena_add_test(harness HOST_ONLY harness_test.cpp)
target_link_libraries(harness_test PRIVATE verbena_harness)

# The one that the scripts install. A version manager's stand-in starts slowly in the guest.
find_program(VERBENA_PYTHON python3 HINTS /usr/bin REQUIRED)
set(env ${CMAKE_COMMAND} -E env)
set(cli_test VERBENA=$<TARGET_FILE:verbena_cli>
    ${VERBENA_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/cli_test.py)
foreach(suite OnDevice Options BadInput)
  add_test(NAME CommandLine.${suite} COMMAND ${env} ${cli_test} ${suite})
  set_tests_properties(CommandLine.${suite} PROPERTIES TIMEOUT 300)
endforeach()
verbena_add_guest_test(command_line ${env} VERBENA_DEVICE=rxe0 ${cli_test} OnDevice)
