add_subdirectory(shm)
