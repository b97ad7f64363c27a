# Every file here is found by name, so that a new codec needs only its folder and its row in
# codec_table.cc. A cpu.cc is compiled once for each instruction set.
file(GLOB_RECURSE portable_sources CONFIGURE_DEPENDS *.cc)
set(per_isa_sources ${portable_sources})
list(FILTER portable_sources EXCLUDE REGEX "/cpu\\.cc$")
list(FILTER per_isa_sources INCLUDE REGEX "/cpu\\.cc$")

add_library(tierline_kernels STATIC ${portable_sources})
target_link_libraries(tierline_kernels PUBLIC tierline_options)
# Fusing a multiplication and an addition in one place and not in another would change bits.
target_compile_options(tierline_kernels PRIVATE -ffp-contract=off)
# The exact mode runs on the scalar definitions, so let the compiler vectorise them.
target_compile_options(tierline_kernels PRIVATE $<$<CONFIG:Release>:-O3>)
# Gyro's table of states is worked out at compile time.
target_compile_options(tierline_kernels PRIVATE $<$<CXX_COMPILER_ID:Clang>:-fconstexpr-steps=50000000>)

function(tierline_add_isa isa)
  add_library(tierline_kernels_${isa} OBJECT ${per_isa_sources})
  target_link_libraries(tierline_kernels_${isa} PRIVATE tierline_options PkgConfig::highway)
  target_compile_definitions(tierline_kernels_${isa} PRIVATE TIERLINE_ISA=${isa}
                                                             HWY_COMPILE_ONLY_STATIC)
  # Always optimised: inlining keeps these instructions out of functions that all code shares.
  target_compile_options(tierline_kernels_${isa} PRIVATE ${ARGN} -O2 -g1 -ffp-contract=off)
  target_sources(tierline_kernels PRIVATE $<TARGET_OBJECTS:tierline_kernels_${isa}>)
endfunction()

# The float kernels already use every register, and early scheduling makes them spill.
set_source_files_properties(plain/cpu.cc PROPERTIES COMPILE_OPTIONS
                            $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>)

file(GLOB_RECURSE gpu_sources CONFIGURE_DEPENDS *.cu)
set(TIERLINE_GPU_SOURCES ${gpu_sources} PARENT_SCOPE)
if(TIERLINE_CUDA)
  add_library(tierline_gpu_kernels STATIC ${gpu_sources})
  target_include_directories(tierline_gpu_kernels PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_options(tierline_gpu_kernels PRIVATE --expt-relaxed-constexpr --fmad=false)
  if(TIERLINE_TESTS)
    # No kernel may spill a register, or use local memory at all.
    target_compile_options(tierline_gpu_kernels PRIVATE -Xptxas=-warn-spills,-warn-lmem-usage,-Werror)
  endif()
endif()

# Highway asks for the cryptography extensions; no kernel uses them.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  set(avx2 -mavx2 -mfma -mf16c -mbmi -mbmi2 -maes -mpclmul)
  # With only 16 registers, GCC's default ordering spills and leaves long dependent chains.
  set(order "$<$<CXX_COMPILER_ID:GNU>:-fschedule-insns;-fsched-pressure;-fno-tree-reassoc>")
  tierline_add_isa(avx2 ${avx2} "${order}" -mtune=znver3)
  tierline_add_isa(avx2_vnni ${avx2} "${order}" -mavxvnni -mtune=alderlake)
  tierline_add_isa(avx512 ${avx2} -mavx512f -mavx512cd -mavx512bw -mavx512dq -mavx512vl -mavx512vbmi
                   -mavx512vnni -mtune=icelake-server)
elseif(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  tierline_add_isa(neon -march=armv8-a+crypto)
  tierline_add_isa(neon_dot -march=armv8.2-a+crypto+dotprod)
else()
  message(FATAL_ERROR "Tierline builds for x86_64 and aarch64, not ${CMAKE_SYSTEM_PROCESSOR}")
endif()
