#include <algorithm>

#include "runtime/gpu/gpu_tier.h"
#include "runtime/operations.h"
#include "runtime/unit_stream.h"

namespace tierline {
namespace {

// Keeps a chunk's lists small beside the least budget.
constexpr size_t kRowsPerChunk = 4096;

absl::StatusOr<const Weight*> CheckRows(const Model& model, int id, std::span<const int64_t> rows) {
  TIERLINE_ASSIGN(const Weight* weight, model.SingleMatrix(id));
  if (weight->rotated())
    return Unsupported("'%s' is stored rotated, so it has no rows of its own",
                       Printable(weight->name));
  for (const int64_t row : rows) {
    if (row < 0 || row >= weight->rows)
      return BadArgument("there is no row %d; '%s' has %d", row, Printable(weight->name),
                         weight->rows);
  }
  return weight;
}

// Calls take(matrix, position) for each position in `rows`, with that row in memory.
using TakeRow = absl::FunctionRef<void(const Matrix&, size_t)>;

absl::Status VisitChunk(Model& model, int id, std::span<const int64_t> rows, size_t begin,
                        size_t end, TakeRow take) {
  WeightStore& store = *model.store;
  const Matrix resident = store.Resident(id, 0);
  std::vector<size_t> absent;
  for (size_t i = begin; i < end; ++i) {
    if (store.HoldsPacked(id, rows[i] + 1)) {
      take(resident, i);
    } else {
      absent.push_back(i);
    }
  }
  store.counters()[model.manifest.weights[id].kind()].hits +=
      static_cast<int64_t>(end - begin - absent.size());
  if (absent.empty()) return absl::OkStatus();

  // A row that recurs is read once.
  std::ranges::sort(absent, {}, [&](size_t i) { return rows[i]; });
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
      for (const size_t i :
           std::ranges::equal_range(absent, row, {}, [&](size_t k) { return rows[k]; }))
        take(matrix, i);
    }
  }
}

absl::Status VisitRows(Model& model, int id, std::span<const int64_t> rows, TakeRow take) {
  for (size_t begin = 0; begin < rows.size(); begin += kRowsPerChunk) {
    TIERLINE_TRY(
        VisitChunk(model, id, rows, begin, std::min(begin + kRowsPerChunk, rows.size()), take));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Rows(Model& model, int weight, std::span<const int64_t> rows, float* y,
                  std::optional<Stream> stream) {
  if (stream) TIERLINE_TRY(model.CheckHasGpu());
  // Submitted ids cannot be read here.
  TIERLINE_ASSIGN(const Weight* whole,
                  CheckRows(model, weight, rows.first(stream ? 0 : rows.size())));
  TIERLINE_TRY(CheckComputable(*whole));
  if (stream && !rows.empty())
    return model.gpus->Rows(weight, rows.data(), std::ssize(rows), y, *stream);
  return VisitRows(model, weight, rows, [&](const Matrix& matrix, size_t i) {
    matrix.codec->decode_row(matrix, rows[i], y + i * whole->cols);
  });
}

absl::Status RawRows(Model& model, int weight, std::span<const int64_t> rows, uint8_t* bytes) {
  TIERLINE_ASSIGN(const Weight* whole, CheckRows(model, weight, rows));
  if (whole->codec->part_count() > 1) {
    return Unsupported("'%s' is spread over several tensors; decode its rows, or lease them",
                       Printable(whole->name));
  }
  const int64_t row_bytes = whole->file_bytes / whole->rows;
  return VisitRows(model, weight, rows, [&](const Matrix& matrix, size_t i) {
    std::copy_n(RowData(matrix, 0, rows[i]), row_bytes, bytes + i * row_bytes);
  });
}

absl::Status PrefetchRows(Model& model, int weight, std::span<const int64_t> rows) {
  TIERLINE_TRY(CheckRows(model, weight, rows).status());
  std::vector<UnitKey> units;
  for (const int64_t row : rows.first(std::min(rows.size(), kRowsPerChunk))) {
    if (!model.store->HoldsPacked(weight, row + 1))
      units.push_back(UnitKey::Rows(weight, row, row + 1));
  }
  model.store->row_cache().Prefetch(units);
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
