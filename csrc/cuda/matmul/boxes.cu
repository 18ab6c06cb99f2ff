#include "cuda/matmul/boxes.h"

#include <stdexcept>
#include <string>

namespace fastnn::cuda {
namespace {

// Looked up at run time, so that the module loads where there is no driver.
auto* find_encoder() {
  void* function = nullptr;
  check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000,
                                         cudaEnableDefault, nullptr),
        "looking up the tensor map encoder");
  if (!function) throw std::runtime_error("the CUDA driver has no cuTensorMapEncodeTiled");
  return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
}

}  // namespace

CUtensorMap map_boxes(const Planes& planes, int box_rows) {
  static auto* const encode = find_encoder();
  const cuuint32_t bytes = number_bytes(planes.format);
  const cuuint64_t row_bytes = cuuint64_t(planes.pitch) * bytes;
  const cuuint64_t sizes[] = {cuuint64_t(planes.cols), cuuint64_t(planes.rows),
                              cuuint64_t(plane_count(planes.format))};
  const cuuint64_t strides[] = {row_bytes, row_bytes * planes.rows};
  const cuuint32_t box[] = {128 / bytes, cuuint32_t(box_rows), 1}, steps[] = {1, 1, 1};
  CUtensorMap map;
  const CUresult result =
      encode(&map, bytes == 4 ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 : CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
             3, planes.data, sizes, strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
             CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
             CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result != CUDA_SUCCESS) {
    throw std::runtime_error("CUDA could not describe a matrix to the copy engine: driver error " +
                             std::to_string(int(result)));
  }
  return map;
}

}  // namespace fastnn::cuda
