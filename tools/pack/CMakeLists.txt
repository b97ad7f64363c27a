add_library(tierline_pack STATIC calibration.cc error_feedback.cc pack.cc piece_encoder.cc recipe.cc)
target_link_libraries(tierline_pack PUBLIC tierline_placement PRIVATE TBB::tbb)
# Fused multiplications on some CPUs would give other bytes than on the rest.
target_compile_options(tierline_pack PRIVATE -ffp-contract=off)
set_source_files_properties(error_feedback.cc piece_encoder.cc PROPERTIES COMPILE_OPTIONS -O3)
