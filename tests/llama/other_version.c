/* Loaded before ggml, this makes a host look like another version. */
/* NOLINTNEXTLINE(misc-use-internal-linkage) */
const char* ggml_version(void) { return "0.0.1"; }
