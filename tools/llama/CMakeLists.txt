# The plug-in, for the llama.cpp that TIERLINE_LLAMA_BUILD holds. Its hook tables are in headers that
# are not installed, so it needs that build's own source.
load_cache(${TIERLINE_LLAMA_BUILD} READ_WITH_PREFIX host_ ggml_SOURCE_DIR)
set(host_bin ${TIERLINE_LLAMA_BUILD}/bin)
if(NOT EXISTS ${host_bin}/libggml-base.so OR NOT EXISTS ${host_bin}/llama-server)
  message(FATAL_ERROR "${TIERLINE_LLAMA_BUILD} must be a build of llama-server with shared libraries")
endif()
add_library(ggml_headers INTERFACE)
target_include_directories(ggml_headers SYSTEM INTERFACE ${host_ggml_SOURCE_DIR}/include
                                                         ${host_ggml_SOURCE_DIR}/src)

file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/version.c [[
#include <stdio.h>
const char *ggml_version(void), *ggml_commit(void);
int main(void) { printf("%s %s", ggml_version(), ggml_commit()); }
]])
try_run(status built ${CMAKE_CURRENT_BINARY_DIR} ${CMAKE_CURRENT_BINARY_DIR}/version.c
        LINK_LIBRARIES ${host_bin}/libggml-base.so RUN_OUTPUT_VARIABLE version)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${host_bin}/libggml-base.so)

add_library(
  tierline_llama OBJECT
  arrivals.cc
  own_kernels.cc
  plugin.cc
  processor.cc
  session.cc
  settings.cc
  stats_file.cc
  stock_experts.cc
  vram_slots.cc
  weights.cc)
set_source_files_properties(plugin.cc PROPERTIES COMPILE_DEFINITIONS
                                                 TIERLINE_GGML_VERSION="${version}")
target_include_directories(tierline_llama PRIVATE ${PROJECT_SOURCE_DIR}/runtime/include)
target_link_libraries(tierline_llama PUBLIC ggml_headers
                      PRIVATE tierline_options nlohmann_json::nlohmann_json)

# It links no ggml. It must find the host's, and not load a second one beside it.
add_library(ggml-tierline MODULE)
target_link_libraries(ggml-tierline PRIVATE tierline_llama tierline)
file(CREATE_LINK ${host_bin}/llama-server ${PROJECT_BINARY_DIR}/llama-server SYMBOLIC)
