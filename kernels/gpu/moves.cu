// Copies between pinned RAM and VRAM. A kernel makes them, and not a copy engine, so that what is
// copied can be chosen after the launch, by a host thread that calls nothing of CUDA's.
#include "kernels/gpu/codec_table.h"
#include "kernels/gpu/operands.h"

namespace tierline::gpu {
namespace {

// The block copies up to kMostMoveBytes. It starts many loads before any store, to fill the link.
template <class Word>
TIERLINE_DEVICE void CopyWords(uint8_t* to, const uint8_t* from, int bytes) {
  constexpr int kInFlight = kMostMoveBytes / kThreads / 16;
  const int count = bytes / static_cast<int>(sizeof(Word));
  for (int first = Thread(); first < count; first += kInFlight * kThreads) {
    std::array<Word, kInFlight> words{};
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * kThreads < count)
        words[i] = __ldcv(reinterpret_cast<const Word*>(from) + first + i * kThreads);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * kThreads < count)
        __stcg(reinterpret_cast<Word*>(to) + first + i * kThreads, words[i]);
    }
  }
}

TIERLINE_DEVICE void Copy(uint8_t* to, const uint8_t* from, int bytes) {
  const uintptr_t bits =
      reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from) | bytes;
  bits % 16 == 0 ? CopyWords<uint4>(to, from, bytes) : CopyWords<uint32_t>(to, from, bytes);
}

__global__ void __launch_bounds__(kThreads, 2) PostMoves(const __grid_constant__ Post call) {
  if (call.note_to != nullptr && BlockX() == 0 && threadIdx.x < call.note.size())
    __stcg(call.note_to->data() + Thread(), call.note[Thread()]);
#pragma unroll 1
  for (const Move& move : call.moves) {
    for (int64_t done = BlockX() * kMostMoveBytes; done < move.bytes;
         done += gridDim.x * kMostMoveBytes) {
      const int64_t left = move.bytes - done;
      Copy(move.to + done, move.from + done,
           static_cast<int>(left < kMostMoveBytes ? left : kMostMoveBytes));
    }
  }
}

// One thread reads the list, since every read of it crosses the link.
__global__ void __launch_bounds__(kThreads, 2) UploadMoves(const __grid_constant__ Upload call) {
  Move& move = *SharedMemory<Move>();
  const int count = Thread() == 0 ? __ldcv(call.count) : 0;
  for (int index = BlockX();; index += static_cast<int>(gridDim.x)) {
    if (Thread() == 0) move = index < count ? call.moves[index] : Move{};
    __syncthreads();
    if (move.bytes == 0) return;
    Copy(move.to, move.from, static_cast<int>(move.bytes));
    __syncthreads();
  }
}

__global__ void __launch_bounds__(kThreads, 2) MarkMoment(const __grid_constant__ Mark call) {
  if (Thread() == 0)
    call.moments[1 + call.moments[0].label++ % call.capacity] = {Nanoseconds(), call.label};
}

}  // namespace

void AddMoveKernels(VectorKernels& kernels) {
  kernels.post = {HandleOf(PostMoves)};
  kernels.upload = {HandleOf(UploadMoves), sizeof(Move)};
  kernels.mark = {HandleOf(MarkMoment)};
}

}  // namespace tierline::gpu
