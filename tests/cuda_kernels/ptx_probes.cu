// Kernels that only call the wrappers of ptx.cuh and write down what comes back.
#include "cuda/kernel.cuh"
#include "cuda/matmul/boxes.h"
#include "entry.h"

using namespace fastnn;
using namespace fastnn::cuda;
using Word = std::uint32_t;

namespace {

__global__ void round_words(const Word* in, Word* out) {
  if constexpr (ptx::kHasMma) {
    const int i = 2 * (blockIdx.x * blockDim.x + threadIdx.x);
    out[i / 2] = ptx::round_bf16(__uint_as_float(in[i]), __uint_as_float(in[i + 1]));
  }
}

__global__ void divide_and_root(const Word* in, Word* out) {
  const int i = 2 * (blockIdx.x * blockDim.x + threadIdx.x);
  const float x = __uint_as_float(in[i]), y = __uint_as_float(in[i + 1]);
  out[i] = __float_as_uint(ptx::quick_divide(x, y));
  out[i + 1] = __float_as_uint(ptx::quick_sqrt(x));
}

// Each thread makes a copy of each size, with its own number of valid bytes, into eight words.
__global__ void copy_words(const Word* in, Word* out) {
  const int first = 8 * threadIdx.x;
  Word* mine = dynamic_shared<Word>() + first;
  for (int i = 0; i < 8; ++i) mine[i] = 7;
  ptx::copy_async<16>(ptx::shared_address(mine), in + first, threadIdx.x % 5 * 4);
  ptx::commit_copies();
  ptx::copy_async<8>(ptx::shared_address(mine + 4), in + first + 4, threadIdx.x % 2 * 8);
  ptx::copy_async<4>(ptx::shared_address(mine + 6), in + first + 6, threadIdx.x / 2 % 2 * 4);
  ptx::commit_copies();
  ptx::await_copies<1>();
  for (int i = 0; i < 4; ++i) out[first + i] = mine[i];
  ptx::await_copies<0>();
  for (int i = 4; i < 8; ++i) out[first + i] = mine[i];
}

// Each thread reads ten words: a, b and c.
template <bool kBf16>
__global__ void multiply_fragments(const Word* in, Word* out) {
  if constexpr (ptx::kHasMma) {
    const int thread = blockIdx.x * blockDim.x + threadIdx.x;
    const Word* mine = in + 10 * thread;
    const Word a[4] = {mine[0], mine[1], mine[2], mine[3]}, b[2] = {mine[4], mine[5]};
    float c[4];
    for (int i = 0; i < 4; ++i) c[i] = __uint_as_float(mine[6 + i]);
    kBf16 ? ptx::mma_bf16(c, a, b) : ptx::mma_tf32(c, a, b);
    for (int i = 0; i < 4; ++i) out[4 * thread + i] = __float_as_uint(c[i]);
  }
}

constexpr int kBoxes = 5, kBoxWords = kBoxes * kBoxBytes / 4, kWarpgroup = 128;

// Two blocks fetch a box each and share four more, all from one matrix, and multiply the first by
// the rest. Each writes down the other's boxes, then its own sums.
template <Format kFormat, bool kDeepA, bool kDeepB, int kCount>
__global__ void __launch_bounds__(kWarpgroup)
    multiply_boxes(const __grid_constant__ CUtensorMap map, Word* out) {
  if constexpr (ptx::kHasWgmma) {
    unsigned char* boxes = dynamic_shared<unsigned char>();
    boxes += -ptx::shared_address(boxes) % 1024;
    auto* filled = reinterpret_cast<ptx::Barrier*>(boxes + kBoxes * kBoxBytes);
    const int rank = blockIdx.x;
    if (threadIdx.x == 0) ptx::initialize(filled, 2);
    ptx::sync_cluster();
    if (threadIdx.x == 0) {
      ptx::arrive_expecting(filled, kBoxes * kBoxBytes);
      ptx::copy_box(boxes, &map, 8 * rank, 0, 0, filled);
      for (int box = 1 + rank; box < kBoxes; box += 2) {
        ptx::broadcast_box(boxes + box * kBoxBytes, &map, 0, box * kBoxRows, 0, filled, 3);
      }
      ptx::arrive(filled, 1 - rank);
    }
    ptx::await_phase(filled, 0);
    ptx::sync_threads(1, kWarpgroup);

    Quad<float> fragments[4];
#pragma unroll
    for (int step = 0; step < 4; ++step) {
      fragments[step] = reinterpret_cast<Quad<float>*>(boxes)[step * kWarpgroup + threadIdx.x];
      ptx::pin(fragments[step].at);
    }
    float sums[kCount] = {1};
    ptx::pin(sums);
    ptx::begin_products();
#pragma unroll
    for (int step = 0; step < 4; ++step) {
      const auto a = describe_boxes<kDeepA>(boxes, step);
      const auto b = describe_boxes<kDeepB>(boxes + kBoxBytes, step);
      if constexpr (kFormat == Format::tf32 && !kDeepA) {
        ptx::wgmma_tf32(sums, fragments[step].at, b, step > 0);
      } else if constexpr (kFormat == Format::tf32) {
        ptx::wgmma_tf32(sums, a, b, step > 0);
      } else {
        ptx::wgmma_bf16<kDeepA, kDeepB>(sums, a, b, step > 0);
      }
    }
    ptx::commit_products();
    ptx::await_products<0>();
    ptx::pin(sums);

    ptx::sync_cluster();
    out += rank * (kBoxWords + kWarpgroup * 128);
    const Word* theirs = ptx::in_block(reinterpret_cast<Word*>(boxes), 1 - rank);
    for (int i = threadIdx.x; i < kBoxWords; i += kWarpgroup) out[i] = theirs[i];
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      out[kBoxWords + i * kWarpgroup + threadIdx.x] = __float_as_uint(sums[i]);
    }
    ptx::leave_cluster();
  }
}

// The matrix has 300 rows of 112 bytes, 128 apart, so that boxes reach past two of its edges.
template <Format kFormat, bool kDeepA, bool kDeepB, int kCount>
void launch_boxes(const Stream& stream, Word* in, Word* out) {
  const int bytes = number_bytes(kFormat);
  launch(stream, multiply_boxes<kFormat, kDeepA, kDeepB, kCount>,
         {.grid = 2, .block = kWarpgroup, .shared_bytes = kBoxes * kBoxBytes + 2048, .cluster = 2},
         map_boxes({in, kFormat, 300, 112 / bytes, 128 / bytes}), out);
}

}  // namespace

// Reads at most 2^14 words and writes at most 2^16.
extern "C" const char* run_probe(void* handle, const char* text, Word* in, Word* out) {
  return on_stream(handle, [&](const Stream& stream) {
    const std::string name = text;
    const Launch warps{.grid = 48, .block = 32, .shared_bytes = 1024};
    if (name == "cvt") launch(stream, round_words, {.grid = 64, .block = 128}, in, out);
    if (name == "quick") launch(stream, divide_and_root, {.grid = 64, .block = 128}, in, out);
    if (name == "cp.async") launch(stream, copy_words, {1, 32, 1024}, in, out);
    if (name == "mma.tf32") launch(stream, multiply_fragments<false>, warps, in, out);
    if (name == "mma.bf16") launch(stream, multiply_fragments<true>, warps, in, out);
    if (name == "wgmma.tf32") launch_boxes<Format::tf32, true, true, 128>(stream, in, out);
    if (name == "wgmma.tf32.registers")
      launch_boxes<Format::tf32, false, true, 128>(stream, in, out);
    if (name == "wgmma.bf16.n256") launch_boxes<Format::bf16, true, false, 128>(stream, in, out);
    if (name == "wgmma.bf16.n128") launch_boxes<Format::bf16, false, true, 64>(stream, in, out);
  });
}
