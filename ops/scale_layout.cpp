#include <opdiff/ops/scale_layout.h>

#include <opdiff/core/lists.h>

#include <fmt/format.h>

#include <cstring>

namespace opdiff {

using enum ScaleLayout::Arrangement;

DType ScaleLayout::plain_dtype() const {
  return scale_dtype.value_or(layout == swizzled ? DType::e8m0 : DType::fp32);
}

Index ScaleLayout::alignment() const {
  if (layout == swizzled) return 128;
  const bool has_words = layout == packed_ue8m0 || plain_dtype() == DType::fp32;
  return row_alignment.value_or(has_words ? 4 : 16);
}

Shape ScaleLayout::padded() const {
  return {padded_rows(), layout == mn_major ? blocks : ceil_div(blocks, 4) * 4};
}

Index ScaleLayout::cell(Index row, Index block) const {
  if (layout == mn_major) return (block * padded_rows()) + row;
  if (layout == packed_ue8m0) return ((block / 4 * padded_rows() + row) * 4) + (block % 4);
  const Index tile = (row / 128 * ceil_div(blocks, 4)) + (block / 4);
  return (tile * 512) + (row % 32 * 16) + (row % 128 / 32 * 4) + (block % 4);
}

std::vector<Field> ScaleLayout::fields() {
  return {size_field("rows", rows),
          size_field("blocks", blocks),
          choice_field("layout", layout, {"mn_major", "packed_ue8m0", "swizzled"},
                       "transposed; that with four exponents to a word; or in 128x4 tiles"),
          field("inverse", inverse, "converts from the layout, back to K-major"),
          field("row_alignment", row_alignment,
                "rows are padded to a multiple of this, if not 16 bytes"),
          choice_field("padding", padding, {"zero", "any"}, "what the unused cells hold"),
          shown_by_inputs(field("scale_dtype", scale_dtype,
                                "of the K-major scales, if not fp32 (e8m0 for swizzled)",
                                {DType::fp32, DType::e8m0, DType::e4m3fn})),
          for_any_kernel(
              choice_field("scale_format", scale_format, {"fp32", "ue8m0"},
                           "fp32 gives the scales to be packed mantissas, which are dropped"))};
}

void ScaleLayout::validate(const Path& /*path*/) const {
  if (layout == swizzled && row_alignment)
    throw UsageError("layout=swizzled pads its rows to 128, and takes no row_alignment");
  if (layout == packed_ue8m0 && plain_dtype() == DType::e4m3fn)
    throw UsageError("layout=packed_ue8m0 takes fp32 or e8m0 scales, not e4m3fn");
}

Signature ScaleLayout::signature(const Path& /*path*/) const {
  const Shape whole = padded();
  TensorSpec plain = auxiliary_spec("scales", plain_dtype(), {rows, blocks}, {"rows", "blocks"});
  TensorSpec arranged =
      auxiliary_spec("out", plain_dtype(), whole, {"padded_rows", "padded_blocks"});
  if (layout == mn_major)
    arranged = auxiliary_spec("out", plain_dtype(), {blocks, whole[0]}, {"blocks", "padded_rows"});
  if (layout == packed_ue8m0)
    arranged = auxiliary_spec("out", DType::int32, {whole[1] / 4, whole[0]},
                              {"words_of_blocks", "padded_rows"});
  if (!inverse) return {{plain}, {arranged}};
  std::swap(plain.name, arranged.name);
  return {{arranged}, {plain}};
}

void ScaleLayout::infer(const Tensors& inputs, std::size_t /*results*/) {
  const DType given = inputs["scales"].dtype;
  if (!is_integer(given) && given != plain_dtype()) scale_dtype = given;
}

void ScaleLayout::resolve(Arguments& arguments) const {
  find_named(arguments.all, "row_alignment")->value = alignment();
}

void ScaleLayout::blank(const Tensors& /*inputs*/, const Tensors& outputs) const {
  if (padding == Padding::zero || inverse) return;
  const Tensor cells = copy_of(outputs["out"]);
  const Shape whole = padded();
  const std::size_t width = cells.bytes() / element_count(whole);
  for (Index row = 0; row < whole[0]; ++row) {
    for (Index block = row < rows ? blocks : 0; block < whole[1]; ++block)
      std::memset(cells.data + (cell(row, block) * width), 0, width);
  }
  copy_elements(cells, outputs["out"]);
}

}  // namespace opdiff
