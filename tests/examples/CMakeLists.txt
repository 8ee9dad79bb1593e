set(rpc_test ${CMAKE_CURRENT_SOURCE_DIR}/rpc_test $<TARGET_FILE:rpc>)
add_test(NAME example.rpc COMMAND ${rpc_test})
set_tests_properties(example.rpc PROPERTIES TIMEOUT 120)
verbena_add_guest_test(example.rpc ${rpc_test})

find_package(Python3 3.11 REQUIRED)
set(programs_test ${CMAKE_COMMAND} -E env EXAMPLES=$<TARGET_FILE_DIR:copy_file>
    ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/programs_test.py)
foreach(suite CopyFile Hello KeyValue)
  add_test(NAME example.${suite} COMMAND ${programs_test} ${suite})
  set_tests_properties(example.${suite} PROPERTIES TIMEOUT 300)
endforeach()
verbena_add_guest_test(example.programs ${programs_test})

set(pingpong_test
  ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/pingpong_test.py $<TARGET_FILE:pingpong>)
add_test(NAME example.pingpong COMMAND ${pingpong_test})
verbena_add_guest_test(example.pingpong ${pingpong_test})
