// The tensor map encoder, which refuses what CUDA's documentation rules out.
#include <cuda.h>

#include <string_view>

CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank,
                                void* data, const cuuint64_t* sizes, const cuuint64_t* strides,
                                const cuuint32_t* box, const cuuint32_t* steps,
                                CUtensorMapInterleave, CUtensorMapSwizzle, CUtensorMapL2promotion,
                                CUtensorMapFloatOOBfill) {
  const int bytes = type == CU_TENSOR_MAP_DATA_TYPE_BFLOAT16 ? 2 : 4;
  bool valid = rank == 3 && data && reinterpret_cast<std::uintptr_t>(data) % 16 == 0 &&
               box[0] * bytes == 128 && box[1] >= 1 && box[1] <= 256 && box[2] == 1;
  cuuint64_t step = bytes;
  for (int i = 0; valid && i < 3; ++i) {
    valid = sizes[i] >= 1 && sizes[i] <= 1ull << 32 && steps[i] == 1;
    if (i == 2) break;
    valid &= strides[i] % 16 == 0 && strides[i] < 1ull << 40 && strides[i] >= step * sizes[i];
    step = strides[i];
  }
  if (!valid) return CUDA_ERROR_INVALID_VALUE;
  *map = {static_cast<const char*>(data),
          bytes,
          int(box[1]),
          {std::int64_t(sizes[0]), std::int64_t(sizes[1]), std::int64_t(sizes[2])},
          std::int64_t(strides[0]),
          std::int64_t(strides[1])};
  return CUDA_SUCCESS;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned,
                                             unsigned long long, cudaDriverEntryPointQueryResult*) {
  const bool known = std::string_view(name) == "cuTensorMapEncodeTiled";
  *function = known ? reinterpret_cast<void*>(cuTensorMapEncodeTiled) : nullptr;
  return cudaSuccess;
}
