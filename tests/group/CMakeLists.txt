verbena_add_test(group barrier_test.cpp tally_test.cpp collectives_test.cpp hatch_test.cpp
                 hosts_test.cpp join_test.cpp multi_channel_test.cpp)
target_link_libraries(group_test PRIVATE verbena_test_support PkgConfig::numa)

add_executable(group_rank rank.cpp)
target_link_libraries(group_rank PRIVATE verbena)
set_target_properties(group_rank PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

find_package(Python3 3.11 REQUIRED)
set(launchers_test ${CMAKE_COMMAND} -E env VERBENA=$<TARGET_FILE:verbena_cli>
    LSAN_OPTIONS=suppressions=${CMAKE_CURRENT_SOURCE_DIR}/pmix_leaks.txt:print_suppressions=0
    RANK_PROGRAM=$<TARGET_FILE:group_rank> EXAMPLE=$<TARGET_FILE:heat>
    ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/launchers_test.py)
set(suites OnDevice Launch HostsFile)
if(VERBENA_WITH_PMIX AND pmix_FOUND)
  list(APPEND suites Mpirun)
endif()
foreach(suite ${suites})
  add_test(NAME Launchers.${suite} COMMAND ${launchers_test} ${suite})
  set_tests_properties(Launchers.${suite} PROPERTIES TIMEOUT 300)
endforeach()
verbena_add_guest_test(launchers ${launchers_test} OnDevice)
