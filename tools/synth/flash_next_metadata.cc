#include <algorithm>
#include <numeric>

#include "io/ngram.h"
#include "tools/synth/flash_next.h"

namespace tierline {
namespace {

using Integers = std::initializer_list<std::pair<const char*, int64_t>>;

void SetIntegers(Metadata& metadata, Integers integers) {
  for (const auto& [key, value] : integers)
    metadata.values[metadata.ModelKey(key)] = Value::Integer(value);
}

template <class Flag>
Value PerLayer(int layers, ValueType type, Flag flag) {
  Value value = Value::Integers({}, type);
  for (int layer = 0; layer < layers; ++layer) value.integers.push_back(flag(layer));
  return value;
}

int64_t EndToken(const FlashNextSize& size) {
  return std::min<int64_t>(248'044, size.vocabulary - 1);
}

// Byte-level BPE stands for each byte by a printable character, and moves the others above U+00FF.
void AddTokenizer(const FlashNextSize& size, Metadata& metadata) {
  constexpr int64_t kNormal = 1;
  constexpr int64_t kControl = 3;
  std::vector<std::string> tokens;
  int moved = 0;
  for (int byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    const int point = printable ? byte : 256 + moved++;
    tokens.push_back(point < 0x80
                         ? absl::StrFormat("%c", point)
                         : absl::StrFormat("%c%c", 0xC0 | point >> 6, 0x80 | (point & 63)));
  }
  while (std::ssize(tokens) < size.vocabulary)
    tokens.push_back(absl::StrFormat("<%d>", tokens.size()));
  std::vector<int64_t> kinds(tokens.size(), kNormal);
  tokens[EndToken(size)] = "<|endoftext|>";
  kinds[EndToken(size)] = kControl;
  metadata.values.insert({{"tokenizer.ggml.model", Value::String("gpt2")},
                          {"tokenizer.ggml.pre", Value::String("qwen35")},
                          {"tokenizer.ggml.tokens", Value::Strings(std::move(tokens))},
                          {"tokenizer.ggml.token_type", Value::Integers(std::move(kinds))},
                          {"tokenizer.ggml.merges", Value::Strings({})},
                          {"tokenizer.ggml.bos_token_id", Value::Integer(EndToken(size))},
                          {"tokenizer.ggml.eos_token_id", Value::Integer(EndToken(size))}});
}

// Loaders work the table's size out from these keys, so they are chosen to give exactly `rows`.
void AddTableKeys(int64_t rows, Metadata& metadata) {
  const auto used = [](int64_t base) {
    const auto primes = PrimesFrom(base, 16);
    return std::reduce(primes.begin(), primes.end());
  };
  int64_t base = rows == kRealTableRows ? 20'000'000 : rows / 16;
  while (used(base) > rows) --base;
  SetIntegers(metadata, {{"ple.seed", 1234},
                         {"ple.vocab_size_base", base},
                         {"ple.vocab_pad", RoundUp(used(base), 128) == rows ? 128 : rows}});
}

void AddMach2Dialect(const FlashNextSize& size, Metadata& metadata) {
  SetIntegers(metadata, {{"hyper_connection.rank", 320},
                         {"attention.indexer.block_size", 4},
                         {"attention.indexer.top_k", 512},
                         {"ple.embedding_length", 2560}});
  const auto flags = [&](auto flag) { return PerLayer(size.layers, ValueType::kBool, flag); };
  metadata.values.insert(
      {{metadata.ModelKey("expert_weights_norm"), Value::Integer(1, ValueType::kBool)},
       {metadata.ModelKey("ssm.output_gate"), Value::String("sigmoid")},
       {metadata.ModelKey("ple.layers"),
        flags([&](int layer) { return layer == TableLayer(size); })},
       {metadata.ModelKey("attention.recurrent_layers"),
        flags([](int layer) { return !HasFullAttention(layer); })}});
}

void AddStockDialect(const FlashNextSize& size, Metadata& metadata) {
  SetIntegers(metadata, {{"hyper_connection.low_rank", 320},
                         {"attention.indexer.top_k", 2048},
                         {"full_attention_interval", 4},
                         {"embedding_length_per_layer_input", 160}});
  const NGramHash hash = NGramHash::FromMetadata(metadata, size.vocabulary)->value_or(NGramHash());
  for (const char* key : {"ple.seed", "ple.vocab_size_base", "ple.vocab_pad"})
    metadata.values.erase(metadata.ModelKey(key));
  metadata.values.insert(
      {{metadata.ModelKey("rope.dimension_sections"), Value::Integers({11, 11, 10, 0})},
       {metadata.ModelKey("ple.layers"), Value::Integers({TableLayer(size)})},
       {metadata.ModelKey("attention.compress_ratios"),
        PerLayer(size.layers, ValueType::kI32,
                 [](int layer) { return HasFullAttention(layer) ? 4 : 0; })}});
  hash.Store(metadata);
}

}  // namespace

Metadata FlashNextMetadata(Build build, const FlashNextSize& size) {
  Metadata metadata;
  metadata.values = {
      {"general.architecture", Value::String("qwen4exp")},
      {"general.name", Value::String("Random weights in the shape of Qwen3.8-Flash-Next")},
      {"qwen4exp.attention.layer_norm_rms_epsilon", Value::Real(1e-6)},
      {"qwen4exp.rope.freq_base", Value::Real(1e7)}};
  SetIntegers(metadata, {{"block_count", size.layers},
                         {"context_length", 262'144},
                         {"embedding_length", 2560},
                         {"expert_count", size.experts},
                         {"expert_used_count", size.top_k},
                         {"expert_feed_forward_length", 640},
                         {"expert_shared_feed_forward_length", 640},
                         {"attention.head_count", 24},
                         {"attention.head_count_kv", 2},
                         {"attention.key_length", 256},
                         {"attention.value_length", 256},
                         {"attention.indexer.head_count", 4},
                         {"attention.indexer.key_length", 128},
                         {"rope.dimension_count", 64},
                         {"ssm.conv_kernel", 4},
                         {"ssm.state_size", 128},
                         {"ssm.group_count", 16},
                         {"ssm.time_step_rank", 48},
                         {"ssm.inner_size", 6144},
                         {"hyper_connection.count", 4},
                         {"ple.conv_kernel", 4},
                         {"ple.ngram_size", 3},
                         {"ple.heads_per_ngram", 8},
                         {"ple.eos_token_id", EndToken(size)}});
  AddTableKeys(size.table_rows > 0 ? size.table_rows : kRealTableRows, metadata);
  (build == Build::kMach2 ? AddMach2Dialect : AddStockDialect)(size, metadata);
  AddTokenizer(size, metadata);
  return metadata;
}

}  // namespace tierline
