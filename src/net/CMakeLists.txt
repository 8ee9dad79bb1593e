target_sources(verbena PRIVATE
  acceptor.cpp
  address.cpp
  cipher.cpp
  cm.cpp
  dialer.cpp
  event_set.cpp
  link.cpp
  secret.cpp
  session.cpp
  socket.cpp)
