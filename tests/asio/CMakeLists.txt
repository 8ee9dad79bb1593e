foreach(library asio boost_asio)
  verbena_add_test(${library} asio_test.cpp)
  target_link_libraries(${library}_test PRIVATE verbena::${library} verbena_test_support)
endforeach()
