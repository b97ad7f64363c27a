// How often each of a layer's experts has been chosen lately.
#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

namespace tierline {

class RecentUses {
 public:
  explicit RecentUses(int experts) : uses_(experts) {}

  void NextCall() { ++now_; }

  // Records a use, and returns the earlier ones, each halved for every 16 calls since.
  float Use(int expert) {
    auto& [count, when] = uses_[expert];
    const float earlier = count * std::exp2(static_cast<float>(now_ - when) / -16);
    count = earlier + 1;
    when = now_;
    return earlier;
  }

 private:
  struct Uses {
    float count = 0;
    uint32_t when = 0;
  };
  std::vector<Uses> uses_;
  uint32_t now_ = 0;
};

}  // namespace tierline
