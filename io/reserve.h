// Takes memory before a change, so that a failed allocation cannot leave the change half made.
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

namespace tierline {

// Unlike reserve, this stays linear when it is called for one more element at a time.
template <class T>
void Reserve(std::vector<T>& list, size_t size) {
  if (size > list.capacity()) list.reserve(std::max(size, 2 * list.capacity()));
}

// Abseil's hash tables do not survive a failed growth. One that is at most 3/4 full never grows.
template <class Table>
void ReserveEntries(Table& table, size_t size) {
  const size_t buckets = size / 3 * 4 + 32;
  if (table.bucket_count() >= buckets) return;
  Table larger(buckets);
  larger.insert(table.begin(), table.end());
  table.swap(larger);
}

}  // namespace tierline
