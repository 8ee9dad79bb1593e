include(${PROJECT_SOURCE_DIR}/cmake/Testing.cmake)
