# The layer is header-only, and expects its Asio on the include path.

add_library(verbena_asio INTERFACE)
add_library(verbena::asio ALIAS verbena_asio)
target_link_libraries(verbena_asio INTERFACE verbena::verbena)
# Asio 1.22 looks for Clang's coroutines only in a header that has since been removed.
target_compile_definitions(verbena_asio INTERFACE ASIO_HAS_CO_AWAIT=1 ASIO_HAS_STD_COROUTINE=1)
set_target_properties(verbena_asio PROPERTIES EXPORT_NAME asio)

add_library(verbena_boost_asio INTERFACE)
add_library(verbena::boost_asio ALIAS verbena_boost_asio)
target_link_libraries(verbena_boost_asio INTERFACE verbena::verbena)
target_compile_definitions(verbena_boost_asio INTERFACE VERBENA_BOOST_ASIO)
set_target_properties(verbena_boost_asio PROPERTIES EXPORT_NAME boost_asio)
