#include <algorithm>

#include "runtime/gpu/gpu_tier.h"
#include "runtime/operations.h"
#include "runtime/unit_stream.h"

namespace tierline {
namespace {

// Keeps a chunk's lists small beside the least budget.
constexpr size_t kRowsPerChunk = 4096;

// Calls take(matrix, row, position) for a position in a list of rows, with that row in memory.
using TakeRow = absl::FunctionRef<void(const Matrix&, int64_t, size_t)>;

// Checked rows of a matrix, or of a sharded table as a whole.
class RowList {
 public:
  static absl::StatusOr<RowList> Of(Model& model, int id, std::span<const int64_t> rows) {
    const ShardedTable* shards = model.manifest.ShardsOf(id);
    TIERLINE_ASSIGN(const Weight* like,
                    model.SingleMatrix(shards != nullptr ? shards->shards[0] : id));
    const std::string& name = shards != nullptr ? shards->name : like->name;
    if (like->rotated())
      return Unsupported("'%s' is stored rotated, so it has no rows of its own", Printable(name));
    const int64_t count = shards != nullptr ? shards->rows() : like->rows;
    for (const int64_t row : rows) {
      if (row < 0 || row >= count)
        return BadArgument("there is no row %d; '%s' has %d", row, Printable(name), count);
    }
    return RowList{model, *model.store, *like, shards, id, rows};
  }

  absl::Status Visit(TakeRow take) const {
    const Timeline::Span span(model.timeline(), "CPU", "rows");
    for (size_t begin = 0; begin < rows.size(); begin += kRowsPerChunk) {
      std::vector<size_t> absent;
      const size_t end = std::min(begin + kRowsPerChunk, rows.size());
      for (size_t i = begin; i < end; ++i) {
        const auto [weight, row] = At(i);
        IsResident(i) ? take(store.Resident(weight, 0), row, i) : absent.push_back(i);
      }
      store.counters()[like.kind()].hits += static_cast<int64_t>(end - begin - absent.size());
      if (!absent.empty())
        TIERLINE_TRY(IsTableRows(like) ? FromTableCache(absent, take) : FromUnits(absent, take));
    }
    return absl::OkStatus();
  }

  void Prefetch() const {
    const size_t most = IsTableRows(like) ? model.plan.table_cache.rows : kRowsPerChunk;
    std::vector<uint32_t> absent;
    for (uint32_t i = 0; i < std::min(rows.size(), most); ++i) {
      if (!IsResident(i)) absent.push_back(i);
    }
    if (absent.empty()) return;
    if (IsTableRows(like))
      return store.table_cache().Hint(absent.size(), [&](size_t i) { return At(absent[i]); });
    std::vector<UnitKey> units;
    units.reserve(absent.size());
    for (const size_t i : absent) units.push_back(UnitKey::Rows(id, rows[i], rows[i] + 1));
    store.row_cache().Prefetch(units);
  }

  Model& model;
  WeightStore& store;
  const Weight& like;
  const ShardedTable* shards;
  int id;
  std::span<const int64_t> rows;

 private:
  TableRow At(size_t i) const {
    return shards != nullptr ? shards->Locate(rows[i]) : TableRow{id, rows[i]};
  }
  bool IsResident(size_t i) const {
    const auto [weight, row] = At(i);
    return store.HoldsPacked(weight, row + 1);
  }

  absl::Status FromTableCache(std::span<const size_t> absent, TakeRow take) const {
    Matrix matrix = like.Describe(0);
    return store.table_cache().Read(
        absent.size(), [&](size_t i) { return At(absent[i]); },
        [&](size_t i, const uint8_t* bytes) {
          matrix.parts[0] = bytes;
          take(matrix, 0, absent[i]);
        });
  }

  absl::Status FromUnits(std::span<size_t> absent, TakeRow take) const {
    // A row that recurs is read once.
    const auto row_of = [&](size_t i) { return rows[i]; };
    std::ranges::sort(absent, {}, row_of);
    std::vector<UnitKey> units;
    for (const size_t i : absent) {
      if (units.empty() || units.back().begin != rows[i])
        units.push_back(UnitKey::Rows(id, rows[i], rows[i] + 1));
    }
    const absl::MutexLock turn(&model.turn);
    UnitStream stream(store.row_cache(), store.stream_cache(), units);
    while (true) {
      TIERLINE_ASSIGN(const auto batch, stream.Next(units.size()));
      if (batch.empty()) return absl::OkStatus();
      for (ReadyUnit ready : batch) {
        const int64_t row = units[ready.index].begin;
        const Matrix matrix = store.InUnit(id, 0, row, ready.pieces);
        for (const size_t i : std::ranges::equal_range(absent, row, {}, row_of))
          take(matrix, row, i);
      }
    }
  }
};

}  // namespace

absl::Status Rows(Model& model, int weight, std::span<const int64_t> rows, float* y,
                  std::optional<Stream> stream) {
  if (stream) TIERLINE_TRY(model.CheckHasGpu());
  // Submitted ids cannot be read here.
  TIERLINE_ASSIGN(const RowList list,
                  RowList::Of(model, weight, rows.first(stream ? 0 : rows.size())));
  TIERLINE_TRY(CheckComputable(list.like));
  const int64_t cols = list.like.cols;
  if (stream && !rows.empty())
    return model.gpus->Rows(weight, rows.data(), std::ssize(rows), cols, y, *stream);
  return list.Visit([&](const Matrix& matrix, int64_t row, size_t i) {
    matrix.codec->decode_row(matrix, row, y + i * cols);
  });
}

absl::Status RawRows(Model& model, int weight, std::span<const int64_t> rows, uint8_t* bytes) {
  TIERLINE_ASSIGN(const RowList list, RowList::Of(model, weight, rows));
  if (list.like.codec->part_count() > 1) {
    return Unsupported("'%s' is spread over several tensors; decode its rows, or lease them",
                       Printable(list.like.name));
  }
  const int64_t row_bytes = list.like.file_bytes / list.like.rows;
  return list.Visit([&](const Matrix& matrix, int64_t row, size_t i) {
    std::copy_n(RowData(matrix, 0, row), row_bytes, bytes + i * row_bytes);
  });
}

absl::Status PrefetchRows(Model& model, int weight, std::span<const int64_t> rows) {
  TIERLINE_ASSIGN(const RowList list, RowList::Of(model, weight, rows));
  list.Prefetch();
  return absl::OkStatus();
}

absl::Status NGramRows(const Model& model, std::span<const int32_t> tokens, int64_t context,
                       int64_t* rows) {
  const auto& hash = model.manifest.ngram;
  if (!hash) return Unsupported("this model's metadata defines no n-gram row function");
  for (const int32_t token : tokens) {
    if (token < 0 || (hash->vocabulary > 0 && token >= hash->vocabulary)) {
      return BadArgument("there is no token %d; the vocabulary has %d", token, hash->vocabulary);
    }
  }
  const size_t per_token = hash->rows_per_token();
  for (size_t i = context; i < tokens.size(); ++i, rows += per_token)
    hash->Rows(tokens.first(i + 1), {rows, per_token});
  return absl::OkStatus();
}

}  // namespace tierline
