set(group_sources
  barrier.cpp
  collectives.cpp
  join.cpp
  mesh/mesh.cpp
  mesh/mesh_letters.cpp
  mesh/scratch.cpp
  mesh/team.cpp
  mesh/team_failure.cpp
  mesh/transfer.cpp
  node.cpp)
set(group_setup_sources
  bootstrap/bootstrap.cpp
  bootstrap/frames.cpp
  bootstrap/rendezvous_guest.cpp
  bootstrap/rendezvous_root.cpp
  bootstrap/sealed.cpp
  card.cpp
  multi_channel.cpp
  multi_scope.cpp
  numa.cpp
  peer_span.cpp
  ranks.cpp
  tally.cpp)
target_sources(verbena PRIVATE ${group_sources} ${group_setup_sources} combine.cpp hosts.cpp)
target_link_libraries(verbena PRIVATE nlohmann_json::nlohmann_json PkgConfig::numa)

# One unit lets a barrier inline the mesh's data path.
set_source_files_properties(${group_sources} TARGET_DIRECTORY verbena PROPERTIES UNITY_GROUP group)
set_source_files_properties(${group_setup_sources} TARGET_DIRECTORY verbena
                            PROPERTIES UNITY_GROUP group_setup)
# Its loops must be vectorized, comparisons included.
set_source_files_properties(combine.cpp TARGET_DIRECTORY verbena
                            PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")

if(VERBENA_WITH_PMIX AND pmix_FOUND)
  target_sources(verbena PRIVATE bootstrap/pmix.cpp)
  # Not its imported target, whose flags would fix PMIx's folder in the installed library.
  target_include_directories(verbena SYSTEM PRIVATE ${pmix_INCLUDE_DIRS})
  target_link_libraries(verbena PRIVATE ${pmix_LINK_LIBRARIES})
else()
  target_sources(verbena PRIVATE bootstrap/without_pmix.cpp)
endif()
