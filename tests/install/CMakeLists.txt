# Gives clang-tidy the outside program's flags. The test builds it for itself.
add_library(install_consumer OBJECT EXCLUDE_FROM_ALL consumer/main.cpp)
target_link_libraries(install_consumer PRIVATE verbena::verbena)

# Sanitized libraries are not for installing: they load only into sanitized programs.
if(VERBENA_SANITIZED OR CMAKE_CROSSCOMPILING)
  return()
endif()

find_package(Python3 3.11 REQUIRED)
add_test(NAME Install.TheLibrariesExportTheirApiAndNothingElse
         COMMAND ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/exports_test.py
                 $<TARGET_FILE:verbena> $<TARGET_FILE:verbena_unhidden> $<TARGET_FILE:verbena_shm>)

set(suites MovedPrefix FetchContent)
if(EXISTS /etc/debian_version)
  list(APPEND suites DebianPackage)
endif()
foreach(suite ${suites})
  add_test(NAME Install.${suite}
           COMMAND ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/install_test.py ${suite})
  set_tests_properties(Install.${suite} PROPERTIES TIMEOUT 900 ENVIRONMENT
    "CXX=${CMAKE_CXX_COMPILER};BUILD=${PROJECT_BINARY_DIR};LIBDIR=${CMAKE_INSTALL_LIBDIR}")
endforeach()
# It compiles the library again, so it should start first.
set_tests_properties(Install.FetchContent PROPERTIES COST 1000)
