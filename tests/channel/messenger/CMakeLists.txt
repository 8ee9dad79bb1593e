verbena_add_test(messenger
  messages_test.cpp
  peers_test.cpp
  wire_test.cpp)
target_link_libraries(messenger_test PRIVATE verbena_test_support)
