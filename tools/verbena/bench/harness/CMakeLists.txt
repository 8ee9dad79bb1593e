# What `verbena bench` shares with the programs in bench/. It knows nothing of any one library.
add_library(verbena_harness STATIC group_test.cpp measure.cpp partner.cpp payload.cpp report.cpp subcommand.cpp)
target_include_directories(verbena_harness PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(verbena_harness PUBLIC verbena_command
                      PRIVATE nlohmann_json::nlohmann_json)
