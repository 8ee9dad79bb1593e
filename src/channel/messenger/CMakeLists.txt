set(sources
  core.cpp
  frame_parser.cpp
  link.cpp
  messenger.cpp
  pending_message.cpp
  receiver.cpp
  sender.cpp
  wire.cpp)
target_sources(verbena PRIVATE ${sources})

# As one unit, the calls between them are inlined.
set_source_files_properties(${sources} TARGET_DIRECTORY verbena PROPERTIES UNITY_GROUP messenger)
