add_library(
  tierline_runtime STATIC
  c_api.cc
  device.cc
  executor.cc
  expert_pass.cc
  experts.cc
  lease.cc
  matmul.cc
  model.cc
  options.cc
  product_list.cc
  rows.cc
  team.cc
  unit_cache.cc
  unit_stream.cc
  weight_store.cc)
target_include_directories(tierline_runtime PUBLIC include)
target_compile_definitions(tierline_runtime PRIVATE TIERLINE_VERSION="${PROJECT_VERSION}")
target_link_libraries(tierline_runtime PUBLIC tierline_placement absl::time PRIVATE TBB::tbb)

# What hosts link: the C API and nothing else.
add_library(tierline SHARED include/tierline/tierline.h)
target_include_directories(tierline PUBLIC include)
target_link_libraries(tierline PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,tierline_runtime>)
target_link_options(tierline PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
                    LINKER:--no-undefined)
set_target_properties(tierline PROPERTIES LINKER_LANGUAGE CXX VERSION ${PROJECT_VERSION}
                                          SOVERSION ${PROJECT_VERSION_MAJOR})
