add_library(tierline_placement STATIC expert_roles.cc machine.cc plan.cc routing.cc topology.cc 
                                      trace_sim.cc units.cc vram_plan.cc)
target_link_libraries(tierline_placement PUBLIC tierline_io tierline_policies absl::inlined_vector
                      PRIVATE PkgConfig::hwloc)
