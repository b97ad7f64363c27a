#include "placement/attention.h"

#include "tests/support/checks.h"

namespace tierline {
namespace {

using enum Attention::Certainty;

Attention With(const std::string& architecture, std::map<std::string, Value> keys) {
  keys.insert({{"block_count", Value::Integer(6)},
               {"embedding_length", Value::Integer(512)},
               {"attention.head_count", Value::Integer(8)}});
  Manifest manifest;
  manifest.metadata.values["general.architecture"] = Value::String(architecture);
  for (const auto& [key, value] : keys)
    manifest.metadata.values[manifest.metadata.ModelKey(key)] = value;
  return Attention::Of(manifest);
}

TEST(AttentionTest, HeadsShareTheWidthUnlessTheFileSaysOtherwise) {
  const Attention dense = With("llama", {});
  EXPECT_EQ(std::tuple(dense.kind, dense.full_values), std::tuple("dense", 6 * 2 * 512));
  const Attention grouped = With("llama", {{"attention.head_count_kv", Value::Integer(2)},
                                           {"attention.key_length", Value::Integer(128)}});
  EXPECT_EQ(std::tuple(grouped.kind, grouped.full_values),
            std::tuple("grouped", 6 * 2 * (128 + 64)));
}

TEST(AttentionTest, WindowsFollowTheFilesPatternOrElseTheArchitectures) {
  std::map<std::string, Value> keys = {{"attention.sliding_window", Value::Integer(128)}};
  EXPECT_EQ(With("gemma3", keys).full_layers, 1);
  EXPECT_EQ(With("gpt-oss", keys).full_layers, 3);
  EXPECT_EQ(With("qwen2", keys).full_layers, 6);
  keys["attention.sliding_window_pattern"] = Value::Integers({1, 1, 0, 1, 1, 0});
  EXPECT_EQ(With("gemma3", keys).window_values, 4 * 2 * 512);
}

TEST(AttentionTest, LayersWithoutKeysKeepAState) {
  const Attention hybrid =
      With("granitehybrid", {{"attention.head_count_kv", Value::Integers({0, 0, 8, 0, 0, 0})},
                             {"ssm.inner_size", Value::Integer(1024)},
                             {"ssm.state_size", Value::Integer(16)},
                             {"ssm.group_count", Value::Integer(1)},
                             {"ssm.conv_kernel", Value::Integer(4)}});
  EXPECT_EQ(hybrid.full_layers, 1);
  EXPECT_EQ(hybrid.state_bytes, 5 * 4 * (1024 * 16 + 3 * (1024 + 2 * 16)));
}

TEST(AttentionTest, WhatIsNotKnownIsNotClaimed) {
  EXPECT_EQ(With("novel", {}).certainty, kAssumed);
  for (const int64_t size : {int64_t{-1}, INT64_MAX}) {
    for (const char* key : {"block_count", "attention.head_count", "attention.key_length"}) {
      const Attention attention = With("llama", {{key, Value::Integer(size, ValueType::kI64)}});
      EXPECT_EQ(std::tuple(attention.certainty, attention.full_values), std::tuple(kUnknown, 0));
    }
  }
}

}  // namespace
}  // namespace tierline
