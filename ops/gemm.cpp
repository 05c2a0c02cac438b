#include <opdiff/ops/gemm.h>

#include <opdiff/core/values.h>

#include <fmt/format.h>

#include <algorithm>

namespace opdiff {

std::vector<Field> Gemm::fields() {
  return {
      size_field("m", m),
      size_field("n", n),
      size_field("k", k),
      shown_by_inputs(field("batch", batch, "adds a leading axis to a, b and c")),
      field("alpha", alpha, "multiplies the product"),
      adding({"c"}, field("beta", beta, "multiplies what c held; unless 0, c is an input too")),
      shown_by_inputs(adding({"bias"}, field("bias", bias, "adds bias[n], after alpha"))),
      shown_by_inputs(adding({"a_scale", "b_scale"},
                             choice_field("scaling", scaling, scaling_names(),
                                          "adds a_scale and b_scale, and says what shares one"))),
      for_any_kernel(choice_field("scale_format", scale_format, {"fp32", "ue8m0"},
                                  "ue8m0 draws powers of two for fp32 scales")),
      shown_by_inputs(
          field("a_dtype", a_dtype, "of a on an fp8 path, if not e4m3fn", fp8_formats())),
      shown_by_inputs(field("b_dtype", b_dtype, "the same for b", fp8_formats())),
      shown_by_inputs(
          adding({"group_sizes"},
                 field("groups", groups, "b is [groups, k, n]; adds int32 group_sizes[groups]"))),
      shown_by_inputs(
          choice_field("grouping", grouping, {"contiguous", "masked"},
                       "groups lie one after another in a, or a and c are [groups, m, ...]")),
      field("group_alignment", group_alignment, 1,
            "each contiguous group starts at a multiple of this"),
      field("out_dtype", out_dtype, "of c and bias, if not the path's"),
      shown_by_inputs(field("trans_a", trans_a, "a is stored as [k, m]")),
      shown_by_inputs(field("trans_b", trans_b, "b is stored as [n, k]")),
      field("trans_c", trans_c, "c is stored as [n, m]"),
      shown_by_inputs(
          field("pad", pad, 0, "leading dimensions of a, b, c grow by 1, 2, 3 times this")),
  };
}

void Gemm::validate(const Path& path) const {
  if (alpha == 0)
    throw UsageError("gemm needs an alpha other than 0, which would hide the product");
  if ((a_dtype || b_dtype) && !path.is_fp8())
    throw UsageError(
        fmt::format("gemm needs an fp8 path for a_dtype and b_dtype, not {}", path.name));
  const bool suits_fp4 = scaling == Scaling::mx || scaling == Scaling::nvfp4;
  if (path.is_fp4() && !suits_fp4)
    throw UsageError("gemm needs scaling=mx or scaling=nvfp4 on an fp4 path");
  if (path.is_fp4() && k % 2 != 0)
    throw UsageError(fmt::format("gemm packs e2m1 in pairs, so k must be even, not {}", k));
  if (scaling == Scaling::nvfp4 && !path.is_fp4())
    throw UsageError(fmt::format("gemm needs an fp4 path for scaling=nvfp4, not {}", path.name));
  if (has_scale_matrices() && path.is_unquantised())
    throw UsageError(
        fmt::format("gemm needs an fp8 or fp4 path for scales by row or block, not {}", path.name));
  if (groups && (batch || bias || beta != 0))
    throw UsageError("a gemm with groups takes no batch, bias or beta");
}

Path Gemm::arithmetic(Path path) const {
  // e5m2's arithmetic is e4m3fn's, with a range that holds all of the others.
  for (const std::optional<DType>& dtype : {a_dtype, b_dtype}) {
    if (dtype && dtype != DType::e4m3fn) path.operand = path.storage = DType::e5m2;
  }
  return path;
}

std::vector<Gemm::Piece> Gemm::pieces(const Tensors& inputs) const {
  std::vector<Piece> all;
  if (!groups) {
    for (Index i = 0; i < batches(); ++i) all.push_back({i, 0, m, i});
    return all;
  }
  const std::vector<double> sizes = read_values(inputs["group_sizes"]);
  const bool masked = grouping == Grouping::masked;
  for (Index group = 0, first = 0; group < *groups; ++group) {
    const auto rows = static_cast<Index>(sizes[group]);
    if (rows < 0 || (rows > 0 && first + rows > m))
      throw UsageError(
          fmt::format("group {} has {} rows from row {}, and m is {}", group, rows, first, m));
    if (rows > 0) all.push_back({masked ? group : 0, first, rows, group});
    if (!masked) first += ceil_div(rows, group_alignment) * group_alignment;
  }
  return all;
}

void Gemm::blank(const Tensors& inputs, const Tensors& outputs) const {
  if (!groups) return;
  const Tensor c = outputs["c"].with_rank(3);
  const Tensor before = copy_of(c);
  clear(c);
  for (const Piece& piece : pieces(inputs)) {
    copy_elements(before[piece.of_a].slice(0, piece.first_row, piece.rows),
                  c[piece.of_a].slice(0, piece.first_row, piece.rows));
  }
}

Signature Gemm::unpacked_signature(const Path& path) const {
  const auto stacked = [&](TensorSpec spec, bool transposed) {
    const bool by_group = groups && (spec.name[0] == 'b' || grouping == Grouping::masked);
    if (batch || by_group) {
      spec.shape.insert(spec.shape.begin(), by_group ? *groups : batches());
      spec.axes.insert(spec.axes.begin(), by_group ? "group" : "batch");
      spec.sizes.insert(spec.sizes.begin(), by_group ? "groups" : "batch");
    }
    if (transposed)
      spec.order = spec.shape.size() == 3 ? std::vector<std::size_t>{0, 2, 1}
                                          : std::vector<std::size_t>{1, 0};
    return spec;
  };
  const DType result = out_dtype.value_or(path.result);
  TensorSpec c = stacked(tensor_spec("c", result, {m, n}, {"m", "n"}, 3 * pad), trans_c);
  std::vector<TensorSpec> inputs = {
      stacked(tensor_spec("a", a_dtype.value_or(path.storage), {m, k}, {"m", "k"}, pad), trans_a),
      stacked(tensor_spec("b", b_dtype.value_or(path.storage), {k, n}, {"k", "n"}, 2 * pad),
              trans_b)};
  if (beta != 0) {
    inputs.push_back(c);
    c.overwrites = "c";
  }
  if (bias) inputs.push_back(tensor_spec("bias", result, {n}, {"n"}));
  if (scaling == Scaling::tensor) {
    inputs.push_back({"a_scale", DType::fp32, {1}, {"scale"}});
    inputs.push_back({"b_scale", DType::fp32, {1}, {"scale"}});
  } else if (has_scale_matrices()) {
    const DType dtype = scale_dtype_of(scaling);
    const Index depth = ceil_div(k, scale_depth());
    inputs.push_back(
        stacked(auxiliary_spec("a_scale", dtype, {m, depth}, {"m", "block_of_k"}), false));
    inputs.push_back(
        stacked(auxiliary_spec("b_scale", dtype, {depth, ceil_div(n, scale_width())},
                               {"block_of_k", scale_width() == 1 ? "n" : "block_of_n"}),
                trans_b));
  }
  if (groups) inputs.push_back(auxiliary_spec("group_sizes", DType::int32, {*groups}, {"groups"}));
  return {inputs, {c}};
}

Signature Gemm::signature(const Path& path) const {
  Signature result = unpacked_signature(path);
  for (TensorSpec& spec : result.inputs) {
    if (spec.dtype != DType::e2m1) continue;
    const auto axis = std::ranges::find(spec.sizes, "k") - spec.sizes.begin();
    spec.dtype = DType::uint8;
    spec.shape[axis] /= 2;
    spec.sizes[axis] = "half_k";
  }
  return result;
}

void Gemm::infer(const Tensors& inputs, std::size_t /*results*/) {
  const Tensor& a = inputs["a"];
  const Tensor& b = inputs["b"];
  if (const Tensor* sizes = inputs.find("group_sizes")) {
    groups = sizes->size();
    grouping = a.rank() == 3 ? Grouping::masked : Grouping::contiguous;
  } else if (a.rank() == 3 || b.rank() == 3) {
    batch = (a.rank() == 3 ? a : b).shape[0];
  }
  bias = inputs.find("bias") != nullptr;
  const auto other_fp8 = [](DType dtype) {
    return dtype >= DType::e5m2 && dtype <= DType::e5m2fnuz ? std::optional(dtype) : std::nullopt;
  };
  a_dtype = other_fp8(a.dtype);
  b_dtype = other_fp8(b.dtype);
  if (a.dtype == DType::uint8 && a.rank() > 0) k = 2 * a.shape.back();
  const Tensor* a_scale = inputs.find("a_scale");
  const Tensor* b_scale = inputs.find("b_scale");
  if (a_scale == nullptr || b_scale == nullptr) {
    if (a_scale != b_scale) scaling = Scaling::tensor;
  } else if (size_of(a_scale->dtype) == 1) {
    scaling = a_scale->dtype == DType::e4m3fn ? Scaling::nvfp4 : Scaling::mx;
  } else if (a_scale->size() == 1 && b_scale->size() == 1) {
    scaling = Scaling::tensor;
  } else {
    const auto is_per_line = [&](const Tensor& scales, const Tensor& operand) {
      return scales.size() == 1 || scales.size() * a.shape.back() == operand.size();
    };
    const bool is_one_block = b_scale->size() == 1 && b_scale->rank() == 2 && b.rank() == 2 &&
                              std::ranges::max(b.shape) <= block_size;
    const bool by_row =
        a.rank() > 0 && is_per_line(*a_scale, a) && is_per_line(*b_scale, b) && !is_one_block;
    scaling = by_row ? Scaling::row : Scaling::block;
  }
}

void Gemm::count(const Tensors& inputs, Work& work) const {
  for (const Piece& piece : pieces(inputs))
    work.operations += 2 * static_cast<double>(piece.rows * n * k);
}

}  // namespace opdiff
