# The test and the library above the kernels, compiled again for each sanitizer.
set(library ${PROJECT_SOURCE_DIR}/runtime/gpu/no_cuda.cc)
set(targets io policies placement runtime synth test_support test_host)
set(groups lower lower lower runtime tests tests tests)
foreach(target group IN ZIP_LISTS targets groups)
  get_target_property(sources tierline_${target} SOURCES)
  get_target_property(folder tierline_${target} SOURCE_DIR)
  list(TRANSFORM sources PREPEND ${folder}/)
  list(FILTER sources EXCLUDE REGEX "flash_next|conformance")
  list(APPEND library ${sources})
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${group})
  list(APPEND definitions $<TARGET_PROPERTY:tierline_${target},COMPILE_DEFINITIONS>)
endforeach()
set(own client.cc failing_allocation.cc stress_test.cc)
set_source_files_properties(client.cc scaling_test.cc stress_test.cc PROPERTIES UNITY_GROUP tests)

function(tierline_add_stress name)
  add_executable(${name} ${library} ${own})
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP
                                           EXPORT_COMPILE_COMMANDS OFF)
  target_compile_definitions(${name} PRIVATE ${definitions})
  target_compile_options(${name} PRIVATE ${ARGN} -Og -g1 -DXXH_NO_INLINE_HINTS=1)
  target_link_options(${name} PRIVATE ${ARGN})
  # For their dependencies and the kernels. Every other symbol is in the objects above.
  target_link_libraries(${name} PRIVATE tierline_runtime GTest::gmock_main GTest::gmock)
  # The sanitizers need their own layout of the address space.
  add_test(NAME ${name} COMMAND setarch --addr-no-randomize $<TARGET_FILE:${name}>
                                --gtest_filter=StressTest.*)
  set_tests_properties(${name} PROPERTIES TIMEOUT 900)
endfunction()

# The system's Abseil has no instrumentation, so its headers must not see that this code has.
tierline_add_stress(stress_address -fsanitize=address,undefined -fno-sanitize-recover=all
                    -U__SANITIZE_ADDRESS__ -fsanitize-coverage=trace-pc)
target_sources(stress_address PRIVATE scaling_test.cc)
add_test(NAME scaling COMMAND setarch --addr-no-randomize $<TARGET_FILE:stress_address>
                              --gtest_filter=ScalingTest.*)
set_tests_properties(scaling PROPERTIES TIMEOUT 900)

tierline_add_stress(stress_thread -fsanitize=thread)
add_library(tierline_under_tsan INTERFACE)
target_include_directories(tierline_under_tsan INTERFACE include)
target_compile_definitions(tierline_under_tsan INTERFACE TIERLINE_UNDER_TSAN)
target_link_libraries(stress_thread PRIVATE tierline_under_tsan)

# So that the linter has a command for what only those builds see.
add_library(tierline_stress_lint OBJECT EXCLUDE_FROM_ALL scaling_test.cc stress_test.cc)
target_link_libraries(tierline_stress_lint PRIVATE tierline_under_tsan tierline_test_host)

# Without a sanitizer, for long runs and for the linter.
add_executable(stress_plain EXCLUDE_FROM_ALL ${own})
target_link_libraries(stress_plain PRIVATE tierline_test_host tierline_gpu)
