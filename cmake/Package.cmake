# `cpack` in the build folder makes one Debian package, of the libraries, headers and command line.

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Verbena authors")
set(CPACK_STRIP_FILES ON)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/DebianLayout.cmake)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
    "A C++23 library for RDMA, with a shared-memory device for hosts that have\nno adapter, and a command line that measures and diagnoses.")
# dpkg-shlibdeps finds the libraries. The headers and the CMake package need the rest.
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "libibverbs-dev, pkgconf")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "ibverbs-providers")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libasio-dev, rdma-core")
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)

include(CPack)
