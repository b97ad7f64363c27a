add_library(tierline_policies STATIC forecast.cc forecast_eviction.cc guesser.cc ledger.cc lru.cc
                                     range_allocator.cc similar_tokens.cc split.cc)
target_link_libraries(tierline_policies PUBLIC tierline_options absl::btree absl::cleanup absl::flat_hash_map
                                               absl::function_ref)
# A forecast loops over all of a layer's experts at every call, and needs them vectorised.
target_compile_options(tierline_policies PRIVATE $<$<CONFIG:Release>:-O3>)
