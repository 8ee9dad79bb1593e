include(${PROJECT_SOURCE_DIR}/cmake/Testing.cmake)
add_subdirectory(shm/models)
