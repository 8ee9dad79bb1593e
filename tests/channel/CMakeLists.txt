add_executable(plain_peer plain_peer.c)
target_include_directories(plain_peer PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(plain_peer PRIVATE PkgConfig::ibverbs)
set_target_properties(plain_peer PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

verbena_add_test(channel
  device_view_test.cpp
  foreign_test.cpp
  listener_test.cpp
  operations_test.cpp
  peers_test.cpp
  poller_test.cpp
  scope_test.cpp)
target_link_libraries(channel_test PRIVATE verbena_test_support)
set_source_files_properties(foreign_test.cpp PROPERTIES COMPILE_DEFINITIONS
  "PLAIN_PEER=\"$<TARGET_FILE:plain_peer>\";VERBENA_PROGRAM=\"$<TARGET_FILE:verbena_cli>\"")
add_dependencies(channel_test plain_peer verbena_cli)

verbena_add_test(steady_state HOST_ONLY NO_TSAN steady_state_test.cpp)
# What it promises is of an unchecked program.
set_source_files_properties(steady_state_test.cpp PROPERTIES COMPILE_DEFINITIONS VERBENA_CHECKED=0)
target_link_libraries(steady_state_test PRIVATE verbena_test_support)

add_subdirectory(messenger)
add_subdirectory(checked)
