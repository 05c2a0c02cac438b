// Tensors as a kernel's arguments.
#pragma once

#include <opdiff/targets/cuda/kernels/grid.cuh>

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <array>

namespace opdiff::cuda {

/// Four axes; a tensor with fewer gets leading ones of stride 0.
struct View {
  std::byte* data = nullptr;
  DType dtype = DType::fp32;
  std::array<Index, 4> strides{};

  View() = default;
  explicit View(const Tensor& tensor) : data(tensor.data), dtype(tensor.dtype) {
    const Tensor four = tensor.with_rank(4);
    for (int axis = 0; axis < 4; ++axis) strides[axis] = four.strides[axis];
  }

  template <class Element>
  OPDIFF_SHARED Element* at(Index i, Index j, Index k, Index l) const {
    return reinterpret_cast<Element*>(data) + (i * strides[0]) + (j * strides[1]) +
           (k * strides[2]) + (l * strides[3]);
  }

  /// For fp32, bf16 and fp16, where the type is not worth a template.
  OPDIFF_SHARED float load(Index i, Index j, Index k, Index l) const {
    if (dtype == DType::bf16) return static_cast<float>(*at<__nv_bfloat16>(i, j, k, l));
    if (dtype == DType::fp16) return static_cast<float>(*at<__half>(i, j, k, l));
    return *at<float>(i, j, k, l);
  }

  OPDIFF_SHARED void store(Index i, Index j, Index k, Index l, float value) const {
    if (dtype == DType::bf16) *at<__nv_bfloat16>(i, j, k, l) = __nv_bfloat16(value);
    if (dtype == DType::fp16) *at<__half>(i, j, k, l) = __half(value);
    if (dtype == DType::fp32) *at<float>(i, j, k, l) = value;
  }
};

/// Calls `function` with a value of the element type of fp32, bf16 or fp16.
template <class Function>
void with_element(DType dtype, const Function& function) {
  if (dtype == DType::bf16) function(__nv_bfloat16());
  if (dtype == DType::fp16) function(__half());
  if (dtype == DType::fp32) function(float());
}

}  // namespace opdiff::cuda
