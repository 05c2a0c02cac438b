#include <opdiff/reference/scale_layout.h>

#include <opdiff/core/values.h>

#include <cstring>

namespace opdiff {

Tensor rearranged(const ScaleLayout& layout, const Tensor& scales, Way way) {
  const bool packed = layout.layout == ScaleLayout::Arrangement::packed_ue8m0;
  const Shape whole = layout.padded();
  const auto corner = [&](const Tensor& padded) {
    return padded.slice(0, 0, layout.rows).slice(1, 0, layout.blocks);
  };
  const Tensor from = Tensor::empty(packed ? DType::e8m0 : layout.plain_dtype(), whole);
  clear(from);
  if (layout.inverse) {
    std::memcpy(from.data, contiguous(scales).data, from.bytes());
  } else if (scales.dtype == from.dtype) {
    copy_elements(scales, corner(from));
  } else {
    write_values(read_values(scales).data(), corner(from), Rounding::toward_zero);
  }

  const Tensor to = copy_of(from);
  const std::size_t width = size_of(from.dtype);
  const bool gathers = layout.inverse == (way == Way::as_stated);
  for (Index plain = 0; plain < from.size() && way != Way::not_at_all; ++plain) {
    const Index cell = layout.cell(plain / whole[1], plain % whole[1]);
    std::memcpy(to.data + ((gathers ? plain : cell) * width),
                from.data + ((gathers ? cell : plain) * width), width);
  }
  if (layout.inverse)
    return packed ? converted(corner(to), layout.plain_dtype()) : copy_of(corner(to));
  const TensorSpec out = layout.signature({}).outputs[0];
  return {to.data, out.dtype, out.shape, contiguous_strides(out.shape), to.storage};
}

Tensors scale_layout_reference(const Case& c, const Tensors& inputs) {
  Tensors results;
  results.assign(
      "out",
      converted(rearranged(read<ScaleLayout>(c), inputs["scales"], Way::as_stated), DType::fp64));
  return results;
}

}  // namespace opdiff
