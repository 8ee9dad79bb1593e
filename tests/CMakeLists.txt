include(${PROJECT_SOURCE_DIR}/cmake/Testing.cmake)

add_subdirectory(support)
add_subdirectory(install)
add_subdirectory(tools)
add_subdirectory(verbs)
add_subdirectory(shm)
add_subdirectory(preload)
add_subdirectory(asio)
