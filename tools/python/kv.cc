#include <nanobind/stl/tuple.h>

#include "tools/python/binding.h"

namespace tierline::api {
namespace {

// What the arrays' sizes are checked against.
struct KvLayout {
  KvLayout(const ModelHandle& model,
           const std::vector<std::tuple<int64_t, int32_t, int32_t>>& given, int64_t of_state,
           int32_t checkpoints)
      : state_bytes(of_state) {
    for (const auto& [bytes, rows, tokens] : given) lanes.push_back({bytes, rows, tokens});
    model.Call(tierline_kv_define, lanes.data(), static_cast<int32_t>(lanes.size()), state_bytes,
               checkpoints);
  }

  const tierline_kv_lane& Lane(int32_t lane) const {
    Require(lane >= 0 && lane < std::ssize(lanes), "there is no such lane");
    return lanes[lane];
  }

  std::vector<tierline_kv_lane> lanes;
  int64_t state_bytes;
};

struct SequenceHandle {
  KvLayout layout;
  Closable<Sequence> sequence;
};

void Append(const SequenceHandle& self, int32_t lane, const Array<const uint8_t>& rows) {
  const int64_t row_bytes = self.layout.Lane(lane).row_bytes;
  Require(Size(rows) % row_bytes == 0, "the bytes are not whole rows of this lane");
  self.sequence.Call(tierline_kv_append, lane, rows.data(), Size(rows) / row_bytes);
}

void Gather(const SequenceHandle& self, int32_t lane, const Array<const int64_t>& blocks,
            const Array<uint8_t>& rows) {
  const tierline_kv_lane& of = self.layout.Lane(lane);
  Require(Size(rows) == Size(blocks) * of.block_rows * of.row_bytes,
          "the output has the wrong size");
  self.sequence.Call(tierline_kv_gather, lane, blocks.data(), Size(blocks), rows.data());
}

void SaveState(const SequenceHandle& self, int64_t tokens, const Array<const uint8_t>& state) {
  Require(Size(state) == self.layout.state_bytes, "the state has the wrong size");
  self.sequence.Call(tierline_kv_save_state, tokens, state.data());
}

int64_t LoadState(const SequenceHandle& self, const Array<uint8_t>& state) {
  Require(Size(state) == self.layout.state_bytes, "the state has the wrong size");
  int64_t tokens = 0;
  self.sequence.Call(tierline_kv_load_state, state.data(), &tokens);
  return tokens;
}

int64_t RollBack(const SequenceHandle& self, int64_t tokens) {
  int64_t kept = 0;
  self.sequence.Call(tierline_sequence_roll_back, tokens, &kept);
  return kept;
}

}  // namespace

void BindKv(nb::module_& module) {
  using Handle = Closable<Sequence>;
  nb::class_<KvLayout>(module, "KvLayout")
      .def(nb::init<const ModelHandle&, const std::vector<std::tuple<int64_t, int32_t, int32_t>>&,
                    int64_t, int32_t>())
      .def("create",
           [](const KvLayout& layout, const ModelHandle& model) {
             return SequenceHandle{layout, Handle(tierline_sequence_create, model.Get().get())};
           })
      .def("restore",
           [](const KvLayout& layout, const ModelHandle& model, const std::string& path) {
             return SequenceHandle{
                 layout, Handle(tierline_sequence_restore, model.Get().get(), path.c_str())};
           });
  nb::class_<SequenceHandle>(module, "Sequence")
      .def("fork",
           [](const SequenceHandle& self) {
             return SequenceHandle{self.layout,
                                   Handle(tierline_sequence_fork, self.sequence.Get().get())};
           })
      .def("close", [](SequenceHandle& self) { self.sequence.Close(); })
      .def("rows",
           [](const SequenceHandle& self, int32_t lane) {
             self.layout.Lane(lane);
             return tierline_sequence_rows(self.sequence.Get().get(), lane);
           })
      .def("park",
           [](const SequenceHandle& self, const std::string& path) {
             self.sequence.Call(tierline_sequence_park, path.c_str());
           })
      .def("append", Append)
      .def("gather", Gather)
      .def("save_state", SaveState)
      .def("load_state", LoadState)
      .def("roll_back", RollBack);
}

}  // namespace tierline::api
