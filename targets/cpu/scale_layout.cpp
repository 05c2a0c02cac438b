#include <opdiff/targets/cpu/kernels.h>

#include <bit>

namespace opdiff::cpu {
namespace {

using enum ScaleLayout::Arrangement;

/// The arranged tensor, viewed so that its elements come in K-major order, padding included.
Tensor in_plain_order(const ScaleLayout& layout, Tensor tensor) {
  if (layout.layout == mn_major) return tensor.swap_axes(0, 1);
  if (layout.layout == packed_ue8m0) {
    tensor.dtype = DType::e8m0;
    tensor.shape = {tensor.shape[0], tensor.shape[1], 4};
    tensor.strides = contiguous_strides(tensor.shape);
    return tensor.swap_axes(0, 1);
  }
  tensor.shape = {tensor.shape[0] / 128, tensor.shape[1] / 4, 32, 4, 4};
  tensor.strides = contiguous_strides(tensor.shape);
  return tensor.permute({0, 3, 2, 1, 4});
}

/// Between fp32 and its exponent.
void convert(const Tensor& from, const Tensor& to) {
  Floats values = load(from);
  for (float& value : values) {
    if (to.dtype == DType::e8m0 && from.dtype == DType::fp32)
      value = std::bit_cast<float>(std::bit_cast<std::uint32_t>(value) >> 23 << 23);
  }
  store(values, to);
}

}  // namespace

void compute(const Call<ScaleLayout>& call) {
  const ScaleLayout& layout = call.op;
  const Tensor arranged = copy_of(layout.inverse ? call.inputs["scales"] : call.outputs["out"]);
  const Tensor view = in_plain_order(layout, arranged);
  const Tensor cells = copy_of(view);
  const Shape whole = layout.padded();
  const Tensor corner{cells.data, cells.dtype, {layout.rows, layout.blocks}, {whole[1], 1}};
  if (layout.inverse) {
    convert(corner, call.outputs["out"]);
    return;
  }
  if (layout.padding == Padding::zero) clear(cells);
  convert(call.inputs["scales"], corner);
  copy_elements(cells, view);
  copy_elements(arranged, call.outputs["out"]);
}

}  // namespace opdiff::cpu
