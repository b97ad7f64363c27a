// Files just past each limit of docs/formats.md are refused by it, in little memory.
#include <fstream>

#include "io/gguf.h"
#include "io/json_file.h"
#include "io/manifest.h"
#include "io/sizes.h"
#include "io/trace.h"
#include "placement/machine.h"
#include "tests/support/checks.h"

namespace tierline {
namespace {

std::string Repeated(std::string_view text, int64_t count) {
  std::string all(text);
  const size_t size = text.size() * count;
  while (all.size() < size) all += all;
  all.resize(size);
  return all;
}

template <class T>
std::string Stored(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

std::string Counted(std::string_view text) { return Stored(text.size()).append(text); }

std::string GgufStart(int64_t tensors, int64_t keys) {
  return "GGUF" + Stored(3) + Stored(tensors) + Stored(keys);
}

class LimitsTest : public testing::Test {
 protected:
  // Zeros follow, up to `size`.
  std::filesystem::path Write(const std::string& name, std::string_view bytes, int64_t size = 0) {
    WriteFile(folder_ / name, bytes);
    if (size > 0) std::filesystem::resize_file(folder_ / name, size);
    return folder_ / name;
  }

  static void ExpectRefusal(absl::FunctionRef<absl::Status()> open, const std::string& reason) {
    std::ofstream("/proc/self/clear_refs") << 5;  // Resets the peak.
    const int64_t before = ReadNumber("/proc/self/status", "VmHWM:").value();
    EXPECT_THAT(open(), FailsWith(reason));
    EXPECT_LT((ReadNumber("/proc/self/status", "VmHWM:").value() - before) * kKiB, 190'000'000)
        << reason;
  }
  static void ExpectRefusal(const std::filesystem::path& path, const std::string& reason) {
    ExpectRefusal([&] { return Manifest::Open(path).status(); }, reason);
  }

  const TempFolder folder_;
};

TEST_F(LimitsTest, Gguf) {
  ExpectRefusal(Write("m.gguf", GgufStart((1 << 18) + 1, 0), kGiB), "the limit is 262144");
  ExpectRefusal(Write("m.gguf", GgufStart(0, (1 << 16) + 1), kGiB), "the limit is 65536");
  ExpectRefusal(Write("m.gguf", GgufStart(1, 0) + Stored(int64_t{257}), kGiB), "the limit is 256");
  const auto array = [&](const char* key, ValueType type, int64_t count) {
    return Write("m.gguf",
                 GgufStart(0, 1) + Counted(key) + Stored(9) + Stored<int>(static_cast<int>(type)) +
                     Stored(count),
                 kGiB);
  };
  ExpectRefusal(array("k", ValueType::kArray, 1), "an array of arrays");
  ExpectRefusal(array("k", ValueType::kU8, 60 * kMiB), "the metadata is larger than 16");
  ExpectRefusal(array("k", ValueType::kString, 60 * kMiB), "the metadata is larger than 16");
  ExpectRefusal(array("tokenizer.k", ValueType::kString, 60 * kMiB), "longer than 64");
  for (const ValueType type : {ValueType::kU8, ValueType::kString}) {
    const auto path = array("tokenizer.k", type, 60 * kMiB);
    ExpectRefusal([&] { return ReadAllGgufKeys(path).status(); }, "the metadata is larger than");
  }
}

TEST_F(LimitsTest, GgufShards) {
  const auto shard = [&](int number, int count, int64_t tensors) {
    const std::string keys = Counted("split.no") + Stored(4) + Stored(number - 1) +
                             Counted("split.count") + Stored(4) + Stored(count);
    const std::string tensor = Counted(std::string(200, 'n')) + Stored(1) + std::string(20, '\0');
    return Write(ShardName{"m", 0, count, ".gguf"}.Sibling(number),
                 GgufStart(tensors, 2) + keys + Repeated(tensor, tensors));
  };
  ExpectRefusal(shard(1, 16'385, 1), "one of 16385 shards");
  shard(2, 2, 1);
  ExpectRefusal(shard(1, 2, 1 << 18), "the shards have more than 262144 tensors");
}

TEST_F(LimitsTest, Json) {
  const std::string deep = "{\"a\":" + Repeated("[", 60 * kMiB);
  const std::string wide = "{\"a\":[" + Repeated("0,", 30 * kMiB);
  ExpectRefusal(Write("m.safetensors", Counted(deep)), "nested more than 64 deep");
  ExpectRefusal(Write("m.safetensors", Counted(wide)), "more than 2097152 values");
  ExpectRefusal(Write("m.safetensors", Stored(64 * kMiB + 1) + "{", kGiB), "longer than 64");
  Write("m.safetensors", Counted("{}"));
  Write("config.json", deep);
  ExpectRefusal(folder_.path(), "config.json is nested more than 64 deep");
  Write("model.safetensors.index.json", wide);
  ExpectRefusal(folder_.path(), "index.json has more than 2097152 values");
  const auto own = [&](std::string_view text) { return ReadOwnJson(Write("p", text), "plan", 1); };
  EXPECT_THAT(own(deep.substr(0, kMiB)), FailsWith("nested more than 64 deep"));
  EXPECT_THAT(own(deep.substr(0, kMiB + 1)), FailsWith("over 1 MiB"));
  ASSERT_OK(own("{\"a\": \"\\\"" + Repeated("[", 100) + "\"}").status());
}

TEST_F(LimitsTest, SafetensorsShards) {
  ExpectRefusal(Write("m-00001-of-99999.safetensors", Counted("{}")), "more than 16384 shards");
  const auto shard = [&](const char* stem, int number, std::string_view start, int64_t size = 0) {
    return Write(ShardName{stem, 0, 3, ".safetensors"}.Sibling(number), start, size);
  };
  const std::string tensors = Counted("{" + Repeated("\"a\":{},", 400'000));
  for (const int number : {1, 2, 3}) {
    shard("many", number, tensors);
    shard("long", number, Stored(60 * kMiB) + "{", kGiB);
  }
  ExpectRefusal(folder_ / "many-00001-of-00003.safetensors", "past 1048576 tensors");
  ExpectRefusal(folder_ / "long-00001-of-00003.safetensors", "headers past 128");

  std::string index = "{\"weight_map\": {";
  for (int i = 0; i < 2'000'000; ++i) absl::StrAppendFormat(&index, R"("%d": "%d",)", i, i);
  Write("model.safetensors.index.json", index + R"("a": "b"}})");
  ExpectRefusal(folder_.path(), "more than 16384 shards");
}

TEST_F(LimitsTest, Traces) {
  const auto expect = [&](int64_t tokens, int layers, int experts, const char* reason) {
    const std::string header =
        absl::StrFormat(R"({"__metadata__":{"n_experts":"%d"},)"
                        R"("experts":{"dtype":"U16","shape":[%d,%d,1],"data_offsets":[0,%d]}})",
                        experts, tokens, layers, 2 * tokens * layers);
    const auto path = Write("trace", Counted(header), 2 * kGiB);
    ExpectRefusal([&] { return Trace::Read(path).status(); }, reason);
  };
  expect(kGiB / 2 + 1, 1, 8, "larger than 1 GiB");
  expect(100'000, 4097, 8, "more than 4096 layers");
  expect(100'000, 4096, 257, "more than 1048576 experts");
  expect(100'000, 1, 65'537, "no valid n_experts");
}

}  // namespace
}  // namespace tierline
