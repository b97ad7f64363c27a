// The outputs of the formats' reference code, on every instruction set. Cases come from the files.
#include <cmath>

#include "io/manifest.h"
#include "kernels/mach2_experts/codec.h"
#include "kernels/vector_ops.h"
#include "tests/kernels/multiply.h"
#include "tests/support/checks.h"

namespace tierline {
namespace {

constexpr double kExactTolerance = 1e-5;

// A conformance file, held in memory.
class Cases {
 public:
  Cases(const std::filesystem::path& path, Container container)
      : bytes_(ReadFile(path)),
        tensors_(container.tensors),
        manifest_(*Manifest::FromContainer(std::move(container))) {}

  const Manifest& manifest() const { return manifest_; }
  const std::vector<Tensor>& tensors() const { return tensors_; }
  bool Has(const std::string& name) const { return manifest_.Find(name) >= 0; }

  Matrix MatrixOf(const std::string& name, int index = 0) const {
    const Weight& weight = manifest_.weights.at(manifest_.Find(name));
    Matrix matrix = weight.Describe(index);
    for (int part = 0; part < weight.codec->part_count(); ++part)
      matrix.parts[part] = At(weight.matrices[index].parts[part]);
    return matrix;
  }

  template <class T = float>
  std::vector<T> Values(const std::string& name) const {
    const Extent& extent = std::ranges::find(tensors_, name, &Tensor::name)->extent;
    std::vector<T> values(extent.bytes / sizeof(T));
    std::memcpy(values.data(), At(extent), extent.bytes);
    return values;
  }

 private:
  const uint8_t* At(const Extent& extent) const {
    return reinterpret_cast<const uint8_t*>(&bytes_[extent.offset]);
  }

  std::string bytes_;
  std::vector<Tensor> tensors_;
  Manifest manifest_;
};

void Append(std::vector<float>& all, const std::vector<float>& more) {
  all.insert(all.end(), more.begin(), more.end());
}

class ConformanceTest : public IsaTest {
 protected:
  static void ExpectProduct(const std::function<std::vector<float>(Arithmetic)>& compute,
                            const std::vector<float>& expected, double tolerance) {
    EXPECT_LE(RelativeError(compute({GetParam(), true}), expected), kExactTolerance);
    EXPECT_LE(RelativeError(compute({GetParam(), false}), expected), tolerance);
  }

  static std::vector<float> Rotate(const Rotation& rotation, Side side, std::vector<float> x) {
    VectorOpsFor(GetParam()).rotate(rotation, side, x.data(), std::ssize(x), x.data());
    return x;
  }

  static void CheckExperts(const Cases& file, const std::string& name) {
    const auto ids = file.Values<int32_t>(name + ".ids");
    const auto x = file.Values(name + ".x");
    const int64_t rows = file.MatrixOf(name + ".weight").shape.rows;
    const int64_t cols = file.MatrixOf(name + ".weight").shape.cols;
    const size_t slots_per_input = ids.size() / (x.size() / cols);
    ExpectProduct(
        [&](Arithmetic arithmetic) {
          std::vector<float> y;
          for (size_t slot = 0; slot < ids.size(); ++slot) {
            Append(y, Multiply(file.MatrixOf(name + ".weight", ids[slot]), arithmetic,
                               std::span(x).subspan(slot / slots_per_input * cols, cols)));
          }
          return y;
        },
        file.Values(name + ".y"), 1.5e-2);
    if (!file.Has(name + ".z")) return;

    const auto z = file.Values<int8_t>(name + ".z");
    const std::vector<float> ones(rows / 16 + cols / 16, 1);
    for (int expert = 0; expert < std::ssize(z) / rows / cols; ++expert) {
      Matrix matrix = file.MatrixOf(name + ".weight", expert);
      matrix.parts[kExpertWaves] = reinterpret_cast<const uint8_t*>(ones.data());
      const auto weights = DecodeAll(matrix);
      for (size_t i = 0; i < weights.size(); ++i) {
        ASSERT_EQ(weights[i],
                  RateTables(matrix).unit * static_cast<float>(z[expert * weights.size() + i]));
      }
    }
  }

  static void CheckDense(const Cases& file, const std::string& name) {
    const Matrix matrix = file.MatrixOf(name + ".weight");
    ExpectProduct(
        [&](Arithmetic arithmetic) {
          return Multiply(matrix, arithmetic, file.Values(name + ".x"));
        },
        file.Values(name + ".y"), name.starts_with("mix_") ? 3e-2 : 1.5e-2);
    if (!file.Has(name + ".w")) return;
    if (name.starts_with("head_")) {
      EXPECT_EQ(DecodeAll(matrix), file.Values(name + ".w"));
      return;
    }
    const auto [rows, cols, rate] = matrix.shape;
    std::vector<float> identity(cols * cols);
    for (int64_t i = 0; i < cols; ++i) identity[i * cols + i] = 1;
    const auto columns = Multiply(matrix, {GetParam(), true}, identity);
    std::vector<float> dense(rows * cols);
    for (int64_t i = 0; i < rows * cols; ++i) dense[i] = columns[i % cols * rows + i / cols];
    EXPECT_LE(RelativeError(dense, file.Values(name + ".w")), kExactTolerance);
  }

  static void CheckEmbedding(const Cases& file, const std::string& name) {
    const Matrix matrix = file.MatrixOf(name + ".weight");
    std::vector<float> y;
    for (const int32_t id : file.Values<int32_t>(name + ".ids")) {
      y.resize(y.size() + matrix.shape.cols);
      matrix.codec->decode_row(matrix, id, &y[y.size() - matrix.shape.cols]);
    }
    EXPECT_EQ(y, file.Values(name + ".y"));
  }

  static void CheckHadamard(const Cases& file, const std::string& name) {
    const auto x = file.Values(name + ".x");
    const std::vector<float> ones(x.size(), 1);
    for (const auto& [suffix, family] : {std::pair(".e", Hadamard::kSymmetric),
                                         {".s", Hadamard::kSkew},
                                         {".st", Hadamard::kSkewTransposed}}) {
      const Rotation rotation{family, false, std::ssize(x),
                              reinterpret_cast<const uint8_t*>(ones.data())};
      EXPECT_LE(RelativeError(Rotate(rotation, Side::kInput, x), file.Values(name + suffix)),
                kExactTolerance);
    }
  }

  static void CheckMach2(const Cases& file) {
    const auto names = file.manifest().metadata.Strings("cases");
    EXPECT_FALSE(names.empty());
    for (const std::string& name : names) {
      SCOPED_TRACE(name);
      if (name.starts_with("exp_")) {
        CheckExperts(file, name);
      } else if (name.starts_with("embed_")) {
        CheckEmbedding(file, name);
      } else if (name.starts_with("had_")) {
        CheckHadamard(file, name);
      } else {
        CheckDense(file, name);
      }
    }
  }

  static void CheckGyroProduct(const Cases& file, const std::string& stem) {
    const Matrix matrix = file.MatrixOf(stem + ".weight");
    const std::string width = std::to_string(matrix.shape.cols);
    const auto x = file.Values("input." + width);
    ExpectProduct([&](Arithmetic arithmetic) { return Multiply(matrix, arithmetic, x); },
                  file.Values(stem + ".expected"), 3e-2);

    const auto middle = x.begin() + matrix.shape.cols;
    auto forward = Rotate(matrix.input_rotation, Side::kInput, {x.begin(), middle});
    Append(forward, Rotate(matrix.input_rotation, Side::kInput, {middle, x.end()}));
    EXPECT_TRUE(SameBits(forward, file.Values("rotate." + width + ".forward")));
    EXPECT_TRUE(SameBits(Rotate(matrix.input_rotation, Side::kOutput, {x.begin(), middle}),
                         file.Values("rotate." + width + ".inverse")));
  }

  static void CheckGyroExperts(const Cases& file) {
    for (const bool whole : {false, true}) {
      ExpectProduct(
          [&](Arithmetic arithmetic) {
            std::vector<float> results;
            for (int expert = 0; expert < 2; ++expert) {
              const auto project = [&](const char* role, const std::vector<float>& x) {
                return Multiply(
                    file.MatrixOf(absl::StrFormat("blk.0.ffn_%s_exps.weight", role), expert),
                    arithmetic, x);
              };
              auto hidden = project("gate", file.Values("expert.input"));
              VectorOpsFor(GetParam())
                  .swiglu(hidden.data(), project("up", file.Values("expert.input")).data(),
                          std::ssize(hidden));
              Append(results, whole ? project("down", hidden) : hidden);
            }
            return results;
          },
          file.Values(whole ? "expert.expected" : "expert.hidden"), 3e-2);
    }
  }
};

TEST_P(ConformanceTest, Mach2) {
  SKIP_WITHOUT(TestData("conformance"));
  int files = 0;
  for (const auto& entry : std::filesystem::directory_iterator(TestData("conformance"))) {
    if (!entry.path().filename().string().starts_with("mach2-")) continue;
    SCOPED_TRACE(entry.path());
    ASSERT_OK(Manifest::Open(entry.path()).status());
    CheckMach2(Cases(entry.path(), *OpenContainer(entry.path())));
    ++files;
  }
  EXPECT_GT(files, 0);
}

TEST_P(ConformanceTest, Mach2HashIsRecoveredWithoutItsKey) {
  const auto path = TestData("conformance/mach2-experts-hash.gguf");
  SKIP_WITHOUT(path);
  ASSERT_OK_AND_ASSIGN(Container container, OpenContainer(path));
  ASSERT_EQ(container.metadata.values.erase("mach1.expert.hash"), 1);
  const Cases file(path, std::move(container));
  const Matrix any = file.MatrixOf(file.manifest().metadata.Strings("cases")[0] + ".weight");
  for (const ExpertRateTables& rate : *static_cast<const ExpertTables*>(any.tables))
    EXPECT_TRUE(rate.hashed);
  CheckMach2(file);
}

TEST_P(ConformanceTest, Gyro) {
  const auto path = TestData("conformance/gyro.gguf");
  SKIP_WITHOUT(path);
  ASSERT_OK(Manifest::Open(path).status());
  const Cases file(path, *OpenContainer(path));
  int cases = 0;
  for (const Tensor& tensor : file.tensors()) {
    const std::string stem = tensor.name.substr(0, tensor.name.rfind('.'));
    if (!tensor.name.ends_with(".expected") || stem == "expert") continue;
    SCOPED_TRACE(stem);
    if (stem.starts_with("matvec.")) {
      CheckGyroProduct(file, stem);
    } else {
      EXPECT_TRUE(SameBits(DecodeAll(file.MatrixOf(stem + ".blocks")), file.Values(tensor.name)));
    }
    ++cases;
  }
  EXPECT_GE(cases, 27);
  CheckGyroExperts(file);
}

INSTANTIATE_PER_ISA(ConformanceTest);

}  // namespace
}  // namespace tierline
