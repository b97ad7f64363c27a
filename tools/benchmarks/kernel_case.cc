#include "tools/benchmarks/kernel_case.h"

#include <algorithm>

#include "io/status.h"

namespace tierline {
namespace {

// The usual one first. Only the start of a vocabulary is taken.
std::vector<Shape> ShapesOf(const Codec& codec) {
  if (IsExpertCodec(codec)) return {{640, 2560}, {2560, 640}};
  if (codec.name == "mach2-head") return {{16384, 2560}};
  if (codec.name == "mach2-spine") return {{10240, 2560}, {2560, 6144}, {640, 2560}, {2560, 640}};
  return {{10240, 2560}, {2560, 6144}, {512, 2560}, {320, 10240},
          {10240, 320},  {48, 2560},   {4, 10240}};
}

void AddForms(KernelCase subject, Isa isa, std::vector<KernelCase>& cases) {
  Random random(1);
  const RandomTables tables = TablesFor(subject, random);
  const CpuKernel* kernel =
      ChooseKernel({.codec = subject.codec, .shape = subject.shape, .tables = tables.get()}, {isa});
  cases.push_back(subject);
  if (kernel == nullptr || kernel->unpack == nullptr) return;
  subject.name += " unpacked";
  subject.unpacked = true;
  cases.push_back(subject);
}

}  // namespace

RandomTables TablesFor(const KernelCase& subject, Random& random) {
  RandomTables tables(*subject.codec, random);
  if (subject.arbitrary_tables) {
    random.Fill(tables.tensor(0));
    tables.Build();
  }
  return tables;
}

bool IsExpertCodec(const Codec& codec) {
  return codec.name == "mach2-experts" || codec.name.starts_with("TQ");
}

Rotation UsualRotation(const Codec& codec, const float* signs) {
  if (!codec.name.starts_with("TQ")) return {};
  return {Hadamard::kSymmetric, false, 128, reinterpret_cast<const uint8_t*>(signs)};
}

std::vector<KernelCase> KernelCases(Isa isa, bool all_shapes) {
  std::vector<KernelCase> cases;
  for (const Codec* codec : AllCodecs()) {
    if (codec->kernel == nullptr) continue;
    for (Shape shape : ShapesOf(*codec)) {
      if (!ShapeProblem(*codec, shape).empty()) continue;
      for (shape.rate = codec->min_rate; shape.rate <= codec->max_rate; ++shape.rate) {
        AddForms({shape.rate > 0 ? absl::StrFormat("%s K=%d", codec->name, shape.rate)
                                 : std::string(codec->name),
                  codec, shape},
                 isa, cases);
      }
      shape.rate = 6;
      if (codec->name == "mach2-experts")
        AddForms({"mach2-experts K=6 table", codec, shape, false, true}, isa, cases);
      if (!all_shapes) break;
    }
  }
  return cases;
}

KernelRun::KernelRun(const KernelCase& subject, Arithmetic arithmetic, const Arena& pool)
    : arithmetic_(arithmetic),
      tables_(TablesFor(subject, random_)),
      matrix_(MakeRandomMatrix(*subject.codec, subject.shape, tables_, random_, pool.data())),
      stride_(MatrixBytes(*subject.codec, subject.shape)),
      signs_(subject.shape.cols, -1),
      scratch_(ScratchFloats(subject.shape.cols)) {
  matrix_.input_rotation = UsualRotation(*subject.codec, signs_.data());
  if (const CpuKernel* kernel = ChooseKernel(matrix_, arithmetic);
      subject.unpacked && kernel != nullptr) {
    // The unpacked codes go after the matrix; the packed ones are then never read.
    uint8_t* codes = pool.data() + RoundUp(stride_, 64);
    kernel->unpack(matrix_, 0, subject.shape.rows, codes);
    matrix_.parts[0] = codes;
    matrix_.unpacked = true;
    stride_ = codes - pool.data() + kernel->unpacked_bytes(subject.shape);
  }
  stride_ = RoundUp(stride_, 64);
  copies_ = pool.size() / stride_;
  for (int64_t copy = 1; copy < copies_; ++copy)
    std::copy_n(pool.data(), stride_, pool.data() + copy * stride_);
}

int64_t KernelRun::bytes() const {
  return stride_ - (matrix_.unpacked ? matrix_.codec->PartBytes(0, matrix_.shape) : 0);
}

void KernelRun::Step(int tokens) {
  Matrix copy = matrix_;
  for (int part = 0; part < copy.codec->part_count(); ++part) copy.parts[part] += next_ * stride_;
  next_ = (next_ + 1) % copies_;
  const Product product(copy, arithmetic_);
  const Shape& shape = product.shape();
  if (std::ssize(inputs_) != tokens) {
    while (std::ssize(x_) < tokens * shape.cols) x_.push_back(random_.Bell());
    y_.resize(tokens * shape.rows);
    prepared_.resize(tokens * product.input_bytes() + 64);
    uint8_t* aligned = prepared_.data() + -reinterpret_cast<uintptr_t>(prepared_.data()) % 64;
    inputs_.clear();
    outputs_.clear();
    for (int token = 0; token < tokens; ++token) {
      inputs_.push_back(aligned + token * product.input_bytes());
      outputs_.push_back(&y_[token * shape.rows]);
    }
  }
  for (int token = 0; token < tokens; ++token)
    product.Prepare(&x_[token * shape.cols], shape.cols, inputs_[token], scratch_.data());
  product.Multiply({0, shape.rows, tokens, inputs_.data(), outputs_.data()}, scratch_.data());
  for (float* output : outputs_) product.Finish(output);
}

}  // namespace tierline
