#include "runtime/product_list.h"

#include <algorithm>

#include "kernels/numbers.h"

namespace tierline {

void ProductList::Add(const Product& product, const Work& work) {
  // An item takes a few microseconds.
  constexpr int64_t kItemMultiplications = 64 << 10;
  const int64_t per_row = product.shape().cols * work.tokens;
  const int64_t rows_per_item =
      RoundUp(CeilDiv(kItemMultiplications, per_row), product.row_grain(work.tokens));
  const int64_t rows = work.row_end - work.row_begin;
  const int64_t first = std::exchange(items_, items_ + CeilDiv(rows, rows_per_item));
  entries_.push_back({&product, work, rows_per_item, first, items_});
  multiplications_ += rows * per_row;
}

void ProductList::operator()(int64_t begin, int64_t end, float* scratch) const {
  const auto* entry = std::ranges::upper_bound(entries_, begin, {}, &Entry::end_item);
  for (; entry != entries_.end() && entry->first_item < end; ++entry) {
    const auto row_of = [&](int64_t item) {
      const int64_t row = entry->work.row_begin + (item - entry->first_item) * entry->rows_per_item;
      return std::clamp(row, entry->work.row_begin, entry->work.row_end);
    };
    Work work = entry->work;
    work.row_begin = row_of(begin);
    work.row_end = row_of(end);
    if (work.row_begin < work.row_end) entry->product->Multiply(work, scratch);
  }
}

}  // namespace tierline
