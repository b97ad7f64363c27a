add_library(
  tierline_runtime STATIC
  api_call.cc
  budget_keeper.cc
  c_api.cc
  device.cc
  executor.cc
  expert_pass.cc
  experts.cc
  gpu/card.cc
  gpu/doorbell.cc
  gpu/expert_waves.cc
  gpu/gpu_calls.cc
  gpu/gpu_tier.cc
  gpu/gpu_timeline.cc
  gpu/host_steps.cc
  gpu/launcher.cc
  gpu/mailbox.cc
  gpu/open_gpus.cc
  gpu/self_check.cc
  gpu/vram_cache.cc
  gpu/workbench.cc
  kv/c_api.cc
  kv/pages.cc
  kv/parking.cc
  kv/store.cc
  kv/tier.cc
  lease.cc
  lease_api.cc
  lookahead.cc
  matmul.cc
  model.cc
  options.cc
  product_list.cc
  routing_log.cc
  rows.cc
  slots.cc
  table_cache.cc
  team.cc
  unit_cache.cc
  unit_stream.cc
  weight_store.cc)
target_include_directories(tierline_runtime PUBLIC include)
target_compile_definitions(tierline_runtime PRIVATE TIERLINE_VERSION="${PROJECT_VERSION}")
target_link_libraries(tierline_runtime PUBLIC tierline_placement absl::time PRIVATE TBB::tbb)

# The runtime leaves OpenGpu to this library, or to the tests' stand-in for it.
if(TIERLINE_CUDA)
  add_library(tierline_gpu OBJECT gpu/cuda_gpu.cc)
  target_link_libraries(tierline_gpu PUBLIC tierline_gpu_kernels CUDA::cudart_static)
else()
  add_library(tierline_gpu OBJECT gpu/no_cuda.cc)
endif()
target_link_libraries(tierline_gpu PUBLIC tierline_placement)

# What hosts link: the C API and nothing else.
add_library(tierline SHARED include/tierline/tierline.h)
add_library(tierline::tierline ALIAS tierline)
target_include_directories(tierline PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(tierline PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,tierline_runtime> tierline_gpu)
target_link_options(tierline PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
                    LINKER:--no-undefined)
set_target_properties(tierline PROPERTIES LINKER_LANGUAGE CXX VERSION ${PROJECT_VERSION}
                                          SOVERSION ${PROJECT_VERSION_MAJOR})
