# One shared object, so that the library and the preload in one process see one device.
add_library(verbena_shm SHARED
  entry/context_calls.cpp
  entry/control_table.cpp
  entry/devices.cpp
  fabric/heap.cpp
  fabric/inbox_table.cpp
  fabric/key_table.cpp
  fabric/link.cpp
  fabric/lookahead.cpp
  fabric/node.cpp
  fabric/peer.cpp
  fabric/revocation.cpp
  fabric/service.cpp
  objects/address.cpp
  objects/async_events.cpp
  objects/attributes.cpp
  objects/context.cpp
  objects/domain.cpp
  objects/memory.cpp
  queues/atomics.cpp
  queues/completion_channel.cpp
  queues/completion_queue.cpp
  queues/extended_poll.cpp
  queues/extended_post.cpp
  queues/queue_pair.cpp
  queues/queue_pair_progress.cpp
  queues/quick_post.cpp
  queues/requester.cpp
  queues/requester_issue.cpp
  queues/requester_post.cpp
  queues/responder.cpp
  queues/responder_deliver.cpp
  queues/responder_execute.cpp
  queues/send_queue.cpp
  queues/shared_receive_queue.cpp
  queues/stream_pacer.cpp
  queues/transitions.cpp
  system/copy.cpp
  system/fence.cpp
  system/group_lock.cpp
  system/sanitizers.cpp
  system/sockets.cpp)
target_include_directories(verbena_shm PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(verbena_shm PRIVATE PkgConfig::ibverbs Threads::Threads ${CMAKE_DL_LIBS})
# Merging a struct's fields into vector moves makes loads that wait for earlier stores to finish,
# and here those are stores to another core's cache.
target_compile_options(verbena_shm PRIVATE -fno-tree-slp-vectorize)
# An indirect jump costs more than the few comparisons by which a post finds its opcode. Aligned,
# a function lies across cache lines the same way however the others change.
target_compile_options(verbena_shm PRIVATE -fno-jump-tables -falign-functions=64)
# The service thread and the fork handlers must outlive any dlclose.
target_link_options(verbena_shm PRIVATE LINKER:-z,nodelete)
set_target_properties(verbena_shm PROPERTIES
  OUTPUT_NAME verbena-shm
  CXX_VISIBILITY_PRESET hidden
  VISIBILITY_INLINES_HIDDEN ON
  # As one translation unit, the data path is inlined across its files.
  UNITY_BUILD ON
  UNITY_BUILD_BATCH_SIZE 0)
