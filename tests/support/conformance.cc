#include "tests/support/conformance.h"

#include <cmath>

#include "io/manifest.h"
#include "kernels/mach2_experts/codec.h"
#include "kernels/vector_ops.h"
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

struct Checker {
  Processor& processor;

  static void ExpectProduct(const std::function<std::vector<float>(bool exact)>& compute,
                            const std::vector<float>& expected, double tolerance) {
    EXPECT_LE(RelativeError(compute(true), expected), kExactTolerance);
    EXPECT_LE(RelativeError(compute(false), expected), tolerance);
  }

  void CheckExperts(const Cases& file, const std::string& name) const {
    const auto ids = file.Values<int32_t>(name + ".ids");
    const auto x = file.Values(name + ".x");
    const int64_t rows = file.MatrixOf(name + ".weight").shape.rows;
    const int64_t cols = file.MatrixOf(name + ".weight").shape.cols;
    const size_t slots_per_input = ids.size() / (x.size() / cols);
    ExpectProduct(
        [&](bool exact) {
          std::vector<float> y;
          for (size_t slot = 0; slot < ids.size(); ++slot) {
            Append(y, processor.Product(file.MatrixOf(name + ".weight", ids[slot]), exact,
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
      const auto weights = processor.Decode(matrix);
      for (size_t i = 0; i < weights.size(); ++i) {
        ASSERT_EQ(weights[i],
                  RateTables(matrix).unit * static_cast<float>(z[expert * weights.size() + i]));
      }
    }
  }

  void CheckDense(const Cases& file, const std::string& name) const {
    const Matrix matrix = file.MatrixOf(name + ".weight");
    ExpectProduct(
        [&](bool exact) { return processor.Product(matrix, exact, file.Values(name + ".x")); },
        file.Values(name + ".y"), name.starts_with("mix_") ? 3e-2 : 1.5e-2);
    if (!file.Has(name + ".w")) return;
    if (name.starts_with("head_")) {
      EXPECT_EQ(processor.Decode(matrix), file.Values(name + ".w"));
      return;
    }
    const auto [rows, cols, rate] = matrix.shape;
    std::vector<float> identity(cols * cols);
    for (int64_t i = 0; i < cols; ++i) identity[i * cols + i] = 1;
    const auto columns = processor.Product(matrix, true, identity);
    std::vector<float> dense(rows * cols);
    for (int64_t i = 0; i < rows * cols; ++i) dense[i] = columns[i % cols * rows + i / cols];
    EXPECT_LE(RelativeError(dense, file.Values(name + ".w")), kExactTolerance);
  }

  void CheckEmbedding(const Cases& file, const std::string& name) const {
    const Matrix matrix = file.MatrixOf(name + ".weight");
    const std::vector<float> all = processor.Decode(matrix);
    std::vector<float> y;
    for (const int32_t id : file.Values<int32_t>(name + ".ids"))
      std::copy_n(&all[id * matrix.shape.cols], matrix.shape.cols, std::back_inserter(y));
    EXPECT_EQ(y, file.Values(name + ".y"));
  }

  void CheckHadamard(const Cases& file, const std::string& name) const {
    const auto x = file.Values(name + ".x");
    const std::vector<float> ones(x.size(), 1);
    for (const auto& [suffix, family] : {std::pair(".e", Hadamard::kSymmetric),
                                         {".s", Hadamard::kSkew},
                                         {".st", Hadamard::kSkewTransposed}}) {
      const Rotation rotation{family, false, std::ssize(x),
                              reinterpret_cast<const uint8_t*>(ones.data())};
      EXPECT_LE(
          RelativeError(processor.Rotate(rotation, Side::kInput, x), file.Values(name + suffix)),
          kExactTolerance);
    }
  }

  void CheckMach2(const Cases& file) const {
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

  void CheckGyroProduct(const Cases& file, const std::string& stem) const {
    const Matrix matrix = file.MatrixOf(stem + ".weight");
    const std::string width = std::to_string(matrix.shape.cols);
    const auto x = file.Values("input." + width);
    ExpectProduct([&](bool exact) { return processor.Product(matrix, exact, x); },
                  file.Values(stem + ".expected"), 3e-2);

    const auto middle = x.begin() + matrix.shape.cols;
    auto forward = processor.Rotate(matrix.input_rotation, Side::kInput, {x.begin(), middle});
    Append(forward, processor.Rotate(matrix.input_rotation, Side::kInput, {middle, x.end()}));
    EXPECT_TRUE(SameBits(forward, file.Values("rotate." + width + ".forward")));
    EXPECT_TRUE(
        SameBits(processor.Rotate(matrix.input_rotation, Side::kOutput, {x.begin(), middle}),
                 file.Values("rotate." + width + ".inverse")));
  }

  void CheckGyroExperts(const Cases& file) const {
    for (const bool whole : {false, true}) {
      ExpectProduct(
          [&](bool exact) {
            std::vector<float> results;
            for (int expert = 0; expert < 2; ++expert) {
              const auto of = [&](const char* role) {
                return file.MatrixOf(absl::StrFormat("blk.0.ffn_%s_exps.weight", role), expert);
              };
              const auto x = file.Values("expert.input");
              auto hidden = processor.Product(of("gate"), exact, x);
              VectorOpsFor(Isa::kScalar)
                  .swiglu(hidden.data(), processor.Product(of("up"), exact, x).data(),
                          std::ssize(hidden));
              Append(results, whole ? processor.Expert({of("gate"), of("up"), of("down")}, exact, x)
                                    : hidden);
            }
            return results;
          },
          file.Values(whole ? "expert.expected" : "expert.hidden"), 3e-2);
    }
  }
};

}  // namespace

void CheckMach2Files(Processor& processor) {
  SKIP_WITHOUT(TestData("conformance"));
  int files = 0;
  for (const auto& entry : std::filesystem::directory_iterator(TestData("conformance"))) {
    if (!entry.path().filename().string().starts_with("mach2-")) continue;
    SCOPED_TRACE(entry.path());
    ASSERT_OK(Manifest::Open(entry.path()).status());
    Checker{processor}.CheckMach2(Cases(entry.path(), *OpenContainer(entry.path())));
    ++files;
  }
  EXPECT_GT(files, 0);
}

void CheckMach2WithoutHashKey(Processor& processor) {
  const auto path = TestData("conformance/mach2-experts-hash.gguf");
  SKIP_WITHOUT(path);
  ASSERT_OK_AND_ASSIGN(Container container, OpenContainer(path));
  ASSERT_EQ(container.metadata.values.erase("mach1.expert.hash"), 1);
  const Cases file(path, std::move(container));
  const Matrix any = file.MatrixOf(file.manifest().metadata.Strings("cases")[0] + ".weight");
  for (const ExpertRateTables& rate : *static_cast<const ExpertTables*>(any.tables))
    EXPECT_TRUE(rate.hashed);
  Checker{processor}.CheckMach2(file);
}

void CheckGyroFile(Processor& processor) {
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
      Checker{processor}.CheckGyroProduct(file, stem);
    } else {
      EXPECT_TRUE(
          SameBits(processor.Decode(file.MatrixOf(stem + ".blocks")), file.Values(tensor.name)));
    }
    ++cases;
  }
  EXPECT_GE(cases, 27);
  Checker{processor}.CheckGyroExperts(file);
}

}  // namespace tierline
