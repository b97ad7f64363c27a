#include "tools/llama/weights.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "tools/llama/contract.h"
#include "tools/llama/errors.h"

namespace tierline::llama {
namespace {

// A smaller product is not worth leaving the host's graph for.
constexpr int64_t kLeastMultiplied = 1 << 20;
constexpr int64_t kUploadBytes = 1 << 20;

std::vector<char> Transposed(const void* data, int64_t rows, int64_t cols, size_t size) {
  std::vector<char> turned(rows * cols * size);
  for (int64_t i = 0; i < rows * cols; ++i)
    std::memcpy(&turned[(i % cols * rows + i / cols) * size],
                static_cast<const char*>(data) + i * size, size);
  return turned;
}

}  // namespace

Weights::Weights(tierline_model* model, bool stand_in, Processor* gpu)
    : model_(model), stand_in_(stand_in), gpu_(gpu), adopted_(tierline_describe(model)->weights) {
  int64_t expert_bytes = 0;
  for (int32_t id = 0; id < std::ssize(adopted_); ++id) {
    const tierline_weight_info& info = Info(id);
    ids_[stand_in ? StockName(info.name) : info.name] = id;
    has_head_ |= info.weight_class == TIERLINE_HEAD;
    has_own_types_ |= info.gguf_type < 0 || info.gguf_type >= GGML_TYPE_COUNT;
    expert_bytes += info.weight_class == TIERLINE_EXPERT ? info.bytes : 0;
  }
  experts_are_resident_ =
      tierline_count(model, TIERLINE_EXPERT, TIERLINE_RESIDENT_BYTES) >= expert_bytes;
}

const Served* Weights::Find(const ggml_tensor* tensor) const {
  const auto found = served_.find(tensor);
  return found != served_.end() ? &found->second : nullptr;
}

void Weights::Adopt(ggml_tensor* tensor) {
  const auto found = ids_.find(tensor->name);
  if (found == ids_.end() || adopted_[found->second])
    Refuse(tensor, "is of a second model, and the plug-in serves one");
  const int32_t id = found->second;
  adopted_[id] = true;
  const tierline_weight_info& info = Info(id);
  if (ggml_nelements(tensor) != info.rows * info.cols * info.count)
    Refuse(tensor, "has another shape in the model that Tierline opened");
  const int32_t kind = info.weight_class;
  const bool foreign = std::cmp_not_equal(static_cast<int>(tensor->type), info.gguf_type);
  Served served{id, &info, foreign, !stand_in_ && gpu_ == nullptr, foreign};
  if (foreign) {
    served.heads = HeadsOf(info);
  } else if (kind == TIERLINE_EXPERT) {
    if (gpu_ == nullptr && experts_are_resident_ && HoldExperts(tensor, id)) return;
    if (info.role == TIERLINE_NO_ROLE) return HoldMapped(tensor);
  } else if (kind != TIERLINE_TABLE && (kind != TIERLINE_EMBEDDING || !has_head_)) {
    Hold(tensor, id);
    // A stock model gets the host's bits. No host has bits to match for one with types of ours.
    served.is_multiplied = served.is_readable = true;
    if (!has_own_types_ || gpu_ != nullptr || info.computable == 0 || kind == TIERLINE_ROUTER ||
        !ggml_is_matrix(tensor) || ggml_nelements(tensor) < kLeastMultiplied)
      return;
  }
  served_[tensor] = served;
}

const tierline_weight_info& Weights::Sibling(const tierline_weight_info& of,
                                             const char* name) const {
  const auto found = ids_.find("blk." + std::to_string(of.layer) + "." + name + ".weight");
  if (found == ids_.end()) throw std::runtime_error(std::string("a layer lacks its ") + name);
  return Info(found->second);
}

ValueHeads Weights::HeadsOf(const tierline_weight_info& info) const {
  const auto is = [&](const char* name) { return std::string_view(info.name).ends_with(name); };
  const bool one_each = is(".ssm_alpha.weight") || is(".ssm_beta.weight");
  const bool in_columns = is(".ssm_out.weight");
  if (std::string_view(info.type) != "mach2-spine" ||
      !(one_each || in_columns || is(".attn_qkv.weight") || is(".attn_gate.weight")))
    return {};
  const int64_t width = Sibling(info, "ssm_norm").cols;
  const int64_t values = Sibling(info, "attn_gate").rows;
  const int64_t before = Sibling(info, "attn_qkv").rows - values;
  return {is(".attn_qkv.weight") ? before : 0, one_each ? 1 : width, before / 2 / width,
          2 * values / before, in_columns};
}

const tierline_view& Weights::FirstView(api::Lease lease, int32_t id) {
  const tierline_view* view = nullptr;
  while (view == nullptr || view->weight != id) Check(tierline_lease_next(lease.get(), &view));
  leases_.push_back(std::move(lease));
  return *view;
}

void Weights::Hold(ggml_tensor* tensor, int32_t id) {
  const tierline_weight_info& info = Info(id);
  const bool turned =
      std::string_view(info.name).ends_with(".ple_conv1d.weight") && info.cols != tensor->ne[0];
  const int64_t row_bytes = info.bytes / info.rows;
  const int64_t step =
      gpu_ != nullptr && !turned ? std::max<int64_t>(kUploadBytes / row_bytes, 1) : info.rows;
  if (gpu_ != nullptr) MoveToGpu(tensor);
  for (int64_t row = 0; row < info.rows; row += step) {
    api::Lease lease;
    Check(
        api::Make(lease, tierline_lease_rows, model_, id, row, std::min(step, info.rows - row), 0));
    const tierline_view& view = FirstView(std::move(lease), id);
    const void* data = view.data[0];
    if (turned)
      data = transposed_
                 .emplace_back(Transposed(data, info.rows, info.cols, ggml_element_size(tensor)))
                 .data();
    if (gpu_ == nullptr) {
      tensor->data = const_cast<void*>(data);
    } else {
      ggml_backend_tensor_set(tensor, data, row * row_bytes, view.bytes[0]);
      leases_.pop_back();
    }
  }
}

// Resident experts lie as in the file, so the host can run them by itself.
bool Weights::HoldExperts(ggml_tensor* tensor, int32_t id) {
  const tierline_weight_info& info = Info(id);
  const auto start_of = [&](int32_t expert) {
    api::Lease lease;
    Check(api::Make(lease, tierline_lease_again, model_, info.layer, &expert, 1, 0));
    return static_cast<const char*>(FirstView(std::move(lease), id).data[0]);
  };
  const char* first = start_of(0);
  if (start_of(info.count - 1) - first != info.bytes / info.count * (info.count - 1)) return false;
  tensor->data = const_cast<char*>(first);
  return true;
}

// The host adds experts' biases and scales from whole tensors, which a lease does not give.
void Weights::HoldMapped(ggml_tensor* tensor) {
  if (stand_in_) Refuse(tensor, "cannot be served from a stand-in");
  char* data = static_cast<char*>(tensor->data);
  const size_t lead = reinterpret_cast<uintptr_t>(data) % getpagesize();
  madvise(data - lead, lead + ggml_nbytes(tensor), MADV_WILLNEED);
  if (gpu_ == nullptr) return;
  MoveToGpu(tensor);
  ggml_backend_tensor_set(tensor, data, 0, ggml_nbytes(tensor));
}

void Weights::MoveToGpu(ggml_tensor* tensor) {
  ggml_backend_buffer_t buffer = ggml_backend_buft_alloc_buffer(
      gpu_->memory(), ggml_backend_buft_get_alloc_size(gpu_->memory(), tensor));
  if (buffer == nullptr) Refuse(tensor, "does not fit in VRAM");
  in_vram_.emplace_back(buffer);
  ggml_backend_buffer_set_usage(buffer, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
  tensor->buffer = nullptr;
  tensor->data = nullptr;
  ggml_backend_tensor_alloc(buffer, tensor, ggml_backend_buffer_get_base(buffer));
}

}  // namespace tierline::llama
