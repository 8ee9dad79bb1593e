set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)

add_executable(rpc rpc.cpp)
target_link_libraries(rpc PRIVATE verbena::asio)

add_executable(heat heat.cpp)
target_link_libraries(heat PRIVATE verbena::verbena)
