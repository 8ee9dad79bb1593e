set(sources
  async_event.cpp
  buffer_pool.cpp
  checked/memory.cpp
  checked/report.cpp
  checked/stack.cpp
  completion.cpp
  completion_queue.cpp
  context.cpp
  create_qp.cpp
  datagram.cpp
  descriptor.cpp
  device.cpp
  device_list.cpp
  endpoint.cpp
  environment.cpp
  extended_poll.cpp
  extensions.cpp
  failure.cpp
  feature.cpp
  flow.cpp
  fork_guard.cpp
  masked_atomic.cpp
  memory_window.cpp
  opaque_memory.cpp
  port.cpp
  qp_attributes.cpp
  queue_pair.cpp
  reachability.cpp
  region.cpp
  serialize.cpp
  shared_receive_queue.cpp)

pkg_check_modules(mlx5 IMPORTED_TARGET GLOBAL libmlx5)
option(VERBENA_WITH_MLX5 "DC queue pairs, through libmlx5" ${mlx5_FOUND})
if(VERBENA_WITH_MLX5)
  list(APPEND sources mlx5.cpp)
  target_link_libraries(verbena PRIVATE PkgConfig::mlx5)
else()
  list(APPEND sources mlx5_absent.cpp)
endif()
target_sources(verbena PRIVATE ${sources})

# These files are short and share their headers, so they compile several times faster as one.
set_source_files_properties(${sources} TARGET_DIRECTORY verbena PROPERTIES UNITY_GROUP verbs)
