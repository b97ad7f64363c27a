# `make fuzz` builds these with Clang. In other trees they only give the linter its commands.
foreach(name gguf parked_kv routing safetensors settings)
  add_executable(fuzz_${name} EXCLUDE_FROM_ALL ${name}.cc)
  target_link_libraries(fuzz_${name} PRIVATE tierline_fuzz_support tierline_gpu)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  list(APPEND fuzzers fuzz_${name})
endforeach()
add_library(tierline_fuzz_support STATIC EXCLUDE_FROM_ALL fuzz_target.cc model_files.cc)
target_link_libraries(tierline_fuzz_support PUBLIC tierline_test_host)
add_custom_target(fuzzers DEPENDS ${fuzzers})

# No input reaches the vector kernels, and they would take most of the build's time.
get_directory_property(kernels DIRECTORY ${PROJECT_SOURCE_DIR}/kernels BUILDSYSTEM_TARGETS)
list(FILTER kernels INCLUDE REGEX "^tierline_kernels_")
if(CMAKE_BUILD_TYPE STREQUAL Fuzz)
  set_property(TARGET ${kernels} APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize=all)
endif()
