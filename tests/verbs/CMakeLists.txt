verbena_add_test(verbs
  rc_test.cpp)
target_link_libraries(verbs_test PRIVATE verbena_test_support)
