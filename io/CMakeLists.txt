add_library(
  tierline_io STATIC
  atomic_file.cc
  container.cc
  declared_rotation.cc
  file.cc
  fingerprint.cc
  gguf.cc
  gguf_writer.cc
  manifest.cc
  metadata.cc
  names.cc
  ngram.cc
  read_queue.cc
  reader.cc
  safetensors.cc
  safetensors_writer.cc
  sharded_table.cc
  sizes.cc
  status.cc
  thread_reader.cc
  timeline.cc
  trace.cc
  uring_reader.cc
  weight.cc)
target_link_libraries(
  tierline_io
  PUBLIC tierline_kernels absl::cleanup absl::flat_hash_map absl::flat_hash_set absl::function_ref
         absl::statusor absl::str_format absl::strings absl::synchronization
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::uring Threads::Threads)
