add_library(
  tierline_placement STATIC
  attention.cc
  catalogue.cc
  cost.cc
  expert_roles.cc
  footprints.cc
  hardware.cc
  locality.cc
  machine.cc
  machine_file.cc
  passes.cc
  plan.cc
  plan_file.cc
  planner.cc
  ram_budget.cc
  routing.cc
  sim_caches.cc
  simulator.cc
  topology.cc
  trace_sim.cc
  units.cc
  usage.cc
  vram_plan.cc)
target_link_libraries(tierline_placement PUBLIC tierline_io tierline_policies absl::inlined_vector
                      PRIVATE PkgConfig::hwloc)
