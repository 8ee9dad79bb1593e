set(sources
  acceptor.cpp
  address.cpp
  cipher.cpp
  cm.cpp
  dialer.cpp
  event_set.cpp
  link.cpp
  lookup.cpp
  secret.cpp
  session.cpp
  socket.cpp)
target_sources(verbena PRIVATE ${sources})
set_source_files_properties(${sources} TARGET_DIRECTORY verbena PROPERTIES UNITY_GROUP net)
