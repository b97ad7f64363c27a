add_library(tierline_pack STATIC calibration.cc pack.cc piece_encoder.cc recipe.cc)
target_link_libraries(tierline_pack PUBLIC tierline_placement PRIVATE TBB::tbb)
