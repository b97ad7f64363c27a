add_library(tierline_policies STATIC ledger.cc lru.cc range_allocator.cc split.cc)
target_link_libraries(tierline_policies PUBLIC tierline_options absl::btree absl::flat_hash_map
                                               absl::function_ref)
