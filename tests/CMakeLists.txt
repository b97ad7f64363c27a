find_package(GTest REQUIRED)
include(GoogleTest)

add_library(tierline_test_support STATIC kernels/multiply.cc support/checks.cc)
target_link_libraries(tierline_test_support PUBLIC tierline_io GTest::gmock_main GTest::gmock)
target_compile_definitions(tierline_test_support
                           PRIVATE TIERLINE_DEFAULT_TEST_DATA="${PROJECT_SOURCE_DIR}/../shared/data")
# Tests spend their time in the library, and compile twice as fast unoptimised.
target_compile_options(tierline_test_support INTERFACE -O0)

# A binary of its own, because it also runs under emulators.
add_executable(
  kernel_tests kernels/conformance_test.cc kernels/definition_test.cc kernels/product_test.cc
               kernels/state_hash_test.cc kernels/vector_ops_test.cc)
target_link_libraries(kernel_tests PRIVATE tierline_test_support)

add_executable(
  library_tests
  io/gguf_test.cc
  io/manifest_test.cc
  io/ngram_test.cc
  io/read_queue_test.cc
  io/safetensors_test.cc
  io/sizes_test.cc
  placement/machine_test.cc
  placement/plan_test.cc
  placement/routing_test.cc
  policies/ledger_test.cc
  runtime/device_test.cc
  runtime/host.cc
  runtime/lease_test.cc
  runtime/operations_test.cc
  runtime/placement_test.cc
  support/tiny_model.cc
  support/unruly_reader.cc
  tools/synth_test.cc)
target_link_libraries(library_tests PRIVATE tierline_test_support tierline_runtime tierline_synth)

set(discovery DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)
gtest_discover_tests(kernel_tests ${discovery} TEST_FILTER "Conformance*"
                     PROPERTIES LABELS conformance TIMEOUT 300)
gtest_discover_tests(kernel_tests ${discovery} TEST_FILTER "-Conformance*" PROPERTIES TIMEOUT 300)
gtest_discover_tests(library_tests ${discovery} PROPERTIES TIMEOUT 300)
