find_package(GTest REQUIRED)
include(GoogleTest)

add_library(tierline_test_support STATIC support/checks.cc support/conformance.cc)
target_link_libraries(tierline_test_support PUBLIC tierline_io GTest::gmock_main GTest::gmock)
target_compile_definitions(tierline_test_support
                           PRIVATE TIERLINE_DEFAULT_TEST_DATA="${PROJECT_SOURCE_DIR}/../shared/data")
# Tests spend their time in the library, and compile twice as fast unoptimised.
target_compile_options(tierline_test_support INTERFACE -O0)

# A binary of its own, because it also runs under emulators.
add_executable(
  kernel_tests kernels/conformance_test.cc kernels/definition_test.cc kernels/encoder_test.cc
               kernels/product_test.cc kernels/state_hash_test.cc kernels/vector_ops_test.cc)
target_link_libraries(kernel_tests PRIVATE tierline_test_support)

add_library(tierline_test_host STATIC runtime/host.cc support/counting_device.cc
                                      support/split_model.cc support/tiny_model.cc support/unruly_reader.cc)
target_link_libraries(tierline_test_host PUBLIC tierline_test_support tierline_runtime tierline_synth)

add_executable(
  library_tests
  io/gguf_test.cc
  io/limits_test.cc
  io/manifest_test.cc
  io/ngram_test.cc
  io/read_queue_test.cc
  io/safetensors_test.cc
  io/sizes_test.cc
  placement/attention_test.cc
  placement/listings_test.cc
  placement/machine_test.cc
  placement/plan_test.cc
  placement/planner_test.cc
  placement/published_runs_test.cc
  placement/routing_test.cc
  placement/trace_sim_test.cc
  placement/vram_plan_test.cc
  policies/forecast_test.cc
  policies/ledger_test.cc
  policies/split_test.cc
  runtime/ahead_test.cc
  runtime/budget_test.cc
  runtime/device_test.cc
  runtime/faults_test.cc
  runtime/kv_test.cc
  runtime/lease_test.cc
  runtime/operations_test.cc
  runtime/placement_test.cc
  support/listing.cc
  support/published_runs.cc
  tools/synth_test.cc)
target_link_libraries(library_tests PRIVATE tierline_test_host tierline_gpu)

# So that the linter has a command for it where CUDA is found.
add_library(tierline_no_cuda OBJECT EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/runtime/gpu/no_cuda.cc)
target_link_libraries(tierline_no_cuda PRIVATE tierline_placement)

set(discovery DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)
gtest_discover_tests(kernel_tests ${discovery} TEST_FILTER "Conformance*"
                     PROPERTIES LABELS conformance TIMEOUT 300)
gtest_discover_tests(kernel_tests ${discovery} TEST_FILTER "-Conformance*" PROPERTIES TIMEOUT 300)
gtest_discover_tests(library_tests ${discovery} PROPERTIES TIMEOUT 300)

if(CMAKE_CROSSCOMPILING)
  return()
endif()
add_subdirectory(fuzz)
add_subdirectory(stress)
# The same tests run on a GPU, where there is one, and on the stand-in for CUDA.
add_subdirectory(cuda_stand_in)
add_library(tierline_gpu_tests OBJECT gpu/conformance_test.cc gpu/kernels_test.cc gpu/kv_test.cc
                                      gpu/rig.cc gpu/stream_host.cc gpu/tier_test.cc)
target_link_libraries(tierline_gpu_tests PUBLIC tierline_test_host)
add_executable(gpu_tests)
target_link_libraries(gpu_tests PRIVATE tierline_gpu_tests tierline_gpu)
gtest_discover_tests(gpu_tests ${discovery} PROPERTIES LABELS gpu TIMEOUT 300)
add_executable(stand_in_tests gpu/scheduler_test.cc)
target_link_libraries(stand_in_tests PRIVATE tierline_gpu_tests tierline_stand_in)
gtest_discover_tests(stand_in_tests ${discovery} TEST_PREFIX "StandIn." PROPERTIES TIMEOUT 600)
add_executable(tierline_on_stand_in)
target_link_libraries(tierline_on_stand_in PRIVATE tierline_commands tierline_stand_in)
if(TIERLINE_LLAMA_BUILD)
  add_subdirectory(llama)
endif()
