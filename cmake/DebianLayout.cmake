# CPack runs this on the installed files, to put them where Debian looks.

set(share ${CPACK_TEMPORARY_DIRECTORY}${CPACK_PACKAGING_INSTALL_PREFIX}/share)
file(RENAME ${share}/doc/verbena/LICENSE ${share}/doc/verbena/copyright)
if(EXISTS ${share}/zsh)
  file(RENAME ${share}/zsh/site-functions ${share}/zsh/vendor-completions)
  execute_process(COMMAND gzip -9n ${share}/man/man1/verbena.1 COMMAND_ERROR_IS_FATAL ANY)
endif()
