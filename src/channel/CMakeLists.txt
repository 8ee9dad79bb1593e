target_sources(verbena PRIVATE
  batch.cpp
  channel.cpp
  checked.cpp
  cm_connect.cpp
  cm_listen.cpp
  core_end.cpp
  core_open.cpp
  core_post.cpp
  core_wait.cpp
  poller.cpp
  reactor.cpp
  scope.cpp
  setup.cpp
  tcp_setup.cpp)

add_subdirectory(messenger)
