add_library(
  tierline_io STATIC
  atomic_file.cc
  checkpoint_config.cc
  container.cc
  declared_rotation.cc
  file.cc
  file_source.cc
  fingerprint.cc
  gguf.cc
  gguf_writer.cc
  json_file.cc
  manifest.cc
  metadata.cc
  names.cc
  ngram.cc
  partial_file.cc
  read_queue.cc
  reader.cc
  resumable_file.cc
  safetensors.cc
  safetensors_writer.cc
  sharded_table.cc
  sizes.cc
  status.cc
  subset.cc
  thread_reader.cc
  timeline.cc
  trace.cc
  uring_reader.cc
  weight.cc)
target_link_libraries(
  tierline_io
  PUBLIC tierline_kernels absl::cleanup absl::flat_hash_map absl::flat_hash_set absl::function_ref
         absl::statusor absl::str_format absl::strings absl::synchronization nlohmann_json::nlohmann_json
  PRIVATE PkgConfig::uring Threads::Threads)

# Only the command uses a network, so a host does not load libcurl.
if(TIERLINE_TOOLS)
  find_package(CURL 7.85 REQUIRED)
  add_library(tierline_remote STATIC http.cc hub.cc remote_files.cc)
  target_link_libraries(tierline_remote PUBLIC tierline_io PRIVATE CURL::libcurl)
endif()
