include(CMakePackageConfigHelpers)

# Before 1.0, each minor version may break the ABI. All paths are relative, so a prefix can move.
set(libraries verbena verbena_shm)
if(VERBENA_BUILD_TOOLS)
  list(APPEND libraries verbena_preload)
endif()
set_target_properties(${libraries} PROPERTIES
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
  INSTALL_RPATH $ORIGIN)

install(TARGETS ${libraries} EXPORT verbena-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS verbena_asio verbena_boost_asio EXPORT verbena-targets)
install(DIRECTORY include/verbena TYPE INCLUDE)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/verbena)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/verbena)
install(EXPORT verbena-targets NAMESPACE verbena:: DESTINATION ${package_folder})
write_basic_package_version_file(verbena-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/verbena-config.cmake ${PROJECT_BINARY_DIR}/verbena-config-version.cmake
        DESTINATION ${package_folder})

file(RELATIVE_PATH pc_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/verbena.pc.in verbena.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/verbena.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(NOT VERBENA_BUILD_TOOLS)
  return()
endif()

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(verbena_cli PROPERTIES INSTALL_RPATH $ORIGIN/${bin_to_lib})
install(TARGETS verbena_cli)

# Installs what `verbena generate KIND` prints as FOLDER/NAME. It runs only then, since mold returns
# while the program that it has linked is still open for writing.
function(verbena_install_generated kind folder name)
  string(CONFIGURE [[
    cmake_path(APPEND CMAKE_INSTALL_PREFIX "@folder@" OUTPUT_VARIABLE folder)
    set(file "$ENV{DESTDIR}${folder}/@name@")
    message(STATUS "Installing: ${file}")
    execute_process(COMMAND "$<TARGET_FILE:verbena_cli>" generate @kind@ OUTPUT_FILE "${file}"
                    COMMAND_ERROR_IS_FATAL ANY)
    file(CHMOD "${file}" PERMISSIONS OWNER_READ OWNER_WRITE GROUP_READ WORLD_READ)
    list(APPEND CMAKE_INSTALL_MANIFEST_FILES "${folder}/@name@")
  ]] code @ONLY)
  install(DIRECTORY DESTINATION ${folder})
  install(CODE "${code}")
endfunction()

if(NOT CMAKE_CROSSCOMPILING)
  verbena_install_generated(man ${CMAKE_INSTALL_MANDIR}/man1 verbena.1)
  verbena_install_generated(bash ${CMAKE_INSTALL_DATADIR}/bash-completion/completions verbena)
  verbena_install_generated(fish ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d verbena.fish)
  verbena_install_generated(zsh ${CMAKE_INSTALL_DATADIR}/zsh/site-functions _verbena)
endif()
