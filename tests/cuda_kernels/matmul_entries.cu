// The matmul family's host functions, for ctypes.
#include "cuda/matmul/method.h"
#include "entry.h"

using namespace fastnn::cuda;

extern "C" {

const char* read_card(void* handle, Card* card) {
  return on_stream(handle, [&](const Stream& stream) { *card = stream.card; });
}

bool read_tile(int index, Tile* tile) {
  if (index < kTileCount) *tile = kTiles[index];
  return index < kTileCount;
}

void choose(const Card* card, const Matmul* matmul, Method* method) {
  *method = choose_method(*card, *matmul);
}

std::size_t shared_size(const Method* method) {
  return shared_bytes(kTiles[method->tile], method->stages);
}

std::size_t workspace_size(const Card* card, const Matmul* matmul, const Method* method) {
  return workspace_bytes(*card, *matmul, *method);
}

std::size_t packed_size(const Card* card, const Matmul* matmul, const fastnn::Tensor* operand) {
  return packed_bytes(*card, *matmul, *operand);
}

const char* run_matmul(void* handle, const Matmul* matmul, const Method* method, void* workspace) {
  return on_stream(handle,
                   [&](const Stream& stream) { multiply(stream, *matmul, *method, workspace); });
}
}
