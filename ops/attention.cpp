#include <opdiff/ops/attention.h>

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace opdiff {
namespace {

std::vector<std::string_view> causal_names() { return {"none", "top_left", "bottom_right"}; }

}  // namespace

std::string_view name_of(Causal causal) { return causal_names()[static_cast<std::size_t>(causal)]; }

double Attention::resolved_scale() const {
  return scale.value_or(1 / std::sqrt(static_cast<double>(dim)));
}

KeyRange Attention::visible_keys(Index query) const {
  if (causal == Causal::none) return {0, kv_len};
  const Index end = query + 1 + (causal == Causal::bottom_right ? kv_len - q_len : 0);
  const Index first = window ? end - *window : 0;
  return {std::clamp<Index>(first, 0, kv_len), std::clamp<Index>(end, 0, kv_len)};
}

std::vector<Field> Attention::fields() {
  return {
      size_field("batch", batch),
      size_field("heads", heads),
      size_field("q_len", q_len),
      size_field("kv_len", kv_len),
      size_field("dim", dim),
      shown_by_inputs(field("kv_groups", kv_groups, 1, "query heads per KV head")),
      choice_field("causal", causal, causal_names(), "the corner that the diagonal starts from"),
      field("window", window, "keys seen, the query's own included; needs causal"),
      field("scale", scale, "of the scores, if not 1/sqrt(dim)"),
      field("lse", lse, "adds the fp32 result lse[batch, heads, q_len], a natural log"),
      field("out_dtype", out_dtype, "of out, if not the path's",
            {DType::fp32, DType::bf16, DType::fp16, DType::e4m3fn}),
      shown_by_inputs(
          choice_field("layout", layout, {"bhld", "blhd"}, "order in memory; l is the length")),
      shown_by_inputs(
          field("pad", pad, 0, "strides of q, k, v, out grow by 1, 2, 3, 4 times this")),
  };
}

void Attention::validate(const Path& path) const {
  if (out_dtype == DType::e4m3fn && !path.is_fp8()) {
    throw UsageError(
        fmt::format("attention needs an fp8 path for out_dtype=e4m3fn, not {}", path.name));
  }
  if (heads % kv_groups != 0) {
    throw UsageError(fmt::format("attention needs heads to be a multiple of kv_groups={}, not {}",
                                 kv_groups, heads));
  }
  if (window && causal == Causal::none) {
    throw UsageError(fmt::format(
        "attention needs causal=top_left or causal=bottom_right for window={}", *window));
  }
  if (scale && *scale <= 0) {
    throw UsageError(fmt::format("attention needs a scale above 0, not {}", *scale));
  }
}

Signature Attention::signature(const Path& path) const {
  const auto tensor = [&](std::string tensor_name, DType dtype, Index head_count, Index length,
                          std::string position, Index padding) {
    TensorSpec spec{std::move(tensor_name), dtype, {batch, head_count, length, dim}};
    spec.sizes = {"batch", "heads", "q_len", "dim"};
    if (position == "key") spec.sizes = {"batch", "kv_heads", "kv_len", "dim"};
    spec.axes = {"batch", "head", std::move(position), "channel"};
    if (layout == HeadLayout::blhd) spec.order = {0, 2, 1, 3};
    spec.padding = padding;
    return spec;
  };
  Signature result{
      {tensor("q", path.storage, heads, q_len, "query", pad),
       tensor("k", path.storage, kv_heads(), kv_len, "key", 2 * pad),
       tensor("v", path.storage, kv_heads(), kv_len, "key", 3 * pad)},
      {tensor("out", out_dtype.value_or(path.result), heads, q_len, "query", 4 * pad)}};
  if (lse) {
    result.outputs.push_back({"lse",
                              DType::fp32,
                              {batch, heads, q_len},
                              {"batch", "head", "query"},
                              {"batch", "heads", "q_len"}});
    result.outputs.back().is_auxiliary = true;
  }
  return result;
}

void Attention::infer(const Tensors& inputs, std::size_t results) {
  const Tensor& q = inputs["q"];
  const Tensor& k = inputs["k"];
  if (q.rank() == 4 && k.rank() == 4) kv_groups = std::max<Index>(1, q.shape[1] / k.shape[1]);
  lse = results == 2;
}

void Attention::resolve(Arguments& arguments) const {
  std::ranges::find(arguments.all, "scale", &Argument::name)->value = resolved_scale();
  arguments.all.push_back({"kv_heads", kv_heads(), true});
}

}  // namespace opdiff
