#include "io/trace.h"

#include <absl/strings/numbers.h>

#include <algorithm>

#include "io/container.h"
#include "io/safetensors_writer.h"
#include "io/sizes.h"
#include "io/weight.h"

namespace tierline {
namespace {

constexpr int kMaxTraceLayers = 4096;
constexpr int kMaxTraceExperts = 1 << 20;

template <class T>
absl::Status ReadValues(const Container& container, const Tensor& tensor, std::vector<T>& values) {
  values.resize(tensor.extent.bytes / sizeof(T));
  return container.files[tensor.extent.file]->Read(
      tensor.extent.offset, {reinterpret_cast<uint8_t*>(values.data()), values.size() * sizeof(T)});
}

absl::StatusOr<Trace> Parse(const Container& container) {
  const Tensor* chosen = container.Find("experts");
  if (chosen == nullptr || chosen->type->name != "U16" || chosen->dims.size() != 3 ||
      chosen->extent.bytes == 0) {
    return BadFile(
        "not a routing trace: it has no U16 tensor 'experts' of tokens x layers x top-k");
  }
  if (chosen->extent.bytes > kGiB) return BadFile("the trace is larger than 1 GiB");
  if (chosen->dim(1) > kMaxTraceLayers)
    return BadFile("the trace has more than %d layers", kMaxTraceLayers);
  Trace trace{chosen->dim(2), static_cast<int>(chosen->dim(1)), 0,
              static_cast<int>(chosen->dim(0))};
  if (!absl::SimpleAtoi(std::string(container.metadata.String("n_experts")), &trace.experts) ||
      trace.experts < trace.top_k || trace.experts > kMaxExperts) {
    return BadFile("the trace's metadata has no valid n_experts");
  }
  if (int64_t{trace.layers} * trace.experts > kMaxTraceExperts)
    return BadFile("the trace's layers have more than %d experts in all", kMaxTraceExperts);
  TIERLINE_TRY(ReadValues(container, *chosen, trace.chosen));
  if (const int largest = std::ranges::max(trace.chosen); largest >= trace.experts) {
    return BadFile("the trace names expert %d, but n_experts is %d", largest, trace.experts);
  }
  if (const Tensor* ids = container.Find("tokens"); ids != nullptr) {
    if (ids->type->name != "I32" || ids->extent.bytes != 4 * trace.tokens) {
      return BadFile("the trace's tensor 'tokens' is not one I32 for each token");
    }
    TIERLINE_TRY(ReadValues(container, *ids, trace.token_ids));
    if (std::ranges::min(trace.token_ids) < 0) return BadFile("the trace has a negative token id");
  }
  return trace;
}

}  // namespace

absl::StatusOr<Trace> Trace::Read(const std::filesystem::path& path) {
  TIERLINE_ASSIGN(const Container container, OpenContainer(path));
  auto trace = Parse(container);
  TIERLINE_TRY(WithContext(path.string(), trace.status()));
  return trace;
}

absl::Status Trace::Write(const std::filesystem::path& path) const {
  const TensorToWrite tensor{"experts",
                             "U16",
                             {tokens, layers, top_k},
                             std::as_bytes(std::span(chosen).first(tokens * layers * top_k))};
  return WriteSafetensors(path, {&tensor, 1}, {{"n_experts", std::to_string(experts)}});
}

}  // namespace tierline
