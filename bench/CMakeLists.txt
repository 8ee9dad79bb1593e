add_custom_target(bench_peers)

# verbena_add_peer(NAME SOURCE...) makes bench/NAME, which takes the arguments of `verbena bench`.
function(verbena_add_peer name)
  add_executable(bench_${name} ${ARGN})
  target_link_libraries(bench_${name} PRIVATE verbena_harness)
  set_target_properties(bench_${name} PROPERTIES OUTPUT_NAME ${name}
                        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
  add_dependencies(bench_peers bench_${name})
endfunction()

set(shm_system ${PROJECT_SOURCE_DIR}/src/shm/system)
verbena_add_peer(ring ring.cpp ${shm_system}/copy.cpp ${shm_system}/sanitizers.cpp)
target_include_directories(bench_ring PRIVATE ${PROJECT_SOURCE_DIR}/src)

verbena_add_peer(asio asio.cpp)
target_link_libraries(bench_asio PRIVATE verbena::asio)

# scripts/compare sets ucx_DIR. Only it and scripts/lint need UCX, so nothing else builds this.
find_package(ucx CONFIG QUIET)
if(ucx_FOUND)
  verbena_add_peer(ucx ucx.cpp)
  target_link_libraries(bench_ucx PRIVATE ucx::ucp ucx::ucs)
  set_target_properties(bench_ucx PROPERTIES EXCLUDE_FROM_ALL ON)
endif()

# Likewise. It is built with Debian's headers, and scripts/compare may load a newer library.
pkg_check_modules(libfabric QUIET IMPORTED_TARGET libfabric)
if(libfabric_FOUND)
  verbena_add_peer(libfabric libfabric.cpp)
  target_link_libraries(bench_libfabric PRIVATE PkgConfig::libfabric)
  set_target_properties(bench_libfabric PROPERTIES EXCLUDE_FROM_ALL ON)
endif()

add_executable(bench_instructions instructions.cpp)
target_link_libraries(bench_instructions PRIVATE verbena)
set_target_properties(bench_instructions PROPERTIES OUTPUT_NAME instructions
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)

add_executable(bench_verbs_overhead verbs_overhead.cpp c_loop.c)
target_link_libraries(bench_verbs_overhead PRIVATE verbena)
set_target_properties(bench_verbs_overhead PROPERTIES OUTPUT_NAME verbs_overhead
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)

find_package(benchmark REQUIRED)
add_executable(bench_pool pool.cpp)
target_link_libraries(bench_pool PRIVATE verbena benchmark::benchmark)
set_target_properties(bench_pool PROPERTIES OUTPUT_NAME pool
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)

pkg_check_modules(ompi QUIET IMPORTED_TARGET ompi-c)
if(ompi_FOUND)
  verbena_add_peer(open_mpi open_mpi.cpp)
  target_link_libraries(bench_open_mpi PRIVATE PkgConfig::ompi)
  target_compile_definitions(bench_open_mpi PRIVATE OMPI_SKIP_MPICXX)
  set_target_properties(bench_open_mpi PROPERTIES EXCLUDE_FROM_ALL ON)
endif()

# scripts/survey builds it.
add_executable(bench_survey EXCLUDE_FROM_ALL
  survey/asio.cpp survey/control.cpp survey/many.cpp survey/side.cpp survey/survey.cpp
  survey/transfers.cpp)
target_include_directories(bench_survey PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(bench_survey PRIVATE verbena::asio verbena_harness nlohmann_json::nlohmann_json)
set_target_properties(bench_survey PROPERTIES OUTPUT_NAME survey
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
