# scripts/fuzz builds this with Clang. It takes only the files that hold parsers. Their other
# functions call on the rest of the library, which is left unresolved: reaching one is a crash.
set(parsers
  channel/messenger/frame_parser.cpp
  channel/messenger/wire.cpp
  error.cpp
  group/bootstrap/frames.cpp
  group/bootstrap/sealed.cpp
  group/card.cpp
  group/peer_span.cpp
  net/address.cpp
  net/cipher.cpp
  net/secret.cpp
  net/session.cpp
  verbs/endpoint.cpp
  verbs/environment.cpp
  verbs/failure.cpp
  verbs/port.cpp
  verbs/serialize.cpp)
list(TRANSFORM parsers PREPEND ${PROJECT_SOURCE_DIR}/src/)
set(targets bootstrap.cpp handshake.cpp main.cpp messenger.cpp records.cpp)

add_executable(verbena_fuzz EXCLUDE_FROM_ALL ${parsers} ${targets})
set_source_files_properties(${parsers} PROPERTIES UNITY_GROUP parsers)
set_source_files_properties(${targets} PROPERTIES UNITY_GROUP targets)
set_target_properties(verbena_fuzz PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
target_include_directories(verbena_fuzz PRIVATE
  ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
target_compile_definitions(verbena_fuzz PRIVATE VERBENA_CHECKED=0)
target_link_options(verbena_fuzz PRIVATE -fsanitize=fuzzer -no-pie -Wl,--unresolved-symbols=ignore-all)
target_link_libraries(verbena_fuzz PRIVATE PkgConfig::ibverbs PkgConfig::sodium)
