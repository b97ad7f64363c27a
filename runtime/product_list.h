// Several matrix products as one run of items that threads can share.
#pragma once

#include <absl/container/inlined_vector.h>

#include <cstdint>

#include "kernels/product.h"

namespace tierline {

class ProductList {
 public:
  // The product and the work's pointer arrays must outlive the list.
  void Add(const Product& product, const Work& work);

  int64_t items() const { return items_; }
  int64_t multiplications() const { return multiplications_; }

  // A Stage's body.
  void operator()(int64_t begin, int64_t end, float* scratch) const;

 private:
  struct Entry {
    const Product* product;
    Work work;
    int64_t rows_per_item;
    int64_t first_item;
    int64_t end_item;
  };

  absl::InlinedVector<Entry, 8> entries_;
  int64_t items_ = 0;
  int64_t multiplications_ = 0;
};

}  // namespace tierline
