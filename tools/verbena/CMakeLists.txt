find_package(CLI11 REQUIRED)

add_library(verbena_command STATIC command.cpp)
target_include_directories(verbena_command PUBLIC .)
target_link_libraries(verbena_command PRIVATE CLI11::CLI11)
target_compile_definitions(verbena_command PUBLIC VERBENA_VERSION="${PROJECT_VERSION}")
# Parsing flags needs no speed, and optimizing CLI11 is slow.
target_compile_options(verbena_command PRIVATE -O0)

add_subdirectory(bench/harness)

# The subcommands that only report. They need no speed, and compile fastest as one plain unit.
add_library(verbena_reports OBJECT
  devices.cpp
  doctor.cpp
  doctor/container.cpp
  doctor/drivers.cpp
  doctor/findings.cpp
  doctor/hosts_file.cpp
  doctor/peer.cpp
  doctor/ports.cpp
  doctor/process.cpp
  doctor/trial.cpp
  generate.cpp
  generate/completion.cpp
  generate/man_page.cpp)
target_include_directories(verbena_reports PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_options(verbena_reports PRIVATE -O0)
target_link_libraries(verbena_reports PRIVATE
  verbena verbena_command nlohmann_json::nlohmann_json PkgConfig::numa)
set_target_properties(verbena_reports PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

add_executable(verbena_cli
  bench.cpp
  bench/channel_tests.cpp
  bench/group_tests.cpp
  bench/messenger_tests.cpp
  bench/session.cpp
  bench/verbs_tests.cpp
  launch.cpp
  launch/rank_process.cpp
  main.cpp
  run.cpp
)
target_include_directories(verbena_cli PRIVATE ${PROJECT_SOURCE_DIR}/src)
set_target_properties(verbena_cli PROPERTIES OUTPUT_NAME verbena)
target_link_libraries(verbena_cli PRIVATE verbena verbena_harness verbena_command verbena_reports)

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_source_files_properties(run.cpp PROPERTIES
  INCLUDE_DIRECTORIES ${PROJECT_SOURCE_DIR}/src
  COMPILE_DEFINITIONS
    "VERBENA_BIN_TO_LIB=\"${bin_to_lib}\";VERBENA_PRELOAD_FILE=\"$<TARGET_FILE_NAME:verbena_preload>\"")
add_dependencies(verbena_cli verbena_preload)
