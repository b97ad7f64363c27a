#include "tools/llama/arrivals.h"

#include <algorithm>

#include "tools/llama/errors.h"

namespace tierline::llama {
namespace {

// Few enough that the drive is given more to do before it runs dry.
constexpr size_t kMostViews = 48;

bool IsTooLarge(const api::Error& error) {
  return error && (tierline_error_code(error.get()) == TIERLINE_OVER_BUDGET ||
                   tierline_error_code(error.get()) == TIERLINE_BUSY);
}

// A batch never parts an expert's matrices.
bool IsFull(std::span<const tierline_view* const> batch, const tierline_view& next) {
  return batch.size() >= kMostViews && next.expert != batch.back()->expert;
}

void InBatches(std::span<const tierline_view* const> views, const Arrivals::Visit& visit) {
  while (!views.empty()) {
    size_t count = 0;
    while (count < views.size() && !IsFull(views.first(count), *views[count])) ++count;
    visit(views.first(count));
    views = views.subspan(count);
  }
}

}  // namespace

Arrivals::Arrivals(tierline_model* model, int32_t layer, std::span<const int32_t> chosen)
    : model_(model), layer_(layer) {
  const api::Error error =
      api::Make(all_, tierline_lease_experts, model, layer, chosen.data(), std::ssize(chosen), 0);
  if (!IsTooLarge(error)) {
    Check(error);
    return;
  }
  distinct_.assign(chosen.begin(), chosen.end());
  std::ranges::sort(distinct_);
  distinct_.erase(std::ranges::unique(distinct_).begin(), distinct_.end());
}

void Arrivals::ForAll(const Visit& visit) {
  if (all_) {
    InBatches(views_, visit);
    return Drain(all_.get(), visit);
  }
  int64_t most = std::ssize(distinct_);
  for (std::span left(distinct_); !left.empty();) {
    most = std::min(most, std::ssize(left));
    api::Lease wave;
    const api::Error error =
        api::Make(wave, tierline_lease_again, model_, layer_, left.data(), most, 0);
    if (IsTooLarge(error) && most > 1) {
      most /= 2;
      continue;
    }
    Check(error);
    views_.clear();
    Drain(wave.get(), visit);
    left = left.subspan(most);
  }
  // The next call starts with those that are still cached.
  std::ranges::reverse(distinct_);
}

void Arrivals::Drain(tierline_lease* lease, const Visit& visit) {
  size_t visited = views_.size();
  const auto flush = [&] {
    if (visited < views_.size())
      visit(std::span(views_).subspan(std::exchange(visited, views_.size())));
  };
  while (true) {
    if (tierline_lease_ready(lease) == 0) flush();
    const tierline_view* view = nullptr;
    Check(tierline_lease_next(lease, &view));
    if (view == nullptr) return flush();
    if (IsFull(std::span(views_).subspan(visited), *view)) flush();
    views_.push_back(view);
  }
}

}  // namespace tierline::llama
