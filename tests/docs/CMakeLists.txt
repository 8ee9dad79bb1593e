verbena_add_test(manual NO_TSAN manual_test.cpp)
target_link_libraries(manual_test PRIVATE verbena_test_support)

find_package(Python3 3.11 REQUIRED)
set(python ${Python3_EXECUTABLE} -B)
add_test(NAME docs.pages COMMAND ${python} ${CMAKE_CURRENT_SOURCE_DIR}/pages_test.py)
add_test(NAME docs.tutorial COMMAND ${CMAKE_COMMAND} -E env VERBENA=$<TARGET_FILE:verbena_cli>
         TUTORIAL=$<TARGET_FILE:tutorial> ${python} ${CMAKE_CURRENT_SOURCE_DIR}/tutorial_test.py)
set_tests_properties(docs.tutorial PROPERTIES TIMEOUT 300)
