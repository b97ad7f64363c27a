// Which absent experts are worth reading before their layer's routing is known.
//
// A predictor's scores are not trusted. Every candidate is checked against the routing that
// follows, read or not, so the guesser learns what a score is worth without touching the drive.
#pragma once

#include <absl/functional/function_ref.h>

#include <array>
#include <cstdint>
#include <span>
#include <vector>

namespace tierline {

enum class Predictor : uint8_t { kHistory, kRouter, kHistoryOfBatch };

struct Guess {
  int expert;
  float chance;
};

class Guesser {
 public:
  // What became of a layer's reads.
  struct Round {
    double stall_seconds;
    int64_t misses;
    bool guesses_were_late;
  };

  // `scores` go by expert, from 0 to 1. Returns the likeliest first.
  std::span<const Guess> Choose(Predictor predictor, std::span<const float> scores, int most,
                                absl::FunctionRef<bool(int expert)> is_absent);
  // The routing of the layer that the last choice was for; or nothing, if another ran instead.
  void Resolve(std::span<const int32_t> chosen, bool same_layer);
  void Learn(const Round& round);
  // The calling thread's time, to start reads or to score by the router.
  void LearnReadCost(double seconds, int64_t reads);
  void LearnRouterCost(double seconds);
  // Whether the router's scores save more than they cost. Now and then it says so to find out.
  bool WantsRouter();

 private:
  static constexpr int kBins = 16;
  struct Bin {
    float candidates = 0;
    float chosen = 0;
  };
  struct Record {
    std::array<Bin, kBins> bins{};
    double width = 2;  // How many guesses the drive has time for.
    double gain_seconds = 0;
  };
  struct Candidate {
    int expert;
    float score;
  };

  Bin& BinOf(float score);
  Record& record() { return records_[static_cast<size_t>(predictor_)]; }

  std::array<Record, 3> records_;
  Predictor predictor_ = Predictor::kHistory;
  std::vector<Candidate> candidates_;
  std::vector<Guess> guesses_;
  int most_ = 0;
  double stall_seconds_ = 0;  // Fading sums, whose ratio is the stall that a miss causes.
  double misses_ = 0;
  double read_seconds_ = 0;
  double router_seconds_ = 0;
  int64_t router_requests_ = 0;
};

}  // namespace tierline
