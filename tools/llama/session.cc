#include "tools/llama/session.h"

#include <ggml-impl.h>

#include <algorithm>

#include "tools/llama/contract.h"
#include "tools/llama/errors.h"
#include "tools/llama/own_kernels.h"
#include "tools/llama/stats_file.h"

namespace tierline::llama {
namespace {

api::Model Open(const std::string& path, const Settings& settings, Processor* lender) {
  api::Settings all;
  // For a stand-in on a GPU, its launcher knows which classes Tierline's kernels take.
  if (lender != nullptr || settings.original.empty()) {
    for (const std::string kind : kHeldClasses)
      all.emplace_back("pin", kind + (lender != nullptr ? "=ram" : "=nvme"));
  }
  all.insert(all.end(), settings.library.begin(), settings.library.end());
  api::Options options;
  Check(api::MakeOptions(all, options));
  if (lender != nullptr) {
    const int threads = settings.threads > 0
                            ? settings.threads
                            : static_cast<int>(std::thread::hardware_concurrency());
    Check(tierline_options_set_executor(options.get(), threads, Processor::RunOnThreads, lender));
  }
  api::Model model;
  Check(api::Make(model, tierline_open, path.c_str(), options.get()));
  return model;
}

bool IsIdle(const ggml_tensor* node) {
  return ggml_op_is_empty(node->op) || ggml_is_empty(node) ||
         (node->flags & GGML_TENSOR_FLAG_COMPUTE) == 0;
}

}  // namespace

Session::Session(const std::string& path, const Settings& settings, ggml_backend_dev_t gpu)
    : slot_bytes_(settings.slot_bytes),
      cpu_(ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU)),
      gpu_(gpu != nullptr ? std::optional<Processor>(gpu) : std::nullopt),
      model_(Open(path, settings, gpu_ ? nullptr : &cpu_)),
      weights_(model_.get(), !settings.original.empty(), gpu_ ? &*gpu_ : nullptr) {
  if (!settings.stats.empty()) stats_ = WriteStats(model_.get(), settings.stats);
}

const Served* Session::ServedBy(const ggml_tensor* node) const {
  if (IsIdle(node)) return nullptr;
  for (const ggml_tensor* source : node->src) {
    if (source == nullptr || source->buffer == nullptr ||
        source->buffer->usage != GGML_BACKEND_BUFFER_USAGE_WEIGHTS)
      continue;
    const Served* weight = weights_.Find(source->view_src != nullptr ? source->view_src : source);
    if (weight == nullptr) continue;
    const bool known = weight->info->weight_class == TIERLINE_EXPERT
                           ? node->op == GGML_OP_MUL_MAT_ID
                           : node->op == GGML_OP_GET_ROWS ||
                                 (node->op == GGML_OP_MUL_MAT && weight->is_multiplied);
    if (known && source == node->src[0] && source->view_src == nullptr) return weight;
    if (!weight->is_readable)
      Refuse(source,
             std::string("is used by ") + ggml_op_desc(node) + ", which the plug-in cannot serve");
  }
  return nullptr;
}

ggml_status Session::Compute(ggml_backend_t backend, Processor::Compute compute,
                             ggml_cgraph* graph) {
  const Nodes nodes(graph->nodes, graph->n_nodes);
  std::vector<std::pair<int, const Served*>> ours;
  for (int i = 0; i < graph->n_nodes; ++i) {
    if (const Served* weight = ServedBy(nodes[i])) ours.emplace_back(i, weight);
  }
  if (ours.empty()) return compute(backend, graph);
  Processor& on =
      ggml_backend_dev_type(backend->device) == GGML_BACKEND_DEVICE_TYPE_CPU ? cpu_ : gpu_.value();
  on.Use(backend, compute);
  experts_.reset();
  for (const auto& [i, weight] : ours) {
    if (nodes[i]->op == GGML_OP_GET_ROWS && nodes[i]->src[1]->op == GGML_OP_NONE)
      PrefetchRows(model_.get(), on, *weight, nodes[i]);
  }
  int done = 0;
  for (const auto& [i, weight] : ours) {
    if (i < done) continue;
    on.Forward(*graph, done, i);
    done = i + static_cast<int>(Serve(on, *weight, nodes.subspan(i)));
  }
  on.Forward(*graph, done, graph->n_nodes);
  experts_.reset();
  // Only then is it known whether a read failed.
  ggml_backend_synchronize(backend);
  Check(tierline_check(model_.get()));
  return GGML_STATUS_SUCCESS;
}

size_t Session::Serve(Processor& on, const Served& weight, Nodes nodes) {
  if (nodes[0]->op == GGML_OP_MUL_MAT_ID) {
    return weight.is_foreign ? ServeOwnExperts(on, weight.info->layer, nodes)
                             : ServeStockExperts(on, weight, nodes);
  }
  (nodes[0]->op == GGML_OP_GET_ROWS ? GetRows : Multiply)(model_.get(), on, weight, nodes[0]);
  return 1;
}

void Session::HintRouterInput(const Processor& on, int32_t layer, const ggml_tensor* input) {
  if (on.is_gpu() || input->ne[1] != 1 || !ggml_is_contiguous(input)) return;
  // Experts in a narrower space than their router's make this fail, and cost nothing by it.
  tierline_error_free(tierline_hint_router_input(
      model_.get(), layer, static_cast<const float*>(input->data), input->ne[2], input->ne[0]));
}

size_t Session::ServeOwnExperts(Processor& on, int32_t layer, Nodes nodes) {
  for (size_t i = 0; i < nodes.size() && nodes[0]->src[1]->ne[1] == 1; ++i) {
    const ggml_tensor* node = nodes[i];
    if (IsIdle(node) || (node->op == GGML_OP_GLU && ggml_get_glu_op(node) == GGML_GLU_OP_SWIGLU))
      continue;
    const Served* weight = ServedBy(node);
    if (weight == nullptr || node->op != GGML_OP_MUL_MAT_ID) break;
    if (weight->info->role != TIERLINE_DOWN) continue;
    if (node->src[1]->op != GGML_OP_GLU) break;
    HintRouterInput(on, layer, nodes[0]->src[1]);
    RunExperts(model_.get(), on, layer, nodes[0], node);
    return i + 1;
  }
  Refuse(nodes[0]->src[0], "is not used as plain SwiGLU experts are; is there a LoRA?");
}

size_t Session::ServeStockExperts(Processor& on, const Served& weight, Nodes nodes) {
  const int32_t layer = weight.info->layer;
  const ggml_tensor* ids = nodes[0]->src[2];
  if (!experts_ || experts_ids_ != ids) {
    experts_.reset();
    HintRouterInput(on, layer, nodes[0]->src[1]);
    if (on.is_gpu() && !slots_) slots_.emplace(model_.get(), weights_, on, slot_bytes_);
    experts_ = on.is_gpu() ? slots_.value().ExpertsOf(layer, ids)
                           : ExpertsInRam(model_.get(), on, layer, ids, same_bits_);
    experts_ids_ = ids;
  }
  // Gate and up both run on an expert as soon as it arrives.
  std::vector<ExpertProduct> products = {{nodes[0], &weight}};
  const auto next = std::find_if_not(nodes.begin() + 1, nodes.end(), IsIdle);
  const Served* other =
      next != nodes.end() && (*next)->op == GGML_OP_MUL_MAT_ID ? ServedBy(*next) : nullptr;
  if (other != nullptr && (*next)->src[1] == nodes[0]->src[1] && (*next)->src[2] == ids)
    products.push_back({*next, other});
  experts_->Multiply(products);
  if (weight.info->role == TIERLINE_DOWN) experts_.reset();
  return products.size() == 1 ? 1 : next - nodes.begin() + 1;
}

}  // namespace tierline::llama
