add_library(tierline_synth STATIC synth/blueprint.cc synth/flash_next.cc
                                  synth/flash_next_metadata.cc)
target_link_libraries(tierline_synth PUBLIC tierline_io)

add_library(tierline_kernel_cases STATIC benchmarks/kernel_case.cc)
target_link_libraries(tierline_kernel_cases PUBLIC tierline_runtime)

find_package(CLI11 REQUIRED)
pkg_check_modules(xxhash REQUIRED libxxhash)
add_executable(
  tierline_command
  command/bench.cc
  command/doctor.cc
  command/inspect.cc
  command/main.cc
  command/replay.cc
  command/replay_script.cc
  command/replay_workload.cc
  command/replayer.cc
  command/synth.cc
  command/terminal.cc)
target_link_libraries(tierline_command PRIVATE tierline_kernel_cases tierline_synth CLI11::CLI11
                                               nlohmann_json::nlohmann_json)
set_target_properties(tierline_command PROPERTIES OUTPUT_NAME tierline)

add_executable(run_experts examples/run_experts.c)
target_link_libraries(run_experts PRIVATE tierline tierline_options)

if(TIERLINE_PYTHON)
  add_subdirectory(python)
endif()
if(TIERLINE_BENCHMARKS)
  find_package(benchmark REQUIRED)
  add_executable(tierline_benchmarks benchmarks/call_benchmarks.cc benchmarks/kernel_benchmarks.cc)
  target_link_libraries(tierline_benchmarks PRIVATE tierline_kernel_cases tierline_synth
                                                    benchmark::benchmark_main ${CMAKE_DL_LIBS})
endif()
