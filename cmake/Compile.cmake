# How this project's own targets are compiled. None of it reaches a project that uses Verbena.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)

# The build tree has the layout of an installation, so programs find libraries alike in both.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_BINDIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_LIBDIR})

# Designated initializers leave out the members that keep their defaults, on purpose.
add_compile_options(-Wall -Wextra -Wconversion -Wno-missing-field-initializers)
