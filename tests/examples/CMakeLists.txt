set(rpc_test ${CMAKE_CURRENT_SOURCE_DIR}/rpc_test $<TARGET_FILE:rpc>)
add_test(NAME example.rpc COMMAND ${rpc_test})
set_tests_properties(example.rpc PROPERTIES TIMEOUT 120)
verbena_add_guest_test(example.rpc ${rpc_test})
