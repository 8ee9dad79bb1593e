set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)

add_executable(rpc rpc.cpp)
target_link_libraries(rpc PRIVATE verbena::asio)

foreach(example heat hello tutorial)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE verbena::verbena)
endforeach()

foreach(example copy_file key_value)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE verbena::verbena PkgConfig::sodium)
endforeach()

add_executable(pingpong pingpong.cpp)
target_link_libraries(pingpong PRIVATE verbena::verbena)
