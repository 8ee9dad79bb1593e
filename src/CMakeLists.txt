add_subdirectory(shm)
if(VERBENA_BUILD_TOOLS)
  add_subdirectory(preload)
endif()

add_library(verbena SHARED error.cpp)
add_library(verbena::verbena ALIAS verbena)
target_compile_features(verbena PUBLIC cxx_std_23)
target_include_directories(verbena
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_options(verbena PRIVATE -fno-semantic-interposition -fvisibility-inlines-hidden)
# It is the program that chooses checked mode, however the library was built.
target_compile_definitions(verbena PRIVATE VERBENA_CHECKED=0)
target_link_libraries(verbena
  PUBLIC PkgConfig::ibverbs
  PRIVATE verbena_shm PkgConfig::rdmacm PkgConfig::sodium Threads::Threads
          ${CMAKE_DL_LIBS})

foreach(library verbena verbena_shm)
  verbena_export_only(${library})
  # Calls within a library go straight to their function, exported or not.
  target_link_options(${library} PRIVATE LINKER:-Bsymbolic-functions)
endforeach()

set_target_properties(verbena PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)

add_subdirectory(verbs)
add_subdirectory(net)
add_subdirectory(channel)
add_subdirectory(group)
add_subdirectory(asio)
