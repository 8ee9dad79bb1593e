# Gives clang-tidy the outside program's flags. The test builds it for itself.
add_library(install_consumer OBJECT EXCLUDE_FROM_ALL consumer/main.cpp)
target_link_libraries(install_consumer PRIVATE verbena::verbena)

# Sanitized libraries are not for installing: they load only into sanitized programs.
string(TOUPPER "${CMAKE_BUILD_TYPE}" build_type)
if(NOT "${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_${build_type}}" MATCHES -fsanitize)
  find_package(Python3 3.11 REQUIRED)
  add_test(NAME Install.TheLibrariesExportTheirApiAndNothingElse
           COMMAND ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/exports_test.py
                   $<TARGET_FILE:verbena> $<TARGET_FILE:verbena_unhidden> $<TARGET_FILE:verbena_shm>)
  add_test(NAME Install.AnOutsideProgramBuildsAndRunsFromAMovedPrefix
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/install_test ${PROJECT_BINARY_DIR} ${CMAKE_INSTALL_LIBDIR})
  set_tests_properties(Install.AnOutsideProgramBuildsAndRunsFromAMovedPrefix PROPERTIES
    ENVIRONMENT CXX=${CMAKE_CXX_COMPILER} TIMEOUT 300)
endif()
