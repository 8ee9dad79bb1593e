# How this project's own targets are compiled. None of it reaches a project that uses Verbena.

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()

set(least_GNU 16)
set(least_Clang 22)
set(least ${least_${CMAKE_CXX_COMPILER_ID}})
if(NOT least OR CMAKE_CXX_COMPILER_VERSION VERSION_LESS least)
  message(FATAL_ERROR "Verbena needs GCC ${least_GNU} or Clang ${least_Clang} at least, and this is "
                      "${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}. Set CXX.")
endif()

set(CMAKE_C_STANDARD 23)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
# There are no modules, and looking for them would preprocess every file twice.
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

# The build tree has the layout of an installation, so programs find libraries alike in both.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_BINDIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_LIBDIR})
# Some linkers would write the older kind of search path, which overrides LD_LIBRARY_PATH.
add_link_options(LINKER:--enable-new-dtags)

# Designated initializers leave out the members that keep their defaults, on purpose.
add_compile_options(-Wall -Wextra -Wconversion -Wno-missing-field-initializers)

string(TOUPPER "${CMAKE_BUILD_TYPE}" build_type)
set(VERBENA_FLAGS "${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_${build_type}}")
string(REGEX MATCH "-fsanitize[^ ]*" VERBENA_SANITIZED "${VERBENA_FLAGS}")
# g++ warns that ThreadSanitizer does not follow fences. Ours order memory between processes.
if(VERBENA_SANITIZED MATCHES thread AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  add_compile_options(-Wno-tsan)
endif()

# verbena_export_only(TARGET) hides all that the exports.map in its folder does not name.
function(verbena_export_only target)
  get_target_property(folder ${target} SOURCE_DIR)
  set(map ${folder}/exports.map)
  target_link_options(${target} PRIVATE LINKER:--version-script=${map})
  set_target_properties(${target} PROPERTIES LINK_DEPENDS ${map})
endfunction()
