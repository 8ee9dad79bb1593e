add_executable(fault_run
  plan.cpp
  player.cpp
  referee.cpp
  verbs_traffic.cpp
  channel_traffic.cpp
  group_traffic.cpp
  asio_traffic.cpp)
target_include_directories(fault_run PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(fault_run PRIVATE verbena::asio)
target_compile_options(fault_run PRIVATE -O0)
set_target_properties(fault_run PROPERTIES
  UNITY_BUILD ON
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

# Each pair of a workload and a fault, once.
add_test(NAME FaultRun.Quick COMMAND fault_run 77)
set_tests_properties(FaultRun.Quick PROPERTIES TIMEOUT 300 LABELS tsan)
verbena_run_under_tsan(fault_run)
# A freeze under revocation, a death behind a fork, and a pause.
verbena_add_guest_test(fault_run fault_run 3 3 24)

verbena_add_test(faults HOST_ONLY host_test.cpp limits_test.cpp)
target_link_libraries(faults_test PRIVATE verbena_test_support)
# One test stores to a posted receive on purpose, to see whose pages those are after a fork.
target_compile_definitions(faults_test PRIVATE VERBENA_CHECKED=0)
set_target_properties(faults_test PROPERTIES UNITY_BUILD ON)
# The other cases are about shm0.
verbena_add_guest_test(faults faults_test --gtest_filter=*/rxe0)
