// Nodes that Tierline's own operations compute.
#pragma once

#include "tools/llama/weights.h"

namespace tierline::llama {

void Multiply(tierline_model* model, Processor& on, const Served& weight, const ggml_tensor* node);

// `first` is a layer's first product with experts, and `down` its last.
void RunExperts(tierline_model* model, Processor& on, int32_t layer, const ggml_tensor* first,
                const ggml_tensor* down);

// These two are for the CPU.
void PrefetchRows(tierline_model* model, Processor& on, const Served& weight,
                  const ggml_tensor* node);
void GetRows(tierline_model* model, Processor& on, const Served& weight, const ggml_tensor* node);

}  // namespace tierline::llama
