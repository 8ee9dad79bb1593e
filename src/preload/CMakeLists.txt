# What `verbena run` preloads. It opens the real libibverbs and librdmacm when it first needs them.
add_library(verbena_preload SHARED
  cm/address.cpp
  cm/address_info.cpp
  cm/connection.cpp
  cm/connection_exports.cpp
  cm/connection_queue_pair.cpp
  cm/events.cpp
  cm/hub.cpp
  cm/id.cpp
  cm/id_queues.cpp
  cm/object_exports.cpp
  cm/port.cpp
  cm/twin.cpp
  derived_verbs.cpp
  options.cpp
  real.cpp
  verbs_exports.cpp)
target_include_directories(verbena_preload PRIVATE ${PROJECT_SOURCE_DIR}/src ${ibverbs_INCLUDE_DIRS})
target_link_libraries(verbena_preload PRIVATE verbena_shm Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(verbena_preload PRIVATE LINKER:-z,nodelete)
# Or a symbol that the device hides would be missed only at its first call. Clang leaves a
# sanitizer's own symbols to the program.
if(NOT VERBENA_SANITIZED)
  target_link_options(verbena_preload PRIVATE LINKER:-z,defs)
endif()
verbena_export_only(verbena_preload)
set_target_properties(verbena_preload PROPERTIES
  OUTPUT_NAME verbena-preload
  UNITY_BUILD ON
  UNITY_BUILD_BATCH_SIZE 0)
# It undefines macros of <infiniband/verbs.h> that the other files use.
set_source_files_properties(verbs_exports.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
