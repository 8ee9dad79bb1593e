verbena_add_test(asio asio_test.cpp)
verbena_add_test(boost_asio NO_TSAN asio_test.cpp)

foreach(library asio boost_asio)
  target_link_libraries(${library}_test PRIVATE verbena_test_support)
  target_compile_definitions(${library}_test PRIVATE HERE="${CMAKE_CURRENT_SOURCE_DIR}"
    $<TARGET_PROPERTY:verbena::${library},INTERFACE_COMPILE_DEFINITIONS>)
endforeach()
