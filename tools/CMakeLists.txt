add_library(tierline_synth STATIC synth/blueprint.cc synth/flash_next.cc
                                  synth/flash_next_metadata.cc)
target_link_libraries(tierline_synth PUBLIC tierline_io)

add_library(tierline_kernel_cases STATIC benchmarks/gpu_case.cc benchmarks/kernel_case.cc)
target_link_libraries(tierline_kernel_cases PUBLIC tierline_runtime)

add_subdirectory(pack)

find_package(CLI11 REQUIRED)
add_library(
  tierline_commands OBJECT
  command/bench.cc
  command/bench_gpu.cc
  command/bench_machine.cc
  command/doctor.cc
  command/host_launch.cc
  command/host_memory.cc
  command/host_options.cc
  command/inspect.cc
  command/llama_flags.cc
  command/main.cc
  command/named_model.cc
  command/pack.cc
  command/plan.cc
  command/plan_report.cc
  command/plan_text.cc
  command/replay.cc
  command/replay_kv.cc
  command/replay_port.cc
  command/replay_report.cc
  command/replay_script.cc
  command/replay_workload.cc
  command/replayer.cc
  command/scenario.cc
  command/serve.cc
  command/serve_plan.cc
  command/sim.cc
  command/sim_page.cc
  command/sim_report.cc
  command/stand_in.cc
  command/svg_chart.cc
  command/sweeps.cc
  command/synth.cc
  command/terminal.cc
  command/this_machine.cc)
target_link_libraries(tierline_commands PUBLIC tierline_kernel_cases tierline_pack tierline_remote tierline_synth
                      PRIVATE CLI11::CLI11)
# These have names of their own that others of the command's files use too.
set_source_files_properties(command/inspect.cc command/plan_report.cc command/serve.cc command/sim.cc
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
add_executable(tierline_command)
target_link_libraries(tierline_command PRIVATE tierline_commands tierline_gpu)
set_target_properties(tierline_command PROPERTIES OUTPUT_NAME tierline)

add_executable(run_experts examples/run_experts.c)
target_link_libraries(run_experts PRIVATE tierline tierline_options)

if(TIERLINE_LLAMA_BUILD)
  add_subdirectory(llama)
endif()
if(TIERLINE_PYTHON)
  add_subdirectory(python)
endif()
if(TIERLINE_BENCHMARKS)
  find_package(benchmark REQUIRED)
  add_executable(tierline_benchmarks benchmarks/call_benchmarks.cc benchmarks/kernel_benchmarks.cc
                                     benchmarks/stream_benchmarks.cc)
  target_link_libraries(tierline_benchmarks PRIVATE tierline_kernel_cases tierline_synth
                                                    tierline_gpu benchmark::benchmark_main ${CMAKE_DL_LIBS})
endif()
