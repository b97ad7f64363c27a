// The arithmetic of routed experts that are in memory: gate and up, activation, down.
#pragma once

#include <span>
#include <vector>

#include "runtime/model.h"

namespace tierline {

// Collects (expert, token) pairs, as many as its scratch memory holds, and computes them together.
class ExpertPass {
 public:
  ExpertPass(Model& model, const ExpertRoles& roles, int64_t most_pairs, Scratch& scratch);

  // Pairs added from now on use these matrices, which must stay in place until the next Flush.
  void SetExpert(const Matrix& gate, const Matrix& up, const Matrix& down);
  // y = expert(x). Flushes if the pass is full.
  void Add(const float* x, float* y);
  void Flush();

 private:
  struct Expert {
    Product gate;
    Product up;
    Product down;
    int first_pair;
  };
  struct Pair {
    const float* x;
    size_t expert;
  };

  void PrepareInput(int64_t item, float* scratch);
  void Activate(int64_t pair, float* scratch);

  Model& model_;
  ExpertRoles roles_;
  int64_t most_pairs_;
  std::vector<Expert> experts_;
  std::vector<Pair> pairs_;
  // By pair.
  std::vector<uint8_t*> gate_inputs_;
  std::vector<uint8_t*> up_inputs_;
  std::vector<uint8_t*> down_inputs_;
  std::vector<float*> gates_;
  std::vector<float*> ups_;
  std::vector<float*> outputs_;
};

}  // namespace tierline
