cmake_minimum_required(VERSION 3.16)
project(consumer CXX)

find_package(verbena 0.1 REQUIRED)
add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE verbena::verbena)

if(NOT TARGET verbena::asio OR NOT TARGET verbena::boost_asio)
  message(FATAL_ERROR "the package lacks the Asio targets")
endif()
