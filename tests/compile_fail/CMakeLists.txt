# Every error must be reported, and on the line of its misuse.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  set(error_flag -ftrack-macro-expansion=0)
else()
  set(error_flag -ferror-limit=0)
endif()

find_package(Python3 REQUIRED)
add_test(NAME CompileFail.MisusesAreRefusedAndTheirTwinsCompile
  COMMAND ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/check.py
          ${CMAKE_CURRENT_SOURCE_DIR}/misuse.cpp
          ${CMAKE_CXX_COMPILER} -std=c++23 -I${PROJECT_SOURCE_DIR}/include ${error_flag})

# Never built. It gives the file a compile command, for editors and clang-tidy.
add_library(verbena_misuse OBJECT EXCLUDE_FROM_ALL misuse.cpp)
target_link_libraries(verbena_misuse PRIVATE verbena::verbena)
