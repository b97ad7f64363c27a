#include "tools/llama/vram_slots.h"

#include <algorithm>
#include <set>

#include "tools/llama/arrivals.h"
#include "tools/llama/errors.h"

namespace tierline::llama {

class VramSlots::Layer final : public StockExperts {
 public:
  Layer(VramSlots& owner, int32_t number, const ggml_tensor* ids)
      : model_(owner.model_),
        gpu_(owner.gpu_),
        pool_(*owner.pool_of_layer_.at(number)),
        number_(number),
        top_k_(ids->ne[0]),
        chosen_(gpu_.ReadIds(ids)),
        places_(chosen_.size()) {}

  // A batch whose experts outnumber the slots goes through them a run of tokens at a time.
  void Multiply(std::span<const ExpertProduct> products) override {
    const int64_t tokens = std::ssize(chosen_) / top_k_;
    for (int64_t first = 0; first < tokens;) {
      if (first != placed_.first) Fill(first, EndOfRun(first));
      for (const ExpertProduct& product : products) Queue(product);
      gpu_.Run();
      first = placed_.second;
    }
  }

 private:
  int64_t EndOfRun(int64_t first) const {
    std::set<int32_t> used;
    for (int64_t i = first * top_k_; i < std::ssize(chosen_); ++i) {
      used.insert(chosen_[i]);
      if (std::ssize(used) > pool_.count) return std::max(i / top_k_, first + 1);
    }
    return std::ssize(chosen_) / top_k_;
  }

  void Fill(int64_t first, int64_t end) {
    const int64_t count = (end - first) * top_k_;
    const std::span chosen = std::span(chosen_).subspan(first * top_k_, count);
    std::vector<int32_t> absent(count);
    int64_t absent_count = 0;
    // The last run may still be reading the slots, and its places.
    ggml_backend_synchronize(gpu_.backend());
    if (!pool_.slots) Check(api::Make(pool_.slots, tierline_slots_create, model_, pool_.count));
    // If a read fails, nothing is known of the slots.
    api::Slots slots = std::move(pool_.slots);
    Check(tierline_slots_place(slots.get(), number_, chosen.data(), count, places_.data(),
                               absent.data(), &absent_count));
    Arrivals(model_, number_, std::span(absent).first(absent_count))
        .ForAll([&](std::span<const tierline_view* const> views) {
          for (const tierline_view* view : views) {
            const auto tensor =
                pool_.by_role.find(tierline_describe_weight(model_, view->weight)->role);
            if (tensor == pool_.by_role.end()) continue;
            const int32_t place = places_[std::ranges::find(chosen, view->expert) - chosen.begin()];
            ggml_backend_tensor_set_async(gpu_.backend(), tensor->second, view->data[0],
                                          place * tensor->second->nb[2], view->bytes[0]);
          }
          ggml_backend_synchronize(gpu_.backend());
        });
    pool_.slots = std::move(slots);
    ids_ = gpu_.Room(Spare::kIds, count * sizeof(int32_t));
    ggml_backend_tensor_set(gpu_.Tensor(ids_, GGML_TYPE_I32, {count, 1, 1, 1}), places_.data(), 0,
                            count * sizeof(int32_t));
    placed_ = {first, end};
  }

  void Queue(const ExpertProduct& product) {
    const auto [first, end] = placed_;
    const ggml_tensor* input = product.node->src[1];
    ggml_tensor* node =
        ggml_mul_mat_id(gpu_.context(), pool_.by_role.at(product.weight->info->role),
                        gpu_.Strided(Place::Of(input) + first * input->nb[2], input->type,
                                     {input->ne[0], input->ne[1], end - first, 1}, input->nb),
                        gpu_.Tensor(ids_, GGML_TYPE_I32, {top_k_, end - first, 1, 1}));
    std::ranges::copy(product.node->op_params, node->op_params);
    gpu_.Queue(node, Place::Of(product.node) + first * product.node->nb[2]);
  }

  tierline_model* model_;
  Processor& gpu_;
  Pool& pool_;
  int32_t number_;
  int64_t top_k_;
  std::vector<int32_t> chosen_;
  std::vector<int32_t> places_;
  std::pair<int64_t, int64_t> placed_ = {-1, -1};  // The tokens whose experts are in the slots.
  Place ids_{};
};

VramSlots::VramSlots(tierline_model* model, const Weights& weights, Processor& gpu, int64_t bytes)
    : model_(model), gpu_(gpu) {
  std::map<int32_t, std::map<int32_t, const ggml_tensor*>> layers;
  double all_bytes = 0;
  for (const auto& [tensor, served] : weights.served()) {
    if (served.info->weight_class != TIERLINE_EXPERT || served.is_foreign) continue;
    layers[served.info->layer][served.info->role] = tensor;
    all_bytes += static_cast<double>(served.info->bytes);
  }
  std::map<Pool*, std::vector<int32_t>> members;
  for (const auto& [number, roles] : layers) {
    std::string kind;
    for (const auto& [role, tensor] : roles)
      kind +=
          std::to_string(role) + ggml_type_name(tensor->type) + std::to_string(tensor->nb[2]) + " ";
    members[pool_of_layer_[number] = &pools_[kind]].push_back(number);
  }
  tensors_.reset(ggml_init({4 * pools_.size() * ggml_tensor_overhead(), nullptr, true}));
  const double share = std::min(static_cast<double>(bytes) / all_bytes, 1.0);
  for (const auto& [pool, numbers] : members) {
    for (const auto& [role, tensor] : layers[numbers[0]]) {
      pool->count = std::max(
          static_cast<int32_t>(share * static_cast<double>(tensor->ne[2] * std::ssize(numbers))),
          tierline_describe(model)->experts_used);
      pool->by_role[role] = ggml_new_tensor_3d(tensors_.get(), tensor->type, tensor->ne[0],
                                               tensor->ne[1], pool->count);
    }
  }
  buffer_.reset(ggml_backend_alloc_ctx_tensors_from_buft(tensors_.get(), gpu.memory()));
  if (!buffer_) throw std::runtime_error("the experts' slots do not fit in VRAM; lower --vram");
  ggml_backend_buffer_set_usage(buffer_.get(), GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
  // Kernels read a little past a matrix, and must find numbers there.
  ggml_backend_buffer_clear(buffer_.get(), 0);
}

std::unique_ptr<StockExperts> VramSlots::ExpertsOf(int32_t layer, const ggml_tensor* ids) {
  return std::make_unique<Layer>(*this, layer, ids);
}

}  // namespace tierline::llama
