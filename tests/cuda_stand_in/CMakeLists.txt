# The real kernels and the real CUDA glue, compiled for the CPU. Link this in place of tierline_gpu.
find_package(Boost REQUIRED COMPONENTS context)

# Nothing here uses Abseil, whose containers cannot be half instrumented.
add_library(tierline_stand_in_kernels STATIC ${TIERLINE_GPU_SOURCES} memory.cc streams.cc threads.cc)
set_target_properties(tierline_stand_in_kernels PROPERTIES UNITY_BUILD OFF)
target_include_directories(tierline_stand_in_kernels BEFORE PUBLIC include)
target_link_libraries(tierline_stand_in_kernels PRIVATE tierline_kernels Boost::context)
target_compile_options(tierline_stand_in_kernels PRIVATE -fsanitize=address -g1 -ffp-contract=off
                                                         -Wno-unknown-pragmas)
target_link_options(tierline_stand_in_kernels INTERFACE -fsanitize=address)
set_source_files_properties(
  ${TIERLINE_GPU_SOURCES} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS
  "-xc++;-include;${CMAKE_CURRENT_SOURCE_DIR}/include/kernels/gpu/instructions.h")

add_library(tierline_stand_in OBJECT ${PROJECT_SOURCE_DIR}/runtime/gpu/cuda_gpu.cc)
target_link_libraries(tierline_stand_in PUBLIC tierline_stand_in_kernels tierline_placement)
