# Linked ahead of the real libraries, the preload takes their calls just as when it is preloaded.
pkg_check_modules(rdmacm REQUIRED IMPORTED_TARGET librdmacm)
verbena_add_test(preload connection_manager_test.cpp verbena_program_test.cpp verbs_exports_test.cpp)
target_link_libraries(preload_test PRIVATE
  verbena_preload verbena_test_support PkgConfig::rdmacm PkgConfig::ibverbs)

# Debian's Python, which has pyverbs.
find_program(VERBENA_SYSTEM_PYTHON python3 PATHS /usr/bin NO_DEFAULT_PATH REQUIRED)
set(run_test ${VERBENA_SYSTEM_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/run_test.py
    $<TARGET_FILE:verbena_cli> $<TARGET_FILE:verbena_preload>)

foreach(group CommandLine Exports Options VerbsExamples CmExamples Perftest Qperf RdmaCoreSuite)
  add_test(NAME run.${group} COMMAND ${run_test} ${group})
  set_tests_properties(run.${group} PROPERTIES TIMEOUT 300 SKIP_RETURN_CODE 77)
endforeach()
# Both sides of these spin.
set_tests_properties(run.Perftest run.Qperf PROPERTIES PROCESSORS 2)
verbena_add_guest_test(run ${run_test} BesideSoftRoce)
