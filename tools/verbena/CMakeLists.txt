find_package(CLI11 REQUIRED)

add_library(verbena_command STATIC command.cpp)
target_include_directories(verbena_command PUBLIC .)
target_link_libraries(verbena_command PRIVATE CLI11::CLI11 fmt::fmt)
target_compile_definitions(verbena_command PRIVATE VERBENA_VERSION="${PROJECT_VERSION}")
# Parsing flags needs no speed, and optimizing CLI11 is slow.
target_compile_options(verbena_command PRIVATE -O0)

add_subdirectory(bench/harness)

add_executable(verbena_cli
  bench.cpp
  bench/channel_tests.cpp
  bench/group_tests.cpp
  bench/messenger_tests.cpp
  bench/session.cpp
  bench/verbs_tests.cpp
  devices.cpp
  doctor.cpp
  launch.cpp
  launch/rank_process.cpp
  main.cpp
  run.cpp
)
target_include_directories(verbena_cli PRIVATE ${PROJECT_SOURCE_DIR}/src)
set_target_properties(verbena_cli PROPERTIES OUTPUT_NAME verbena)
target_link_libraries(verbena_cli PRIVATE verbena verbena_harness verbena_command fmt::fmt nlohmann_json::nlohmann_json)

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_source_files_properties(run.cpp PROPERTIES
  INCLUDE_DIRECTORIES ${PROJECT_SOURCE_DIR}/src
  COMPILE_DEFINITIONS
    "VERBENA_BIN_TO_LIB=\"${bin_to_lib}\";VERBENA_PRELOAD_FILE=\"$<TARGET_FILE_NAME:verbena_preload>\"")
add_dependencies(verbena_cli verbena_preload)
