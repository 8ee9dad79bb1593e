# The shared object hides its parts, so those that are tested alone are compiled in.
set(shm ${PROJECT_SOURCE_DIR}/src/shm)
verbena_add_test(shm HOST_ONLY
  parts_test.cpp
  progress_test.cpp
  quick_post_test.cpp
  stream_pacer_test.cpp
  survival_test.cpp
  ${shm}/fabric/heap.cpp
  ${shm}/queues/stream_pacer.cpp
  ${shm}/system/copy.cpp
  ${shm}/system/fence.cpp
  ${shm}/system/group_lock.cpp
  ${shm}/system/sanitizers.cpp
  ${shm}/system/sockets.cpp)
target_link_libraries(shm_test PRIVATE verbena_test_support)

add_subdirectory(models)
