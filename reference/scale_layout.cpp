#include <opdiff/reference/scale_layout.h>

#include <opdiff/core/threads.h>
#include <opdiff/core/values.h>

namespace opdiff {
namespace {

/// Moves every scale into its cell, or gathers it from there.
void permute(const ScaleLayout& layout, bool gathers, const Tensor& from, const Tensor& to) {
  constexpr Index band = 128;  // rows whose cells share cache lines
  const Index blocks = from.shape[1];
  with_element_type(from.dtype, [&]<class Element>(Element) {
    parallel_ranges(from.shape[0], band * ceil_div(256, blocks), [&](Index first, Index rows) {
      const auto* source = from.as<const Element>();
      auto* target = to.as<Element>();
      // In each layout, a cell is the sum of its row's part and its block's.
      std::vector<Index> starts(rows);
      for (Index i = 0; i < rows; ++i) starts[i] = layout.cell(first + i, 0);
      for (Index block = 0; block < blocks; ++block) {
        const Index offset = layout.cell(0, block);
        for (Index i = 0; i < rows; ++i) {
          const Index plain = ((first + i) * blocks) + block;
          const Index cell = starts[i] + offset;
          target[gathers ? plain : cell] = source[gathers ? cell : plain];
        }
      }
    });
  });
}

}  // namespace

Tensor rearranged(const ScaleLayout& layout, const Tensor& scales, Way way) {
  const bool packed = layout.layout == ScaleLayout::Arrangement::packed_ue8m0;
  const Shape whole = layout.padded();
  const auto corner = [&](const Tensor& padded) {
    return padded.slice(0, 0, layout.rows).slice(1, 0, layout.blocks);
  };
  const DType dtype = packed ? DType::e8m0 : layout.plain_dtype();
  Tensor from;
  if (layout.inverse || (scales.dtype == dtype && scales.shape == whole)) {
    const Tensor all = contiguous(scales);
    from = {all.data, dtype, whole, contiguous_strides(whole), all.storage};
  } else {
    from = Tensor::empty(dtype, whole);
    clear(from);
    if (scales.dtype == dtype) {
      copy_elements(scales, corner(from));
    } else {
      write_values(read_values(scales).data(), corner(from), Rounding::toward_zero);
    }
  }

  const Tensor to = way == Way::not_at_all ? copy_of(from) : Tensor::empty(from.dtype, whole);
  if (way != Way::not_at_all) permute(layout, layout.inverse == (way == Way::as_stated), from, to);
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
