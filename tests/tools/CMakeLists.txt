verbena_add_test(harness HOST_ONLY NO_TSAN harness_test.cpp)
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

add_library(staged_devices MODULE staged_devices.cpp)
target_include_directories(staged_devices PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(staged_devices PRIVATE verbena_shm)
set_target_properties(staged_devices PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
set(python_test ${env} VERBENA=$<TARGET_FILE:verbena_cli> STAGE=$<TARGET_FILE:staged_devices>
    SANITIZED=${VERBENA_SANITIZED} ${VERBENA_PYTHON} -B)
set(doctor_test ${python_test} ${CMAKE_CURRENT_SOURCE_DIR}/doctor_test.py)
foreach(suite Devices Limits TwoHosts)
  add_test(NAME Doctor.${suite} COMMAND ${doctor_test} ${suite})
  set_tests_properties(Doctor.${suite} PROPERTIES TIMEOUT 300 SKIP_REGULAR_EXPRESSION "nothing can be staged")
endforeach()
verbena_add_guest_test(doctor ${doctor_test} OnSoftRoce)
set_tests_properties(soft-roce.doctor PROPERTIES RUN_SERIAL ON)

if(NOT VERBENA_SANITIZED)
  add_test(NAME CommandLine.ManPageAndCompletion
           COMMAND ${python_test} ${CMAKE_CURRENT_SOURCE_DIR}/generate_test.py)
  set_tests_properties(CommandLine.ManPageAndCompletion PROPERTIES TIMEOUT 300)
endif()
verbena_add_guest_test(compare_nic ${VERBENA_PYTHON} -B ${PROJECT_SOURCE_DIR}/bench/compare/nic.py
  --verbena $<TARGET_FILE:verbena_cli> --test write-bw --size 8 --rounds 1 --seconds 0.01)
