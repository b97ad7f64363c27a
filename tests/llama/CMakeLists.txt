# Helpers of tests/python/test_serve*.py.
add_executable(decode_weights decode_weights.cc)
target_link_libraries(decode_weights PRIVATE tierline_io)
add_library(other_version MODULE other_version.c)

# The plug-in, the library and a GPU for the host, all on one stand-in for CUDA.
add_library(plugin_on_stand_in MODULE pretended_cuda.cc)
target_link_libraries(
  plugin_on_stand_in PRIVATE tierline_llama tierline_runtime tierline_stand_in
                             ${TIERLINE_LLAMA_BUILD}/bin/libggml.so ${TIERLINE_LLAMA_BUILD}/bin/libggml-cpu.so)
