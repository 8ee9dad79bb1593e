set(sources
  buffer_pool.cpp
  completion.cpp
  completion_queue.cpp
  context.cpp
  create_qp.cpp
  descriptor.cpp
  device.cpp
  device_list.cpp
  endpoint.cpp
  environment.cpp
  failure.cpp
  feature.cpp
  mlx5.cpp
  port.cpp
  qp_attributes.cpp
  queue_pair.cpp
  reachability.cpp
  region.cpp
  serialize.cpp)
target_sources(verbena PRIVATE ${sources})

# These files are short and share their headers, so they compile several times faster as one.
set_source_files_properties(${sources} TARGET_DIRECTORY verbena PROPERTIES UNITY_GROUP verbs)
